"""The operations in a jaxpr, nested ones included, and how much work they are."""

import math
from collections.abc import Iterator
from typing import Any

from gridtrain.jaxprs.dependence import live
from gridtrain.jaxprs.interpreter import jaxprs_in


def equations(jaxpr: Any, *, live_only: bool = False) -> Iterator[Any]:
    """Every equation that does work of its own. A call or a loop is replaced by its body."""
    for equation in live(jaxpr) if live_only else jaxpr.eqns:
        bodies = _bodies(equation)
        if not bodies or "scatter" in equation.primitive.name:  # whose body only joins two scalars
            yield equation
        else:
            for body in bodies:
                yield from equations(body, live_only=live_only)


def _bodies(equation: Any) -> list[Any]:
    return list(jaxprs_in(list(equation.params.values())))


def array_sizes(jaxpr: Any) -> list[int]:
    """The bytes of each intermediate array."""
    shapes: Iterator[Any] = (var.aval for equation in equations(jaxpr) for var in equation.outvars)
    return [math.prod(s.shape) * s.dtype.itemsize for s in shapes if hasattr(s, "dtype")] or [0]


def flops(jaxpr: Any) -> int:
    """The arithmetic in matrix products and convolutions. A loop's body counts once."""
    total = 0
    for equation in equations(jaxpr):
        if equation.primitive.name not in ("dot_general", "conv_general_dilated"):
            continue
        result, left, right = (
            getattr(var.aval, "shape", ()) for var in (*equation.outvars, *equation.invars)
        )
        axes = equation.params["dimension_numbers"]
        if equation.primitive.name == "dot_general":
            summed = math.prod(left[axis] for axis in axes[0][0])
        else:
            summed = math.prod(right[axis] for axis in axes.rhs_spec[1:])
        total += 2 * summed * math.prod(result)
    return total


def uses(jaxpr: Any, primitive: str) -> bool:
    """Whether any equation applies the primitive."""
    return any(equation.primitive.name == primitive for equation in equations(jaxpr))


def has_batched_products(jaxpr: Any) -> bool:
    """Whether it multiplies stacks of matrices, as attention does."""
    products = (each for each in equations(jaxpr) if each.primitive.name == "dot_general")
    return any(each.params["dimension_numbers"][1][0] for each in products)


def loops(jaxpr: Any) -> bool:
    """Whether it has a loop, however deep."""
    return any(
        each.primitive.name in ("scan", "while") or any(map(loops, _bodies(each)))
        for each in jaxpr.eqns
    )


def calls_host(jaxpr: Any) -> bool:
    """Whether it takes values from Python code, which no trace shows."""
    return uses(jaxpr, "pure_callback") or uses(jaxpr, "io_callback")
