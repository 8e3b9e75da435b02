"""`hydra/launcher=...`: Hydra's launcher plugins, given jobs of whole tiles to run."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import OmegaConf, open_dict, read_write

from gridtrain.cli.command import Command
from gridtrain.cli.config.composer import hydra_errors
from gridtrain.cli.config.display import with_hydra
from gridtrain.cli.hydra_internals import Callbacks
from gridtrain.cli.launched_job import JobLoader, job_function
from gridtrain.engine import devices
from gridtrain.errors import InputError, RunError
from gridtrain.runner.executors.cards import Cards, find_cards
from gridtrain.runner.executors.dispatch import Dispatcher
from gridtrain.runner.executors.launchers.mailbox import Mailbox
from gridtrain.runner.executors.launchers.pool import Launcher, LauncherPool
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.executors.supervisor import Supervisor
from gridtrain.runner.sweep import MakeExecutor

_EXIT_SECONDS = 10.0
_SQUEUE_SECONDS = 10.0


def executor_for(command: Command) -> MakeExecutor:
    """The executor of a command that names a launcher."""
    if command.options.executor != "local":
        raise InputError(
            f"executor={command.options.executor} and a Hydra launcher would both place the "
            "jobs. Keep one of them."
        )
    kinds: dict[str, Callable[[Command], Launcher]] = {
        "LocalLauncher": SubmititLocal,
        "SlurmLauncher": SubmititSlurm,
    }
    launcher = kinds.get(command.hydra.launcher._target_.rpartition(".")[2], Blocking)(command)
    return lambda *run: Supervisor(Dispatcher(*run), functools.partial(LauncherPool, launcher))


class _Plugin:
    """What all launchers have in common."""

    def __init__(self, command: Command) -> None:
        self._config = with_hydra(command.config, command.hydra)
        with hydra_errors("hydra.launcher: "):
            self._keys: Any = OmegaConf.to_container(self._config.hydra.launcher, resolve=True)
        self.workers = command.options.workers or self._default_workers()
        self._jobs: dict[int, Any] = {}
        """The thread or job behind each job number, which `has_ended` asks."""

    def _default_workers(self) -> int:
        raise NotImplementedError

    def has_ended(self, number: int) -> bool:
        return self._jobs[number].done()

    def _whole(self, key: str) -> int | None:
        """A count among the launcher's keys."""
        value = self._keys.get(key)
        if value is not None and value < 1:
            raise InputError(f"hydra.launcher.{key}={value}: this must be 1 or more.")
        return value

    def _launching(self, mailbox: Mailbox, logs: Path, numbers: list[int], **keys: Any) -> Any:
        """The plugin's call that launches these jobs, set up to write under `logs` only."""
        config = self._config.copy()
        hydra = config.hydra
        with read_write(hydra), open_dict(hydra):
            hydra.sweep.dir, hydra.sweep.subdir = str(logs).replace("${", r"\${"), "."
            hydra.output_subdir, hydra.job.chdir = None, False
            hydra.hydra_logging = hydra.job_logging = {"version": 1, "root": None}
            hydra.launcher.update(keys)
        # No callbacks, since the user's belong to the whole sweep.
        context = HydraContext(JobLoader(), Callbacks(None))  # type: ignore[arg-type]
        function = functools.partial(job_function, mailbox)
        with hydra_errors("hydra.launcher: "):
            plugin = Plugins.instance().instantiate_launcher(context, function, config)
        overrides = [[f"launched_job={number}"] for number in numbers]
        return functools.partial(plugin.launch, overrides, numbers[0])

    def cancel(self, numbers: list[int]) -> None:
        """A job on this machine sees for itself that the run is over."""

    def close(self) -> None:
        """Waits a little for the launcher's own processes to end."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while not all(map(self.has_ended, self._jobs)) and time.monotonic() < deadline:
            time.sleep(0.05)


class Blocking(_Plugin):
    """joblib, or any launcher that tells nothing until all of its jobs have ended."""

    def __init__(self, command: Command) -> None:
        super().__init__(command)
        self._cards = find_cards() if "n_jobs" in self._keys else Cards()
        most = self._cards.most_workers or self.workers
        if (command.options.workers or 0) > most:
            raise InputError(
                f"workers={self.workers}: each needs an accelerator of its own, and this machine "
                f"has room for {most}. Lower it, or set JAX_PLATFORMS=cpu."
            )
        self.workers = min(self.workers, most)

    def _default_workers(self) -> int:
        jobs = self._keys.get("n_jobs", -1)
        if jobs == 0:
            raise InputError(
                "hydra.launcher.n_jobs=0: this must be 1 or more, or -1 for all cores."
            )
        return jobs if jobs > 0 else max(1, devices.cores() + 1 + jobs)

    def resources(self, jobs: int) -> Resources:
        cpus = devices.cores() / jobs if "n_jobs" in self._keys else None
        return Resources(cpus, self._cards.devices // jobs or None, cards=self._cards.names)

    def launch(self, mailbox: Mailbox, logs: Path, numbers: list[int]) -> None:
        # A batch would put two jobs in a row on one process.
        keys = {"n_jobs": len(numbers), "batch_size": "1"} if "n_jobs" in self._keys else {}
        launch = self._launching(mailbox, logs, numbers, **keys)
        before = next(reversed(self._jobs.values()), None)

        def wait() -> None:
            if before:
                before.join()
            try:
                launch()
            except Exception as error:
                with contextlib.suppress(OSError):
                    for number in numbers:
                        with (logs / f"{number}.log").open("a") as log:
                            print(f"the launcher failed: {error!r}", file=log)

        thread = threading.Thread(target=wait, daemon=True)
        thread.start()
        self._jobs |= dict.fromkeys(numbers, thread)

    def has_ended(self, number: int) -> bool:
        return not self._jobs[number].is_alive()


class _Submitit(_Plugin):
    def __init__(self, command: Command) -> None:
        super().__init__(command)
        for key in ("nodes", "tasks_per_node"):
            if self._keys[key] != 1:
                raise InputError(
                    f"hydra.launcher.{key}={self._keys[key]}: a job is one process, and more "
                    "would repeat its work. Set workers=N for more jobs."
                )
        gigabytes = self._whole("mem_gb")
        self._given = Resources(
            self._whole("cpus_per_task"),
            self._keys["gpus_per_node"] or self._keys.get("gpus_per_task") or self._gres_gpus(),
            gigabytes and gigabytes << 30,
        )

    def _gres_gpus(self) -> int | None:
        """The count in a `gres` such as `gpu:a100:2,nvme:1`."""
        found = re.search(r"gpu[^,]*?(?::(\d+))?(?:,|$)", self._keys.get("gres") or "")
        return int(found[1] or 1) if found else None

    def resources(self, jobs: int) -> Resources:
        return self._given

    def launch(self, mailbox: Mailbox, logs: Path, numbers: list[int]) -> None:
        launch = self._launching(mailbox, logs, numbers)
        try:
            with _submitted() as jobs, _shielded():
                launch()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            kind = RunError if self._jobs else InputError
            raise kind(f"hydra.launcher: the jobs were not accepted. {reason}") from error
        self._jobs |= dict(zip(numbers, jobs, strict=True))


@contextlib.contextmanager
def _submitted() -> Iterator[list[Any]]:
    """Takes the jobs that the plugin submits.

    It would keep them to itself and wait, so that none could be cancelled or replaced. It has no
    hook for this, so submitit's `map_array` is replaced for the length of the call.
    """
    from submitit import AutoExecutor

    jobs: list[Any] = []
    submit = AutoExecutor.map_array

    def divert(*arguments: Any) -> list[Any]:
        jobs.extend(submit(*arguments))
        return []

    AutoExecutor.map_array = divert  # type: ignore[method-assign, assignment]
    try:
        yield jobs
    finally:
        AutoExecutor.map_array = submit  # type: ignore[method-assign]


@contextlib.contextmanager
def _shielded() -> Iterator[None]:
    """Processes started in here miss Ctrl-C, at which submitit kills a job before it can save."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class SubmititLocal(_Submitit):
    """Starts every job at once, on this machine."""

    def _default_workers(self) -> int:
        if self._keys["gpus_per_node"]:
            return 1  # it shows every job the same GPUs
        return max(1, devices.cores() // (self._whole("cpus_per_task") or 1))

    def resources(self, jobs: int) -> Resources:
        given = self._given
        return Resources(given.cpus or devices.cores() / jobs, given.gpus, given.memory)


class SubmititSlurm(_Submitit):
    """Asks squeue, as submitit's sacct needs accounting and is asked only every ten minutes."""

    _asked = -_SQUEUE_SECONDS
    _ended: frozenset[int] = frozenset()

    def _default_workers(self) -> int:
        return self._whole("array_parallelism") or 1

    def has_ended(self, number: int) -> bool:
        if time.monotonic() - self._asked >= _SQUEUE_SECONDS:
            listed = _slurm("squeue", "--all", "--array", "-h", "-o", "%i", f"--user={os.getuid()}")
            self._asked = time.monotonic()
            if listed is not None:
                queued = set(listed.split())
                self._ended = frozenset(n for n, j in self._jobs.items() if j.job_id not in queued)
        return number in self._ended

    def cancel(self, numbers: list[int]) -> None:
        if numbers:
            _slurm("scancel", *(self._jobs[number].job_id for number in numbers))

    def close(self) -> None:
        """No process of the launcher's runs on this machine."""


def _slurm(*command: str) -> str | None:
    """The output of a Slurm command, or None if the controller is away."""
    # The user's defaults for these commands would hide jobs.
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    with contextlib.suppress(OSError, subprocess.SubprocessError), _shielded():
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60, env=clean
        ).stdout
    return None
