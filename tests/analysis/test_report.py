"""The report as files. test_report_page.py opens it in a browser."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import simulated
from descent import descend
from simulated import scored

import gridtrain as gt
from gridtrain.analysis.report import summary_html
from gridtrain.cli.main import main


def test_the_notebook_fragment_is_light_and_escaped():
    names = ["</script><script>", "<img src=x>", "<a href='#x'>", "<b>$x^2$", "<!--{{ 7 * 7 }}"]
    html = summary_html(scored({"name": names, "k": range(50)}, lambda s: s["k"]))
    assert len(html) < 5000
    assert "&lt;img src=x" in html
    assert not re.search("<(script|img|a |!--)", html)
    assert "and 240 more configs" in html


def test_the_notebook_fragment_has_the_comparison():
    axes = {"optimizer": ["<adamw>", "sgd"], "k": range(20)}
    run = scored(
        axes, lambda s: s["k"] + 100 * (s["optimizer"] == "sgd"), {"compare": ["optimizer"]}
    )
    _, leaders, comparison = summary_html(run).split("<table>")
    assert "<td>sgd</td>" not in leaders
    assert "<td>sgd</td>" in comparison and "<td>&lt;adamw&gt;</td>" in comparison


def test_report_false_leaves_no_page_of_an_earlier_command_or_of_half_of_this_one():
    class Looking(gt.Callback):
        def on_start(self, view):
            seen.append(page.exists())
            seen.append(main(["report", "run"]) == 0 and page.exists())

    page, seen = Path("run/report.html"), []
    descend(report=True)
    assert page.exists()
    descend([0.5], callbacks=[Looking()])
    assert seen == [False, True] and not page.exists()


def test_a_page_that_cannot_be_drawn_leaves_the_placeholder(monkeypatch):
    descend(report=True)
    monkeypatch.setattr("gridtrain.analysis.report.page._plotly_source", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        descend([0.5], report=True)
    assert "No results have been drawn" in Path("run/report.html").read_text("utf-8")


def test_the_end_of_a_run_imports_nothing_heavy(tmp_path):
    script = """
import sys, simulated
from gridtrain.analysis import report, tables, terminal
run = simulated.lifelike(simulated.product({"lr": [0.01, 0.1], "seed": [0, 1]}))
alone = simulated.lifelike(simulated.product({"lr": [0.01, 0.1]}))
tables.write_tables(alone, "."), terminal.print_results(alone), report.write_report(alone, ".")
assert "scipy" not in sys.modules
tables.write_tables(run, "."), terminal.print_results(run), report.write_report(run, ".")
assert not {"jax", "pandas", "plotly", "scipy.stats"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(simulated.__file__).parent)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
