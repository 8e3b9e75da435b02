"""Student's t distribution. Importing SciPy's would add a twentieth to a short sweep."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

_TOLERANCE = 1e-13


def upper_tail(t: ArrayLike, freedom: ArrayLike) -> np.ndarray:
    """The chance of a value above `t`.

    >>> upper_tail([0, 1, math.inf], 1).round(12).tolist()
    [0.5, 0.25, 0.0]
    """
    t, freedom = np.broadcast_arrays(np.asarray(t, float), np.asarray(freedom, float))
    with np.errstate(all="ignore"):
        # Both tails together are the incomplete beta function I_x(freedom / 2, 1 / 2).
        ratio = t * t / freedom
        x, rest, half = 1 / (1 + ratio), 1 / (1 + 1 / ratio), freedom / 2
        front = np.exp(_log_scale(half) - half * np.log1p(ratio)) * np.sqrt(rest)
        is_far = x < (half + 1) / (half + 2.5)  # elsewhere the complement converges faster
        a, b = np.where(is_far, half, 0.5), np.where(is_far, 0.5, half)
        part = front / a / _continued_fraction(a, b, np.where(is_far, x, rest))
    tail = np.where(is_far, part, 1 - part) / 2
    return np.where(t < 0, 1 - tail, tail)


@functools.cache
def critical_value(chance: float, freedom: float) -> float:
    """The `t` whose upper tail is `chance`, which is at most a half."""
    t, scale = 0.0, math.exp(_log_scale(freedom / 2)) / math.sqrt(freedom)
    while True:  # the tail is convex, so Newton's steps rise to the root and never pass it
        density = scale * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        t += (step := (float(upper_tail(t, freedom)) - chance) / density)
        if not step > 1e-9 * t:
            return t


@functools.partial(np.vectorize, otypes=[float])
def _log_scale(half: float) -> float:
    """The logarithm of 1 / B(half, 1 / 2)."""
    return math.lgamma(half + 0.5) - math.lgamma(half) - math.lgamma(0.5) if half > 0 else math.nan


def _continued_fraction(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """That of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, above, below = np.ones_like(x), np.ones_like(x), np.zeros_like(x)
    for m in itertools.count():
        before = value
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        for term in (odd, even):
            above, below = 1 + term / above, 1 / (1 + term * below)
            value = value * above * below
        if not (abs(value / before - 1) > _TOLERANCE).any():
            break
    return value
