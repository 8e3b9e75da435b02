"""Configs' scores over seeds, and which configs could be as good as the first."""

import functools
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics.bootstrap import resampled
from gridtrain.analysis.statistics.distributions import deviation_bound, expected_luck, t_quantile
from gridtrain.search.aggregate import aggregate_rows

_FENCE = 6  # median deviations from the median: a robust score feels no seed further out
_NEAREST = 4  # the fewest rivals whose noise counts as usual
_CLOSE = 2  # usual errors of a gap, beyond luck
_CAP = 4  # usual deviations behind the first config: a seed that is worse says no more


@dataclass(frozen=True)
class Samples:
    """Some configs, the first of which was chosen as their best. Lower is better."""

    table: np.ndarray
    """[configs, seeds]: NaN where a config lacks the seed, and +inf where it diverged."""
    seeds: np.ndarray
    """[seeds]: ascending numbers, which pair these samples with others."""
    aggregate: str = "mean"

    @classmethod
    def of(cls, scores: np.ndarray, configs: np.ndarray, seeds: np.ndarray, how: str) -> "Samples":
        """From each member's score, its config as a number from 0, and its seed."""
        seeds, columns = np.unique(seeds, return_inverse=True)
        table = np.full((configs.max() + 1, len(seeds)), np.nan)
        table[configs, columns] = scores
        return cls(table, seeds, how)

    def take(self, rows: np.ndarray | slice) -> "Samples":
        """The samples of some of the configs."""
        return Samples(self.table[rows], self.seeds, self.aggregate)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """[configs]: how many seeds each has."""
        return np.count_nonzero(~np.isnan(self.table), axis=1)

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """[configs]: the aggregate of each one's seeds."""
        if self.aggregate == "mean":
            return np.nansum(self.table, axis=1) / self.counts
        scores = np.empty(len(self.table))
        for rows, own in self._by_seeds():
            scores[rows] = aggregate_rows(self.table[rows][:, own], self.aggregate)
        return scores

    @functools.cached_property
    def noise(self) -> np.ndarray:
        """[configs, len(keys)]: a row's norm is the standard error of its score.

        That holds for a sum or difference of rows too, so what a seed does to all cancels. A mean
        has its scaled residuals here, and a median or IQM its deviations over resampled seeds.
        """
        freedom = np.maximum(self.counts - 1, 1)[:, None]
        if self.aggregate == "mean":
            residuals = self.table - self.scores[:, None]
            return np.where(np.isnan(self.table), 0, residuals / np.sqrt(freedom * (freedom + 1)))
        parts = self._by_seeds()
        tables = [_fenced(self.table[rows][:, seeds]) for rows, seeds in parts]
        drawn = np.vstack([resampled(table, self.aggregate) for table in tables])
        drawn = drawn[np.argsort(np.concatenate([rows for rows, _ in parts]))]
        drawn -= drawn.mean(axis=1, keepdims=True)
        return drawn * np.sqrt((freedom + 1) / freedom / drawn.shape[1])

    @property
    def keys(self) -> np.ndarray:
        """Names for the columns of `noise`."""
        return self.seeds if self.aggregate == "mean" else np.arange(self.noise.shape[1])

    def _by_seeds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each distinct set of seeds, the configs that have it and a mask of its seeds."""
        masks, codes = np.unique(~np.isnan(self.table), axis=0, return_inverse=True)
        return [(np.flatnonzero(codes.ravel() == code), mask) for code, mask in enumerate(masks)]

    @functools.cached_property
    def contenders(self) -> "Contenders":
        """The configs that could be as good as the first."""
        size, seeds, first = len(self.table), self.counts[0], self.table[0]
        if seeds < 2 or size == 1:
            return Contenders(np.arange(size), self, np.ones(size, bool))
        # The usual error of a gap: that of the nearest rivals, as far as the first's own allows.
        own = standard_error(self.noise[0])
        rivals = max(_NEAREST, size // 2)
        nearest = np.sort(standard_error(self.noise[1 : 1 + rivals] - self.noise[0]))
        allowed = np.sqrt(2) * own * deviation_bound(seeds - 1, 1 - 1 / size)
        usual = min(nearest[(len(nearest) - 1) // 2], allowed)
        ceiling = np.where(np.isnan(first), np.nanmax(first), first)
        ceiling += np.sqrt(seeds) * max(_CAP * usual, 2 * own)
        capped = Samples(np.minimum(self.table, ceiling), self.seeds, self.aggregate)

        errors = np.maximum(standard_error(capped.noise - capped.noise[0]), usual)
        errors = np.where(self.counts > 1, errors, own * np.sqrt(seeds + 1))
        behind = capped.scores - capped.scores[0]
        luck = expected_luck(size)
        near = behind <= (luck + t_quantile(seeds - 1)) * errors
        rows = np.flatnonzero(near & (self.table <= ceiling).any(axis=1))
        return Contenders(rows, capped.take(rows), behind[rows] <= (luck + _CLOSE) * usual)


@dataclass(frozen=True)
class Contenders:
    """Some of the rows of `Samples`, starting with the first."""

    rows: np.ndarray
    capped: Samples
    """Their samples, with each seed's score kept near the first config's.

    One seed that blows up would make a config too noisy to rule out. A cap can only flatter a
    config, so one that is behind with it is behind without it.
    """
    close: np.ndarray
    """[rows]: which are near enough to the first that the usual noise could have swapped them."""


def _fenced(table: np.ndarray) -> np.ndarray:
    """Each config's scores, with outliers pulled in to `_FENCE` median deviations."""
    centre = np.median(table, axis=1, keepdims=True)
    distances = abs(table - centre)
    usual = np.median(distances, axis=1, keepdims=True)
    widest = np.where(np.isfinite(distances), distances, 0).max(axis=1, keepdims=True)
    reach = np.where(usual > 0, _FENCE * usual, widest)
    return np.clip(table, centre - reach, centre + reach)


def standard_error(noise: np.ndarray) -> np.ndarray:
    """The standard error that each row of `Samples.noise` stands for."""
    return np.linalg.norm(noise, axis=-1)
