"""Everything that was ever trained: all of a folder's members, several folders, and `where`."""

from pathlib import Path

import numpy as np
import pytest
from descent import descend
from processes import snapshot

import gridtrain as gt
from gridtrain.cli.main import main

X = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)


def loss_of(lr, seed=0, steps=10):
    return (1 + seed) * (1 - lr) ** steps


def lines(results, topic):
    return [line.text for line in results.verdict.lines if line.topic == topic]


def regress(out, targets=X[:, 0], lr=0.01, **keys):
    task = gt.Task(train=(X, targets), val=(X, targets))
    return gt.run(task, {"lr": lr}, steps=4, out=out, report=False, quiet=True, **keys)


def test_one_member_run_again_hides_nothing_for_good(capsys):
    descend([0.1, 0.2, 0.3], [0, 1])
    alone = descend([0.1], [1])
    assert "lr=0.3, with loss 0.04237" in lines(alone, "Left out")[0]
    assert "lr=0.3" in Path("run/best.yaml").read_text()
    before = snapshot("run")

    everything = gt.open("run", members="all")
    members = everything.members.sort_values(["lr", "seed"])
    assert members.loss.tolist() == pytest.approx(
        [loss_of(lr, seed) for lr in (0.1, 0.2, 0.3) for seed in (0, 1)], 1e-5
    )
    assert everything.best_config == {"lr": 0.3} and everything.summary.seeds.tolist() == [2] * 3
    assert everything.load(everything.best).state["w"][0] == pytest.approx(loss_of(0.3), 1e-5)
    assert len(gt.open("run").members) == 1

    capsys.readouterr()
    assert main(["show", "run", "members=all"]) == 0
    assert "Best: lr=0.3" in capsys.readouterr().out
    assert snapshot("run") == before
    assert not lines(descend([0.3], [0, 1]), "Left out")


@pytest.mark.slow
def test_members_of_other_lengths_and_confirmations():
    descend([0.1, 0.2], [1_000_000], steps=20, confirm=2)
    descend([0.1], steps=5)
    members = gt.open("run", members="all").members
    found = sorted(zip(members.lr, members["axis.steps"], members.seed, strict=True))
    assert found == [(0.1, 5, 0), (0.1, 20, 1_000_000), (0.2, 20, 1_000_000)]


@pytest.mark.parametrize(
    "where",
    [
        {"lr": [0.2, 0.3], "seed": 1},
        lambda settings: settings["lr"] > 0.1 and settings["seed"],
        "lr>=0.2 seed!=0",
        "lr=0.2, 3e-1 seed==1",
    ],
)
def test_where_picks_members(where):
    descend([0.1, 0.2, 0.3], [0, 1])
    members = gt.open("run", where=where).members
    assert members[["lr", "seed"]].values.tolist() == [[0.2, 1], [0.3, 1]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": "rl=1"}, "no member has the setting 'rl'"),
        ({"where": "lr"}, "write comparisons"),
        ({"where": "lr>high"}, "'high' is not a number"),
        ({"where": {"lr": 5}}, "no member passes"),
        ({"members": "every"}, "members=every"),
    ],
)
def test_a_mistake_in_the_choice_is_named(keys, message):
    descend()
    with pytest.raises(gt.InputError, match=message):
        gt.open("run", **keys)


def test_several_folders_are_one_run_with_the_folder_as_an_axis(capsys):
    descend([0.1, 0.2], out="a")
    descend([0.2, 0.3], out="b")
    both = gt.open(["a", "b"])
    assert both.members.folder.tolist() == ["a", "a", "b", "b"]
    assert both.members.loss.tolist() == pytest.approx([*map(loss_of, (0.1, 0.2, 0.2, 0.3))], 1e-5)
    assert both.best_config == {"folder": "b", "lr": 0.3} and not lines(both, "Not comparable")
    assert both.load(both.best).state["w"][0] == pytest.approx(loss_of(0.3), 1e-5)
    assert gt.open(["a", "b"], where={"folder": "a"}).best_config["lr"] == 0.2
    capsys.readouterr()
    assert main(["show", "a", "b", "compare=folder", "where=lr<0.3"]) == 0
    assert "0.3" not in capsys.readouterr().out.replace("0.3487", "")
    with pytest.raises(gt.InputError, match="each named once"):
        gt.open(["a", "./a"])


@pytest.mark.slow
def test_folders_with_other_data_are_kept_apart():
    regress("a"), regress("b", lr=0.02), regress("c", targets=X[:, 1])
    assert not lines(gt.open(["a", "b"]), "Not comparable")
    assert "differs with folder" in lines(gt.open(["a", "c"]), "Not comparable")[0]


@pytest.mark.slow
def test_each_member_has_its_cost():
    grid = {"model.hidden": [(4,), (8,)], "batch_size": 10}
    task = gt.Task(train=(X, X[:, 0]), val=(X, X[:, 0]))
    gt.run(task, grid, steps=3, out="run", report=False, quiet=True)
    results = gt.open("run")
    assert results.members.parameters.tolist() == [3 * 4 + 5, 3 * 8 + 9]
    assert results.members.examples.tolist() == [30, 30]
    assert sorted(results.summary.parameters) == [17, 33]
