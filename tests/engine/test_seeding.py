"""Random bits from NumPy against JAX's own, bit for bit."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import TRAIN, quick_jit, task
from descent import PROGRAM
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain import jaxprs
from gridtrain.engine.cpu_rewrites import threefry
from gridtrain.engine.cpu_rewrites.seeding import with_bits_from_numpy
from gridtrain.task.contract import HParams

pytestmark = pytest.mark.core
OWN = HParams(jax.ShapeDtypeStruct((), np.uint32), {"scale": jax.ShapeDtypeStruct((), np.float32)})
SEEDS = [7, 2**32 - 1, 7, 0]
WORDS = st.integers(0, 2**32 - 1)


@quick_jit
def jax_streams(words, data):
    key = jax.random.wrap_key_data(words)
    keys = (jax.random.fold_in(key, data), jax.random.split(key, (2, 3)))
    return *map(jax.random.key_data, keys), jax.random.bits(key, (3, 5))


@settings(derandomize=True, deadline=None, database=None)
@given(high=WORDS, low=WORDS, data=WORDS)
def test_threefry_is_jaxs(high, low, data):
    folded, split, bits = jax_streams(np.uint32([high, low]), np.uint32(data))
    key = threefry.join(np.uint32([high]), np.uint32([low]))
    ours = threefry.fold_in(key, np.uint32([data])), threefry.split(key, (2, 3))
    for keys, expected in zip(ours, (folded, split), strict=True):
        np.testing.assert_array_equal(np.stack(threefry.words(keys), -1)[0], expected)
    np.testing.assert_array_equal(threefry.bits(key, (3, 5))[0], bits)


def draws_left(function, most_bytes=10**6):
    """Checks that the split function gives the same arrays, and counts the draws left in it."""

    def init(own, shared, initial):
        return jax.tree.leaves(function(jax.random.key(own.seed), own.values["scale"]))

    as_written = dataclasses.replace(*seams.learners(PROGRAM), init=init, hparams_shape=OWN)
    seeded, shared = with_bits_from_numpy(as_written, 0, most_bytes), as_written.shared
    rest, whole, values = quick_jit(seeded.init), quick_jit(init), seeded.initial_weights(SEEDS)
    for row, seed in enumerate(SEEDS):
        own = HParams(np.uint32(seed), {"scale": np.float32(2)})
        initial = jax.tree.map(lambda each, row=row: each[row], values)
        for ours, expected in zip(
            rest(own, shared, initial), whole(own, shared, None), strict=True
        ):
            np.testing.assert_array_equal(ours, expected, strict=True)
    left = jaxprs.equations(jax.make_jaxpr(seeded.init)(OWN, shared, initial))
    return sum(equation.primitive.name == "random_bits" for equation in left)


def linen(key, scale):
    params = nn.Sequential([nn.Dense(3), nn.LayerNorm(), nn.Dense(3)]).init(key, jnp.ones((1, 3)))
    return params, optax.adam(scale).init(params)


def in_nnx(key, scale):
    return nnx.state(nnx.Linear(2, 3, bias_init=nn.initializers.normal(), rngs=nnx.Rngs(key)))


def by_splitting(key, scale):
    first, second = jax.random.split(key)
    last = jax.random.split(second, 4)[3]
    old_style = jax.random.fold_in(jax.random.key_data(last), 5)
    bits = [jax.random.bits(first, (2, 3), dtype) for dtype in ("uint8", "uint16")]
    return scale * jax.random.uniform(old_style, (3,)), bits, jnp.ones((2, 3)).T, old_style


def rearranged(key, scale):
    bits = jax.random.bits(key, (2, 3, 5))
    return (
        jax.lax.broadcast_in_dim(bits, (5, 2, 4, 3), (1, 3, 0)),
        jax.lax.slice(bits, (1, 0, 1), (2, 3, 5), (1, 2, 3)).squeeze(0),
        bits.transpose(2, 0, 1),
        jnp.unstack(bits, axis=1),
        (bits + bits).astype(jnp.int8),
    )


@pytest.mark.parametrize("function", [linen, in_nnx, by_splitting, rearranged])
def test_no_draw_is_left_to_compile(function):
    assert draws_left(function) == 0


def from_a_setting(key, scale):
    return jax.random.bits(jax.random.fold_in(key, scale.astype(int)), (3,))


def other_generator(key, scale):
    return jax.random.bits(jax.random.key(3, impl="rbg"), (3,))


def other_counters(key, scale):
    with jax.threefry_partitionable(False):
        return jax.random.bits(key, (3,))


def in_a_loop(key, scale):
    return jax.lax.map(lambda each: jax.random.bits(each, (3,)), jax.random.split(key))


@pytest.mark.parametrize("function", [from_a_setting, other_generator, other_counters, in_a_loop])
def test_what_numpy_cannot_know_is_left_to_xla(function):
    assert draws_left(lambda key, scale: (function(key, scale), jax.random.bits(key, (2,)))) == 1


def test_large_values_are_left_to_xla():
    def draw(key, scale):
        return jax.random.bits(key, (25,))

    assert (draws_left(draw, 100), draws_left(draw, 99)) == (0, 1)


def test_a_member_starts_from_the_weights_that_flax_gives_its_seed():
    model, seeds = nn.Dense(3), [0, 1, 2**31]
    results = gt.run(task(model=model), gt.Grid(lr=0.0, seed=seeds), steps=1, quiet=True)
    init = jax.jit(lambda seed: model.init(jax.random.key(seed), TRAIN[0])["params"]["kernel"])
    for row in results.members.itertuples():
        found = results.load(row.member).params["kernel"]
        np.testing.assert_array_equal(found, init(np.uint32(row.seed)))


def test_groups_that_differ_only_in_their_optimizer_have_one_init(programs):
    grid = gt.Grid(optimizer=["sgd", "adam", "lion"], lr=[0.01, 0.1])
    results = gt.run(task(), grid, steps=1, quiet=True)
    assert results.view.info["groups"] == 3
    assert len({text for text in programs if text.startswith("module @jit_init")}) == 1
