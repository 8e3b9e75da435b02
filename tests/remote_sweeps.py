"""The sweep of docs/scaling.md, with a model that lets a test watch and hold its workers."""

import contextlib
import functools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import seams
from processes import stored

ROOT = Path(__file__).parents[1]
SWEEP = ["lr=1e-3,3e-3,1e-2,3e-2", "seed=0,1"]
OWN = ["model=own.Net", "data=own.data", "report=false"]
MEMBERS, STEPS, RUNG = 8, 1000, 300

_OWN_MODULE = """
import os, time
from pathlib import Path

import flax.linen as nn
from gridtrain.engine import devices
from gridtrain.presets.data import DATA

WATCH = Path({watch!r})


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(32)(x.reshape(len(x), -1)))
        return nn.Dense(10)(x)


def data():
    (WATCH / f"loaded-{{os.getpid()}}").touch()
    return DATA["digits"]()


def is_held(step):
    return step >= 200 and (WATCH / "hold").exists()


def before_round(step):
    with (WATCH / f"worker-{{os.getpid()}}").open("a") as file:
        print(step, devices.cores(), file=file)
    if is_held(step):
        time.sleep(0.5)  # a step at a time, with checkpoints and signals still at work


def longest_round(step):
    return 1 if is_held(step) else 100
"""


class Watch:
    """Writes own.py into `folder`, and reads what its processes note in `notes`."""

    def __init__(self, folder, notes):
        self.notes = Path(notes).absolute()
        self.notes.mkdir()
        self.hold = self.notes / "hold"
        module = _OWN_MODULE.format(watch=str(self.notes)) + seams.WATCHED_ROUNDS
        Path(folder, "own.py").write_text(module)

    def workers(self):
        """For each process that has trained, the step and the cores of each round."""
        found = {}
        for path in self.notes.glob("worker-*"):
            if lines := path.read_text().split("\n")[:-1]:
                found[int(path.name[7:])] = [tuple(map(int, line.split())) for line in lines]
        return found

    def held(self):
        return [pid for pid, rounds in self.workers().items() if rounds[-1][0] >= 200]

    def loads(self):
        return len(list(self.notes.glob("loaded-*")))


def block(holding, **substitutes):
    """The one block of the docs page that holds this text."""
    page = (ROOT / "docs" / "scaling.md").read_text()
    (text,) = [text for text in re.findall(r"```\w.*?\n(.*?)```", page, re.S) if holding in text]
    for old, new in substitutes.items():
        text = text.replace(old, new)
    return text


def documented(holding, **substitutes):
    """The commands of that block, as lists of words that use this interpreter."""
    programs = {
        "gridtrain": [sys.executable, "-m", "gridtrain"],
        "python": [sys.executable],
        "ray": [str(Path(sys.executable).with_name("ray"))],
    }
    lines = block(holding, **substitutes).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [[*programs[words[0]], *words[1:]] for words in commands]


@contextlib.contextmanager
def started(command, log, **options):
    """A process whose output goes to `log`. It and its children are killed on the way out."""
    with open(log, "w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, start_new_session=True, **options
        )
    process.output = Path(log).absolute().read_text
    try:
        yield process
    finally:
        kill_tree(process)


def kill_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for each in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def until(condition, process):
    """Waits for a condition, for as long as the process that should bring it about lives."""
    deadline = time.monotonic() + 400
    while not (value := condition()):
        assert process.poll() is None and time.monotonic() < deadline, process.output()
        time.sleep(0.1)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def saved_steps(run):
    return [record.step for record in stored(run).values()]


def history(run):
    members = pd.read_csv(Path(run, "results.csv"))[["member", "lr", "seed"]]
    rows = pd.read_csv(Path(run, "history.csv")).merge(members, on="member")
    return rows.set_index(["lr", "seed", "step"])[["train_loss", "val_loss"]].sort_index()


@functools.cache
def local_history():
    with tempfile.TemporaryDirectory() as folder:
        Watch(folder, os.path.join(folder, "notes"))
        command = [sys.executable, "-m", "gridtrain", *SWEEP, *OWN, "out=run"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return history(os.path.join(folder, "run"))


def assert_matches_local(run):
    results = pd.read_csv(Path(run, "results.csv"))
    assert results.member.is_unique and list(results.status) == ["done"] * MEMBERS
    pd.testing.assert_frame_equal(history(run), local_history(), rtol=1e-5)


def assert_halved_as_local(run):
    """The config that led the local run at the rung is the one that went on."""
    local = local_history()
    leader = local.xs(RUNG, level="step").val_loss.groupby("lr").mean().idxmin()
    results = pd.read_csv(Path(run, "results.csv"))
    assert results.member.is_unique and len(results) == MEMBERS
    assert list(results.status) == ["done" if lr == leader else "stopped" for lr in results.lr]
    expected = local.query(f"step <= {RUNG} or lr == @leader")
    pd.testing.assert_frame_equal(history(run), expected, rtol=1e-5)
