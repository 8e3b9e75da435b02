"""A worker in another process than the driver's."""

import contextlib
import dataclasses
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from gridtrain.engine import cache, devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError, RunError
from gridtrain.runner.executors.messages import Done, Fatal, JobPart
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.jobs import Event, Job, Notice, Placed, RunSpec
from gridtrain.runner.resume import fingerprints
from gridtrain.runner.worker import Worker
from gridtrain.store.saves import Saves
from gridtrain.task.binding.bindings import Bindings
from gridtrain.task.blame import summary

Post = Callable[[Any], None]

_SHARE_OF_GRANT = 0.7
"""The interpreter and the compiler need the rest."""


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker needs once for a whole run, and gets as a `PackedTask`."""

    bindings: Bindings
    run_spec: RunSpec
    specs: list[GroupSpec]
    versions: Mapping[str, str]


@contextlib.contextmanager
def reporting(post: Post) -> Iterator[None]:
    """Tells the driver of a failure outside the training, which ends the run."""
    try:
        yield
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else RunError
        text = str(error) if isinstance(error, kind) else summary(error)
        post(Fatal(kind(f"on {socket.gethostname()}: {text}")))


class RemoteWorker(Worker):
    """Runs one part at a time, and keeps its compiled programs between them."""

    def __init__(
        self, packed: PackedTask, resources: Resources, post: Post, interrupted: threading.Event
    ) -> None:
        setup: WorkerSetup = packed.unpack()
        run = setup.run_spec.run
        if not (run / "run.json").exists():
            raise RunError(f"{run} is not there. Choose an out= on storage that all nodes share.")
        super().__init__(setup.bindings, setup.run_spec, Saves(run))
        self._specs = {spec.key: spec for spec in setup.specs}
        self._post, self.interrupted = post, interrupted
        devices.provide(spec.settings for spec in setup.specs)
        self._budget = budget(resources, setup.run_spec.options.max_memory)
        for text in _surprises(resources, setup.versions):
            post(Notice(text))

    def work(self, part: JobPart) -> None:
        """Trains the part from wherever the store has it, and waits for its saves."""
        self._saves.refresh()
        stored = self._saves.progress(part.members, self._run_spec.metrics)
        if self._run_spec.has_work(stored, part.stop).any():
            if part.late_group and part.group not in self._specs:
                self._specs[part.group] = part.late_group.unpack()
            # The layout and the time spent on tuning it go by the part, not by its whole group.
            spec = self._specs[part.group].sized_for(part.members)
            job = Job(spec, part.members, part.stop, program=part.program, tile=part.tile)
            with cache.enabled(self._run_spec.options.compile_cache):
                self.run(job, self._budget, self._emit)
            self.flush()
        if not self.interrupted.is_set():
            self._post(Done(part.number))

    def flush(self) -> None:
        """Waits for the saves that are on their way to disk."""
        self._saves.flush()

    def _emit(self, event: Event) -> None:
        if isinstance(event, Placed):
            names = tuple(f"{name} on {socket.gethostname()}" for name in event.devices)
            event = dataclasses.replace(event, devices=names)
        self._post(event)


def budget(resources: Resources, max_memory: int | None) -> Budget:
    """What a worker may use. Without a grant, its share of the host is that of its cores."""
    whole = memory.budget(max_memory)
    if resources.memory:
        return whole._replace(host=min(whole.host, int(_SHARE_OF_GRANT * resources.memory)))
    if max_memory or resources.cpus is None or (resources.gpus and not devices.on_cpu()):
        return whole
    share = min(1, (resources.cpus or 1) / (psutil.cpu_count() or 1))
    return whole._replace(host=int(whole.host * share))


def _surprises(resources: Resources, versions: Mapping[str, str]) -> Iterator[str]:
    host, own = socket.gethostname(), fingerprints.versions()
    if resources.gpus and devices.on_cpu():
        yield (
            f"a worker on {host} asked for a GPU, but JAX found none there, so it trains on the "
            "CPU. Check its driver, JAX's GPU build and JAX_PLATFORMS."
        )
    other = [f"{k} {own[k]} (here {v})" for k, v in versions.items() if own[k] != v]
    if other:
        yield f"{host} has {', '.join(other)}, so its results may differ."
