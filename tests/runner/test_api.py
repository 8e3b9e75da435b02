"""The public surface, from Python and from the command line with the user's own modules."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from by_hand import task

import gridtrain as gt
from gridtrain.cli.main import main

UNCHANGED = """
import logging, os, sys
import gridtrain
assert "jax" not in sys.modules
import flax.linen, jax, optax

def state():
    root = logging.getLogger()
    return dict(jax.config.values), dict(os.environ), root.level, [*root.handlers]

before = state()
from gridtrain import *
assert state() == before
jax.config.update("jax_num_cpu_devices", 3)  # refused if a backend had started
assert jax.device_count() == 3
"""


@pytest.mark.slow
def test_importing_changes_no_global_state():
    subprocess.run([sys.executable, "-c", UNCHANGED], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gt.run(task(), stepz=3), "unknown key 'stepz'. Did you mean 'steps'"),
        (lambda: gt.run(task(), hidden=3), "settings go in the grid"),
        (lambda: gt.run(task(), [0.1]), "the grid is a list"),
        (lambda: gt.run({"lr": 0.1}), "Pass a gt.Task, a gt.Program, or a function"),
        (lambda: gt.run(task(), {"lr": []}), "lr"),
        (lambda: gt.run(task(), {"lr": [0.1]}, lr=0.2), "lr"),
    ],
)
def test_mistakes_leave_nothing_behind(call, message):
    with pytest.raises(gt.InputError, match=message):
        call()
    assert not list(Path().iterdir())


MODULE = """
import flax.linen as nn
import numpy as np
import optax

class Net(nn.Module):
    num_classes: int
    widths: tuple[int, ...] = (4,)
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = nn.tanh(nn.Dense(width)(x))
        return self.gain * nn.Dense(self.num_classes)(x)

def loss(outputs, targets, scale=1.0):
    return scale * optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

def miss(outputs, targets, weight=1.0):
    return weight * (outputs.argmax(-1) != targets)

def optimizer(lr, momentum=0.0):
    return optax.sgd(lr, momentum)

def data(rows=50, hole=False):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    y = (x[:, 0] > 0).astype(int)
    x[3, 1] = np.nan if hole else 0
    return x, y
"""
OWN = "model._target_=mine.Net data._target_=mine.data report=false quiet=true out=run"


@pytest.fixture
def command(monkeypatch):
    Path("mine.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda line: main(line.split())
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_every_part_by_import_path_gives_what_python_gives(command):
    parts = "loss=mine.loss metrics.miss=mine.miss optimizer._target_=mine.optimizer"
    axes = "model.gain=1,2.5 loss.scale=[0.5,1] optimizer.momentum=0,0.9"
    rest = "model.widths=[3,3] data.rows=60 metrics.miss.weight=100 lr=0.1 steps=5 keep=none"
    assert command(f"{OWN} {parts} {axes} {rest}") == 0
    import mine

    own = gt.Task(
        model=mine.Net,
        loss=mine.loss,
        metrics={"miss": mine.miss},
        optimizer=mine.optimizer,
        data=mine.data,
    )
    grid = gt.Grid(gain=[1, 2.5], scale=[0.5, 1], momentum=[0, 0.9], widths=[(3, 3)], rows=60)
    expected = gt.run(own, grid, lr=0.1, steps=5, keep="none", quiet=True).members
    found = pd.read_csv("run/results.csv")
    assert gt.open("run").view.info["groups"] == 1
    assert found.val_loss.nunique() == 8
    np.testing.assert_allclose(found.val_loss, expected.val_loss, rtol=1e-5)
    np.testing.assert_allclose(found.val_miss, 100 * (1 - found.val_accuracy), atol=1e-4)


@pytest.mark.slow
def test_optimizers_and_widths_make_four_groups(capsys):
    main(["optimizer=sgd,adamw", "model.hidden=[],[4]", "lr=0.1,0.2", "dry_run=true"])
    printed = capsys.readouterr().out
    assert re.findall(r"^group .*: (\d+) members", printed, re.MULTILINE) == ["2"] * 4
    assert set(re.findall(r"for each value: (\S+)", printed)) == {"optimizer", "model.hidden"}


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        *((f"lr={value}", ["lr"]) for value in ("null", "", "{}")),
        ("optimizer=sgd optimizer.b2=0.9", ["sgd", "no argument 'b2'"]),
        (f"{OWN} model.gian=1,2", ["Did you mean 'gain'"]),
        (f"{OWN} +depth=1,2", ["depth"]),
        (f"{OWN} model.widths=[4],[x]", ["mine.py:14: x = nn.tanh", "model.widths=['x']"]),
        (f"{OWN} data.hole=true", ["[3, 1] is nan"]),
        ("model.outputs=10,4", ["4 outputs", "model.outputs=4"]),
        ("model._target_=mine.Net", ["outputs of shape (2, 8, 10)"]),
        ("model._target_=mine.Nett", ["Did you mean 'Net'"]),
    ],
)
def test_mistakes_on_the_command_line(command, capsys, line, parts):
    assert command(line) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert error.count("error: ") == 1
    assert all(part in error for part in parts), error
    assert not Path("run").exists()
