"""`compare`: what the table and the verdict say of each value."""

import io
import math
import shlex
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulated import member, product, scored, view

import gridtrain as gt
from gridtrain.analysis.reranking import reranked
from gridtrain.analysis.results import Results
from gridtrain.analysis.terminal import print_results
from gridtrain.analysis.verdict import verdict
from gridtrain.cli.main import main

RATES = [0.001, 0.01, 0.1, 1.0]
GRID = {"opt": ["a", "b"], "lr": RATES, "seed": range(4)}
BY_OPT = {"compare": ["opt"]}


@pytest.fixture
def loss():
    """Best at `lr`, with a little noise."""
    rng = np.random.default_rng(0)
    return lambda s, lr=0.01, depth=0.1: (
        1 + depth * math.log10(s["lr"] / lr) ** 2 + 0.002 * rng.normal()
    )


def table(run):
    return Results(Path(), run).comparison


def printed(run):
    print_results(run, text := io.StringIO())
    return text.getvalue()


def lines(run, topic):
    return [line.text for line in verdict(run).lines if line.topic == topic]


@pytest.mark.parametrize(("metric", "sign"), [("val_loss", 1), ("return", -1)])
def test_untuned_values_get_students_intervals_and_the_paired_test(metric, sign):
    scores = {"a": [10.0, 11.0, 12.5, 10.5], "b": [11.0, 12.5, 13.0, 12.0]}
    axes = {"opt": ["b", "a"], "seed": range(4)}
    run = scored(axes, lambda s: sign * scores[s["opt"]][s["seed"]], BY_OPT, [metric])
    rows = table(run)
    assert (rows.opt.tolist(), rows.tied.tolist()) == (["a", "b"], [True, False])
    for row in rows.itertuples():
        expected = stats.ttest_1samp(sign * np.array(scores[row.opt]), 0).confidence_interval()
        assert (row.low, row.high) == pytest.approx(expected)
    gap = stats.ttest_rel(scores["b"], scores["a"]).confidence_interval()
    assert (rows.gap_low[1], rows.gap_high[1]) == pytest.approx(gap, rel=1e-6)
    assert lines(run, "Behind")[0].endswith(f"by 1.12 ({gap.low:.3f} to {gap.high:.2f}).")


def test_each_value_is_judged_at_its_own_best(loss):
    best, behind = {"a": 0.01, "b": 0.1, "c": 0.01}, {"a": 0, "b": 0, "c": 0.5}
    axes = GRID | {"opt": [*best]}
    run = scored(axes, lambda s: loss(s, best[s["opt"]]) + behind[s["opt"]], BY_OPT)
    rows = table(run).set_index("opt").sort_index()
    assert rows.lr.to_dict() == best
    assert rows.tied.tolist() == [True, True, False]
    assert rows.gap_low["c"] < 0.5 < rows.gap_high["c"] < 0.52
    assert lines(run, "Among the rest")[0].endswith(" beats opt=c.")
    assert not lines(run, "Edge") + lines(run, "Unequal tuning")


def test_one_seed_tests_nothing(loss):
    run = scored(GRID | {"seed": [0]}, lambda s: loss(s) + (s["opt"] == "b"), BY_OPT)
    assert table(run).tied.all()
    assert table(run)[["low", "high", "gap_low"]].isna().all(axis=None)
    assert lines(run, "Untested")[0].startswith("too few runs. With 1 seed ")


@pytest.mark.parametrize("options", [BY_OPT, {}])
def test_one_command_extends_every_value_that_lies_on_an_edge(loss, options):
    best = {"a": 0.01, "b": 100, "c": 1e-5}
    run = scored(GRID | {"opt": [*best]}, lambda s: loss(s, best[s["opt"]]), options)
    (line,) = (line for line in verdict(run).lines if line.code)
    assert line.topic == ("Edge" if options else "Under-tuned")
    assert "for opt=b, lr=1 is the highest" in line.text
    assert "for opt=c, lr=0.001 is the lowest" in line.text
    assert " lr=1e-05,0.0001,0.001,0.01,0.1,1.0,10.0,100.0 " in line.code


def test_a_command_that_extends_the_best_and_a_loser_is_printed_once(loss):
    run = scored(GRID, lambda s: loss(s, 100) + (s["opt"] == "b"))
    assert [line.topic for line in verdict(run).lines if line.code] == ["Edge"]
    assert lines(run, "Under-tuned")[0].startswith("for opt=b, lr=1 is the highest")


def test_a_losing_architecture_on_an_edge_is_flagged(loss):
    axes = {"model.hidden": [[8], [8, 8]], "lr": RATES}
    run = scored(axes, lambda s: loss(s, 0.01 if len(s["model.hidden"]) > 1 else 100))
    assert [*verdict(run).under_tuned] == ["model.hidden=[8]"]


@pytest.mark.parametrize("options", [BY_OPT, {}])
def test_a_value_that_always_diverged_is_offered_lower_rates(loss, options):
    run = scored(GRID, lambda s: loss(s) if s["opt"] == "a" else None, options)
    (line,) = (line for line in verdict(run).lines if line.code)
    assert "for opt=b, lr=0.001 is the lowest" in line.text
    assert " lr=1e-05,0.0001,0.001," in line.code
    if options:
        row = table(run).iloc[1]
        assert (row.status, row.tied, row.edge) == ("diverged", False, "lr")
        assert row[["lr", "score", "gap"]].isna().all()


@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize(("most", "dtype"), [(30, np.float32), (300, np.float64)])
def test_a_value_that_blew_up_is_not_tied(loss, most, dtype, aggregate):
    rng = np.random.default_rng(0)
    members = [
        member(s, 10 ** rng.uniform(3, most) if s["opt"] == "b" else loss(s), dtype=dtype)
        for s in product(GRID | {"opt": ["a", "b", "c"], "seed": range(6)})
    ]
    run = view(members, options=BY_OPT | {"aggregate": aggregate})
    assert table(run).set_index("opt").tied.to_dict() == {"a": True, "b": False, "c": True}
    assert "opt=b blew up" in lines(run, "Behind")[0]
    assert not lines(run, "Among the rest")


def test_a_value_that_loses_seeds_has_no_gap(loss):
    run = scored(GRID, lambda s: loss(s) if s["opt"] == "a" else 0.5 if s["seed"] else None, BY_OPT)
    assert table(run).opt.tolist() == ["a", "b"]
    assert np.isnan(table(run).gap[1])
    assert lines(run, "Unstable") == ["opt=b diverged on 1 of 4 seeds."]


def test_a_value_with_configs_missing_says_so(loss):
    def run(status):
        lacking = lambda s: s["opt"] == "b" and s["lr"] == 0.01  # noqa: E731
        members = [member(s, loss(s), status if lacking(s) else "done") for s in product(GRID)]
        return view(members, options=BY_OPT)

    assert table(run("pending")).tied.all()
    assert lines(run("pending"), "Best so far") and not lines(run("pending"), "Clear")
    assert lines(run("failed"), "Failed")[0].startswith("1 of 4 configs of opt=b.")


def test_unequal_budgets_are_pointed_out(loss):
    points = product(GRID | {"opt": ["a"], "wd": [0, 1, 2]}) + product(
        GRID | {"opt": ["b"], "wd": [0]}
    )
    run = view([member(s, loss(s)) for s in points], options=BY_OPT)
    (text,) = lines(run, "Unequal tuning")
    assert text.startswith("opt=a had 12 configs, and opt=b only 4, with wd fixed.")


def test_each_value_has_its_own_budget():
    score = lambda s: 9 - s["k"] + (s["opt"] == "b")  # noqa: E731
    run = scored({"k": range(4), "opt": ["a", "b"]}, score, BY_OPT | {"samples": 8})
    assert lines(run, "Budget") == [
        "for opt=a, the best val_loss was 9 after 1, 8 after 2, 6 after 4 samples; "
        "for opt=b, the best val_loss was 10 after 1, 9 after 2, 7 after 4 samples."
    ]


def test_values_that_define_the_metric_are_not_compared(loss):
    defined = {"incomparable": {"val_loss": ["opt"]}}
    run = scored(GRID, lambda s: loss(s) + (s["opt"] == "b"), BY_OPT, **defined)
    assert table(run).tied.all()
    assert lines(run, "Untested")[0].endswith("is measured differently.")


def test_every_value_has_a_name_and_edges_of_its_own(loss):
    best = {0.99991: 100, 0.99992: 1e-5, None: 0.01}
    points = product({"b2": [0.99991, 0.99992], "lr": RATES}) + product({"lr": RATES})
    run = view([member(s, loss(s, best[s.get("b2")])) for s in points], options={"compare": ["b2"]})
    names = {arm.name for arm in verdict(run).comparison.arms}
    assert names == {"b2=0.99991", "b2=0.99992", "no b2"}
    assert verdict(run).extension == {"lr": [1e-5, 1e-4, *RATES, 10, 100]}
    assert " 0.99992 " in printed(run)


def test_the_best_rate_follows_its_power_law_for_each_parametrisation(loss):
    powers, widths = {"standard": -1, "mup": 0}, [64, 128, 256, 512, 1024]
    axes = {"kind": [*powers], "width": widths, "lr": np.geomspace(1e-3, 0.1, 11).tolist()}
    best = lambda s: 0.011 * (s["width"] / 256) ** powers[s["kind"]]  # noqa: E731
    options = {"compare": ["kind", "width"]}
    run = scored(axes | {"seed": range(5)}, lambda s: loss(s, best(s), depth=1), options)
    for row in table(run).to_dict("records"):
        assert row["optimum_low"] < best(row) < row["optimum_high"]
        assert row["optimum"] == pytest.approx(best(row), rel=0.2)
    for scaling in verdict(run).comparison.scalings:
        assert scaling.low < powers[scaling.arms[0].settings["kind"]] < scaling.high
    texts = {text.partition(",")[0]: text for text in lines(run, "Best lr")}
    assert "so it falls with width" in texts["with kind=standard"]
    assert "so it transfers" in texts["with kind=mup"]


def test_rates_far_apart_never_show_a_transfer(loss):
    run = scored(
        {"width": range(1, 101), "lr": RATES, "seed": range(3)}, loss, {"compare": ["width"]}
    )
    assert "neither a trend nor that it transfers" in lines(run, "Best lr")[0]


def test_a_rate_that_halving_stopped_on_a_close_call_may_be_the_best():
    early = dict(zip([1e-4, *RATES], [9, 2.03, 2, 2.03, 9], strict=True))
    noise = {lr: np.roll([0.1, 0, -0.1, 0], place) for place, lr in enumerate(early)}
    members = [
        member(s, [score, 1 + score / 9])
        if s["lr"] == 0.01
        else member(s, score, stopped_by="halving")
        for s in product(GRID | {"lr": [*early]})
        for score in [early[s["lr"]] + noise[s["lr"]][s["seed"]]]
    ]
    rows = table(view(members, options=BY_OPT))
    assert rows[["optimum_low", "optimum", "optimum_high"]].values.tolist() == [[1e-4, 0.01, 1]] * 2


def test_the_trend_has_the_turns_that_are_beyond_the_noise():
    rng, errors = np.random.default_rng(0), [0.7, 0.5, 0.47, 0.53, 0.5299, 0.55, 0.49, 0.45]
    axes = {"width": range(8), "seed": range(5)}
    run = scored(axes, lambda s: errors[s["width"]] + 0.003 * rng.normal(), {"compare": ["width"]})
    (scaling,) = verdict(run).comparison.scalings
    assert [arm.settings["width"] for arm in scaling.turns] == [0, 2, 5, 7]


def test_fresh_seeds_give_the_scores_and_may_change_the_order(loss):
    members = [member(s, loss(s) + 0.001 * (s["opt"] == "b")) for s in product(GRID)]
    first = table(view(members, options=BY_OPT)).opt[0]
    again = product(GRID | {"lr": [0.01], "seed": range(100, 105)})
    fresh = [member(s, loss(s) + (s["opt"] == first)) for s in again]
    run = view(members, options=BY_OPT, confirmations=fresh)
    assert table(run).opt[1] == first
    assert table(run).score.tolist() == pytest.approx([1, 2], abs=0.01)
    assert f"The tuning put opt={first} first" in lines(run, "Fresh seeds")[0]


def test_fresh_seeds_that_are_too_few_to_test_are_given_apart(loss):
    members = [member(s, loss(s)) for s in product(GRID | {"seed": [0, 1]})]
    fresh = [member(s, 7) for s in product(GRID | {"lr": [0.01], "seed": [100, 101]})]
    run = view(members, options=BY_OPT | {"aggregate": "median"}, confirmations=fresh)
    assert [" has 7 " in text for text in lines(run, "Fresh seeds")] == [True, True]


def test_fresh_seeds_count_only_where_they_cover_the_replicates(loss):
    members = [member(s, loss(s)) for s in product(GRID)]
    fresh = [member(s, 7) for s in product(GRID | {"lr": [0.01], "seed": [100, 101]})]
    run = view(members, confirmations=fresh)
    assert not lines(reranked(run, {"replicates": "lr"}, "show"), "Fresh seeds")
    over_opt = reranked(run, {"replicates": "opt"}, "show")
    assert lines(over_opt, "Fresh seeds")[0].startswith("lr=0.01 has 7 ")
    assert ", seeds and opt " in lines(over_opt, "Variation")[0]


def test_equal_scores_whose_mean_is_rounded_are_tied():
    points = product({"opt": ["a", "b"], "seed": range(3)})
    run = view([member(point, 0.1, dtype=np.float64) for point in points], options=BY_OPT)
    assert table(run).tied.tolist() == [True, True]


def test_a_run_its_file_and_a_later_reading_agree(capsys):
    def train(key, lr, width):
        last = 1 + 1 / width + jnp.log(lr * width) ** 2 + 0.01 * jax.random.normal(key)
        return {"loss": last + jnp.array([2.0, 1.0, 0.0])}

    grid = {"width": [2.0, 8.0], "lr": [0.125, 0.25, 0.5], "seed": range(3)}
    keys = {"out": "run", "quiet": True, "report": False}
    found = gt.run(train, grid, compare="width", **keys).comparison
    assert found[["width", "lr"]].values.tolist() == [[8, 0.125], [2, 0.5]]
    pd.testing.assert_frame_equal(pd.read_csv("run/comparison.csv"), found, check_dtype=False)

    grid |= gt.open("run").verdict.extension
    plain = gt.run(train, grid, **keys)
    assert plain.comparison is None
    assert not Path("run/comparison.csv").exists()
    later = gt.open("run", compare="width")
    assert later.comparison.score.tolist() == found.score.tolist()
    assert later.comparison.edge.tolist() == ["", ""]
    assert main(["show", "run", "compare=width"]) == 0
    assert str(later.verdict) in capsys.readouterr().out
    with pytest.raises(gt.InputError, match="Did you mean 'width'"):
        gt.open("run", compare="widht")

    joined = plain.members[["member", "width", "lr", "seed"]].merge(plain.history)
    pd.testing.assert_frame_equal(plain.curves, joined)


@pytest.mark.slow
def test_the_suggested_command_rescues_an_under_tuned_baseline(capsys):
    words = "optimizer=adamw,sgd lr=1e-3,1e-2,1e-1 seed=range(4) steps=200 out=run report=false"
    assert main(words.split()) == 0
    assert "Under-tuned: for optimizer=sgd, lr=0.1 is the highest" in capsys.readouterr().out
    before = gt.open("run", compare="optimizer")
    assert before.comparison.tied.tolist() == [True, False]

    assert main([word for word in shlex.split(before.verdict.command) if "=" in word]) == 0
    after = pd.read_csv("run/comparison.csv")
    assert after[["lr", "tied"]].values.tolist() == [[0.01, True], [1, True]]
    assert gt.open("run").view.info["member_steps"] == 2 * 2 * 4 * 200


def test_curves_keep_an_axis_and_a_column_of_one_name_apart():
    curves = Results(Path(), scored({"step": [1, 2]}, lambda s: [3.0, s["step"]])).curves
    assert curves[["axis.step", "step", "val_loss"]].values.tolist() == [
        [1, 10, 3],
        [1, 20, 1],
        [2, 10, 3],
        [2, 20, 2],
    ]
