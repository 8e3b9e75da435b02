"""How much noise to assume where a few seeds say little about it."""

from typing import Any

import numpy as np

_MOST_NOISE = 3  # times the median: the most that one deviation counts for in a pooled one


def pooled(deviations: np.ndarray) -> float:
    """The root mean square of several deviations, capped so that no single one dominates."""
    capped = np.minimum(deviations, _MOST_NOISE * np.median(deviations))
    return np.sqrt(np.mean(capped**2))


def resolution(scores: np.ndarray, deviations: np.ndarray) -> float:
    """The smallest step between two of the members' scores, such as one row of an accuracy.

    It is 0 if no config's deviation over seeds is positive, as the scores then have no noise.
    """
    steps = np.diff(np.unique(scores[np.isfinite(scores)]))
    if len(steps) and (deviations > 0).any():
        return float(steps.min())
    return 0.0


def with_resolution(noise: np.ndarray, step: Any) -> np.ndarray:
    """`noise`, with `step` in its place wherever it is next to nothing.

    Counts, as in an accuracy, often differ by the same amount on a few seeds by chance. Their
    difference then seems to have no noise, and a t-test would call any gap significant.
    """
    return np.where(noise < step / 100, step, noise)
