"""Matrix products in the form that XLA:CPU multiplies fastest.

Its kernels want both operands untransposed and a result with long rows, and a dense layer gives
them neither in its gradient. So a layer is computed as `(weights.T @ x.T).T`, with the weights held
transposed and the result left so. The examples are then the last axis, whatever the layer's width,
and under `vmap` the members that share `x` make one product.

Sequences keep their examples first. For their gradients, and for the stacks of matrices that
attention multiplies, the operands go in the order that needs the least copying.
"""

import enum
import math
from typing import NamedTuple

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


class _Kind(enum.Enum):
    LAYER = enum.auto()
    """A product of [examples, features]. Sequences gain nothing from lying otherwise."""
    GRADIENT = enum.auto()
    """A sum over the leading axes of both operands, if those are few enough."""
    STACK = enum.auto()
    """A product with batch axes."""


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
    kind = _kind(equation)
    if kind is None:
        return None
    summed, stacked = ([*map(list, axes)] for axes in equation.params["dimension_numbers"])
    count = len(stacked[0])
    left = _Operand.of(a, stacked[0], summed[0], count)
    right = _Operand.of(b, stacked[1], summed[1], count + len(left.free))
    left, right = (right, left) if _swaps(kind, equation, left, right) else (left, right)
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


def _swaps(kind: _Kind, equation: core.JaxprEqn, left: _Operand, right: _Operand) -> bool:
    """Whether `(right.T @ left.T).T` is the cheaper way to the product."""
    if kind is _Kind.STACK:
        return _turned(right, left) < _turned(left, right)
    gain, size = _moves(left, right) - _moves(right, left), shape_of(equation.outvars[0]).size
    if kind is _Kind.GRADIENT:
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


def _kind(equation: core.JaxprEqn) -> _Kind | None:
    """None for an equation that is best left to XLA."""
    if equation.primitive.name != "dot_general" or not editing.is_understood(equation):
        return None
    (summed, others), (stacked, _) = equation.params["dimension_numbers"]
    left, right = map(shape_of, equation.invars)
    if not all(0 < len(summed) < x.ndim - len(stacked) and x.size for x in (left, right)):
        return None
    if stacked:
        return _Kind.STACK
    if tuple(summed) == tuple(others) == tuple(range(len(summed))):
        rows = math.prod(left.shape[: len(summed)])
        is_small = rows * shape_of(equation.outvars[0]).size <= _MOST_MULTIPLICATIONS
        return _Kind.GRADIENT if rows <= _MOST_ROWS or is_small else None
    return _Kind.LAYER if tuple(summed) == (1,) and left.ndim == 2 else None


def is_weight_gradient(equation: core.JaxprEqn) -> bool:
    """Whether it is the gradient of a layer's weights, and one that `product` computes."""
    return _kind(equation) is _Kind.GRADIENT


def _comes_as_stored(gradient: core.JaxprEqn) -> bool:
    """Whether to compute a gradient over sequences the way round that its weights are stored.

    One operand must be transposed, and this way it is the layer's input. That is right unless the
    input is the larger, and layers that read one input then share the copy.
    """
    (summed, _), _ = gradient.params["dimension_numbers"]
    cotangent, inputs = map(shape_of, gradient.invars)
    return len(summed) > 1 and inputs.size <= cotangent.size


def weight_shapes(step: core.ClosedJaxpr) -> set[tuple[int, ...]]:
    """The shapes of the matrices to hold transposed, which is how JAX computes their gradients."""
    gradients = filter(is_weight_gradient, jaxprs.equations(step))
    shapes = (shape_of(each.outvars[0]).shape for each in gradients if not _comes_as_stored(each))
    return {shape[::-1] for shape in shapes if len(shape) == 2}
