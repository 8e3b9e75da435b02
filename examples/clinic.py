"""From a table to a model that a colleague can use without gridtrain.

The table is made up here. It has several visits for each patient, gaps, and a rare outcome. A
patient's visits resemble each other, so the folds and the test rows are divided by patient.

    python examples/clinic.py
"""

import numpy as np
import pandas as pd

import gridtrain as gt


def visits(patients=240, seed=0):
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), random.integers(2, 7, patients))
    age, marker = random.integers(30, 90, patients), random.normal(size=patients)
    smokes = random.choice(["never", "former", "current"], patients)
    risk = 1.6 * marker + (age - 60) / 20 + (smokes == "current") + random.normal(size=patients)
    table = pd.DataFrame(
        {
            "patient_id": 1000 + patient,
            "age": age[patient],
            "smokes": smokes[patient],
            "marker": (marker[patient] + 0.2 * random.normal(size=len(patient))).round(2),
            "pressure": random.normal(125, 15, len(patient)).round(),
            "outcome": np.where(risk[patient] > 2.8, "relapse", "well"),
        }
    )
    for column in ("smokes", "marker", "pressure"):
        table.loc[random.random(len(table)) < 0.08, column] = None
    return table


def main(out="runs/clinic", export="clinic_model"):
    table = visits()
    results = gt.run(
        gt.Task(data=table, metrics=["auc", "f1"]),
        gt.Grid(lr=[3e-3, 3e-2], weight_decay=[0.0, 0.3]),
        data={"target": "outcome", "group": "patient_id", "folds": 3, "test_fraction": 0.25},
        model={"hidden": 16},
        steps=200,
        rank_at="best",
        refit=True,
        out=out,
    )
    print(results)
    results.refit.export(export)
    return results


if __name__ == "__main__":
    main()
