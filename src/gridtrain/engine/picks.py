"""One entry from each short row, as a mask instead of a gather, and its gradient without a scatter.

This is how a cross-entropy reads its labels. On CPU the mask fuses with its neighbours, where the
gather and the scatter need several kernels of their own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from gridtrain.task.rewriting import shape_of

_LONGEST_ROW = 1024


def masked(equation: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    """The rewriting rule."""
    name, params = equation.primitive.name, equation.params
    if (
        name not in ("gather", "scatter-add")
        or params["mode"] != lax.GatherScatterMode.FILL_OR_DROP
    ):
        return None
    table, indices = map(shape_of, equation.invars[:2])
    *rows, length = table.shape or (0,)
    leading, last = tuple(range(len(rows))), (len(rows),)
    if tuple(params["dimension_numbers"]) != ((), last, last, leading, leading):
        return None
    if length > _LONGEST_ROW or indices.shape != (*rows, 1, 1):
        return None
    if not jnp.issubdtype(table.dtype, jnp.floating) or indices.dtype.itemsize < 4:
        return None
    return functools.partial(_pick, params["fill_value"]) if name == "gather" else _add


def _mask(table: jax.Array, indices: jax.Array) -> jax.Array:
    return indices[..., 0] == lax.broadcasted_iota(indices.dtype, table.shape, table.ndim - 1)


def _pick(fill: Any, table: jax.Array, indices: jax.Array) -> jax.Array:
    picked = jnp.where(_mask(table, indices), table, 0).sum(-1, keepdims=True)
    is_inside = (indices[..., 0] >= 0) & (indices[..., 0] < table.shape[-1])
    return jnp.where(is_inside, picked, jnp.asarray(fill, table.dtype))


def _add(table: jax.Array, indices: jax.Array, updates: jax.Array) -> jax.Array:
    return jnp.where(_mask(table, indices), table + updates, table)
