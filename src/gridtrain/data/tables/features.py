"""How each column becomes model inputs, as learnt from the training rows alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gridtrain.data.phrases import counted, listed, quoted
from gridtrain.data.tables.columns import CategoryColumn, Column, NumberColumn
from gridtrain.errors import InputError
from gridtrain.grid.rules import format_size

MAX_CATEGORIES = 100
MAX_FORCED_CATEGORIES = 1000
MAX_INPUT_BYTES = 8 * 10**9


@dataclass(frozen=True)
class Scaled:
    """A number or a date, filled and standardised. The last three fields are how it is written."""

    name: str
    fill: float
    mean: float
    scale: float
    decimal: str = "."
    unit: str = ""
    day_first: bool | None = None
    width: ClassVar[int] = 1

    def encode(self, column: Column) -> np.ndarray:
        assert isinstance(column, NumberColumn)
        values = np.where(np.isnan(column.values), self.fill, column.values)
        return ((values - self.mean) / self.scale)[:, None]


@dataclass(frozen=True)
class OneHot:
    """An input for each category. Any other value is all zeros."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)

    def places(self, column: CategoryColumn) -> np.ndarray:
        """Each row's index among the categories, or -1."""
        index = {key: place for place, key in enumerate(self.categories)}
        # pandas reads 'None' as missing, so a frame has '' where the file had that word.
        index.setdefault("", index.get("none", -1))
        return np.array([index.get(key, -1) for key in column.keys], int)[column.codes]

    def encode(self, column: Column) -> np.ndarray:
        assert isinstance(column, CategoryColumn)
        return self.places(column)[:, None] == np.arange(self.width)


Feature = Scaled | OneHot


def fit_features(
    columns: Sequence[Column], train: np.ndarray, used: np.ndarray
) -> tuple[dict[Feature, Column], list[str]]:
    """A feature for each column that can teach something, and the notes that say what was done.

    `train` indexes the rows to learn from, and `used` the rows of all splits.
    """
    features: dict[Feature, Column] = {}
    left_out: dict[str, list[str]] = defaultdict(list)
    details = []
    for column in columns:
        if isinstance(column, NumberColumn):
            fitted = _fit_numbers(column, train)
        else:
            fitted = _fit_categories(column, train)
        if isinstance(fitted, str):
            left_out[fitted].append(column.name)
            continue
        features[fitted] = column
        if isinstance(fitted, OneHot) and isinstance(column, CategoryColumn):
            details += column.notes() + _unknown_notes(fitted, column, train, used)
    notes = [f"Left out {listed(names)}: {why}." for why, names in left_out.items()]
    return features, notes + _summary(features, used) + details


_CONSTANT = "the same in every training row"
_FREE_TEXT = "text that seldom repeats (data.categorical keeps it)"


def _fit_numbers(column: NumberColumn, train: np.ndarray) -> Feature | str:
    """The feature, or the reason that there is none."""
    values = column.values[train]
    known = values[~np.isnan(values)]
    if not len(known):
        return "empty in every training row"
    fill = float(np.median(known))
    if known.min() == known.max():
        if len(known) == len(values) or not fill:
            return _CONSTANT
        fill = 0.0  # a flag, written as 1 or left empty
    values = np.where(np.isnan(values), fill, values)
    mean, scale = float(values.mean()), float(values.std())
    return Scaled(
        column.name, fill, mean, scale or 1, column.decimal, column.unit, column.day_first
    )


def _fit_categories(column: CategoryColumn, train: np.ndarray) -> Feature | str:
    counts = np.bincount(column.codes[train], minlength=len(column.keys))
    seen = np.flatnonzero(counts)
    if len(seen) == 1:
        return _CONSTANT if column.keys[seen[0]] else "empty in every training row"
    written = counts[[code for code in seen if column.keys[code]]]
    seldom_repeats = 2 * len(written) > written.sum() and len(written) > 20
    if not column.forced and (seldom_repeats or len(written) == written.sum() >= 8):
        return _FREE_TEXT
    most = MAX_FORCED_CATEGORIES if column.forced else MAX_CATEGORIES
    kept = np.sort(seen[np.argsort(-counts[seen], kind="stable")[:most]])
    return OneHot(column.name, tuple(column.keys[code] for code in kept))


def _summary(features: dict[Feature, Column], used: np.ndarray) -> list[str]:
    scaled = [feature for feature in features if isinstance(feature, Scaled)]
    notes = []
    dates = [each.name for each in scaled if each.day_first is not None]
    if dates:
        notes.append(f"Read {listed(dates)} as dates, counted in days.")
    with_units = [each.name for each in scaled if each.unit]
    if with_units:
        notes.append(f"Read {listed(with_units)} as numbers, without the unit or sign beside them.")
    if scaled:
        names = [each.name for each in scaled]
        notes.append(f"Scaled {listed(names)} to mean 0 and spread 1 in the training rows.")

    gaps: dict[bool, dict[str, int]] = defaultdict(dict)
    for feature, column in features.items():
        if not (isinstance(feature, Scaled) and isinstance(column, NumberColumn)):
            continue
        count = int(np.isnan(column.values[used]).sum())
        if count:
            gaps[feature.fill == 0][feature.name] = count
    for is_zero, counts in gaps.items():
        cells = counted(sum(counts.values()), "empty cell")
        fill = "0" if is_zero else "the median of the training rows"
        notes.append(f"Filled {cells} in {listed(counts)} with {fill}.")

    one_hot = [feature for feature in features if isinstance(feature, OneHot)]
    if one_hot:
        inputs = counted(sum(each.width for each in one_hot), "input")
        note = f"One-hot encoded {listed(each.name for each in one_hot)} as {inputs}."
        if any("" in each.categories for each in one_hot):
            note += " An empty cell is a category too."
        notes.append(note)
    return notes


def _unknown_notes(
    feature: OneHot, column: CategoryColumn, train: np.ndarray, used: np.ndarray
) -> list[str]:
    unknown = feature.places(column) < 0
    if not unknown[used].any():
        return []
    if unknown[train].any():
        which = f"outside the {feature.width:,} commonest"
    else:
        which = "that no training row has"
    values = [column.spellings[code][0] for code in np.unique(column.codes[used][unknown[used]])]
    return [
        f"In {quoted(column.name)}, values {which} are all zeros: {listed(values, 3)}, "
        f"in {counted(int(unknown[used].sum()), 'row')}."
    ]


def encode(features: dict[Feature, Column], rows: int) -> np.ndarray:
    """The model's inputs for every row of the columns."""
    width = sum(feature.width for feature in features)
    size = 4 * rows * width
    if size > MAX_INPUT_BYTES:
        widest = sorted(features, key=lambda feature: -feature.width)
        raise InputError(
            f"{counted(rows, 'row')} of {counted(width, 'input')} take {format_size(size)}, but "
            f"the limit is {format_size(MAX_INPUT_BYTES)}. Use fewer rows, or data.drop some of "
            f"the widest columns: {listed(feature.name for feature in widest[:3])}."
        )
    inputs = np.empty((rows, width), np.float32)
    start = 0
    for feature, column in features.items():
        inputs[:, start : start + feature.width] = feature.encode(column)
        start += feature.width
    return inputs
