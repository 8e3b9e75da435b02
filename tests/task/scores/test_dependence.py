"""What the traces say of a function, against what its values show."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import X, Y, cross_entropy, quick_jit

PAIR = (X[:12, :3], Y[:12])
WEIGHTS = np.float32([1, 5, 2])


def picked(logits, labels):
    return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels]


def contrastive(logits, labels):
    return cross_entropy(logits @ logits.T, jnp.arange(len(logits)))


def soft_f1(logits, labels):
    chosen = jax.nn.sigmoid(logits[:, 0])
    return 2 * (chosen * labels).sum() / (chosen.sum() + labels.sum() + 1e-9)


SEPARABLE = {
    "each": cross_entropy,
    "mean": lambda o, t: cross_entropy(o, t).mean(),
    "sum": lambda o, t: cross_entropy(o, t).sum(),
    "divided sum": lambda o, t: 0.5 * jnp.sum((o - 1) ** 2) / len(o),
    "divided first": lambda o, t: jnp.sum(o / len(o)),
    "two means and a constant": lambda o, t: o.mean() - 3 * jnp.abs(o).mean(0)[...].sum() + 2,
    "class weights": lambda o, t: (jnp.asarray(WEIGHTS)[t] * cross_entropy(o, t)).mean(),
    "product": lambda o, t: o[:, 0] @ o[:, 1],
    "count": lambda o, t: (o.argmax(-1) != t).sum(),
    "flattened": lambda o, t: optax.huber_loss(o.reshape(-1)).mean(),
    "one-hot": lambda o, t: optax.softmax_cross_entropy(o, jax.nn.one_hot(t, 3)).mean(),
    "top two": lambda o, t: (jnp.argsort(o)[:, 1:] == t[:, None]).any(-1).mean(),
}
JOINT = {
    "f1": soft_f1,
    "root": lambda o, t: jnp.sqrt(jnp.mean(o**2)),
    "median": lambda o, t: jnp.median(o),
    "largest": lambda o, t: o.max(),
    "variance": lambda o, t: o.var(),
    "masked": lambda o, t: jnp.mean(o[:, 0], where=t > 0),
    "contrastive": contrastive,
    "contrastive sum": lambda o, t: contrastive(o, t).sum(),
    "centred": lambda o, t: jnp.abs(o - o.mean(0)).sum(-1),
    "differences": lambda o, t: jnp.abs(jnp.diff(o[:, 0])).sum(),
    "rolled": lambda o, t: (o * jnp.roll(o, 1, 0)).mean(),
    "reversed": lambda o, t: (o * o[::-1]).mean(),
    "ranked": lambda o, t: (jnp.sort(o[:, 0]) * t).sum(),
    "running": lambda o, t: jnp.cumsum(o[:, 0]).mean(),
    "pairs": lambda o, t: jnp.maximum(0, o[:, 0].reshape(-1, 2) @ WEIGHTS[:2]),
    "by place": lambda o, t: (o[:, 0] * np.arange(len(o))).mean(),
    "shared penalty": lambda o, t: (o.sum() + 7) / len(o),
    "mean and sum": lambda o, t: o.mean() + o.sum(),
    "product of means": lambda o, t: o.mean() * t.mean(),
    "branch": lambda o, t: o.mean() if len(o) < 5 else o.max(),
}


def dependence(function):
    return seams.dependence(function, *PAIR)


@pytest.mark.parametrize("name", SEPARABLE)
def test_a_mean_or_sum_over_rows_is_proved_to_be_one(name):
    function, found = SEPARABLE[name], dependence(SEPARABLE[name])
    assert found.is_separable

    @quick_jit
    def both(*pair):
        return function(*pair).mean(), jax.vmap(lambda o, t: function(o[None], t[None]))(*pair)

    whole, alone = map(np.asarray, both(*PAIR))
    assert whole == pytest.approx(alone.sum() if found.is_total else alone.mean(), 1e-5)


@pytest.mark.parametrize("name", JOINT)
def test_anything_else_keeps_its_rows_together_and_its_value(name):
    found = dependence(JOINT[name])
    assert not found.is_separable and not found.is_total


def test_a_sum_is_known_even_if_its_terms_are_in_doubt():
    assert dependence(lambda o, t: picked(o, t).sum()).is_total
    assert not dependence(lambda o, t: picked(o, t).mean()).is_total
