"""The executor for workers in other processes. A `Pool` adds what a launcher or Ray needs."""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from gridtrain.errors import InputError, RunError
from gridtrain.runner.executors.dispatch import Dispatcher
from gridtrain.runner.executors.messages import Fatal, JobPart, Lost
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.jobs import SAVE_SECONDS, Event, Failed, Job, Notice, RunSpec

TICK_SECONDS = 0.2
_PATIENCE_SECONDS = 30.0
"""How long no worker may be running before the user is told."""


class Pool(Protocol):
    """A way to start workers and hear from them."""

    def size(self, members: int) -> int:
        """The most workers that this many members should be divided among."""

    def resources(self, workers: int) -> Resources:
        """What each of this many workers gets."""

    def start(self, loads: list[list[JobPart]], resources: Resources) -> None:
        """Queues the work, and returns. Each load is one worker's worth."""

    def poll(self) -> list[Event | Fatal | Lost]:
        """What has happened since the last call. Waits up to `TICK_SECONDS`."""

    def has_work(self) -> bool:
        """Whether any work is queued, training or being saved."""

    def waiting_for(self) -> str | None:
        """What the user should know if no worker is running. None if one is."""

    def stop(self) -> None:
        """Drops queued work, and has workers save and end. Called from a signal handler."""

    def close(self) -> None:
        """Releases the workers."""


class Supervisor:
    """Divides jobs among a pool's workers, passes on their events, and restarts lost work."""

    def __init__(self, dispatcher: Dispatcher, pool: Callable[[RunSpec, PackedTask], Pool]) -> None:
        self._dispatcher, self._pool = dispatcher, pool(dispatcher.run_spec, dispatcher.packed)
        self._stopping, self._deadline = False, math.inf

    def run(self, jobs: Sequence[Job]) -> Generator[Event | None, None, None]:
        if self._stopping:
            return
        pool, dispatcher = self._pool, self._dispatcher
        workers = pool.size(sum(len(job.members) for job in jobs))
        loads = dispatcher.divide(jobs, workers, pool.resources(workers))
        resources, served_at = pool.resources(len(loads)), time.monotonic()
        try:
            while (loads or pool.has_work()) and time.monotonic() < self._deadline:
                if loads and not self._stopping:
                    pool.start(loads, resources)
                loads = []
                for message in pool.poll():
                    if not isinstance(message, Lost):
                        yield from dispatcher.events(message)
                    elif not self._stopping:
                        left = yield from self._on_worker_lost(message)
                        if left:
                            loads.append(left)
                text = pool.waiting_for()
                if text is None:
                    served_at = time.monotonic()
                elif time.monotonic() - served_at > _PATIENCE_SECONDS:
                    yield from dispatcher.events(Notice(text))
                dispatcher.refresh(only_if_due=True)
                yield None
        finally:
            if pool.has_work():
                self._abandon()
            dispatcher.refresh()

    def _on_worker_lost(self, lost: Lost) -> Generator[Event, None, list[JobPart]]:
        """Says what becomes of a lost worker's parts, and returns those to run again."""
        again = []
        for part in lost.blamed:
            event = self._dispatcher.lost(part, lost.why)
            yield event
            if not isinstance(event, Failed):
                again.append(part)
        return [*again, *lost.untried]

    def _abandon(self) -> None:
        """Lets the workers of a failing run save. Only the first failure is reported."""
        self.stop()
        while self._pool.has_work() and time.monotonic() < self._deadline:
            with contextlib.suppress(InputError, RunError):
                self._pool.poll()

    def stop(self) -> None:
        self._stopping, self._deadline = True, min(self._deadline, time.monotonic() + SAVE_SECONDS)
        self._pool.stop()

    def close(self) -> None:
        self._pool.close()
