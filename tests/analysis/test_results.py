"""Trained members after the run: loading, predicting and ensembles."""

import functools
import sys

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
import scipy.special
from by_hand import QUICK, TRAIN, VAL, Net, assert_close, task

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


def test_best_and_last_weights(results):
    row = results.members.iloc[0]
    best, last = results.load(row), results.load(row, at="last")
    assert (best.step, last.step) == (4, 12)
    assert_close([loss(best, FLIPPED), loss(last, FLIPPED)], [row.best_val_loss, row.val_loss])
    assert_close(loss(last, VAL), row.test_loss)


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
    results = gt.run(task(val=FLIPPED, test=VAL), gt.Grid(lr=[0.3, 0.1]), **KEYS | QUICK)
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
    grid = {"model.activation": {"_target_": "flax.linen.tanh", "_partial_": True}}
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
    assert_close(predict(model=functools.partial(wrapped, activation=nn.tanh)), expected)
    assert "named_in_run" not in sys.modules


def test_folds_each_validate_on_their_own_rows():
    results = gt.run(task(data=lambda: TRAIN), data={"folds": 2}, lr=0, **KEYS)
    assert list(results.members["data.fold"]) == [0, 1]
    assert len(results.summary) == 1
    first, second = results.members.itertuples()
    assert first.val_loss != second.val_loss
    assert_close([first.val_loss, second.val_loss], [second.train_loss, first.train_loss])
    assert_close(results.summary.val_loss_mean[0], loss(results.load(first), TRAIN))
