"""The best value of a tuned numeric axis, such as the rate, and how it moves between arms."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics.distributions import TAIL, normal_quantile

_SCATTERED = 6  # the best of scattered points: this many straddle the optimum 97% of the time


@dataclass(frozen=True)
class Optimum:
    """Where an arm's score is best along one axis, if it has one valley there."""

    value: float
    """The lowest point of a parabola through the best value tried and its neighbours."""
    low: float
    high: float
    """The nearest values that are shown to be worse. 0 or infinite where none is, and NaN with
    one seed."""
    inside: bool
    """Whether worse values were tried on both sides."""
    error: float
    """Of the logarithm of `value`, from the seeds and the spacing of the values tried."""
    slack: float
    """How far the true optimum's logarithm can move before `value` shows it."""

    @property
    def is_unbounded(self) -> bool:
        """Whether no value on either side is shown to be worse."""
        return self.low == 0 and self.high == math.inf


def find_optimum(
    rates: np.ndarray, scores: np.ndarray, near: np.ndarray | None, *, scattered: bool = False
) -> Optimum | None:
    """Finds an arm's best rate. Returns None unless three positive rates were tried.

    Args:
        rates: [configs], best first.
        scores: [configs]: lower is better, and +inf is a config that diverged or was stopped.
        near: The configs that could be the best. None with one seed.
        scattered: Whether other axes were drawn too, so that a rate may lose by their fault.
    """
    known = rates > 0
    values, codes = np.unique(rates[known], return_inverse=True)
    tried = np.log(values)
    if len(tried) < 3 or not known[0]:
        return None
    profile = np.full(len(tried), np.inf)
    np.minimum.at(profile, codes, scores[known])
    best, last = codes[0], len(tried) - 1
    padded = np.concatenate([[2 * tried[0] - tried[1]], tried, [2 * tried[-1] - tried[-2]]])
    value, slack = float(values[best]), float(padded[best + 2] - padded[best]) / 2
    inside, around = bool(0 < best < last), slice(best - 1, best + 2)
    vertex = _vertex(tried[around], profile[around]) if inside else None
    if vertex is not None:
        value, slack = math.exp(vertex), slack / 2
    if near is None:
        return Optimum(value, math.nan, math.nan, inside, math.nan, slack)

    may_be_best = np.isin(np.arange(len(rates)), near)
    if scattered:
        may_be_best[:_SCATTERED] = True
    held = codes[may_be_best[known]]
    ordered = np.concatenate([[-1], np.sort(codes), [last + 1]])
    start, stop = np.searchsorted(ordered, [held.min(), held.max() + 1])
    beyond = _losers_needed(stop - start) if scattered else 1
    low, high = ordered.take([start - beyond, stop + beyond - 1], mode="clip")
    width = float(padded[high + 1] - padded[low + 1])
    return Optimum(
        value,
        float(values[low]) if low >= 0 else 0.0,
        float(values[high]) if high <= last else math.inf,
        inside,
        width / 2 / math.sqrt(12),  # as if uniform over half of that range
        slack,
    )


def _losers_needed(among: int) -> int:
    """How many points next to these must miss the top places to rule out an optimum past them.

    If it lay there, they would be at least as likely as these to take each place.
    """
    top = min(among, _SCATTERED)
    chances = (math.comb(among, top) / math.comb(among + more, top) for more in itertools.count())
    return next(more for more, chance in enumerate(chances) if chance <= TAIL)


def _vertex(places: np.ndarray, scores: np.ndarray) -> float | None:
    """Where the parabola through three points is lowest, or None if it has no lowest point."""
    if not np.isfinite(scores).all():
        return None
    left, right = np.diff(scores) / np.diff(places)
    middles = (places[:-1] + places[1:]) / 2
    return middles[0] + np.diff(middles)[0] * left / (left - right) if left < right else None


def power_law(sizes: Sequence[float], optima: Sequence[Optimum]) -> tuple[float, float, float]:
    """Fits `optimum = factor * size ** exponent`, by least squares on the logarithms.

    Returns the factor, the exponent, and how far the exponent's 95% interval reaches to each side.
    """
    x, y = np.log(sizes), np.log([each.value for each in optima])
    weights = (x - x.mean()) / ((x - x.mean()) ** 2).sum()
    exponent = float(weights @ y)
    error = np.linalg.norm(weights * [each.error for each in optima])
    # All sizes share one grid of rates, so more sizes do not reveal a drift within one cell of it.
    hidden = np.mean([each.slack for each in optima]) / np.ptp(x)
    margin = float(np.maximum(normal_quantile() * error, hidden))
    return float(np.exp(y.mean() - exponent * x.mean())), exponent, margin
