"""The sweeps that people run, against the best code by hand. Prints a table of ratios.

    python benchmarks/sweeps.py --json sweeps.json    everything: about twelve minutes on two cores
    python benchmarks/sweeps.py seeds groups          some workloads
    python benchmarks/sweeps.py cnn --also vmap-2     with another of the styles in cases/styles.py
    python benchmarks/sweeps.py --small               tiny jobs, to check that all of it works

Each runner has a fresh process and a cold cache. "Whole" is that process, and "steady" what follows
the compiling: for gridtrain it ends as the last checkpoint is handed to the thread that writes it.
It needs the `benchmark` extra and an idle machine. It exits with 1 if a target is missed, or if two
runners do not learn the same.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from runners.process import measure

FASHION = Path("/usr/share/datasets/fashion-mnist")

Times = dict[str, dict[str, float]]
"""By runner: its `whole` and `steady` seconds."""


def each_member(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest relative gap between two runners' scores."""
    return float(np.max(np.abs(theirs / ours - 1)))


def on_average(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The gap between the means, for runners whose random draws differ."""
    return float(abs(theirs.mean() / ours.mean() - 1))


def where_stable(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The share of members that converge under one runner only, or end at another loss.

    Near the edge of stability descent is chaotic, so about 4% always do.
    """
    ours, theirs = (np.where(scores < 2, scores, np.inf) for scores in (ours, theirs))
    return float(np.mean(~np.isclose(ours, theirs, rtol=0.02, atol=1e-4)))


class Workload(NamedTuple):
    title: str
    measure: str
    target: float
    """The least ratio of the best baseline's time to gridtrain's."""
    by_hand: Sequence[str]
    """The fastest styles on two CPU cores, without threads and with them."""
    gap: Callable[[np.ndarray, np.ndarray], float] = each_member
    largest_gap: float = 0.02
    ours: Sequence[str] = ("gridtrain",)


WORKLOADS = {
    "seeds": Workload(
        "1,024 seeds on 60,000 rows",
        "whole",
        1,
        ["vmap", "vmap-16+threads"],
        on_average,
        ours=("gridtrain", "layout=vmap"),
    ),
    "members": Workload(
        "65,536 tiny networks", "whole", 1, ["vmap-256", "vmap-256+threads"], where_stable, 0.1
    ),
    "groups": Workload("12 groups of 8", "whole", 2, ["vmap", "vmap+threads"], on_average, 0.05),
    "evaluations": Workload("40,000 evaluations of 8", "whole", 0.5, ["vmap"]),
    "ppo": Workload("PPO on CartPole", "steady", 1.3, ["vmap", "vmap-4+threads"], on_average, 0.15),
    "language": Workload("a language model", "steady", 1.3, ["scan", "scan+threads"]),
    "cnn": Workload("a CNN on Fashion-MNIST", "steady", 1.3, ["loop", "loop+threads"]),
    "frozen": Workload(
        "heads on a frozen backbone", "steady", 1.3, ["vmap-8", "features,vmap-4+threads"]
    ),
    "tiny": Workload("256 tiny MLPs", "steady", 2, ["vmap-64", "vmap-16+threads"]),
}


class Row(NamedTuple):
    workload: str
    measure: str
    seconds: float
    against: str
    their_seconds: float
    target: float
    learn_the_same: bool = True

    @property
    def ratio(self) -> float:
        return self.their_seconds / self.seconds

    def verdict(self, *, timed: bool) -> str:
        if not self.learn_the_same:
            return "SCORES DIFFER"
        return "MISS" if timed and self.ratio < self.target else "pass"


class Bench:
    """Starts the runners' processes, and keeps their figures."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags
        self.machine: dict[str, Any] = {"python": platform.python_version()}
        self.times: dict[str, Times] = {}
        self._together: dict[str, Any] = {}
        if flags.small:  # one process for all, as starting it would be most of the time
            wanted = [f"{n}:{r}" for n in flags.workloads for r in self._runners(n)]
            self._together = dict(zip(wanted, self._child(*wanted), strict=True))

    def _runners(self, name: str) -> list[str]:
        workload = WORKLOADS[name]
        by_hand = workload.by_hand[-1:] if self._flags.small else workload.by_hand
        return [*workload.ours, *by_hand, *self._flags.also]

    def _child(self, *wanted: str) -> list[dict[str, Any]]:
        size = "small" if self._flags.small else "full"
        with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "cases.child", out.name, size, *wanted]
            seconds, peak = measure(command, cache, ours=True)
            found = json.load(out)
        self.machine |= found["machine"]
        return [
            {"scores": np.array(scores), "whole": seconds, "steady": steady, "MB": peak / 1e6}
            for scores, steady in found["outcomes"]
        ]

    def _run(self, name: str, runner: str) -> dict[str, Any]:
        key = f"{name}:{runner}"
        return self._together.get(key) or self._child(key)[0]

    def rows(self, name: str) -> Iterator[Row]:
        workload, runners = WORKLOADS[name], self._runners(name)
        samples: dict[str, list[Any]] = {runner: [] for runner in runners}
        for repeat in range(self._flags.repeats):  # in turns, so that a drift favours none
            for runner in runners[:: -1 if repeat % 2 else 1]:
                samples[runner].append(self._run(name, runner))
        times = self.times[name] = {}
        for runner, runs in samples.items():
            gap = workload.gap(samples["gridtrain"][0]["scores"], runs[0]["scores"])
            own = {key: median(run[key] for run in runs) for key in ("whole", "steady", "MB")}
            times[runner] = own | {"gap": gap}
            print(
                f"{name:12}{runner:26}{own['whole']:6.1f} s whole {own['steady']:7.2f} s steady "
                f"{own['MB']:6,.0f} MB, scores {gap:.2%} apart",
                flush=True,
            )
        seconds = {runner: own[workload.measure] for runner, own in times.items()}
        best = min((r for r in runners if r not in workload.ours), key=seconds.__getitem__)
        agree = all(own["gap"] <= workload.largest_gap for own in times.values())
        for ours in workload.ours:
            title = workload.title + ("" if ours == "gridtrain" else f", {ours}")
            yield Row(
                title, workload.measure, seconds[ours], best, seconds[best], workload.target, agree
            )


def print_table(rows: Sequence[Row], machine: dict[str, Any], *, timed: bool) -> None:
    print(f"\nOn {', '.join(f'{key} {value}' for key, value in machine.items())}\n")
    print("| Workload | Measure | gridtrain, s | Against | Its seconds | Ratio | Target | |")
    print("|---|---|---:|---|---:|---:|---:|---|")
    for row in rows:
        print(
            f"| {row.workload} | {row.measure} | {row.seconds:,.1f} | {row.against} | "
            f"{row.their_seconds:,.1f} | {row.ratio:.2f}× | {row.target:.2g}× | "
            f"{row.verdict(timed=timed)} |"
        )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = list(WORKLOADS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--also", nargs="+", default=[], metavar="STYLE", help="more baselines")
    parser.add_argument("--repeats", type=int, default=1, help="turns, of which the median counts")
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--fashion", type=Path, default=FASHION)
    flags = parser.parse_args()
    if unknown := set(flags.workloads) - set(names):
        parser.error(f"unknown workload {min(unknown)!r}: choose from {', '.join(names)}")
    if flags.repeats < 1:
        parser.error(f"--repeats {flags.repeats}: this must be 1 or more")
    flags.workloads = flags.workloads or names
    if {"cnn", "frozen"} & set(flags.workloads) and not (flags.small or flags.fashion.is_dir()):
        parser.error(f"{flags.fashion} is missing. Debian's dataset-fashion-mnist installs it.")
    return flags


def main() -> int:
    flags, rows = parse(), []
    os.environ["FASHION_MNIST"] = str(flags.fashion.resolve())
    bench = Bench(flags)
    for name in flags.workloads:
        rows += bench.rows(name)
        if flags.json:  # after each, so that a run that is cut short leaves its figures
            table = [row._asdict() | {"ratio": row.ratio} for row in rows]
            figures = {"machine": bench.machine, "table": table, "runners": bench.times}
            flags.json.write_text(json.dumps(figures, indent=1))
    print_table(rows, bench.machine, timed=not flags.small)
    if flags.small:
        print("\nAt this size the times mean nothing, and only the scores were judged.")
    return any(row.verdict(timed=not flags.small) != "pass" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
