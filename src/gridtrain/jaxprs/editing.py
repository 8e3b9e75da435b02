"""Edits to a traced function that keep what it computes.

They need `jax.extend`, which is unstable. So import this module late, and have a way on without it.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core

from gridtrain.jaxprs.dependence import needed
from gridtrain.jaxprs.interpreter import called, interpret

Rule = Callable[[core.JaxprEqn], Callable[..., jax.Array] | None]
"""From an equation to a function of its operands that takes its place, or None to keep it."""


_UNDERSTOOD = {
    *("axis", "base_dilation", "batch_group_count", "bit_width", "broadcast_dimensions"),
    *("dimension_numbers", "dimensions", "feature_group_count", "impl", "indices_are_sorted"),
    *("lhs_dilation", "limit_indices", "mode", "new_dtype", "num_streams", "out_sharding"),
    *("padding", "permutation", "precision", "preferred_element_type", "rhs_dilation", "shape"),
    *("sharding", "start_indices", "strides", "unique_indices", "update_consts", "update_jaxpr"),
    *("weak_type", "window_dilation", "window_dimensions", "window_strides"),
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


def replacing(
    function: Callable[..., Any], rule: Rule, *, everywhere: bool = False
) -> Callable[..., Any]:
    """`function` with a rule applied to its equations.

    The rule reaches into any `jit`, and with `everywhere` into loops and all other bodies too.
    """

    def in_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
        replacement = rule(equation)
        if replacement:
            return call(replacement, equation.invars, equation.outvars)
        if not everywhere and equation.primitive.name != "jit":
            return equation
        params = {name: edited(value) for name, value in equation.params.items()}
        if _are_same(params.values(), equation.params.values()):
            return equation
        return equation.replace(params=params)

    def edited(value: Any) -> Any:
        """What is unchanged stays the same object, so that JAX's caches still know it."""
        if isinstance(value, tuple):
            items = [edited(item) for item in value]
            return value if _are_same(items, value) else getattr(value, "_make", tuple)(items)
        if not hasattr(value, "eqns"):
            return value
        equations = [in_equation(equation) for equation in value.eqns]
        if _are_same(equations, value.eqns):
            return value
        if isinstance(value, core.Jaxpr):
            return value.replace(eqns=equations)
        return value.replace(jaxpr=value.jaxpr.replace(eqns=equations))

    return interpreted(function, lambda closed, *args: core.jaxpr_as_fun(edited(closed))(*args))


def _are_same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(map(operator.is_, new, old))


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
        # One jaxpr can be called twice, so its variables need new names each time.
        names = [core.Var(var.aval) for var in closed.jaxpr.constvars]
        constants.update(zip(names, closed.consts, strict=True))
        return interpret(closed, names, operands, rule=copy, literal=lambda atom: atom)

    def copy(equation: core.JaxprEqn, operands: list[Any]) -> list[Any]:
        if equation.primitive.name == "jit":
            return walk(called(equation), operands)
        results = [core.Var(var.aval) for var in equation.outvars]
        equations.append(equation.replace(invars=operands, outvars=results))
        return results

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
    """A jaxpr with `closed`'s constants, these inputs, and the equations that its outputs need."""
    jaxpr = closed.jaxpr
    outputs = jaxpr.outvars if outputs is None else outputs
    equations = needed(equations, outputs)
    nameless = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    effects = jaxpr.effects if any(each.effects for each in equations) else frozenset()
    jaxpr = core.Jaxpr(jaxpr.constvars, inputs, outputs, equations, effects, nameless)
    return core.ClosedJaxpr(jaxpr, closed.consts)


def variables(atoms: Iterable[Any]) -> Iterator[Any]:
    """The operands or results that are not literals."""
    return (atom for atom in atoms if not isinstance(atom, core.Literal))


def shape_of(var: Any) -> jax.ShapeDtypeStruct:
    """The shape and type of an operand or a result."""
    return jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype)
