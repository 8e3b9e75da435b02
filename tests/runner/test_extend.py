import numpy as np
import optax
import pytest
from descent import PROGRAM, assert_exact, descend
from processes import saves, tables, trained

import gridtrain as gt

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
DATA = {"train": (X[:32], X[:32, :1]), "val": (X[32:], X[32:, :1])}


def train(grid, optimizer="adam", **keys):
    keys = {"steps": 10, "out": "run", "report": False, "batch_size": 8} | keys
    return gt.run(gt.Task(optimizer=optimizer, **DATA), grid | {"model.hidden": [()]}, **keys)


@pytest.mark.core
def test_only_new_members_train_in_any_order():
    first = descend([0.01, 0.02])
    assert trained("run") == 20
    grown = descend([0.03, 0.02, 0.01], seed=[1, 0])
    assert trained("run") == 40
    assert_exact(grown)
    assert set(first.members.member) < set(grown.members.member)
    whole, stored = tables("run"), saves("run")

    assert len(descend([0.02]).members) == 1
    assert trained("run") == 0
    descend([0.03, 0.02, 0.01], seed=[1, 0])
    assert (trained("run"), tables("run"), saves("run")) == (0, whole, stored)


def test_more_steps_continue_and_fewer_are_new_members(capsys):
    short = descend()
    longer = descend([0.01, 0.02, 0.03], steps=25)
    assert trained("run") == 15 + 15 + 25
    assert list(longer.members.member[:2]) == list(short.members.member)
    assert_exact(longer)

    shorter = descend(steps=5)
    assert "2 members trained past the steps asked for" in capsys.readouterr().err
    assert trained("run") == 10
    assert_exact(shorter)
    np.testing.assert_allclose(shorter.load(shorter.best).params["w"], 0.98**5, 1e-6)
    for steps in (5, 25):
        assert_exact(descend(steps=steps))
        assert trained("run") == 0


def test_dropping_a_value_of_a_zipped_grid_trains_nothing():
    def run(**axes):
        return gt.run(PROGRAM, gt.Grid.zip(**axes), out="run", report=False)

    both = run(lr=[0.01, 0.02], steps=[4, 2])
    one = run(lr=[0.02], steps=[2])
    assert (trained("run"), one.best) == (0, both.members.member[1])
    assert_exact(one)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_continued_model_has_the_bits_of_one_long_run():
    grid = {"lr": [0.01, 0.1]}
    train(grid, steps=7, eval_every=7)
    train(grid, steps=21, eval_every=7)
    assert trained("run") == 2 * 14
    train(grid, steps=21, eval_every=7, out="whole")
    assert tables("run") == tables("whole")


def test_a_schedule_that_depends_on_the_length_makes_new_members(capsys):
    short = train({}, "sgd", schedule="cosine")
    longer = train({}, "sgd", schedule="cosine", steps=20)
    assert "the schedule depends on the number of steps, so 1 member" in capsys.readouterr().err
    assert trained("run") == 20
    assert short.best != longer.best
    assert train({}, "sgd", schedule="cosine").members.equals(short.members)
    assert trained("run") == 0


@pytest.mark.slow
def test_a_constant_becomes_an_axis_and_a_constant_again():
    train({"optimizer.b2": 0.9})
    both = train({"optimizer.b2": [0.5, 0.9]}, steps=20)
    assert trained("run") == 20 + 10
    one = train({"optimizer.b2": 0.5}, steps=30)
    assert trained("run") == 10
    assert one.best == both.members.member[0]

    fresh = train({"optimizer.b2": [0.5, 0.9]}, steps=30, eval_every=10, out="fresh")
    losses = fresh.history.set_index(["member", "step"]).val_loss
    assert both.members.val_loss[1] == pytest.approx(losses[both.members.member[1], 20], 1e-4)
    assert one.members.val_loss[0] == pytest.approx(losses[one.best, 30], 1e-4)
    assert losses.iloc[2] != pytest.approx(losses.iloc[5], 1e-4)  # so b2 does matter here


def test_a_new_key_with_a_default_orphans_nothing():
    before = train({}, lambda lr: optax.sgd(lr))

    def optimizer(lr, nesterov=False, momentum=None):
        return optax.sgd(lr, momentum, nesterov)

    assert train({}, optimizer).best == before.best
    assert train({"nesterov": False, "accumulate": 1}, optimizer).best == before.best
    assert trained("run") == 0
    train({"momentum": [None, 0.5]}, optimizer)
    assert trained("run") == 10
