"""report.html in real Chromium. Tests share one browser, and the pages of the runs in `RUNS`."""

import dataclasses
import itertools
import re
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from chase import evolve
from dense_runs import fractal
from descent import descend
from report_pages import Page, chromium
from simulated import lifelike, member, product, scored, view

import gridtrain as gt
from gridtrain.analysis.report import write_report
from gridtrain.analysis.tables import summary_columns
from gridtrain.analysis.verdict import verdict
from gridtrain.errors import RunError
from gridtrain.store.saves import Saves

pytestmark = pytest.mark.slow

HOSTILE = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "<a href='#x'>link</a>",
    "<b>$x^2$ %{y} &amp;",
    "<!--{{ 7 * 7 }}",
]
RATES = [1e-3, 1e-2, 0.1, 1.0]
LONG = [
    f"/data/experiments/pretrained/checkpoints/{part}/weights/of/the/last/epoch/model.safetensors"
    for part in ("resnet50", "resnet101", "vit")
]


def plain_run():
    axes = {"lr": RATES, "weight_decay": [0.0, 0.1], "optimizer": ["adamw", "sgd"], "seed": [0, 1]}
    return lifelike(product(axes))


def crossed_run():
    """The loss is best at a=1 b=1 c=0, and the other metrics at a=3 b=2 c=1."""

    def metrics(s):
        size = s["a"] + s["b"] / 4 + s["c"] / 8
        return [[size, size / 10, size / 20, size]] * 2

    names = ["val_loss", "val_accuracy", "test_accuracy", "norm"]
    return scored({"a": [1, 2, 3], "b": [1, 2], "c": [0, 1]}, metrics, metrics=names)


def stopped_run():
    """Of 100 steps. Halving stops k=3 and k=4, and patience and divergence a seed each."""
    curves = {
        (1, 0): ([9, 8, 7, 6, 5, 4, 3, 2, 1, 1], "done", None),
        (1, 1): ([5, 4, 3], "done", "patience"),
        (2, 0): ([8] * 9 + [3], "done", None),
        (2, 1): ([6, 6], "diverged", None),
        **{(3, seed): ([2 + seed], "done", "halving") for seed in (0, 1)},
        **{(4, seed): ([50, 40, 30], "done", "halving") for seed in (0, 1)},
    }
    members = [
        member({"k": k, "seed": seed}, curve, state, stopped_by=why)
        for (k, seed), (curve, state, why) in curves.items()
    ]
    return view(members)


def long_run():
    axes = {"model.pretrained.path": LONG, "a_setting_with_a_long_name": range(5), "k": [1, 2]}
    return lifelike(product(axes))


def valley(settings):
    """The best rate is 1 / width, where the loss is 1 + 1 / width."""
    noise = np.random.default_rng([settings["seed"], settings["width"], int(1e6 * settings["lr"])])
    best = 1 / settings["width"]
    return 1 + best + np.log2(settings["lr"] / best) ** 2 / 10 + noise.normal(0, 0.002)


def study_run():
    axes = {"width": [4, 16, 64], "lr": (2.0 ** np.arange(-8, 1)).tolist(), "seed": range(3)}
    return scored(axes, valley, {"compare": ["width"]})


RUNS = {
    "plain": plain_run,
    "crossed": crossed_run,
    "stopped": stopped_run,
    "long": long_run,
    "study": study_run,
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def shared_pages():
    return {}


@pytest.fixture
def show(browser, shared_pages, tmp_path):
    """Opens a file, a run, or one of `RUNS`. A console error or a request fails the test."""
    opened = []

    def open_page(run):
        if not isinstance(run, str):
            page = Page(browser, run if isinstance(run, Path) else write_report(run, tmp_path))
        elif page := shared_pages.get(run):
            page.tab.set_viewport_size({"width": 1280, "height": 720})
            if page.tab.input_value("#filter"):
                page.filter("")
            page.tab.select_option("#result", index=0)
        else:
            page = shared_pages[run] = Page(browser, write_report(RUNS[run](), tmp_path))
        opened.append(page)
        assert page.problems == []
        return page

    yield open_page
    for page in opened:
        assert page.problems == []
        if page not in shared_pages.values():
            page.tab.close()


def lines_of(traces):
    return [trace for trace in traces if "error_y" in trace]


def test_an_error_leaves_the_page_of_what_was_saved(show, monkeypatch):
    def fails_once(self, flush=Saves.flush, **keys):
        monkeypatch.setattr(Saves, "flush", flush)
        raise RunError("the disk is gone")

    class Breaking(gt.Callback):
        def on_start(self, view):
            monkeypatch.setattr(Saves, "flush", fails_once)

    descend([0.5], report=True)
    with pytest.raises(RunError, match="the disk is gone"):
        descend([0.01, 0.02], report=True, callbacks=[Breaking()])
    page = show(Path("run/report.html"))
    assert page.text(".badge") == "interrupted" and sorted(page.column("lr")) == ["0.01", "0.02"]


def test_the_charts_show_the_results(show):
    page, run = show("plain"), plain_run()
    assert page.charts() == ["heatmap", "curves", *(f"profile-{i}" for i in range(3)), "parallel"]
    cells = page.texts("#heatmap .textpoint")
    best = np.array([m.history[-1, 1] for m in run.members[:24]]).reshape(-1, 2).mean(1).min()
    assert (len(cells), cells[0], cells.count("×")) == (8, f"{best:.3g}", 2)
    assert page.tab.evaluate("$('profile-0').layout.xaxis.type") == "log"
    assert page.tab.locator(".badge").count() == 0

    page.tab.select_option("#heatmap-y", "optimizer")
    assert page.texts("#heatmap .ytick") == ["adamw", "sgd"]
    page.tab.select_option("#heatmap-y", "weight_decay")
    page.point_at("heatmap", 0, 0)
    page.tab.mouse.down(), page.tab.mouse.up()
    assert any(" lr=0.001 weight_decay=0 " in entry for entry in page.key("curves"))


def test_stopped_configs_give_their_step_and_are_not_drawn_as_finishers(show):
    page = show("stopped")
    assert page.column("k") == ["1", "2", "4", "3"]
    assert page.column("step") == ["30–100 of 100", "100 of 100", "30 of 100", "10 of 100"]
    assert page.column("stopped_by") == ["patience", "", "halving", "halving"]
    assert "stopped by halving at step 30 of 100" in page.point_at("heatmap", 3, 0)
    assert "patience stopped 1 of 2 seeds" in page.point_at("profile-0", 1, 2)
    assert "stopped by halving at step 10 of 100" in page.point_at("profile-0", 3, 0, "yaxis2")

    (colours,) = page.cell_colours(4, 1)[..., :3]
    assert (np.ptp(colours, axis=1) < 20).tolist() == [False, False, True, True]  # which are grey
    assert max(map(float, page.texts("#heatmap .cbaxis text"))) < 30
    assert lines_of(page.traces("profile-0"))[0]["y"] == [2, 3, None, None]
    ends = [x for trace in page.traces("parallel") for x in trace["x"][1::3]]
    assert sorted(ends) == pytest.approx([0.2, 0.2, 1, 1, 1])  # the best is drawn twice


def test_the_first_curves_are_of_finishers_even_if_they_share_a_value(show):
    members = [
        member(
            {"lr": lr, "k": k},
            [3, k] if lr == 1 else [2],
            stopped_by=None if lr == 1 else "halving",
        )
        for lr, k in itertools.product(RATES, range(3))
    ]
    assert show(view(members)).key("curves")[:3] == [f"#{k + 1} lr=1 k={k}" for k in range(3)]


def test_at_a_rung_every_config_that_got_there_is_compared(show):
    page = show("stopped")
    page.choose("val_loss@10")
    assert lines_of(page.traces("profile-0"))[0]["y"] == [7, 7, 2.5, 50]
    assert page.outline() == (2, 0)
    page.choose("val_loss@30")
    assert lines_of(page.traces("profile-0"))[0]["y"] == [5, 8, None, 30]


def test_each_count_says_what_it_counts(show):
    page = show("stopped")
    assert page.text("#counts").split(" · ") == [
        "4 configs × 2 seeds = 8 members",
        "1 member diverged, in 1 config",
        "4 members stopped by halving, in 2 configs",
        "1 member stopped by patience, in 1 config",
    ]
    assert page.column("diverged") == ["0", "1 of 2 seeds", "0", "0"]
    assert page.text("#table-note").startswith("4 of 4 configs.")


def test_a_curve_breaks_where_a_seed_drops_out(show):
    page = show("stopped")
    drawn = [[y for y in trace["y"] if y is not None] for trace in page.traces("curves")]
    assert [7, 6, 5] in drawn and [6, 5, 4, 3, 2, 1, 1] in drawn
    assert [9, 8, 7, 3, 4, 5, 6, 5, 4, 3, 2, 1, 1, 1, 1, 2, 3, 4, 5, 6] in drawn  # their range
    assert "from 2 of 2 seeds" in page.point_at("curves", 20, 6)
    assert "from 1 of 2 seeds" in page.point_at("curves", 70, 3)
    assert "fewer seeds" in page.key("curves") and "A line breaks" in page.note("curves")


def test_everything_follows_the_chosen_result(show):
    page = show("crossed")

    def bests():
        thick = [t for t in page.traces("parallel") if t["line"]["width"] == 3]
        return (
            page.outline(),
            page.column("rank")[0],
            page.key("curves")[0].split()[0],
            round(thick[0]["y"][0]),
        )

    by_loss, by_accuracy = ((0, 0), "1", "#1", 0), ((2, 1), "12", "#12", 1)
    assert bests() == by_loss
    page.choose("val_accuracy")
    assert bests() == by_accuracy
    assert "c = 1" in page.point_at("heatmap", 0, 0)
    assert lines_of(page.traces("profile-0"))[0]["y"] == pytest.approx([0.1625, 0.2625, 0.3625])
    assert page.tab.input_value("#curves-metric") == "accuracy"
    assert "highest val_accuracy" in page.text("#selection-note")

    page.choose("test_accuracy")
    assert bests() == by_loss and "test data never chooses" in page.text("#selection-note")
    page.choose("norm")  # whose name does not say what is better
    assert bests() == by_loss
    page.tab.select_option("#pick", "its highest")
    assert bests() == by_accuracy


def test_every_cell_of_a_large_grid_is_drawn(show):
    page = show(run := fractal(256))
    colours, diverged = page.cell_colours(256, 256), run.grid.diverged.reshape(256, 256)
    assert (colours[..., 3] == 255).all()
    is_orange = (colours[..., 0] > 190) & (colours[..., 0] > colours[..., 1] + 30)
    np.testing.assert_array_equal(is_orange, diverged)
    assert "diverged at step 1 of 20" in page.point_at("heatmap", 1, 20)
    assert page.text("#table-note").startswith("100 of 65,536 configs.")


def test_a_page_that_cannot_hold_every_result_or_curve_says_so(show, monkeypatch):
    monkeypatch.setattr("gridtrain.analysis.report.data._MOST_TABLE_CELLS", 24)
    monkeypatch.setattr("gridtrain.analysis.report.curves._MOST_CURVES", 5)
    page = show(crossed_run())
    assert len(page.texts("#result option")) == 2 and len(page.column("rank")) == 12
    assert "leaves out 2 results" in page.text("#table-note")
    assert "Curves are kept for 5 configs" in page.text("#table-note")
    assert page.tab.locator("#table input:enabled").count() == 5


def test_the_ticks_the_status_and_the_toolbar_stay_in_view(show):
    page = show("long")
    page.tab.set_viewport_size({"width": 400, "height": 700})
    page.tab.wait_for_function("document.documentElement.scrollWidth <= 400")
    moved = """() => {
      const box = document.querySelector("#table").parentElement;
      box.scrollIntoView({ block: "end" });
      box.scrollLeft = box.scrollWidth;
      return Math.min(box.scrollLeft, scrollY);
    }"""
    assert page.tab.evaluate(moved) > 400
    is_on_top = """node => {
      const { x, y, width, height } = node.getBoundingClientRect();
      return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    for selector in ("#table input", "#table td:text-is('done')", "#result", "#filter"):
        assert page.tab.locator(selector).first.evaluate(is_on_top), selector


def test_long_labels_keep_the_part_that_differs(show):
    page = show("long")
    parts = ["resnet101", "resnet50", "vit"]
    for selector in ("#heatmap .ytick", "#profile-0 .xtick", "#parallel .annotation-text"):
        assert page.texts(selector)[:3] == [f"…{part}…" for part in parts]
    assert set(page.column("model.pretrained.path")) == {f"…{part}…" for part in parts}
    assert LONG[2] in page.point_at("heatmap", 0, 2)
    assert all(any(path in entry for path in LONG) for entry in page.key("curves")[:3])

    alike = ["a" * 40 + letter + "a" * 40 for letter in "xyz"]
    assert len(set(page.tab.evaluate("labels => shorten(labels, 22)", alike))) == 3


def test_no_two_curves_share_a_colour(show):
    page = show("long")
    unticked = page.tab.locator("#table input:not(:checked)")
    unticked.evaluate_all("ticks => ticks.slice(0, 11).forEach((tick) => tick.click())")
    strokes = "paths => paths.map((path) => getComputedStyle(path).stroke)"
    drawn = set(page.tab.eval_on_selector_all("#curves path.js-line", strokes))
    keyed = page.tab.eval_on_selector_all("#curves-section .key path", strokes)[:14]
    assert set(keyed) == drawn
    colours = np.array([re.findall(r"\d+", colour) for colour in keyed], int)
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(colours, 2)) > 30


def test_the_filter_reaches_the_charts(show):
    page = show("crossed")
    assert page.filter("a >= 2 c=1") == ""
    assert page.column("rank") == ["6", "8", "10", "12"]
    assert (page.cell_colours(3, 2)[..., 3] > 0).tolist() == [[False, True, True]] * 2
    assert page.outline() == (1, 0)
    assert lines_of(page.traces("profile-0"))[0]["y"] == [2.375, 3.375]
    assert page.key("curves")[0].startswith("#6 ")
    assert "4 of 12 configs pass" in page.text("#selection-note")


def test_a_mistyped_query_is_explained_and_hides_nothing(show):
    page = show("plain")
    mistakes = {
        "lrr>0.1": "no column “lrr”. The columns are rank, status, step, lr,",
        "lr>abc": "“abc” is not a number",
        "lr=>0.1": "“=>” is no comparison",
        "optimizer=adam": "No config has optimizer=adam. Its values are ",
        "optimizer<3": "optimizer holds no numbers",
        "adma": "No setting or status contains “adma”",
    }
    for query, advice in mistakes.items():
        assert advice in page.filter(query)
        assert len(page.column("rank")) == 16
    for query, kept in {"SGD lr=1e-3,0.1": 4, "diverged optimizer!=sgd": 2, "lr>5": 0}.items():
        assert (page.filter(query), len(page.column("rank"))) == ("", kept)
    assert page.text("#table-note").startswith("None of the 16 configs passes")


def test_a_saved_chart_has_its_key_and_is_light_on_a_dark_page(show):
    page = show("stopped")
    page.tab.click("#theme")
    dark = page.tab.evaluate("$('curves').layout.paper_bgcolor")
    assert dark == "#191d24"
    for chart in page.charts():
        text = page.save(chart)
        words = "".join(ElementTree.fromstring(text).itertext())
        assert page.key(chart) and all(entry in words for entry in page.key(chart))
        assert page.note(chart)[:40] in words
        assert dark not in text and "rgb(25, 29, 36)" not in text and "rgb(255, 255, 255)" in text
    assert page.tab.evaluate("$('curves').layout.paper_bgcolor") == dark
    page.tab.click("#theme")


def test_the_rate_figure_marks_each_values_optimum(show):
    page, arms = show("study"), verdict(study_run()).comparison.arms
    traces = page.traces("rates")
    assert page.key("rates")[:3] == ["width=4", "width=16", "width=64"]
    for width, line, star, arm in zip((4, 16, 64), traces, traces[3:], arms[::-1], strict=False):
        points = product({"lr": line["x"], "width": [width], "seed": range(3)})
        means = np.reshape([*map(valley, points)], (9, 3)).mean(axis=1)
        np.testing.assert_allclose(line["y"], means, 1e-6)
        (best,), bar = star["x"], star["error_x"]
        assert best == pytest.approx(1 / width, 0.05)
        ends = best - bar["arrayminus"][0], best + bar["array"][0]
        assert ends == pytest.approx((arm.optimum.low, arm.optimum.high))
    assert page.traces("optima")[0]["y"] == pytest.approx([1 / 4, 1 / 16, 1 / 64], 0.05)
    assert "lr ∝ width to the power -1.00" in page.key("optima")[0]


def test_the_comparison_has_the_verdicts_intervals(show):
    page, arms = show("study"), verdict(study_run()).comparison.arms[::-1]
    assert page.texts("#comparison td:nth-child(2)") == ["64", "16", "4"]
    (line,) = page.traces("bests")
    assert line["y"] == pytest.approx([1 + 1 / 4, 1 + 1 / 16, 1 + 1 / 64], abs=0.005)
    assert np.add(line["y"], line["error_y"]["array"]) == pytest.approx([arm.high for arm in arms])
    page.filter("lr<0.05")  # of which the verdict says nothing
    assert not any("error_x" in trace for trace in page.traces("rates"))
    assert "95%" not in page.note("bests")


def test_an_open_optimum_and_a_wide_range_are_not_drawn_as_known(show):
    """Each optimizer has its own rates. sgd's are alike within a spread that exceeds its mean."""
    rates = {"adamw": np.geomspace(1e-4, 1e-2, 13), "sgd": np.geomspace(0.1, 10, 13)}

    def losses(name, index):
        return np.roll([0.1, 0.1, 9], index) if name == "sgd" else [1 + 9 * abs(index - 6)] * 3

    members = [
        member({"optimizer": name, "lr": lr, "seed": seed}, loss)
        for name, own in rates.items()
        for index, lr in enumerate(own.tolist())
        for seed, loss in enumerate(losses(name, index))
    ]
    page = show(view(members, options={"compare": ["optimizer"]}))
    _, band, _, line, _, star = page.traces("rates")
    (best,), bar = star["x"], star["error_x"]
    assert (best - bar["arrayminus"][0], best + bar["array"][0]) == pytest.approx((0.1, 10))

    values = losses("sgd", 0)
    assert not line["error_y"]["visible"]
    assert band["y"][:13] == pytest.approx([values.mean() + values.std(ddof=1)] * 13)
    bottom = 10 ** page.tab.evaluate("$('rates').layout.yaxis.range[0]")
    assert max(band["y"][13:26]) < 0.1 < bottom < 1 and "below the chart" in page.note("rates")


def test_the_table_and_the_curves_agree_with_the_comparison(show):
    noise = {1: [0, 0.1, -0.1], 2: [0.3, -0.1, 0.1], 4: [5, 5.1, 4.9]}
    axes = {"width": [1, 2, 4], "k": [0, 1], "seed": range(3)}
    run = scored(
        axes,
        lambda s: [9, 1 + noise[s["width"]][s["seed"]] + s["k"] * (s["seed"] - 0.9) / 100],
        {"compare": ["width"]},
    )
    page, judged = show(run), verdict(run)
    assert [arm.tied for arm in judged.comparison.arms] == [True, True, False]
    assert len(judged.tied) > 1  # by the test of configs, which the page's verdict does not give
    page.filter("tied")
    assert (page.column("width"), page.column("k")) == (["1", "2"], ["0", "0"])
    assert "other configs are not marked" in page.text("#table-note")
    strokes = "paths => paths.slice(0, 2).map((path) => path.getAttribute('stroke'))"
    curves, budget = (
        page.tab.eval_on_selector_all(f"#{chart}-section .key path", strokes)
        for chart in ("curves", "budget")
    )
    assert curves == budget and len(set(curves)) == 2


def test_a_grids_budget_is_the_median_over_all_picks(show):
    page = show("study")
    for line, budget in zip(page.traces("rates")[:3], page.traces("budget"), strict=True):
        picks = ([*map(min, itertools.combinations(line["y"], size))] for size in budget["x"])
        assert budget["y"] == [np.quantile(bests, 0.5, method="lower") for bests in picks]
        assert budget["x"] == [*range(1, 10)]
        assert len({*budget["y"][4:]}) == 1 and "always flat from half way" in page.note("budget")


def test_a_samplers_budget_is_in_the_order_of_the_draws(show):
    losses = {"a": [5, 7, 3, 4], "b": [None, 6, 8]}
    members = [
        member({"optimizer": name, "lr": 0.1 / (1 + i)}, loss or [], "done" if loss else "diverged")
        for name, own in losses.items()
        for i, loss in enumerate(own)
    ]
    page = show(view(members, options={"samples": 4, "compare": ["optimizer"]}, intervals=SPAN))
    drawn = [(trace["x"], trace["y"]) for trace in page.traces("budget")]
    assert drawn == [([1, 3, 4], [5, 3, 3]), ([2, 3], [6, 6])]
    assert page.key("budget") == ["optimizer=a (4 configs)", "optimizer=b (3 configs)"]


def test_scores_and_labels_follow_the_aggregate_the_replicates_and_the_area(show):
    def curve(s):
        return np.random.default_rng([s["k"], s["task"], s["seed"]]).lognormal(s["k"], size=3)

    axes = {"k": [1, 3], "task": range(4), "seed": range(6)}
    run = scored(axes, curve, {"aggregate": "iqm", "replicates": ["task"], "rank_at": "mean"})
    page, summary = show(run), summary_columns(run)
    assert "interquartile mean of mean_val_loss" in page.text("#ranked-by")
    assert page.text("#counts") == "2 configs × 24 runs = 48 members"
    assert "over runs, with a 95% bootstrap interval" in page.note("profiles")
    (line,) = lines_of(page.traces("profile-0"))
    assert line["y"] == pytest.approx(summary["mean_val_loss_iqm"])
    assert np.add(line["y"], line["error_y"]["array"]) == pytest.approx(
        summary["mean_val_loss_high"]
    )
    middle = scipy.stats.trim_mean([*map(curve, product(axes | {"k": [1]}))], 0.25)
    assert page.traces("curves")[-1]["y"][:3] == pytest.approx(middle)


def test_a_population_shows_its_winners_schedule_and_no_starting_value(show):
    results = evolve(report=True)
    page = show(Path("run/report.html"))
    assert page.charts() == ["schedule-0", "curves"]
    assert "lr" not in page.texts("#table th") and "lr=" not in page.text("#run")
    assert page.text("#counts") == "8 members in 2 populations"

    changes, holder, expected = pd.read_csv("run/schedule.csv"), results.best, []
    for change in changes.iloc[::-1].itertuples():
        if change.member == holder and (not expected or change.step < expected[0][0]):
            holder = change.parent
            expected.insert(0, (change.step, pytest.approx(change.lr)))
    winner = page.traces("schedule-0")[-1]
    assert [*zip(winner["x"], winner["y"], strict=True)] == [*expected, (20, expected[-1][1])]
    assert len({*winner["y"]}) > 1
    assert re.fullmatch(r"the winner of seed=\d", page.key("schedule-0")[0])


def test_the_table_sorts_in_full_precision(show):
    values = {2: 1 + 3e-12, 10: None, 1: 1 + 1e-12, 30: None}
    members = [
        member({"rank": k, "c": 7}, v or [], "done" if v else "diverged", dtype=np.float64)
        for k, v in values.items()
    ]
    page = show(dataclasses.replace(view(members), axes=("rank", "c")))
    assert "c=7" in page.text("#run") and "c" not in page.texts("#table th")
    page.tab.click("#table th:has-text('axis.rank')")
    assert page.column("axis.rank") == ["1", "2", "10", "30"]
    page.tab.click("#table th:has-text('val_loss')", click_count=2)
    assert page.column("val_loss") == ["1.000000000003", "1.000000000001", "-", "-"]


def test_axes_are_sorted_and_long_curves_keep_both_ends(show):
    axes = {"mixed": ["full", [128], [64], None, 8], "lr": [0.1, 1e-3, 1e-2]}
    page = show(scored(axes, lambda s: np.arange(1000)))
    assert page.texts("#heatmap .xtick") == ["8", "[64]", "[128]", "full", "null"]
    assert page.texts("#heatmap .ytick") == ["0.001", "0.01", "0.1"]
    *curve, _ = page.traces("curves")[0]["y"]
    assert (len(curve), curve[0], curve[-1]) == (200, 0, 999)


def test_hostile_labels_stay_text(show):
    name, metric = "<i>name</i>", "val_<u>loss</u>"
    axes, facts = {name: HOSTILE, "k": [1, 2, 3]}, {"command": HOSTILE, "out": HOSTILE[1]}
    page = show(scored(axes, lambda s: [3, 2, 1], {"compare": [name]}, [metric], **facts))
    assert f"{name} = {min(HOSTILE)}" in page.point_at("heatmap", 0, 0)
    assert page.tab.evaluate("window.ran") is None
    assert page.tab.locator("body :is(img, a[href], i, u)").count() == 0
    assert set(HOSTILE[1:]) < set(page.column(name))
    assert page.text("h1") == HOSTILE[1]
    assert set(HOSTILE[2:]) < set(page.texts("#heatmap .xtick"))
    assert page.texts("#heatmap :is(.xtitle, .cbtitle)") == [metric, name]
    saved = ElementTree.fromstring(page.save("rates"))
    assert all(text in "".join(saved.itertext()) for text in HOSTILE)
    assert not any(node.tag.endswith(("}script", "}img", "}a")) for node in saved.iter())


SPAN = {"lr": {"low": 1e-4, "high": 1, "log": True}}
ODD_RUNS = {
    "one member": (lifelike([{"lr": 0.01}]), "curves", "the only config"),
    "one text axis": (
        scored({"optimizer": ["adamw", "sgd"]}, lambda s: -1, metrics=["return"]),
        "heatmap profile-0 parallel",
        "higher is better",
    ),
    "all diverged": (
        scored({"lr": [1.0, 2.0]}, lambda s: None),
        "heatmap",
        "every member diverged",
    ),
    "unfinished": (
        view(
            [member({"k": 1}, [3, 2], "pending"), member({"k": 2}, [], "pending")], finished=False
        ),
        "heatmap curves profile-0 parallel",
        "Best so far",
    ),
    "nothing built": (view([member({"k": k}, [], "failed") for k in (1, 2)], ()), "", "2 failed"),
    "sampled": (
        lifelike(
            product({"lr": [0.9, 2e-4, 0.03], "k": ["a", "b"]}), {"samples": 6}, intervals=SPAN
        ),
        "budget heatmap curves profile-0 profile-1 parallel",
        "Each dot is a config",
    ),
}


@pytest.mark.parametrize(("run", "drawn", "text"), ODD_RUNS.values(), ids=ODD_RUNS)
def test_odd_runs_give_a_sensible_page(show, run, drawn, text):
    page = show(run)
    assert page.charts() == drawn.split()
    assert page.tab.locator(".chart:visible").count() == len(drawn.split())
    assert text in page.text()
    assert not re.search(r"\b(NaN|nan|undefined|Infinity|null|false)\b", page.text())
