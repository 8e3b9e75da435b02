"""Divides by a lifted constant as XLA divides by a literal: it multiplies by the reciprocal.

The two differ in the last bit, and that can move a schedule by a whole step. Under `jit`,
`floor(step / 41)` is still 0 at step 41. Some versions of XLA also turn `x * a * b` into
`x * (a * b)`. Others do not, so that is left alone.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gridtrain.jaxprs.control_flow import bodies
from gridtrain.jaxprs.operations import uses

_FLOATS = (jnp.float16, jnp.float32, jnp.float64)
"""XLA:CPU divides a bfloat16 in float32, where the reciprocal hardly shows."""


class Divisors:
    """Follows the values of a trace that XLA would fold, were the lifted constants literals."""

    def __init__(self) -> None:
        self._folded: dict[int, Any] = {}
        """By id. They are held here so that no other object gets that id."""
        self._lifted: set[int] = set()
        """The ids of those that follow from a lifted constant."""

    def add(self, constant: Any) -> None:
        """Notes a lifted constant."""
        self._folded[id(constant)] = constant
        self._lifted.add(id(constant))

    def note(self, equation: Any, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """Notes the results of an equation."""
        if operands and not equation.effects and all(map(self._is_folded, operands)):
            self._folded |= {id(each): each for each in results}
            if self._has_lifted(operands):
                self._lifted.update(map(id, results))

    def reach_into(self, equation: Any, operands: Sequence[Any]) -> bool:
        """Whether a call, a loop or a branch may divide by a lifted constant."""
        return self._has_lifted(operands) and any(uses(each, "div") for each in bodies(equation))

    def quotient(self, equation: Any, operands: Sequence[Any]) -> jax.Array | None:
        """The result, if the equation divides a varying float by a lifted constant."""
        if equation.primitive.name != "div" or not self._has_lifted(operands[1:]):
            return None
        x, divisor = operands
        if self._is_folded(x) or x.dtype not in _FLOATS:
            return None
        return lax.mul(x, lax.div(lax.full_like(divisor, 1), divisor))

    def _is_folded(self, value: Any) -> bool:
        return id(value) in self._folded or not isinstance(value, jax.core.Tracer)

    def _has_lifted(self, values: Sequence[Any]) -> bool:
        return not self._lifted.isdisjoint(map(id, values))
