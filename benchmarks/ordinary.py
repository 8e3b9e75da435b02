"""The most ordinary random search, against Optuna with a compile for each config.

    python benchmarks/ordinary.py                  everything: about fifteen minutes on two cores
    python benchmarks/ordinary.py mlp-64 tpe       some rows
    python benchmarks/ordinary.py --small          tiny jobs, to check that all of it works

Each runner has a fresh process and a cold cache, and the time is that of the whole process. It
needs the `benchmark` extra and an idle machine. It exits with 1 if a target is missed, or if the
two runners' best losses are far apart.
"""

import argparse
import json
import sys
import tempfile
from typing import NamedTuple

from runners.process import measure

MOST_BYTES = 1_000_000_000
LARGEST_GAP = 0.1
"""The runners draw different configs and batches, so their best losses differ a little."""


class Row(NamedTuple):
    case: str
    sampler: str
    configs: int
    most_compiles: int
    least_ratio: float | None


ROWS = {
    "mlp-64": Row("mlp", "sobol", 64, most_compiles=1, least_ratio=5),
    "mlp-256": Row("mlp", "sobol", 256, most_compiles=1, least_ratio=8),
    "tpe": Row("mlp", "tpe", 128, most_compiles=3, least_ratio=None),
    "language": Row("language", "sobol", 32, most_compiles=1, least_ratio=3),
}


class Run(NamedTuple):
    seconds: float
    peak: int
    compiles: int
    best: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:6.1f} s {self.peak / 1e6:6,.0f} MB {self.compiles:4} compiles of the "
            f"step, best loss {self.best:.3f}"
        )


def run(row: Row, runner: str, *, small: bool) -> Run:
    size = (4, 20) if small else (row.configs,)
    with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "cases.ordinary", out.name, row.case, runner, *size]
        # Optuna gets no cache: its programs never repeat, so it would only pay to write them.
        seconds, peak = measure(command, None if runner == "optuna" else cache, ours=True)
        found = json.load(out)
    return Run(seconds, peak, found["compiles"], min(found["scores"]))


def holds(name: str, *, small: bool) -> bool:
    row = ROWS[name]
    ours = run(row, row.sampler, small=small)
    print(f"{name:10}gridtrain {ours}", flush=True)
    checks = [0 < ours.compiles <= row.most_compiles, row.case != "mlp" or ours.peak < MOST_BYTES]
    if row.least_ratio:
        theirs = run(row, "optuna", small=small)
        ratio = theirs.seconds / ours.seconds
        print(f"{name:10}Optuna    {theirs}")
        print(f"{name:10}{ratio:.2f}×, for a target of {row.least_ratio}×")
        if not small:
            checks += [ratio >= row.least_ratio, abs(theirs.best / ours.best - 1) < LARGEST_GAP]
    print(f"{name:10}{'pass' if all(checks) else 'MISS'}", flush=True)
    return all(checks)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--small", action="store_true")
    flags = parser.parse_args()
    unknown = set(flags.rows) - set(ROWS)
    if unknown:
        parser.error(f"unknown row {min(unknown)!r}: choose from {', '.join(ROWS)}")
    results = [holds(name, small=flags.small) for name in flags.rows or ROWS]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
