"""What an arm's seeds say about its true best, though its best config was chosen by them.

A score's error has two parts. What a seed does to all of an arm's contenders favours none of them,
and may cancel against another arm. What it does to one config alone is what the choice feeds on.
docs/studies.md has the method and its measured rates.
"""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics.distributions import (
    expected_luck,
    f_quantile,
    most_luck,
    t_quantile,
)
from gridtrain.analysis.statistics.intervals import FEWEST_TO_RESAMPLE, Bounds
from gridtrain.analysis.statistics.samples import Samples, standard_error

_NOISIER = 0.95  # the confidence at which a config is noisier than the other contenders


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
    keys: np.ndarray
    """The `Samples.keys` of `noise`, which pair it with another arm's."""
    seeds: int
    better: Side = Side()
    """Another config may be the true best."""
    worse: Side = Side()
    """The chosen config may have been lucky."""
    is_flattered: bool = True
    """Whether the score includes seeds that chose the config."""

    @property
    def interval(self) -> Bounds:
        """The 95% interval of the arm's true best."""
        shared = t_quantile(self.seeds - 1) * standard_error(self.noise)
        below = self.better.shift + np.hypot(shared, self.better.reach)
        above = self.worse.shift + np.hypot(shared, self.worse.reach)
        return float(self.score - below), float(self.score + above)


def estimate(
    tuning: Samples, fresh: Samples | None = None, untested: int = 0, stopped: int = 0
) -> Estimate | None:
    """Estimates an arm's true best. Returns None if the chosen config has too few seeds.

    Args:
        tuning: The arm's finished configs, best first.
        fresh: The first of them on seeds that had no part in choosing it. They alone give the
            score if they are as many as the others, and enough. If not, all seeds do.
        untested: How many more contenders there are, like the last of `tuning`.
        stopped: How many it was chosen over by halving, which have no final score.
    """
    fewest = 2 if tuning.aggregate == "mean" else FEWEST_TO_RESAMPLE
    scored, share = _scored(tuning, fresh, fewest)
    seeds = int(scored.counts[0])
    if seeds < fewest:
        return None
    near, close = tuning.contenders.capped, tuning.contenders.close
    pool = close & (near.counts > 1)
    shared = near.noise[pool].sum(axis=0) / max(pool.sum(), 1)
    errors, freedom = _own_errors(near, pool, near.noise - shared, scored)

    size = untested + int(close.sum())
    behind = near.scores - near.scores[0]
    lucky = expected_luck(size) * errors[0]
    spread = most_luck(size, freedom[0]) * errors[0] - lucky
    if stopped:  # nothing says how much of the noise they shared, so none is taken to be
        whole = standard_error(scored.noise[0]) * np.sqrt(seeds / tuning.counts[0])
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
    return Estimate(float(scored.scores[0]), noise, scored.keys, seeds, better, worse, share > 0)


def _scored(tuning: Samples, fresh: Samples | None, fewest: int) -> tuple[Samples, float]:
    """The samples that give the score, and the share of them that took part in the choice."""
    chosen = tuning.take(slice(1))
    if fresh is None:
        return chosen, 1.0
    if fresh.counts[0] >= max(chosen.counts[0], fewest):
        return fresh, 0.0
    table, seeds = np.hstack([chosen.table, fresh.table]), np.append(chosen.seeds, fresh.seeds)
    both = Samples(table, seeds, tuning.aggregate)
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
    single = standard_error(scored.noise[0]) * np.sqrt(seeds) if len(pool) > 1 else 0.0
    errors = np.where(measured, np.sqrt(variances), single)
    return errors, np.where(measured, freedom, seeds - 1).tolist()
