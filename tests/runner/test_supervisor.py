"""The supervision loop, over a pool whose workers follow a script."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runner.test_remote import sweep  # noqa: F401

import gridtrain as gt
from gridtrain.runner.executors import supervisor
from gridtrain.runner.executors.launchers import job
from gridtrain.runner.executors.launchers.mailbox import Mailbox
from gridtrain.runner.executors.messages import Busy, Fatal, Lost
from gridtrain.runner.executors.resources import Resources


class ScriptedPool:
    """Each poll ends the oldest load with the messages that `script` gives for it."""

    def __init__(self, script, workers=1, waiting_for=None):
        self.script, self.size, self.waiting_for = script, lambda _: workers, lambda: waiting_for
        self.started, self.running, self.stopped = [], [], False

    def resources(self, workers):
        return Resources(1)

    def start(self, loads, resources):
        self.started += [[part.number for part in load] for load in loads]
        self.running += loads

    def poll(self):
        return self.script(self.running.pop(0)) if self.running else []

    def has_work(self):
        return bool(self.running)

    def stop(self):
        self.stopped = True


@pytest.fixture
def supervise(sweep):  # noqa: F811
    dispatcher, jobs = sweep

    def start(pool):
        executor = supervisor.Supervisor(dispatcher, lambda *_: pool)
        return executor, lambda: filter(None, executor.run(jobs))

    return start


def test_a_part_fails_at_its_third_strike_and_the_next_goes_on(supervise):
    pool = ScriptedPool(lambda load: [Lost("Killed.", load[:1], load[1:])] if load[1:] else [])
    _, run = supervise(pool)
    events = list(run())
    assert [type(event).__name__ for event in events] == ["Notice", "Notice", "Failed"]
    assert len(events[-1].rows) == 24 and events[0].text.endswith("Killed.")
    assert pool.started == [[0, 1]] * 3 + [[1]] and not pool.stopped


def test_untried_parts_use_up_no_attempt(supervise):
    pool = ScriptedPool(lambda load: [Lost("", [], load)] if len(pool.started) < 6 else [])
    _, run = supervise(pool)
    assert not list(run()) and pool.started == [[0, 1]] * 6


def test_nothing_starts_after_a_stop(supervise):
    pool = ScriptedPool(lambda load: [Lost("", load, [])], workers=2)
    executor, run = supervise(pool)
    events = run()
    assert "resumes" in next(events).text
    executor.stop()
    assert not list(events) and not list(run())
    assert pool.stopped and pool.started == [[0], [1]] and not pool.running


def test_a_stopped_run_gives_up_on_a_worker_that_never_answers(supervise, monkeypatch):
    def stuck():
        assert not pool.stopped
        executor.stop()
        return []

    monkeypatch.setattr(supervisor, "SAVE_SECONDS", 0)
    pool = ScriptedPool(None)
    pool.poll = stuck
    executor, run = supervise(pool)
    assert not list(run()) and pool.stopped and pool.running


def test_the_first_fatal_message_ends_the_run_once_the_others_have_saved(supervise):
    pool = ScriptedPool(lambda load: [Fatal(gt.RunError(f"part {load[0].number}"))], workers=3)
    _, run = supervise(pool)
    with pytest.raises(gt.RunError, match="part 0"):
        list(run())
    assert pool.stopped and len(pool.started) == 3 and not pool.running


@pytest.mark.parametrize(("patience", "told"), [(-1, ["no room"]), (1e9, [])])
def test_a_long_wait_is_told_once(supervise, monkeypatch, patience, told):
    monkeypatch.setattr(supervisor, "_PATIENCE_SECONDS", patience)
    _, run = supervise(ScriptedPool(lambda load: [], workers=3, waiting_for="no room"))
    assert [notice.text for notice in run()] == told


def test_a_launched_job_ends_where_there_are_no_user_signals(monkeypatch):
    for name in ("SIGUSR1", "SIGUSR2"):
        monkeypatch.delattr(signal, name, raising=False)
    monkeypatch.setattr(job, "__name__", "this")  # a child that ends at once
    os.mkdir("store")
    mailbox = Mailbox.create(Path.cwd())
    mailbox.put("job-0", job.LaunchedJob([], Resources(), Path("log")))
    job.run_job(mailbox, 0)
    assert list(mailbox.receive()) == [(0, Busy(False))]


_CHILD = """
import sys
from gridtrain.runner.executors.launchers import job
from gridtrain.runner.executors.ray import actor
stop = job._stop_with_parent()
print(repr(sys.stdin.read()), stop.is_set(), "jax" in sys.modules, flush=True)
print(stop.wait(60))
"""


@pytest.mark.slow
def test_a_new_worker_has_no_jax_and_leaves_stdin_free():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _CHILD], **pipes) as child:
        assert child.stdout.readline() == "'' False False\n"
        child.stdin.close()
        assert child.stdout.readline() == "True\n"
