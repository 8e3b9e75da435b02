"""The learning curves that the page holds, end to end."""

from typing import Any

import numpy as np

from gridtrain.analysis.report.packing import measured, packed
from gridtrain.analysis.report.scores import Result
from gridtrain.search.aggregate import aggregate
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.history import History
from gridtrain.text import printable

_MOST_CURVES = 1000
_MOST_VALUES = 300_000
_MOST_POINTS = 200
_LEADERS = 5


def curve_data(configs: RankedConfigs, results: list[Result]) -> dict[str, Any]:
    """At each step, the aggregate, range and number of a config's members that have a value."""
    ranks = _kept(configs, results)
    index = np.full(len(configs), -1)
    index[ranks] = np.arange(len(ranks))
    rows = np.flatnonzero(index[configs.rank_of_member] >= 0)
    history = configs.progress.history.take(rows)
    curve = index[configs.rank_of_member[rows]][history.owners]

    span = history.steps.max(initial=0) + 1
    points, point = np.unique(curve * span + history.steps, return_inverse=True)
    is_drawn = _thinned(points // span)
    is_kept = is_drawn[point]
    history = history.where(is_kept)
    point = (np.cumsum(is_drawn) - 1)[point[is_kept]]
    points, how = points[is_drawn], configs.ranking.aggregate
    return {
        "configs": packed(ranks),
        "starts": packed(np.searchsorted(points // span, np.arange(len(ranks) + 1))),
        "steps": packed(points % span),
        "metrics": [_metric(history, name, point, how) for name in history.metrics],
    }


def _kept(configs: RankedConfigs, results: list[Result]) -> np.ndarray:
    """As many ranks as fit: the best of each compared value and by each result, then the top."""
    top = np.arange(min(len(configs), _MOST_CURVES))
    leaders = [configs.arm_bests if configs.ranking.compare else top[:1]]
    for result in results:
        ranks = np.flatnonzero((configs.done | result.at_rung) & ~np.isnan(result.values))
        ranks = ranks[np.argsort(result.values[ranks], kind="stable")]
        if result.sign >= 0:
            leaders.append(ranks[:_LEADERS])
        if result.sign <= 0:
            leaders.append(ranks[-_LEADERS:])
    wanted = np.concatenate([*leaders, top])
    wanted = wanted[np.sort(np.unique(wanted, return_index=True)[1])][:_MOST_CURVES]

    history = configs.progress.history
    points = np.zeros(len(configs), int)
    np.maximum.at(points, configs.rank_of_member, history.lengths)
    lines = len(history.metrics) * np.where(configs.seeds[wanted] > 1, 3, 1)
    sizes = np.minimum(points[wanted], _MOST_POINTS) * lines
    return wanted[np.cumsum(sizes) - sizes < _MOST_VALUES]


def _thinned(curve: np.ndarray) -> np.ndarray:
    """[points]: which to draw, evenly from each curve's first to its last. `curve` ascends."""
    lengths = np.bincount(curve)
    place = np.arange(len(curve)) - (np.cumsum(lengths) - lengths)[curve]
    gaps = np.maximum(lengths[curve] - 1, 1)
    return place * (_MOST_POINTS - 1) // gaps != (place - 1) * (_MOST_POINTS - 1) // gaps


def _metric(history: History, name: str, point: np.ndarray, how: str) -> dict[str, Any]:
    """One metric's curves. `point[i]` is the place on them of the history's evaluation i."""
    column = history.column(name)
    values = np.where(np.isfinite(column), column, np.nan)
    lines = {"values": aggregate(values, point, how)}
    counts = np.bincount(point[~np.isnan(values)], minlength=len(lines["values"]))
    if counts.max(initial=0) > 1:
        for end, pick in {"low": np.fmin, "high": np.fmax}.items():
            lines[end] = np.full(len(counts), np.nan, values.dtype)
            pick.at(lines[end], point, values)
    packs = {end: measured(line, column.dtype) for end, line in lines.items()}
    return {"name": printable(name), "counts": packed(counts), **packs}
