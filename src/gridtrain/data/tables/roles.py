"""What each column of a table is for: the target, an input, a group, a time, or nothing."""

from collections.abc import Mapping

import numpy as np

from gridtrain.data.phrases import listed, quoted
from gridtrain.data.tables import identifiers
from gridtrain.data.tables.columns import (
    Column,
    NumberColumn,
    as_typed,
    read_categories,
    read_column,
)
from gridtrain.data.tables.numerals import parse_number
from gridtrain.data.tables.options import TableOptions
from gridtrain.data.tables.table import Table
from gridtrain.errors import InputError

USUAL_TARGETS = ("target", "label", "class", "y")


class Roles:
    """The columns of the training table by role, under the names that it has for them."""

    def __init__(self, table: Table, options: TableOptions) -> None:
        self._options = options
        self.target = _find_target(table, options)
        self.categorical = _named(table, "categorical", options.categorical)
        dropped, kept = _named(table, "drop", options.drop), _named(table, "keep", options.keep)
        group = _named(table, "group", (options.group,) if options.group else ())
        time = _named(table, "time", (options.time,) if options.time else ())
        for key, names in {"drop": dropped, "group": group, "time": time}.items():
            if {*names} & {*self.target}:
                name = min({*names} & {*self.target})
                raise InputError(f"data.{key}={name}: that column is the target.")
        self._group, self._time = next(iter(group), None), next(iter(time), None)
        self._trusted = {*self.categorical, *kept, *time}
        inputs = [name for name in table.columns if name not in (*self.target, *dropped, *group)]
        self._ids = [
            name
            for name in inputs
            if name not in self._trusted and identifiers.is_row_id(table, name)
        ]
        self.inputs = [name for name in inputs if name not in self._ids]
        self.read = list(dict.fromkeys([*self.inputs, *self.target, *group, *time]))
        """The columns that each of the files needs."""

    def notes(self) -> list[str]:
        """What was decided without the user's word."""
        notes = []
        if not self._options.target:
            notes.append(f"Took {quoted(self.target[0])} as the target (data.target).")
        if self._ids:
            notes.append(f"Left out {listed(self._ids)}: an id, different in every row.")
        return notes

    def without_row_numbers(
        self, columns: list[Column], rows: int
    ) -> tuple[list[Column], list[str]]:
        """The columns that do more than number the first `rows`, and a note on the others."""
        doubted = [column for column in columns if column.name not in self._trusted]
        names = identifiers.row_numbers(doubted, rows)
        note = f"Left out {listed(names)}: it only numbers the rows (data.keep uses it)."
        return [column for column in columns if column.name not in names], [note] if names else []

    def check_no_ids(
        self, columns: list[Column], rows: np.ndarray, classes: np.ndarray | None
    ) -> None:
        """Asks about an id that several rows share. A model would score well by recognising it."""
        for column in columns:
            is_open = column.name not in self._trusted
            if is_open and identifiers.is_repeating_id(column, rows, classes):
                name = as_typed(column.name)
                raise InputError(
                    f"the column {quoted(column.name)} looks like an id that several rows share. "
                    "If they fall into different splits, a model can score well by recognising "
                    f"them. Keep them in one split with 'data.group={name}', use the id as a "
                    f"category with 'data.categorical=[{name}]', or leave it out with "
                    f"'data.drop=[{name}]'. If it is no id, add 'data.keep=[{name}]'."
                )

    def groups(self, table: Table, rows: np.ndarray) -> np.ndarray | None:
        """The group of each of these rows: numbers if all are, or else text."""
        if self._group is None:
            return None
        column = read_categories(self._group, table.columns[self._group])
        keys = np.array(column.keys)
        _refuse_gaps(table, self._group, rows[keys[column.codes[rows]] == ""], "a group")
        if all(key.isascii() and key.isdigit() and len(key) < 19 for key in column.keys):
            keys = keys.astype(np.int64)  # which sort as they do for scikit-learn
        return keys[column.codes[rows]]

    def times(self, table: Table, rows: np.ndarray, marks: Mapping[str, str]) -> np.ndarray | None:
        """The time of each of these rows, as a number. `marks` are the decimal marks."""
        if self._time is None:
            return None
        column = read_column(table, self._time, marks[self._time], self._options.day_first)
        if not isinstance(column, NumberColumn):
            raise table.refuse(self._time, 0, "is no date and no number, which data.time needs.")
        _refuse_gaps(table, self._time, rows[np.isnan(column.values[rows])], "a time")
        return column.values[rows]

    @property
    def time(self) -> list[str]:
        """The column of times, if there is one."""
        return [self._time] if self._time else []


def _refuse_gaps(table: Table, name: str, empty: np.ndarray, needed: str) -> None:
    if len(empty):
        raise table.refuse(name, empty[0], f"is empty, and each row needs {needed}. Fill it in.")


def _named(table: Table, key: str, names: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(table.require(name, f"data.{key}={name}") for name in names))


def _find_target(table: Table, options: TableOptions) -> list[str]:
    names = list(table.columns)
    if len(names) == 1:
        raise InputError(
            f"{table.source} has only one column, {quoted(names[0])}. If its cells are not "
            "separated by commas, semicolons or tabs, say how, as in data.separator=space."
        )
    found = [table.find(name) for name in options.target or USUAL_TARGETS]
    usual = [name for name in found if name is not None]
    if not usual and options.dialect.header and _are_numbers(names):
        raise InputError(
            f"{table.source} seems to have no header: it starts with {listed(names, 3)}. Add one, "
            f"or set data.header=false and number the target from 1: data.target={len(names)}."
        )
    if options.target:
        return _named(table, "target", options.target)
    # Beside an 'x', a 'y' may be a coordinate.
    if len(usual) != 1 or (usual[0].lower() == "y" and table.find("x") and len(names) > 2):
        raise InputError(
            f"data.target is not set. Name the column of {table.source} to predict: "
            f"one of {listed(names, 20)}."
        )
    return usual


def _are_numbers(names: list[str]) -> bool:
    return 2 * sum(parse_number(name, ".") is not None for name in names) >= len(names)
