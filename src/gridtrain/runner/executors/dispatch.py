"""The driver's side of any remote executor: it divides jobs, and decides what is tried again."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gridtrain.engine.cost import cost
from gridtrain.engine.layouts import Layout
from gridtrain.engine.placement.width import local_tiles
from gridtrain.grid.table import MemberTable
from gridtrain.jax_config import x64_if
from gridtrain.plan.plan import Plan
from gridtrain.runner.executors import gpu_jobs
from gridtrain.runner.executors.messages import Fatal, JobPart
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.executors.worker import WorkerSetup
from gridtrain.runner.jobs import Event, Failed, Job, Notice, RunSpec
from gridtrain.runner.resume import fingerprints
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.binding.bindings import Bindings
from gridtrain.text import count

ATTEMPTS = 3
"""A part fails when this many attempts in a row end without a new checkpoint."""
_STEP_COST = 2e5
"""What any step costs, in operations or bytes."""
_REFRESH_SECONDS = 5.0


class Dispatcher:
    """Cuts jobs into parts, and counts each part's attempts. Used from the main thread only."""

    def __init__(self, bindings: Bindings, run_spec: RunSpec, saves: Saves, plan: Plan) -> None:
        self.run_spec, self._saves = run_spec, saves
        self._groups, specs = plan.groups, [group.spec for group in plan.groups]
        self.packed = PackedTask.pack(
            WorkerSetup(bindings, run_spec, specs, fingerprints.versions())
        )
        self._set_up = len(specs)
        self._late: dict[int, PackedTask] = {}
        self._numbers = itertools.count()
        self._programs: dict[int, str] = {}
        self._layouts: dict[int, Layout | None] = {}
        self._saved_steps: dict[int, int] = {}
        self._strikes: Counter[int] = Counter()
        self._said: set[str] = set()
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS

    def divide(
        self, jobs: Sequence[Job], workers: int, resources: Resources
    ) -> list[list[JobPart]]:
        """At most `workers` runs of whole tiles, of about equal cost, that each fill a worker."""
        layouts = [None if resources.gpus else self._layout(job.group.key) for job in jobs]
        # A launcher's limit is no wish for that many GPUs. The user's own `workers` is.
        to_fill = resources.gpus if self.run_spec.options.workers is None else None
        tiles = [
            (index, *tile)
            for index, (job, layout) in enumerate(zip(jobs, layouts, strict=True))
            for tile in self._tiles(job, layout, to_fill)
        ]
        total = sum(work for _, _, work in tiles)
        if to_fill:
            workers = min(workers, int(total / gpu_jobs.SHORTEST_JOB_SECONDS))
        wanted = max(1, min(workers, len(tiles) // (1 if resources.gpus else resources.cores)))
        each, done = total / wanted, 0.0
        loads: dict[int, dict[int, list[np.ndarray]]] = {}
        for index, rows, work in tiles:
            loads.setdefault(int((done + work / 2) / each), {}).setdefault(index, []).append(rows)
            done += work
        return [
            [self._part(jobs[i], layouts[i], np.concatenate(rows)) for i, rows in load.items()]
            for load in loads.values()
        ]

    def _tiles(
        self, job: Job, layout: Layout | None, gpus: float | None
    ) -> list[tuple[np.ndarray, float]]:
        """The rows that must stay together, and their cost: in seconds, if they fill `gpus`."""
        step, seeds = cost(self._groups[job.group.key].learner), job.members.seed
        left = np.maximum(1, job.stop - self._stored(job.members).step)
        if gpus:
            lots = gpu_jobs.cut(step, seeds, gpus)
            return [(r, gpu_jobs.seconds(step, left[r], 1 / len(lots), gpus)) for r in lots]
        costs = left * (_STEP_COST + step.flops + step.work_bytes)
        cut = layout.cut(seeds) if layout else np.arange(len(left))[:, None]
        return [(rows, costs[rows].sum()) for rows in cut]

    def _layout(self, key: int) -> Layout | None:
        if key not in self._layouts:
            group, rewrites = self._groups[key], self.run_spec.options.rewrites
            with x64_if(group.learner.x64):
                self._layouts[key] = local_tiles(group.learner, group.spec, rewrites)
        return self._layouts[key]

    def _stored(self, members: MemberTable) -> Progress:
        return self._saves.progress(members, self.run_spec.metrics)

    def _part(self, job: Job, layout: Layout | None, rows: np.ndarray) -> JobPart:
        key, number = job.group.key, next(self._numbers)
        if key not in self._programs:
            self._programs[key] = fingerprints.store(self.run_spec.run, self._groups[key])
            if key >= self._set_up:
                self._late[key] = PackedTask.pack(self._groups[key].spec)
        members = job.members.take(rows).without_objects()
        fingerprints.store_variants(
            self.run_spec.run, self._programs[key], self._groups[key], members
        )
        self._saved_steps[number] = self._stored(members).step.sum()
        tile = (layout.width, layout.one_seed) if layout else None
        return JobPart(
            number, key, self._programs[key], tile, members, job.stop, self._late.get(key)
        )

    def events(self, message: Event | Fatal) -> Iterator[Event]:
        """A worker's message, less any notice that has been given."""
        match message:
            case Fatal(error):
                raise error
            case Notice(text) if text in self._said:
                pass
            case Notice(text):
                self._said.add(text)
                yield message
            case _:
                yield message

    def refresh(self, *, only_if_due: bool = False) -> None:
        """Takes in the workers' saves."""
        if not only_if_due or time.monotonic() >= self._next_refresh:
            started = time.monotonic()
            self._saves.refresh()
            now = time.monotonic()
            self._next_refresh = now + max(_REFRESH_SECONDS, 20 * (now - started))

    def lost(self, part: JobPart, why: str) -> Notice | Failed:
        """Judges a part whose worker has gone. It is `Failed`, unless it is to run again."""
        self.refresh()
        stored = self._stored(part.members)
        steps = stored.step.sum()
        is_stuck = steps <= self._saved_steps[part.number]
        self._saved_steps[part.number] = steps
        self._strikes[part.number] = self._strikes[part.number] + 1 if is_stuck else 0
        left = part.members.row[self.run_spec.has_work(stored, part.stop)]
        job = f"a job of {count(len(part.members), 'member')}"
        if self._strikes[part.number] < ATTEMPTS:
            return Notice(f"{job} ended early, and resumes from its last checkpoint. {why}")
        return Failed(left, f"{job} ended {ATTEMPTS} times without saving any progress. {why}")
