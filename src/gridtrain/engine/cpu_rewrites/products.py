"""Matrix products in the form that XLA:CPU multiplies fastest.

Its kernels want both operands untransposed and a result with long rows, and a dense layer gives
them neither in its gradient. So a layer is computed as `(weights.T @ x.T).T`, with the weights held
transposed and the result left so. The examples are then the last axis, whatever the layer's width,
and under `vmap` the members that share `x` make one product.

Sequences keep their examples first. For their gradients, and for the stacks of matrices that
attention multiplies, the operands go in the order that needs the least copying.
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
    stacked: list[int]
    """Its batch axes, which are the result's first."""
    free: list[int]
    """Its other axes that the result has, in the order that they are held."""
    summed: list[int]
    places: list[int]
    """The result's axis for each of `free`."""

    @classmethod
    def of(cls, held: Held, stacked: list[int], summed: list[int], first_place: int) -> "_Operand":
        free = [axis for axis in held.axes if axis not in (*stacked, *summed)]
        places = [first_place + sorted(free).index(axis) for axis in free]
        return cls(held, stacked, free, summed, places)

    @property
    def shape(self) -> list[int]:
        """The operand's part of the result's shape."""
        return self.held.lengths(self.free)

    def matrices(self, rows: list[int], columns: list[int]) -> jax.Array:
        axes, lengths = [*self.stacked, *rows, *columns], self.held.lengths
        array = self.held.ordered(axes).reshape(
            *lengths(self.stacked), math.prod(lengths(rows)), -1
        )
        # The barrier keeps XLA from folding the transpose back into the product.
        return lax.optimization_barrier(array) if self.held.moves_for(axes) else array


def product(equation: core.JaxprEqn, a: Held, b: Held) -> Held | None:
    """The result of a `dot_general` that is a layer, its gradient or a stack of products.

    None leaves it to XLA.
    """
    if not (is_weight_gradient(equation) or _is_layer(equation) or _is_stack(equation)):
        return None
    summed, stacked = ([*map(list, axes)] for axes in equation.params["dimension_numbers"])
    count = len(stacked[0])
    left = _Operand.of(a, stacked[0], summed[0], count)
    right = _Operand.of(b, stacked[1], summed[1], count + len(left.free))
    left, right = (right, left) if _swaps(equation, left, right) else (left, right)
    matrices = lax.dot_general(
        left.matrices(left.free, left.summed),
        right.matrices(right.summed, right.free),
        (([count + 1], [count]), (range(count), range(count))),
        precision=equation.params["precision"],
        preferred_element_type=shape_of(equation.outvars[0]).dtype,
    )
    array = lax.optimization_barrier(matrices)
    array = array.reshape(*array.shape[:count], *left.shape, *right.shape)
    return Held(array, (*range(count), *left.places, *right.places))


def _swaps(equation: core.JaxprEqn, left: _Operand, right: _Operand) -> bool:
    """Whether `(right.T @ left.T).T` is the cheaper way to the product."""
    if _is_stack(equation):
        return _turned(right, left) < _turned(left, right)
    gain, size = _moves(left, right) - _moves(right, left), shape_of(equation.outvars[0]).size
    if is_weight_gradient(equation):
        return _comes_as_stored(equation) or gain > _GRADIENT_READS * size
    # Sooner or later, a result with the examples first would be transposed too.
    return not right.held.moves_for([*right.free, *right.summed]) or gain + size > 0


def _moves(left: _Operand, right: _Operand) -> int:
    """What `left @ right` costs beside its arithmetic, in elements copied."""
    return (
        left.held.moves_for([*left.free, *left.summed])
        + right.held.moves_for([*right.summed, *right.free])
        + left.held.size * (math.prod(right.shape) < _SHORT_ROW)
    )


def _turned(left: _Operand, right: _Operand) -> int:
    """How many elements get another last axis for `left @ right`.

    A stack is copied in any case, to have its batch axes first, but whole rows move fast.
    """
    turns_left = left.held.axes[-1] not in left.summed
    turns_right = right.held.axes[-1] not in right.free
    return left.held.size * turns_left + right.held.size * turns_right


def _is_matrix_product(equation: core.JaxprEqn) -> bool:
    """Whether it multiplies matrices, or stacks of them, once their axes are merged."""
    if equation.primitive.name != "dot_general" or not editing.is_understood(equation):
        return False
    (summed, _), (stacked, _) = equation.params["dimension_numbers"]
    shapes = map(shape_of, equation.invars)
    return all(0 < len(summed) < each.ndim - len(stacked) and each.size for each in shapes)


def _is_stack(equation: core.JaxprEqn) -> bool:
    return _is_matrix_product(equation) and bool(equation.params["dimension_numbers"][1][0])


def _summed_axes(equation: core.JaxprEqn) -> Any:
    """Each operand's summed axes, if this multiplies one pair of matrices."""
    if _is_stack(equation) or not _is_matrix_product(equation):
        return None
    return tuple(map(tuple, equation.params["dimension_numbers"][0]))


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


def _comes_as_stored(gradient: core.JaxprEqn) -> bool:
    """Whether to compute a gradient over sequences the way round that its weights are stored.

    One operand must be transposed, and this way it is the layer's input. That is right unless the
    input is the larger, and layers that read one input then share the copy.
    """
    cotangent, inputs = map(shape_of, gradient.invars)
    return len(_summed_axes(gradient)[0]) > 1 and inputs.size <= cotangent.size


def weight_shapes(step: core.ClosedJaxpr) -> set[tuple[int, ...]]:
    """The shapes of the matrices to hold transposed, which is how JAX computes their gradients."""
    gradients = filter(is_weight_gradient, jaxprs.equations(step))
    shapes = (shape_of(each.outvars[0]).shape for each in gradients if not _comes_as_stored(each))
    return {shape[::-1] for shape in shapes if len(shape) == 2}
