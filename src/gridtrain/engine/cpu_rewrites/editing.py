"""Edits to a traced function that keep what it computes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core

from gridtrain.task import jaxprs

Edit = Callable[[core.ClosedJaxpr], core.ClosedJaxpr]
Rule = Callable[[core.JaxprEqn], Callable[..., jax.Array] | None]
"""From an equation to a function of its operands that takes its place, or None to keep it."""


_UNDERSTOOD = {
    *("axis", "base_dilation", "batch_group_count", "bit_width", "broadcast_dimensions"),
    *("dimension_numbers", "dimensions", "feature_group_count", "impl", "lhs_dilation"),
    *("limit_indices", "new_dtype", "num_streams", "out_sharding", "padding", "permutation"),
    *("precision", "preferred_element_type", "rhs_dilation", "shape", "sharding", "start_indices"),
    *("strides", "weak_type", "window_dilation", "window_dimensions", "window_strides"),
}


def is_understood(equation: core.JaxprEqn) -> bool:
    """False if a later JAX has given it a parameter, which could change what it computes."""
    return equation.params.keys() <= _UNDERSTOOD


def interpreted(
    function: Callable[..., Any], interpreter: Callable[..., Sequence[Any]]
) -> Callable[..., Any]:
    """`function`, which takes pytrees of arrays, run as `interpreter(its jaxpr, *leaves)`."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        closed, shape = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = interpreter(closed, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shape), outputs)

    return run


def rewritten(function: Callable[..., Any], edit: Edit) -> Callable[..., Any]:
    """`function` with its jaxpr edited."""
    return interpreted(function, lambda closed, *leaves: core.jaxpr_as_fun(edit(closed))(*leaves))


def replacing(rule: Rule) -> Edit:
    """The edit that applies a rule, also inside any `jit`."""
    return lambda closed: _rewrite(closed, rule)


def _rewrite(closed: core.ClosedJaxpr, rule: Rule) -> core.ClosedJaxpr:
    equations = []
    for equation in closed.jaxpr.eqns:
        if replacement := rule(equation):
            equation = call(replacement, equation.invars, equation.outvars)
        elif equation.primitive.name == "jit":
            inner = _rewrite(equation.params["jaxpr"], rule)
            if inner is not equation.params["jaxpr"]:
                equation = equation.replace(params=equation.params | {"jaxpr": inner})
        equations.append(equation)
    if all(new is old for new, old in zip(equations, closed.jaxpr.eqns, strict=True)):
        return closed  # the same object, so that JAX's caches still know it
    return core.ClosedJaxpr(closed.jaxpr.replace(eqns=equations), closed.consts)


def call(
    function: Callable[..., jax.Array], operands: Sequence[Any], results: Sequence[Any]
) -> core.JaxprEqn:
    """An equation that applies the function."""
    (equation,) = jax.make_jaxpr(jax.jit(function))(*map(shape_of, operands)).eqns
    return equation.replace(invars=operands, outvars=results)


def inlined(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """The same function, with the equations of every `jit` in place of its call."""
    equations: list[core.JaxprEqn] = []
    constants: dict[Any, Any] = {}

    def walk(closed: core.ClosedJaxpr, operands: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        # One jaxpr can be called twice, so its variables need new names each time.
        names = {var: core.Var(var.aval) for var in jaxpr.constvars}
        constants.update(zip(names.values(), closed.consts, strict=True))
        names.update(zip(jaxpr.invars, operands, strict=True))

        def renamed(atoms: Sequence[Any]) -> list[Any]:
            return [atom if isinstance(atom, core.Literal) else names[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            if equation.primitive.name == "jit":
                results = walk(equation.params["jaxpr"], renamed(equation.invars))
            else:
                results = [core.Var(var.aval) for var in equation.outvars]
                equations.append(equation.replace(invars=renamed(equation.invars), outvars=results))
            names.update(zip(equation.outvars, results, strict=True))
        return renamed(jaxpr.outvars)

    outputs = walk(closed, closed.jaxpr.invars)
    jaxpr = closed.jaxpr.replace(
        constvars=[*constants], invars=closed.jaxpr.invars, outvars=outputs, eqns=equations
    )
    return core.ClosedJaxpr(jaxpr, [*constants.values()])


def assembled(
    closed: core.ClosedJaxpr,
    inputs: Sequence[Any],
    equations: Sequence[core.JaxprEqn],
    outputs: Sequence[Any] | None = None,
) -> core.ClosedJaxpr:
    """Its outputs or others, from other inputs and from those of the equations that they need."""
    jaxpr = closed.jaxpr
    outputs = jaxpr.outvars if outputs is None else outputs
    equations = jaxprs.needed(equations, outputs)
    nameless = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    effects = jaxpr.effects if any(each.effects for each in equations) else frozenset()
    jaxpr = core.Jaxpr(jaxpr.constvars, inputs, outputs, equations, effects, nameless)
    return core.ClosedJaxpr(jaxpr, closed.consts)


def variables(atoms: Iterable[Any]) -> Iterator[Any]:
    """Those operands or results that are not literals."""
    return (atom for atom in atoms if not isinstance(atom, core.Literal))


def shape_of(var: Any) -> jax.ShapeDtypeStruct:
    """The shape and type of an operand or a result."""
    return jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype)
