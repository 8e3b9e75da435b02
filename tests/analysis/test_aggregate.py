"""Medians and interquartile means, against scipy.stats and on scores whose truth is known.

`pytest -s -m ""` on this file prints the rates that docs/verdict.md gives.
"""

import functools
import math

import numpy as np
import pytest
from scipy import stats
from simulated import member, view

from gridtrain.analysis.leaderboard import leaderboard
from gridtrain.analysis.statistics.intervals import intervals
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.ties import contenders
from gridtrain.analysis.tables import summary_columns, to_frame
from gridtrain.analysis.verdict import verdict
from gridtrain.search.aggregate import aggregate, aggregate_rows
from gridtrain.search.ranked_configs import rank_configs

SCIPY = {
    "mean": np.mean,
    "median": np.median,
    "iqm": functools.partial(stats.trim_mean, proportiontocut=0.25),
}
each_trimmed = pytest.mark.parametrize("how", ["median", "iqm"])


def run_of(table, how, metric="val_loss", **options):
    """`table` has each config's scores by seed. None diverged, and NaN was not run."""
    members = [
        member({"name": name, "seed": seed}, score or 0, "diverged" if score is None else "done")
        for name, row in table.items()
        for seed, score in enumerate(row)
        if score is None or not math.isnan(score)
    ]
    return view(members, [metric], {"aggregate": how, **options})


def names(configs):
    return [config.settings["name"] for config in configs]


@pytest.mark.parametrize("how", SCIPY)
def test_the_aggregates_are_scipys(how):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(14), np.arange(14)))
    values = rng.normal(size=len(groups))
    values[np.flatnonzero(groups > 10)[::3]] = np.nan
    expected = [SCIPY[how](values[(groups == g) & ~np.isnan(values)]) for g in range(1, 14)]
    np.testing.assert_allclose(aggregate(values, groups, how), [np.nan, *expected])
    rows = np.where(groups == np.c_[1:14], values, np.nan)
    np.testing.assert_allclose(aggregate_rows(rows, how), expected)
    np.testing.assert_allclose(aggregate_rows(rows[5, groups == 6], how), expected[5])


@each_trimmed
@pytest.mark.parametrize(("metric", "sign"), [("val_loss", 1), ("return", -1)])
def test_an_outlier_or_a_divergence_is_trimmed_as_the_worst_seed(how, metric, sign):
    table = {
        "steady": [3, 3, 3, 3, 3],
        "outlier": [1, 2, 2, 2, 900],
        "one diverged": [1, 2, 2.5, 3, None],
        "most diverged": [1, 1, None, None, None],
    }
    table = {name: [score and sign * score for score in row] for name, row in table.items()}
    configs = rank_configs(run_of(table, how, metric))
    assert names(configs) == ["outlier", "one diverged", "steady", "most diverged"]
    assert [*configs.score * sign] == [2, 2.5, 3, 1]
    assert [*configs.complete] == [True, True, True, False]
    assert names(rank_configs(run_of(table, "mean", metric)))[:2] == ["steady", "outlier"]


def test_the_median_steps_count_a_seed_that_never_got_there():
    curves = {"fast": [[0, 0, 0], [1, 0, 0], [1, 1, 1]], "slow": [[1, 1, 0]] * 3}
    members = [
        member({"name": name, "seed": seed}, curve)
        for name, rows in curves.items()
        for seed, curve in enumerate(rows)
    ]
    keys = {"rank_by": "steps_to_target", "target.metric": "val_loss", "target.value": 0}
    configs = rank_configs(view(members, options=keys | {"aggregate": "median"}))
    assert (names(configs), [*configs.score]) == (["fast", "slow"], [20, 30])


@each_trimmed
def test_the_interval_is_scipys_percentile_bootstrap_at_the_expanded_level(how):
    values = np.random.default_rng(0).lognormal(size=40)
    level = 2 * stats.norm.cdf(math.sqrt(40 / 39) * stats.t.ppf(0.975, 39)) - 1
    expected = stats.bootstrap(
        [values], SCIPY[how], confidence_level=level, method="percentile", rng=1
    ).confidence_interval
    assert verdict(run_of({"a": values}, how)).interval == pytest.approx(expected, rel=0.04)
    high, low = verdict(run_of({"a": -values[::-1]}, how, "return")).interval
    assert (-low, -high) == pytest.approx(expected, rel=0.04)


@each_trimmed
@pytest.mark.parametrize("row", [[1, 2], [1, 2, 3, 5, 6], [1, 2, 3, 4, 5, None]])
def test_too_few_seeds_for_an_interval(how, row):
    assert "too few runs for an interval" in str(verdict(run_of({"a": row}, how)))


def test_the_tables_give_the_score_and_its_interval():
    run = run_of({"a": [1, 2, 3, 3, 4, 59], "b": [4, 5, 9]}, "median")
    summary = to_frame(summary_columns(run))
    found = summary[[f"val_loss_{name}" for name in ("median", "low", "high", "mean")]]
    np.testing.assert_array_equal(found, [[3, 1, 59, 12], [5, np.nan, np.nan, 6]])
    board = leaderboard(run, rank_configs(run), 5)
    cells = [row[2] for row in (board.header, *board.rows)]
    assert cells == ["val_loss (median)", "3 (1 to 59)", "5"]
    assert "name=a, with" in str(verdict(run))


def test_an_interval_that_ends_at_zero_has_no_sign():
    assert "interval 0 to 5" in str(verdict(run_of({"a": range(6)}, "median", "return")))


def test_many_configs_get_the_intervals_that_each_gets_alone():
    table = np.random.default_rng(0).normal(size=(3000, 7))
    alone = [intervals(Samples(table[[row]], "iqm"))[0] for row in (0, 1500, -1)]
    np.testing.assert_allclose(intervals(Samples(table, "iqm"))[[0, 1500, -1]], alone)


@each_trimmed
def test_ties_follow_the_aggregate(how):
    """With only 8 seeds, one lucky seed would leave it open whether over a quarter are lucky."""
    best = [1.0, 1.1, 0.9, 1.05, 0.95, 1.02, 0.98, 1.0] * 2
    table = {
        "best": best,
        "twin with an outlier": [*best[:0:-1], 1e30],
        "twin with a divergence": [*best[:0:-1], None],
        "worse with a lucky seed": [-20, *(score + 1 for score in best[1:])],
        "worse on other seeds": [*[math.nan] * 16, 2, 2.1, 1.9, 2.05, 1.95],
        "blown up": [1e3, 1e9, 1e20, 1e38, 1e5, 1e12, 1e30, 1e25],
    }
    judged = verdict(run_of(table, how))
    assert names([judged.best, *judged.tied]) == [*table][:3]


@each_trimmed
def test_one_count_apart_is_a_tie_though_the_middle_seeds_agree(how):
    table = {"a": [6, 6, 6, 6, 10], "b": [7, 7, 7, 7, 3]}
    assert names(verdict(run_of(table, how)).tied) == ["b"]


def test_a_best_that_often_diverges_beats_nobody():
    table = {"fragile": [1, 1.01, 1.02, None, None], "steady": [2, 2.01, 2.02, 2, 2]}
    assert names(verdict(run_of(table, "median")).tied) == ["steady"]


def normal(rng, shape):
    return rng.normal(size=shape)


def shared(rng, shape):
    """Each seed moves all configs alike, by five deviations."""
    return rng.normal(size=shape) + 5 * rng.normal(size=shape[1])


def log_normal(rng, shape):
    return rng.lognormal(size=shape)


def failing(rng, shape):
    """A run in five fails to learn."""
    return rng.normal(size=shape) + 20 * (rng.random(shape) < 0.2)


def often_failing(rng, shape):
    """Two runs in five fail, which is more than an interquartile mean trims."""
    return rng.normal(size=shape) + 20 * (rng.random(shape) < 0.4)


def diverging(rng, shape):
    return np.where(rng.random(shape) < 0.1, np.inf, rng.normal(size=shape))


def accuracy(rng, shape):
    return -rng.binomial(200, 0.97, shape) / 200


def held(how, noise, seeds):
    """The share of intervals that hold the true score."""
    rng = np.random.default_rng(0)
    truth = SCIPY[how](noise(rng, (10_000, 20)).ravel())
    low, high = intervals(Samples(noise(rng, (2000, seeds)), how)).T
    return np.mean((low < truth) & (truth < high))


@pytest.mark.slow
@each_trimmed
@pytest.mark.parametrize("noise", [normal, log_normal, failing, often_failing, diverging])
def test_the_interval_holds_the_true_score(how, noise):
    rates = [held(how, noise, seeds) for seeds in (6, 10, 20)]
    print(how, noise.__name__, np.round(rates, 2))
    assert min(rates) > 0.93


def kept(how, noise, offsets, seeds, trials):
    """[trials, configs]: which were the best or tied with it, or had no score to be tested on."""
    rng, found = np.random.default_rng(0), np.ones((trials, len(offsets)), bool)
    for left in found:
        table = np.reshape(offsets, (-1, 1)) + noise(rng, (len(offsets), seeds))
        scores = aggregate_rows(table, how)
        order = np.argsort(scores)[: np.isfinite(scores).sum()]
        if len(order):
            left[order] = contenders(Samples(table[order], how))
    return found


@pytest.mark.slow
@each_trimmed
@pytest.mark.parametrize(
    ("noise", "configs"),
    [
        (normal, 2),
        (normal, 100),
        *((noise, 12) for noise in (shared, log_normal, failing, diverging, accuracy)),
    ],
)
def test_the_true_best_is_kept(how, noise, configs):
    """Among equals, which is the hardest case, any one of them may be named the true best."""
    rates = [kept(how, noise, [0] * configs, seeds, 200).mean() for seeds in (3, 5, 10)]
    print(how, noise.__name__, configs, np.round(rates, 2))
    assert min(rates) > 0.93


@pytest.mark.slow
@each_trimmed
def test_ties_hold_when_two_runs_in_five_fail(how):
    """The winner is then often a config whose few failures were all trimmed."""
    rates = [kept(how, often_failing, [0] * 12, seeds, 200).mean() for seeds in (3, 4, 5, 10, 20)]
    print(how, "often failing", np.round(rates, 2))
    assert min(rates) > 0.93


@pytest.mark.slow
@each_trimmed
@pytest.mark.parametrize(
    ("noise", "least"), [(normal, [0.5, 0.9, 0.99]), (failing, [0.01, 0.3, 0.5])]
)
def test_worse_configs_are_dropped(how, noise, least):
    offsets = [0, 0, *[5] * 10]
    rates = [1 - kept(how, noise, offsets, seeds, 100)[:, 2:].mean() for seeds in (3, 5, 10)]
    print(how, noise.__name__, np.round(rates, 2))
    assert np.all(np.array(rates) > least)
