"""Simulated studies whose truth is known, judged by the statistics behind `compare`."""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics.gaps import least_leads
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.selection import estimate
from gridtrain.search.aggregate import aggregate_rows

SEED = 31415
"""The method was tuned on other seeds. After tuning it on this one, draw another."""


@dataclass(frozen=True)
class Arm:
    """Configs with these true scores, in units of a seed's usual deviation. Lower is better."""

    means: tuple
    noise: float | tuple = 1
    shared: float = 0
    """What a seed does to all of this arm's configs."""
    tails: str = "normal"
    failing: float = 0
    """The chance that a member of any config but the first has `failure` added."""
    failure: float = np.inf

    def draw(self, rng, common):
        """[configs, seeds]. `common` is what each seed does to every arm."""
        shape = len(self.means), len(common)
        errors = {
            "normal": lambda: rng.normal(size=shape),
            "heavy": lambda: rng.standard_t(3, shape) / np.sqrt(3),
            "skewed": lambda: (rng.lognormal(-0.125, 0.5, shape) - 1) / 0.533,
        }[self.tails]()
        table = np.c_[list(self.means)] + errors * np.reshape(self.noise, (-1, 1))
        table[1:][rng.random(shape)[1:] < self.failing] += self.failure
        return table + common + self.shared * rng.normal(size=shape[1])


def flat(configs, **keys):
    return Arm((0,) * configs, **keys)


def peaked(configs, steepness=2, **keys):
    return Arm(tuple(sorted(steepness * (np.arange(configs) - configs // 2) ** 2)), **keys)


def judged(arms, seeds, rng, *, common=0, how="mean", fresh=0, kept=None):
    """One study: each arm's interval, and the least lead of each over each other.

    `kept` is how many of an arm's configs finish, chosen as by halving on these very scores.
    """
    effects, later, found = common * rng.normal(size=seeds), common * rng.normal(size=fresh), []
    for arm in arms:
        table = arm.draw(rng, effects)
        scores = aggregate_rows(table, how)
        order = np.argsort(scores)[: np.isfinite(scores).sum()]
        tuning, again, stopped = Samples(table[order], np.arange(seeds), how), None, 0
        if fresh:
            again = Samples(arm.draw(rng, later)[order[:1]], seeds + np.arange(fresh), how)
        if kept:
            stopped, tuning = (tuning.contenders.rows >= kept).sum(), tuning.take(slice(kept))
        found.append(estimate(tuning, again, stopped=stopped))
    return np.array([each.interval for each in found]), least_leads(found)


def simulate(arms, seeds, trials, **keys):
    """For arms whose true bests are all 0: [trials, arms, 2] intervals, and the leads."""
    rng = np.random.default_rng(SEED)
    return map(
        np.array, zip(*(judged(arms, seeds, rng, **keys) for _ in range(trials)), strict=True)
    )
