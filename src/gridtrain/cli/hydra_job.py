"""What Hydra does around a job: callbacks, environment and working folder. A sweep is one job."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, env_override
from hydra.types import RunMode
from omegaconf import OmegaConf, read_write

from gridtrain.cli.command import Command
from gridtrain.cli.config.composer import hydra_errors
from gridtrain.cli.config.display import with_hydra
from gridtrain.cli.hydra_internals import Callbacks, allowing
from gridtrain.errors import InputError
from gridtrain.grid.options import Options

T = TypeVar("T")


def as_hydra_job(command: Command, train: Callable[[Options], T]) -> T:
    """Calls `train` as Hydra calls a task function, but writes no Hydra files or logs."""
    with allowing(command.whitelist):
        return _as_job(command, train)


def _as_job(command: Command, train: Callable[[Options], T]) -> T:
    options = command.options
    chdir = command.hydra.job.chdir and not options.dry_run
    if chdir and options.out is False:
        raise InputError(
            "out=false keeps no folder for hydra.job.chdir to enter. Drop one of them."
        )
    if chdir:
        options = options.replace(out=_make_folder(options.out))

    config = with_hydra(command.config, command.hydra)
    with read_write(config.hydra):
        config.hydra.mode = RunMode.MULTIRUN if command.multirun else RunMode.RUN
        if options.out:
            config.hydra.runtime.output_dir = os.path.abspath(options.out).replace("${", r"\${")
    HydraConfig.instance().set_config(config)
    with hydra_errors():
        callbacks = Callbacks(None if options.dry_run else config)
        environment = dict(config.hydra.job.env_set)

    name = config.hydra.job.config_name
    start = callbacks.on_multirun_start if command.multirun else callbacks.on_run_start
    start(config=config, config_name=name)
    with contextlib.chdir(options.out if chdir and options.out else "."), env_override(environment):
        job = JobReturn(
            overrides=OmegaConf.to_container(config.hydra.overrides.task),  # type: ignore[arg-type]
            cfg=OmegaConf.create(command.config) if callbacks.callbacks else None,
            hydra_cfg=HydraConfig.instance().cfg,  # type: ignore[arg-type]
            working_dir=os.getcwd(),
            task_name=config.hydra.job.name,
        )
        callbacks.on_job_start(config=config, task_function=train)
        failure = None
        try:
            job.return_value, job.status = train(options), JobStatus.COMPLETED
        except Exception as error:
            job.return_value, job.status, failure = error, JobStatus.FAILED, error
        callbacks.on_job_end(config=config, job_return=job)
    if command.multirun:
        callbacks.on_multirun_end(config=config, config_name=name)
    else:
        callbacks.on_run_end(config=config, config_name=name, job_return=job)
    if failure:
        raise failure  # job.return_value would print a line of its own first
    return job.return_value


def names_launcher(command: Command) -> bool:
    """Whether a launcher runs the jobs: one that was typed, or under -m a config's."""
    hydra = command.hydra
    is_typed = any(word.startswith("hydra/launcher=") for word in hydra.overrides.hydra)
    target = hydra.launcher.get("_target_", "") if hydra.get("launcher") else ""
    return (command.multirun or is_typed) and target.startswith("hydra_plugins.")


def _make_folder(out: str | None) -> str:
    """Makes the run folder, which has to exist before it can be the working folder."""
    try:
        Path(out or "outputs").mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S_")
        return os.path.abspath(out or tempfile.mkdtemp(prefix=stamp, dir="outputs"))
    except OSError as error:
        raise InputError(f"out={out}: this cannot be made a folder: {error.strerror}.") from error
