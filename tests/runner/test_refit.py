"""`refit=true` against a plain loop, and the test scores beside scikit-learn's dummies."""

import itertools
import re
import struct
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import TRAIN, VAL, Net, X, Y, assert_close, batches, net_loss, net_params
from sklearn import dummy, metrics

import gridtrain as gt
from gridtrain.cli.main import main

NOISY = VAL[0], (VAL[1] + (np.arange(21) % 2)) % 3
TEST = X[::2], Y[::2]
KEYS = {"quiet": True, "report": False, "batch_size": 8}


def line(results, topic):
    return next(each.text for each in results.verdict.lines if each.topic == topic)


def scores_in(text):
    return {name: float(value) for name, value in re.findall(r"(test_\w+) (-?[\d.]*\d)", text)}


@pytest.mark.parity
def test_the_refit_follows_the_winners_schedule_as_far_as_its_best_step():
    task = gt.Task(model=Net, optimizer="sgd", train=TRAIN, val=NOISY, test=TEST)
    keys = KEYS | {"steps": 40, "eval_every": 2, "schedule": "cosine", "rank_at": "best"}
    tuned = gt.run(task, {"lr": [1e-3, 0.5]}, out="run", keep="best", **keys)
    results = gt.run(task, {"lr": [1e-3, 0.5]}, out="run", keep="best", refit=True, **keys)
    length = int(tuned.members.best_val_loss_step.iloc[1])
    assert length < 40 and results.view.info["member_steps"] == length
    assert results.members.equals(tuned.members)

    optimizer, params = optax.sgd(optax.cosine_decay_schedule(0.5, 40)), net_params()
    state, joined = optimizer.init(params), (X, np.concatenate([TRAIN[1], NOISY[1]]))
    for batch in itertools.islice(batches(joined, 0, 8), length):
        updates, state = optimizer.update(jax.jit(jax.grad(net_loss))(params, *batch), state)
        params = optax.apply_updates(params, updates)
    stored = gt.open("run", task=task)
    assert stored.refit.step == length and len(stored.view.refit.member(0).eval_steps) == 1
    assert_close(stored.refit.params, params)
    reported = scores_in(line(stored, "Refit"))["test_loss"]
    assert reported == pytest.approx(float(net_loss(params, *TEST)), rel=1e-3)
    again = gt.run(task, {"lr": [1e-3, 0.5]}, out="run", keep="best", refit=True, **keys)
    assert again.view.info["member_steps"] == 0


@pytest.mark.parametrize("reported", [{}, {"loss": 1.0}])
def test_epochs_count_the_added_rows_and_a_program_is_refitted_too(reported):
    program = gt.Program(
        init=lambda: np.float32(0),
        step=lambda total, batch, gain: (total + gain * batch.sum(), reported),
        evaluate=lambda total, batch: {"loss": total + 0 * batch},
        train=np.ones(16, np.float32),
        val=np.full(8, 10, np.float32),
    )
    results = gt.run(program, {"gain": [2.0, 1.0]}, epochs=2, refit=True, confirm=1, **KEYS)
    assert (results.refit.step, float(results.refit.state)) == (6, 2 * (16 + 80))
    assert len(results.view.confirmations) == 2
    assert "no test rows" in line(results, "Refit")


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        (gt.Task(train=TRAIN), {}, "no validation rows"),
        (gt.Task(train=[TRAIN], val=VAL), {}, "if they are arrays"),
        (gt.Task(train=TRAIN, val=VAL), {"keep": "none"}, "keep=none would delete it"),
        (lambda key: {"loss": jax.random.normal(key)}, {}, "no validation rows"),
    ],
)
def test_what_cannot_be_refitted_is_refused_before_training(task, keys, message):
    with pytest.raises(gt.InputError, match=message):
        gt.run(task, refit=True, out="run", **keys)
    assert not Path("run").exists()


@pytest.mark.slow
def test_best_yaml_does_not_train_on_past_its_early_stop(capsys):
    np.savez("d.npz", x=X, y=Y)
    words = ["data=file", "data.path=d.npz", "steps=4", "rank_at=best", "report=false"]
    assert main([*words, "out=tune"]) == 0
    assert main(["sweep=tune/best.yaml", "data.train_fraction=1"]) == 2
    assert "add refit=true" in capsys.readouterr().err


def test_an_official_test_set_is_called_that_and_never_trained_on():
    Path("idx").mkdir()
    for split in ("train", "t10k"):
        images, labels = np.arange(48, dtype=np.uint8), np.arange(12, dtype=np.uint8) % 2
        header = b"\0\0\x08\x03" + struct.pack(">3I", 12, 2, 2)
        Path(f"idx/{split}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = b"\0\0\x08\x01" + struct.pack(">I", 12)
        Path(f"idx/{split}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())
    task, keys = gt.Task(data="file"), KEYS | {"steps": 1}
    assert "official test set of idx" in line(gt.run(task, {"data.path": "idx"}, **keys), "Scores")
    with pytest.raises(gt.InputError, match="would train on the official test set"):
        gt.run(task, {"data.path": "idx"}, refit=True, **keys)


def softmax_net():
    import flax.linen as nn

    return nn.Sequential([nn.Dense(3), nn.softmax])


@pytest.mark.parametrize(
    ("model", "classes"),
    [(Net, 3), (softmax_net, 3), ("single", 2)],
    ids=["logits", "softmax", "1"],
)
def test_a_classifier_is_shown_beside_the_class_frequencies(model, classes):
    import flax.linen as nn

    train, test = ((x, y % classes) for x, y in (TRAIN, TEST))
    task = gt.Task(
        model=nn.Dense(1) if model == "single" else model,
        train=train,
        test=test,
        metrics={"auc": "auc", "kappa": metrics.cohen_kappa_score},
    )
    results = gt.run(task, {"seed": [0, 1]}, steps=2, **KEYS)
    own, constant = map(scores_in, line(results, "Test").split("Always"))
    assert own["test_loss"] == pytest.approx(results.members.test_loss.mean(), rel=1e-3)
    prior = dummy.DummyClassifier(strategy="prior").fit(*train)
    expected = {
        "test_loss": metrics.log_loss(test[1], prior.predict_proba(test[0])),
        "test_auc": 0.5,
        "test_kappa": 0,
        "test_accuracy": prior.score(*test),
    }
    assert constant == pytest.approx(expected, rel=1e-3)


def test_amounts_are_shown_beside_their_mean_in_a_stored_run(capsys):
    train, test = (X[:40], 3 + X[:40, 0]), (X[40:], 3 + X[40:, 0])
    task = gt.Task(train=train, test=[test], metrics=["r2"])
    gt.run(task, steps=2, out="run", **KEYS)
    main(["show", "run"])
    constant = scores_in(capsys.readouterr().out.split("mean target")[1])
    mean = dummy.DummyRegressor().fit(*train)
    expected = metrics.mean_squared_error(test[1], mean.predict(test[0])), mean.score(*test)
    assert (constant["test_loss"], constant["test_r2"]) == pytest.approx(expected, rel=1e-3)


COUNTS = np.random.default_rng(0).poisson(200, len(X)).astype(np.float32)
SHARES = np.bincount(Y[1::2]) / len(Y[1::2])


@pytest.mark.parametrize(
    ("outputs", "loss", "targets", "expected"),
    [
        (
            1,
            lambda o, t: jnp.exp(o[:, 0]) - t * o[:, 0],
            COUNTS,
            np.mean(COUNTS[1::2].mean() - COUNTS[::2] * np.log(COUNTS[1::2].mean())),
        ),
        (
            3,
            lambda o, t: -(t * jax.nn.log_softmax(o)).sum(-1),
            np.eye(3, dtype=np.float32)[Y],
            -np.log(SHARES[Y[::2]]).mean(),
        ),
        (3, lambda o, t: -jnp.take_along_axis(o, t[:, None], 1), Y, -np.log(SHARES[Y[::2]]).mean()),
    ],
    ids=["log-rate", "logits", "log-probabilities"],
)
def test_the_constant_speaks_the_language_of_the_users_loss(outputs, loss, targets, expected):
    splits = {"train": (X[1::2], targets[1::2]), "test": (X[::2], targets[::2])}
    results = gt.run(gt.Task(model=nn.Dense(outputs), loss=loss, **splits), steps=1, **KEYS)
    constant = line(results, "Test").partition("Always")[2]
    assert scores_in(constant)["test_loss"] == pytest.approx(expected, 1e-3)
