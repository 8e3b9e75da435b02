"""The 95% interval of each config's true score."""

import numpy as np

from gridtrain.analysis.statistics.distributions import (
    TAIL,
    deviation_bound,
    normal_cdf,
    t_quantile,
)
from gridtrain.analysis.statistics.samples import Samples, resamples
from gridtrain.search.aggregate import middle

FEWEST_TO_RESAMPLE = 6
"""A bootstrap stays within its units, and the range of 5 misses the true median 1 time in 16."""

_RESAMPLES = 2000
_SKEWED = 1.5  # the ratio between two units of a loss from which its tail counts as heavy
_UNKNOWN = 100  # times the mean: an upper end beyond this says nothing

Bounds = tuple[float, float]
"""The low and the high end of an interval. An infinite end is one that cannot be told."""


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def intervals(samples: Samples) -> np.ndarray:
    """[configs, 2]: each one's `Bounds`. Both are infinite where the units show no spread."""
    found = np.tile([-np.inf, np.inf], (len(samples), 1))
    is_mean = samples.aggregate == "mean"
    fewest = 2 if is_mean else FEWEST_TO_RESAMPLE
    is_known = (samples.counts >= fewest) & np.isfinite(samples.scores) & ~samples.copies
    is_known &= np.fmin.reduce(samples.table, axis=1) < np.fmax.reduce(samples.table, axis=1)
    if is_known.any():
        found[is_known] = (_of_mean if is_mean else _of_trimmed)(samples.take(is_known))
    return found


def student_reach(samples: Samples) -> np.ndarray:
    """[configs]: how far Student's interval reaches to each side of a mean."""
    return t_quantile(samples.counts - 1) * samples.errors


def _of_mean(samples: Samples) -> np.ndarray:
    """Student's interval, which ends too low for a loss whose units differ by a large factor.

    Such a loss gets the upper end for a log-normal mean (Zou and Donner, 2008). Two units of one
    are too often close by chance, so no loss gets an upper end from two.
    """
    table, means, reach = samples.table, samples.scores, student_reach(samples)
    lowest, highest = np.nanmin(table, axis=1), np.nanmax(table, axis=1)
    is_skewed = (lowest > 0) & (_SKEWED * lowest < highest)

    logs = samples.with_runs(np.log(table / means[:, None]))
    variance = logs.errors**2 * logs.counts / logs.widening**2
    unseen = variance / 2 * (deviation_bound(logs.counts - 1, 1 - TAIL) ** 2 - 1)
    factor = np.exp(logs.scores + variance / 2 + np.hypot(student_reach(logs), unseen))
    skewed = np.where(factor < _UNKNOWN, means * factor, np.inf)
    highs = np.maximum(means + reach, np.where(is_skewed, skewed, -np.inf))
    return np.c_[means - reach, np.where((lowest > 0) & (samples.counts == 2), np.inf, highs)]


def _of_trimmed(samples: Samples) -> np.ndarray:
    """The expanded percentile bootstrap (Hesterberg, 2015), which resamples whole units.

    The plain one is too narrow on few units, so its level is raised as Student's t would.
    """
    found = np.empty((len(samples), 2))
    for rows, runs in samples.blocks(_RESAMPLES):
        units = runs.shape[1]
        if runs.shape[2] == 1:
            drawn = _resampled_by_product(runs[..., 0], samples.aggregate)
        else:
            drawn = Samples(runs, samples.aggregate).resampled(_RESAMPLES)
        tail = normal_cdf(np.sqrt(units / (units - 1)) * t_quantile(units - 1, TAIL))
        place = int(tail * _RESAMPLES)
        found[rows] = np.sort(drawn)[:, [place, -1 - place]]
    scores = samples.scores[:, None]
    return scores + (found - scores) * samples.widening[:, None]


def _resampled_by_product(table: np.ndarray, how: str) -> np.ndarray:
    """As `Samples.resampled` for one run a unit, without sorting every resample of every config.

    Of sorted scores, a resample's aggregate is a weighted sum.
    """
    scores, units = np.sort(table), table.shape[1]
    picks = middle(resamples(units, _RESAMPLES), how)
    weights = np.zeros((units, _RESAMPLES))
    np.add.at(weights, (picks, np.arange(_RESAMPLES)[:, None]), 1 / picks.shape[1])
    is_lost = np.isinf(scores)
    drawn = np.where(is_lost, 0, scores) @ weights
    drawn[picks[:, -1] >= (~is_lost).sum(axis=1, keepdims=True)] = np.inf
    return drawn
