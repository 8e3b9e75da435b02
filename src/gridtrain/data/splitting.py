"""Which rows train, validate and test, and which training labels are redrawn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gridtrain.data.dividers import AtRandom, ByGroup, BySplitter, ByTime, Divider, portion
from gridtrain.errors import InputError
from gridtrain.grid import rules

DEFAULT_TRAIN_FRACTION = 0.8
MAX_FOLDS = 1000


class Rows(NamedTuple):
    """Row indices by split. A split that was not asked for is empty."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    how: str = ""
    """See `Divider.how`."""
    overlap: float | None = None
    """See `Dataset.overlap`."""


class Scheme(NamedTuple):
    """What the task and the run ask of a split, beside the `data.*` keys."""

    cv: Any = None
    groups: Any = None
    refit: bool = False
    """Whether the validation rows are trained on too."""


class Related(NamedTuple):
    """What tells the rows that must stay together or in order. An array has a value for each."""

    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    inputs: Any = None
    """The inputs and targets as the user gave them, for their own splitter."""
    targets: Any = None


USUAL, UNRELATED = Scheme(), Related()


@dataclass
class Splitting:
    """The settings that every data set takes, checked on construction."""

    train_fraction: float = DEFAULT_TRAIN_FRACTION
    label_noise: float = 0.0
    seed: int = 0
    test_fraction: float = 0.0
    folds: int | None = None
    fold: int = 0
    scheme: Scheme = USUAL

    def __post_init__(self) -> None:
        self.train_fraction = _share("data.train_fraction", self.train_fraction, positive=True)
        self.label_noise = _share("data.label_noise", self.label_noise)
        self.test_fraction = _share("data.test_fraction", self.test_fraction)
        self.seed = rules.whole(0)("data.seed", self.seed)
        self.fold = rules.whole(0)("data.fold", self.fold)
        if self.test_fraction == 1:
            raise rules.refuse("data.test_fraction", 1, "this leaves no rows to train on")
        if self.scheme.cv is not None:
            self._check_against_cv()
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
        related: Related = UNRELATED,
    ) -> Rows:
        """Split `count` rows, keeping the proportions of the classes in `strata`.

        Data that comes with its own validation and test rows gives their counts. They are
        numbered on from `count`, in that order.
        """
        self._check_against_given(val_count, test_count)
        divider = self._divider(count, strata, related)
        val = np.arange(count, count + val_count)
        test = np.arange(count + val_count, count + val_count + test_count)
        is_covered = related.groups is not None or related.times is not None
        for held_out, name in ((val, "the validation data"), (test, "the test data")):
            if len(held_out) and is_covered:
                divider.check_apart(np.arange(held_out[0]), held_out, name)

        has_folds = bool(self.folds) or self.scheme.cv is not None
        if val_count and has_folds:
            val, test = test, val
        rest = np.arange(count) if len(val) and not self.test_fraction else divider.order(count)
        if self.test_fraction:
            # Taken first, so the test rows stay the same across folds and training fractions.
            rest, test = divider.cut(rest, 1 - self.test_fraction)
            _require_rows(rest, "data.test_fraction", self.test_fraction, count)
        if self.scheme.refit:
            return Rows(np.concatenate([rest, val]), val[:0], test, divider.how)
        if self.folds:
            rest, val = divider.fold(rest, self.folds, self.fold)
        elif not len(val):
            rest, val = divider.cut(rest, self.train_fraction)
            _require_rows(rest, "data.train_fraction", self.train_fraction, count)
        overlap = None if divider.has_equal_folds else len(val) / len(rest)
        return Rows(rest, val, test, divider.how, overlap)

    def _divider(self, count: int, strata: np.ndarray | None, related: Related) -> Divider:
        groups, cv = related.groups, self.scheme.cv
        if self.scheme.groups is not None and groups is None:
            groups = self.given_groups(count)
        if cv is not None:
            if related.times is not None:
                raise InputError("data.time and the task's cv both divide the rows. Keep one.")
            inputs = np.zeros((count, 1)) if related.inputs is None else related.inputs
            targets = strata if related.targets is None else related.targets
            own = [None if each is None else each[:count] for each in (inputs, targets, groups)]
            return BySplitter(cv, (own[0], own[1], own[2]), groups, self.seed)
        by_group = None if groups is None else ByGroup(groups, strata, self.seed)
        if related.times is not None:
            return ByTime(related.times, by_group)
        return by_group or AtRandom(strata, self.seed)

    def given_groups(self, count: int) -> np.ndarray:
        """The task's `groups`, checked against this many rows."""
        groups = np.asarray(self.scheme.groups)
        if groups.shape != (count,):
            raise InputError(
                f"groups has the shape {groups.shape}, and needs one value for each of the "
                f"{count:,} training rows. For a table, it can also be the name of a column."
            )
        texts = groups.astype(str)
        missing = np.flatnonzero(np.isin(texts, ("nan", "None", "<NA>", "NaT")))
        if len(missing):
            raise InputError(f"groups[{missing[0]}] is {texts[missing[0]]}. Give each row a group.")
        return groups if groups.dtype.kind in "biuf" else np.array(groups.tolist())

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
        redrawn = portion(self.label_noise, labels.size)
        noisy = labels.copy()
        noisy.flat[order[:redrawn]] = drawn[:redrawn]
        return noisy

    def _check_against_cv(self) -> None:
        if self.test_fraction:
            raise rules.refuse(
                "data.test_fraction",
                self.test_fraction,
                "only cv knows which rows belong together. Give the task test=(inputs, targets)",
            )
        if self.train_fraction != DEFAULT_TRAIN_FRACTION:
            raise rules.refuse(
                "data.train_fraction", self.train_fraction, "cv chooses the rows. Leave it out"
            )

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
        has_folds = self.folds or self.scheme.cv is not None
        if val_count and has_folds and (test_count or self.test_fraction):
            raise InputError(
                f"data.folds={self.folds or 1}: with folds, the data's own validation set becomes "
                "the test set, and there is a test set already. Leave out one of the three."
            )


def _share(key: str, value: float, *, positive: bool = False) -> float:
    share = rules.number(0, "a share of the rows", positive=positive)(key, value)
    if share > 1:
        raise rules.refuse(key, value, "a share of the rows cannot be above 1. For 20%, write 0.2")
    return share


def _require_rows(train: np.ndarray, key: str, value: float, count: int) -> None:
    if not len(train):
        raise rules.refuse(key, value, f"this leaves none of the {count:,} rows to train on")
