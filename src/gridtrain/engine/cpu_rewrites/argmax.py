"""`argmax` as two maxima. XLA:CPU has fast kernels for those, and takes `argmax` entry by entry."""

import jax
import jax.numpy as jnp
from jax import lax

_LENGTHS = range(16, 2**23)
"""Shorter rows gain nothing, and for longer ones float32 cannot hold the ranks."""


def is_slow(array: jax.Array, axes: tuple[int, ...]) -> bool:
    """Whether `of_last_axis` is faster than `argmax` along these axes."""
    is_last = axes == (array.ndim - 1,)
    return is_last and array.dtype == jnp.float32 and array.shape[-1] in _LENGTHS


def of_last_axis(array: jax.Array) -> jax.Array:
    """`argmax(array, -1)`: the first NaN if there is one, or else the first of the largest."""
    length = array.shape[-1]
    rank = length - lax.broadcasted_iota(jnp.float32, array.shape, array.ndim - 1)
    of_largest = jnp.where(array == array.max(-1, keepdims=True), rank, 0)
    best = jnp.where(jnp.isnan(array), rank + length, of_largest).max(-1)
    return -best.astype(jnp.int32) % length
