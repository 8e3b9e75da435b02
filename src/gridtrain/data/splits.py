"""The three forms of a split, and the checks on its arrays."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from gridtrain.data.frames import mixed_as_floats
from gridtrain.errors import InputError

Batch = tuple[Any, Any]
"""Inputs and targets: arrays, or pytrees of arrays, with one row per example."""

_INPUT_NAMES = ("x", "inputs", "input", "image", "images", "features")
_TARGET_NAMES = ("y", "targets", "target", "label", "labels")


def form(split: Any, name: str, whole: bool = False) -> Literal["arrays", "sampler", "stream"]:
    """Tells arrays from a function of a key and from a re-iterable of batches.

    With `whole`, a batch is any pytree, and so a list is always one of batches.
    """
    is_tree = not (
        isinstance(split, Iterable) or callable(split) or jax.tree_util.all_leaves([split])
    )
    if whole and (is_tree or hasattr(split, "shape") or isinstance(split, list)):
        return "stream" if isinstance(split, list) else "arrays"
    if isinstance(split, tuple | Mapping):
        return "arrays"
    if isinstance(split, list):
        return "arrays" if split and hasattr(split[0], "shape") else "stream"
    if isinstance(split, Iterator):
        raise InputError(
            f"{name} is an iterator, which can be read only once. Pass something that can be "
            "iterated again, such as a DataLoader, a list, or the generator function itself."
        )
    if isinstance(split, Iterable) and not hasattr(split, "shape") and not isinstance(split, str):
        return "stream"
    if callable(split):
        return "stream" if inspect.isgeneratorfunction(split) else "sampler"
    raise InputError(
        f"{name} is a {type(split).__name__}. Pass (inputs, targets), a function from a key to "
        "such a pair, or a re-iterable of such pairs."
    )


def without_targets(split: Any, name: str) -> Any:
    """A split whose batches are any pytrees, as one of pairs: `(batch, ())`."""
    match form(split, name, whole=True):
        case "arrays":
            return split, ()
        case "sampler":
            return lambda key: (split(key), ())
    return _WithoutTargets(split)


@dataclass(frozen=True)
class _WithoutTargets:
    batches: Any

    def __iter__(self) -> Iterator[Batch]:
        return ((batch, ()) for batch in self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def is_pair(batch: Any) -> bool:
    """Whether a batch has inputs and targets, as a pair or as a dict with the usual names."""
    if isinstance(batch, Mapping):
        return len(batch) > 1 and any(name in batch for name in _TARGET_NAMES)
    return isinstance(batch, tuple | list) and len(batch) == 2


def as_pair(batch: Any, name: str) -> Batch:
    """Inputs and targets, from a pair or from a dict with the usual names."""
    if isinstance(batch, Mapping) and any(name in batch for name in _TARGET_NAMES):
        target = next(name for name in _TARGET_NAMES if name in batch)
        inputs = {key: value for key, value in batch.items() if key != target}
        if len(inputs) == 1 and next(iter(inputs)) in _INPUT_NAMES:
            (inputs,) = inputs.values()
        return inputs, batch[target]
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise InputError(
            f"{name} must be a pair, (inputs, targets), or a dict with its targets under "
            f"{' or '.join(_TARGET_NAMES)}. Put several inputs in a tuple or a dict."
        )
    return batch[0], batch[1]


def to_arrays(tree: Any, name: str) -> Any:
    """NumPy leaves in the types that JAX computes with, from tensors, frames or lists of rows."""

    def is_rows(node: Any) -> bool:
        return isinstance(node, list) and not (node and hasattr(node[0], "shape"))

    def convert(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        if array.dtype == object and hasattr(leaf, "infer_objects"):
            array = mixed_as_floats(leaf, name).reshape(array.shape)
        if array.dtype.kind in "OSUM":
            raise _not_numbers(name, path, leaf, array.dtype)
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        with np.errstate(over="ignore"):  # reported as infinite by check_finite
            narrow = array.astype(dtype, copy=False)
        if array.dtype.kind in "iu" and narrow is not array and (narrow != array).any():
            raise InputError(
                f"{name} holds integers too large for {dtype}. Scale or renumber them."
            )
        return narrow

    return jax.tree.map_with_path(convert, tree, is_leaf=is_rows)


def _not_numbers(name: str, path: tuple[Any, ...], leaf: Any, dtype: np.dtype) -> InputError:
    if path and isinstance(path[0], jax.tree_util.SequenceKey):  # inputs or targets
        path = path[1:]
    field = f" in its field {jax.tree_util.keystr(path)}" if path else ""
    fix = "Drop that field, or encode it" if path else "Encode them"
    if hasattr(leaf, "infer_objects"):
        fix = "Encode them, or load the table with data=file"
    held = "text" if dtype.kind in "SU" else f"{dtype} values"
    return InputError(f"{name} holds {held}{field}, and a model needs numbers. {fix}.")


def read_batch(batch: Any, name: str) -> Batch:
    """A user's batch as a checked pair of NumPy pytrees. `name` is what an error calls it."""
    pair = to_arrays(as_pair(batch, name), name)
    lengths = [leaf.shape[0] if leaf.ndim else 0 for leaf in jax.tree.leaves(pair)]
    if len(set(lengths)) != 1 or not lengths[0]:
        has_scalar = any(leaf.ndim == 0 for leaf in jax.tree.leaves(pair))
        raise InputError(
            f"{name} has arrays of {' and '.join(map(str, lengths)) or 'no'} rows. Every array "
            "needs one row for each example, and at least one."
            + (" If these are single examples, batch them." if has_scalar else "")
        )
    check_finite(pair, name)
    return pair


def check_finite(batch: Batch, name: str) -> None:
    """Refuses NaN and infinity, which would make every member diverge."""
    for side, tree in zip(("inputs", "targets"), batch, strict=True):
        for path, leaf in jax.tree.leaves_with_path(tree):
            if (
                leaf.dtype.kind == "f"
                and leaf.size
                and not np.isfinite([leaf.min(), leaf.max()]).all()
            ):
                at = tuple(np.argwhere(~np.isfinite(leaf))[0])
                raise InputError(
                    f"{name} has {leaf[at]} in row {at[0]} of its {side}"
                    f"{jax.tree_util.keystr(path)}. NaN and infinity cannot be trained on: "
                    "fill those values or drop those rows."
                )


def count_rows(batch: Any) -> int:
    """How many examples a batch holds."""
    return jax.tree.leaves(batch)[0].shape[0]


def take_rows(batch: Any, rows: Any) -> Any:
    """Some examples of a batch."""
    return jax.tree.map(lambda leaf: leaf[rows], batch)


def join_rows(batches: list[Any]) -> Any:
    """Several batches as one."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def signature(tree: Any, skip: int = 0) -> tuple[Any, ...]:
    """What a compiled program depends on: structure, types, and shapes after `skip` axes."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((leaf.shape[skip:], leaf.dtype) for leaf in leaves)


def count_bytes(tree: Any) -> int:
    """The size of a pytree of arrays or of shapes."""
    return sum(int(leaf.size) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def hash_arrays(tree: Any) -> str:
    """A digest of names, shapes, types and values."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        if hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.ascontiguousarray(leaf)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
