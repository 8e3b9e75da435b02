"""Replaces single operations of a traced function with equivalent ones."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

Rule = Callable[[core.JaxprEqn], Callable[..., jax.Array] | None]
"""From an equation to a function of its operands that takes its place, or None to keep it."""


def rewritten(function: Callable[..., Any], rule: Rule) -> Callable[..., Any]:
    """`function` with the rule applied, also inside any `jit`. It takes pytrees of arrays."""

    def run(*arguments: Any) -> Any:
        closed, shape = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = core.jaxpr_as_fun(_rewrite(closed, rule))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shape), outputs)

    return run


def _rewrite(closed: core.ClosedJaxpr, rule: Rule) -> core.ClosedJaxpr:
    equations = []
    for equation in closed.jaxpr.eqns:
        if replacement := rule(equation):
            (call,) = jax.make_jaxpr(jax.jit(replacement))(*map(shape_of, equation.invars)).eqns
            equation = call.replace(invars=equation.invars, outvars=equation.outvars)
        elif equation.primitive.name == "jit":
            inner = _rewrite(equation.params["jaxpr"], rule)
            if inner is not equation.params["jaxpr"]:
                equation = equation.replace(params=equation.params | {"jaxpr": inner})
        equations.append(equation)
    if all(new is old for new, old in zip(equations, closed.jaxpr.eqns, strict=True)):
        return closed  # the same object, so that JAX's caches still know it
    return core.ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def shape_of(var: Any) -> jax.ShapeDtypeStruct:
    """The shape and type of an operand or a result."""
    return jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype)
