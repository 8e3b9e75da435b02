"""Confidence intervals for a config's true score."""

import math

import numpy as np

from gridtrain.analysis.statistics import bootstrap
from gridtrain.analysis.statistics.distributions import CONFIDENCE, t_quantile
from gridtrain.search.aggregate import aggregate

FEWEST_TO_RESAMPLE = 5
"""A bootstrap stays within its seeds, and the range of 4 misses the true median 1 time in 8."""

_SKEWED = 1.5  # the ratio between two seeds of a loss from which its tail counts as heavy
_UNKNOWN = 100  # times the mean: an upper end beyond this says nothing

Bounds = tuple[float, float]
"""The low and the high end of an interval. An infinite end is one that cannot be told."""


def student_interval(mean: float, std: float, count: int) -> Bounds:
    """Student's interval for the mean of `count` values whose sample deviation is `std`."""
    half = t_quantile(count - 1) * std / math.sqrt(count)
    return mean - half, mean + half


def loss_interval(losses: np.ndarray, mean: float, std: float) -> Bounds:
    """The interval for the mean of a loss, given its values and their mean and deviation.

    Student's interval ends too low for a loss whose seeds differ by a large factor. Such a loss
    gets the upper end for a log-normal mean (Cox's, with Student's t), which may be infinite.
    """
    count = len(losses)
    low, high = student_interval(mean, std, count)
    is_skewed = 0 < _SKEWED * losses.min() < losses.max()
    if not is_skewed:
        return low, high
    centre, variance = np.log(losses / mean).mean(), np.log(losses).var(ddof=1)
    error = math.sqrt(variance / count + variance**2 / (2 * count - 2))
    reach = centre + variance / 2 + t_quantile(count - 1) * error
    if reach < math.log(_UNKNOWN):
        return low, max(high, mean * math.exp(reach))
    return low, math.inf


def bootstrap_intervals(scores: np.ndarray, configs: np.ndarray, how: str) -> np.ndarray:
    """[configs, 2]: the interval of each config's median or interquartile mean.

    Args:
        scores: [members]. NaN is left out, and +inf is a member that ended with no result.
        configs: [members]: each one's config, numbered from 0.
        how: `median` or `iqm`.
    """
    found = np.tile([-np.inf, np.inf], (configs.max(initial=-1) + 1, 1))
    known = ~np.isnan(scores)
    for rows, table in bootstrap.tables(scores[known], configs[known], order=scores[known]):
        if table.shape[1] >= FEWEST_TO_RESAMPLE:
            found[rows] = bootstrap.bounds(table, how, CONFIDENCE)
    found[np.isinf(aggregate(scores, configs, how))] = -np.inf, np.inf
    return found
