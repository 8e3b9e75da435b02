"""Equations that hold jaxprs of their own, and how to apply one with other code in its bodies."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import source_info_util

from gridtrain.jaxprs.interpreter import called, opened

RunBody = Callable[[int, Sequence[Any], Any], Sequence[Any]]
"""`(index, inputs, is_reached)` to the results of the body with that index in `bodies`.

Under `vmap`, a branch or a loop's body also runs for members that would not get there alone.
`is_reached` is false for those.
"""


def bodies(equation: Any) -> list[Any]:
    """The jaxprs of a call, a `scan`, a `while` or a `cond`. Any other equation has none."""
    name, params = equation.primitive.name, equation.params
    if name == "scan" or called(equation) is not None:
        return [params["jaxpr"] if name == "scan" else called(equation)]
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    if name == "cond" and params.get("branches_platforms") is None:
        return list(params["branches"])
    return []


def scan_operands(equation: Any, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's operands as its constants, its carry and its `xs`."""
    body = opened(equation.params["jaxpr"])
    # The parameters that count the carry differ between JAX's versions. Shapes tell it in all of
    # them: the operands are (consts, carry, xs), the results (carry, ys), and xs and ys are stacks.
    end = _unstacked(equation.invars, body.invars)
    start = end - _unstacked(equation.outvars, body.outvars)
    return [*operands[:start]], [*operands[start:end]], [*operands[end:]]


def _unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    """How many of a scan's operands, or of its results, have the shape that they have inside."""
    shapes = ([getattr(atom.aval, "shape", ()) for atom in atoms] for atoms in (outer, inner))
    return sum(outside == inside for outside, inside in zip(*shapes, strict=True))


def while_operands(
    equation: Any, operands: Sequence[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    """A while loop's operands as its condition's constants, its body's, and its carry."""
    start = equation.params["cond_nconsts"]
    end = start + equation.params["body_nconsts"]
    return [*operands[:start]], [*operands[start:end]], [*operands[end:]]


@contextlib.contextmanager
def in_context(equation: Any) -> Iterator[None]:
    """What is traced here gets the equation's options, and its line for errors and profiles."""
    source = equation.source_info
    origin = source_info_util.user_context(source.traceback, name_stack=source.name_stack)
    with origin, equation.ctx.manager:
        yield


def bind(equation: Any, operands: Sequence[Any], **changed: Any) -> Sequence[Any]:
    """Applies an equation to arrays, with other values for any `changed` parameters."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changed))
    return results if primitive.multiple_results else [results]


def bind_with_bodies(equation: Any, operands: Sequence[Any], run: RunBody) -> Sequence[Any]:
    """Applies an equation that has `bodies`, with `run` in their place. It may close over tracers.

    Custom derivatives are dropped, so the result must not be differentiated.
    """
    name, params = equation.primitive.name, equation.params
    if name == "scan":
        return _scan(equation, operands, run)
    if name == "while":
        return _while(equation, operands, run)
    if name == "cond":
        chosen, *inputs = operands

        def branch(index: int) -> list[Any]:
            return [*run(index, inputs, chosen == index)]

        indices = range(len(params["branches"]))
        return jax.lax.switch(chosen, [functools.partial(branch, index) for index in indices])
    if name == "remat2" and params["differentiated"] and params["prevent_cse"]:
        # This is all that is left of a checkpoint once it has been differentiated.
        operands = jax.lax.optimization_barrier([*operands])
    return run(0, operands, True)


def _scan(equation: Any, operands: Sequence[Any], run: RunBody) -> list[Any]:
    consts, first, xs = scan_operands(equation, operands)

    def body(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        results = [*run(0, [*consts, *carry, *x], True)]
        return results[: len(carry)], results[len(carry) :]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    last, ys = jax.lax.scan(body, first, xs, **options)
    return [*last, *ys]


def _while(equation: Any, operands: Sequence[Any], run: RunBody) -> list[Any]:
    of_condition, of_body, first = while_operands(equation, operands)

    def goes_on(carry: list[Any]) -> Any:
        return run(0, [*of_condition, *carry], True)[0]

    def body(carry: list[Any]) -> list[Any]:
        can_ask_again = not equation.params["cond_jaxpr"].effects
        return [*run(1, [*of_body, *carry], goes_on(carry) if can_ask_again else True)]

    return jax.lax.while_loop(goes_on, body, first)
