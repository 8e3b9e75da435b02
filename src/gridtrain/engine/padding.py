"""Keeps a member's callbacks, such as `jax.debug.print`, to the calls that it would make alone.

A tile also computes its padding and the members that have stopped. And under `vmap`, every member
runs both branches of a `cond`, and stays in a `while_loop` until the last one has left it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain import jaxprs
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.control_flow import bind, bind_with_bodies, bodies, in_context

_SEEN_OUTSIDE = {"debug_callback", "debug_print", "io_callback"}


def is_seen_outside(equation: Any) -> bool:
    """Whether the equation, or one inside it, has an effect on the host."""
    inner = (each for body in bodies(equation) for each in body.eqns)
    name = equation.primitive.name
    return bool(equation.effects) and (name in _SEEN_OUTSIDE or any(map(is_seen_outside, inner)))


def silenced_unless(is_real: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with no effect on the host unless `is_real`, which `vmap` may map."""
    return editing.interpreted(function, lambda closed, *inputs: _run(closed, inputs, is_real))


def _run(jaxpr: Any, inputs: Sequence[Any], is_real: Any) -> list[Any]:
    def rule(equation: Any, operands: list[Any]) -> Sequence[Any]:
        inner = bodies(equation)

        def run_body(index: int, inputs: Sequence[Any], is_reached: Any) -> list[Any]:
            return _run(inner[index], inputs, is_real & is_reached)

        with in_context(equation):
            if not is_seen_outside(equation):
                return bind(equation, operands)
            if inner:
                return bind_with_bodies(equation, operands, run_body)
            return _only_if(is_real, equation, operands)

    consts = getattr(jaxpr, "consts", ())
    return jaxprs.interpret(jaxpr, consts, inputs, rule=rule, literal=lambda atom: atom.val)


def _only_if(is_real: Any, equation: Any, operands: Sequence[Any]) -> list[Any]:
    def skip() -> list[Any]:
        return [jnp.zeros(var.aval.shape, var.aval.dtype) for var in equation.outvars]

    @jax.custom_batching.sequential_vmap  # so that this `cond` stays a true branch
    def call(is_real: Any, operands: Sequence[Any]) -> list[Any]:
        return jax.lax.cond(is_real, lambda: [*bind(equation, operands)], skip)

    return call(is_real, operands)
