"""DataFrames as arrays, with their columns matched by name to those that were trained on."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gridtrain.data.phrases import listed
from gridtrain.errors import InputError

Columns = Mapping[str, tuple[str, ...]]
"""The column names of each frame in a batch, by its place there: `/0` for the inputs of a pair."""


def is_frame(value: Any) -> bool:
    """Whether it is a DataFrame of pandas or Polars, neither of which is imported to tell."""
    return hasattr(value, "columns") and hasattr(value, "dtypes")


def _children(tree: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(tree, Mapping):
        return tree.items()
    is_rows = isinstance(tree, list) and not (tree and hasattr(tree[0], "shape"))
    return enumerate(tree) if isinstance(tree, tuple | list) and not is_rows else ()


def _names(frame: Any) -> tuple[str, ...]:
    """A frame's column names, or none if they are only numbers, as in one made from an array."""
    labels = list(frame.columns)
    return () if labels == list(range(len(labels))) else tuple(map(str, labels))


def columns_of(tree: Any, place: str = "") -> dict[str, tuple[str, ...]]:
    """The column names of each DataFrame in a batch, by its place there."""
    if is_frame(tree):
        names = _names(tree)
        return {place: names} if names else {}
    found = (columns_of(child, f"{place}/{key}") for key, child in _children(tree))
    return {place: names for each in found for place, names in each.items()}


def in_order(tree: Any, columns: Columns, name: str, place: str = "") -> Any:
    """The batch with these columns in each frame, in this order. Any others are left out."""
    if is_frame(tree) and place in columns:
        return _select(tree, columns[place], name)
    if not any(each.startswith(f"{place}/") for each in columns) or not _children(tree):
        return tree
    parts = {key: in_order(part, columns, name, f"{place}/{key}") for key, part in _children(tree)}
    if isinstance(tree, Mapping):
        return parts
    return getattr(type(tree), "_make", type(tree))(parts.values())


def _select(frame: Any, wanted: tuple[str, ...], name: str) -> Any:
    names = _names(frame)
    if names in ((), wanted):
        return frame
    missing = [each for each in wanted if each not in names]
    if missing:
        raise InputError(
            f"{name} has no column {listed(missing)}, and the training data does. Columns are "
            "matched by name: add or rename them, or pass an array to match them by position."
        )
    twice = [each for each in wanted if names.count(each) > 1 or wanted.count(each) > 1]
    if twice:
        raise InputError(
            f"{name} cannot be matched with the training data by name, as {twice[0]!r} names "
            "two columns. Rename one of them."
        )
    labels = dict(zip(names, frame.columns, strict=True))
    return frame[[labels[each] for each in wanted]]


def mixed_as_floats(frame: Any, name: str) -> np.ndarray:
    """The floats of a pandas frame or series that mixes types, such as bool and float."""
    frame = (frame if frame.ndim == 2 else frame.to_frame()).infer_objects()
    for label, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(
                f"the column {label!r} of {name} holds {dtype} values, and a model needs numbers. "
                "Encode it, or load the table with data=file."
            )
    return frame.to_numpy(float, na_value=np.nan)
