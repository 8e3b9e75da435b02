"""One launched job: some parts, trained in a fresh process that the launcher's own watches.

A launcher's process may be the driver's, or be reused, or take its neighbours down when it dies.
A child has none of those troubles, and learns its resources of the machine before JAX starts.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridtrain.runner import interrupts
from gridtrain.runner.executors.launchers.mailbox import Mailbox
from gridtrain.runner.executors.messages import Busy, JobPart
from gridtrain.runner.executors.resources import Resources

_POST_SECONDS = 0.5


@dataclass(frozen=True)
class LaunchedJob:
    """What one launched job is to do."""

    parts: list[JobPart]
    resources: Resources
    log: Path


def run_job(mailbox: Mailbox, number: int) -> None:
    """Runs a job to its end. A signal makes it save, and then goes to the launcher."""
    if mailbox.state() != "open":
        return
    job: LaunchedJob = mailbox.get(f"job-{number}")
    # With -P, a file in the working folder cannot stand in for a library.
    command = [sys.executable, "-P", "-m", __name__, str(mailbox.path), str(number)]
    environment = os.environ | job.resources.within_slurm().environment()
    with (
        job.log.open("a") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        ) as child,
    ):
        assert child.stdin
        with interrupts.catching(child.stdin.close, child.terminate, owns_process=False) as caught:
            status = child.wait()
        name = caught.number and signal.Signals(caught.number).name
        if name:
            print(f"stopped by {name}", file=log)
        elif status < 0:
            print(f"killed by signal {-status}", file=log)
    with contextlib.suppress(OSError):
        mailbox.send(number, time.time_ns(), [Busy(False)])  # a killed child could not say so
    # submitit's handler for its warning signal requeues the job. By name, as Windows has neither.
    handler = signal.getsignal(caught.number) if name in ("SIGUSR1", "SIGUSR2") else None
    if callable(handler):
        handler(caught.number, None)


@contextlib.contextmanager
def _posting(mailbox: Mailbox, number: int, stop: threading.Event) -> Iterator[Callable[..., None]]:
    """Gives a function that posts a message. A thread sends them, and watches for a stop."""
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    closing = threading.Event()

    def send() -> None:
        batch, serial, is_last = [], time.time_ns(), False
        while not is_last:
            is_last = closing.is_set()
            batch += [messages.get() for _ in range(messages.qsize())]
            with contextlib.suppress(OSError):  # the batch goes with the next one
                state = mailbox.state()
                if state == "gone":
                    os._exit(1)  # the folder is another command's now, so nothing may be saved
                if state == "stop":
                    stop.set()
                if batch:
                    serial += 1
                    mailbox.send(number, serial, batch)
                    batch = []
            closing.wait(_POST_SECONDS)

    messages.put(Busy(True))
    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    try:
        yield messages.put
    finally:
        closing.set()
        thread.join()


def _stop_with_parent() -> threading.Event:
    """An event that is set when the parent closes this process's stdin, or dies."""
    # The pipe moves off stdin: on Windows, importing NumPy hangs while a thread reads that.
    stop, pipe = threading.Event(), os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        stop.set()

    threading.Thread(target=wait, daemon=True).start()
    return stop


def _work(mailbox: Mailbox, number: int) -> None:
    stop, worker = _stop_with_parent(), None

    def flush() -> None:
        if worker:
            worker.flush()

    def give_up() -> None:
        print("it did not stop in time after SIGTERM, so it ends at its last save", flush=True)

    with (
        interrupts.deadline(flush, give_up) as count_down,
        interrupts.catching(stop.set, count_down, owns_process=True),
        _posting(mailbox, number, stop) as post,
    ):
        from gridtrain.runner.executors.worker import RemoteWorker, reporting

        with reporting(post):
            job: LaunchedJob = mailbox.get(f"job-{number}")
            resources = job.resources.within_slurm()
            worker = RemoteWorker(mailbox.get("task"), resources, post, stop)
            for part in job.parts:
                if not stop.is_set():
                    worker.work(part)
        post(Busy(False))


if __name__ == "__main__":
    _work(Mailbox(Path(sys.argv[1])), int(sys.argv[2]))
