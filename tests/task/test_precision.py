"""Half precision computes in half and keeps everything else in float32. Double keeps it all."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import (
    TRAIN,
    Net,
    assert_close,
    batches,
    cross_entropy,
    final_params,
    lowered,
    net_loop,
    net_params,
    product_types,
    run,
    task,
)

import gridtrain as gt


@pytest.mark.parametrize(
    ("model", "precision", "element"),
    [("mlp", "bfloat16", "bf16"), ("cnn", "float16", "f16"), ("transformer", "bfloat16", "bf16")],
)
def test_products_are_half_and_the_state_is_not(model, precision, element):
    axes = {"model.dropout": [0.1, 0.2]}
    axes |= {"model.depth": 1} if model == "transformer" else {"model.norm": "batch"}
    train = TRAIN[0].reshape(-1, 2, 2), TRAIN[1]
    text = lowered(
        task(model=model, optimizer="adamw", train=train, val=None), **axes, precision=precision
    )
    assert product_types(text) == {element}
    signatures = " ".join(re.findall(r"func\.func public @main.*", text))
    assert set(re.findall(r"b?f\d+(?=>)", signatures)) == {"f32"}


@pytest.mark.parity
def test_bfloat16_keeps_updates_too_small_for_it():
    results = run(task(optimizer="adam"), 5, lr=1e-4, batch_size=8, precision="bfloat16")
    expected = net_loop(optax.adam(1e-4), batches(TRAIN, 0, 8), 5)
    assert_close(final_params(results), expected, 1e-4)  # they move 5e-4; bfloat16's step is 2e-3


class Amplified(nn.Module):
    gain: float

    @nn.compact
    def __call__(self, x):
        x = Net()(x).astype(jnp.float32)
        return x + (self.gain - 1) * (x - jax.lax.stop_gradient(x))  # only the gradient grows


@pytest.mark.core
@pytest.mark.parity
def test_an_overflow_skips_only_that_members_step():
    grid = gt.Grid.zip(gain=[0.25, 4096.0], lr=[0.4, 0.1 / 4096])
    keys = {"steps": 20, "eval_every": 1, "batch_size": "full", "quiet": True}
    results = gt.run(task(model=Amplified), grid, precision="float16", **keys)
    assert results.view.info["groups"] == 1
    assert list(results.members.status) == ["done", "done"]
    calm, wild = results.members.member
    losses = results.history.query("member == @wild").train_loss.to_numpy()
    skipped = int((losses == losses[0]).sum())
    assert 4 < skipped < 16
    for member, steps in ((calm, 20), (wild, 20 - skipped)):
        expected = net_loop(optax.sgd(0.1), [TRAIN] * steps, steps)
        assert_close(results.load(member).params, expected, 2e-3)


@pytest.mark.core
@pytest.mark.parity
def test_float64_keeps_every_digit_beside_a_member_in_float32():
    x, y = TRAIN[0].astype(float) / 3, TRAIN[1]
    own, grid = (
        task(optimizer="adam", train=(x, y), val=None),
        {"precision": ["float32", "float64"]},
    )
    keys = {"lr": 0.1, "batch_size": 8, "schedule": {"warmup_steps": 3}, "eval_every": 2}
    for steps in (2, 6):
        results = gt.run(own, grid, steps=steps, out="run", quiet=True, report=False, **keys)
    assert results.view.info["member_steps"] == 2 * 4 and not jax.enable_x64.value
    single, double = (gt.open("run", task=own).load(each) for each in results.members.member)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(single.params)} == {"float32"}
    with jax.enable_x64():
        start = jax.tree.map(lambda leaf: np.asarray(leaf, float), net_params())
        optimizer = optax.adam(lambda count: 0.1 * jnp.minimum(count.astype(float) / 3, 1))
        expected = net_loop(optimizer, batches((x, y), 0, 8), 6, start)
        outputs = Net().apply({"params": expected}, x)
        loss = np.asarray(cross_entropy(outputs, y).mean())
    assert_close(double.params, expected, 1e-12)
    assert_close(gt.open("run").members.train_loss[1], loss, 1e-12)
    assert_close(double.predict(x), outputs, 1e-12)
    assert_close(single.params, expected, 1e-4)
