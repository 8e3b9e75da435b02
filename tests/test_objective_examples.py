"""Each example of an objective learns, and has a member that a plain loop repeats."""

import itertools
import runpy
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from by_hand import assert_close, batches, cross_entropy
from by_hand_objective import evaluation_key, objective_loop
from flax import nnx

pytestmark = [pytest.mark.slow, pytest.mark.parity, pytest.mark.optimized]
KEY = jax.random.key(0)


def run(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def assert_first_member_repeats(names, loss_of, params, data):
    """The first has the lowest rate, at which rounding grows least."""
    results = names["results"]
    row = results.members.iloc[0]
    params = objective_loop(loss_of, params, optax.adam(row.lr), data, 0, row.steps)
    assert_close(results.load(row.member).params, params, 1e-3)
    assert_close(row.val_loss, jax.jit(loss_of)(params, names["task"].val, evaluation_key()), 1e-3)


def test_vae():
    names = run("vae.py")
    model, train = names["VAE"](), names["task"].train

    def loss_of(params, x, key):
        return names["objective"](model.bind({"params": params}), x, key, 0.1)[0].mean()

    start = jax.jit(model.init)(KEY, train)["params"]
    assert_first_member_repeats(names, loss_of, start, batches(train, 0, 32))
    assert names["results"].best_config == {"lr": 0.01, "beta": 1.0}


def test_flow_matching():
    names = run("flow_matching.py")
    graph, state = nnx.split(names["Velocity"](nnx.Rngs(KEY)))

    def loss_of(params, x, key):
        return names["objective"](nnx.merge(graph, params), x, key)

    data = batches(names["task"].train, 0, 128)
    assert_first_member_repeats(names, loss_of, nnx.to_pure_dict(state), data)
    assert np.linalg.norm(names["points"], axis=1).mean() == pytest.approx(3, abs=0.5)


def test_char_lm():
    names = run("char_lm.py")
    model, train = names["CharLM"](), names["task"].train

    def loss_of(params, tokens, key):
        losses = cross_entropy(model.apply({"params": params}, tokens[:, :-1]), tokens[:, 1:])
        return losses.mean(where=tokens[:, 1:] > 0)

    start = jax.jit(model.init)(KEY, train)["params"]
    assert_first_member_repeats(names, loss_of, start, batches(train, 0, 32))
    assert names["results"].members.val_accuracy.max() > 0.6


def test_pinn():
    names = run("pinn.py")
    model, results = names["Solution"](), names["results"]

    def loss_of(params, batch, key):
        return names["objective"](lambda x: model.apply({"params": params}, x), key, 1.0)[0]

    start = jax.jit(model.init)(KEY, np.zeros(1))["params"]
    assert_first_member_repeats(names, loss_of, start, itertools.repeat(None))
    x = np.linspace(0, 1, 11)
    assert results.load(results.best).predict(x) == pytest.approx(np.sin(np.pi * x), abs=0.05)
