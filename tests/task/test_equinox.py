"""Equinox models, written for one example, against Equinox's plain loop."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import TRAIN, VAL, assert_close, batches, cross_entropy, final_params, run, task

import gridtrain as gt

eqx = pytest.importorskip("equinox")


class Net(eqx.Module):
    layers: list
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    order: jax.Array

    def __init__(self, rate, key):
        first, last = jax.random.split(key)
        self.layers = [eqx.nn.Linear(4, 5, key=first), jnp.tanh, eqx.nn.Linear(5, 3, key=last)]
        self.norm = eqx.nn.BatchNorm(5, "rows", momentum=0.5, mode="batch")
        self.dropout, self.order = eqx.nn.Dropout(rate), jnp.array([2, 0, 3, 1])

    def __call__(self, x, state, *, key):
        x, state = self.norm(self.layers[0](x[self.order]), state)
        return self.layers[2](self.dropout(self.layers[1](x), key=key)), state


def on_rows(model, x, state, key):
    one = lambda x, key: model(x, state, key=key)  # noqa: E731
    return jax.vmap(one, out_axes=(0, None), axis_name="rows")(x, jax.random.split(key, len(x)))


@pytest.mark.parity
def test_batch_norm_a_buffer_and_dropout_at_a_traced_rate():
    own, grid = task(model=Net), gt.Grid(rate=[0.1, 0.3], seed=[0, 3], lr=0.1)
    results = gt.run(own, grid, steps=5, batch_size=8, out="run", quiet=True, report=False)
    assert results.view.info["groups"] == 1

    @eqx.filter_jit
    def update(model, state, x, y, key):
        def loss(model):
            logits, new = on_rows(model, x, state, key)
            return cross_entropy(logits, y).mean(), new

        grads, new = eqx.filter_grad(loss, has_aux=True)(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, grads)), new

    key = jax.random.key(3)
    model, state = eqx.nn.make_with_state(Net)(0.3, key)
    for step, (x, y) in enumerate(itertools.islice(batches(TRAIN, 3, 8), 5)):
        model, state = update(model, state, x, y, jax.random.fold_in(key, step))
    logits, _ = eqx.filter_jit(on_rows)(eqx.nn.inference_mode(model), VAL[0], state, key)
    row = results.members.iloc[-1]
    member = gt.open("run", task=own).load(row)
    assert_close(member.params["layers"]["0"]["weight"], model.layers[0].weight)
    assert_close([member.predict(VAL[0]), member.model(VAL[0])], [logits, logits])
    assert_close(row.val_loss, cross_entropy(logits, VAL[1]).mean())


@pytest.mark.slow
def test_a_library_class_gets_its_sizes_and_a_loaded_module_is_a_start():
    results = run(task(model=eqx.nn.MLP), lr=0.1, width_size=2, depth=1)
    module = results.load(results.best).model
    assert isinstance(module, eqx.nn.MLP)
    assert_close(jax.vmap(module)(VAL[0]), results.load(results.best).predict(VAL[0]))
    arrays = jax.tree.map(np.asarray, final_params(results))
    assert_close(final_params(run(task(model=module), lr=0.0)), arrays, 0)
    tuned = run(task(model=eqx.nn.MLP, weights=module), lr=0.0, seed=1, width_size=2, depth=1)
    assert_close(final_params(tuned), arrays, 0)


def test_a_setting_in_a_static_field_shares_a_program():
    class Scaled(eqx.Module):
        w: jax.Array
        gain: float = eqx.field(static=True)

        def __call__(self, x):
            return self.gain * self.w

    own = task(model=lambda gain, key: Scaled(jnp.zeros(3), gain), loss=lambda o, t: o[:, 0])
    results = run(own, gain=[1.0, 2.0], lr=1.0)
    assert list(results.members.val_loss) == pytest.approx([-1, -4])
    assert results.view.info["groups"] == 1
