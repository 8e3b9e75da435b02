"""A table's target: amounts, or classes whose labels stay as they are written."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from gridtrain.data.phrases import counted, listed
from gridtrain.data.tables.cells import is_gap, name_key, tidy
from gridtrain.data.tables.columns import NumberColumn, read_categories, read_column
from gridtrain.data.tables.numerals import Numbers, read_numbers
from gridtrain.data.tables.table import Table, is_numeric
from gridtrain.data.targets import Targets, infer_targets, look_like_classes
from gridtrain.errors import InputError

# A label that loses nothing as a number: 3, -1, 2.5, 1.0 or 1.00e+00, but not 007, 1.10 or 3G.
_PLAIN = re.compile(r"[-+]?(0|[1-9]\d*)([.,]0+|\.\d*[1-9]|(\.\d*)?[eE][-+]\d+)?")


def read_targets(
    table: Table, names: list[str], task: str, marks: dict[str, str], *, verbatim: bool
) -> tuple[Targets, np.ndarray]:
    """The targets, and the indices of the rows that have them.

    With `verbatim`, every spelling is a class of its own, and only a blank cell is empty.
    """
    if len(names) > 1:
        if task == "classification":
            raise InputError("data.task=classification: classes need a single data.target.")
        task = "regression"
    numbers = [_numbers(table, name, task, marks.get(name, ".")) for name in names]
    cells, first = table.columns[names[0]], numbers[0]
    notes: list[str] = []
    if task == "regression" or not _needs_text(cells, first, task, verbatim):
        stacked = np.column_stack([each.values for each in numbers])
        values, empty = stacked if len(names) > 1 else first.values, np.isnan(stacked).any(axis=1)
    else:
        values, notes = _labels(names[0], cells, first, verbatim)
        empty = values == ""
    if empty.all():
        raise InputError(f"{table.source} has no row with a value for {listed(names)}.")
    if empty.any():
        words = sorted(set(map(tidy, cells[empty & np.isnan(first.values)])) - {"", "nan"})
        rows = counted(int(empty.sum()), "row")
        blanks = f" or {listed(words)}" if words else ""
        notes.append(f"Left out {rows} where {listed(names)} is empty{blanks}.")
    targets = infer_targets(values[~empty], task, listed(names))
    if values.dtype.kind == "U" and not first.strays.any():
        targets = _in_order_of(targets, first.values[~empty])
    if targets.classes and empty.any() and words:
        notes[-1] += " If that is a class, add the target to data.categorical."
    return replace(targets, notes=(*targets.notes, *notes)), np.flatnonzero(~empty)


def _numbers(table: Table, name: str, task: str, mark: str) -> Numbers:
    """The column as numbers. A word among amounts, or among what may be, is an error."""
    numbers = read_numbers(table.columns[name], mark)
    if task == "classification" and numbers.strays.any():
        return numbers
    column = read_column(table, name, mark, None, is_target=True)
    if task == "regression" and not isinstance(column, NumberColumn) and numbers.strays.any():
        raise table.refuse(
            name, int(numbers.strays.argmax()), "is not a number, as regression needs."
        )
    return numbers


def _needs_text(cells: np.ndarray, numbers: Numbers, task: str, verbatim: bool) -> bool:
    """Whether these are classes with a label that a number would not give back."""
    if numbers.strays.any():
        return True
    known = numbers.values[~np.isnan(numbers.values)]
    if is_numeric(cells) or (task == "auto" and len(known) and not look_like_classes(known)):
        return False
    written = set(map(tidy, set(cells.tolist()))) - {""}
    return any(not _PLAIN.fullmatch(text) for text in written if verbatim or not _is_empty(text))


def _is_empty(cell: object) -> bool:
    """Whether a cell among numbered classes is a gap. 'none' is the class below 1."""
    return is_gap(tidy(cell)) and name_key(cell) != "none"


def _labels(
    name: str, cells: np.ndarray, numbers: Numbers, verbatim: bool
) -> tuple[np.ndarray, list[str]]:
    """Each row's label or '', and the notes on spellings that count as one."""
    if verbatim:
        return np.array([tidy(cell) for cell in cells.tolist()]), []
    if not numbers.strays.any():
        cells = np.array(["" if _is_empty(cell) else cell for cell in cells.tolist()], object)
    column = read_categories(name, cells)
    labels = [key and ways[0] for key, ways in zip(column.keys, column.spellings, strict=True)]
    return np.array(labels)[column.codes], column.notes()


def _in_order_of(targets: Targets, numbers: np.ndarray) -> Targets:
    """Renumbers the classes by each row's number, so that '9 mm' comes before '10 mm'."""
    assert targets.labels
    order = np.argsort(numbers[np.unique(targets.values, return_index=True)[1]], kind="stable")
    values = np.argsort(order)[targets.values].astype(np.int32)
    return replace(targets, values=values, labels=tuple(targets.labels[at] for at in order))
