"""Measures how sweeps scale, against their targets. With no flag it runs every part.

    python benchmarks/scale.py [--memory] [--members] [--steps] [--planning] [--checkpoints]
                               [--watching]

Each measurement has a fresh process, and times leave out its imports. It needs 5 GB of disk.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from runners.process import own_peak

Check = tuple[bool, str]


class Cost(NamedTuple):
    seconds: float
    peak: int
    disk: int
    info: dict[str, Any]


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def sweep(members: int, keys: dict[str, Any]) -> Cost:
    """Trains this many learning rates of an MLP on the digits."""
    import gridtrain as gt

    run, task = gt.run, gt.Task()
    grid = gt.Grid(lr=[1e-4 * (1 + index / members) for index in range(members)])
    with tempfile.TemporaryDirectory(dir=".") as out:  # /tmp can be memory
        started = time.perf_counter()
        results = run(task, grid, out=out, quiet=True, compile_cache=False, **keys)
        seconds = time.perf_counter() - started
        disk = sum(path.stat().st_size for path in Path(out).glob("store/saves/*/state/**/*"))
    if {member.status for member in results.view.members} != {"done"}:
        raise RuntimeError("some members did not finish")
    return Cost(seconds, own_peak(), disk, results.view.info)


def memory() -> Iterator[Check]:
    keys = {"model.hidden": [(1024, 1024)], "steps": 2, "eval_every": 2, "max_memory": "1GB"}
    one, many = (fresh(sweep, members, keys) for members in (1, 300))
    yield (
        many.disk >= 4e9 and many.peak - one.peak <= 1e9,
        f"{many.disk / 1e9:.2f} GB of states under max_memory=1GB peak at "
        f"{many.peak / 1e9:.2f} GB, {(many.peak - one.peak) / 1e9:.2f} GB above one member "
        "(at most 1 GB)",
    )


def linear(what: str, small: Cost, large: Cost) -> Iterator[Check]:
    yield (
        large.seconds <= 10 * small.seconds,
        f"{what}: {small.seconds:.1f} s to {large.seconds:.1f} s (at most 10 times)",
    )
    yield (
        large.peak <= 10 * small.peak,
        f"{what}: {small.peak / 1e6:.0f} MB to {large.peak / 1e6:.0f} MB (at most 10 times)",
    )
    trained = [cost.info["seconds"]["train"] for cost in (small, large)]
    print(f"      of which training: {trained[0]:.1f} s to {trained[1]:.1f} s")


def members() -> Iterator[Check]:
    costs = (fresh(sweep, count, {"steps": 100}) for count in (1_000, 10_000))
    return linear("1,000 to 10,000 members", *costs)


def steps() -> Iterator[Check]:
    costs = (fresh(sweep, 16, {"steps": n, "eval_every": 100}) for n in (10_000, 100_000))
    return linear("10,000 to 100,000 steps", *costs)


def plan() -> tuple[str, float]:
    """What a dry run prints, and its seconds."""
    import gridtrain as gt

    run, task = gt.run, gt.Task()
    started = time.perf_counter()
    rates, decays = gt.logspace(1e-4, 1e-1, 100), gt.logspace(1e-3, 1, 100)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run(task, gt.Grid(lr=rates, weight_decay=decays, seed=range(10)), dry_run=True)
    return printed.getvalue(), time.perf_counter() - started


def planning() -> Iterator[Check]:
    printed, seconds = fresh(plan)
    yield (
        "100,000 members" in printed and seconds < 5,
        f"100,000 members planned and compiled in {seconds:.1f} s (under 5)",
    )


def checkpointed(seconds: float, every: float) -> tuple[dict[str, Any], int]:
    """The run.json of a run that a signal ends, and how often its members were saved."""
    import gridtrain as gt

    grid = gt.Grid(lr=gt.logspace(1e-4, 1e-2, 64), **{"model.hidden": [(256, 256)]})
    keys = {"steps": 10**7, "layout": "tiles", "checkpoint_every": every, "quiet": True}
    with tempfile.TemporaryDirectory(dir=".") as out:
        threading.Timer(seconds, signal.raise_signal, [signal.SIGTERM]).start()
        with contextlib.suppress(KeyboardInterrupt):
            gt.run(gt.Task(), grid, out=out, **keys)
        records = Path(out).glob("store/saves/*/records.npz")
        headers = [json.loads(np.load(path)["header"].tobytes()) for path in records]
        return gt.open(out).view.info, max(max(header["version"]) for header in headers)


def checkpoints(seconds: float = 60) -> Iterator[Check]:
    """Saves often, so that the cost stands out from the noise, against not at all."""
    (often, many), (never, few) = (fresh(checkpointed, seconds, every) for every in (1, 1e9))
    rate = never["member_steps"] / never["seconds"]["train"]
    lost = max(0, often["seconds"]["train"] - often["member_steps"] / rate) / (many - few)
    writing = often["seconds"]["save"] / (many - few)
    # An upper bound: it counts the writing in full, though training goes on meanwhile.
    share = (lost + writing) / 60
    yield (
        share < 0.05,
        f"each of {many - few} checkpoints cost {lost:.2f} s of training and {writing:.2f} s of "
        f"writing, or {share:.1%} at one a minute (under 5%)",
    )


def watched(seconds: float) -> list[float]:
    """The seconds of each update to the tables, the page and its status, in a run of that long."""
    import gridtrain as gt
    from gridtrain.runner.recorder import _Chore

    spent, doing = [], _Chore.doing

    @contextlib.contextmanager
    def timed(chore: _Chore) -> Iterator[None]:
        started = time.perf_counter()
        with doing(chore):
            yield
        spent.append(time.perf_counter() - started)

    _Chore.doing = timed
    grid = gt.Grid(lr=gt.logspace(1e-4, 1e-2, 64), seed=range(4))
    with tempfile.TemporaryDirectory(dir=".") as out, contextlib.suppress(KeyboardInterrupt):
        threading.Timer(seconds, signal.raise_signal, [signal.SIGTERM]).start()
        gt.run(gt.Task(), grid, steps=10**6, eval_every=1000, out=out)
    return spent


def watching(seconds: float = 60) -> Iterator[Check]:
    """An upper bound: it counts the updates in full, though training goes on meanwhile."""
    spent = fresh(watched, seconds)
    share = sum(spent) / seconds
    yield (
        len(spent) > 0 and share < 0.02,
        f"{len(spent)} updates for a watcher of 256 members took {share:.1%} of {seconds:.0f} s "
        f"(under 2%), and the longest {max(spent):.2f} s",
    )


def main() -> int:
    every = memory, members, steps, planning, checkpoints, watching
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in parts:
        parser.add_argument(f"--{name}", action="store_true")
    chosen = [name for name, asked in vars(parser.parse_args()).items() if asked]
    missed = False
    for name in chosen or parts:
        for passed, text in parts[name]():
            print(f"{'pass' if passed else 'MISS'}: {text}", flush=True)
            missed |= not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
