"""The gradient of `take_along_axis(x, labels, -1)` as a comparison with the labels.

A cross-entropy has one. XLA:CPU gives a scatter three or four kernels of its own, and fuses a
comparison into the kernel that reads it.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from gridtrain.jaxprs import editing
from gridtrain.jaxprs.editing import shape_of

_DROPPING = (lax.GatherScatterMode.FILL_OR_DROP, lax.GatherScatterMode.PROMISE_IN_BOUNDS)


def adds_one_to_each_row(equation: core.JaxprEqn) -> bool:
    """Whether it is a scatter that adds a float to one entry of each row, or to none."""
    if equation.primitive.name != "scatter-add" or not editing.is_understood(equation):
        return False
    rows, places, _ = map(shape_of, equation.invars)
    leading, last = tuple(range(rows.ndim - 1)), (rows.ndim - 1,)
    numbers = lax.ScatterDimensionNumbers((), last, last, leading, leading)
    return (
        equation.params["dimension_numbers"] == numbers
        and equation.params["mode"] in _DROPPING
        and places.shape == (*rows.shape[:-1], 1, 1)
        and places.dtype in (jnp.int32, jnp.int64)
        and jnp.issubdtype(rows.dtype, jnp.floating)
    )


def add_to_rows(rows: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    """The result of such a scatter."""
    columns = lax.broadcasted_iota(places.dtype, rows.shape, rows.ndim - 1)
    return rows + jnp.where(columns == places[..., 0], values, 0)
