"""Configs' scores by unit, and how noisy their aggregates are."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gridtrain.analysis.statistics.distributions import TAIL
from gridtrain.search.aggregate import aggregate_rows, trimmed

_RESAMPLES = 200  # for a standard error
_CELLS_AT_ONCE = 2**21
_ENDS = int(TAIL * _RESAMPLES)  # the resamples beyond each end of an interval
_MOST_NOISE = 3  # times the median: the most that one deviation counts for in a pooled one


class Samples:
    """The scores of some configs. Lower is better.

    Args:
        runs: [configs, units], or [configs, units, runs] if a unit has several runs. NaN is a run
            that a config lacks, and +inf one that ended with no result.
        aggregate: How all of a config's runs become its score.
        overlap: [configs]: where units are splits of one data set, the validation rows for each
            training row. It is 0 for seeds.
        copies: [configs]: whose units are all copies of one run.
    """

    def __init__(
        self, runs: np.ndarray, aggregate: str = "mean", overlap: Any = 0.0, copies: Any = False
    ) -> None:
        self.runs, self.aggregate = np.atleast_3d(runs), aggregate
        self.overlap, self.copies = np.full(len(runs), overlap), np.full(len(runs), copies)

    def __len__(self) -> int:
        return len(self.runs)

    def take(self, rows: Any) -> "Samples":
        """The samples of some of the configs."""
        return Samples(self.runs[rows], self.aggregate, self.overlap[rows], self.copies[rows])

    def with_runs(self, runs: np.ndarray) -> "Samples":
        """The same configs with other scores."""
        return Samples(runs, self.aggregate, self.overlap, self.copies)

    @functools.cached_property
    def table(self) -> np.ndarray:
        """[configs, units]: the aggregate of each unit's runs."""
        return aggregate_rows(self.runs, self.aggregate)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """[configs]: how many units each has."""
        return (~np.isnan(self.table)).sum(axis=1)

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """[configs]: the aggregate of each one's runs."""
        return aggregate_rows(self.runs.reshape(len(self), -1), self.aggregate)

    @functools.cached_property
    def widening(self) -> np.ndarray:
        """[configs]: the factor by which a standard error grows, as splits share training rows.

        This is the correction of Nadeau and Bengio (2003).
        """
        return np.sqrt(1 + self.counts * self.overlap)

    @functools.cached_property
    def is_trimmed(self) -> bool:
        """Whether any config's score is other than the mean of its runs."""
        if self.aggregate == "mean":
            return False
        return bool(trimmed((~np.isnan(self.runs)).sum(axis=(1, 2)), self.aggregate).any())

    @functools.cached_property
    def noise(self) -> np.ndarray:
        """[configs, columns]: a row's norm is the standard error of its score.

        That holds for a sum or difference of rows too, so what a unit does to all cancels. A mean
        has a scaled residual for each unit, and a median or IQM its `swings`, with the rarest
        pulled in so that a resample full of outliers blurs nothing.
        """
        if self.aggregate == "mean":
            residuals = self.runs - self.scores[:, None, None]
            is_known = ~np.isnan(self.runs)
            noise = np.where(is_known, residuals, 0).sum(axis=2)
            noise /= is_known.sum(axis=(1, 2))[:, None]
            return noise * self._scale[:, None]
        swings = self.swings
        ends = np.sort(swings)[:, [_ENDS, -1 - _ENDS]]
        widest = np.where(np.isfinite(swings), abs(swings), 0).max(axis=1, keepdims=True)
        return np.clip(swings, ends[:, :1], np.minimum(ends[:, 1:], widest))

    @functools.cached_property
    def errors(self) -> np.ndarray:
        """[configs]: the standard error of each one's score."""
        return standard_error(self.noise)

    @functools.cached_property
    def swings(self) -> np.ndarray:
        """As `noise`: how far each resample moves a median or an IQM. That may be infinite."""
        if self.aggregate == "mean":
            return self.noise
        swings = self.resampled(_RESAMPLES) - self.scores[:, None]
        return swings * self._scale[:, None] / np.sqrt(_RESAMPLES)

    def upward_error(self, swings: np.ndarray) -> np.ndarray:
        """The standard error that each row of `swings` stands for, going by its rises alone.

        A config's failed runs can only raise its resampled median or IQM. So they cast doubt on
        its lead over another, and none on another's lead over it. A mean has the same error in
        both directions.
        """
        if not self.is_trimmed:
            return standard_error(swings)
        rises = np.sort(np.fmax(swings, 0))
        most = rises[..., [-1 - _ENDS]]
        return np.sqrt(2) * standard_error(np.minimum(rises, most))

    @functools.cached_property
    def _scale(self) -> np.ndarray:
        """[configs]: what turns the spread of its units into an unbiased standard error."""
        return self.widening * np.sqrt(self.counts / np.maximum(self.counts - 1, 1))

    @functools.cached_property
    def resolution(self) -> float:
        """The smallest step between two runs' scores, such as one row of an accuracy, or 0."""
        steps = np.diff(np.unique(self.runs[np.isfinite(self.runs)]))
        return float(steps.min()) if len(steps) else 0.0

    def resampled(self, count: int) -> np.ndarray:
        """[configs, count]: the scores of whole units, drawn with replacement.

        The draws are fixed, so that a run always reads the same and its configs stay paired.
        """
        found = np.empty((len(self), count))
        for rows, runs in self.blocks(count * self.runs[0].size):
            drawn = runs[:, resamples(runs.shape[1], count)].reshape(len(rows), count, -1)
            found[rows] = aggregate_rows(drawn, self.aggregate)
        return found

    def blocks(self, cells: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields rows that have equally many units, and their runs without the units they lack.

        There are few enough at a time to hold `cells` numbers for each.
        """
        step = max(1, _CELLS_AT_ONCE // cells)
        for units in np.unique(self.counts[self.counts > 0]).tolist():
            alike = np.flatnonzero(self.counts == units)
            for rows in np.split(alike, range(step, len(alike), step)):
                runs = self.runs[rows][~np.isnan(self.table[rows])]
                yield rows, runs.reshape(len(rows), units, -1)


@functools.lru_cache(maxsize=8)
def resamples(units: int, count: int) -> np.ndarray:
    """[count, units]: draws with replacement, which are the same at every call."""
    return np.random.default_rng(0).integers(units, size=(count, units))


def standard_error(noise: np.ndarray) -> np.ndarray:
    """The standard error that each row of `Samples.noise` stands for."""
    return np.sqrt((noise * noise).sum(axis=-1))


def pooled(deviations: np.ndarray) -> float:
    """The root mean square of several deviations, capped so that no single one dominates."""
    capped = np.minimum(deviations, _MOST_NOISE * aggregate_rows(deviations, "median"))
    return np.sqrt((capped**2).sum() / len(capped))


def with_resolution(errors: np.ndarray, least: Any) -> np.ndarray:
    """`errors`, with `least` in their place wherever they are next to nothing.

    Counts, as in an accuracy, often differ by the same amount on a few seeds by chance. Their
    difference then seems to have no noise, and a t-test would call any gap significant.
    """
    return np.where(errors < least / 100, least, errors)
