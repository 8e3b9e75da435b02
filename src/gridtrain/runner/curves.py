"""A whole run returns its curves. This turns them into a history like any other member's."""

from collections.abc import Mapping

import jax
import numpy as np

from gridtrain.engine.vectorize import HEALTHY
from gridtrain.runner.divergence import is_loss


def as_evaluations(
    curves: Mapping[str, np.ndarray], length: int, every: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spreads each curve evenly over the run, so that its last point is at the last step.

    A member has diverged if a loss ends without a finite value, and did so where it last lost it.

    Args:
        curves: By name, arrays of shape [members, points].
        length: The run's steps, which are the points of its longest curve.
        every: The steps between two evaluations.

    Returns:
        [members]: the step at which each diverged, or `HEALTHY`.
        [evaluations]: the steps of the evaluations.
        [members, evaluations, curves]: their values, with NaN where a curve has no new point.
    """
    size = len(next(iter(curves.values())))
    steps = np.append(np.arange(every, length, every), length)
    values = np.full((size, len(steps), len(curves)), np.nan, jax.dtypes.canonicalize_dtype(float))
    diverged_at = np.full(size, length + 1)
    for column, (name, curve) in enumerate(curves.items()):
        points = curve.shape[1]
        reached = steps * points // length
        is_new = np.diff(reached, prepend=0) > 0
        values[:, is_new, column] = curve[:, reached[is_new] - 1]
        if is_loss(name):
            last_finite = (np.isfinite(curve) * np.arange(1, points + 1)).max(1)
            diverged_at = np.minimum(diverged_at, -(-(last_finite + 1) * length // points))
    return np.where(diverged_at <= length, diverged_at, HEALTHY), steps, values
