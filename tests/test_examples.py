"""Every example runs, and learns something."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import gridtrain as gt
from gridtrain.cli.main import main

EXAMPLES = Path(__file__).parents[1] / "examples"
CLASSIFIERS = ["linen_model.py", "nnx_model.py", "keras_model.py", "streaming.py"]
OBJECTIVES = ["vae.py", "flow_matching.py", "char_lm.py", "pinn.py"]
"""tests/test_objective_examples.py runs these."""
PUBLISHED = ["double_descent.py", "mup.py"]
"""tests/test_published.py runs these."""
pytestmark = [pytest.mark.slow, pytest.mark.optimized]


def run(name):
    return runpy.run_path(str(EXAMPLES / name))


def test_no_example_is_left_out():
    programs = {path.name for path in EXAMPLES.iterdir() if path.suffix in (".py", ".sh")}
    assert programs == {
        *CLASSIFIERS,
        *OBJECTIVES,
        *PUBLISHED,
        "clinic.py",  # tests/analysis/test_export.py runs it
        "csv_table.sh",
        "actor_critic.py",
        "simulators.py",
        "train_state.py",
        "ppo.py",
    }


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name):
    summary = run(name)["results"].summary
    assert summary.val_accuracy_mean.iloc[0] > 0.9  # chance is 0.5
    assert summary.val_loss_mean.iloc[0] < 0.8 * summary.val_loss_mean.iloc[-1]


def test_actor_critic():
    returns = run("actor_critic.py")["results"].summary.return_mean
    assert returns.iloc[0] > -0.6
    assert returns.iloc[-1] < -2


def test_train_state():
    names = run("train_state.py")
    results = names["results"]
    assert results.view.info["groups"] == 1 and results.summary.val_accuracy_mean.iloc[0] > 0.9
    for row in results.members[:4].itertuples():  # at the highest rate, rounding grows
        state = names["create_state"](jax.random.key(0), row.lr, row.weight_decay)
        for batch in [*names["train_loader"]] * 10:
            state, _ = names["train_step"](state, batch)
        whole = jax.tree.map(lambda *each: np.concatenate(each), *names["val_loader"])
        assert row.val_loss == pytest.approx(
            float(names["eval_step"](state, whole)["loss"]), rel=1e-3
        )


def test_ppo_from_the_command_line_and_then_from_python(monkeypatch):
    pytest.importorskip("gymnax")
    monkeypatch.syspath_prepend(EXAMPLES)
    assert main(["task=ppo.train", "lr=1e-5,3e-3", "updates=12", "out=run", "report=false"]) == 0
    train = sys.modules.pop("ppo").train
    results = gt.run(train, {"lr": [1e-5, 3e-3], "updates": 12}, out="run", report=False)
    assert results.view.info["member_steps"] == 0
    slow, fast = results.members["return"]
    assert slow < 30 < 50 < fast  # a random policy gets 22
    alone = jax.jit(train, static_argnames="updates")(jax.random.key(0), 3e-3, updates=12)
    curve = results.history[results.history.member == results.best]["return"]
    np.testing.assert_allclose(curve[:4], alone["return"][:4], rtol=1e-5)  # before rounding tells


def test_simulators():
    names = run("simulators.py")
    assert names["pi"] == pytest.approx(np.pi, abs=0.05)
    assert [names["still"], names["drifting"]] == pytest.approx([0, 50], abs=3)


def test_csv_from_the_command_line_and_prediction_in_another_process():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", EXAMPLES / "csv_table.sh", "out=run", "report=false"]
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
    results = gt.open("run")
    assert results.summary.val_accuracy_mean.iloc[0] > 0.8  # chance is a third
    species = [line.split(",")[-1] for line in (EXAMPLES / "table.csv").read_text().split()[1:]]
    assert np.mean(results.load(results.best).classify(EXAMPLES / "table.csv") == species) > 0.8
