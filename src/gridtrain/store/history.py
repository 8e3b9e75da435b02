"""The evaluations of many members, end to end, so that each question is one array operation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class History:
    """An answer has shape [members], with NaN for a member that has no finite value."""

    metrics: tuple[str, ...]
    lengths: np.ndarray
    """[members]: how many evaluations each has."""
    steps: np.ndarray
    """[evaluations]: the first member's in ascending order, then the second's, and so on."""
    values: np.ndarray
    """[evaluations, metrics]"""

    @classmethod
    def empty(cls, members: int, metrics: Sequence[str]) -> "History":
        """The history of members that have never been evaluated."""
        values = np.zeros((0, len(metrics)), np.float32)
        return cls(tuple(metrics), np.zeros(members, np.int64), np.zeros(0, np.int64), values)

    @staticmethod
    def join(parts: Sequence["History"]) -> "History":
        """The members of several histories with the same metrics."""
        arrays = zip(*((part.lengths, part.steps, part.values) for part in parts), strict=True)
        return History(parts[0].metrics, *map(np.concatenate, arrays))

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """[members]: the index of each one's first evaluation."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """[evaluations]: the member that each belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @functools.cached_property
    def last_step(self) -> np.ndarray:
        """[members]: the step of each one's last evaluation, or 0."""
        last = np.where(self.lengths > 0, self.starts + self.lengths - 1, -1)
        return np.append(self.steps, 0)[last]

    def take(self, rows: Any) -> "History":
        """The members that an index array, a mask or a slice picks."""
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (np.cumsum(lengths) - lengths)
        picked = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return History(self.metrics, lengths, self.steps[picked], self.values[picked])

    def until(self, steps: np.ndarray | int) -> "History":
        """The history as it stood at one step, or at a step for each member."""
        return self.where(self.steps <= np.broadcast_to(steps, self.lengths.shape)[self.owners])

    def after(self, steps: np.ndarray) -> "History":
        """What came later than a step for each member."""
        return self.where(self.steps > steps[self.owners])

    def where(self, kept: np.ndarray) -> "History":
        """Only the evaluations in a mask of shape [evaluations]."""
        lengths = np.bincount(self.owners[kept], minlength=len(self.lengths))
        return History(self.metrics, lengths, self.steps[kept], self.values[kept])

    def extended(self, rows: np.ndarray, steps: np.ndarray, values: np.ndarray) -> "History":
        """The history with later evaluations of the members in `rows`, which must be in order."""
        owners = np.concatenate([self.owners, rows])
        order = np.argsort(owners, kind="stable")
        pairs = ([self.steps, steps], [self.values, values])
        lengths = np.bincount(owners, minlength=len(self.lengths))
        return History(self.metrics, lengths, *(np.concatenate(pair)[order] for pair in pairs))

    def with_metrics(self, metrics: Sequence[str]) -> "History":
        """The history with these columns, in this order."""
        if tuple(metrics) == self.metrics:
            return self
        values = np.stack([self.column(metric) for metric in metrics], axis=1)
        return History(tuple(metrics), self.lengths, self.steps, values)

    def aligned(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps that any member has, and [members, steps, metrics] with NaN for no value."""
        steps, places = np.unique(self.steps, return_inverse=True)
        values = np.full((len(self.lengths), len(steps), len(self.metrics)), np.nan)
        values[self.owners, places] = np.where(np.isfinite(self.values), self.values, np.nan)
        return steps, values

    def column(self, metric: str) -> np.ndarray:
        """[evaluations]: one metric, which is NaN throughout if these members lack it."""
        if metric not in self.metrics:
            return np.full(len(self.steps), np.nan, self.values.dtype)
        return self.values[:, self.metrics.index(metric)]

    def last(self, metric: str, *, of_any_weights: bool = False) -> np.ndarray:
        """The metric at each member's last evaluation.

        A member whose metric has come back from NaN before is in another gap if it ends on NaN,
        and has the value before that gap. That does not hold for the score of a split, which would
        then be that of other weights, unless `of_any_weights` allows it.
        """
        values, starts = self.column(metric), self.starts[self.lengths > 0]
        ends = (self.starts + self.lengths)[self.lengths > 0] - 1
        gaps = np.isnan(values)
        if gaps.any() and (of_any_weights or not metric.startswith(("train_", "val_", "test_"))):
            places = np.arange(len(values))
            last_value = np.maximum.reduceat(np.where(gaps, -1, places), starts)
            first_gap = np.minimum.reduceat(np.where(gaps, places, len(values)), starts)
            ends = np.where(first_gap < last_value, last_value, ends)
        return self._per_member(values[ends])

    def best(self, metric: str, sign: int) -> tuple[np.ndarray, np.ndarray]:
        """Each member's value with the lowest `sign * metric`, and the first step that had it."""
        values = self.column(metric)
        best = sign * self._least(np.where(np.isfinite(values), sign * values, np.nan))
        return best, self.first_step(values == best[self.owners])

    def at(self, metric: str, steps: np.ndarray) -> np.ndarray:
        """The metric at the evaluation that each member had at its step in `steps`."""
        values = self.column(metric)
        return self._least(np.where(self.steps == steps[self.owners], values, np.nan))

    def first_step(self, mask: np.ndarray) -> np.ndarray:
        """The step of each member's first evaluation at which `mask`, of [evaluations], holds."""
        return self._least(np.where(mask, self.steps, np.nan))

    def _least(self, values: np.ndarray) -> np.ndarray:
        return self._per_member(np.fmin.reduceat(values, self.starts[self.lengths > 0]))

    def _per_member(self, values: np.ndarray) -> np.ndarray:
        spread = np.full(len(self.lengths), np.nan, values.dtype)
        spread[self.lengths > 0] = np.where(np.isfinite(values), values, np.nan)
        return spread
