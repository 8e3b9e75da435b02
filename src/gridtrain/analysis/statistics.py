"""What the seeds say about a mean, and about the differences between means."""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from gridtrain.analysis import student

CONFIDENCE = 0.95

Scores = Mapping[Hashable, float]
"""One config's scores, lower is better, each under the seed that gave it."""


def interval(mean: float, std: float, count: int) -> tuple[float, float] | None:
    """Student's confidence interval of a mean. None with fewer than two values."""
    if count < 2:
        return None
    half = student.critical_value((1 - CONFIDENCE) / 2, count - 1) * std / math.sqrt(count)
    return mean - half, mean + half


def tied_with_first(configs: Sequence[Scores]) -> np.ndarray:
    """Which of `configs[1:]` are not shown to be worse than the first. They come best first."""
    return ~holm_rejects(p_values(configs), 1 - CONFIDENCE)


def holm_rejects(p: np.ndarray, alpha: float) -> np.ndarray:
    """Holm's step-down correction: the chance of any false rejection is at most `alpha`."""
    order = np.argsort(p)
    rejects = np.zeros(len(p), bool)
    rejects[order] = np.logical_and.accumulate(p[order] * np.arange(len(p), 0, -1) <= alpha)
    return rejects


def p_values(configs: Sequence[Scores]) -> np.ndarray:
    """One-sided t-tests that each of `configs[1:]` is worse than the first. 1 if untestable."""
    first, others = configs[0], configs[1:]
    if len(first) < 2 or not others:
        return np.ones(len(others))
    tests = np.empty((3, len(others)))
    same_seeds = np.array([other.keys() == first.keys() for other in others])
    table = [[c[seed] for seed in first] for c in configs if c.keys() == first.keys()]
    tests[:, same_seeds] = _blocked(np.array(table))
    for index in np.flatnonzero(~same_seeds).tolist():
        tests[:, index] = _unbalanced(first, others[index])
    difference, variance, freedom = tests
    with np.errstate(divide="ignore", invalid="ignore"):
        p = student.upper_tail(difference / np.sqrt(variance), freedom)
    return np.where(np.isnan(p), 1.0, p)


def _blocked(table: np.ndarray) -> np.ndarray:
    """The mean difference from row 0, its variance and its degrees of freedom, per other row.

    Three seeds alone say so little about the noise that, once corrected for hundreds of
    comparisons, nothing would differ from anything. So each row borrows the residual of a
    two-way (config, seed) analysis of variance. It borrows only from better rows, since bad
    configs are often far noisier, and keeps its own paired variance where that is larger.
    For the runner-up this is exactly the paired t-test.
    """
    seeds = table.shape[1]
    differences = table - table[0]
    means = differences.mean(axis=1)
    centred = differences - means[:, None]
    squares = (centred**2).sum(axis=1)
    rows = np.arange(1, len(table) + 1)
    residual = squares.cumsum() - (centred.cumsum(axis=0) ** 2).sum(axis=1) / rows
    freedom = (rows[1:] - 1) * (seeds - 1)
    variance = np.maximum(2 * residual[1:] / freedom, squares[1:] / (seeds - 1))
    return np.stack([means[1:], variance / seeds, freedom])


def _unbalanced(first: Scores, other: Scores) -> tuple[float, float, float]:
    """Paired on the seeds that both have, or else Welch's test."""
    paired = np.array([score - first[seed] for seed, score in other.items() if seed in first])
    if len(paired) > 1:
        return paired.mean(), paired.var(ddof=1) / len(paired), len(paired) - 1
    if len(other) < 2:
        return math.nan, math.nan, math.nan
    a, b = np.array(list(first.values())), np.array(list(other.values()))
    va, vb = a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)
    spread = va**2 / (len(a) - 1) + vb**2 / (len(b) - 1)
    return b.mean() - a.mean(), va + vb, (va + vb) ** 2 / spread if spread else 1.0
