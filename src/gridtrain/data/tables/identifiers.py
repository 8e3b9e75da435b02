"""Columns that say which row this is, or whose it is, and nothing about what to predict."""

import re
from collections.abc import Sequence

import numpy as np

from gridtrain.data.tables.columns import Column, NumberColumn
from gridtrain.data.tables.table import Table

_ID = r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*)|.*[a-z]I[dD]"
_NUMBER = r"[\W_]*(no|nr|nbr|num|number|#|id)\.?"
_ID_NAME = re.compile(_ID)
_ROW_NAME = re.compile(
    rf"{_ID}|(?i:index|idx|rownames|#|no\.|nr\.?|(row|serial)({_NUMBER})?|s[lr]?{_NUMBER})"
    r"|Unnamed: 0|__index_level_\d+__"
)
_OWNER_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|user|customer|speaker|household|mrn)"
    rf"({_NUMBER}|[\W_]*(code|key|name))?"
)
_MEASURE_NAME = re.compile(r"(?i)year|date|time|rank")
_FEW_ROWS = 20
_FEW_OWNERS = 8
_RANKINGS = 3


def is_row_id(table: Table, name: str) -> bool:
    """Whether a column is named like an id or a row number, and has another value in each row."""
    if not _ROW_NAME.fullmatch(name):
        return False
    cells = table.columns[name].tolist()
    is_measured = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", str(cell)) for cell in cells[:20])
    return not is_measured and len(set(map(str, cells))) == len(cells)


def row_numbers(columns: Sequence[Column], rows: int) -> list[str]:
    """The columns that number the first `rows`. Several that are out of order are rankings."""
    found = [c for c in columns if isinstance(c, NumberColumn) and _is_numbering(c, rows)]
    in_order = [c for c in found if len(np.unique(np.sign(np.diff(c.values[:rows])))) == 1]
    return [c.name for c in (in_order if len(found) - len(in_order) >= _RANKINGS else found)]


def _is_numbering(column: Column, rows: int) -> bool:
    """Whether the first `rows` are whole numbers that lie too close to differ by chance.

    Measurements from so narrow a range would often repeat. A numbering does not, in any order.
    """
    values = _whole_numbers(column, np.arange(rows))
    if values is None or len(values) < _FEW_ROWS or _MEASURE_NAME.fullmatch(column.name):
        return False
    if values.min() >= 1500 and values.max() <= 2100:  # a row for each year
        return False
    span = np.ptp(values) + 1
    if span < 0.9 * len(values):  # too many repeat, which needs no sort to see
        return False
    by_chance = len(values) + span * np.expm1(-len(values) / span)
    return bool(by_chance >= 5 + 10 * (len(values) - len(np.unique(values))))


def is_repeating_id(column: Column, rows: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether a column seems to name something that has several of these rows, such as a patient.

    Its name may say so. Or it has many values, each with rows of a single one of the `classes`.
    """
    if isinstance(column, NumberColumn):
        if _whole_numbers(column, rows) is None:
            return False
        is_known, values = ~np.isnan(column.values[rows]), column.values[rows]
    else:
        is_known, values = np.array(column.keys)[column.codes[rows]] != "", column.codes[rows]
    _, firsts, owners, sizes = np.unique(
        values[is_known], return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) == len(owners):
        return False
    if _ID_NAME.fullmatch(column.name) and len(sizes) > 2:
        return True
    if _OWNER_NAME.fullmatch(column.name) and len(sizes) >= _FEW_OWNERS:
        return True
    if classes is None or (sizes > 1).sum() < _FEW_ROWS or len(owners) < 2 * len(sizes):
        return False
    own = classes[is_known][firsts]
    if (own[owners] != classes[is_known]).any():
        return False
    # A measurement that decides the class changes it at a few thresholds, and an id anywhere.
    changes = np.count_nonzero(np.diff(own[sizes > 1]))
    return int(changes) >= max(_FEW_OWNERS, 2 * len(np.unique(own)))


def _whole_numbers(column: Column, rows: np.ndarray) -> np.ndarray | None:
    """The values in these rows, if they are plain whole numbers."""
    if not isinstance(column, NumberColumn) or column.unit or column.day_first is not None:
        return None
    values = column.values[rows][~np.isnan(column.values[rows])]
    return None if (values % 1).any() else values
