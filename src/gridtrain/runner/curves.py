"""A whole run returns its curves. This turns them into a history like any other member's."""

import re
from collections.abc import Collection, Mapping

import jax
import numpy as np

from gridtrain.engine.vectorize import HEALTHY
from gridtrain.runner.divergence import is_loss

_WEIGHTS = re.compile(r"(params|parameters|weights?|kernel|bias|model|train_?state|^state)(/|$)")


def has_lost_weights(
    outputs: Mapping[str, np.ndarray], rows: np.ndarray, curves: Collection[str]
) -> np.ndarray:
    """For each of the members in `rows`, whether it ended in NaN weights.

    Of the outputs that are no curves, that is one with nothing but NaN in it, or one under a name
    for weights that has any NaN, or is all infinite. Elsewhere a few NaN may be gaps, as in the
    returns of unfinished episodes.
    """
    is_lost = np.zeros(len(rows), bool)
    for name, array in outputs.items():
        if name not in curves and jax.dtypes.issubdtype(array.dtype, np.inexact) and array.size:
            is_nan = np.isnan(array[rows]).reshape(len(rows), -1)
            if _WEIGHTS.search(name):
                is_infinite = np.isinf(array[rows]).reshape(len(rows), -1)
                # One infinite number may be no weight, but the best loss so far or a bound.
                is_lost |= is_nan.any(1) | (is_infinite.all(1) & (is_nan.shape[1] > 1))
            else:
                is_lost |= is_nan.all(1) & (is_nan.shape[1] > 1)
    return is_lost


def as_evaluations(
    curves: Mapping[str, np.ndarray], length: int, every: int, is_lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spreads each curve evenly over the run, so that its last point is at the last step.

    A member has diverged if its weights are lost, or if a loss ends without a finite value. It did
    so where such a curve last lost its value.

    Args:
        curves: By name, arrays of shape [members, points].
        length: The run's steps, which are the points of its longest curve.
        every: The steps between two evaluations.
        is_lost: [members]: what `has_lost_weights` gives.

    Returns:
        [members]: the step at which each diverged, or `HEALTHY`.
        [evaluations]: the steps of the evaluations.
        [members, evaluations, curves]: their values, with NaN where a curve has no new point.
    """
    size = len(next(iter(curves.values())))
    steps = np.append(np.arange(every, length, every), length)
    values = np.full((size, len(steps), len(curves)), np.nan, jax.dtypes.canonicalize_dtype(float))
    diverged_at = np.where(is_lost, length, length + 1)
    for column, (name, curve) in enumerate(curves.items()):
        points = curve.shape[1]
        reached = steps * points // length
        is_new = np.diff(reached, prepend=0) > 0
        values[:, is_new, column] = curve[:, reached[is_new] - 1]
        last_finite = (np.isfinite(curve) * np.arange(1, points + 1)).max(1)
        counts = is_loss(name) | (is_lost & (last_finite > 0))
        lost_at = -(-(last_finite + 1) * length // points)
        diverged_at = np.where(counts, np.minimum(diverged_at, lost_at), diverged_at)
    return np.where(diverged_at <= length, diverged_at, HEALTHY), steps, values
