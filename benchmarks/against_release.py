"""The working tree against the released commit, in processes that take turns.

    python benchmarks/against_release.py                       both parts
    python benchmarks/against_release.py steady --only tiny    the steady rate of one workload
    python benchmarks/against_release.py bookkeeping           a program that does nothing, at scale

It needs the git history and an idle machine. It exits with 1 if a target is missed.
"""

import argparse
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from peers import STEADY, check_same
from runners.process import ROOT, measure

RELEASE = "debc1a8"
LEAST_NOISE = 0.05
"""A few turns can agree by chance, so rates within this share always count as equal."""

Check = tuple[bool, str]
Sources = dict[str, Path]


def prepare_sources(folder: Path) -> Sources:
    """The working tree's `src` and the release's, with bytecode, as an install leaves them."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src", "conf"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    sources = {"gridtrain": ROOT / "src", RELEASE: folder / "src"}
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources.values()], check=True)
    return sources


def child(source: Path, cache: str, module: str, *arguments: object) -> tuple[Any, float]:
    """What one process on this source found, and its seconds."""
    with tempfile.NamedTemporaryFile("r") as out:
        command = [sys.executable, "-m", f"runners.{module}", out.name, *arguments]
        seconds, _ = measure(command, cache, ours=True, source=source)
        found = json.load(out)
    if not Path(found["source"]).is_relative_to(source):
        raise SystemExit(f"the process imported {found['source']}, which is not in {source}")
    return found, seconds


def turns(sources: Sources, repeats: int) -> Iterator[tuple[str, Path]]:
    """A B, B A, A B and so on, so that a drift of the machine favours neither."""
    for repeat in range(repeats):
        yield from list(sources.items())[:: -1 if repeat % 2 else 1]


def spread(samples: Sequence[float]) -> float:
    """Half the range, as a share of the median."""
    return (max(samples) - min(samples)) / 2 / median(samples)


def steady(sources: Sources, flags: argparse.Namespace) -> Iterator[Check]:
    runs = []
    with tempfile.TemporaryDirectory() as caches:
        for side, source in turns(sources, flags.repeats):
            found, _ = child(source, f"{caches}/{side}", "child", "rates", *flags.only)
            runs.append((side, found))
    for workload in flags.only:
        check_same(workload, {side: found["losses"][workload] for side, found in runs})
        new, old = (
            [found["rates"][workload] for each, found in runs if each == side] for side in sources
        )
        ratio = median(new) / median(old)
        yield (
            ratio >= 1 - max(LEAST_NOISE, spread(old)),
            f"{workload:12}{median(new):9,.0f} ± {spread(new):3.0%} member-steps/s against "
            f"{median(old):9,.0f} ± {spread(old):3.0%}, or {ratio:.2f} times",
        )


def idle(source: Path, members: int) -> tuple[float, float, int]:
    """The seconds of the whole process and of `gt.run`, with a cold cache, and the peak bytes."""
    with tempfile.TemporaryDirectory() as cache:
        found, seconds = child(source, cache, "idle", members)
    return seconds, found["seconds"], found["peak"]


def bookkeeping(sources: Sources, flags: argparse.Namespace) -> Iterator[Check]:
    costs: dict[str, list[tuple[float, float, int]]] = {side: [] for side in sources}
    for side, source in turns(sources, flags.idle_repeats):
        costs[side].append(idle(source, flags.members))
    new, old = ([*map(median, zip(*each, strict=True))] for each in costs.values())
    yield (
        new[0] <= old[0] / 5,
        f"{flags.members:,} members take {new[0]:.1f} s against {old[0]:.1f} s, or "
        f"{new[0] / old[0]:.2f} of it (at most 0.2). Without imports, {new[1]:.1f} s "
        f"against {old[1]:.1f} s",
    )
    before = None
    for members in sorted(flags.sizes):
        whole, seconds, peak = idle(sources["gridtrain"], members)
        each = seconds / members
        yield (
            peak < 2e9 and each <= 1.25 * (before or each),
            f"{members:>9,} members take {whole:.1f} s and {peak / 1e6:,.0f} MB (under 2,000), "
            f"at {each * 1e6:.0f} µs each (at most a quarter more than in the smaller grid)",
        )
        before = each


def main() -> int:
    parts = {part.__name__: part for part in (steady, bookkeeping)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--only", nargs="+", choices=STEADY, default=STEADY, metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=3, help="turns of the steady rates")
    parser.add_argument("--idle-repeats", type=int, default=1, help="turns of the bookkeeping")
    parser.add_argument("--members", type=int, default=65_536, help="the grid that both run")
    parser.add_argument(
        "--sizes", nargs="*", type=int, default=[10**4, 10**5, 10**6], help="the tree's own grids"
    )
    flags, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        sources = prepare_sources(Path(folder))
        for name in [flags.part] if flags.part else parts:
            for passed, text in parts[name](sources, flags):
                print(f"{'pass' if passed else 'MISS'}: {text}", flush=True)
                missed |= not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
