"""The results that the page can show, each with a value for every config."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridtrain.analysis.axes import defining_axes
from gridtrain.analysis.report.packing import measured, packed
from gridtrain.analysis.scores import resampled_intervals, shown_statistics
from gridtrain.analysis.statistics.distributions import CONFIDENCE
from gridtrain.search.aggregate import aggregate, moments
from gridtrain.search.direction import sign_by_name
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.store.view import RunView
from gridtrain.text import printable

_MOST_RESAMPLED = 2000
_MOST_RUNGS = 8


@dataclass(frozen=True)
class Result:
    """One choice in the page's menu of results. Each array is [configs], and NaN is no value."""

    name: str
    metric: str
    """The evaluated metric behind it."""
    sign: int
    """+1 if it is better lower, -1 if higher, and 0 if its name does not say."""
    values: np.ndarray
    counts: np.ndarray
    """How many members give each value."""
    spread: str = ""
    """What `around` holds, in words."""
    around: dict[str, np.ndarray] = field(default_factory=dict)
    """`std`, or `low` and `high`."""
    at_rung: bool = False
    """Whether all its values are from one step, though some configs stopped there."""

    def as_data(self, view: RunView) -> dict[str, Any]:
        """The result as JSON for the page."""
        arrays = {"values": self.values, **self.around}
        dtype = view.grid.history.values.dtype
        return {
            "name": printable(self.name),
            "metric": printable(self.metric),
            "sign": self.sign,
            "missing": "never" if self.name == STEPS_TO_TARGET else "-",
            "isTest": self.metric.startswith("test_"),
            "atRung": self.at_rung,
            "definedBy": [printable(axis) for axis in defining_axes(view, self.metric)],
            "spread": self.spread,
            "counts": packed(self.counts),
            **{name: measured(array, dtype) for name, array in arrays.items()},
        }


def results_of(configs: RankedConfigs) -> list[Result]:
    """The ranking column, the others of a leaderboard, and the first at each rung of halving."""
    ranking, progress, results = configs.ranking, configs.progress, []
    columns = ranking.columns(progress)
    for name, (values, std) in shown_statistics(configs).items():
        metric = ranking.metric if name == ranking.column else name
        sign = ranking.column_sign if name == ranking.column else sign_by_name(name) or 0
        if name == STEPS_TO_TARGET and ranking.target:
            metric, sign = ranking.target.metric, 1
        elif name == ranking.metric:
            sign = ranking.sign
        counts = configs.tally(~np.isnan(columns[name]) & ~progress.diverged)
        results.append(Result(name, metric, sign, values, counts, *_spread(configs, name, std)))
    return [*results, *_at_rungs(configs)]


def _spread(
    configs: RankedConfigs, name: str, std: np.ndarray
) -> tuple[str, dict[str, np.ndarray]]:
    """A result's `spread` and `around`.

    A mean gets its deviation. Another aggregate gets an interval, but only in the ranking column.
    """
    ranking = configs.ranking
    if np.isnan(std).all():
        return "", {}
    if ranking.aggregate == "mean":
        return "one standard deviation", {"std": std}
    if name != ranking.column:
        return "", {}
    bounds = np.full((len(configs), 2), np.nan)
    found = resampled_intervals(configs, _MOST_RESAMPLED)
    bounds[: len(found)] = np.where(np.isfinite(found).all(axis=1, keepdims=True), found, np.nan)
    if np.isnan(bounds).all():
        return "", {}
    only = f" for the best {_MOST_RESAMPLED:,}" if len(configs) > _MOST_RESAMPLED else ""
    ends = {"low": bounds[:, 0], "high": bounds[:, 1]}
    return f"a {CONFIDENCE:.0%} bootstrap interval{only}", ends


def _at_rungs(configs: RankedConfigs) -> Iterator[Result]:
    """The ranking column at each cut by halving, where stopped configs compare with the rest."""
    ranking, progress, owners = configs.ranking, configs.progress, configs.rank_of_member
    rungs = np.unique(progress.step[progress.stopped_by_search])[:_MOST_RUNGS]
    if not len(rungs) or ranking.column == STEPS_TO_TARGET or np.ptp(progress.table.steps):
        return
    for rung in rungs.tolist():
        scores = ranking.scores(progress, np.full(len(progress), rung))
        has_value = np.isfinite(scores) & ((progress.step >= rung) | progress.finished)
        values = np.where(has_value, ranking.sign * scores, np.nan)
        counts, _, std = moments(values, owners)
        name, middle = f"{ranking.column}@{rung}", aggregate(values, owners, ranking.aggregate)
        spread = _spread(configs, name, std)
        yield Result(name, ranking.metric, ranking.sign, middle, counts, *spread, at_rung=True)
