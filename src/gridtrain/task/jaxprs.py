"""Questions about a traced function: what it computes, and how much.

Jaxprs are known by their attributes, as their classes move between JAX's versions.
"""

import enum
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.data.splits import hash_arrays


def _inner(value: Any) -> Iterator[Any]:
    """The jaxprs, open or closed, in one parameter of an equation."""
    if hasattr(value, "eqns"):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _inner(item)


def needed(equations: Sequence[Any], outputs: Iterable[Any]) -> list[Any]:
    """The equations that the outputs depend on, and those with effects."""
    wanted, kept = set(map(id, outputs)), []
    for equation in reversed(equations):
        if equation.effects or not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def live(jaxpr: Any) -> list[Any]:
    """The equations that are `needed` for a jaxpr's own outputs."""
    return needed(jaxpr.eqns, getattr(jaxpr, "jaxpr", jaxpr).outvars)


def pruned(closed: Any) -> Any:
    """A closed jaxpr with only its `live` equations."""
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=live(closed)))


def downstream(jaxpr: Any, inputs: Iterable[Any]) -> Any:
    """An open jaxpr with only the equations that depend on these inputs, to measure and not run."""
    reached, kept = set(map(id, inputs)), []
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
            kept.append(equation)
    return jaxpr.replace(eqns=kept)


def equations(jaxpr: Any, *, live_only: bool = False) -> Iterator[Any]:
    """Every equation that does work of its own, nested ones included."""
    for equation in live(jaxpr) if live_only else jaxpr.eqns:
        nested = (
            [] if "scatter" in equation.primitive.name else [*_inner([*equation.params.values()])]
        )
        for inner in nested:
            yield from equations(inner, live_only=live_only)
        if not nested:
            yield equation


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


def loops(jaxpr: Any) -> bool:
    """Whether it has a loop, however deep."""
    return any(
        each.primitive.name in ("scan", "while") or any(map(loops, _inner([*each.params.values()])))
        for each in jaxpr.eqns
    )


def calls_host(jaxpr: Any) -> bool:
    """Whether it takes values from Python code, which no trace shows."""
    return uses(jaxpr, "pure_callback") or uses(jaxpr, "io_callback")


def digest(jaxpr: Any) -> str:
    """A digest of the computation and its constants. Names, comments and lines do not count."""
    text = "\n".join(_lines(jaxpr))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _lines(jaxpr: Any) -> Iterator[str]:
    if hasattr(jaxpr, "consts"):
        # A tracer here is a traced setting, which the enclosing jaxpr already accounts for.
        yield hash_arrays([c for c in jaxpr.consts if not isinstance(c, jax.core.Tracer)])
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    numbers: dict[Any, int] = {}

    def name(var: Any) -> str:
        if hasattr(var, "val"):
            return repr(np.asarray(var.val).tolist())
        return f"v{numbers.setdefault(var, len(numbers))}:{var.aval}"

    yield " ".join(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    for equation in jaxpr.eqns:
        yield " ".join([equation.primitive.name, *map(name, [*equation.invars, *equation.outvars])])
        for key, value in sorted(equation.params.items()):
            for inner in _inner(value):
                yield from _lines(inner)
            if key != "name" and _is_plain(value):
                yield f"{key}={value!r}"
    yield " ".join(map(name, jaxpr.outvars))


def _is_plain(value: Any) -> bool:
    """Whether its repr is the same in every process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | np.generic | np.dtype | enum.Enum | None)
