"""A population against the same members left alone, at a constant rate and with a cosine decay.

    python benchmarks/population.py [--only quality|time] [--tasks ...] [--repeats 10]

Each way chooses on validation rows, with one seed. Its choice, a config or a schedule, is then
trained from scratch on eight other seeds and scored on other rows. So is the chosen model itself.
Each repeat has its own split and seed.
"""

import argparse
import dataclasses
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from samplers import TASKS, splits, task
from scipy import stats

import gridtrain as gt

STEPS, FRESH_SEEDS, MOST_TIME = 4000, 8, 1.2
GRID = {"lr": gt.logspace(1e-3, 3e-2, 4), "weight_decay": gt.logspace(1e-2, 0.3, 4)}
KEYS = {"steps": STEPS, "batch_size": 64, "quiet": True, "out": False}
WAYS: dict[str, dict[str, Any]] = {
    "population": {"search": "pbt"},
    "left alone": {},
    "cosine": {"schedule": "cosine"},
}
TIMED = {
    "population": WAYS["population"],
    "left alone": {},
    "left alone, evaluated as often": {"eval_every": STEPS // 20},
}


def with_test_rows(name: str, repeat: int) -> gt.Task:
    train, val, held_out = splits(name, repeat)
    return dataclasses.replace(task(name, train, val), test=held_out)


def judged(name: str, repeat: int, way: str) -> tuple[float, float]:
    """The held-out loss of the choice on fresh seeds, and that of the model that was chosen."""
    own, keys = with_test_rows(name, repeat), KEYS | WAYS[way] | {"keep": "none"}
    if way == "population":
        results = gt.run(own, GRID | {"seed": repeat}, confirm=FRESH_SEEDS, **keys)
        fresh = results.view.confirming
    else:  # on the seeds that `confirm` takes
        results = gt.run(own, GRID | {"seed": repeat}, **keys)
        seeds = {"seed": range(1_000_000, 1_000_000 + FRESH_SEEDS)}
        fresh = gt.run(own, results.best_config | seeds, **keys).view.grid
    chosen = results.members.set_index("member").test_loss[results.best]
    return float(fresh.history.last("test_loss").mean()), float(chosen)


def quality(names: list[str], repeats: int) -> Iterator[tuple[bool | None, str]]:
    for name in names:
        losses = {w: np.array([judged(name, r, w) for r in range(repeats)]).T for w in WAYS}
        for index, what in enumerate(["on fresh seeds", "the chosen model"]):
            ours = losses["population"][index]
            for way in ("left alone", "cosine"):
                theirs = losses[way][index]
                gain = stats.ttest_rel(theirs, ours).confidence_interval()
                yield (
                    ours.mean() < theirs.mean() if way == "left alone" else None,
                    f"{name}, {what}: population {ours.mean():.4f}, {way} {theirs.mean():.4f}. It "
                    f"gains {gain.low:.4f} to {gain.high:.4f} (95%), and is better in "
                    f"{(ours < theirs).sum()} of {repeats}",
                )


def timed(own: gt.Task, way: str) -> list[tuple[float, float]]:
    """The wall and CPU seconds of a run that compiles, and of one that finds its programs."""
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            started = np.array([time.perf_counter(), time.process_time()])
            gt.run(own, GRID, compile_cache=cache, **KEYS | TIMED[way])
            seconds.append(tuple([time.perf_counter(), time.process_time()] - started))
    return seconds


def speed(names: list[str], repeats: int) -> Iterator[tuple[bool | None, str]]:
    for name in names:
        own, seconds = task(name, *splits(name, 0)[:2]), []
        for way in [*TIMED] * repeats:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds.append(pool.apply(timed, (own, way)))
        ours, *others = np.median(np.reshape(seconds, (repeats, len(TIMED), 2, 2)), axis=0)
        for way, theirs in zip([*TIMED][1:], others, strict=True):
            for index, what in enumerate(["cold cache", "warm cache"]):
                (wall, cpu), (alone, alone_cpu) = ours[index], theirs[index]
                yield (
                    bool(wall <= MOST_TIME * alone) if way == "left alone" else None,
                    f"{name}, {what}: population {wall:.2f} s, {way} {alone:.2f} s, "
                    f"{wall / alone:.2f} times ({cpu / alone_cpu:.2f} in CPU seconds)",
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["quality", "time"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--repeats", type=int, default=10)
    flags = parser.parse_args()
    parts = {"quality": quality, "time": speed}
    missed = False
    for part in [flags.only] if flags.only else parts:
        for passed, text in parts[part](flags.tasks, flags.repeats):
            mark = "    " if passed is None else "pass" if passed else "MISS"
            print(f"{mark}  {text}", flush=True)
            missed |= passed is not None and not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
