"""Each config's results over its seeds: their aggregates, their intervals, and their digits."""

import math
import re

import numpy as np

from gridtrain.analysis.statistics.intervals import (
    Bounds,
    bootstrap_intervals,
    loss_interval,
    student_interval,
)
from gridtrain.search.aggregate import aggregate, moments
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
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


def interval(config: RankedConfig, sign: int, limits: Bounds) -> Bounds | None:
    """The 95% interval of a config's score, or None if only one member has a value.

    An infinite end means that there are too few seeds to tell.

    Args:
        config: The config.
        sign: +1 if the ranking column is better lower, and -1 if it is better higher.
        limits: That column's `natural_range`.
    """
    if config.results < 2:
        return None
    if config.aggregate != "mean":
        scores = np.array(config.scores)
        found = bootstrap_intervals(scores, np.zeros(len(scores), int), config.aggregate)
        low, high = _in_own_sign(found, sign)[0].tolist()
        return low, high
    if sign == 1:
        values = np.array(config.values)
        bounds = loss_interval(values[~np.isnan(values)], config.mean, config.std)
    else:
        bounds = student_interval(config.mean, config.std, config.results)
    return clipped(bounds, limits, config.mean)


def resampled_intervals(configs: RankedConfigs, most: int | None = None) -> np.ndarray:
    """[configs, 2]: the intervals of the best `most` configs' medians or interquartile means."""
    rows = configs.rank_of_member < (most or len(configs))
    found = bootstrap_intervals(
        configs.score_of_member[rows], configs.rank_of_member[rows], configs.ranking.aggregate
    )
    return _in_own_sign(found, configs.ranking.column_sign)


def _in_own_sign(bounds: np.ndarray, sign: int) -> np.ndarray:
    return np.sort(sign * bounds) + 0.0  # adding 0 turns -0 into 0
