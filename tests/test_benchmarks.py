"""The benchmarks run, and their checks can fail. No time is judged here."""

import contextlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.slow
@pytest.mark.cpu
def test_sweeps_learn_what_their_baselines_do():
    equal_batches = ("evaluations", "frozen", "tiny")
    command = [sys.executable, BENCHMARKS / "sweeps.py", "--small", "--json", "sweeps.json"]
    command += ["members", *equal_batches]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(Path("sweeps.json").read_text())
    assert done.stdout.count("| pass |") == len(figures["table"]) == 4
    for name in equal_batches:
        assert len(gaps := [own["gap"] for own in figures["runners"][name].values()]) > 1
        assert max(gaps) < 1e-4


@pytest.mark.slow
@pytest.mark.cpu
def test_the_accelerators_benchmark_keeps_its_results_when_a_case_is_killed():
    def running(case):
        with contextlib.suppress(psutil.Error):
            return [each for each in process.children() if case in each.cmdline()]

    def cases():
        return json.loads(Path("accelerator.json").read_text())["cases"]

    command = [sys.executable, BENCHMARKS / "accelerator.py", "--small"]
    with psutil.Popen([*command, "tiny-8", "search", "parity"]) as process:
        while not (found := running("search")):
            assert process.poll() is None
            time.sleep(0.05)
        first = cases()
        found[0].kill()
        assert process.wait() == 1
    assert first["tiny-8"]["difference"] < 1e-4 and first["tiny-8"] == cases()["tiny-8"]
    assert cases()["search"]["summary"] == "FAILED: exit status -9"
    assert " passed" in cases()["parity"]["summary"]


@pytest.mark.slow
@pytest.mark.cpu
def test_the_ordinary_search_runs_small():
    command = [sys.executable, BENCHMARKS / "ordinary.py", "--small", "mlp-64"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(\d+) compiles", done.stdout) == ["1", "4"]


def test_a_baseline_that_learns_something_else_is_caught(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from sweeps import WORKLOADS

    scores = np.linspace(0.1, 1, 10)
    for workload in WORKLOADS.values():
        assert workload.gap(scores, scores * 1.001) <= workload.largest_gap
        for wrong in (scores * 1.2, np.where(scores > 0.5, np.nan, scores)):
            assert not workload.gap(scores, wrong) <= workload.largest_gap


def test_growth_is_told_from_a_fixed_cost_and_a_line(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from growth import in_proportion

    sizes = np.array([1, 10, 100, 1000])
    assert in_proportion(sizes, [3.0, 2.8, 3.2, 3.1]) and in_proportion(sizes, 3 + sizes / 10)
    assert not in_proportion(sizes, 3 + (sizes / 100) ** 2)
    assert not in_proportion(sizes, [3, 3.1, 4, 361])
