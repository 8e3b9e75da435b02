"""The smallest program whose result is known: w shrinks by 1 - lr at each step."""

import jax.numpy as jnp
import numpy as np

import gridtrain as gt


def init(key, seed):
    return {"w": jnp.full(3, 1.0) + seed}


def step(state, lr):
    return {"w": state["w"] * (1 - lr)}


def evaluate(state):
    return {"loss": jnp.abs(state["w"]).mean()}


PROGRAM = gt.Program(init, step, evaluate)


def descend(lr=(0.01, 0.02), seed=(0,), program=PROGRAM, **keys):
    keys = {"steps": 10, "out": "run", "report": False} | keys
    return gt.run(program, gt.Grid(lr=list(lr), seed=list(seed)), **keys)


def assert_exact(results):
    """Every member is done, and every evaluation has the value of the formula."""
    for member in results.view.members:
        start, rate = 1 + member.settings["seed"], 1 - member.settings["lr"]
        assert (member.status, member.eval_steps[-1]) == ("done", member.total_steps)
        assert np.all(np.diff(member.eval_steps) > 0)
        np.testing.assert_allclose(member.history[:, 0], start * rate**member.eval_steps, 1e-5)
