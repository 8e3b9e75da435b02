"""Where the last bit of a float decides a whole step, a member still does what it would alone."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import QUICK, planned

import gridtrain as gt

STEPS = 120
SHARES = [0.05, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.95]
LENGTHS = [40, 41, 47, 50, 55, 61]


def staircase(step, time, every):
    return optax.exponential_decay(1.0, every, 0.5, staircase=True)(step)


def in_a_loop(step, time, every):
    period = 2 * jnp.float32(every) - every
    return jax.lax.map(lambda each: jnp.floor(each / period), jnp.stack([time, time])).sum()


CASES = {
    "progress": (lambda step, time, x: jnp.where(step / 100 >= 1 - x, 0.1, 1.0), SHARES),
    "float counter": (lambda step, time, x: time / 100 >= 1 - x, SHARES),
    "product": (lambda step, time, x: jnp.floor(step * (1 - x)), SHARES),
    "staircase": (staircase, LENGTHS),
    "float divisor": (lambda step, time, x: jnp.floor(step / x), [*map(float, LENGTHS)]),
    "divisor in a loop": (in_a_loop, LENGTHS),
}


@pytest.mark.parity
@pytest.mark.parametrize("case", CASES)
def test_a_schedule_changes_at_the_step_that_it_does_alone(case):
    schedule, values = CASES[case]

    def advance(state, step, x):
        return {"time": state["time"] + 1, "sum": state["sum"] + schedule(step, state["time"], x)}

    def alone(x):
        state, jitted = first, jax.jit(advance, static_argnums=2)
        for step in range(STEPS):
            state = jitted(state, step, x)
        return state["sum"]

    first = {"time": np.float32(0), "sum": np.float32(0)}
    program = gt.Program(lambda: first, advance, lambda state: {"loss": state["sum"]})
    results = gt.run(program, {"x": values}, steps=STEPS, **QUICK)
    assert results.view.info["groups"] == 1
    np.testing.assert_allclose(results.members.loss, [*map(alone, values)], rtol=1e-5)


def test_a_float_that_meets_only_random_draws_is_still_a_tracer():
    seen = set()

    def function(key, rate):
        seen.add(rate if isinstance(rate, float) else None)
        return jax.random.bernoulli(key, 1 - rate, (8,)).mean()

    gt.map(function, {"rate": np.linspace(0.1, 0.5, 20)})
    assert len(seen) == 4  # the tracer, and the lowest, the middle and the highest value


def test_a_bfloat16_is_divided_as_it_is_alone():
    def function(key, divisor):
        return (jax.random.normal(key, (64,), jnp.bfloat16) / divisor).astype(np.float32)

    for divisor, found in zip([7, 41], gt.map(function, {"divisor": [7, 41]}), strict=True):
        np.testing.assert_array_equal(found, gt.map(function, {"divisor": [divisor]})[0])


@pytest.mark.parametrize(
    "optimizer",
    [lambda x: optax.lion(0.1, b1=x), lambda x: optax.contrib.schedule_free_adamw(x)],
    ids=["lion", "schedule-free"],
)
def test_an_optimizer_that_takes_signs_or_checks_for_nan_still_takes_tracers(optimizer):
    seen = set()

    def loss(params):
        last, _ = jax.lax.scan(
            lambda h, _: (jnp.tanh(params["w"] * h), None), jnp.ones(2), length=3
        )
        return last.sum()

    def step(state, x):
        seen.add(x if isinstance(x, float) else None)
        params, moments = state["params"], state["moments"]
        updates, moments = optimizer(x).update(jax.grad(loss)(params), moments, params)
        return {"params": optax.apply_updates(params, updates), "moments": moments}

    params = {"w": jnp.ones(2), "unused": jnp.ones(2)}
    first = {"params": params, "moments": optimizer(0.5).init(params)}
    program = gt.Program(lambda: first, step, lambda state: {"loss": loss(state["params"])})
    planned(program, {"x": np.linspace(0.1, 0.5, 20)})
    assert len(seen) == 4
