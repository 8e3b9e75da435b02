"""Each config's results over its seeds: their aggregates, their intervals, and their digits."""

import math
import re

import numpy as np

from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.statistics.intervals import Bounds, intervals
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.search.aggregate import aggregate, moments
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.text import number

Statistics = dict[str, tuple[np.ndarray, np.ndarray]]
"""Under each result's name, its aggregate and sample deviation over seeds. Both are [configs]."""

_SHARE = re.compile(r"(.*[^a-z])?(acc(uracy)?|f1|r2|auc|auroc|auprc|precision|recall)(_score)?")
_LEADERS = 3


def over_seeds(configs: RankedConfigs, how: str = "mean") -> Statistics:
    """Every result, aggregated over each config's members that did not diverge."""
    progress, owners = configs.progress, configs.rank_of_member
    named = {*progress.history.metrics, configs.ranking.column}
    statistics = {}
    for name, column in configs.ranking.columns(progress).items():
        if name.endswith("_step") and name not in named:
            continue  # the step of a member's best evaluation is no result
        values = np.where(progress.diverged, np.nan, column)
        if name in (configs.ranking.column, configs.ranking.metric):
            values = np.where(configs.left_out, np.nan, values)
        _, mean, std = moments(values, owners)
        statistics[name] = mean if how == "mean" else aggregate(values, owners, how), std
    return statistics


def shown_statistics(configs: RankedConfigs) -> Statistics:
    """The results that a leaderboard shows: the ranking column, and then validation metrics."""
    ranking = configs.ranking
    statistics = over_seeds(configs, ranking.aggregate)
    if ranking.aggregate != "mean" and ranking.column in statistics:
        statistics[ranking.column] = configs.score, configs.std
    metrics = sorted(configs.progress.history.metrics, key=lambda name: not name.startswith("val_"))
    if ranking.reports_best:
        metrics.remove(ranking.metric)  # it would repeat the ranking column
    names = [ranking.column, STEPS_TO_TARGET, *metrics]
    return {name: statistics[name] for name in names if name in statistics}


def digits_of(configs: RankedConfigs) -> int:
    """The significant digits to print: 4, or in double precision enough to order the leaders."""
    if configs.progress.history.values.dtype != np.float64:
        return 4
    scores = {score for score in configs.score[:_LEADERS].tolist() if not math.isnan(score)}
    for digits in range(4, 17):
        if len({number(score, digits) for score in scores}) == len(scores):
            return digits
    return 17


def natural_range(configs: RankedConfigs) -> Bounds:
    """The ranking column's limits: 0 if no evaluation crosses it, and 1 for an accuracy."""
    ranking = configs.ranking
    if ranking.column == STEPS_TO_TARGET:
        return 0.0, math.inf
    values = configs.progress.history.column(ranking.metric)
    low = -math.inf if (values < 0).any() else 0.0
    if _SHARE.fullmatch(ranking.metric.lower()) and not (values > 1).any():
        return low, 1.0
    if low == 0 or (values > 0).any():
        return low, math.inf
    return low, 0.0


def best_possible(limits: Bounds, sign: int) -> float:
    """The better end of `natural_range`, signed so that lower is better."""
    return limits[0] if sign == 1 else -limits[1]


def clipped(bounds: Bounds, limits: Bounds, score: float) -> Bounds:
    """An interval cut to the metric's limits, but never so far that it leaves out `score`."""
    return max(bounds[0], min(limits[0], score)), min(bounds[1], max(limits[1], score))


def interval(samples: Samples, sign: int, limits: Bounds) -> Bounds | None:
    """The 95% interval of one config's score, or None if that rests on one run or its copies.

    An infinite end means that there are too few runs to tell.

    Args:
        samples: The config's.
        sign: +1 if the ranking column is better lower, and -1 if it is better higher.
        limits: That column's `natural_range`.
    """
    if samples.aggregate == "mean":  # which is that of the runs that have a value
        samples = samples.with_runs(np.where(np.isinf(samples.runs), np.nan, samples.runs))
    if samples.counts[0] < 2 or samples.copies[0]:
        return None
    low, high = _in_own_sign(intervals(samples), sign)[0].tolist()
    if math.isinf(low) and math.isinf(high):
        return low, high
    return clipped((low, high), limits, sign * float(samples.scores[0]))


def resampled_intervals(configs: RankedConfigs, most: int | None = None) -> np.ndarray:
    """[configs, 2]: the intervals of the best `most` configs' medians or interquartile means."""
    if not configs:
        return np.zeros((0, 2))
    found = intervals(Evidence(configs).samples.take(slice(most)))
    found = _in_own_sign(found, configs.ranking.column_sign)
    return np.where(np.isfinite(found), np.clip(found, *natural_range(configs)), found)


def _in_own_sign(bounds: np.ndarray, sign: int) -> np.ndarray:
    return np.sort(sign * bounds) + 0.0  # adding 0 turns -0 into 0
