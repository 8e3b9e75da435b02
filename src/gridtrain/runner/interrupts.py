"""Ctrl-C, SIGTERM and Slurm's warnings, turned into an orderly stop."""

import contextlib
import functools
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_GRACE_SECONDS = 20.0
"""How long a run has to stop after SIGTERM. Slurm and Kubernetes kill it after 30 by default."""
_LAST_WORDS_SECONDS = 2.0

_replaced: dict[int, Any] = {}
"""While signals are being caught, the handler that each had before."""
_forking = threading.local()


@dataclass
class Caught:
    """The first signal that arrived, or 0."""

    number: int = 0


@contextlib.contextmanager
def deadline(
    flush: Callable[[], None], last_words: Callable[[], None], more_seconds: float = 0.0
) -> Iterator[Callable[[], None]]:
    """Gives a function that starts a countdown. Unless the block ends in time, the process exits.

    No thread can stop another that is stuck in a loader or in the user's code, so only an exit
    ends such a run. Every file is whole at every moment, so it costs nothing that was saved.

    Args:
        flush: Waits for the checkpoints that are on their way to disk, however long they take.
        last_words: Called just before the exit.
        more_seconds: Added to the usual time.
    """
    started: queue.SimpleQueue[None] = queue.SimpleQueue()  # whose `put` is safe in a handler
    ended = threading.Event()

    def watch() -> None:
        started.get()
        if ended.wait(_GRACE_SECONDS + more_seconds):
            return
        with contextlib.suppress(Exception):
            flush()
        if not ended.is_set():
            speaker = threading.Thread(target=last_words, daemon=True)
            speaker.start()
            speaker.join(_LAST_WORDS_SECONDS)  # a full pipe may be what the run is stuck on
            os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, name="gridtrain-deadline", daemon=True).start()
    try:
        yield functools.partial(started.put, None)
    finally:
        ended.set()
        started.put(None)


@contextlib.contextmanager
def catching(
    stop: Callable[[], None], on_sigterm: Callable[[], None], *, owns_process: bool
) -> Iterator[Caught]:
    """Calls `stop` at the first signal, and `on_sigterm` at each SIGTERM.

    A second Ctrl-C does not wait for the save.
    """
    caught = Caught()

    def handle(number: int, frame: Any) -> None:
        if number == signal.SIGTERM:
            on_sigterm()
        if caught.number and number == signal.SIGINT:
            if owns_process:
                os._exit(128 + number)  # every file is whole at every moment
            raise KeyboardInterrupt
        if caught.number:  # `stop` may take a lock, and this may have interrupted it
            return
        caught.number = number
        stop()
        if number == signal.SIGINT and owns_process:
            with contextlib.suppress(OSError):  # print() cannot be called from within itself
                os.write(2, b"\nsaving. Press Ctrl-C again to exit at once.\n")

    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                before[number] = signal.signal(number, handle) or signal.SIG_DFL
    outermost = before.keys() - _replaced.keys()  # a callback may start a run of its own
    _replaced.update({number: before[number] for number in outermost})
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for number in outermost:
            _replaced.pop(number, None)


def _before_fork() -> None:
    """Python forgets a signal that reaches a child before it is ready, so make it wait."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    """A loader's worker must die of SIGTERM, or its pool waits for ever to close.

    It sits out the first of any other signal. Those are sent to the whole process group, and the
    run still needs its batches to reach a checkpoint.
    """
    for number, handler in _replaced.items():
        restore = functools.partial(_restore, handler)
        signal.signal(number, handler if number == signal.SIGTERM else restore)
    _replaced.clear()
    _after_fork()


def _restore(handler: Any, number: int, frame: Any) -> None:
    signal.signal(number, handler)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
