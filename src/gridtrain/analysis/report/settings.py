"""A swept setting as the page's charts need it: its values in order, and each config's place."""

import functools
import math
from typing import Any

import numpy as np

from gridtrain.analysis.axes import is_number, levels, numbers
from gridtrain.analysis.report.packing import packed
from gridtrain.grid.table import ABSENT, Column
from gridtrain.text import label, printable


def axis_data(axis: str, column: Column, span: Any) -> dict[str, Any] | None:
    """An axis as JSON for the page, or None if it has only one value.

    Args:
        axis: Its name.
        column: Each config's value.
        span: The interval that it is drawn from, or None if its values are listed.
    """
    if span is not None and np.isfinite(numbers(column)).all():
        # There are too many values to label here, so the page does that.
        values, at = np.unique(numbers(column), return_inverse=True)
        own = {"sampled": True, "log": span["log"], "numbers": packed(values), "at": packed(at)}
        return {"name": printable(axis), **own} if len(values) > 1 else None

    _, firsts, at = np.unique(levels(column), return_index=True, return_inverse=True)
    codes = column.codes[firsts].tolist()
    if len(codes) < 2:
        return None
    keys = [(3,) if code == ABSENT else _sort_key(column.values[code]) for code in codes]
    order = sorted(range(len(codes)), key=keys.__getitem__)
    ordered = Column(column.values, column.codes[firsts[order]])
    finite = ordered.map(lambda value: value if _is_finite(value) else None).tolist()
    return {
        "name": printable(axis),
        "sampled": False,
        "log": None not in finite and _is_logarithmic(finite),
        "labels": _labels(ordered),
        "numbers": finite,
        "at": packed(np.argsort(order)[at]),
    }


def _labels(values: Column) -> list[str]:
    """The values as text, with as many digits as tell the values apart."""
    for digits in (4, 8, 12, 17):
        labels = values.map(functools.partial(label, digits=digits), "-").tolist()
        if len(set(labels)) == len(labels):
            break
    return labels


def _is_finite(value: Any) -> bool:
    return is_number(value) and math.isfinite(value)


def _sort_key(value: Any) -> tuple[Any, ...]:
    if _is_finite(value):
        return (0, value)
    if isinstance(value, list | tuple):  # [64] before [128]
        return (1, len(value), [_sort_key(item) for item in value])
    return (2, label(value))


def _is_logarithmic(numbers: list[Any]) -> bool:
    """Whether the values are spread more evenly by ratio than by difference."""
    if len(numbers) < 2 or numbers[0] <= 0:
        return False
    if len(numbers) == 2:
        return numbers[1] >= 10 * numbers[0]
    gaps, ratios = np.diff(numbers), np.diff(np.log(numbers))
    return bool(ratios.std() * gaps.mean() < gaps.std() * ratios.mean())
