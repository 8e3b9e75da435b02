"""The one interpreter: it runs a jaxpr on values of any kind, under the caller's rule."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax

V = TypeVar("V")

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}


def interpret(
    jaxpr: Any,
    consts: Iterable[V],
    inputs: Iterable[V],
    *,
    rule: Callable[[Any, list[V]], Sequence[V]],
    literal: Callable[[Any], V],
    equations: Iterable[Any] | None = None,
) -> list[V]:
    """Like `jax.core.eval_jaxpr`, but a value can be anything, such as a fact about an array.

    Args:
        jaxpr: An open or a closed jaxpr.
        consts: A value for each of its constants.
        inputs: A value for each of its inputs.
        rule: Maps an equation and the values of its operands to the values of its results. To
            look inside a call, it interprets `called(equation)` in turn.
        literal: Maps a literal operand to its value.
        equations: The equations to run, if not all of them.

    Returns:
        The value of each of the jaxpr's outputs.

    Examples:
        The longest chain of operations behind a result:

        >>> jaxpr = jax.make_jaxpr(lambda x: jax.lax.sin(x) + x)(1.0)
        >>> interpret(jaxpr, [], [0], rule=lambda _, depths: [max(depths) + 1], literal=lambda _: 0)
        [2]
    """
    jaxpr = opened(jaxpr)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *inputs], strict=True))

    def read(atoms: Iterable[Any]) -> list[V]:
        return [literal(atom) if is_literal(atom) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns if equations is None else equations:
        results = rule(equation, read(equation.invars))
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def opened(jaxpr: Any) -> Any:
    """The open jaxpr inside a closed one. An open one is returned as it is."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def has_leaked(closed: Any, arguments: Any) -> bool:
    """Whether the trace of a function on these arguments holds a tracer from elsewhere."""
    # It shows as a constant or as one more input, by JAX's version.
    is_hidden = len(closed.in_avals) > len(jax.tree.leaves(arguments))
    return is_hidden or any(isinstance(each, jax.core.Tracer) for each in closed.consts)


def is_literal(atom: Any) -> bool:
    """Whether an operand is a constant that is written into the jaxpr, and not a variable."""
    return hasattr(atom, "val")


def called(equation: Any) -> Any:
    """The jaxpr that an equation simply calls on its operands, as `jit` does, or else None."""
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params["jaxpr" if "jaxpr" in equation.params else "call_jaxpr"]


def jaxprs_in(parameter: Any) -> Iterator[Any]:
    """The jaxprs, open or closed, in one parameter of an equation or in a list of them."""
    if hasattr(parameter, "eqns"):
        yield parameter
    elif isinstance(parameter, tuple | list):
        for item in parameter:
            yield from jaxprs_in(item)
