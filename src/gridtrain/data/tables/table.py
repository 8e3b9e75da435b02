"""Named columns of cells that remember which row of which file they came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridtrain.data.phrases import listed, quoted
from gridtrain.data.tables.cells import name_key
from gridtrain.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of one length. Each is numbers, or text with '' in its empty cells."""

    columns: dict[str, np.ndarray]
    sources: tuple[str, ...]
    origins: np.ndarray
    """For each row, the index of its source and its row number there."""
    separator: str | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def source(self) -> str:
        return self.sources[0]

    def find(self, name: object) -> str | None:
        """The column with this name, or else the only one that differs in case or spaces."""
        if str(name) in self.columns:
            return str(name)
        key = name_key(name)
        matches = [column for column in self.columns if name_key(column) == key]
        return matches[0] if len(matches) == 1 else None

    def require(self, name: object, context: str) -> str:
        """The column that `name` means. If there is none, an error that begins with `context`."""
        found = self.find(name)
        if found is not None:
            return found
        hint = suggest(str(name), self.columns, f"Its columns are {listed(self.columns, 20)}.")
        raise InputError(f"{context}: {self.source} has no column {quoted(name)}. {hint}")

    def refuse(self, name: str, index: int, rule: str) -> InputError:
        """The error for one cell."""
        source, row = self.origins[index]
        return InputError(
            f"{self.sources[source]}, row {row}, column {quoted(name)}: "
            f"{quoted(self.columns[name][index])} {rule}"
        )

    def followed_by(self, other: Table, names: Sequence[str]) -> Table:
        """The named columns of this table, with the rows of `other` below."""
        columns = {}
        for name in names:
            above = self.columns[name]
            below = other.columns[other.require(name, f"{self.source} has more columns")]
            if is_numeric(above) != is_numeric(below) or object in (above.dtype, below.dtype):
                above, below = above.astype(object), below.astype(object)
            columns[name] = np.concatenate([above, below])
        origins = np.concatenate([self.origins, other.origins + np.array([len(self.sources), 0])])
        sources, notes = self.sources + other.sources, self.notes + other.notes
        return Table(columns, sources, origins, self.separator, notes)


def is_numeric(cells: np.ndarray) -> bool:
    """Whether a column holds numbers already, with nothing to parse."""
    return cells.dtype.kind in "iuf"


def numbered(rows: Sequence[int]) -> np.ndarray:
    """The `origins` of a table from one source."""
    return np.column_stack([np.zeros(len(rows), int), np.asarray(rows, int)])


def from_columns(columns: Mapping[Any, Any], source: str) -> Table:
    """A table from arrays, lists, pandas or Arrow columns, or the single values of one row."""
    cells = {str(name): _cells(column) for name, column in columns.items()}
    shapes = {column.shape for column in cells.values()}
    shape = shapes.pop() if len(shapes) == 1 else ()
    if len(shape) != 1:
        raise InputError(f"{source} must have columns of one length, with one value in a cell.")
    return Table(cells, (source,), numbered(range(1, shape[0] + 1)))


def _cells(column: Any) -> np.ndarray:
    if str(getattr(column, "dtype", "")).startswith("period"):
        column = column.array.to_timestamp()
    # NumPy would turn the numbers in a mixed list into text.
    cells = np.atleast_1d(np.asarray(column, None if hasattr(column, "__array__") else object))
    if is_numeric(cells):
        return cells
    if cells.dtype.kind == "M":
        cells = np.datetime_as_string(cells)
    elif cells.dtype.kind == "m":
        return cells / np.timedelta64(1, "s")
    cells = cells.astype(object)
    cells[np.vectorize(lambda cell: cell is None, otypes=[bool])(cells)] = ""
    return cells
