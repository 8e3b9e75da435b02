"""The working tree against another commit, in processes that take turns.

    python benchmarks/against_commit.py main                   the workloads of peers.py
    python benchmarks/against_commit.py main --only tiny ppo   some of those, or of sweeps.py's

Each process has a cold cache. It needs the git history and an idle machine, and exits with 1 if a
steady rate or a whole process has slowed by more than the noise.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import sweeps
from peers import STEADY, check_same
from runners.process import ROOT, measure

LEAST_NOISE = 0.05
"""A few turns can agree by chance, so rates within this share always count as equal."""


def unpack(commit: str, folder: Path) -> dict[str, Path]:
    """The working tree's `src` and the commit's, with bytecode, as an install leaves them."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "src", "conf"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    sources = {"gridtrain": ROOT / "src", commit: folder / "src"}
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources.values()], check=True)
    return sources


def run(source: Path, workload: str) -> tuple[float, float, list[float]]:
    """One process on this source: its steady rate, its whole seconds and its members' scores."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryDirectory() as cache:
        if workload in STEADY:
            arguments = ["runners.child", out.name, "rates", workload]
        else:
            arguments = ["cases.child", out.name, "full", f"{workload}:gridtrain"]
        seconds, _ = measure([sys.executable, "-m", *arguments], cache, ours=True, source=source)
        found = json.load(out)
    if not Path(found["source"]).is_relative_to(source):
        raise SystemExit(f"the process imported {found['source']}, which is not in {source}")
    if workload in STEADY:
        return found["rates"][workload], seconds, found["losses"][workload]
    ((scores, steady_seconds),) = found["outcomes"]
    return 1 / steady_seconds, seconds, scores


def compare(sources: dict[str, Path], workload: str, repeats: int) -> bool:
    """Prints the tree's speed as a multiple of the commit's, and returns whether it has kept up."""
    runs: dict[str, list[tuple[float, float, list[float]]]] = {side: [] for side in sources}
    for repeat in range(repeats):  # A B, B A and so on, so that a drift favours neither
        for side in list(sources)[:: -1 if repeat % 2 else 1]:
            runs[side].append(run(sources[side], workload))
    (rates, seconds, scores), (old_rates, old_seconds, old_scores) = (
        zip(*each, strict=True) for each in runs.values()
    )
    if workload in STEADY:
        check_same(workload, {side: each[0][2] for side, each in runs.items()})
    else:
        case = sweeps.WORKLOADS[workload]
        if not case.gap(np.array(scores[0]), np.array(old_scores[0])) <= case.largest_gap:
            raise SystemExit(f"{workload}: the two sides do not learn the same")
    speeds = {
        "steady": (rates, old_rates),
        "whole": (np.reciprocal(seconds), np.reciprocal(old_seconds)),
    }
    has_kept_up, figures = True, []
    for name, (new, old) in speeds.items():
        ratio, noise = median(new) / median(old), (max(old) - min(old)) / 2 / median(old)
        has_kept_up &= ratio >= 1 - max(LEAST_NOISE, noise)
        figures.append(f"{name} {ratio:.2f} times (the commit's turns ± {noise:.0%})")
    verdict = "pass" if has_kept_up else "MISS"
    print(f"{verdict}: {workload:12} {', '.join(figures)}, {median(seconds):.1f} s", flush=True)
    return has_kept_up


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [*STEADY, *sweeps.WORKLOADS]
    parser.add_argument("commit")
    parser.add_argument("--only", nargs="+", choices=names, default=STEADY, metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=3, help="turns, of which the median counts")
    flags = parser.parse_args()
    os.environ.setdefault("FASHION_MNIST", str(sweeps.FASHION))
    with tempfile.TemporaryDirectory() as folder:
        sources = unpack(flags.commit, Path(folder))
        kept_up = [compare(sources, workload, flags.repeats) for workload in flags.only]
    return not all(kept_up)


if __name__ == "__main__":
    sys.exit(main())
