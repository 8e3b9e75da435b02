"""The parts of a task by name, by import path and as finished objects."""

import sys
from pathlib import Path

import numpy as np
import optax
import pytest
from by_hand import TRAIN, Net, assert_close, dry_run, net_params, run, task

import gridtrain as gt
from gridtrain.cli.command import parse


def test_a_loss_by_its_path_a_metric_by_its_name_and_a_finished_optimizer():
    x, targets = TRAIN[0], TRAIN[0][:, :3]
    parts = {"loss": "optax.losses.huber_loss", "metrics": {"error": "mae"}}
    own = task(optimizer=optax.set_to_zero(), train=(x, targets), val=None, **parts)
    (row,) = run(own).members.itertuples()
    outputs = Net().apply({"params": net_params()}, x)
    expected = [optax.huber_loss(outputs, targets).mean(), np.abs(outputs - targets).mean()]
    assert_close([row.train_loss, row.train_error], expected)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("optimizer", "adamww", "Did you mean 'adamw'"),
        ("optimizer", "contrib.muoon", "Did you mean 'contrib.muon'"),
        ("optimizer", "optax.adamww", "optax has no 'adamww'. Did you mean 'adamw'"),
        ("model", "my models.Net", "must be an import path"),
        ("loss", 3, "must be a function, a name or an import path"),
    ],
)
def test_unknown(part, value, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(task(**{part: value}))


def test_a_module_that_fails_to_import_is_blamed_at_its_line(monkeypatch):
    Path("half_done.py").write_text("x = 1\nimport not_installed\n")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(gt.InputError, match=r"(?s)No module named 'not_installed'.*half_done.py:2"):
        dry_run(task(model="half_done.Net"))


LISTING = """
from collections.abc import Sequence

def own(sizes: Sequence[int], rate: float, bare, pair=(1, 2), label="a"): ...
"""


@pytest.mark.parametrize("part", ["model", "metrics.mine"])
def test_whether_a_list_is_one_value(part, monkeypatch):
    Path("listing.py").write_text(LISTING)
    monkeypatch.syspath_prepend(Path.cwd())
    words = [f"{part}.{name}=[1,2]" for name in ("sizes", "rate", "bare", "pair", "label")]
    grid = parse([f"{part}._target_=listing.own", *words]).grid
    del sys.modules["listing"]
    assert grid.axes == (f"{part}.rate", f"{part}.label")


@pytest.mark.parametrize(
    ("part", "key"),
    [
        ("optimizer=sgd", "optimizer.momentum"),
        ("optimizer=optax.adamw", "optimizer.b2"),
        ("loss=cross_entropy", "loss.smoothing"),
    ],
)
def test_a_list_for_a_built_ins_number_is_an_axis(part, key):
    assert parse([part, f"{key}=[0.1,0.2]"]).grid.axes == (key,)
