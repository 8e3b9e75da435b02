"""A run's configs, in the order of its ranking."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gridtrain.grid.table import Column, factorize
from gridtrain.search.aggregate import aggregate, moments
from gridtrain.search.blank_folds import on_blank_fold
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import MemberView, Progress, RunView, Status

_LEADERS = 3


@dataclass(frozen=True)
class RankedConfig:
    """The members that differ only in seed, fold and `replicates`, and how they did."""

    config: str
    score: float
    """The aggregate of its members' values, which it is ranked by. NaN if none has a value."""
    mean: float
    """Over the members that have a value. NaN if none has."""
    std: float
    """The sample standard deviation. NaN with fewer than two values."""
    seeds: int
    """How many members it has."""
    results: int
    """How many of them have a value in the ranking column."""
    diverged: int
    status: Status
    """`done` once every member has finished, unless all of them diverged."""
    has_result: bool
    complete: bool
    """Whether every member finished, and any that has no value is trimmed or on a blank fold."""
    _rows: np.ndarray = field(repr=False, compare=False)
    _all: "RankedConfigs" = field(repr=False, compare=False)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The settings of its first member."""
        return self._all.progress.table.settings_of(self._rows[0])

    @functools.cached_property
    def members(self) -> list[MemberView]:
        return [*map(self._all.progress.member, self._rows)]

    @property
    def values(self) -> list[float]:
        """Each member's value in the ranking column. NaN if it has none, or diverged."""
        return self._all.value_of_member[self._rows].tolist()

    @property
    def scores(self) -> list[float]:
        """Its members' part of `RankedConfigs.score_of_member`."""
        return self._all.score_of_member[self._rows].tolist()

    @property
    def aggregate(self) -> str:
        """How its members' values become its score: `mean`, `median` or `iqm`."""
        return self._all.ranking.aggregate

    @property
    def progress(self) -> Progress:
        """Its members as columns."""
        return self._all.progress.take(self._rows)


class RankedConfigs(Sequence[RankedConfig]):
    """Configs, best first. Equal ones keep their order in the grid.

    A `RankedConfig` is built only when one is indexed. Each of its fields is here too, as an
    array of shape [configs]. `rank_of_member` and `value_of_member` have shape [members].

    Args:
        identical_seeds: The ids, as in `MemberTable.config`, whose seeds are sure to be copies.
        left_out: [members]: which are on blank folds, if that was found in a larger table.
    """

    def __init__(
        self,
        progress: Progress,
        ranking: Ranking,
        identical_seeds: Collection[str] = (),
        left_out: np.ndarray | None = None,
    ) -> None:
        self.progress, self.ranking, self._identical = progress, ranking, identical_seeds
        scores = ranking.scores(progress)
        self.left_out = on_blank_fold(progress, ranking, scores) if left_out is None else left_out
        scores = np.where(self.left_out, np.nan, scores)
        self.value_of_member = np.where(np.isinf(scores), np.nan, ranking.column_sign * scores)
        self.score_of_member = np.where(np.isinf(scores) & ~progress.finished, np.nan, scores)
        """Lower is better. +inf if it ended with no value, NaN if it is left out or to come."""
        self._ids = ranking.configs(progress.table)
        # In grid order, until sorted below.
        self.rank_of_member = (
            factorize(self._ids.tolist()) if ranking.replicates else progress.table.config_index
        )
        self._size = int(self.rank_of_member.max(initial=-1)) + 1
        self._gather()
        self.rank_of_member = np.argsort(self._order())[self.rank_of_member]
        self._gather()
        self._built: dict[int, RankedConfig] = {}

    def _gather(self) -> None:
        progress = self.progress
        self.seeds, self.diverged = self.tally(slice(None)), self.tally(progress.diverged)
        self.counted = self.tally(~self.left_out)
        self.results, self.mean, self.std = moments(self.value_of_member, self.rank_of_member)
        self.score, self._is_whole = self._scored()
        masks = (progress.marked("failed"), progress.marked(""), progress.stopped_by_search)
        cases = [self.tally(mask) > 0 for mask in masks]
        names = np.array(["failed", "pending", "stopped", "diverged", "done"], object)
        self.status = names[np.select([*cases, self.diverged == self.seeds], range(4), 4)]
        self.done, self.has_result = self.status == "done", self.results > 0
        self.complete = self.done & self._is_whole

    def _scored(self) -> tuple[np.ndarray, np.ndarray]:
        """[configs]: the score, and whether it stands for all members.

        A member with no value counts as the worst. Where the aggregate cannot trim those away,
        the score is that of the others.
        """
        ranking, owners = self.ranking, self.rank_of_member
        if ranking.aggregate == "mean":
            return self.mean, (self.results == self.counted) & (self.results > 0)
        score = ranking.column_sign * ranking.config_scores(self.score_of_member, owners)
        of_others = aggregate(self.value_of_member, owners, ranking.aggregate)
        is_whole = np.isfinite(score) & (
            self.tally(~np.isnan(self.score_of_member)) == self.counted
        )
        return np.where(np.isfinite(score), score, of_others), is_whole

    def _order(self) -> np.ndarray:
        progress, ranking, owners = self.progress, self.ranking, self.rank_of_member
        last = np.where(progress.diverged, np.nan, progress.history.last(ranking.metric))
        last = ranking.sign * moments(last, owners)[1]  # orders those that never reach a target
        trained, is_over = np.full(len(self), np.inf), progress.finished
        if ranking.until is not None:  # a seed that has yet to begin holds no config back
            is_over = is_over | (progress.history.lengths == 0)
        np.minimum.at(trained, owners, np.where(is_over, np.inf, progress.step))
        is_done = self.done
        if ranking.until is not None:  # all that have got that far are on a par
            is_done = (trained >= ranking.until) & np.isin(self.status, ("done", "pending"))
            trained = np.where(is_done, np.inf, trained)
        blank = ~self.has_result & np.isnan(last)
        share = self.results / np.maximum(self.counted, 1)
        share = share if ranking.until is None else np.ones(len(self))
        is_whole = self._is_whole if ranking.until is None else self.diverged == 0
        keys = (
            np.where(blank, 2, ~is_done),
            (self.diverged > 0) & ~is_whole,
            np.where(blank | np.isinf(trained), 0, -trained),
            np.where(is_whole, -1, -share),
            ranking.column_sign * self.score,
            -share,
            last,
        )
        return np.lexsort(keys[::-1])  # NaN sorts last

    def of_members(self, rows: np.ndarray) -> "RankedConfigs":
        """The configs of some of the members, ranked among themselves."""
        progress = self.progress.take(rows)
        return RankedConfigs(progress, self.ranking, self._identical, self.left_out[rows])

    @property
    def has_identical_seeds(self) -> np.ndarray:
        """[configs]: for which it was proved before training that the seed changes nothing."""
        known, ids = set(self._identical), self.progress.table.config
        if not known:
            return np.zeros(len(self), bool)
        return self.tally(np.fromiter((id_ not in known for id_ in ids), bool)) == 0

    def tally(self, members: Any) -> np.ndarray:
        """[configs]: how many of each one's members a mask picks."""
        return np.bincount(self.rank_of_member[members], minlength=len(self))

    @functools.cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The members' rows in rank order, and where each config's begin."""
        return np.argsort(self.rank_of_member, kind="stable"), np.cumsum(self.seeds) - self.seeds

    def rows(self, rank: int) -> np.ndarray:
        """The rows of one config's members in `progress`."""
        rows, starts = self._rows
        return rows[starts[rank] : starts[rank] + self.seeds[rank]]

    @functools.cached_property
    def config(self) -> np.ndarray:
        rows, starts = self._rows
        return self._ids[rows[starts]]

    @functools.cached_property
    def arm(self) -> np.ndarray:
        """[configs]: each one's arm, numbered as by `Ranking.arms`."""
        rows, starts = self._rows
        return self.ranking.arms(self.progress.table)[rows[starts]]

    @functools.cached_property
    def arm_bests(self) -> np.ndarray:
        """[arms]: the rank of each arm's best config, in ascending order."""
        return np.sort(np.unique(self.arm, return_index=True)[1])

    def column(self, key: str) -> Column:
        """One setting of each config, as its first member has it."""
        (rows, starts), column = self._rows, self.progress.table.column(key)
        return Column(column.values, column.codes[rows[starts]])

    def leaders(self) -> list[RankedConfig]:
        """The few finished configs at the top, or under `compare` the best of each arm."""
        if self.ranking.compare:
            bests = self.arm_bests
            return [self[rank] for rank in bests[(self.done & self.has_result)[bests]].tolist()]
        top = [c for c in self[:_LEADERS] if c.status == "done" and c.has_result]
        return [config for config in top if config.complete] or top

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        rank = range(len(self))[index]
        if isinstance(rank, range):
            return [self[each] for each in rank]
        if rank not in self._built:
            own = {f.name: getattr(self, f.name).item(rank) for f in fields(RankedConfig)[:-2]}
            self._built[rank] = RankedConfig(**own, _rows=self.rows(rank), _all=self)
        return self._built[rank]


def rank_configs(view: RunView) -> RankedConfigs:
    """The configs of a run's grid, best first."""
    return RankedConfigs(view.grid, Ranking.of_view(view), view.info["identical_seeds"])


def leaders(view: RunView) -> list[RankedConfig]:
    """The configs that `confirm=N` trains again."""
    return rank_configs(view).leaders()
