"""Compares the functions and objects in an equation's parameters, which each trace makes anew."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax

_DEEPEST = 12


class Alike:
    """Equal to another if it holds the same code over the same values. A tracer equals nothing.

    Examples:
        >>> def scaling(factor):
        ...     return lambda x: factor * x
        >>> Alike(scaling(2)) == Alike(scaling(2)), Alike(scaling(2)) == Alike(scaling(3))
        (True, False)
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alike) and _are_alike(self.value, other.value, _DEEPEST, set())


def _are_alike(a: Any, b: Any, depth: int, entered: set[tuple[int, int]]) -> bool:
    if a is b or (id(a), id(b)) in entered:  # a function can be in its own closure
        return True
    if type(a) is not type(b) or not depth or hasattr(a, "__array__"):
        return False
    left, right = _parts(a), _parts(b)
    if left is None or right is None:
        return (a == b) is True
    entered = entered | {(id(a), id(b))}
    pairs = zip(left, right, strict=False)
    return len(left) == len(right) and all(_are_alike(*pair, depth - 1, entered) for pair in pairs)


def _parts(value: Any) -> Sequence[Any] | None:
    """All that a value is made of, or None if only its own `==` can tell."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__closure__"):
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # a variable that was never set
            return None
        owner = getattr(value, "__self__", None)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, owner, *cells]
    leaves, structure = jax.tree.flatten(value)
    if not jax.tree_util.treedef_is_leaf(structure):
        return [structure, *leaves]
    # An object is its attributes and slots, unless its class is written in C.
    is_plain = type(value).__new__ is object.__new__ and type(value) is not object
    return [object.__getstate__(value)] if is_plain else None
