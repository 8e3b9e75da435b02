"""Puts a run's members into the units that count as evidence, and says what those cover.

Where configs were scored on several splits of the data, a unit is a split, with all its seeds.
Otherwise it is a seed, with all its `replicates`, which may share that seed's luck.
"""

import functools
import re
from typing import Any

import numpy as np

from gridtrain.analysis.statistics.samples import Samples
from gridtrain.data.splitting import DEFAULT_TRAIN_FRACTION
from gridtrain.search.aggregate import aggregate
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.roles import numbered
from gridtrain.text import count, printable

_SPLIT = re.compile(r"fold|split|data[._]seed", re.IGNORECASE)
"""In the name of an axis that is averaged over. Taking it for a split only widens an interval."""


class Evidence:
    """What the members of some ranked configs are worth as evidence."""

    def __init__(self, configs: RankedConfigs) -> None:
        self._configs, self._table = configs, configs.progress.table
        averaged = configs.ranking.averaged
        self._splits = [key for key in averaged if _SPLIT.search(key) and self._varies(key)]
        self._folds = [key for key in self._splits if "fold" in key.lower()]
        self._units = numbered(self._table, self._splits or ["seed"])
        self.unit = "seed"
        """What to call a unit: `seed`, `fold`, or `split` if the data was split again."""
        if self._splits:
            self.unit = "fold" if self._folds == self._splits else "split"

    @functools.cached_property
    def samples(self) -> Samples:
        """The samples of all configs, in rank order."""
        return self.samples_of(self._configs.score_of_member)

    def samples_of(self, scores: np.ndarray) -> Samples:
        """The samples of all configs, from these scores of the members."""
        configs, owners, cells = self._configs, self._configs.rank_of_member, self._cells
        places = _places_among_equals(cells)
        columns = self._columns()
        runs = np.full((len(configs), columns.max() + 1, places.max() + 1), np.nan)
        runs[owners, columns, places] = scores
        return Samples(runs, configs.ranking.aggregate, self._overlap(), self._copies(scores))

    def scope(self, rank: int, units: int | None = None) -> str:
        """What a config's interval covers, such as `over 3 seeds, on this split`."""
        ranking, rows = self._configs.ranking, self._configs.rows(rank)
        text = f"over {count(units or int(self.samples.counts[rank]), self.unit)}"
        held = [printable(key) for key in ranking.replicates if key not in self._splits]
        if held:
            text += f", each across {' and '.join(held)}"
        if self._splits:
            return (
                f"{text}, with {'these seeds' if np.ptp(self._table.seed[rows]) else 'this seed'}"
            )
        if ranking.metric.startswith("val_"):
            return f"{text}, on {'their splits' if held else 'this split'}"
        return text

    def _varies(self, key: str) -> bool:
        """Whether any config's members differ in a setting."""
        owners, values = self._configs.rank_of_member, numbered(self._table, [key])
        one_of_each = np.zeros(len(self._configs), int)
        one_of_each[owners] = values
        return bool((values != one_of_each[owners]).any())

    @functools.cached_property
    def _cells(self) -> np.ndarray:
        """[members]: a number from 0 for each unit of each config, ascending by config."""
        owners = self._configs.rank_of_member
        return np.unique(owners * (self._units.max() + 1) + self._units, return_inverse=True)[1]

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        """[cells]: one member of each."""
        return np.unique(self._cells, return_index=True)[1]

    def _columns(self) -> np.ndarray:
        """[members]: each one's unit, as a column of the samples.

        Units that only one config has pair with nothing, so they share the last columns. With a
        column each, the table would grow as the square of the configs.
        """
        owners, units = self._configs.rank_of_member[self._firsts], self._units[self._firsts]
        is_private = np.bincount(units)[units] == 1
        shared, columns = np.unique(units[~is_private], return_inverse=True)
        found = np.zeros(len(units), int)
        found[~is_private] = columns
        found[is_private] = len(shared) + _places_among_equals(owners[is_private])
        return found[self._cells]

    def _overlap(self) -> Any:
        """[configs]: the validation rows for each training row, where units are splits."""
        if not self._splits:
            return 0.0
        if self._configs.ranking.overlap is not None:
            return self._configs.ranking.overlap
        # A data function that makes its own folds has at least as many as were run.
        run = int(numbered(self._table, self._folds).max()) + 1 if self._folds else 0
        folds = self._configs.column("data.folds").map(_number, np.nan, float)
        folds = np.where(folds > 1, folds, run or np.nan)
        share = self._configs.column("data.train_fraction").map(_number, np.nan, float)
        share = np.where((share > 0) & (share < 1), share, DEFAULT_TRAIN_FRACTION)
        return np.where(folds > 1, 1 / (folds - 1), (1 - share) / share)

    def _copies(self, scores: np.ndarray) -> np.ndarray:
        """[configs]: whose units end alike in every metric, but for rounding, or are sure to.

        One metric would not do, as real runs often reach the same accuracy.
        """
        configs, history = self._configs, self._configs.progress.history
        starts = np.unique(configs.rank_of_member[self._firsts], return_index=True)[1]
        rounding = float(np.finfo(history.values.dtype).eps) ** (2 / 3)
        copies = np.diff(starts, append=len(self._firsts)) > 1
        is_sure = np.zeros_like(copies) if self._splits else configs.has_identical_seeds
        for values in (scores, *map(history.last, history.metrics)):
            if not (copies & ~is_sure).any():
                break
            means = aggregate(values, self._cells, "mean")
            low, high = np.fmin.reduceat(means, starts), np.fmax.reduceat(means, starts)
            with np.errstate(invalid="ignore"):
                copies &= is_sure | ~(high - low > rounding * np.minimum(abs(low), abs(high)))
        return copies


def _number(setting: Any) -> float:
    return setting if isinstance(setting, int | float) else np.nan


def _places_among_equals(codes: np.ndarray) -> np.ndarray:
    """For each code, how many equal ones come before it."""
    order = np.argsort(codes, kind="stable")
    places = np.empty(len(codes), int)
    places[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return places
