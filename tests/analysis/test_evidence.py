"""What counts as evidence: folds, replicates, copied seeds and metrics that a fold lacks.

`pytest -s -m ""` on this file prints the rates that docs/verdict.md gives.
"""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from simulated import member, scored, view
from studies import least

import gridtrain as gt
from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.reranking import reranked
from gridtrain.analysis.statistics.intervals import intervals
from gridtrain.analysis.statistics.ties import contenders
from gridtrain.analysis.verdict import verdict
from gridtrain.grid.table import MemberTable, columns_of
from gridtrain.search.blank_folds import scores_at
from gridtrain.search.ranked_configs import rank_configs
from gridtrain.search.ranking import Ranking
from gridtrain.search.roles import unassigned

NAN = math.nan


def run_of(table, axis, options=None, metric="val_loss"):
    """`table` is [configs, values of `axis`, seeds]."""
    keys = ("name", axis, "seed")
    axes = dict(zip(keys, map(range, np.shape(table)), strict=True))
    table = np.asarray(table)
    return scored(axes, lambda s: table[tuple(s[key] for key in keys)], options, [metric])


def corrected(values, overlap):
    """Nadeau and Bengio's interval."""
    error = np.sqrt((1 / len(values) + overlap) * np.var(values, ddof=1))
    return pytest.approx(stats.t.interval(0.95, len(values) - 1, np.mean(values), error), rel=1e-4)


@pytest.mark.parametrize(
    ("axis", "options", "overlap", "scope"),
    [
        ("data.fold", {}, 1 / 3, "over 4 folds, with these seeds"),
        ("data.seed", {"replicates": "data.seed"}, 1 / 4, "over 4 splits, with these seeds"),
        ("fold", {"replicates": "fold"}, 1 / 3, "over 4 folds, with these seeds"),
        ("env", {"replicates": "env"}, 0, "over 3 seeds, each across env, on their splits"),
    ],
)
def test_intervals_and_gaps_are_over_what_is_independent(axis, options, overlap, scope):
    table = np.random.default_rng(0).normal([[[20]], [[30]]], 1, (2, 4, 3))
    units = table.mean(axis=2 if overlap else 1)
    judged = verdict(run_of(table, axis, options))
    assert judged.interval == corrected(units[0], overlap)
    assert f"{scope}).\nClear: " in str(judged)
    assert f"at 95% confidence {scope}." in str(judged)

    first, second = verdict(run_of(table, axis, options | {"compare": "name"})).comparison.arms
    assert (first.low, first.high) == corrected(units[0], overlap)
    assert (second.gap.low, second.gap.high) == corrected(units[1] - units[0], overlap)


def test_copies_of_a_seed_change_no_verdict():
    folds = np.array([[0.57, 0.62, 0.68], [0.62, 0.635, 0.685]])[..., None]
    one, many = (verdict(run_of(folds.repeat(n, axis=2), "data.fold")) for n in (1, 20))
    assert many.interval == pytest.approx(one.interval)
    assert len(many.tied) == len(one.tied) == 1


@pytest.mark.parametrize("options", [{}, {"compare": "name"}, {"aggregate": "iqm"}])
def test_seeds_that_differ_by_rounding_alone_test_nothing(options):
    rounding = 1e-7 * np.random.default_rng(0).normal(size=(2, 1, 20))
    judged = verdict(run_of(np.array([[[0.5]], [[0.6]]]) + rounding, "data.fold", options))
    assert (judged.interval, judged.tied) == (None, None)
    assert "Untested: the seeds all give the same scores, so they count as one run." in str(judged)
    assert "95%" not in str(judged)


def test_seeds_with_one_accuracy_and_other_losses_are_no_copies():
    def scores(s):
        return [[0.3 + 0.01 * s["seed"], 0.95 - 0.2 * s["k"] + 0.005 * s["k"] * s["seed"]]]

    axes, metrics = {"k": [0, 1], "seed": range(5)}, ["val_loss", "val_accuracy"]
    judged = verdict(scored(axes, scores, {"rank_by": "val_accuracy"}, metrics))
    assert judged.tied == []
    assert "too few runs for an interval over 5 seeds" in str(judged)


def test_a_fold_where_the_metric_is_undefined_counts_for_no_config():
    """On the last fold no row is positive, so only a model that flags some has an F1: of 0."""
    table = [[0.9, 0.8, 0.85, 0], [0.7, 0.8, 0.75, NAN], [1, 1, NAN, NAN]]
    run = run_of(np.array(table)[..., None], "data.fold", metric="val_f1")
    configs, judged = rank_configs(run), verdict(run)
    assert [config.settings["name"] for config in configs] == [0, 1, 2]
    assert [*configs.score] == pytest.approx([0.85, 0.75, 1])
    assert [*configs.complete] == [True, True, False]
    assert judged.interval[0] == pytest.approx(0.85 - 4.3027 * 0.05 * math.sqrt(2 / 3), rel=1e-4)
    assert "Missing: val_f1 is undefined on 1 of 4 folds" in str(judged)


def test_a_later_divergence_changes_no_cut_by_halving():
    members = [
        member({"data.fold": 0}, [0.5, 0.6]),
        member({"data.fold": 1}, [NAN], "diverged", steps=15),
    ]
    run = view(members, ["val_f1"])
    early, late = (scores_at(run.grid, Ranking.of_view(run), np.full(2, n)) for n in (10, 20))
    np.testing.assert_allclose([early, late], [[-0.5, NAN], [-0.6, np.inf]])


def test_a_stored_run_keeps_a_direction_that_its_name_no_longer_gives():
    run = scored({"k": [1, 2]}, lambda s: [[s["k"], s["k"]]], metrics=["score", "val_score"])
    assert verdict(run).best.settings == {"k": 2}
    with pytest.raises(gt.InputError, match="Add rank_direction"):
        reranked(run, {"rank_by": "val_score"}, "show")


def test_the_axes_that_are_named_like_a_seed_or_a_fold():
    draws = "fold cv_fold fold_id kfold init_seed dataseed seeds data.seed SEED split trial run_id"
    others = "folds n_fold num_seeds unfold manifold seeding split_size runs"
    axes = {name: [0, 1] for name in f"{draws} {others}".split()}
    axes |= {"site_fold": ["a", "b"], "data.split": ["random", "time"], "reseed": [False, True]}
    axes |= {"fixed_seed": [3, 3]}
    points = [{name: values[row] for name, values in axes.items()} for row in (0, 1)]
    table = MemberTable.of(columns_of(points), ["a", "b"], ["a", "b"], np.ones(2, int))
    assert unassigned(table, [*axes], ()) == [*draws.split(), "site_fold"]


def test_a_run_asks_what_a_fold_axis_means_and_halves_without_a_blank_fold():
    def evaluate(state, lr, fold):
        return {"f1": jnp.where(fold < 2, lr + fold / 10, jnp.where(lr > 0.55, 0, jnp.nan))}

    def run(**keys):
        program = gt.Program(lambda: jnp.float32(0), lambda state: state + 1, evaluate)
        keys |= {"search": "halving", "halving": {"first_step": 1}, "quiet": True, "report": False}
        return gt.run(program, {"lr": [0.5, 0.6], "fold": range(3)}, steps=2, **keys)

    with pytest.raises(gt.InputError, match=r"replicates=fold"):
        run()
    results = run(replicates="fold")
    assert results.best_config == {"lr": 0.6}
    assert [*results.summary.f1_mean] == pytest.approx([0.65, 0.55])


def cross_validated(rng, trials, folds):
    """[trials, 2, folds]: the errors of two equally good least-squares fits, and their true mean.

    Each trial draws 60 rows, and each fit sees its own five of the ten features that matter.
    """
    rows, features = 60, 5
    x = rng.normal(size=(trials, 2, rows, features))
    y = 0.3 * x.sum(axis=(1, 3))[:, None, :, None] + rng.normal(size=(trials, 1, rows, 1))
    errors = []
    for fold in range(folds):
        val = np.arange(rows) % folds == fold
        weights = np.linalg.pinv(x[:, :, ~val]) @ y[:, :, ~val]
        errors.append(np.square(x[:, :, val] @ weights - y[:, :, val]).mean(axis=(2, 3)))
    truth = (1 + features * 0.3**2) * (1 + features / ((~val).sum() - features - 1))
    return np.stack(errors, axis=-1), truth


def folds(count, seeds, noise):
    def draw(rng, trials):
        errors, truth = cross_validated(rng, trials, count)
        return errors[..., None] + noise * rng.normal(size=(*errors.shape, seeds)), truth

    return draw, "data.fold", {}


def replicates(alike, seeds, how):
    """Four environments. The share `alike` of a run's variance is its seed's luck in them all."""

    def draw(rng, trials):
        own, luck = (rng.normal(size=(trials, 2, envs, seeds)) for envs in (4, 1))
        return np.c_[[-1, -0.5, 0.5, 1]] + alike**0.5 * luck + (1 - alike) ** 0.5 * own, 0

    return draw, "env", {"replicates": "env", "aggregate": how}


CASES = {
    "3 folds": folds(3, 1, 0),
    "10 folds": folds(10, 1, 0),
    "5 folds, 3 seeds": folds(5, 3, 0.1),
    "5 folds, 6 copies": folds(5, 6, 0),
    **{f"mean, {alike}": replicates(alike, 3, "mean") for alike in (0, 0.5, 1)},
    **{f"iqm, {alike}": replicates(alike, 6, "iqm") for alike in (0, 0.5, 1)},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_intervals_and_ties_hold_their_rate(case):
    """Each trial is two equal configs. The first run gives the layout, and the trials fill it."""
    (draw, axis, options), trials, batch = CASES[case], 1000, 50
    tables, truth = draw(np.random.default_rng(0), trials)
    tables = tables.reshape(-1, 2 * batch, *tables.shape[2:])
    ordered = np.arange(tables[0].size).reshape(tables[0].shape)
    evidence = Evidence(rank_configs(run_of(ordered, axis, options)))
    held, tied = [], []
    for table in tables:
        samples = evidence.samples_of(table.ravel())
        low, high = intervals(samples.take(slice(0, None, 2))).T
        held += [*(low < truth) & (truth < high)]
        pairs = np.argsort(samples.scores.reshape(-1, 2)) + 2 * np.arange(batch)[:, None]
        tied += [contenders(samples.take(pair)).all() for pair in pairs]
    print(case, f"{np.mean(held):.1%}", f"{np.mean(tied):.1%}", sep=" | ")
    assert min(np.mean(held), np.mean(tied)) >= least(trials)
