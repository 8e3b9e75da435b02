"""Regression on targets that are far from 1."""

import numpy as np
import pandas as pd
import pytest

import gridtrain as gt
from gridtrain.presets.data import file

AREA = np.random.default_rng(0).uniform(40, 240, 200)
HOUSES = pd.DataFrame({"area": AREA, "price": 3000 * AREA + 20_000, "share": AREA / 1e5})


@pytest.fixture
def path(tmp_path):
    HOUSES.assign(kind=["flat", "house"] * 100).to_csv(tmp_path / "houses.csv", index=False)
    return str(tmp_path / "houses.csv")


@pytest.mark.parametrize(
    ("target", "scale", "warns"),
    [
        ("price", False, True),
        ("share", False, True),
        ("price", True, False),
        ("kind", False, False),
    ],
)
def test_a_scale_that_hinders_learning_is_pointed_out(path, target, scale, warns):
    notes = file(path=path, target=target, scale_target=scale).notes
    assert any("Add data.scale_target=true" in note for note in notes) == warns


def test_each_target_is_scaled_by_its_training_rows_alone(path):
    raw, scaled = (
        file(path=path, target=["price", "share"], scale_target=s) for s in (False, True)
    )
    by_hand = (raw.val[1] - raw.train[1].mean(0)) / raw.train[1].std(0)
    assert scaled.val[1] == pytest.approx(by_hand, abs=1e-4)
    assert scaled.encoder.in_own_units(scaled.val[1]) == pytest.approx(raw.val[1], rel=1e-5)


def test_classes_are_not_scaled(path):
    with pytest.raises(gt.InputError, match="the targets are classes"):
        file(path=path, target="kind", scale_target=True)


def test_prices_are_learnt_and_predicted_in_their_own_units(path, tmp_path):
    data = {"path": path, "target": "price", "drop": [["share", "kind"]], "scale_target": True}
    grid = {"lr": 1e-2, "data": "file", **{f"data.{key}": value for key, value in data.items()}}
    gt.run(gt.Task(), grid, steps=300, out=tmp_path / "run", quiet=True, report=False)
    predicted = gt.open(tmp_path / "run").ensemble().predict({"area": [130]})
    assert predicted.item() == pytest.approx(410_000, rel=0.02)
