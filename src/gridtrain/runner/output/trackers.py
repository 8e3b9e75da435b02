"""Callbacks that copy a run to TensorBoard, MLflow or W&B. Their files are in the run directory."""

import abc
import importlib.util
import json
import logging
import math
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gridtrain.analysis.axes import config_axes
from gridtrain.errors import InputError, suggest
from gridtrain.runner.output.callbacks import Callback
from gridtrain.store.files import write_json
from gridtrain.store.view import MemberView, RunView
from gridtrain.text import describe, printable, spell

_Evaluations = dict[int, dict[str, float]]
"""The metrics at each step."""

_FLUSH_SECONDS = 10.0


def make_trackers(names: Iterable[str], directory: str | Path) -> list[Callback]:
    """Checks that each tracker's extra is installed. Nothing is written before `on_start`."""
    kinds: dict[str, Any] = {"tensorboard": TensorBoard, "mlflow": MLflow, "wandb": WandB}
    trackers = []
    for name in dict.fromkeys(names):
        if name not in kinds:
            raise InputError(f"trackers={name}: unknown tracker. {suggest(name, kinds)}")
        for module in kinds[name].needs:
            if importlib.util.find_spec(module) is None:
                raise InputError(
                    f"trackers={name}: {module} is not installed. "
                    f"Run: pip install 'gridtrain[{name}]'"
                )
        trackers.append(kinds[name](Path(directory).absolute() / name))
    return trackers


class _Tracker(Callback, abc.ABC):
    """Batches evaluations by member, and writes each once however often the run resumes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._last_steps: dict[str, int] = {}
        self._waiting: dict[str, tuple[MemberView, _Evaluations]] = {}
        self._flushed = time.monotonic()

    def on_start(self, view: RunView) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._catch_up(view)

    def on_evaluation(self, member: MemberView, step: int, metrics: dict[str, float]) -> None:
        self._waiting.setdefault(member.id, (member, {}))[1][step] = metrics
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._flush()

    def on_end(self, view: RunView) -> None:
        self._catch_up(view)
        self._flush()

    def _catch_up(self, view: RunView) -> None:
        """Writes what a killed run never flushed, or what was trained with the tracker off."""
        for member in (*view.members, *view.confirmations):
            rows = [dict(zip(view.metrics, row, strict=True)) for row in member.history.tolist()]
            if rows:
                self._write_new(member, dict(zip(member.eval_steps.tolist(), rows, strict=True)))

    def _flush(self) -> None:
        while self._waiting:
            self._write_new(*self._waiting.popitem()[1])
        self._flushed = time.monotonic()

    def _write_new(self, member: MemberView, evaluations: _Evaluations) -> None:
        if member.id not in self._last_steps:
            self._last_steps[member.id] = self._register(member)
        new = {
            step: {name: value for name, value in metrics.items() if math.isfinite(value)}
            for step, metrics in sorted(evaluations.items())
            if step > self._last_steps[member.id]
        }
        if new:
            self._write(member, new)
            self._last_steps[member.id] = max(new)

    @abc.abstractmethod
    def _register(self, member: MemberView) -> int:
        """Records the member's settings if it is new. Returns its last written step, or -1."""

    @abc.abstractmethod
    def _write(self, member: MemberView, evaluations: _Evaluations) -> None:
        """Adds evaluations, which come in order."""


class TensorBoard(_Tracker):
    """A TensorBoard run per member, with scalars and HParams."""

    needs = ("tensorboard",)

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        # A file of its own, so that nothing is appended after a record that a kill cut short.
        self._file_name = f"events.out.tfevents.{time.time_ns()}.gridtrain"

    def _register(self, member: MemberView) -> int:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        steps = [
            event.step
            for path in (self._directory / member.id).glob("events.out.tfevents.*")
            for event in LegacyEventFileLoader(str(path)).Load()
            if event.HasField("summary")
        ]
        if not steps:
            settings = {
                key: value if isinstance(value, int | float) else printable(spell(value))
                for key, value in member.settings.items()
            }
            self._append(member, {0: hparams_pb(settings, trial_id=member.id)})
        return max(steps, default=0) or -1

    def _write(self, member: MemberView, evaluations: _Evaluations) -> None:
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb

        summaries = {}
        for step, metrics in evaluations.items():
            scalars = [scalar_pb(name, value).value[0] for name, value in metrics.items()]
            summaries[step] = {"value": scalars}
        self._append(member, summaries)

    def _append(self, member: MemberView, summaries: dict[int, Any]) -> None:
        """Keeps no file open: TensorBoard's own writer holds a file and a thread for each run."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder, now = self._directory / member.id, time.time()
        folder.mkdir(exist_ok=True)
        events = [Event(wall_time=now, step=step, summary=s) for step, s in summaries.items()]
        with (folder / self._file_name).open("ab") as file:
            if not file.tell():
                events.insert(0, Event(wall_time=now, file_version="brain.Event:2"))
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


class MLflow(_Tracker):
    """An MLflow run per member, named by its id, in a SQLite store."""

    needs = ("mlflow", "sqlalchemy", "alembic")

    _EXPERIMENT = "gridtrain"

    def on_start(self, view: RunView) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # read on import, and before each event
        from mlflow import MlflowClient

        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        self._directory.mkdir(parents=True, exist_ok=True)
        uri = f"sqlite:///{quote(str(self._directory / 'mlflow.db'))}"
        self._client = MlflowClient(tracking_uri=uri, registry_uri=uri)
        experiment = self._client.get_experiment_by_name(self._EXPERIMENT)
        if experiment:
            self._experiment = experiment.experiment_id
        else:
            artifacts = (self._directory / "artifacts").as_uri()
            self._experiment = self._client.create_experiment(self._EXPERIMENT, artifacts)

        self._runs: dict[str, Any] = {}
        token = None
        while True:
            page = self._client.search_runs([self._experiment], page_token=token)
            self._runs |= {run.data.tags.get("gridtrain.member", ""): run for run in page}
            token = page.token
            if not token:
                break
        super().on_start(view)

    def on_end(self, view: RunView) -> None:
        super().on_end(view)
        for member in (*view.members, *view.confirmations):
            if member.status != "pending":
                self._write_new(member, {})  # one that diverged at once has no evaluation
            run = self._runs.get(member.id)
            if run is None:
                continue
            if run.data.tags.get("gridtrain.status") != member.status:
                ending = {"done": "FINISHED", "diverged": "FAILED", "failed": "FAILED"}
                self._client.set_terminated(run.info.run_id, ending.get(member.status, "KILLED"))
                self._client.set_tag(run.info.run_id, "gridtrain.status", member.status)

    def _register(self, member: MemberView) -> int:
        from mlflow.entities import Param

        if member.id not in self._runs:
            tags = {"gridtrain.member": member.id, "gridtrain.config": member.config}
            run = self._client.create_run(self._experiment, tags=tags, run_name=member.id)
            self._runs[member.id] = run
        run = self._runs[member.id]
        params = [
            Param(_mlflow_name(key), printable(spell(value)))
            for key, value in member.settings.items()
            if _mlflow_name(key) not in run.data.params
        ]
        if params:
            self._client.log_batch(run.info.run_id, params=params)
        name = next(iter(run.data.metrics), None)
        if name is None:
            return -1
        return max(metric.step for metric in self._client.get_metric_history(run.info.run_id, name))

    def _write(self, member: MemberView, evaluations: _Evaluations) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(_mlflow_name(name), value, now, step)
            for step, values in evaluations.items()
            for name, value in values.items()
        ]
        self._client.log_batch(self._runs[member.id].info.run_id, metrics=metrics)


def _mlflow_name(name: str) -> str:
    """MLflow refuses most punctuation, and anything that could be read as a relative path."""
    return re.sub(r"[^\w. -]|^\.|\.\.", "_", name)[:250]


class WandB(_Tracker):
    """A W&B run per member, grouped by config. Its account and its mode come from W&B's settings.

    Each open run has a cost, so past a few dozen, a member is logged once it has ended.
    """

    needs = ("wandb",)

    _MOST_OPEN = 32

    def on_start(self, view: RunView) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._sweep, self._axes = view.info["run_id"] or "", config_axes(view)
        self._project = os.environ.get("WANDB_PROJECT", "gridtrain")
        self._open: dict[str, Any] = {}
        self._held: dict[str, tuple[MemberView, _Evaluations]] = {}
        self._logged_path = self._directory / "logged.json"
        self._logged: dict[str, int] = {}
        """By member, the last step that W&B was given. Offline, it cannot be asked."""
        if self._logged_path.exists():
            self._logged = json.loads(self._logged_path.read_text())
        super().on_start(view)

    def on_end(self, view: RunView) -> None:
        super().on_end(view)
        for member in (*view.members, *view.confirmations):
            if member.id in self._open or member.id in self._held:
                self._log(member, {}, has_ended=True)
        self._flush()

    def _flush(self) -> None:
        super()._flush()
        write_json(self._logged_path, self._logged)

    def _register(self, member: MemberView) -> int:
        return self._logged.get(member.id, -1)

    def _write(self, member: MemberView, evaluations: _Evaluations) -> None:
        has_ended = max(evaluations) >= member.total_steps or member.status != "pending"
        if has_ended or member.id in self._open or len(self._open) < self._MOST_OPEN:
            self._log(member, evaluations, has_ended=has_ended)
        else:
            self._held.setdefault(member.id, (member, {}))[1].update(evaluations)

    def _log(self, member: MemberView, evaluations: _Evaluations, *, has_ended: bool) -> None:
        if member.id not in self._open:
            self._open[member.id] = self._start(member)
        run, held = self._open[member.id], self._held.pop(member.id, (member, {}))[1]
        for step, metrics in (held | evaluations).items():
            run.log(metrics, step=step)
            self._logged[member.id] = step
        if has_ended:
            self._open.pop(member.id).finish(int(member.status in ("diverged", "failed")))

    def _start(self, member: MemberView) -> Any:
        import wandb

        settings = wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        return wandb.init(
            project=self._project,
            dir=self._directory,
            id=f"{self._sweep[:8]}-{member.id}",
            name=member.id,
            group=describe(member.settings, self._axes, 8)[:100] + f" ({member.config[1:7]})",
            config=member.settings,
            resume="allow",
            reinit="create_new",
            settings=settings,
        )
