"""Batched factorisations as loops over single matrices, with all else still batched."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from gridtrain.jaxprs import editing


def one_at_a_time(
    function: Callable[..., Any], is_picked: Callable[[core.JaxprEqn], bool]
) -> Callable[..., Any]:
    """`function`, with a loop in place of each equation that is picked, however deep it lies."""

    def rule(equation: core.JaxprEqn) -> Callable[..., Any] | None:
        return functools.partial(_loop, equation) if is_picked(equation) else None

    return editing.replacing(function, rule, everywhere=True)


def _loop(equation: core.JaxprEqn, *operands: jax.Array) -> Any:
    if all(operand.ndim <= 2 for operand in operands):
        return equation.primitive.bind(*operands, **equation.params)
    return jax.lax.map(lambda each: _loop(equation, *each), operands)
