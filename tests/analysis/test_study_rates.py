"""How often a comparison is right, on simulated studies whose truth is known.

`pytest -s -m ""` on this file prints the rates that docs/verdict.md gives.
"""

import numpy as np
import pytest
from scipy import stats
from simulated import member, view
from studies import SEED, Arm, flat, least, peaked, simulate

from gridtrain.analysis.statistics.optimum import find_optimum, power_law
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.ties import contenders
from gridtrain.analysis.verdict import verdict

pytestmark = pytest.mark.slow

GAP = 3
ONE = flat(1)
SPIKE = Arm((0, *[1.5] * 10))
BLOWING_UP = Arm((0, 2, 8, 8), failing=0.3, failure=100)
MEDIAN_SEEDS = (6, 7, 10)

# Each study's arms, its keys, and the power to keep at each number of seeds.
STUDIES = {
    "1 against 1": ([ONE, ONE], {}, (0.4, 0.9, 0.99)),
    "50 against 1": ([flat(50), ONE], {}, (0.5, 0.9, 0.99)),
    "1 against 50": ([ONE, flat(50)], {}, (0, 0.5, 0.99)),
    "30 against one good among 11": ([flat(30), SPIKE], {}, (0.4, 0.9, 0.99)),
    "peaked": ([peaked(7), peaked(3)], {}, (0.25, 0.75, 0.99)),
    "seeds move all by 5": ([flat(30), peaked(5)], {"common": 5}, (0.45, 0.9, 0.99)),
    "seeds move each arm by 1": ([flat(30, shared=1), flat(3, shared=1)], {}, (0.15, 0.5, 0.95)),
    "a quiet arm": ([flat(50), flat(1, noise=0.05)], {}, (0.95, 0.95, 0.99)),
    "a noisy best": ([Arm((0, *[2] * 11), (3, *[1] * 11)), flat(3)], {}, (0.05, 0.1, 0.25)),
    "heavy tails": ([flat(30, tails="heavy"), flat(2, tails="heavy")], {}, (0.3, 0.45, 0.85)),
    "skewed": ([flat(30, tails="skewed"), flat(3, tails="skewed")], {}, (0.2, 0.7, 0.95)),
    "diverging": ([flat(30, failing=0.15), flat(3)], {}, (0.35, 0.85, 0.99)),
    "blowing up": ([BLOWING_UP, BLOWING_UP], {}, (0.15, 0.7, 0.99)),
    "6 arms of 1": ([ONE] * 6, {}, (0.25, 0.75, 0.99)),
    "4 arms of 1 to 20": ([flat(20), ONE, peaked(5), flat(3)], {}, (0.15, 0.75, 0.99)),
    "halving": ([flat(16), ONE], {"kept": 1}, (0.1, 0.6, 0.99)),
    "confirm=10": ([flat(30), peaked(5)], {"fresh": 10}, (0.6, 0.75, 0.99)),
    "iqm": ([flat(10), ONE], {"how": "iqm", "common": 1}, (0.5, 0.9, 0.99)),
    "median": ([flat(10), ONE], {"how": "median", "common": 1}, (0.3, 0.6, 0.85)),
}


def rates(study, seeds, trials):
    """How often the worst-served interval holds, no winner is called, and a gap is found."""
    arms, keys, _ = STUDIES[study]
    intervals, leads = simulate(arms, seeds, trials, **keys)
    held = (intervals[..., 0] <= 0) & (intervals[..., 1] >= 0)
    # Moving an arm moves its leads alike, so the same trials give the power.
    found = leads[:, 0, -1] + GAP > 0
    return held.mean(axis=0).min(), (leads <= 0).all(axis=(1, 2)).mean(), found.mean()


@pytest.mark.parametrize("study", STUDIES)
def test_intervals_and_ties_hold_their_rate_and_keep_their_power(study):
    _, keys, power = STUDIES[study]
    seeds = MEDIAN_SEEDS if "how" in keys else (1, 3, 5) if "fresh" in keys else (3, 5, 10)
    trials = 200 if "how" in keys else 500
    held, tied, found = np.transpose([rates(study, each, trials) for each in seeds])
    print(study, *(", ".join(f"{x:.0%}" for x in row) for row in (held, tied, found)), sep=" | ")
    assert min(*held, *tied) >= least(trials)
    assert np.all(found >= least(trials, power))


@pytest.mark.parametrize("how", ["median", "iqm"])
def test_equal_values_stay_tied_when_two_runs_in_five_fail(how):
    _, leads = simulate([flat(1, tails="failing")] * 2, 10, 300, how=how)
    tied = (leads <= 0).all(axis=(1, 2)).mean()
    print(how, "often failing", tied)
    assert tied >= least(300)


def compared(tables):
    members = [
        member({"arm": arm, "k": str(k), "seed": seed}, score)
        for arm, table in tables.items()
        for (k, seed), score in np.ndenumerate(table)
    ]
    judged = verdict(view(members, options={"compare": ["arm"]}))
    return {arm.settings["arm"]: arm for arm in judged.comparison.arms}


def test_more_tries_win_a_plain_test_and_not_the_comparison():
    rng, trials, plain, called, held, found = np.random.default_rng(SEED), 100, 0, 0, 0, 0
    for _ in range(trials):
        many, few = rng.normal(100, 1, (20, 6)), rng.normal(100, 0.2, (1, 6))
        plain += stats.ttest_rel(many[many.mean(axis=1).argmin()], few[0]).pvalue < 0.05
        arms = compared({"many": many, "few": few, "worse": few + 2})
        called += not (arms["many"].tied and arms["few"].tied)
        held += arms["many"].low <= 100 <= arms["many"].high
        found += not arms["worse"].tied
    assert plain > 20
    assert called <= 5
    assert min(held, found) >= 95


@pytest.mark.parametrize("sigma", [0.25, 1])
def test_equal_log_normal_losses_stay_tied_in_the_whole_verdict(sigma):
    rng, trials, tied, held = np.random.default_rng(SEED), 300, 0, np.zeros(2)
    for _ in range(trials):
        table = rng.lognormal(-(sigma**2) / 2, sigma, (11, 5))
        arms = compared({"many": table[1:], "few": table[:1]})
        tied += all(arm.tied for arm in arms.values())
        held += [arms[name].low <= 1 <= arms[name].high for name in ("many", "few")]
    print("log-normal", sigma, held.min() / trials, tied / trials)
    assert min(*held, tied) / trials >= least(trials)


def valley(x):
    return x**2


def cliff(x):
    """Gentle below the optimum and steep above it, as a learning rate's is."""
    return 2 * (np.exp(x) - x - 1)


def wall(x):
    """Better up to the optimum, and diverged past it."""
    return np.where(x > 0, np.inf, -x)


# The curve's shape and depth in deviations, the ratio between rates, how far a seed moves the
# optimum, and how many widths there are from 64 to 1,024.
CURVES = {
    "parabola, rates x2": (valley, 10, 2, 0, 5),
    "cliff, rates x2": (cliff, 10, 2, 0, 5),
    "cliff, rates x10": (cliff, 10, 10, 0, 5),
    "shallow, rates x2": (valley, 1, 2, 0, 5),
    "moved by seeds, rates x1.2": (valley, 100, 1.2, 0.2, 5),
    "divergence, rates x3, 17 widths": (wall, 100, 3, 0, 17),
}


def optimum_of(rates, table, **keys):
    order = np.argsort(scores := table.mean(axis=1))
    finished = Samples(table[order[: np.isfinite(scores).sum()]])
    return find_optimum(rates[order], scores[order], np.flatnonzero(contenders(finished)), **keys)


def scaling_study(rng, curve, seeds):
    """How many widths' optima are held, the exponent's error, and its margin."""
    shape, depth, ratio, moved, count = CURVES[curve]
    widths, exponent = np.geomspace(64, 1024, count), -(rng.uniform() ** 2)
    tried = float(ratio) ** np.arange(-60, 61)
    tried = tried[abs(np.log(tried)) < max(3.5, 3.5 * np.log(ratio))]
    truths = np.exp(rng.uniform(-0.5, 0.5) * np.log(ratio)) * (widths / 256) ** exponent
    optima = []
    for truth in truths:
        away = np.log(tried / truth)[:, None] + moved * rng.normal(size=seeds)
        optima.append(optimum_of(tried, depth * shape(away) + rng.normal(size=away.shape)))
    _, fitted, margin = power_law(widths, optima)
    held = [each.low <= truth <= each.high for each, truth in zip(optima, truths, strict=True)]
    return np.mean(held), abs(fitted - exponent), margin


@pytest.mark.parametrize("curve", CURVES)
def test_the_best_rate_and_its_exponent_are_in_their_intervals(curve):
    rng, trials, found = np.random.default_rng(SEED), 200, []
    for seeds in (3, 10):
        held, error, margin = np.transpose(
            [scaling_study(rng, curve, seeds) for _ in range(trials)]
        )
        found.append((held.mean(), np.mean(error <= margin), np.median(margin)))
    held, covered, margins = np.transpose(found)
    print(curve, held.round(3), covered.round(3), margins.round(2))
    assert held.min() >= least(trials * CURVES[curve][-1])
    assert covered.min() >= least(trials)
    assert margins.max() < 0.75


@pytest.mark.parametrize("samples", [10, 30, 100])
@pytest.mark.parametrize("truth", [0, 2.8])
def test_the_best_of_scattered_rates_is_in_its_interval(truth, samples):
    """A second axis matters as much as the rate, whose optimum is in the middle or near an end."""
    rng, trials, held, bounded = np.random.default_rng(SEED), 500, 0, 0
    for _ in range(trials):
        rate, other = rng.uniform(-3, 3, (2, samples, 1))
        table = 10 * (valley(rate - truth) + valley(other)) + rng.normal(size=(samples, 3))
        found = optimum_of(np.exp(rate[:, 0]), table, scattered=True)
        held += found.low <= np.exp(truth) <= found.high
        bounded += not found.is_unbounded
    print(truth, samples, "samples", held / trials, bounded / trials)
    assert held / trials >= least(trials)
    assert samples < 30 or bounded / trials > 0.5
