"""The executor that runs jobs on threads of this process."""

import contextlib
import queue
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Future, wait
from fractions import Fraction

import jax

from gridtrain.engine import devices
from gridtrain.engine.budget import Budget, Need
from gridtrain.engine.cost import cost
from gridtrain.engine.placement import memory, rule, tuning
from gridtrain.jax_config import ThreadPool
from gridtrain.plan.group import Group
from gridtrain.runner.jobs import Event, Job, Placed, RunSpec
from gridtrain.runner.worker import Emit, Worker
from gridtrain.store.saves import Saves
from gridtrain.task.binding.bindings import Bindings

_TICK_SECONDS = 0.2


class LocalExecutor:
    """Small groups run side by side, so that one compiles or saves while another trains.

    Where there are several accelerators, each has one job at a time.
    """

    def __init__(
        self, bindings: Bindings, run_spec: RunSpec, saves: Saves, groups: Sequence[Group]
    ) -> None:
        self._worker, self._groups = Worker(bindings, run_spec, saves, groups), groups
        self._budget = memory.budget(run_spec.options.max_memory)
        cards = [] if devices.on_cpu() or len(devices.present()) == 1 else devices.present()
        self._cards = {card: threading.Lock() for card in cards}
        self._at_once = len(cards) or max(2, devices.cores())
        self._alone: set[int] = set()
        self._sorted = 0

    def _sort_new_groups(self) -> None:
        """Decides which of them run alone. A search may have added some since the last jobs."""
        new, self._sorted = self._groups[self._sorted :], len(self._groups)
        self._alone |= {group.spec.key for group in new if self._needs_machine(group)}
        if len(self._groups) - len(self._alone) == 1:
            self._alone |= {group.spec.key for group in new}

    def _devices(self, group: int) -> tuple[jax.Device, ...]:
        spec = self._groups[group].spec
        return rule.devices_for(self._groups[group].learner, spec.settings, spec.size, group)

    def _share(self, group: int) -> Budget:
        """The memory for a group that runs beside others."""
        return self._budget.part(Fraction(len(self._devices(group)), self._at_once))

    def _needs_machine(self, group: Group) -> bool:
        learner, spec, spanned = group.learner, group.spec, len(self._devices(group.spec.key))
        state, shared, work, *_ = cost(learner)
        need = Need(spec.size * state, 2 * shared + spec.size * work)
        if learner.streams or self._share(spec.key).times(need) < 1:
            return True
        if self._cards:
            return spanned == len(self._cards)
        if tuning.might_repay(learner, spec):
            return True  # other jobs would upset a timing
        # Collectives from two threads can deadlock.
        return spanned > 1 or (devices.on_cpu() and rule.fills_the_cores(learner, spec))

    def run(self, jobs: Sequence[Job]) -> Generator[Event | None, None, None]:
        events: queue.SimpleQueue[Event | Future[None]] = queue.SimpleQueue()
        pool = ThreadPool(self._at_once, "gridtrain-job")
        self._sort_new_groups()
        alone = [job for job in jobs if job.group.key in self._alone]

        def in_turn() -> None:
            wait(together)
            for job, following in zip(alone, [*alone[1:], None], strict=False):

                def emit(event: Event, following: Job | None = following) -> None:
                    events.put(event)
                    if isinstance(event, Placed) and following:
                        pool.submit(self._worker.compile, following, self._budget)

                self._run(job, self._budget, emit)

        together = [
            pool.submit(self._run, job, self._share(job.group.key), events.put)
            for job in jobs
            if job.group.key not in self._alone
        ]
        running = {*together, pool.submit(in_turn)}
        for future in running:
            future.add_done_callback(events.put)
        try:
            while running:
                try:
                    event = events.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    yield None
                    continue
                if isinstance(event, Future):
                    running.remove(event)
                    event.result()
                else:
                    yield event
        finally:
            if running:
                self.stop()
            wait(running)
            pool.shutdown()

    def _run(self, job: Job, budget: Budget, emit: Emit) -> None:
        with contextlib.ExitStack() as stack:
            for card in filter(self._cards.__contains__, self._devices(job.group.key)):
                stack.enter_context(self._cards[card])
            if not self._worker.interrupted.is_set():
                self._worker.run(job, budget, emit)

    def stop(self) -> None:
        self._worker.interrupted.set()

    def close(self) -> None:
        self._worker.kept.close()
