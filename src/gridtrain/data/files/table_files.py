"""Data that is a table, in files or in DataFrames: the target, the inputs, and their split."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.data import disk
from gridtrain.data.arrays import gather, split_notes
from gridtrain.data.dataset import Dataset
from gridtrain.data.encoding import Encoder
from gridtrain.data.frames import is_frame
from gridtrain.data.phrases import listed
from gridtrain.data.splitting import Related, Splitting
from gridtrain.data.tables.columns import Column, NumberColumn, read_categories, read_column
from gridtrain.data.tables.features import encode, fit_features
from gridtrain.data.tables.numerals import find_marks
from gridtrain.data.tables.options import TableOptions
from gridtrain.data.tables.reading import read_table
from gridtrain.data.tables.roles import USUAL_TARGETS, Roles
from gridtrain.data.tables.table import Table, from_columns
from gridtrain.data.tables.target_columns import read_targets
from gridtrain.data.targets import Targets
from gridtrain.errors import InputError


@dataclass(frozen=True, eq=False)
class _Parsed:
    """A table after the work that does not depend on the split, which folds and seeds share."""

    source: str
    columns: list[Column]
    rows: int
    kept: np.ndarray
    """The rows that have a target."""
    counts: list[int]
    """How many of those came from the training, validation and test tables."""
    targets: Targets
    related: Related
    encoder: Encoder
    notes: list[str]


def load_table(
    paths: dict[str, Path], splitting: Splitting, task: str, options: TableOptions
) -> Dataset:
    """The Dataset in `paths["train"]`, with any other split from the path under its name."""
    files = tuple((split, disk.Stamp.of(path)) for split, path in paths.items())
    return _split(_parse_files(files, task, _with_groups(options, splitting)), splitting)


def load_frames(
    pairs: Mapping[str, tuple[Any, Any]], splitting: Splitting, task: str, options: TableOptions
) -> Dataset:
    """As `load_table`, from a DataFrame for each split. Its targets are beside it, or None."""
    frame, targets = pairs["train"]
    options = _with_groups(options, splitting, frame)
    if targets is not None:
        if options.target:
            raise InputError("data.target: the targets are given beside the DataFrame. Drop it.")
        options = replace(options, target=tuple(_target_columns(targets)))
    tables = {split: _as_table(split, *pair, options.target) for split, pair in pairs.items()}
    parsed = _parse(tables, task, options)
    if len(parsed.kept) == parsed.rows:
        parsed = replace(parsed, related=parsed.related._replace(inputs=frame))
    return _split(parsed, splitting)


def _target_columns(targets: Any) -> dict[str, Any]:
    if is_frame(targets):
        return {str(name): targets[name] for name in targets.columns}
    if np.ndim(targets) == 1:
        return {str(getattr(targets, "name", None) or "target"): targets}
    return {f"target {at + 1}": column for at, column in enumerate(np.asarray(targets).T)}


def _as_table(split: str, frame: Any, targets: Any, names: tuple[str, ...]) -> Table:
    source = "the DataFrame" if split == "train" else f"the {split} DataFrame"
    if not is_frame(frame):
        raise InputError(f"the training inputs are a DataFrame, so those of {split} must be too.")
    columns = {str(name): frame[name] for name in frame.columns}
    if targets is not None:
        if columns.keys() & names:
            raise InputError(
                f"{source} has a column {min(columns.keys() & names)!r}, which is the target's "
                "name too. Drop it from the inputs, or rename one of them."
            )
        columns |= zip(names, _target_columns(targets).values(), strict=False)
    return from_columns(columns, source)


def _with_groups(options: TableOptions, splitting: Splitting, frame: Any = None) -> TableOptions:
    """The options with the task's `groups` as `data.group`, if that is one of the columns."""
    groups = splitting.scheme.groups
    if groups is not None and options.group:
        raise InputError(f"data.group={options.group}: the task has groups too. Keep one of them.")
    name = getattr(groups, "name", None)
    if frame is not None and name in [*frame.columns] and np.array_equal(groups, frame[name]):
        groups = str(name)
    return replace(options, group=groups) if isinstance(groups, str) else options


def _split(parsed: _Parsed, splitting: Splitting) -> Dataset:
    targets, (count, val_count, test_count) = parsed.targets, parsed.counts
    scheme = splitting.scheme
    counts_rows = scheme.cv is not None and not hasattr(scheme.cv, "split")
    counts_rows |= scheme.groups is not None and parsed.related.groups is None
    if counts_rows and len(parsed.kept) < parsed.rows:
        raise InputError(
            f"{parsed.source} has rows without a target, which are left out, so cv and groups "
            "would no longer fit the rows. Remove those rows first."
        )
    rows = splitting.rows(
        count, targets.strata, val_count=val_count, test_count=test_count, related=parsed.related
    )
    features, notes = fit_features(parsed.columns, parsed.kept[rows.train], parsed.kept)
    notes = parsed.notes + notes
    if not features:
        raise InputError(" ".join([f"{parsed.source} has no column left to learn from.", *notes]))
    x = encode(features, parsed.rows)[parsed.kept]
    encoder = replace(parsed.encoder, features=tuple(features))
    notes += split_notes(rows, targets, splitting, val_count)
    return gather(x, targets, rows, splitting, parsed.source, notes, encoder)


@functools.lru_cache(maxsize=2)
def _parse_files(
    files: tuple[tuple[str, disk.Stamp], ...], task: str, options: TableOptions
) -> _Parsed:
    expected = options.target or USUAL_TARGETS
    tables = {split: read_table(stamp.path, options.dialect, expected) for split, stamp in files}
    return _parse(tables, task, options)


def _parse(tables: Mapping[str, Table], task: str, options: TableOptions) -> _Parsed:
    first, *others = tables.values()
    table, roles = first, Roles(first, options)
    for other in others:
        table = table.followed_by(other, roles.read)
    target, notes = roles.target, [*table.notes, *roles.notes()]

    guessed = [name for name in roles.inputs + target if name not in roles.categorical]
    guessed = list(dict.fromkeys([*guessed, *roles.time]))
    marks = (
        dict.fromkeys(guessed, options.decimal) if options.decimal else find_marks(table, guessed)
    )
    columns = [
        read_categories(name, table.columns[name], forced=True)
        if name in roles.categorical
        else read_column(table, name, marks[name], options.day_first)
        for name in roles.inputs
    ]
    columns, left_out = roles.without_row_numbers(columns, len(first))
    notes += left_out
    numeric = [column.name for column in columns if isinstance(column, NumberColumn)]
    if any(marks[name] == "," for name in numeric):
        commas = listed(name for name in numeric + target if marks.get(name) == ",")
        notes.append(f"Took the comma as the decimal mark of {commas} (data.decimal).")
    forced = [name for name in target if name in roles.categorical]
    if forced and task == "regression":
        raise InputError(f"data.categorical={forced[0]}: a regression target is not categories.")
    if forced:
        task = "classification"
    targets, kept = read_targets(table, target, task, marks, verbatim=bool(forced))
    own_rows = kept[kept < len(first)]
    classes = None if targets.strata is None else targets.strata[: len(own_rows)]
    roles.check_no_ids(columns, own_rows, classes)
    related = Related(
        roles.groups(table, kept), roles.times(table, kept, marks), None, targets.values
    )

    counts = dict.fromkeys(("train", "val", "test"), 0)
    for index, (split, own) in enumerate(tables.items()):
        counts[split] = int((table.origins[kept, 0] == index).sum())
        if not counts[split]:
            raise InputError(f"{own.source} has no row with a value for {listed(target)}.")
    # A file to predict on may be written otherwise, so only what cannot be detected is kept.
    separator = options.dialect.separator if options.dialect.separator not in (",", ";") else None
    dialect = replace(options.dialect, separator=separator)
    encoder = Encoder(targets.labels, (), tuple(first.columns), tuple(target), dialect)
    sizes = list(counts.values())
    return _Parsed(first.source, columns, len(table), kept, sizes, targets, related, encoder, notes)
