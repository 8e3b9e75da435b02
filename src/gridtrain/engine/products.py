"""Small weight gradients in the form that XLA:CPU multiplies fastest.

A dense layer's weight gradient sums over the rows of both operands. XLA gives such a product to a
general kernel whose set-up outweighs a small product. With the left operand transposed first, it
goes to the kernels that the forward pass uses.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend import core

from gridtrain.task.rewriting import shape_of

_MOST_MULTIPLICATIONS = 2**20


def transposed_first(equation: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    """The rewriting rule."""
    if equation.primitive.name != "dot_general":
        return None
    left, right = (shape_of(var).shape for var in equation.invars)
    (left_summed, right_summed), (batch, _) = equation.params["dimension_numbers"]
    rows = tuple(range(len(left_summed)))
    over_rows = rows and tuple(left_summed) == tuple(right_summed) == rows and not batch
    if not over_rows or min(len(left), len(right)) == len(rows):
        return None
    if math.prod(left) * math.prod(right[len(rows) :]) > _MOST_MULTIPLICATIONS:
        return None
    return functools.partial(_product, equation.params, shape_of(equation.outvars[0]))


def _product(params: Any, result: jax.ShapeDtypeStruct, a: jax.Array, b: jax.Array) -> jax.Array:
    rows = math.prod(a.shape[: len(params["dimension_numbers"][0][0])])
    # The barriers keep XLA from folding the transposes back into the product.
    a = lax.optimization_barrier(a.reshape(rows, -1).T)
    product = lax.dot(
        a, b.reshape(rows, -1), precision=params["precision"], preferred_element_type=result.dtype
    )
    return lax.optimization_barrier(product).reshape(result.shape)
