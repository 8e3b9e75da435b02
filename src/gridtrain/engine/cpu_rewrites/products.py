"""Matrix products in the form that XLA:CPU multiplies fastest.

Its kernels want both operands untransposed and a result with long rows, and a dense layer gives
them neither in its gradient. So a layer is computed as `(weights.T @ x.T).T`, with the weights held
transposed and the result left so. The examples are then the last axis, whatever the layer's width,
and under `vmap` the members that share `x` make one product.
"""

import math
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.engine.cpu_rewrites.held import Held
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.editing import shape_of

_MOST_MULTIPLICATIONS = 2**20
_MOST_ROWS = 512
"""A large product over more rows than this does not repay a transpose."""
_SHORT_ROW = 16
"""A result with shorter rows costs about as much more as transposing the left operand does."""
_GRADIENT_READS = 3
"""An optimizer reads a gradient in this many kernels, and each would transpose it."""


class _Operand(NamedTuple):
    held: Held
    free: list[int]
    """Its axes that the result has, in the order that they are held."""
    summed: list[int]
    places: list[int]
    """The result's axis for each of `free`."""

    @classmethod
    def of(cls, held: Held, summed: list[int], first_place: int) -> "_Operand":
        free = [axis for axis in held.axes if axis not in summed]
        return cls(held, free, summed, [first_place + sorted(free).index(axis) for axis in free])

    @property
    def shape(self) -> list[int]:
        """The operand's part of the result's shape."""
        return self.held.lengths(self.free)

    def matrix(self, rows: list[int], columns: list[int]) -> jax.Array:
        axes = [*rows, *columns]
        matrix = self.held.ordered(axes).reshape(math.prod(self.held.lengths(rows)), -1)
        # The barrier keeps XLA from folding the transpose back into the product.
        return lax.optimization_barrier(matrix) if self.held.moves_for(axes) else matrix


def product(equation: core.JaxprEqn, a: Held, b: Held) -> Held | None:
    """The result of a `dot_general` that is a layer or its gradient. None leaves it to XLA."""
    is_gradient = is_weight_gradient(equation)
    if not (is_gradient or _is_layer(equation)):
        return None
    of_a, of_b = map(list, equation.params["dimension_numbers"][0])
    left = _Operand.of(a, of_a, 0)
    right = _Operand.of(b, of_b, len(left.free))
    result = shape_of(equation.outvars[0])
    gain = _moves(left, right) - _moves(right, left)
    if is_gradient:
        swaps = gain > _GRADIENT_READS * result.size
    else:  # sooner or later, a result with the examples first would be transposed too
        swaps = not b.moves_for([*right.free, *right.summed]) or gain + result.size > 0
    left, right = (right, left) if swaps else (left, right)
    matrix = lax.dot(
        left.matrix(left.free, left.summed),
        right.matrix(right.summed, right.free),
        precision=equation.params["precision"],
        preferred_element_type=result.dtype,
    )
    array = lax.optimization_barrier(matrix).reshape(*left.shape, *right.shape)
    return Held(array, (*left.places, *right.places))


def _moves(left: _Operand, right: _Operand) -> int:
    """What `left @ right` costs beside its arithmetic, in elements copied."""
    return (
        left.held.moves_for([*left.free, *left.summed])
        + right.held.moves_for([*right.summed, *right.free])
        + left.held.size * (math.prod(right.shape) < _SHORT_ROW)
    )


def _summed_axes(equation: core.JaxprEqn) -> Any:
    """Each operand's summed axes, if this multiplies two matrices once their axes are merged."""
    if equation.primitive.name != "dot_general" or not editing.is_understood(equation):
        return None
    summed, (batch, _) = equation.params["dimension_numbers"]
    shapes = [*map(shape_of, equation.invars)]
    is_plain = not batch and all(0 < len(summed[0]) < each.ndim and each.size for each in shapes)
    return tuple(map(tuple, summed)) if is_plain else None


def _is_layer(equation: core.JaxprEqn) -> bool:
    """Whether it multiplies [examples, features]. Sequences gain nothing from lying otherwise."""
    summed = _summed_axes(equation)
    return bool(summed) and summed[0] == (1,) and shape_of(equation.invars[0]).ndim == 2


def is_weight_gradient(equation: core.JaxprEqn) -> bool:
    """Whether it sums over the leading axes of both operands, and those are few enough."""
    summed = _summed_axes(equation)
    if not summed or not summed[0] == summed[1] == tuple(range(len(summed[0]))):
        return False
    rows = math.prod(shape_of(equation.invars[0]).shape[: len(summed[0])])
    return rows <= _MOST_ROWS or rows * shape_of(equation.outvars[0]).size <= _MOST_MULTIPLICATIONS


def weight_shapes(step: core.ClosedJaxpr) -> set[tuple[int, ...]]:
    """The shapes of the matrices to hold transposed, which is how JAX computes their gradients."""
    gradients = filter(is_weight_gradient, jaxprs.equations(step))
    shapes = (shape_of(equation.outvars[0]).shape for equation in gradients)
    return {shape[::-1] for shape in shapes if len(shape) == 2}
