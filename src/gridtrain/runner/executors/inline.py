"""The executor for debugging. It runs jobs on the caller's thread, where a debugger can stop."""

from collections.abc import Generator, Sequence

from gridtrain.engine.placement import memory
from gridtrain.plan.plan import Plan
from gridtrain.runner.jobs import Event, Job, RunSpec
from gridtrain.runner.worker import Worker
from gridtrain.store.saves import Saves
from gridtrain.task.binding.bindings import Bindings


class InlineExecutor:
    """Gives a job's events once it has ended. An error in the user's code is raised as it is."""

    def __init__(self, bindings: Bindings, run_spec: RunSpec, saves: Saves, plan: Plan) -> None:
        self._worker = Worker(bindings, run_spec, saves, plan.groups)
        self._budget = memory.budget(run_spec.options.max_memory)

    def run(self, jobs: Sequence[Job]) -> Generator[Event | None, None, None]:
        for job in jobs:
            events: list[Event] = []
            self._worker.run(job, self._budget, events.append)
            yield from events

    def stop(self) -> None:
        self._worker.interrupted.set()

    def close(self) -> None:
        self._worker.kept.close()
