"""Small generated programs: each member of a sweep equals its config run alone under `jax.jit`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import gridtrain as gt

NUMBERS = {
    "rate": lambda c: c["rate"],
    "complement": lambda c: 1 - c["rate"],
    "float": lambda c: float(c["gain"]),
    "log": lambda c: math.log(1 + c["gain"]),
    "ratio": lambda c: c["rate"] / c["count"],
    "floor": lambda c: c["count"] // 2 - 0.5,
    "max": lambda c: max(c["rate"], 0.3),
    "typed": lambda c: c["gain"] if isinstance(c["gain"], float) else -1.0,
    "table": lambda c: np.linspace(0.1, c["gain"], 3, dtype=np.float32),
    "fixed": lambda c: 0.5,
}


def doubled_gradient(inner, number):
    @jax.custom_vjp
    def function(x):
        return inner(x)

    function.defvjp(lambda x: (inner(x), x), lambda x, grad: (number * jnp.cos(x) * grad,))
    return jax.grad(lambda x: (function(x) ** 2).sum())


def surrogate(inner, number):
    function = jax.custom_jvp(lambda x: jnp.round(x))
    function.defjvp(lambda primals, tangents: (function(*primals), number * tangents[0]))
    return lambda x: inner(jax.grad(lambda x: (function(x) * x).sum())(x))


def counted(inner, count):
    def body(carry):
        return carry[0] + 1, inner(carry[1])

    return lambda x: jax.lax.while_loop(lambda carry: carry[0] < count, body, (0, x))[1]


def scanned(inner, number):
    def body(carry, each):
        return inner(carry) + each * number, carry

    return lambda x: jax.lax.scan(body, x, jnp.arange(3.0), reverse=True)[1].mean(0)


def checkpointed(inner, number):
    waves = jax.checkpoint(lambda x: jnp.sin(number * x).sum())
    return lambda x: inner(jax.grad(waves)(x))


def branching(inner, number):
    limit = jnp.mean(jnp.asarray(number))
    return lambda x: jax.lax.cond(x[0] > limit, inner, lambda x: x - number, x)


WRAPPERS = {
    "scale": lambda inner, number, c: lambda x: jnp.tanh(inner(x) * number),
    "jit": lambda inner, number, c: jax.jit(lambda x: inner(x + number)),
    "scan": lambda inner, number, c: scanned(inner, number),
    "while": lambda inner, number, c: counted(inner, c["count"]),
    "cond": lambda inner, number, c: branching(inner, number),
    "checkpoint": lambda inner, number, c: checkpointed(inner, number),
    "custom_vjp": lambda inner, number, c: doubled_gradient(inner, number),
    "custom_jvp": lambda inner, number, c: surrogate(inner, number),
    "if": lambda inner, number, c: inner if c["rate"] > 0.2 else lambda x: jnp.cos(inner(x)),
    "power": lambda inner, number, c: lambda x: jnp.sin(inner(x)) ** c["count"],
    "index": lambda inner, number, c: lambda x: inner(x) + x[c["count"] % 3],
}
LAYERS = st.lists(
    st.tuples(st.sampled_from(sorted(WRAPPERS)), st.sampled_from(sorted(NUMBERS))),
    min_size=1,
    max_size=4,
)
CONFIGS = st.lists(
    st.fixed_dictionaries(
        {
            "rate": st.sampled_from([0.0, 0.1, 0.25, 0.5, 1.0]),
            "gain": st.sampled_from([0.0, 0.5, 1.0, 1.5]),
            "count": st.integers(1, 4),
        }
    ),
    min_size=3,
    max_size=4,
    unique_by=str,
)


SEEDED = {"derandomize": True, "deadline": None, "database": None, "phases": [Phase.generate]}


def check(layers, configs):
    def function(key, **config):
        code = jnp.sin
        for wrapper, number in layers:
            code = WRAPPERS[wrapper](code, NUMBERS[number](config), config)
        return code(jnp.array([0.31, -0.73, 1.17]))

    grid = gt.Grid(configs[0])
    for config in configs[1:]:
        grid += gt.Grid(config)
    for found, config in zip(gt.map(function, grid), configs, strict=True):
        alone = jax.jit(lambda config=config: function(None, **config))()
        np.testing.assert_allclose(found, alone, rtol=1e-4, atol=1e-5)


@pytest.mark.core
@pytest.mark.parity
@settings(max_examples=8, **SEEDED)
@given(LAYERS, CONFIGS)
def test_each_member_equals_its_config_alone(layers, configs):
    check(layers, configs)


@pytest.mark.slow
@settings(max_examples=40, **SEEDED)
@given(LAYERS, CONFIGS)
def test_so_does_each_member_of_many_more_programs(layers, configs):
    check(layers, configs)


def test_constants_inside_every_kind_of_body_share_one_program(programs):
    kinds = ["scan", "while", "cond", "checkpoint", "jit", "custom_vjp", "custom_jvp"]
    configs = [{"rate": 0.1 * n, "gain": 0.3 * n, "count": n} for n in (1, 2, 3)]
    check([(kind, "log") for kind in kinds], configs)
    assert len(programs) == 1
