"""Pytrees: the names that checkpoints store their leaves under, and what a leaf can be."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class ByIdentity:
    """Any object as a hashable key. Unlike its `id`, this survives a trip to a worker."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Unsorted(dict[Any, Any]):
    """A dict whose keys keep their order through `jit` and `jax.tree.map`, which sort a dict's."""


jax.tree_util.register_pytree_node(
    _Unsorted,
    lambda node: ([*node.values()], tuple(node)),
    lambda keys, values: _Unsorted(zip(keys, values, strict=True)),
)


def keeping_order(tree: Any) -> Any:
    """The pytree with dicts that keep their order, on the way between two functions of the user's.

    Examples:
        >>> with_plain_dicts(jax.tree.map(abs, keeping_order({"b": -1, "a": -2})))
        {'b': 1, 'a': 2}
    """
    return _with_dicts_as(_Unsorted, tree)


def with_plain_dicts(tree: Any) -> Any:
    """Undoes `keeping_order`."""
    return _with_dicts_as(dict, tree)


def _with_dicts_as(kind: type, tree: Any) -> Any:
    def is_dict(node: Any) -> bool:
        return type(node) in (dict, _Unsorted)

    def convert(node: Any) -> Any:
        if not is_dict(node):
            return node
        return kind({key: _with_dicts_as(kind, value) for key, value in node.items()})

    return jax.tree.map(convert, tree, is_leaf=is_dict)


def path_name(path: jax.tree_util.KeyPath) -> str:
    """A leaf's name, such as `params/Dense_0/kernel`."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's leaves by name."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def leaves_by_name(tree: Any) -> dict[str, Any]:
    """Every leaf, in order, under the name that a checkpoint gives it."""
    leaves, names = jax.tree.leaves(tree), [name or "state" for name in named_leaves(tree)]
    if len(names) < len(leaves):  # two paths with one spelling
        names = [f"leaf{index}" for index in range(len(leaves))]
    return dict(zip(names, leaves, strict=True))


def described(batch: Any) -> Any:
    """The form of a batch as JSON, or None if it holds more than dicts, tuples and arrays."""
    if hasattr(batch, "shape"):
        return {"array": [batch.dtype.name, *batch.shape[1:]]}
    if type(batch) in (tuple, list):
        parts = [*map(described, batch)]
        return {"tuple": parts} if all(parts) else None
    if isinstance(batch, Mapping) and all(isinstance(key, str) for key in batch):
        named = {key: described(part) for key, part in batch.items()}
        return {"dict": named} if all(named.values()) else None
    return None


def zeros_as_described(form: Any, rows: int) -> Any:
    """A batch of zeros, of the form that `described` has given."""
    if "array" in form:
        dtype, *shape = form["array"]
        return np.zeros((rows, *shape), dtype)
    if "tuple" in form:
        return tuple(zeros_as_described(part, rows) for part in form["tuple"])
    return {key: zeros_as_described(part, rows) for key, part in form["dict"].items()}


def cast(tree: Any, dtype: Any) -> Any:
    """The pytree with its floats in another precision."""

    def convert(leaf: Any) -> Any:
        is_real = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype) if is_real else leaf

    return jax.tree.map(convert, tree)


def is_number(leaf: Any) -> bool:
    """Whether JAX can hold a leaf. An Equinox module also has functions for leaves."""
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex)


def is_float(leaf: Any) -> bool:
    """Whether an array, or the shape of one, holds real or complex floats."""
    return jax.dtypes.issubdtype(leaf.dtype, jnp.inexact)
