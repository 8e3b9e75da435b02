"""The rewritten operations against XLA's own, in outputs and in gradients."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from by_hand import assert_close, equations, quick_jit
from jax import lax

from gridtrain.engine.cpu_rewrites import convolutions, steps

pytestmark = pytest.mark.core
NATIVE = {"conv_general_dilated", "reduce_window_max", "reduce_window_sum"}


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def operations(function, *arguments):
    return {each.primitive.name for each in equations(jax.make_jaxpr(function)(*arguments))}


def outputs_and_gradients(function, *arguments, edit=lambda both: both):
    def both(*arguments):
        outputs, back = jax.vjp(function, *arguments)
        return outputs, back(normal(*outputs.shape))

    return quick_jit(edit(both))(*arguments)


def assert_rewritten(function, *arguments):
    fast = convolutions.rewritten(function)
    assert operations(function, *arguments) & NATIVE
    assert not operations(fast, *arguments) & NATIVE
    expected = outputs_and_gradients(function, *arguments)
    assert_close(outputs_and_gradients(fast, *arguments), expected, 3e-5)
    assert_close(outputs_and_gradients(fast, *arguments, edit=steps.rewritten), expected, 3e-5)


@pytest.mark.parametrize(
    ("kernel", "keys"),
    [
        ((3, 3), {}),
        ((2, 3), {"strides": (2, 3), "padding": "VALID"}),
        ((3, 2), {"kernel_dilation": 2, "padding": "CIRCULAR"}),
        ((3,), {"padding": "CAUSAL"}),
        ((2, 2, 2), {"strides": 2}),
    ],
)
def test_flax_convolutions(kernel, keys):
    def convolve(x, w):
        return nn.Conv(4, kernel, use_bias=False, **keys).apply({"params": {"kernel": w}}, x)

    assert_rewritten(convolve, normal(2, *(7, 8, 5)[: len(kernel)], 3), normal(*kernel, 3, 4))


def test_channels_first_inside_a_jit_with_negative_padding():
    convolve = jax.jit(lambda x, w: lax.conv_general_dilated(x, w, (1, 2), [(-1, 2), (0, 1)]))
    assert_rewritten(convolve, normal(2, 3, 7, 8), normal(4, 3, 3, 2))


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
def test_pooling_with_ties_and_a_remainder(pool):
    pooled = functools.partial(pool, window_shape=(2, 3), strides=(2, 3))
    assert_rewritten(pooled, np.round(normal(2, 7, 8, 3)))


@pytest.mark.parametrize("window", [(1, 1, 2, 2), (2, 2, 1, 1), (1, 2, 1, 3), (2, 2, 2, 2)])
def test_pooling_gives_a_tie_to_its_first_place_whichever_axes_it_pools(window):
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")

    assert_rewritten(pooled, np.round(normal(2, 4, 5, 6)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.max_pool(x, (3, 3), (2, 2)),
        lambda x: lax.conv_general_dilated(x, x[:, :2], (1, 1), "SAME", feature_group_count=2),
        lambda x: lax.conv_transpose(x, x, (2, 2), "SAME"),
    ],
)
def test_the_rest_stays_as_it_is(function):
    assert operations(convolutions.rewritten(function), normal(4, 4, 4, 4)) & NATIVE


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.conv_general_dilated(x, normal(2, 4, 5, 3), (1, 1), "VALID"),
        lambda x: lax.conv_general_dilated(x, normal(2, 4, 5, 7), (2, 1), "SAME"),
        lambda x: lax.conv_general_dilated(x, normal(2, 4, 3, 3), (1, 1), "VALID", None, (3, 1)),
        lambda x: nn.max_pool(x, (5, 2), (5, 2)),
    ],
)
def test_a_window_may_be_wider_than_its_input(function):
    x, fast = normal(4, 4, 4, 4), convolutions.rewritten(function)
    assert_close(*(outputs_and_gradients(each, x) for each in (fast, function)), 3e-5)
