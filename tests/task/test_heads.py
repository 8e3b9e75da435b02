"""What a model's outputs are, read from its trace, and what is made of each kind."""

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import QUICK, TRAIN, VAL, assert_close, dry_run, final_params, fixed, planned, task
from jax import nn

import gridtrain as gt

X = np.linspace(-3, 4, 24, dtype=np.float32).reshape(2, 4, 3)


def by_hand(x):
    e = jnp.exp(x)
    return e / e.sum(-1, keepdims=True)


ENDINGS = {
    "softmax": [
        nn.softmax,
        by_hand,
        jax.jit(jax.vmap(nn.softmax)),
        jax.checkpoint(nn.softmax),
        lambda x: nn.softmax(x, where=x > -2),
        lambda x: nn.softmax(x.astype(jnp.bfloat16)).astype(jnp.float32)[:, -1],
        lambda x: jnp.exp(nn.log_softmax(x)),
        lambda x: jnp.exp(x - nn.logsumexp(x, -1, keepdims=True)),
        lambda x: jnp.clip(nn.softmax(x), 1e-7, 1 - 1e-7),
        lambda x: nn.softmax(x) + 1e-8,
        lambda x: nn.softmax(x).mean(1),
        lambda x: 0.25 * nn.softmax(x) + nn.softmax(2 * x) * 0.75,
        lambda x: jnp.stack([nn.softmax(x), nn.softmax(-x)]).mean(0),
        lambda x: (nn.softmax(x[..., 0])[..., None] * nn.softmax(x)).sum(1),
        lambda x: jax.lax.scan(lambda carry, row: (carry, nn.softmax(row)), 0, x)[1],
    ],
    "sigmoid": [nn.sigmoid, lambda x: 1 / (1 + jnp.exp(-x)), lambda x: nn.sigmoid(x)[:, 0, 0]],
    "log_sigmoid": [nn.log_sigmoid],
    "logits": [
        lambda x: x,
        nn.log_softmax,
        nn.silu,
        nn.gelu,
        lambda x: jnp.log(nn.softmax(x)),
        lambda x: 30 * jnp.tanh(x),
        lambda x: nn.softmax(x) + x,
        lambda x: nn.relu(x) @ x[0, :3],
        lambda x: (nn.softmax(x, 1) * x).sum(1),
        lambda x: jnp.where(x > 0, nn.softmax(x), -1e9),
        lambda x: jnp.concatenate([nn.softmax(x), x], -1),
    ],
    "unknown": [
        nn.relu,
        jnp.exp,
        lambda x: 30 * nn.sigmoid(x),
        lambda x: nn.sigmoid(x) - 0.5,
        lambda x: 0.99 * nn.softmax(x) + 0.0025,
        lambda x: nn.softmax(x).sum(1),
        lambda x: nn.softmax(x) @ np.full((3, 3), 1 / 3),
        lambda x: jnp.exp(x) / jnp.exp(2 * x).sum(-1, keepdims=True),
        lambda x: nn.softplus(x) / nn.softplus(x).sum(-1, keepdims=True),
        lambda x: x**2 / (x**2).sum(-1, keepdims=True),
        lambda x: (1 + jnp.tanh(x)) / 2,
        jax.scipy.stats.norm.cdf,
        lambda x: jnp.concatenate([1 - nn.sigmoid(x), nn.sigmoid(x)], -1),
        lambda x: jnp.diff(nn.sigmoid(x), axis=-1),
        lambda x: jax.lax.cond(x.sum() > 0, nn.softmax, nn.sigmoid, x),
    ],
}


@pytest.mark.core
@pytest.mark.parametrize("head", ENDINGS)
def test_endings(head):
    found = [seams.head(ending, X) for ending in ENDINGS[head]]
    assert found == [head] * len(found)


@pytest.mark.parametrize(
    ("head", "outputs"), [(nn.sigmoid, 1), (nn.log_sigmoid, 1), (nn.softmax, 2)]
)
def test_the_loss_undoes_the_head_and_stays_finite_where_it_saturates(head, outputs):
    def model(gain):
        return ending_in(lambda x: head(gain * x), outputs)

    own = task(model=model, train=(TRAIN[0], TRAIN[1] % 2), val=None)
    results = gt.run(own, {"gain": [1.0, 1e3]}, lr=0.0, steps=1, **QUICK)
    logits = TRAIN[0] @ np.asarray(fixed(None, (4, outputs)))
    margins = logits[:, 0] if outputs == 1 else logits[:, 1] - logits[:, 0]
    expected = np.logaddexp(0, np.where(TRAIN[1] % 2, -margins, margins)).mean()
    assert_close(results.members.train_loss[0], expected)
    assert list(results.members.status) == ["done"] * 2
    assert np.isfinite(results.members.train_loss[1])


def ending_in(head, outputs):
    return flax.linen.Sequential([flax.linen.Dense(outputs, kernel_init=fixed), head])


def labelled(convert):
    return {"train": (TRAIN[0], convert(TRAIN[1])), "val": (VAL[0], convert(VAL[1]))}


def descend(loss, outputs, lr):
    """The validation logits after three full-batch steps of a dense layer."""
    params = fixed(None, (4, outputs)), np.zeros(outputs, np.float32)
    gradient = jax.jit(jax.grad(lambda p: loss(TRAIN[0] @ p[0] + p[1], TRAIN[1]).mean()))
    for _ in range(3):
        params = [
            np.asarray(p) - lr * np.asarray(g)
            for p, g in zip(params, gradient(params), strict=True)
        ]
    return VAL[0] @ params[0] + params[1]


def sweep(model, **parts):
    keys = {"steps": 3, "batch_size": "full", "quiet": True}
    return gt.run(task(model=model, **parts), {"lr": [0.1, 1.0]}, **keys)


INTEGERS = optax.softmax_cross_entropy_with_integer_labels


@pytest.mark.parity
@pytest.mark.parametrize(
    ("head", "parts"),
    [
        (nn.softmax, labelled(lambda y: y[:, None])),
        pytest.param(nn.softmax, {"loss": INTEGERS}, marks=pytest.mark.slow),
        pytest.param(nn.log_softmax, {}, marks=pytest.mark.slow),
    ],
)
def test_a_softmax_is_applied_once(head, parts):
    results = sweep(ending_in(head, 3), metrics={"perplexity": "perplexity"}, **parts)
    logits = np.stack([descend(INTEGERS, 3, lr) for lr in (0.1, 1.0)])
    losses = np.array([INTEGERS(each, VAL[1]).mean() for each in logits])
    assert_close(results.members.val_loss.to_numpy(), losses)
    assert_close(results.members.val_perplexity.to_numpy(), np.exp(losses))
    assert_close(results.members.val_accuracy.to_numpy(), (logits.argmax(-1) == VAL[1]).mean(1))
    ensemble, mean = results.ensemble(top=2), nn.softmax(logits).mean(0)
    assert_close(ensemble.predict_each(VAL[0]), head(logits[::-1]))
    assert_close(ensemble.predict(VAL[0]), mean if head is nn.softmax else np.log(mean))
    assert (ensemble.classify(VAL[0]) == mean.argmax(-1)).all()


@pytest.mark.parity
@pytest.mark.parametrize(
    ("head", "convert"),
    [
        (lambda x: x, lambda y: y == 0),
        (lambda x: nn.sigmoid(x[:, 0]), lambda y: (y == 0).astype(int)[:, None]),
    ],
)
def test_a_single_output_trains_and_classifies(head, convert):
    def binary(logits, labels):
        return optax.sigmoid_binary_cross_entropy(logits[:, 0], labels == 0)

    results = sweep(ending_in(head, 1), **labelled(convert))
    logits = np.stack([descend(binary, 1, lr) for lr in (0.1, 1.0)])
    for row, each in zip(results.members.itertuples(), logits, strict=True):
        assert_close(row.val_loss, binary(each, VAL[1]).mean())
        assert_close(row.val_accuracy, np.mean((each[:, 0] > 0) == (VAL[1] == 0)))
        assert (results.load(row).classify(VAL[0]) == (each[:, 0] > 0)).all()
    ensemble, mean = results.ensemble(top=2), nn.sigmoid(logits).mean(0)
    assert_close(ensemble.predict(VAL[0]), head(np.log(mean / (1 - mean))))
    assert (ensemble.classify(VAL[0]) == (mean[:, 0] > 0.5)).all()


@pytest.mark.slow
def test_sigmoids_for_several_labels_and_bool_labels_for_two_outputs():
    flags = np.array([[1, 1, 0], [0, 0, 0], [0, 1, 1]])

    def each_label(logits, labels):
        return optax.sigmoid_binary_cross_entropy(logits, flags[labels])

    results = sweep(ending_in(nn.sigmoid, 3), **labelled(lambda y: flags[y]))
    assert_close(
        results.members.val_loss[1], each_label(descend(each_label, 3, 1.0), VAL[1]).mean()
    )
    as_bools = sweep("mlp", **labelled(lambda y: y > 0))
    as_integers = sweep("mlp", **labelled(lambda y: (y > 0).astype(int)))
    assert_close(final_params(as_bools), final_params(as_integers))
    assert as_bools.members.val_accuracy.equals(as_integers.members.val_accuracy)


def test_what_cannot_be_right_is_said(capsys):
    with pytest.raises(gt.InputError, match="has the target 2, and cross_entropy on a single"):
        dry_run(task(model=ending_in(nn.sigmoid, 1)), lr=0.1)
    with pytest.raises(gt.InputError, match="the label 2 in row"):
        dry_run(task(model=ending_in(nn.softmax, 2), **labelled(lambda y: y[:, None])), lr=0.1)
    with pytest.raises(gt.InputError, match=r"add it: metrics\.accuracy=accuracy"):
        own = task(model=ending_in(nn.sigmoid, 1), loss=lambda outputs, labels: outputs[:, 0])
        gt.run(own, {"lr": 0.1}, rank_by="val_accuracy", dry_run=True)
    for loss, is_noted in [
        (lambda outputs, labels: INTEGERS(outputs, labels), True),
        (lambda outputs, labels: INTEGERS(jnp.log(outputs), labels), False),
    ]:
        planned(task(model=ending_in(nn.softmax, 3), loss=loss), lr=0.1)
        assert ("ends in a softmax" in " ".join("".join(capsys.readouterr()).split())) == is_noted
