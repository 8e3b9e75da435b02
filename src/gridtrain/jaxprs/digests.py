"""A digest of a jaxpr that is the same in every process."""

import enum
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive

from gridtrain.data.splits import hash_arrays
from gridtrain.jaxprs.interpreter import is_literal, jaxprs_in, opened
from gridtrain.jaxprs.lifting import Large


def digest(jaxpr: Any) -> str:
    """A digest of the computation and its constants. Names, comments and lines do not count."""
    text = "\n".join(_lines(jaxpr))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def structure_digest(structure: Any) -> str:
    """The same of the `structure` of an outline, which leaves out the small constants."""
    return hashlib.sha256(_text(structure).encode()).hexdigest()[:16]


def _text(part: Any) -> str:
    if isinstance(part, tuple | list):
        return f"({','.join(map(_text, part))})"
    if isinstance(part, Primitive):
        return part.name
    if isinstance(part, Large):
        return part.digest if hasattr(part.value, "__array__") else ""
    return str(part) if _is_plain(part) or isinstance(part, jax.core.ShapedArray) else ""


def _lines(jaxpr: Any) -> Iterator[str]:
    if hasattr(jaxpr, "consts"):
        # A tracer here is a traced setting, which the enclosing jaxpr already accounts for.
        yield hash_arrays([c for c in jaxpr.consts if not isinstance(c, jax.core.Tracer)])
        jaxpr = opened(jaxpr)
    numbers: dict[Any, int] = {}

    def name(var: Any) -> str:
        if is_literal(var):
            return repr(np.asarray(var.val).tolist())
        return f"v{numbers.setdefault(var, len(numbers))}:{var.aval}"

    yield " ".join(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    for equation in jaxpr.eqns:
        yield " ".join([equation.primitive.name, *map(name, [*equation.invars, *equation.outvars])])
        for key, value in sorted(equation.params.items()):
            for inner in jaxprs_in(value):
                yield from _lines(inner)
            if key != "name" and _is_plain(value):
                yield f"{key}={value!r}"
    yield " ".join(map(name, jaxpr.outvars))


def _is_plain(value: Any) -> bool:
    """Whether its repr is the same in every process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | np.generic | np.dtype | enum.Enum | None)
