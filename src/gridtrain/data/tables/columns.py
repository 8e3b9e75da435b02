"""What each column holds: numbers, dates or categories.

This reads every row, as a column's kind is a fact about the file. What is learnt from the values
is left to `features`, which sees the training rows only.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gridtrain.data.phrases import listed, quoted
from gridtrain.data.tables.cells import category_key, tidy
from gridtrain.data.tables.dates import find_dates
from gridtrain.data.tables.numerals import Numbers, read_numbers
from gridtrain.data.tables.table import Table, is_numeric


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """Numbers or dates, with NaN in the empty cells."""

    name: str
    values: np.ndarray
    decimal: str = "."
    unit: str = ""
    day_first: bool | None = None
    """None unless these are dates."""


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    """Categories, as indices into the sorted `keys`. The key of an empty cell is ''."""

    name: str
    codes: np.ndarray
    keys: tuple[str, ...]
    spellings: tuple[tuple[str, ...], ...]
    """The ways each key is written, the commonest first."""
    forced: bool = False

    def notes(self) -> list[str]:
        merged = [ways for key, ways in zip(self.keys, self.spellings, strict=True) if key]
        merged = [ways for ways in merged if len(ways) > 1]
        if not merged:
            return []
        others = f", and likewise for {len(merged) - 1:,} more" if len(merged) > 1 else ""
        return [f"In {quoted(self.name)}, {listed(merged[0])} count as one value{others}."]


Column = NumberColumn | CategoryColumn


def read_categories(name: str, cells: np.ndarray, *, forced: bool = False) -> CategoryColumn:
    """Any column as categories."""
    texts = list(map(str, cells.tolist()))
    counts = Counter(texts)
    key_of = {text: category_key(text) for text in counts}
    spellings: dict[str, dict[str, None]] = {key: {} for key in sorted(set(key_of.values()))}
    for text, _ in counts.most_common():
        spellings[key_of[text]][tidy(text)] = None
    code_of = {key: code for code, key in enumerate(spellings)}
    codes = np.array([code_of[key_of[text]] for text in texts], int)
    ways = tuple(map(tuple, spellings.values()))
    return CategoryColumn(name, codes, tuple(spellings), ways, forced)


def read_column(
    table: Table, name: str, mark: str, day_first: bool | None, *, is_target: bool = False
) -> Column:
    """A column as the kind that most of its cells are. A cell of another kind is an error."""
    cells = table.columns[name]
    written = as_typed(name)
    if is_target:
        fix = "Correct or empty the cell, or add data.task=classification."
    else:
        fix = (
            f"Correct or empty the cell, or add 'data.categorical=[{written}]' "
            f"or 'data.drop=[{written}]'."
        )
    numbers = read_numbers(cells, mark)
    if _mostly_numbers(cells, numbers):
        like = f" in {quoted(numbers.unit)}" if numbers.unit else ""
        rule = f"is not a number{like} like the rest of the column. {fix}"
        return NumberColumn(name, checked(table, name, numbers, rule), mark, numbers.unit)
    found = None if is_target else find_dates(table, name, day_first)
    if found:
        dates, day_first = found
        rule = f"is not a date like the rest of the column. {fix}"
        return NumberColumn(name, checked(table, name, dates, rule), day_first=day_first)
    return read_categories(name, cells)


def as_typed(name: str) -> str:
    """A column's name as a command line needs it."""
    return name if re.fullmatch(r"\w+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def checked(table: Table, name: str, numbers: Numbers, rule: str) -> np.ndarray:
    """A column's values. Refuses an infinite one, and with `rule` one that is not a number."""
    strays = np.flatnonzero(numbers.strays)
    if len(strays):
        raise table.refuse(name, strays[0], rule)
    huge = np.flatnonzero(abs(numbers.values) > np.finfo(np.float32).max)
    if len(huge):
        raise table.refuse(
            name, huge[0], "is infinite or too large for float32. Correct or empty the cell."
        )
    return numbers.values


def _mostly_numbers(cells: np.ndarray, numbers: Numbers) -> bool:
    """Whether most cells, or most distinct values, are numbers.

    Counting distinct values keeps a much repeated 'unknown' from hiding a column of numbers.
    """
    values = numbers.values[~np.isnan(numbers.values)]
    if not numbers.strays.any():
        return bool(len(values)) or is_numeric(cells)
    if numbers.unit and len(np.unique(values)) == 1:
        return False  # '4wd' beside 'fwd' is a name
    words = set(map(str, cells[numbers.strays].tolist()))
    return len(values) >= numbers.strays.sum() or len(np.unique(values)) > len(words)
