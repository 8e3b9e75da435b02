"""What an arm's seeds say about its true best, though its best config was chosen by them.

A score's error has two parts. What a seed does to all of an arm's contenders favours none of them,
and may cancel against another arm. What it does to one config alone is what the choice feeds on.
docs/studies.md has the method and its measured rates.
"""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics.distributions import (
    deviation_bound,
    expected_luck,
    f_quantile,
    most_luck,
    t_quantile,
)
from gridtrain.analysis.statistics.intervals import FEWEST_TO_RESAMPLE, Bounds
from gridtrain.analysis.statistics.samples import Samples, standard_error
from gridtrain.analysis.statistics.ties import contenders

_NOISIER = 0.95  # the confidence at which a config is noisier than the other contenders
_CLOSE = 2  # usual errors of a gap, beyond luck
_CAP = 4  # usual deviations behind the first config: a run that is worse says no more
_NEAREST = 4  # the fewest rivals whose noise counts as usual


@dataclass(frozen=True)
class Side:
    """How far to one side of a score the true best may lie, apart from the arm's shared noise."""

    shift: float = 0.0
    """Adds to a margin."""
    reach: float = 0.0
    """Adds to it in quadrature, as an independent error does (Banerjee, 1961)."""


@dataclass(frozen=True)
class Estimate:
    """An arm's true best. Lower is better."""

    score: float
    noise: np.ndarray
    """What seeds do to the whole arm, as a row of `Samples.noise`."""
    units: int
    better: Side = Side()
    """Another config may be the true best."""
    worse: Side = Side()
    """The chosen config may have been lucky."""
    is_flattered: bool = True
    """Whether the score includes seeds that chose the config."""
    is_copied: bool = False
    """Whether its units are copies of one run."""

    @property
    def interval(self) -> Bounds:
        """The 95% interval of the arm's true best."""
        shared = t_quantile(self.units - 1) * standard_error(self.noise)
        below = self.better.shift + np.hypot(shared, self.better.reach)
        above = self.worse.shift + np.hypot(shared, self.worse.reach)
        return float(self.score - below), float(self.score + above)


def estimate(
    tuning: Samples,
    fresh: Samples | None = None,
    untested: int = 0,
    stopped: int = 0,
    tied: np.ndarray | None = None,
) -> Estimate | None:
    """Estimates an arm's true best. Returns None if the chosen config has too few seeds.

    Args:
        tuning: The arm's finished configs, best first.
        fresh: The first of them on seeds that had no part in choosing it. They alone give the
            score if they are as many as the others, and enough. If not, all seeds do.
        untested: How many more contenders there are, like the last of `tuning`.
        stopped: How many it was chosen over by halving, which have no final score.
        tied: The `contenders` of `tuning`, if the caller has them.
    """
    fewest = 2 if tuning.aggregate == "mean" else FEWEST_TO_RESAMPLE
    scored, share = _scored(tuning, fresh, fewest)
    seeds = int(scored.counts[0])
    if seeds < fewest:
        return None
    near, close = _capped(tuning, contenders(tuning) if tied is None else tied)
    pool = close & (near.counts > 1)
    shared = near.noise[pool].sum(axis=0) / max(pool.sum(), 1)
    errors, freedom = _own_errors(near, pool, near.noise - shared, scored)

    size = untested + int(close.sum())
    behind = near.scores - near.scores[0]
    lucky = expected_luck(size) * errors[0]
    spread = most_luck(size, freedom[0]) * errors[0] - lucky
    if stopped:  # nothing says how much of the noise they shared, so none is taken to be
        whole = scored.errors[0] * np.sqrt(seeds / tuning.counts[0])
        lucky += (most_luck(1 + stopped, seeds - 1) - t_quantile(seeds - 1)) * whole
    # On fresh seeds the score sheds its luck, and the lead over its rivals keeps it.
    leads = behind - (1 - share) * lucky
    reaches = np.hypot(t_quantile(freedom) * errors, (1 - share) * spread)
    rivals = slice(0 if fresh is None else 1, None)
    better = Side(
        float(np.max(-leads[rivals], initial=0)),
        float(np.max((reaches - np.maximum(leads, 0))[rivals], initial=0)),
    )
    noise = shared if fresh is None else scored.noise[0]
    worse = Side(share * lucky, share * spread)
    score, is_copied = float(scored.scores[0]), bool(scored.copies[0])
    return Estimate(score, noise, seeds, better, worse, share > 0, is_copied)


def _capped(samples: Samples, tied: np.ndarray) -> tuple[Samples, np.ndarray]:
    """The tied configs, and which of them the usual noise could have swapped with the first.

    One run that blows up would make a config seem as likely to be far better as far worse, so
    runs are capped near the first config's. A cap can only flatter a config.
    """
    size, units, first = len(samples), samples.counts[0], samples.runs[0]
    if units < 2 or size == 1:
        return samples, tied
    # The usual error of a gap: that of the nearest rivals, as far as the first's own allows.
    own, rivals = samples.errors[0], max(_NEAREST, size // 2)
    nearest = np.sort(standard_error(samples.noise[1 : 1 + rivals] - samples.noise[0]))
    allowed = np.sqrt(2) * own * deviation_bound(units - 1, 1 - 1 / size)
    usual = min(nearest[(len(nearest) - 1) // 2], allowed)
    ceiling = np.where(np.isnan(first), np.nanmax(first), first)
    ceiling += np.sqrt(units) * max(_CAP * usual, 2 * own)
    near = samples.take(tied & (samples.runs <= ceiling).any(axis=(1, 2)))
    near = near.with_runs(np.minimum(near.runs, ceiling))
    return near, near.scores - near.scores[0] <= (expected_luck(size) + _CLOSE) * usual


def _scored(tuning: Samples, fresh: Samples | None, fewest: int) -> tuple[Samples, float]:
    """The samples that give the score, and the share of them that took part in the choice."""
    chosen = tuning.take(slice(1))
    if fresh is None:
        return chosen, 1.0
    # Tuning and fresh seeds get columns of their own, so that noise pairs between any two arms.
    width, depth = chosen.runs.shape[1], max(chosen.runs.shape[2], fresh.runs.shape[2])
    runs = np.full((1, width + fresh.runs.shape[1], depth), np.nan)
    runs[:, width:, : fresh.runs.shape[2]] = fresh.runs
    if fresh.counts[0] >= max(chosen.counts[0], fewest):
        return fresh.with_runs(runs), 0.0
    runs[:, :width, : chosen.runs.shape[2]] = chosen.runs
    both = Samples(runs, tuning.aggregate, copies=chosen.copies | fresh.copies)
    return both, float(chosen.counts[0] / both.counts[0])


def _own_errors(
    near: Samples, pool: np.ndarray, residuals: np.ndarray, scored: Samples
) -> tuple[np.ndarray, list[int]]:
    """[contenders]: the standard error that each has to itself, and its degrees of freedom.

    Those in `pool` share their estimate, as a few seeds say little of it. One that is clearly
    noisier stands alone, and one with a single seed is taken to be as noisy as the chosen.
    """
    freedom, seeds = near.counts - 1, scored.counts[0]
    variances, measured = standard_error(residuals) ** 2, freedom > 0
    count = pool.sum()
    if count > 1:
        variances[pool] *= count / (count - 1)
        pooled = variances[pool].mean()
        others = np.maximum(count * pooled - variances, 0) / (count - 1)
        together = freedom[pool].sum() - freedom[pool].max()
        alone = variances > others * f_quantile(np.maximum(freedom, 1), together, _NOISIER)
        variances = np.maximum(variances, pooled)
        freedom = np.where(pool & ~alone, together, freedom)
    single = scored.errors[0] * np.sqrt(seeds) if len(pool) > 1 else 0.0
    errors = np.where(measured, np.sqrt(variances), single)
    return errors, np.where(measured, freedom, seeds - 1).tolist()
