"""Trained members after the run: loading, predicting and ensembles."""

import functools
import sys

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.special
from by_hand import TRAIN, VAL, Net, assert_close, task
from descent import descend

import gridtrain as gt

FLIPPED = (VAL[0], (VAL[1] + 1) % 3)  # validation gets worse as training goes on
KEYS = {"steps": 12, "eval_every": 4, "batch_size": 8, "quiet": True}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    grid = gt.Grid(lr=[0.3, 0.1, 0.2], seed=[0, 1])
    own = task(val=FLIPPED, test=VAL)
    return gt.run(own, grid, out=tmp_path_factory.mktemp("run"), rank_at="best", **KEYS)


def loss(member, data):
    logs = scipy.special.log_softmax(member.predict(data[0]), 1)
    return -np.take_along_axis(logs, data[1][:, None], 1).mean()


def test_tables_are_the_files(results):
    for name, file in [("members", "results"), ("summary", "summary"), ("history", "history")]:
        stored = pd.read_csv(results.path / f"{file}.csv")
        for each in (results, gt.open(results.path)):
            pd.testing.assert_frame_equal(getattr(each, name), stored, check_dtype=False)


def test_the_test_set_is_reported_and_never_ranked_on(results):
    assert results.best_config == {"lr": 0.1}
    assert results.summary.test_loss_mean.idxmax() == 0
    with pytest.raises(gt.InputError, match="test"):
        gt.run(task(test=VAL), rank_by="test_loss")


@pytest.mark.parametrize(("rank_at", "step"), [("best", 4), ("last", 12), ("mean", 12)])
def test_every_score_is_of_the_weights_that_load(results, rank_at, step):
    opened = gt.open(results.path, task=gt.Task(model=Net), rank_at=rank_at)
    members, scores = opened.ensemble().members, []
    for member in members:
        row = opened.members.set_index("member").loc[member.id]
        accuracy = np.mean(member.classify(VAL[0]) == VAL[1])
        scores.append([loss(member, FLIPPED), loss(member, VAL), accuracy])
        assert_close(scores[-1], [row.val_loss, row.test_loss, row.test_accuracy])
        assert member.step == step
    summary = opened.summary[["val_loss_mean", "test_loss_mean", "test_accuracy_mean"]]
    assert_close(summary.iloc[0].tolist(), np.mean(scores, 0).tolist())
    assert ("best_val_accuracy" in opened.members) == (rank_at != "best")


CURVES = {"loss": [3.0, 1, 2, 4], "accuracy": [0.1, 0.2, 0.9, 0.3], "error": [np.nan] * 4}


@pytest.mark.slow
def test_a_run_ends_with_the_weights_that_its_winner_is_ranked_on():
    def evaluate(step, shift):
        return {name: jnp.array(curve)[step - 1] + shift for name, curve in CURVES.items()}

    def run(**keys):
        program = gt.Program(
            lambda: 0, lambda state: state + 1, lambda w, shift: evaluate(w, shift)
        )
        keys |= {"steps": 4, "eval_every": 1, "out": "run", "report": False}
        results = gt.run(program, {"shift": [0.0, 1.0]}, **keys)
        winner = results.members.set_index("member").loc[results.best]
        step = int(results.load(results.best).state)
        assert_close(winner.loss, CURVES["loss"][step - 1] + winner["shift"])
        return step, results.view.info["member_steps"]

    assert run() == (4, 8)
    opened = gt.open("run", rank_at="best")
    with pytest.raises(gt.InputError, match=r"best loss at step 2.* another ranking"):
        opened.load(opened.best)
    assert run(rank_at="best") == (2, 4)
    assert run(rank_at="best") == (2, 0)
    assert run(rank_by="best_accuracy") == (3, 4)
    unscored = gt.open("run", rank_by="best_error")  # no evaluation is the best
    row = unscored.members.iloc[0]
    assert (row.loss, unscored.load(row).step, unscored.load(row).params["state"]) == (4, 4, 4)


def test_a_whole_run_has_the_scores_of_its_only_weights():
    def train(shift):
        return {"loss": jnp.array(CURVES["loss"]) + shift, "test_loss": 7 + shift}

    grid = {"shift": [0.0, 1.0]}
    gt.run(train, grid, rank_at="best", eval_every=1, out="run", report=False)
    results = gt.open("run", task=train, grid=grid)
    row = results.members.iloc[0]
    assert (row.best_loss, row.loss, row.test_loss) == (1, 4, 7)
    assert results.load(row, at="last").state["test_loss"] == 7
    with pytest.raises(gt.InputError, match="a function returns only its last weights"):
        results.load(row)


def test_ensembles_average_probabilities(results):
    def rates(ensemble):
        return sorted(member.settings["lr"] for member in ensemble.members)

    assert rates(results.ensemble()) == [0.1, 0.1]
    assert rates(results.ensemble(top=2)) == [0.1, 0.1, 0.2, 0.2]
    assert rates(results.ensemble(results.members.member[0])) == [0.3, 0.3]
    ensemble = results.ensemble(lr=0.3)
    each = [scipy.special.softmax(member.predict(VAL[0]), 1) for member in ensemble.members]
    assert_close(np.exp(ensemble.predict(VAL[0])), np.mean(each, 0))
    assert ensemble.classify(VAL[0]).tolist() == np.mean(each, 0).argmax(1).tolist()


def test_an_opened_run_predicts_with_your_own_model_only_when_given_it(results):
    member = gt.open(results.path).load(results.best)
    assert_close(member.params, results.load(results.best).params, 0)
    with pytest.raises(gt.InputError, match="open the run with it"):
        member.predict(VAL[0])
    member = gt.open(results.path, task=gt.Task(model=Net)).load(results.best)
    many = np.tile(VAL[0], (60, 1))
    assert_close(member.predict(many), Net().apply({"params": member.params}, many))
    with pytest.raises(gt.InputError, match="differs from that in training"):
        gt.open(results.path, task=gt.Task(model=Net(9))).load(results.best).predict(VAL[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.load("m0"), "not a member of this run"),
        (lambda r: r.load(r.best, at="first"), "Choose from: best, last"),
        (lambda r: r.load(r.best).predict(VAL[0][:0]), "no rows"),
        (lambda r: r.load(r.best).predict(VAL[0] * np.nan), "nan in row 0"),
        (lambda r: r.load(r.best).predict(VAL[0][:, :2]), "differs from that in training"),
        (lambda r: r.ensemble(lr=9), "no trained member has"),
        (lambda r: r.ensemble(top=0), "whole number from 1"),
        (lambda r: r.ensemble(top=1, lr=0.1), "only one of them"),
    ],
)
def test_mistakes(results, call, message):
    with pytest.raises(gt.InputError, match=message):
        call(results)


def test_weights_that_were_not_kept():
    results = descend(keep="none")
    with pytest.raises(gt.InputError, match="the run had keep=none"):
        results.load(results.best)


SOURCE = """
import flax.linen as nn

class Wrapped(nn.Module):
    activation: object = nn.relu

    @nn.compact
    def __call__(self, x):
        return self.activation(nn.Dense(3, kernel_init=nn.initializers.ones)(x))
"""


def test_open_imports_nothing_that_the_folder_names(tmp_path, monkeypatch):
    (tmp_path / "named_in_run.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    grid = {"model.activation": {"_target_": "flax.linen.gelu", "_partial_": True}}
    results = gt.run(task(model="named_in_run.Wrapped"), grid, out="run", report=False, **KEYS)
    expected = results.load(results.best).predict(VAL[0])
    wrapped = sys.modules.pop("named_in_run").Wrapped

    def predict(**parts):
        opened = gt.open("run", task=gt.Task(**parts) if parts else None)
        return opened.load(opened.best).predict(VAL[0])

    with pytest.raises(gt.InputError, match=r"your own model \(named_in_run.Wrapped\)"):
        predict()
    with pytest.raises(gt.InputError, match=r"model.activation was built by _target_"):
        predict(model=wrapped)  # it would run, with the wrong activation
    assert_close(predict(model=functools.partial(wrapped, activation=nn.gelu)), expected)
    assert "named_in_run" not in sys.modules


@pytest.mark.slow
def test_folds_each_validate_on_their_own_rows():
    results = gt.run(task(data=lambda: TRAIN), data={"folds": 2}, lr=0, **KEYS)
    assert list(results.members["data.fold"]) == [0, 1]
    assert len(results.summary) == 1
    first, second = results.members.itertuples()
    assert first.val_loss != second.val_loss
    assert_close([first.val_loss, second.val_loss], [second.train_loss, first.train_loss])
    assert_close(results.summary.val_loss_mean[0], loss(results.load(first), TRAIN))
