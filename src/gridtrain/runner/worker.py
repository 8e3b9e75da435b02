"""Runs jobs in this process. Every executor ends up here."""

import dataclasses
import gc
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.statistics import distributions
from gridtrain.engine import cache, devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.compiled import TRACING, CompiledGroup
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import memory
from gridtrain.engine.placement.width import Placement
from gridtrain.errors import RunError
from gridtrain.garbage import collect_young
from gridtrain.grid.table import MemberTable, rows_by
from gridtrain.jax_config import x64_if
from gridtrain.plan.group import Group
from gridtrain.runner.between_jobs import BetweenJobs
from gridtrain.runner.chunk_loop import ChunkContext, ChunkLoop
from gridtrain.runner.isolation import ignoring_members_errors, isolating
from gridtrain.runner.jobs import Event, Failed, Job, Notice, Placed, RunSpec
from gridtrain.runner.resume import fingerprints
from gridtrain.store import checkpoint
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.binding.bindings import Bindings
from gridtrain.task.blame import summary

Emit = Callable[[Event], None]


@dataclass
class _Started:
    group: Group
    placement: Placement
    program: str
    """The id of the group's fingerprint."""
    seconds: float
    latest: CompiledGroup | None = None
    """The programs that were last reported."""


class Worker:
    """Keeps each group's compiled programs between jobs. `run` may be called from many threads."""

    def __init__(
        self, bindings: Bindings, run_spec: RunSpec, saves: Saves, groups: Sequence[Group] = ()
    ) -> None:
        """`groups` are the plan's, if this process has traced them."""
        self._bindings, self._run_spec = bindings, run_spec
        self._saves, self._groups = saves, groups
        self._started: dict[int, _Started] = {}
        self._locks: dict[int, threading.RLock] = {}
        self._has_noted = False
        self.kept = BetweenJobs()
        self.interrupted = threading.Event()
        """Set it to have running jobs save and return."""

    def run(self, job: Job, budget: Budget, emit: Emit) -> None:
        """Runs the job within `budget`. Only a failed save raises: the rest is `Failed`."""

        def train(part: Job) -> None:
            started = self.compile(part, budget)
            with x64_if(started.placement.compiled.learner.x64):
                self._train(part, started, emit)

        try:
            with self._lock(job.group):
                isolating(train, job, emit, self.interrupted)
        except RunError:
            raise
        except Exception as error:
            if self._run_spec.debugging:  # for the user's debugger
                raise
            group = f"the group with {job.group.label}" if job.group.label else "training"
            emit(Failed(job.members.row, f"{group} failed. {summary(error)}"))

    def _lock(self, spec: GroupSpec) -> threading.RLock:
        return self._locks.setdefault(spec.key, threading.RLock())

    def compile(self, job: Job, budget: Budget) -> _Started:
        """Starts compiling the programs of the job's group, unless that has been done."""
        spec, rewrites = job.group, self._run_spec.options.rewrites
        with self._lock(spec):
            if spec.key not in self._started:
                began, group = time.perf_counter(), self._group(spec)
                with x64_if(group.learner.x64):
                    placement = Placement(
                        group.learner, spec, budget, rewrites, job.tile, self._run_spec.debugging
                    )
                with TRACING:  # while XLA compiles
                    program = job.program or fingerprints.store(self._run_spec.run, group)
                    self._use_the_wait(spec)
                seconds = time.perf_counter() - began
                self._started[spec.key] = _Started(group, placement, program, seconds)
            return self._started[spec.key]

    def _use_the_wait(self, spec: GroupSpec) -> None:
        """Does work that the end of the run would wait for. Any sooner, it would delay XLA."""
        collect_young()
        if self._run_spec.options.keep != "none":
            checkpoint.orbax()
        if self._groups and len(spec.seeds) > 1:
            distributions.special()

    def _group(self, spec: GroupSpec) -> Group:
        if self._groups:
            return self._groups[spec.key]
        devices.provide([spec.settings])
        with TRACING:
            return Group.rebuilt(spec, self._bindings(spec.settings))

    def _programs_for(self, job: Job, started: _Started, emit: Emit) -> CompiledGroup:
        """The job alone decides the width. Rounding follows it, and a resumed run must match."""
        placement, options, began = started.placement, self._run_spec.options, time.perf_counter()
        placement.fit()
        if placement.note and not self._has_noted:
            self._has_noted = True
            emit(Notice(placement.note))
        folder, outlook = cache.folder(options.compile_cache), self._run_spec.outlook
        if folder:
            with ignoring_members_errors():
                placement.tune(folder, thins_out=bool(outlook.rungs))
        # Added rounds come in every size, so they narrow only where `for_chunk` sees a gain.
        seeds = Counter(job.members.seed.tolist()) + Counter(job.ended)
        compiled = placement.compiled if outlook.adds_rounds else placement.for_job(seeds)
        started.seconds += time.perf_counter() - began
        return compiled

    def _train(self, job: Job, started: _Started, emit: Emit) -> None:
        """Halves the members in memory whenever it runs out, from compiling to the last step."""
        placement, most = started.placement, sys.maxsize
        if not job.program:
            with TRACING:
                fingerprints.store_variants(
                    self._run_spec.run, started.program, started.group, job.members
                )
        while True:
            attempt, spread = 0, placement.compiled.layout.spread
            try:
                compiled = self._programs_for(job, started, emit)
                size = min(most, memory.chunk_size(compiled, placement.budget))
                for start in self._chunks(job.members, job.stop, compiled, size):
                    attempt = max(len(start), compiled.layout.width)  # padding takes memory too
                    self._train_chunk(start, job, started, compiled, emit)
                return
            except Exception as error:
                attempt = attempt or placement.compiled.layout.width
                is_least = attempt <= spread
                if is_least or isinstance(error, RunError) or not memory.is_out_of_memory(error):
                    raise
            finally:
                # A lone group is back at once for its next leg, and its data would be sent again.
                is_back = self._run_spec.outlook.copies and len(self._groups) == 1
                if started.latest and not (is_back and most == sys.maxsize):
                    started.latest.release()
            gc.collect()  # the traceback held the chunk's buffers
            most = max(spread, (attempt + 1) // 2 // spread * spread)
            emit(Notice(f"out of memory with {attempt:,} members at once. Trying {most:,}."))
            placement.shrink(most)

    def _train_chunk(
        self, start: Progress, job: Job, started: _Started, widest: CompiledGroup, emit: Emit
    ) -> None:
        """When few enough members are left, they go on from their save in a narrower tile."""
        if self.interrupted.is_set():
            return
        compiled, fewest = started.placement.for_chunk(widest.layout, len(start))
        if compiled is not started.latest:
            emit(_placed(job.group, compiled, started.seconds))
            started.latest, started.seconds = compiled, 0.0
        context = ChunkContext(
            group=started.group,
            fingerprint=started.program,
            run_spec=self._run_spec,
            saves=self._saves,
            emit=emit,
            kept=self.kept,
            interrupted=self.interrupted,
            is_alone=len(self._groups or self._started) == 1 and len(start) == len(job.members),
        )
        ChunkLoop(context, compiled, start).run(job.stop, fewest)
        if fewest:
            compiled.release()
            for rest in self._chunks(start.table, job.stop, compiled, len(start)):
                self._train_chunk(rest, job, started, widest, emit)

    def _chunks(
        self, members: MemberTable, stop: int, compiled: CompiledGroup, size: int
    ) -> Iterator[Progress]:
        """The members that have work left, at most `size` at a time, and each lot at one step."""
        layout, stored = compiled.layout, self._saves.progress(members, compiled.learner.metrics)
        step = stored.step * self._saves.has_state(members.id)
        start = dataclasses.replace(stored, step=step, history=stored.history.until(step))
        # In this order a chunk holds full tiles and, as far as it can, whole configs.
        config = members.config_index
        order = np.lexsort(
            (config, members.seed, config // (layout.width if layout.one_seed else 1))
        )
        order = order[self._run_spec.has_work(stored, stop)[order]]
        for cohort in rows_by(step[order]):
            yield from (
                start.take(order[cohort[at : at + size]]) for at in range(0, len(cohort), size)
            )


def _placed(spec: GroupSpec, compiled: CompiledGroup, seconds: float) -> Placed:
    layout = compiled.layout
    names = tuple(map(devices.name, layout.devices))
    return Placed(spec.key, layout.name, layout.width, layout.lanes, names, seconds)
