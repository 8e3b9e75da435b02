"""Data that is stored as a table: the target, the inputs, and their split."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.data import disk
from gridtrain.data.arrays import gather, split_notes
from gridtrain.data.dataset import Dataset
from gridtrain.data.encoding import Encoder
from gridtrain.data.phrases import listed, quoted
from gridtrain.data.splitting import Rows, Splitting
from gridtrain.data.tables.columns import (
    Column,
    NumberColumn,
    is_id,
    read_categories,
    read_column,
)
from gridtrain.data.tables.dialect import Dialect
from gridtrain.data.tables.features import encode, fit_features
from gridtrain.data.tables.numerals import find_marks, parse_number
from gridtrain.data.tables.reading import read_table
from gridtrain.data.tables.table import Table
from gridtrain.data.tables.target_columns import read_targets
from gridtrain.data.targets import Targets
from gridtrain.errors import InputError

_USUAL_TARGETS = ("target", "label", "class", "y")


@dataclass(frozen=True)
class TableOptions:
    """What the user said about a table."""

    target: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    decimal: str | None = None
    day_first: bool | None = None
    dialect: Dialect = Dialect()  # noqa: RUF009 (it is frozen)

    def changed(self) -> dict[str, Any]:
        """The keys that are not at their defaults, with their values."""
        given, usual = (vars(each) | vars(each.dialect) for each in (self, TableOptions()))
        return {
            key: ",".join(value) if isinstance(value, tuple) else value
            for key, value in given.items()
            if value != usual[key] and key != "dialect"
        }


@dataclass(frozen=True, eq=False)
class _Parsed:
    """A table after the work that does not depend on the split, which folds and seeds share."""

    columns: list[Column]
    rows: int
    kept: np.ndarray
    """The rows that have a target."""
    counts: list[int]
    """How many of those came from the training, validation and test files."""
    targets: Targets
    encoder: Encoder
    notes: list[str]


def load_table(
    paths: dict[str, Path], splitting: Splitting, task: str, options: TableOptions
) -> Dataset:
    """The Dataset in `paths["train"]`, with any other split from the path under its name."""
    source = paths["train"].name
    parsed = _parse(tuple((split, disk.Stamp.of(p)) for split, p in paths.items()), task, options)
    targets, (count, val_count, test_count) = parsed.targets, parsed.counts
    rows = splitting.rows(count, targets.strata, val_count=val_count, test_count=test_count)
    features, notes = fit_features(parsed.columns, parsed.kept[rows.train], parsed.kept)
    notes = parsed.notes + notes
    if not features:
        raise InputError(" ".join([f"{source} has no column left to learn from.", *notes]))
    x = encode(features, parsed.rows)[parsed.kept]
    encoder = replace(parsed.encoder, features=tuple(features))
    notes += split_notes(rows, targets, splitting, val_count)
    return gather(x, targets, rows, splitting, source, notes, encoder)


@functools.lru_cache(maxsize=2)
def _parse(files: tuple[tuple[str, disk.Stamp], ...], task: str, options: TableOptions) -> _Parsed:
    expected = options.target or _USUAL_TARGETS
    first, *others = (read_table(stamp.path, options.dialect, expected) for _, stamp in files)
    target = _find_target(first, options)
    dropped = _named(first, "drop", options.drop)
    categorical = _named(first, "categorical", options.categorical)
    dropped_targets = [name for name in target if name in dropped]
    if dropped_targets:
        raise InputError(f"data.drop={dropped_targets[0]}: that column is the target.")
    inputs = [name for name in first.columns if name not in (*target, *dropped)]
    ids = [name for name in inputs if name not in categorical and is_id(first, name, len(first))]
    inputs = [name for name in inputs if name not in ids]

    table = first
    for other in others:
        table = table.followed_by(other, inputs + target)
    notes = list(table.notes)
    if not options.target:
        notes.append(f"Took {quoted(target[0])} as the target (data.target).")
    if ids:
        notes.append(f"Left out {listed(ids)}: an id, different in every row.")

    guessed = [name for name in inputs + target if name not in categorical]
    marks = (
        dict.fromkeys(guessed, options.decimal) if options.decimal else find_marks(table, guessed)
    )
    columns = [
        read_categories(name, table.columns[name], forced=True)
        if name in categorical
        else read_column(table, name, marks[name], options.day_first)
        for name in inputs
    ]
    numeric = [column.name for column in columns if isinstance(column, NumberColumn)]
    if any(marks[name] == "," for name in numeric):
        commas = listed(name for name in numeric + target if marks.get(name) == ",")
        notes.append(f"Took the comma as the decimal mark of {commas} (data.decimal).")
    forced = [name for name in target if name in categorical]
    if forced and task == "regression":
        raise InputError(f"data.categorical={forced[0]}: a regression target is not categories.")
    if forced:
        task = "classification"
    targets, kept = read_targets(table, target, task, marks, verbatim=bool(forced))

    counts = dict.fromkeys(Rows._fields, 0)
    for index, (split, stamp) in enumerate(files):
        counts[split] = int((table.origins[kept, 0] == index).sum())
        if not counts[split]:
            raise InputError(f"{stamp.path.name} has no row with a value for {listed(target)}.")
    # A file to predict on may be written otherwise, so only what cannot be detected is kept.
    separator = options.dialect.separator if options.dialect.separator not in (",", ";") else None
    dialect = replace(options.dialect, separator=separator)
    encoder = Encoder(targets.labels, (), tuple(first.columns), tuple(target), dialect)
    return _Parsed(columns, len(table), kept, list(counts.values()), targets, encoder, notes)


def _named(table: Table, key: str, names: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(table.require(name, f"data.{key}={name}") for name in names))


def _find_target(table: Table, options: TableOptions) -> list[str]:
    names = list(table.columns)
    if len(names) == 1:
        raise InputError(
            f"{table.source} has only one column, {quoted(names[0])}. If its cells are not "
            "separated by commas, semicolons or tabs, say how, as in data.separator=space."
        )
    found = [table.find(name) for name in options.target or _USUAL_TARGETS]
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
