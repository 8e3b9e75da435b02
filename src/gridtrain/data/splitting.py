"""Which rows train, validate and test, and which training labels are redrawn.

Every draw comes from `np.random.RandomState`, whose stream NumPy has frozen, so a seed gives the
same split on every version.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid import rules

DEFAULT_TRAIN_FRACTION = 0.8
MAX_FOLDS = 1000


class Rows(NamedTuple):
    """Row indices by split. A split that was not asked for is empty."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


@dataclass
class Splitting:
    """The settings that every data set takes, checked on construction."""

    train_fraction: float = DEFAULT_TRAIN_FRACTION
    label_noise: float = 0.0
    seed: int = 0
    test_fraction: float = 0.0
    folds: int | None = None
    fold: int = 0

    def __post_init__(self) -> None:
        self.train_fraction = _share("data.train_fraction", self.train_fraction, positive=True)
        self.label_noise = _share("data.label_noise", self.label_noise)
        self.test_fraction = _share("data.test_fraction", self.test_fraction)
        self.seed = rules.whole(0)("data.seed", self.seed)
        self.fold = rules.whole(0)("data.fold", self.fold)
        if self.test_fraction == 1:
            raise rules.refuse("data.test_fraction", 1, "this leaves no rows to train on")
        if self.folds is None:
            if self.fold:
                raise rules.refuse("data.fold", self.fold, "set data.folds too, such as 5")
            return
        self.folds = folds = rules.whole(2, MAX_FOLDS)("data.folds", self.folds)
        if self.fold >= folds:
            raise rules.refuse("data.fold", self.fold, f"the folds are numbered 0 to {folds - 1}")
        if self.train_fraction != DEFAULT_TRAIN_FRACTION:
            raise rules.refuse(
                "data.train_fraction",
                self.train_fraction,
                f"data.folds={folds} already sets the share of training rows. Use one of the two",
            )

    def rows(
        self,
        count: int,
        strata: np.ndarray | None = None,
        *,
        val_count: int = 0,
        test_count: int = 0,
    ) -> Rows:
        """Split `count` rows, keeping the proportions of the classes in `strata`.

        Data that comes with its own validation and test rows gives their counts. They are
        numbered on from `count`, in that order.
        """
        self._check_against_given(val_count, test_count)
        val = np.arange(count, count + val_count)
        test = np.arange(count + val_count, count + val_count + test_count)
        if val_count and not (self.folds or self.test_fraction):
            return Rows(np.arange(count), val, test)

        rest = np.random.RandomState(self.seed).permutation(count)
        if self.test_fraction:
            # Taken first, so the test rows stay the same across folds and training fractions.
            rest, test = _cut(rest, strata, 1 - self.test_fraction)
            _require_rows(rest, "data.test_fraction", self.test_fraction, count)
        if self.folds:
            if len(rest) < self.folds:
                raise rules.refuse("data.folds", self.folds, f"there are only {len(rest)} rows")
            held_out = _deal(rest, strata, self.folds) == self.fold
            return Rows(rest[~held_out], rest[held_out], val if val_count else test)
        if not val_count:
            rest, val = _cut(rest, strata, self.train_fraction)
            _require_rows(rest, "data.train_fraction", self.train_fraction, count)
        return Rows(rest, val, test)

    def with_noise(self, labels: np.ndarray, classes: int | None) -> np.ndarray:
        """Redraw a share of the training labels uniformly over all classes, the old one too."""
        if not self.label_noise:
            return labels
        if classes is None:
            raise rules.refuse(
                "data.label_noise", self.label_noise, "the targets are not classes. Leave it out"
            )
        # All are drawn and a prefix is used, so more noise only adds to the labels of less.
        random = np.random.RandomState([self.seed, 1])
        order = random.permutation(labels.size)
        drawn = random.randint(classes, size=labels.size, dtype=np.int32)
        redrawn = _portion(self.label_noise, labels.size)
        noisy = labels.copy()
        noisy.flat[order[:redrawn]] = drawn[:redrawn]
        return noisy

    def _check_against_given(self, val_count: int, test_count: int) -> None:
        """Refuse a setting that would change nothing: as an axis, it would train copies."""
        if test_count and self.test_fraction:
            raise rules.refuse(
                "data.test_fraction", self.test_fraction, "this data has its own test set"
            )
        if val_count and self.train_fraction not in (DEFAULT_TRAIN_FRACTION, 1):
            raise rules.refuse(
                "data.train_fraction",
                self.train_fraction,
                "this data has its own validation set, so all its training rows are used",
            )
        if val_count and self.folds and (test_count or self.test_fraction):
            raise InputError(
                f"data.folds={self.folds}: with folds, the data's own validation set becomes the "
                "test set, and there is a test set already. Leave out one of the three."
            )


def _share(key: str, value: float, *, positive: bool = False) -> float:
    share = rules.number(0, "a share of the rows", positive=positive)(key, value)
    if share > 1:
        raise rules.refuse(key, value, "a share of the rows cannot be above 1. For 20%, write 0.2")
    return share


def _portion(share: float, count: int) -> int:
    return math.floor(share * count + 1e-6)  # 0.29 * 100 is 28.999999999999996


def _require_rows(train: np.ndarray, key: str, value: float, count: int) -> None:
    if not len(train):
        raise rules.refuse(key, value, f"this leaves none of the {count:,} rows to train on")


def _cut(rows: np.ndarray, strata: np.ndarray | None, share: float) -> list[np.ndarray]:
    """The first `share` of shuffled rows, and the others."""
    if strata is not None:
        # Spread each class evenly over 0..1, so that any prefix has the classes in proportion.
        labels = strata[rows]
        sizes = np.bincount(labels)
        rank = np.empty(len(rows))
        rank[np.argsort(labels, kind="stable")] = np.arange(len(rows))
        rank -= (np.cumsum(sizes) - sizes)[labels]
        # One row of each class goes first, so that even the rarest is trained on.
        position = np.where(rank == 0, 0, (rank + 0.5) / sizes[labels])
        rows = rows[np.argsort(position, kind="stable")]
    return np.split(rows, [_portion(share, len(rows))])


def _deal(rows: np.ndarray, strata: np.ndarray | None, folds: int) -> np.ndarray:
    """The fold of each shuffled row, dealt in turn, one class after another."""
    order = np.arange(len(rows)) if strata is None else np.argsort(strata[rows], kind="stable")
    fold = np.empty(len(rows), int)
    fold[order] = np.arange(len(rows)) % folds
    return fold
