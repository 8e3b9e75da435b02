"""`task=`, against the same sweep from Python."""

import importlib
import sys

import pytest

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.main import main

pytestmark = pytest.mark.slow

MINE = """
    import jax.numpy as jnp
    import by_hand
    import gridtrain as gt

    def train(lr=0.5, gain=1.0, model="plain", floor: float | None = 9.0):
        return {"loss": (gain - lr) ** 2 * len(model) + (floor or 0) + jnp.arange(3.0)[::-1]}

    program = gt.Program(lambda: 1.0, lambda w, lr, gain: (w - gain * lr * w, {"loss": w}))
    task = by_hand.task()

    def data(task):
        return by_hand.TRAIN
"""


@pytest.fixture
def mine(write, monkeypatch):
    write("mine.py", MINE)
    monkeypatch.syspath_prepend(".")
    yield importlib.import_module("mine")
    del sys.modules["mine"]


def run(line):
    assert main(f"{line} quiet=true report=false".split()) == 0


def test_a_function_keeps_its_defaults_and_its_best_config_runs_again(mine):
    run("task=mine.train gain=0.5,2.0 model=gru floor=None out=runs/${task}")
    members = gt.open("runs/mine.train").members
    assert members[["gain", "loss"]].to_numpy().tolist() == [[0.5, 0], [2, 1.5**2 * 3]]
    run("sweep=runs/mine.train/best.yaml out=again")
    assert gt.open("again").members.member.tolist() == [members.member[0]]


@pytest.mark.parametrize("name", ["program", "task"])
def test_a_sweep_file_trains_what_python_would(mine, write, name):
    grid = {"lr": [0.1, 0.2], "gain" if name == "program" else "hidden": 3}
    write("mine.yaml", "\n".join([f"task: mine.{name}", *(f"{k}: {v}" for k, v in grid.items())]))
    run("sweep=mine.yaml steps=2 out=run")
    assert gt.open("run").view.info["member_steps"] == 4
    again = gt.run(getattr(mine, name), grid, steps=2, out="run", report=False, quiet=True)
    assert (again.view.info["member_steps"], [*again.members.status]) == (0, ["done"] * 2)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("task=mine.task", {}),
        ("+task=mine.task lr=0.001 optimizer=adamw", {"lr": 0.001, "optimizer": "adamw"}),
        ("task=mine.task model=cnn model.kernel=2", {"model": "cnn", "model.kernel": 2}),
        ("task=mine.task model._target_=mine.Net", {"model": "mine.Net"}),
        ("-cd conf -cn own", {"lr": 0.001, "gain": 2, "optimizer": "sgd"}),
        ("-cd conf -cn alone", {"batch_size": 32}),
    ],
)
def test_only_what_the_user_set_reaches_the_task(write, line, settings):
    defaults = "defaults: [config, {override optimizer: sgd}, _self_]"
    write("conf/own.yaml", f"{defaults}\ntask: mine.task\nlr: 1e-3\ngain: 2")
    write("conf/alone.yaml", "task: mine.task\nbatch_size: 32")
    command = parse(line.split())
    assert (command.task, command.grid.points()) == ("mine.task", [settings])


def test_a_setting_named_task_is_set_with_its_part(mine):
    command = parse(["data=mine.data", "data.task=glue.cola"])
    assert command.task is None and command.grid.points()[0]["data.task"] == "glue.cola"
    with pytest.raises(gt.InputError, match=r"data\.task"):
        parse(["data=mine.data", "+task=cola"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("task=mine.train gian=2", "unknown key 'gian'"),
        ("task=mine.train search=halving", "acts on members part-way"),
        ("task=mine.trian", "mine has no 'trian'. Did you mean 'train'?"),
        ("task=mine.gt", "task=mine.gt: this is a module"),
        ("task=train", "task=train: this must be an import path"),
        ("task=mine.train,mine.task", "it cannot be an axis"),
    ],
)
def test_mistakes(mine, line, message, capsys):
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
