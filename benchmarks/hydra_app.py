"""The example Hydra app under `gt.main`, against the same app under Hydra's own multirun.

    python benchmarks/hydra_app.py            two sweeps of 64 members: four minutes on two cores
    python benchmarks/hydra_app.py --small    two members, to check that all of it works

Each has a fresh process and a cold cache, and the time is that of the whole process. It exits
with 1 if gridtrain is under ten times as fast on the sweep of one optimizer, or if any member's
loss differs from its job's. The sweep of two optimizers shows what a second program costs.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

APP = Path(__file__).absolute().parents[1] / "examples" / "hydra_app"
LEAST_RATIO = 10
LARGEST_GAP = 1e-3
SEEDS = "seed=0,1,2,3"
RATES = "optim.lr=0.001,0.002,0.004,0.008,0.015,0.03,0.06,0.1"
PLAIN = f"""
import sys
import hydra

sys.path.insert(0, {str(APP)!r})
from train import train

@hydra.main(config_path={str(APP / "conf")!r}, config_name="config", version_base=None)
def main(cfg):
    print("val_loss", float(train(cfg)[1]["val_loss"]))

main()
"""


def timed(words: list[str], folder: str) -> tuple[float, str]:
    environment, started = os.environ | {"GRIDTRAIN_CACHE": f"{folder}/cache"}, time.perf_counter()
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def compare(name: str, axes: list[str]) -> tuple[float, float]:
    """How many times as fast gridtrain is, and the largest relative difference in a loss."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plain.py").write_text(PLAIN)
        theirs, printed = timed(["plain.py", "-m", *axes], folder)
        ours, _ = timed([str(APP / "train.py"), "-m", *axes, "gridtrain.out=run"], folder)
        with Path(folder, "run", "results.csv").open() as file:
            losses = np.array([float(row["val_loss"]) for row in csv.DictReader(file)])
    lines = [line.split() for line in printed.splitlines() if line.startswith("val_loss")]
    gap = np.abs(losses / [float(words[1]) for words in lines] - 1).max()
    print(
        f"{name}, {len(losses)} members: Hydra {theirs:.1f} s, gridtrain {ours:.1f} s, "
        f"{theirs / ours:.1f}x. Losses differ by at most {gap:.0e} of their size."
    )
    return theirs / ours, gap


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    if parser.parse_args().small:
        return int(compare("two seeds", ["seed=0,1"])[1] > LARGEST_GAP)
    ratio, gap = compare("one optimizer", ["optim.weight_decay=0.0,0.1", RATES, SEEDS])
    _, other_gap = compare("two optimizers", ["optim=adam,sgd", RATES, SEEDS])
    return int(ratio < LEAST_RATIO or max(gap, other_gap) > LARGEST_GAP)


if __name__ == "__main__":
    sys.exit(main())
