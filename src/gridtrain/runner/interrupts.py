"""Ctrl-C, SIGTERM and Slurm's warnings, turned into an orderly stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@dataclass
class Caught:
    """The first signal that arrived, or 0."""

    number: int = 0


@contextlib.contextmanager
def catching(stop: Callable[[], None], *, owns_process: bool) -> Iterator[Caught]:
    """Calls `stop` at the first signal. A second Ctrl-C does not wait for the save."""
    caught = Caught()

    def handle(number: int, frame: Any) -> None:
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

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                before[number] = signal.signal(number, handle)
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
