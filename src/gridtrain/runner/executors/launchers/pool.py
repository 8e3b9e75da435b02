"""A pool of launched jobs. Each trains one load and ends."""

import contextlib
import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gridtrain.runner.executors.launchers.job import LaunchedJob
from gridtrain.runner.executors.launchers.mailbox import Mailbox
from gridtrain.runner.executors.messages import Busy, Done, Fatal, JobPart, Lost
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.executors.supervisor import TICK_SECONDS
from gridtrain.runner.jobs import Event, RunSpec
from gridtrain.store.files import writing

_ORPHAN_SECONDS = 15.0
"""How long a job's child may take to save, once the launcher has lost the job."""


class Launcher(Protocol):
    """Has `job.run_job` called somewhere, once for each number."""

    workers: int

    def resources(self, jobs: int) -> Resources: ...
    def launch(self, mailbox: Mailbox, logs: Path, numbers: list[int]) -> None: ...
    def cancel(self, numbers: list[int]) -> None: ...
    def close(self) -> None: ...
    def has_ended(self, number: int) -> bool:
        """Whether the job is neither running nor waiting to run again."""


@dataclass
class _Status:
    unfinished: list[JobPart]
    log: Path
    has_started: bool = False
    is_busy: bool = False
    ended_at: float | None = None


class LauncherPool:
    """A `Pool` whose workers share only the run's folder with the driver."""

    def __init__(self, launcher: Launcher, run_spec: RunSpec, packed: PackedTask) -> None:
        self._launcher, self._run, self.resources = launcher, run_spec.run, launcher.resources
        self._logs = self._run / "logs" / time.strftime("%Y-%m-%d_%H-%M-%S")
        with writing(self._run):
            self._mailbox = Mailbox.create(self._run)
            self._mailbox.put("task", packed)
        self._numbers = itertools.count()
        self._jobs: dict[int, _Status] = {}
        self._stopping = False

    def size(self, members: int) -> int:
        # A process for each member would spend its life starting up.
        return min(self._launcher.workers, max(1, members // 2))

    def start(self, loads: list[list[JobPart]], resources: Resources) -> None:
        jobs = {}
        with writing(self._run):
            self._logs.mkdir(parents=True, exist_ok=True)
            for index, parts in enumerate(loads):
                number = next(self._numbers)
                log = self._logs / f"{number}.log"
                jobs[number] = _Status(parts, log)
                self._mailbox.put(f"job-{number}", LaunchedJob(parts, resources.of_job(index), log))
        self._launcher.launch(self._mailbox, self._logs, list(jobs))
        self._jobs |= jobs

    def poll(self) -> list[Event | Fatal | Lost]:
        time.sleep(TICK_SECONDS)
        # Asked before the mail is read, so that a job's last messages are not missed.
        ended = set(filter(self._launcher.has_ended, self._jobs))
        with writing(self._run):
            mail = list(self._mailbox.receive())
        news, unwanted, now = [], [], time.monotonic()
        for number, message in mail:
            job = self._jobs.get(number)
            match message:
                case Busy(is_busy) if job:
                    job.has_started, job.is_busy = True, is_busy
                case Done(done) if job:
                    job.unfinished = [part for part in job.unfinished if part.number != done]
                case _ if not isinstance(message, Busy | Done):
                    news.append(message)
        for number, job in list(self._jobs.items()):
            job.ended_at = (job.ended_at or now) if number in ended else None
            if job.ended_at and (not job.is_busy or now - job.ended_at > _ORPHAN_SECONDS):
                news.append(self._loss(self._jobs.pop(number)))
            elif not job.is_busy and (self._stopping or not job.unfinished):
                unwanted += [number] if self._jobs.pop(number).unfinished else []
        self._launcher.cancel(unwanted)
        return news

    def _loss(self, job: _Status) -> Lost:
        """Blames the part that was running, or all of them if the job never began."""
        why = f"It never started: see {self._logs}."
        with contextlib.suppress(OSError):
            lines = job.log.read_text(errors="replace").strip().splitlines()
            last = f", which ends with: {lines[-1][:200]}" if lines else "."
            why = f"Its log is {job.log}{last}"
        blamed = 1 if job.has_started else len(job.unfinished)
        return Lost(why, job.unfinished[:blamed], job.unfinished[blamed:])

    def has_work(self) -> bool:
        return bool(self._jobs)

    def waiting_for(self) -> str | None:
        if not self._jobs or any(job.is_busy for job in self._jobs.values()):
            return None
        return f"waiting for the launcher to start a job. Logs go to {self._logs}."

    def stop(self) -> None:
        self._stopping = True
        self._mailbox.ask_to_stop()

    def close(self) -> None:
        self._launcher.cancel(list(self._jobs))
        self._mailbox.remove()
        self._launcher.close()
