"""gridtrain as a real process, and a tiny sweep whose data loader a test can steer by files."""

import contextlib
import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PATIENCE_SECONDS = 180


class Batches:
    """Eight batches for ever. Files in the working folder change how they arrive, never what."""

    def __init__(self, breaks):
        rng = np.random.default_rng(0)
        self._inputs = rng.normal(size=(8, 4, 3)).astype(np.float32)
        self._breaks = breaks

    def __len__(self):
        return len(self._inputs)

    def __iter__(self):
        for inputs in self._inputs:
            if threading.current_thread() is not threading.main_thread():  # which only plans
                self._misbehave()
            yield inputs, (inputs.sum(1) > 0).astype(np.int32)
        if threading.current_thread() is not threading.main_thread():
            Path("read").touch()  # a whole pass, so training is under way

    def _misbehave(self):
        if Path("slow").exists():  # then the run lasts until the test acts
            time.sleep(0.1)
        if self._breaks and Path("broken").exists():
            raise OSError("the shard is unreadable")
        while Path("stuck").exists():
            Path("waiting").touch()
            time.sleep(0.02)
        if Path("signal").exists() and saves("run"):
            os.kill(os.getpid(), getattr(signal, Path("signal").rename("sent").read_text()))


def steered(breaks=False):
    """The data of the sweep below."""
    inputs = np.random.default_rng(1).normal(size=(16, 3)).astype(np.float32)
    return {"train": Batches(breaks), "val": (inputs, (inputs.sum(1) > 0).astype(np.int32))}


STEPS = 1000
STEERED = f"data=processes.steered optimizer=sgd optimizer.momentum=0.9 lr=0.001,0.01 steps={STEPS}"
STEERED += " checkpoint_every=0.05 report=false"


@contextlib.contextmanager
def started(line):
    """Starts a shell line, in which `gridtrain` is this checkout's. Its stderr goes to `log`."""
    script = f'gridtrain() {{ exec {shlex.quote(sys.executable)} -m gridtrain "$@"; }}; {line}'
    tests = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": f"{tests}{os.pathsep}{tests.parent / 'src'}"}
    with open("log", "w") as log:
        process = subprocess.Popen(
            ["bash", "-c", script], env=environment, stdout=subprocess.DEVNULL, stderr=log
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def status(process):
    return process.wait(_PATIENCE_SECONDS)


def wait_for(condition, process):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, Path("log").read_text()
        assert time.monotonic() < deadline, Path("log").read_text()
        time.sleep(0.02)


def saves(out):
    """The folders of a run's saves."""
    return sorted(Path(out).glob("store/saves/2*"))


def header(save):
    """The header of a save's records, as docs/format.md describes it."""
    with np.load(save / "records.npz") as records:
        return json.loads(records["header"].tobytes())


def edit_records(save, edit):
    """Has `edit(header, history)` change a save's records in place."""
    with np.load(save / "records.npz") as records:
        arrays = dict(records)
    content = header(save)
    edit(content, arrays["history"])
    arrays["header"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    np.savez(save / "records.npz", **arrays)


class Record(NamedTuple):
    version: int
    step: int
    has_state: bool


def stored(out):
    """The current record of every stored member, by id."""
    current = {}
    for save in saves(out):
        with contextlib.suppress(FileNotFoundError):  # a running sweep has replaced it
            found = header(save)
            has_state = bool(found["names"]) and not (save / "dropped").exists()
            for id_, version, step in zip(
                found["id"], found["version"], found["step"], strict=True
            ):
                if id_ not in current or version > current[id_].version:
                    current[id_] = Record(version, step, has_state)
    return current


def with_weights(out):
    """The ids of the members whose state is stored."""
    return {id_ for id_, record in stored(out).items() if record.has_state}


def rows(out, table="results"):
    with Path(out, f"{table}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def tables(out):
    return [Path(out, f"{name}.csv").read_bytes() for name in ("results", "summary", "history")]


def trained(out):
    """The member-steps of the latest command."""
    return json.loads(Path(out, "run.json").read_text())["member_steps"]


def snapshot(folder):
    """Every file's content."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
