"""A pool of Ray actors. They last for the whole run, and so keep their compiled programs."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import ray

from gridtrain.errors import RunError
from gridtrain.runner.executors.dispatch import ATTEMPTS
from gridtrain.runner.executors.messages import Busy, Done, Fatal, JobPart, Lost
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.ray import cluster
from gridtrain.runner.executors.ray.actor import GridtrainWorker
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.executors.supervisor import TICK_SECONDS
from gridtrain.runner.jobs import Event, RunSpec


@dataclass(eq=False)
class _Actor:
    handle: Any
    poll: Any
    """The one call in flight. None while it is free, so that it can take a part at any moment."""
    has_answered: bool = False
    part: JobPart | None = None
    has_received: bool = False
    compiled: set[int] = field(default_factory=set)


class RayPool:
    """A `Pool` whose free actors take the next part. A lost one is replaced when Ray has room."""

    def __init__(self, run_spec: RunSpec, packed: PackedTask) -> None:
        options = run_spec.options
        with contextlib.ExitStack() as stack:
            stack.enter_context(cluster.connected(options.ray_address))
            places = cluster.places(options)
            cluster.check_nodes([node for node, _ in places], run_spec.run, options)
            self._packed: Any = ray.put(packed)
            self._connection = stack.pop_all()
        self._workers = options.workers or sum(room for _, room in places)
        self._resources = Resources(options.ray_cpus, options.ray_gpus)
        asked = {"num_cpus": options.ray_cpus, "num_gpus": options.ray_gpus}
        actor: Any = ray.remote(GridtrainWorker)
        self._class = actor.options(
            **asked, runtime_env={"env_vars": self._resources.environment()}
        )
        self._actors: list[_Actor] = []
        self._queue: list[JobPart] = []
        self._wanted, self._false_starts, self._stopping = 0, 0, False

    def size(self, members: int) -> int:
        return self._workers

    def resources(self, workers: int) -> Resources:
        return self._resources

    def start(self, loads: list[list[JobPart]], resources: Resources) -> None:
        self._wanted = max(self._wanted, len(loads))
        parts = [part for load in loads for part in load]
        self._queue[:0] = sorted(parts, key=lambda part: -len(part.members))

    def poll(self) -> list[Event | Fatal | Lost]:
        if not self._stopping:
            self._assign()
        polls = {actor.poll: actor for actor in self._actors if actor.poll is not None}
        ray.wait(list(polls), timeout=TICK_SECONDS)
        news: list[Event | Fatal | Lost] = []
        for poll in ray.wait(list(polls), num_returns=len(polls), timeout=0)[0] if polls else ():
            actor = polls[poll]
            try:
                messages = ray.get(poll)
            except ray.exceptions.RayError as error:
                news.append(self._loss(actor, error))
                continue
            actor.has_answered = actor.has_received = True
            news += [message for message in messages if not isinstance(message, Busy | Done)]
            if Busy(False) in messages:
                actor.poll, actor.part, self._false_starts = None, None, 0
            else:
                actor.poll = actor.handle.poll.remote(None, self._stopping)
        return news

    def _assign(self) -> None:
        """Gives each free actor a part, of a group that it has compiled if there is one."""
        for actor in self._actors:
            if actor.poll is None and self._queue:
                known = (i for i, part in enumerate(self._queue) if part.group in actor.compiled)
                actor.part, actor.has_received = self._queue.pop(next(known, 0)), False
                actor.compiled.add(actor.part.group)
                actor.poll = actor.handle.poll.remote(actor.part, False)
        while self._queue and len(self._actors) < self._wanted:
            handle = self._class.remote(self._packed, self._resources)
            self._actors.append(_Actor(handle, handle.poll.remote(None, False)))

    def _loss(self, actor: _Actor, error: Exception) -> Lost | Fatal:
        self._actors.remove(actor)
        ray.kill(actor.handle)
        why = f"Ray says: {str(error).strip().splitlines()[-1].strip()}"
        part = actor.part
        if part:  # without a receipt, the actor died while it was free
            return Lost(why, [part], []) if actor.has_received else Lost(why, [], [part])
        self._false_starts += 1
        if self._stopping or self._false_starts < ATTEMPTS * (len(self._actors) + 1):
            return Lost(why, [], [])
        return Fatal(RunError(f"Ray's workers keep ending before they are ready. {why}"))

    def has_work(self) -> bool:
        return any(actor.part for actor in self._actors) or bool(self._queue and not self._stopping)

    def waiting_for(self) -> str | None:
        if any(actor.has_answered for actor in self._actors):
            return None
        return (
            f"waiting for Ray to find room for a worker with ray.cpus={self._resources.cpus:g} "
            f"ray.gpus={self._resources.gpus:g}. `ray status` shows what is in use."
        )

    def stop(self) -> None:
        self._stopping = True

    def close(self) -> None:
        with self._connection:
            for actor in self._actors:
                ray.kill(actor.handle)
            self._actors, self._packed = [], None
