"""The ways to divide rows: at random, by group, by time, or as the user's own splitter says.

Random draws come from `np.random.RandomState`, whose stream NumPy has frozen, so a seed gives the
same split on every version. Groups and times are divided by scikit-learn.
"""

import copy
import functools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gridtrain.data.phrases import counted, quoted
from gridtrain.errors import InputError

Parts = tuple[np.ndarray, np.ndarray]
"""The indices of the rows to learn from, and of those that are held out."""

_MOST_FOLDS = 100
_MOST_STRATIFIED = 5_000
"""`StratifiedGroupKFold` takes a tenth of a millisecond for each group and fold. More groups than
this are dealt at random, which by then keeps the classes nearly in proportion too."""


def portion(share: float, count: int) -> int:
    """A share of a count, rounded down."""
    return math.floor(share * count + 1e-6)  # 0.29 * 100 is 28.999999999999996


class Divider(ABC):
    """Holds out some of the rows that it is given."""

    how = ""
    """The end of a sentence such as "5-fold cross-validation"."""
    has_equal_folds = True
    """Whether each fold holds out an equal part of the rows, and learns from all the others."""

    def order(self, count: int) -> np.ndarray:
        """All the rows, in the order that `cut` and `fold` take them in."""
        return np.arange(count)

    @abstractmethod
    def cut(self, rows: np.ndarray, share: float) -> Parts:
        """Keeps about this share of the rows to learn from."""

    @abstractmethod
    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Parts:
        """One fold of a cross-validation."""

    def check_apart(self, train: np.ndarray, held_out: np.ndarray, name: str) -> None:  # noqa: B027
        """Refuses held-out rows that the user chose, if the training rows would give them away."""


class AtRandom(Divider):
    """For independent rows. `strata` are classes to keep in proportion."""

    def __init__(self, strata: np.ndarray | None, seed: int) -> None:
        self._strata, self._seed = strata, seed

    def order(self, count: int) -> np.ndarray:
        return np.random.RandomState(self._seed).permutation(count)

    def cut(self, rows: np.ndarray, share: float) -> Parts:
        if self._strata is not None:
            # Spread each class evenly over 0..1, so that any prefix has the classes in proportion.
            labels = self._strata[rows]
            sizes = np.bincount(labels)
            rank = np.empty(len(rows))
            rank[np.argsort(labels, kind="stable")] = np.arange(len(rows))
            rank -= (np.cumsum(sizes) - sizes)[labels]
            # One row of each class goes first, so that even the rarest is trained on.
            position = np.where(rank == 0, 0, (rank + 0.5) / sizes[labels])
            rows = rows[np.argsort(position, kind="stable")]
        kept = portion(share, len(rows))
        return rows[:kept], rows[kept:]

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Parts:
        """Deals the shuffled rows in turn, one class after another."""
        _require(len(rows), "row", folds, f"data.folds={folds}")
        order = np.arange(len(rows))
        if self._strata is not None:
            order = np.argsort(self._strata[rows], kind="stable")
        is_held_out = np.empty(len(rows), bool)
        is_held_out[order] = np.arange(len(rows)) % folds == fold
        return rows[~is_held_out], rows[is_held_out]


class ByGroup(Divider):
    """Keeps each group on one side, with `StratifiedGroupKFold` or, for amounts, `GroupKFold`."""

    how = ", with each group in one part"

    def __init__(self, groups: np.ndarray, strata: np.ndarray | None, seed: int) -> None:
        self._groups, self._strata, self._seed = groups, strata, seed
        self._codes = np.unique(groups, return_inverse=True)[1].astype(np.int64)

    def cut(self, rows: np.ndarray, share: float) -> Parts:
        """Holds out whole folds, as scikit-learn has no single split by both group and class."""
        if share == 1:
            return rows, rows[:0]
        groups = len(np.unique(self._codes[rows]))
        _require(groups, "group", 2, "a split by group")
        for folds in range(2, min(groups, _MOST_FOLDS) + 1):
            held_out = min(max(round((1 - share) * folds), 1), folds - 1)
            if abs(held_out / folds - (1 - share)) <= 0.02 * min(share, 1 - share):
                break
        is_held_out = self._folds(rows, folds) < held_out
        return rows[~is_held_out], rows[is_held_out]

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Parts:
        _require(len(np.unique(self._codes[rows])), "group", folds, f"data.folds={folds}")
        is_held_out = self._folds(rows, folds) == fold
        return rows[~is_held_out], rows[is_held_out]

    def _folds(self, rows: np.ndarray, folds: int) -> np.ndarray:
        strata = b""
        are_few = len(np.unique(self._codes[rows])) <= _MOST_STRATIFIED
        if self._strata is not None and are_few and np.bincount(self._strata[rows]).max() >= folds:
            strata = self._strata[rows].astype(np.int64).tobytes()
        return _group_folds(self._codes[rows].tobytes(), strata, folds, self._seed)

    def is_among(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[rows]: which belong to a group that has one of the other rows too."""
        return np.isin(self._codes[rows], self._codes[others])

    def check_apart(self, train: np.ndarray, held_out: np.ndarray, name: str) -> None:
        shared = held_out[self.is_among(held_out, train)]
        if len(shared):
            raise InputError(
                f"the group {quoted(self._groups[shared[0]].item())} has rows to learn from, and "
                f"rows in {name} too. Keep each group on one side, as GroupKFold does."
            )


@functools.lru_cache(maxsize=4)
def _group_folds(groups: bytes, strata: bytes, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. The arrays come as bytes, so that all folds find this in the cache."""
    library = _model_selection("a split by group")
    codes, labels = np.frombuffer(groups, np.int64), np.frombuffer(strata, np.int64)
    kind = library.StratifiedGroupKFold if strata else library.GroupKFold
    splitter, found = kind(folds, shuffle=True, random_state=seed), np.zeros(len(codes), int)
    for fold, (_, held_out) in enumerate(splitter.split(codes, labels if strata else None, codes)):
        found[held_out] = fold
    return found


class ByTime(Divider):
    """Holds out the later rows. Rows of one moment stay together.

    With `groups`, a later row is left out if its group has rows to learn from.
    """

    how = ", with the later rows held out"
    has_equal_folds = False

    def __init__(self, times: np.ndarray, groups: ByGroup | None) -> None:
        self._times, self._groups = times, groups
        if groups:
            self.how = ", with the later rows of new groups held out"

    def order(self, count: int) -> np.ndarray:
        return np.argsort(self._times[:count], kind="stable")

    def cut(self, rows: np.ndarray, share: float) -> Parts:
        if share == 1:
            return rows, rows[:0]
        starts = np.unique(self._times[rows], return_index=True)[1]
        _require(len(starts), "different time", 2, "data.time")
        kept = starts[1 + abs(starts[1:] - portion(share, len(rows))).argmin()]
        return self._without_known_groups(rows[:kept], rows[kept:])

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Parts:
        moments, places = np.unique(self._times[rows], return_inverse=True)
        _require(len(moments), "different time", folds + 1, f"data.folds={folds}")
        splitter = _model_selection("data.time with data.folds").TimeSeriesSplit(folds)
        earlier, later = [*splitter.split(moments)][fold]
        return self._without_known_groups(*(rows[np.isin(places, x)] for x in (earlier, later)))

    def _without_known_groups(self, earlier: np.ndarray, later: np.ndarray) -> Parts:
        if self._groups:
            later = later[~self._groups.is_among(later, earlier)]
        if not len(later):
            raise InputError(
                "every later row belongs to a group that has earlier rows too, so none can be held "
                "out. To predict the future of known groups, keep only data.time. To predict for "
                "new groups, keep only data.group."
            )
        return earlier, later

    def check_apart(self, train: np.ndarray, held_out: np.ndarray, name: str) -> None:
        if self._times[held_out].min() <= self._times[train].max():
            raise InputError(
                f"data.time: {name} has rows that are no later than the last row to learn from. "
                "Divide the files at one moment, or leave data.time out."
            )
        if self._groups:
            self._groups.check_apart(train, held_out, name)


class BySplitter(Divider):
    """Follows a task's `cv`: a scikit-learn splitter, or pairs of indices."""

    how = ", as cv divides the rows"
    has_equal_folds = False

    def __init__(self, cv: Any, data: tuple[Any, Any, Any], groups: Any, seed: int) -> None:
        """`data` are the arguments of the splitter's `split`. `groups` may cover test rows too."""
        self._cv, self._data = copy.deepcopy(cv) if hasattr(cv, "split") else cv, data
        # Without a seed, each fold and each later command would get another split.
        if getattr(self._cv, "random_state", 0) is None:
            self._cv.random_state = seed
        self._groups = None if groups is None else ByGroup(groups, None, seed)

    def cut(self, rows: np.ndarray, share: float) -> Parts:
        return self.fold(rows, 1, 0)

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Parts:
        pairs = self._cv.split(*self._data) if hasattr(self._cv, "split") else self._cv
        count, parts = 0, None
        for count, pair in enumerate(pairs, 1):
            parts = _checked_pair(pair, len(rows), fold) if count == fold + 1 else parts
        if parts is None or count != folds:
            raise InputError(
                f"data.folds={folds}: cv gives {counted(count, 'split')}. Set data.folds={count}."
            )
        self.check_apart(*parts, f"the validation rows of cv's split {fold}")
        return parts

    def check_apart(self, train: np.ndarray, held_out: np.ndarray, name: str) -> None:
        if self._groups:
            self._groups.check_apart(train, held_out, name)


def _checked_pair(pair: Any, count: int, fold: int) -> Parts:
    rule = f"cv's split {fold} must be two lists of row numbers below {count:,}, for training and "
    try:
        train, val = (np.arange(count)[np.asarray(part)] for part in pair)
    except (IndexError, TypeError, ValueError):
        raise InputError(f"{rule}for validation.") from None
    if train.ndim != 1 or val.ndim != 1 or not len(train) or not len(val):
        raise InputError(f"{rule}for validation. Neither may be empty.")
    shared = np.intersect1d(train, val)
    if len(shared):
        raise InputError(f"{rule}for validation. Row {shared[0]} is in both.")
    return train, val


def _require(found: int, noun: str, least: int, asked: str) -> None:
    if found < least:
        raise InputError(
            f"{asked}: there {'is' if found == 1 else 'are'} only "
            f"{counted(found, noun)}, and this needs {least}."
        )


def _model_selection(purpose: str) -> Any:
    try:
        from sklearn import model_selection
    except ImportError:
        raise InputError(
            f"{purpose} needs scikit-learn: pip install 'gridtrain[sklearn]'."
        ) from None
    return model_selection
