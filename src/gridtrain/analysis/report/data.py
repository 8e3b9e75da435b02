"""What the page's charts and table show, as JSON of bounded size. Drawing is in assets/."""

from typing import Any

import numpy as np

from gridtrain.analysis.axes import config_axes, replicate_noun
from gridtrain.analysis.report.comparison import comparison_data
from gridtrain.analysis.report.curves import curve_data
from gridtrain.analysis.report.packing import packed
from gridtrain.analysis.report.scores import results_of
from gridtrain.analysis.report.settings import axis_data
from gridtrain.analysis.scores import digits_of
from gridtrain.analysis.verdict import Verdict
from gridtrain.grid.keys import SEARCHES
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import MARKS, RunView

_MOST_TABLE_CELLS = 2_000_000
_STATUSES = ("done", "stopped", "pending", "failed", "diverged")
_STOPPERS = ("", "target", "patience", *SEARCHES)


def chart_data(view: RunView, configs: RankedConfigs, verdict: Verdict) -> dict[str, Any]:
    """The page's data. Each array that is about configs is in rank order."""
    spans = view.info["intervals"]
    axes = [axis_data(a, configs.column(a), spans.get(a)) for a in config_axes(view)]
    every_result = results_of(configs)
    results = every_result[: _MOST_TABLE_CELLS // max(len(configs), 1)]
    leader, tied = _ties(verdict)
    arrays = {"seeds": configs.seeds, "diverged": configs.diverged, **_standing(configs)}
    if view.info["options"]["samples"]:
        arrays["drawn"] = np.unique(configs.rank_of_member, return_index=True)[1]
    data = {
        "digits": digits_of(configs),
        "aggregate": configs.ranking.aggregate.replace("iqm", "interquartile mean"),
        "replicate": replicate_noun(view),
        "sharedStep": configs.ranking.until,
        "hasResults": bool(configs.has_result.any()),
        "axes": [axis for axis in axes if axis],
        "results": [result.as_data(view) for result in results],
        "leftOut": len(every_result) - len(results),
        "statuses": _STATUSES,
        "stoppers": _STOPPERS,
        "leader": leader,
        "tied": packed(tied),
        "curves": curve_data(configs, results),
        **{name: packed(array) for name, array in arrays.items()},
    }
    if verdict.comparison:
        data["comparison"] = comparison_data(verdict.comparison, len(configs))
    return data


def _ties(verdict: Verdict) -> tuple[int, np.ndarray]:
    """The rank that the verdict calls best, and those that it calls tied.

    Under `compare` it speaks of each value's best config, by another test than `tied_ranks`.
    """
    if verdict.comparison is None:
        return 0, np.zeros(0, int) if verdict.tied_ranks is None else verdict.tied_ranks
    first, *others = verdict.comparison.arms
    ranks = [arm.ranks[0] for arm in others if arm.tied and not np.isnan(arm.gap.low)]
    return int(first.ranks[0]), np.array(ranks, int)


def _standing(configs: RankedConfigs) -> dict[str, np.ndarray]:
    """[configs]: how far each trained and why it stopped.

    Members that diverged are left out, unless all of a config's members did.
    """
    progress, owners = configs.progress, configs.rank_of_member
    counted = ~progress.diverged | (configs.diverged == configs.seeds)[owners]

    def most(values: np.ndarray) -> np.ndarray:
        found = np.full(len(configs), values.min(initial=0))
        np.maximum.at(found, owners[counted], values[counted])
        return found

    is_stopped = progress.marked(*_STOPPERS[1:])
    stopper = np.array([_STOPPERS.index(mark) if mark in _STOPPERS else 0 for mark in MARKS])
    return {
        "status": np.select([configs.status == name for name in _STATUSES], range(len(_STATUSES))),
        "stoppedBy": most(np.where(is_stopped, stopper[progress.mark], 0)),
        "stopped": configs.tally(is_stopped),
        "leastStep": -most(-progress.step),
        "mostStep": most(progress.step),
        "steps": most(progress.table.steps),
    }
