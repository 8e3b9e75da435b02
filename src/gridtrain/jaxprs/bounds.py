"""Interval arithmetic on a jaxpr's equations, to tell whether an array is free to be negative.

An operation without a rule is assumed to keep non-negative operands non-negative. So a lower bound
of 0 may be wrong, and is only a reason to ask.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Bounds = tuple[float, float]
"""The least and the most that an array's elements can be."""
ANY: Bounds = -math.inf, math.inf
_POSITIVE: Bounds = 0.0, math.inf

_FIXED = {
    **dict.fromkeys(("abs", "exp", "exp2", "pow", "rsqrt", "sqrt", "square"), _POSITIVE),
    **dict.fromkeys(("cos", "erf", "sign", "sin", "tanh"), (-1.0, 1.0)),
    **dict.fromkeys(("logistic", "eq", "ne", "ge", "gt", "le", "lt"), (0.0, 1.0)),
    "erfc": (0.0, 2.0),
    "log": ANY,
}
_PICKING = {"concatenate", "pad", "reduce_max", "reduce_min", "split", "stack", "unstack"}


def bounds_of(constant: Any) -> Bounds:
    """The bounds of a constant. They are unknown for a tracer."""
    shape = jax.typeof(constant)
    is_real = any(jax.dtypes.issubdtype(shape.dtype, kind) for kind in (jnp.floating, jnp.integer))
    if isinstance(constant, jax.core.Tracer) or not (is_real and shape.size):
        return ANY
    values = np.asarray(constant, float)
    return _ordered([values.min(), values.max()])


def hull(parts: Iterable[Bounds]) -> Bounds:
    """The bounds of a value that is any one of these."""
    return _ordered([end for part in parts for end in part])


def result_bounds(equation: Any, operands: Sequence[Bounds]) -> Bounds:
    """The bounds of an equation's results, from those of its operands."""
    name = equation.primitive.name
    if name in _FIXED:
        return _FIXED[name]
    if name in _PICKING or name == "select_n":
        return hull(operands[1:] if name == "select_n" else operands)
    match [name, *operands]:
        case "neg", (least, most):
            return -most, -least
        case "add" | "add_any", left, right:
            return _ordered([left[0] + right[0], left[1] + right[1]])
        case "sub", left, right:
            return _ordered([left[0] - right[1], left[1] - right[0]])
        case "mul", left, right:
            return _ordered([a * b if a and b else 0.0 for a in left for b in right])
        case "max", left, right:
            return max(left[0], right[0]), max(left[1], right[1])
        case "min", left, right:
            return min(left[0], right[0]), min(left[1], right[1])
        case "clamp", low, _, high:
            return low[0], high[1]
        case "integer_pow", _ if equation.params["y"] % 2 == 0:
            return _POSITIVE
    floats = [
        each
        for each, var in zip(operands, equation.invars, strict=True)
        if jnp.issubdtype(getattr(var.aval, "dtype", bool), jnp.floating)
    ]
    if name.startswith("scatter") or name == "dynamic_update_slice":
        floats = floats[1:]  # the zeros that are written into say nothing
    return _POSITIVE if floats and all(least >= 0 for least, _ in floats) else ANY


def _ordered(ends: Sequence[float]) -> Bounds:
    return ANY if np.isnan(ends).any() else (float(min(ends)), float(max(ends)))
