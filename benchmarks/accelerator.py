"""gridtrain on a GPU, in ten minutes: steady rates, an ordinary search, and the parity tests.

    pip install '.[cuda12,benchmark]'
    python benchmarks/accelerator.py                 writes accelerator.json
    python benchmarks/accelerator.py --small         a check of this script, on any device

The most telling cases come first. Each has a process of its own, and its result or its error is
written at once. It exits with 1 if a case fails, or if the runners do not learn the same.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import ordinary
from runners import by_hand, ours
from runners.process import ROOT
from runners.workloads import WORKLOADS, Workload

CASES = [
    *("tiny-256", "tiny-4096", "search", "parity", "mid-256", "seeds-4096", "cnn-256"),
    *("tiny-16", "mid-4096", "cnn-16", "tiny-1"),
]
"""A workload and its members. Those of `seeds` are tiny, and each has a seed of its own."""
SMALL_CASES = ["tiny-8", "parity", "search"]
EVALUATED_AT_ONCE = {"tiny": 4096, "mid": 4096, "cnn": 128}
"""The members whose activations on a whole split fit on the card."""
TOLERANCE = 0.02
COMPARED_STEPS = 60
WINDOW_SECONDS = 2.0
"""A timed window is this long, so that Python's work at its ends is a small part of it."""
MOST_STEPS = 300_000
CASE_SECONDS = 180


def sized(name: str, members: int, steps: int) -> Workload:
    seeds = members if name == "seeds" else min(4, members)
    sizes = {"rates": members // seeds, "decays": (0.01,), "seeds": seeds}
    workload = WORKLOADS["tiny" if name == "seeds" else name]
    return dataclasses.replace(workload, steps=steps, evaluations=3, **sizes)


def vmapped_scan(workload: Workload, evaluated_at_once: int) -> by_hand.Outcome:
    """`jit(vmap(scan))` up to each evaluation, with every batch's rows already on the device."""
    init, step, evaluate = by_hand.member_functions(workload, *workload.hidden, *workload.kinds)

    def train(state: Any, values: Any, seed: Any, orders: Any, x: Any, y: Any) -> Any:
        return jax.lax.scan(lambda s, r: (step(s, values, r[seed], x, y), None), state, orders)[0]

    @jax.jit
    def score(state: Any, splits: Any) -> Any:
        at_once = min(evaluated_at_once, len(seeds))
        return jax.lax.map(lambda each: evaluate(each, splits), state, batch_size=at_once)

    advance = jax.jit(jax.vmap(train, (0, 0, 0, None, None, None)), donate_argnums=0)
    members, splits = workload.members, jax.device_put(workload.data())
    seeds, *values = (
        jax.numpy.array([m[key] for m in members]) for key in ("seed", "lr", "weight_decay")
    )
    orders = np.stack([*map(workload.batches, range(workload.seeds))], 1)
    state, times = jax.jit(jax.vmap(init))(seeds), []
    for block in jax.device_put(np.split(orders, workload.evaluations)):
        state = advance(state, values, seeds, block, *splits[0])
        scores = np.asarray(score(state, splits))
        times.append(time.perf_counter())
    timed = len(members) * (workload.steps - workload.eval_every)
    return scores[:, 2].tolist(), timed / (times[-1] - times[0])


def difference(losses: list[float], others: list[float]) -> float:
    """The median is used, as a card's products round differently from one kernel to the next."""
    return float(np.median(np.abs(np.divide(losses, others) - 1)))


def steady(runner: Any, name: str, members: int, *, small: bool) -> tuple[list[float], float]:
    """The losses of a short run, and the rate of one that is long enough to time."""
    steps = COMPARED_STEPS
    losses, rate = runner(sized(name, members, steps))
    # The baseline holds every step's rows for each seed, here in up to 400 MB.
    most = min(MOST_STEPS, 3_000_000 // sized(name, members, steps).seeds)
    while not small and steps < most and 2 / 3 * steps * members / rate < WINDOW_SECONDS / 2:
        steps = 30 * math.ceil(min(most, 1.5 * WINDOW_SECONDS * rate / members) / 30)
        rate = runner(sized(name, members, steps))[1]
    return losses, rate


def rates(name: str, members: int, *, small: bool) -> dict[str, Any]:
    """Member-steps a second. The loop trains one member at a time, so it is timed on one."""
    at_once = EVALUATED_AT_ONCE.get(name, members)
    runners = {
        "gridtrain": (lambda each: ours.gridtrain(each, keep="none", report=False), members),
        "vmapped_scan": (lambda each: vmapped_scan(each, at_once), members),
        "loop": (by_hand.loop, 1),
    }
    found = {key: steady(run, name, count, small=small) for key, (run, count) in runners.items()}
    (losses, own), (plain, vmapped), (_, loop) = found.values()
    apart = difference(losses, plain)
    return {key: rate for key, (_, rate) in found.items()} | {
        "passed": apart < TOLERANCE,
        "difference": apart,
        "summary": f"{own:,.0f} member-steps/s: {own / loop:.1f} times a compile-once loop, and "
        f"{own / vmapped:.2f} times jit(vmap(scan)). Losses differ by {apart:.2%}",
    }


def search(*, small: bool) -> dict[str, Any]:
    """A random search with dropout and a schedule, against Optuna's compile for each config."""
    row = ordinary.ROWS["mlp-64"]._replace(configs=32)
    own, theirs = (ordinary.run(row, runner, small=small) for runner in (row.sampler, "optuna"))
    return {
        "gridtrain": own._asdict(),
        "optuna": theirs._asdict(),
        "passed": own.compiles <= row.most_compiles,
        "summary": f"{own.seconds:.1f} s, against {theirs.seconds:.1f} s with a compile for each",
    }


def parity(platform: str, *, small: bool) -> dict[str, Any]:
    """Runs the tests that hold gridtrain against plain loops."""
    many = ["--numprocesses", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "parity and not slow"]
    command += ["tests/engine/test_mapping.py"] if small else many
    environment = os.environ | {"GRIDTRAIN_TEST_PLATFORM": platform}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    summary = done.stdout.strip().rpartition("\n")[2]
    output = {"output": done.stdout[-20_000:]} if done.returncode else {}
    return {"passed": done.returncode == 0, "summary": summary, **output}


def measure(case: str, *, small: bool) -> dict[str, Any]:
    """One case, in this process."""
    name, _, members = case.partition("-")
    if case == "search":
        return search(small=small)
    device = jax.devices()[0]
    if case == "parity":
        found = parity(device.platform, small=small)
    else:
        found = rates(name, int(members), small=small)
    return found | {"device": device.device_kind}


def in_own_process(case: str, seconds: float, *, small: bool) -> dict[str, Any]:
    """A case's figures, or what ended it."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, __file__, "--inside", case, "--json", out.name]
        command += ["--small"] if small else []
        child = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return {"passed": False, "summary": f"FAILED: stopped after {seconds:.0f} s"}
        finally:
            with contextlib.suppress(ProcessLookupError):  # its children may hold the card
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        log.seek(0)
        if status:
            summary = f"FAILED: exit status {status}"
            return {"passed": False, "summary": summary, "output": log.read()[-20_000:]}
        return json.load(out)


def write(figures: dict[str, Any], path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(figures, indent=2))
    partial.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--json", type=Path, default=Path("accelerator.json"))
    parser.add_argument("--minutes", type=float, default=10, help="no case starts after this")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the tests share the card
    if flags.inside:
        flags.json.write_text(json.dumps(measure(flags.inside, small=flags.small)))
        return 0
    deadline, results = time.monotonic() + 60 * flags.minutes, dict[str, Any]()
    for case in flags.cases or (SMALL_CASES if flags.small else CASES):
        if time.monotonic() > deadline:
            print(f"{case:11}left out: the time is up")
            continue
        results[case] = in_own_process(case, CASE_SECONDS, small=flags.small)
        write({"jax": jax.__version__, "cases": results}, flags.json)
        print(f"{case:11}{results[case]['summary']}", flush=True)
    print(f"The figures, and the output of any case that failed, are in {flags.json}.")
    return not all(each["passed"] for each in results.values())


if __name__ == "__main__":
    sys.exit(main())
