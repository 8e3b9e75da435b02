"""Whether targets are classes or amounts, and the arrays that a loss takes for each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gridtrain.data.phrases import listed
from gridtrain.errors import InputError
from gridtrain.grid import rules

MAX_CLASSES = 100_000
_FEW = 20

task_rule = rules.one_of("auto", "classification", "regression")


@dataclass(frozen=True, eq=False)
class Targets:
    """The targets of all rows: int32 class indices, or float32 amounts in their own units."""

    values: Any
    classes: int | None = None
    labels: tuple[Any, ...] | None = None
    """The label of each class, unless every label is its own index."""
    notes: tuple[str, ...] = ()

    @property
    def strata(self) -> np.ndarray | None:
        """Each row's class, which splits keep in proportion. None if a row has no single class."""
        return self.values if self.classes and self.values.ndim == 1 else None


def infer_targets(values: np.ndarray, task: str, name: str, *, typed: bool = False) -> Targets:
    """Class indices or amounts, from an array of text or numbers.

    Args:
        values: The targets of all rows.
        task: `classification`, `regression`, or `auto` to tell from the values.
        name: What notes and errors call the targets.
        typed: Whether they were stored as integers, which speaks for classes.
    """
    if values.dtype.kind not in "biuf":
        if task == "regression":
            raise rules.refuse("data.task", task, f"{name} holds text, not numbers")
        if values.dtype.kind == "S":
            values = np.strings.decode(values, errors="replace")
        return _classes(values, task, name)
    if task == "classification" or (task == "auto" and look_like_classes(values, typed)):
        return _classes(values, task, name)
    note = f"Regression: {name} runs from {values.min():g} to {values.max():g}, in its own units."
    if task == "auto" and values.ndim == 1 and not (values % 1).any():
        note += " If these are classes, set data.task=classification."
    return Targets(values.astype(np.float32), notes=(note,))


def class_indices(values: np.ndarray, name: str) -> Targets:
    """Integers that index a model's outputs as they are, with any gaps among them."""
    classes = int(values.max()) + 1
    if classes > MAX_CLASSES:
        raise InputError(
            f"{name} holds integers up to {classes - 1:,}, but the limit is {MAX_CLASSES:,} "
            "classes. If they are amounts, set data.task=regression."
        )
    note = f"Classification: {name} holds integers, taken as {classes:,} classes (data.task)."
    return Targets(values.astype(np.int32), classes, notes=(note,))


def look_like_classes(values: np.ndarray, typed: bool = False) -> bool:
    """Whether these are whole numbers that repeat, and are few or a numbering from 0 or 1."""
    if values.ndim > 1 or (values.astype(float) % 1).any():
        return False
    distinct = np.unique(values).astype(float)
    count, repeats = len(distinct), len(values) / len(distinct)
    numbering = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == count - 1
    if count <= _FEW:
        return count <= 2 or repeats >= 2 or (numbering and repeats > 1)
    if typed:
        return repeats >= 2 and distinct[0] >= 0 and distinct[-1] < 2 * count
    return numbering and repeats >= 5


def _classes(values: np.ndarray, task: str, name: str) -> Targets:
    distinct, codes = np.unique(values, return_inverse=True)
    labels = tuple(distinct.tolist())
    if distinct.dtype.kind == "f" and not (distinct % 1).any():
        labels = tuple(map(int, labels))
    if len(labels) == 1:
        raise InputError(f"{name} is {listed(labels)} in every row, so there is nothing to learn.")
    if len(labels) > MAX_CLASSES:
        raise InputError(f"{name} has {len(labels):,} classes, but the limit is {MAX_CLASSES:,}.")
    if task == "auto" and len(labels) > max(_FEW, values.size / 2):
        raise InputError(
            f"{name} has {len(labels):,} different values in {values.size:,} rows, such as "
            f"{listed(labels[:2])}: too many for classes. Choose another target, or set "
            "data.task=classification."
        )
    is_number = distinct.dtype.kind in "iuf"
    which = f"from {labels[0]} to {labels[-1]}" if is_number else f"({listed(labels)})"
    note = f"Classification: {name} has {len(labels):,} classes {which}."
    if task == "auto" and is_number and len(labels) > 2:
        note += " If these are amounts, set data.task=regression."
    are_indices = is_number and labels == tuple(range(len(labels)))
    indices = codes.reshape(values.shape).astype(np.int32)
    return Targets(indices, len(labels), None if are_indices else labels, (note,))
