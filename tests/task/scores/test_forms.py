"""Losses and metrics in their several forms, and what evaluation makes of them."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import (
    QUICK,
    TRAIN,
    VAL,
    Net,
    X,
    Y,
    assert_close,
    bulky_net,
    cross_entropy,
    fixed,
    net_params,
    planned,
    run,
    task,
)

import gridtrain as gt


def scores(own, **axes):
    """The metrics of an untrained Net."""
    return run(own, lr=0.0, batch_size=2, **axes).members.iloc[0]


def logits(x):
    return np.asarray(Net().apply({"params": net_params()}, x))


def batch_mean(outputs, targets):
    return cross_entropy(outputs, targets).mean()


def root_mean_square(outputs, targets):
    return jnp.sqrt(jnp.mean((outputs[:, 0] - targets) ** 2))


def masked(outputs, targets):
    return jnp.sum(cross_entropy(outputs, targets) * (targets > 0)) / jnp.sum(targets > 0)


@pytest.mark.slow
@pytest.mark.parametrize("floats", [50_000, 2_000_000])
@pytest.mark.cpu
def test_every_row_counts_once_however_the_rows_are_cut(floats, capsys):
    test = [(X[:7], Y[:7]), (X[7:16], Y[7:16]), (X[16:17], Y[16:17])]
    total = {"total": lambda outputs, targets: cross_entropy(outputs, targets).sum()}
    model = bulky_net(floats, sizes := set())
    own = task(model=model, loss=batch_mean, metrics=total, test=test)
    found = scores(own)
    assert max(sizes - {seams.find(seams.PROBED_ROWS)}) < len(TRAIN[1])
    planned(own, batch_size=2, lr=0.1)
    assert "note:" not in capsys.readouterr().err
    for name, (x, y) in {"train": TRAIN, "val": VAL, "test": (X[:17], Y[:17])}.items():
        mean = batch_mean(logits(x), y)
        assert_close([found[f"{name}_loss"], found[f"{name}_total"]], [mean, mean * len(y)])
        assert_close(found[f"{name}_accuracy"], np.mean(logits(x).argmax(1) == y))


@pytest.mark.core
@pytest.mark.parity
def test_what_is_no_mean_over_examples_sees_the_whole_split(capsys):
    own = task(model=bulky_net(50_000, set()), loss=masked, metrics={"rmse": root_mean_square})
    found = scores(own)
    for name, (x, y) in {"train": TRAIN, "val": VAL}.items():
        assert_close(found[f"{name}_loss"], masked(logits(x), y))
        assert_close(found[f"{name}_rmse"], root_mean_square(logits(x), y))
    planned(own, batch_size=2, lr=0.1)
    assert "note:" not in capsys.readouterr().err


@pytest.mark.parity
def test_a_loss_may_take_settings_and_params_or_be_a_factory():
    def penalised(outputs, targets, params, strength):
        return cross_entropy(outputs, targets) + strength * jnp.sum(
            params["Dense_0"]["kernel"] ** 2
        )

    def factory(scale=2.0, shift=1.0):
        return lambda outputs, targets: scale * cross_entropy(outputs, targets) + shift

    found = scores(task(loss=penalised, metrics={"scaled": factory}), strength=0.5)
    plain, squares = batch_mean(logits(VAL[0]), VAL[1]), net_params()["Dense_0"]["kernel"] ** 2
    assert_close(
        [found["val_loss"], found["val_scaled"]], [plain + squares.sum() / 2, 2 * plain + 1]
    )


@pytest.mark.slow
def test_built_in_losses():
    outputs, hot = logits(X), np.eye(3, dtype=np.float32)[Y]
    own = task(loss="cross_entropy", metrics={"mse": "mse"}, train=(X, Y), val=None)
    found = scores(own, **{"loss.smoothing": 0.1})
    smooth = optax.softmax_cross_entropy(outputs, optax.smooth_labels(hot, 0.1))
    assert_close(
        [found.train_loss, found.train_mse], [smooth.mean(), ((outputs - hot) ** 2).mean()]
    )
    found = scores(task(loss="cross_entropy", train=(X, hot), val=None))
    assert_close(found.train_loss, batch_mean(outputs, Y))
    column = nn.Dense(1, kernel_init=fixed)
    found = scores(task(model=column, loss="mae", train=(X, X[:, 1]), val=None))
    assert_close(found.train_loss, abs(X @ fixed(None, (4,)) - X[:, 1]).mean())
    assert gt.accuracy(np.float32([[2], [-1], [3]]), np.int32([1, 0, 0])).tolist() == [1, 1, 0]


def test_a_diverged_member_is_marked_with_its_step_and_harms_no_other():
    own, keys = task(loss="mse"), {"steps": 40, "batch_size": "full", **QUICK}
    members = gt.run(own, gt.Grid(lr=[1e30, 0.1]), **keys).members
    assert list(members.status) == ["diverged", "done"]
    assert list(members.steps) == [2, 40]
    other = gt.run(own, gt.Grid(lr=[0.2, 0.1]), **keys).members
    assert members.val_loss[1] == other.val_loss[1]
