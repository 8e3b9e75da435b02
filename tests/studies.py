"""Simulated studies whose truth is known, judged by the statistics behind `compare`."""

import functools
import zlib
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gridtrain.analysis.statistics.gaps import least_leads
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.selection import estimate
from gridtrain.analysis.statistics.ties import contenders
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
            "failing": lambda: rng.normal(size=shape) + 20 * (rng.random(shape) < 0.4),
        }[self.tails]()
        table = (np.array(self.means) + errors.T * self.noise).T
        if self.failing:
            table[1:][rng.random(shape)[1:] < self.failing] += self.failure
        return table + common + self.shared * rng.normal(size=shape[1])


def flat(configs, **keys):
    return Arm((0,) * configs, **keys)


def peaked(configs, steepness=2, **keys):
    return Arm(tuple(sorted(steepness * (np.arange(configs) - configs // 2) ** 2)), **keys)


@functools.cache
def estimates(arm, copy, seeds, trials, *, common=0, how="mean", fresh=0, kept=None):
    """An arm's estimate in each trial. They are kept, as many studies have the same arm.

    `copy` tells equal arms of one study apart. `kept` is how many of the arm's configs finish,
    chosen as by halving on these very scores.
    """
    shared = common * np.random.default_rng(SEED).normal(size=(trials, seeds + fresh))
    rng, found = np.random.default_rng([SEED, copy, zlib.crc32(repr(arm).encode())]), []
    for effects in shared:
        table = arm.draw(rng, effects[:seeds])
        scores = aggregate_rows(table, how)
        order = np.argsort(scores)[: np.isfinite(scores).sum()]
        tuning, again, stopped = Samples(table[order], how), None, 0
        if fresh:
            again = Samples(arm.draw(rng, effects[seeds:])[order[:1]], how)
        if kept:
            stopped, tuning = contenders(tuning)[kept:].sum(), tuning.take(slice(kept))
        found.append(estimate(tuning, again, stopped=stopped))
    return found, np.array([each.interval for each in found])


def simulate(arms, seeds, trials, **keys):
    """For arms whose true bests are all 0: [trials, arms, 2] intervals, and the leads."""
    copies = [arms[:place].count(arm) for place, arm in enumerate(arms)]
    each_arm = (estimates(*pair, seeds, trials, **keys) for pair in zip(arms, copies, strict=True))
    found, intervals = zip(*each_arm, strict=True)
    leads = [least_leads(trial) for trial in zip(*found, strict=True)]
    return np.stack(intervals, axis=1), np.array(leads)


def least(trials, rate=0.95):
    """What this true rate reaches in all but one such test in a thousand."""
    return np.maximum(stats.binom.ppf(0.001, trials, rate), 0) / trials
