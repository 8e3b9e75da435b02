"""Ties and intervals, against scipy.stats and on simulated scores whose truth is known.

`pytest -s -m ""` on this file prints the rates that docs/verdict.md gives.
"""

import math

import numpy as np
import pytest
from scipy import stats
from simulated import member, view

from gridtrain.analysis.statistics.intervals import intervals
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.ties import contenders
from gridtrain.analysis.verdict import verdict

SEEDS = (2, 3, 5)


def judge(table, metric="val_loss"):
    """`table` has each config's scores by seed, where NaN is a seed that was not run."""
    members = [
        member({"name": name, "seed": seed}, score)
        for name, row in table.items()
        for seed, score in enumerate(row)
        if not math.isnan(score)
    ]
    return verdict(view(members, [metric]))


def tied(table, metric="val_loss"):
    return [config.settings["name"] for config in judge(table, metric).tied]


def test_two_configs_get_the_paired_t_test():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        best = 20 + 3 * rng.normal(size=4)
        other = best + 1 + rng.normal(size=4)
        p = stats.ttest_rel(other, best).pvalue
        outcomes.add((bool(p > 0.05), bool(tied({"a": best, "b": other}))))
    assert outcomes == {(True, True), (False, False)}


def test_configs_with_other_seeds_are_compared_too():
    best, gap = [11, 12, 14], [math.nan] * 3
    assert tied({"a": best, "paired": [math.nan, 12.5, 14.51]}) == []
    assert tied({"a": best, "near": [*gap, 12, 16, 13]}) == ["near"]
    assert tied({"a": best, "far": [*gap, 22, 26, 23]}) == []
    assert tied({"a": best, "alone": [30]}) == ["alone"]


def test_scores_without_noise_are_tested_only_against_those_with_noise():
    table = {"a": [1, 1, 1], "same": [1, 1, 1], "worse": [2, 2, 2]}
    assert judge(table).tied is None
    assert tied(table | {"noisy": [3, 3.1, 2.9]}) == ["same", "worse"]


def test_one_miss_is_no_proof_against_a_perfect_score():
    assert tied({"a": [1, 1, 1], "b": [1, 1, 0.995]}, "val_accuracy") == ["b"]


def test_one_more_miss_on_each_of_two_seeds_is_no_proof():
    assert tied({"a": [0.97, 0.98], "b": [0.965, 0.975]}, "val_accuracy") == ["b"]


@pytest.mark.parametrize("blown_up", [[1e3, 1e20, 1e38], [2.2, 2.4, 6e28], [1e27, 5e28]])
@pytest.mark.parametrize(("metric", "sign"), [("val_loss", 1), ("return", -1), ("r2", -1)])
@pytest.mark.parametrize("shift", [0, -3])
def test_a_blown_up_config_is_not_tied(blown_up, metric, sign, shift):
    table = {"sound": [2.3, 2.2, 2.35][: len(blown_up)], "blown up": blown_up}
    assert tied({k: sign * (np.array(v) + shift) for k, v in table.items()}, metric) == []


def test_a_noisy_config_blurs_no_other():
    table = {
        "best": [1.00, 1.02, 0.98],
        "twin": [1.001, 1.021, 0.981],
        "noisy": [0.3, 2.5, 0.9],
        "worse": [1.31, 1.28, 1.30],
        "worst": [1.52, 1.49, 1.50],
    }
    assert tied(table) == ["twin", "noisy"]


def test_losing_on_all_of_a_few_seeds_is_too_few_to_tell():
    assert "2 are too few runs to tell" in str(judge({"a": [1, 1.1], "b": [1.2, 1.9]}))
    assert "lost on every" not in str(judge({"a": [1, 1.1], "b": [0.9, 1.9]}))


def normal(means, noise=1, shared=0, freedom=1e9):
    """Scores around `means`, where each seed moves all configs by `shared` deviations."""

    def draw(rng, seeds):
        errors = rng.standard_t(freedom, (len(means), seeds)) * np.reshape(noise, (-1, 1))
        return np.reshape(means, (-1, 1)) + errors + shared * rng.normal(size=seeds), -math.inf

    return draw


def log_normal(means, spread):
    def draw(rng, seeds):
        sigma = np.reshape(spread, (-1, 1))
        logs = sigma * rng.normal(size=(len(means), seeds)) - sigma**2 / 2
        return np.reshape(means, (-1, 1)) * np.exp(logs), 0

    return draw


def accuracy(means):
    """Of 200 rows."""
    shares = np.reshape(means, (-1, 1))
    return lambda rng, seeds: (-rng.binomial(200, shares, (len(means), seeds)) / 200, -1)


def kept(draw, seeds, trials):
    """[trials, configs]: which were the best or tied with it."""
    rng, found = np.random.default_rng(0), []
    for _ in range(trials):
        table, floor = draw(rng, seeds)
        order = np.argsort(table.mean(axis=1))
        found.append(contenders(Samples(table[order]), floor)[np.argsort(order)])
    return np.array(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "noise", "seeds"),
    [
        pytest.param([0, 0], 1, 3, id="two equals"),
        pytest.param([0] * 12, 1, 3, id="twelve equals"),
        pytest.param([0, 0, *range(10, 110, 10)], 1, 2, id="two equals among bad ones"),
        pytest.param([0] * 12, [5, *[1] * 11], 5, id="the best is the noisiest"),
    ],
)
def test_the_true_best_is_in_the_tied_set_at_the_stated_rate(means, noise, seeds):
    """Equal means are the hardest case: the true best, config 0, leads by nothing."""
    assert kept(normal(means, noise, shared=5), seeds, 500)[:, 0].mean() > 0.93


def test_bad_and_noisy_configs_do_not_blur_the_good_ones():
    draw = normal([0, 0.1, *[8] * 40, *[1000] * 10], [*[1] * 42, *[100] * 10], shared=5)
    assert kept(draw, 3, 100).sum(axis=1).mean() < 3


EQUALS = {
    "3 configs": (normal([0] * 3), 0.93),
    "200 configs": (normal([0] * 200), 0.93),
    "12, heavy tails": (normal([0] * 12, freedom=3), 0.93),
    "100, log-normal": (log_normal([1] * 100, 1), 0.93),
    "12 accuracies": (accuracy([0.97] * 12), 0.93),
    "12, the best is noisy": (normal([0] * 12, [100, *[1] * 11]), 0.93),
    "12, three rivals are noisy": (normal([0] * 12, [*[1] * 9, *[10] * 3]), 0.9),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", EQUALS)
def test_coverage(case):
    draw, with_two_seeds = EQUALS[case]
    rates = [kept(draw, seeds, 500)[:, 0].mean() for seeds in SEEDS]
    print(case, np.round(rates, 2))
    assert rates[0] > with_two_seeds
    assert min(rates[1:]) > 0.93


WORSE = {
    "10 by 5 deviations": (normal([0, 0, *[5] * 10], shared=5), [0.3, 0.8, 0.99]),
    "200 by 5 deviations": (normal([0, 0, *[5] * 200]), [0.3, 0.8, 0.99]),
    "beside a noisy one": (normal([0, 3, *[8] * 4], [1, 30, *[1] * 4]), [0.5, 0.95, 0.99]),
    "under a noisy best": (normal([0, 1, *[9] * 6], [30, *[1] * 7]), [0.5, 0.95, 0.99]),
    "90% against 97%": (accuracy([0.97, 0.97, *[0.9] * 10]), [0.2, 0.6, 0.95]),
    "blown up": (log_normal([1, 1, 1e40, 1e40], [0.05, 0.05, 10, 10]), [0.99] * 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WORSE)
def test_power(case):
    """All but the first two configs are worse."""
    draw, least = WORSE[case]
    rates = [1 - kept(draw, seeds, 100)[:, 2:].mean() for seeds in SEEDS]
    print(case, np.round(rates, 2))
    assert np.all(np.array(rates) > least)


def test_the_interval_is_students():
    values = [2.0, 2.5, 2.0, 2.9]
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert judge({"a": values}).interval == pytest.approx(tuple(expected))


def test_the_interval_keeps_to_the_metrics_range():
    assert judge({"a": [0.99, 0.9]}, "val_accuracy").interval[1] == 1
    assert judge({"a": [0.99, 0.9]}, "return").interval[1] > 1
    assert judge({"a": [0.1, 0.2]}).interval[0] == 0
    assert judge({"a": [-0.1, 0.2]}).interval[0] < -1


@pytest.mark.parametrize("losses", [[0.1, 0.13], [1e-6, 1e-4, 1e-2]])
def test_a_loss_gets_no_upper_end_from_two_seeds_or_from_a_few_far_apart(losses):
    judged = judge({"a": losses})
    assert judged.interval == (0, math.inf)
    assert f"(too few runs for an interval over {len(losses)} seeds, on this split)" in str(judged)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.1, 0.5, 1, 2])
def test_the_interval_covers_the_mean_of_a_skewed_loss(spread):
    rng, rates = np.random.default_rng(0), []
    for seeds in (2, 3, 5, 10):
        table, _ = log_normal([1] * 1000, spread)(rng, seeds)
        bounds = intervals(Samples(table))
        rates.append(np.mean((bounds[:, 0] < 1) & (bounds[:, 1] > 1)))
    print(spread, np.round(rates, 3))
    assert min(rates) > 0.93
