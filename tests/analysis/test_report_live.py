"""report.html in real Chromium, while a run goes on and when the reader comes back to it."""

import shlex
import signal
from pathlib import Path

import pytest
from chase import evolve
from processes import STEERED, rows, started, status, trained
from processes import wait_for as wait_until
from report_pages import Page, chromium
from simulated import lifelike, member, product, scored, view

from gridtrain.analysis.report import write_report
from gridtrain.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    opened = []

    def open_page(run):
        opened.append(Page(browser, run if isinstance(run, Path) else write_report(run, tmp_path)))
        return opened[-1]

    yield open_page
    for page in opened:
        assert page.problems == []
        page.tab.close()


def ticks(page):
    return page.tab.eval_on_selector_all("#table td input", "all => all.map(box => box.checked)")


def test_a_tab_left_open_keeps_up_and_keeps_the_readers_choices(show):
    Path("slow").touch()
    with started(f"gridtrain {STEERED} report=true eval_every=4 out=run") as process:
        wait_until(Path("run/report.html").exists, process)
        page = show(Path("run/report.html"))
        assert page.text(".badge") == "running"
        page.tab.wait_for_selector("#table td")
        page.tab.wait_for_selector("#pace:has-text('left')")
        assert "% done" in page.text("#pace") and "Best so far" in page.text()
        assert page.tab.is_hidden("#interrupted")
        page.filter("lr>0.0005")
        page.tab.click("#table tr:has(td:text-is('0.001')) input")
        page.tab.evaluate("document.getElementById('table').scrollIntoView({block: 'center'})")
        Path("slow").unlink()
        assert status(process) == 0
    page.tab.wait_for_selector(".badge", state="detached")
    page.tab.wait_for_selector("#table td")
    assert page.column("status") == ["done"] * 2 and "Best so far" not in page.text()
    assert page.tab.input_value("#filter") == "lr>0.0005"
    assert dict(zip(page.column("lr"), ticks(page), strict=True)) == {"0.001": False, "0.01": True}
    assert (
        page.tab.evaluate("scrollY") > 0
        and 0 < page.tab.locator("#table").bounding_box()["y"] < 720
    )


def test_an_open_tab_learns_of_ctrl_c_and_its_command_continues_from_anywhere(show, monkeypatch):
    """One group has finished, and the other is part of the way."""
    line = [*STEERED.split(), "report=true", "eval_every=2", "steps=400", "lr=0.01", "out=run"]
    assert main([*line, "batch_order=shared", "model.hidden=[4]"]) == 0
    Path("slow").touch(), Path("read").unlink()
    line += ["batch_order=shared", "model.hidden=[4],[64]"]
    with started(shlex.join(["gridtrain", *line])) as process:
        wait_until(Path("read").exists, process)
        page = show(Path("run/report.html"))
        process.send_signal(signal.SIGINT)
        assert status(process) == 128 + signal.SIGINT
    page.tab.wait_for_selector("#table td")
    assert page.text(".badge") == "interrupted"

    done, pending = rows("run")
    step = int(pending["evaluated_at"])
    then = [row for row in rows("run", "history") if row["step"] == str(step)]
    assert (done["steps"], len(then)) == ("400", 2) and step < 400
    losses = sorted(float(row["val_loss"]) for row in then)
    assert [*map(float, page.column("val_loss"))] == pytest.approx(losses, 1e-3)
    assert f"at step {step}" in page.text("#verdict") and "Clear" not in page.text("#verdict")

    Path("slow").unlink()
    command, run = page.text("#resume"), Path("run").absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with started(command) as process:
        assert status(process) == 0
    assert trained(run) == 400 - int(pending["steps"]) and not Path("run").exists()


def test_after_a_kill_the_tab_says_interrupted_and_shows_no_earlier_command(show):
    line = f"{STEERED} report=true out=run"
    assert main([*line.split(), "lr=0.5", "steps=8"]) == 0
    Path("slow").touch(), Path("read").unlink()
    with started(f"gridtrain {line}") as process:
        wait_until(Path("read").exists, process)
        page = show(Path("run/report.html"))
    assert page.text(".badge") == "running"
    page.tab.evaluate("const now = Date.now; Date.now = () => now() + 3600e3")
    page.tab.wait_for_selector("#interrupted")
    assert page.text(".badge") == "interrupted" and "steps=1000" in page.text("#resume")
    assert "lr=0.5" not in page.text()
    command = shlex.split(page.text("#redraw"))
    assert main(command[command.index("report") :]) == 0
    assert "had not finished" in Path("run/report.html").read_text("utf-8")


def test_after_back_the_menus_and_the_charts_agree(show):
    page = show(lifelike(product({"lr": [0.01, 0.1], "depth": [1, 2, 3], "k": [4, 5]})))
    page.choose("val_accuracy")
    page.tab.select_option("#heatmap-x", label="k")
    before = page.traces("heatmap"), page.tab.input_value("#heatmap-x")
    page.tab.goto("about:blank")
    page.tab.go_back()
    page.tab.wait_for_selector("#heatmap .heatmaplayer image")
    assert page.tab.input_value("#result") == "val_accuracy"
    assert (page.traces("heatmap"), page.tab.input_value("#heatmap-x")) == before


def test_the_filter_takes_lists_with_spaces_a_lost_seed_and_ties(show):
    losses = {0.01: [1, 1.2, 0.8], 0.1: [1.1, 0.9, 1.05], 1.0: [9, 9.1, 9.2]}
    members = [
        member({"lr": lr, "seed": seed}, [loss], "diverged" if loss == 9.2 else "done")
        for lr, each in losses.items()
        for seed, loss in enumerate(each)
    ]
    page = show(view(members))
    for query, kept in {
        "lr=0.01, 0.1": ["0.01", "0.1"],
        "diverged": ["1"],
        "status=tied": ["0.01", "0.1"],
    }.items():
        assert not page.filter(query) and page.column("lr") == kept


def test_a_wild_rate_neither_squeezes_the_chart_nor_leads_it(show):
    def curve(settings):
        return [1e20, 1e25] if settings["lr"] > 1 else [2, 1 + settings["lr"]]

    page = show(scored({"lr": [0.01, 0.1, 1e30], "k": [1, 2]}, curve))
    assert not any("1e+30" in label or "1e30" in label for label in page.key("curves"))
    places = page.tab.eval_on_selector_all(
        "#profile-0 .xtick text", "all => all.map(each => each.getBoundingClientRect().x)"
    )
    assert len(places) == 3 and places[1] - places[0] > (places[2] - places[0]) / 3


def test_numbers_in_a_heatmap_never_overlap_on_a_phone(show):
    page = show(lifelike(product({"lr": [0.001 * 2**i for i in range(7)], "k": range(7)})))
    assert len([*filter(None, page.texts("#heatmap .textpoint"))]) == 49
    page.tab.set_viewport_size({"width": 390, "height": 800})
    page.tab.wait_for_selector("#heatmap .textpoint text", state="detached")
    assert page.tab.is_visible("#heatmap .heatmaplayer image")


def test_a_populations_chart_names_the_parents(show):
    results = evolve()
    copies = results.schedule.dropna(subset="parent")
    last = copies[copies.member == results.best].iloc[-1]
    note = show(results.view).note("schedule")
    assert f"{last.parent} from step" in note and f"{results.best} from step {last.step}." in note
