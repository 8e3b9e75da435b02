"""The bootstrap of a median or an interquartile mean, for many configs at once.

Each function takes `table`, of shape [configs, seeds]. Lower is better, and +inf is a seed with
no result. All configs share one fixed set of resamples, so that a run always reads the same.
That also pairs the configs, and makes thousands of them cost one matrix product, where
`scipy.stats.bootstrap` would sort every resample of every config.
"""

import math
from collections.abc import Iterator

import numpy as np

from gridtrain.analysis.statistics.distributions import normal_cdf, t_quantile
from gridtrain.search.aggregate import aggregate_rows, middle

_FOR_BOUNDS = 2000  # resamples
_FOR_ERRORS = 200  # resamples
_CELLS_AT_ONCE = 2**21


def bounds(table: np.ndarray, how: str, confidence: float) -> np.ndarray:
    """[configs, 2]: the expanded percentile interval (Hesterberg, 2015).

    The plain one is too narrow on few seeds, so its level is raised as Student's t would.
    """
    seeds = table.shape[1]
    tail = normal_cdf(math.sqrt(seeds / (seeds - 1)) * t_quantile(seeds - 1, (1 - confidence) / 2))
    place = int(tail * _FOR_BOUNDS)
    # Of sorted scores, each resample's aggregate is a weighted sum: [seeds, resamples].
    picks = middle(_resamples(seeds, _FOR_BOUNDS), how)
    weights = np.stack([np.bincount(each, minlength=seeds) for each in picks], 1) / picks.shape[1]
    found = np.empty((len(table), 2))
    for rows in _blocks(len(table), _FOR_BOUNDS):
        scores = np.sort(table[rows])
        is_lost = np.isinf(scores)
        aggregates = np.where(is_lost, 0, scores) @ weights
        aggregates[picks[:, -1] >= (~is_lost).sum(axis=1, keepdims=True)] = np.inf
        found[rows] = np.sort(aggregates)[:, [place, -1 - place]]
    return found


def resampled(table: np.ndarray, how: str) -> np.ndarray:
    """[configs, resamples]: the aggregate of the same picks of columns, so that rows pair up."""
    picks = _resamples(table.shape[1], _FOR_ERRORS)
    found = np.empty((len(table), len(picks)))
    for rows in _blocks(len(table), picks.size):
        found[rows] = aggregate_rows(table[rows].take(picks, axis=1), how)
    return found


def tables(
    scores: np.ndarray, configs: np.ndarray, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups configs by their number of seeds, and yields each group's configs and its table.

    Args:
        scores, configs: [members]: each one's score, and its config as a number from 0.
        order: [members]: what each row of a table is sorted by.
    """
    scores, counts = scores[np.lexsort((order, configs))], np.bincount(configs)
    starts = np.cumsum(counts) - counts
    for seeds in np.unique(counts[counts > 0]).tolist():
        own = np.flatnonzero(counts == seeds)
        yield own, scores[starts[own, None] + np.arange(seeds)]


def _resamples(seeds: int, count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(seeds, size=(count, seeds))


def _blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, _CELLS_AT_ONCE // width)
    return (slice(start, start + step) for start in range(0, rows, step))
