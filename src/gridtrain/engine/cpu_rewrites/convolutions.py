"""Convolutions and pooling as matrix products and reshapes.

On CPU, XLA's convolution is slow for few channels, and slower still inside a loop or a vmap.
The rewrite works on the traced model, before it is differentiated, so it serves linen, NNX,
Keras and plain `lax` alike. What it does not recognise stays as it is.

Both work with the examples last, so that every slice is made of long runs however few the channels
are. The transposes between one layer and the next cancel in steps.py.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.editing import shape_of
from gridtrain.task.contract import Learner

_MOST_TAPS = 49
"""Each tap of a kernel is one copy of its input."""


def as_products(learner: Learner) -> Learner:
    """The learner with its model rewritten, if that has anything to rewrite."""
    if learner.transform_model and any(map(_replacement, jaxprs.equations(learner.step_jaxpr))):
        return learner.transform_model(rewritten)
    return learner


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with equal outputs and gradients up to rounding."""
    return editing.replacing(function, _replacement)


def _replacement(equation: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    name, params = equation.primitive.name, equation.params
    if not editing.is_understood(equation):
        return None
    if (
        name.startswith(("conv_general", "reduce_window"))
        and not shape_of(equation.outvars[0]).size
    ):
        return None  # the window is wider than its input
    if name == "conv_general_dilated":
        kernel = shape_of(equation.invars[1]).shape
        taps = math.prod(kernel[axis] for axis in params["dimension_numbers"].rhs_spec[2:])
        dense = params["feature_group_count"] == params["batch_group_count"] == 1
        if dense and set(params["lhs_dilation"]) == {1} and taps <= _MOST_TAPS:
            return functools.partial(_convolve, params, shape_of(equation.outvars[0]))
    if name in ("reduce_window_max", "reduce_window_sum"):
        window = params["window_dimensions"]
        dilations = {*params["base_dilation"], *params["window_dilation"]}
        tiled = window == params["window_strides"] and not np.any(params["padding"])
        real = jnp.issubdtype(shape_of(equation.invars[0]).dtype, jnp.floating)
        if tiled and real and dilations == {1}:
            return functools.partial(_pool, name == "reduce_window_max", window)
    return None


def _convolve(params: Any, result: jax.ShapeDtypeStruct, x: jax.Array, w: jax.Array) -> jax.Array:
    x_axes, w_axes, out_axes = params["dimension_numbers"]
    x = x.transpose(*x_axes[1:], x_axes[0])  # [channels, places..., examples]
    w = w.transpose(*w_axes[2:], w_axes[1], w_axes[0])  # [taps..., channels, outputs]
    edges = [(0, 0, 0), *((low, high, 0) for low, high in params["padding"]), (0, 0, 0)]
    x = lax.pad(x, jnp.zeros((), x.dtype), edges)
    sizes = [result.shape[axis] for axis in out_axes[2:]]
    # One axis at a time: XLA would fuse a gradient of all taps at once into each of its readers.
    for axis in reversed(range(len(sizes))):
        dilation, stride = params["rhs_dilation"][axis], params["window_strides"][axis]
        starts, span = range(0, w.shape[axis] * dilation, dilation), (sizes[axis] - 1) * stride
        x = jnp.concatenate(
            [lax.slice_in_dim(x, s, s + span + 1, stride, axis + 1) for s in starts]
        )
    # Written as a dense layer on [places × examples, taps × channels], to be treated as one.
    y = jnp.dot(
        lax.collapse(x, 1).T,
        lax.collapse(w, 0, -1),
        precision=params["precision"],
        preferred_element_type=result.dtype,
    ).T.reshape(w.shape[-1], *sizes, x.shape[-1])
    return y.transpose(np.argsort([*out_axes[1:], out_axes[0]]))


def _pool(is_max: bool, window: tuple[int, ...], x: jax.Array) -> jax.Array:
    order = _as_convolved(window)
    x, window = x.transpose(order), tuple(window[axis] for axis in order)
    counts = [size // width for size, width in zip(x.shape, window, strict=True)]
    x = lax.slice(x, [0] * x.ndim, [n * width for n, width in zip(counts, window, strict=True)])
    shape, axes = [], []
    for count, width in zip(counts, window, strict=True):
        shape.append(count)
        if width > 1:
            axes.append(len(shape))
            shape.append(width)
    x = x.reshape(shape)
    return (_first_max(x, tuple(axes)) if is_max else x.sum(axes)).transpose(np.argsort(order))


def _as_convolved(window: tuple[int, ...]) -> list[int]:
    """The axes as `_convolve` leaves them. The examples are the first that is not pooled."""
    whole = [axis for axis, width in enumerate(window) if width == 1]
    return [*whole[1:], *(axis for axis in range(len(window)) if axis not in whole), *whole[:1]]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _first_max(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """A maximum whose gradient goes to the first of a tie, as pooling's does. `max` shares it."""
    return x.max(axes)


@_first_max.defjvp
def _first_max_jvp(axes: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x,), (tangent,) = primals, tangents
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    places = jnp.arange(math.prod(shape), dtype=jnp.float32).reshape(shape)
    top = x.max(axes, keepdims=True)
    first = jnp.where(x == top, places, jnp.inf).min(axes, keepdims=True)
    return top.squeeze(axes), jnp.where(places == first, tangent, 0).sum(axes)
