"""Trackers are read back with the real libraries."""

import importlib.util
import json
import os
import signal
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import seams
from descent import descend

import gridtrain as gt

pytestmark = pytest.mark.slow

LOSSES = [(10, 4), (20, 3), (30, 2), (40, 1)]
COUNTING = gt.Program(
    lambda key, lr, hidden, clip: 0.0 * lr,
    lambda count: count + 1,
    lambda count: {"val_loss": 5 - count / 10, "top-1 (%)": count},
)


def train(tracker, rates=(0.1, 0.01), **keys):
    grid = {"lr": list(rates), "hidden": [(8, 8)], "clip": None}
    keys = {"steps": 40, "eval_every": 10, "out": "run", "report": False} | keys
    return gt.run(COUNTING, grid, trackers=[tracker], **keys)


class Interrupting(gt.Callback):
    def on_start(self, view):
        signal.raise_signal(signal.SIGTERM)


def stopped_and_trained_again(tracker, out):
    """One command is interrupted. The last finds no state, and so repeats three evaluations."""
    train(tracker, out=out, steps=20)
    with pytest.raises(KeyboardInterrupt):
        train(tracker, out=out, steps=30, callbacks=[Interrupting()])
    train(tracker, out=out, steps=30, keep="none")
    results = train(tracker, out=out)
    assert results.view.info["member_steps"] == 2 * 40
    return results.view


def read_tensorboard():
    from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

    runs = EventMultiplexer(tensor_size_guidance={"scalars": 0, "hparams": 0})
    return runs.AddRunsFromDirectory("run/tensorboard").Reload()


def scalars(runs, member, tag="val_loss"):
    from tensorboard.util.tensor_util import make_ndarray

    events = runs.Tensors(member.id, tag)
    return [(event.step, round(make_ndarray(event.tensor_proto).item(), 5)) for event in events]


def test_tensorboard_holds_each_evaluation_once_with_hparams():
    metadata = pytest.importorskip("tensorboard.plugins.hparams.metadata")
    view = stopped_and_trained_again("tensorboard", "run")
    runs = read_tensorboard()
    assert set(runs.Runs()) == {member.id for member in view.members}
    for member in view.members:
        assert scalars(runs, member) == LOSSES
        assert scalars(runs, member, "top-1 (%)")[-1] == (40, 40)
        assert runs.SummaryMetadata(member.id, "val_loss").plugin_data.plugin_name == "scalars"
        start = runs.SummaryMetadata(member.id, metadata.SESSION_START_INFO_TAG)
        hparams = metadata.parse_session_start_info_plugin_data(start.plugin_data.content).hparams
        assert hparams["lr"].number_value == member.settings["lr"]
        assert hparams["hidden"].string_value == "[8,8]"


def test_tensorboard_recovers_from_a_file_cut_short():
    pytest.importorskip("tensorboard")
    member = train("tensorboard", steps=30).view.members[0]
    for path in Path("run").glob("tensorboard/*/events*"):
        path.write_bytes(path.read_bytes()[:-20])
    assert scalars(read_tensorboard(), member) == LOSSES[:2]
    train("tensorboard")
    assert scalars(read_tensorboard(), member) == LOSSES


def test_tensorboard_writes_during_a_run_and_keeps_no_file_open(monkeypatch):
    pytest.importorskip("tensorboard")
    seen = []

    class Looking(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            if step == 20:
                files = [file.path for file in psutil.Process().open_files()]
                held = [path for path in files if "/run/tensorboard/" in path]
                seen.append((held, scalars(read_tensorboard(), member)[0]))

    monkeypatch.setattr(seams.TRACKER_FLUSH_SECONDS, -1)
    train("tensorboard", callbacks=[Looking()])
    assert seen == [([], LOSSES[0])] * 2


def test_mlflow_holds_each_evaluation_once_with_parameters(tmp_path, monkeypatch):
    if not all(map(importlib.util.find_spec, ("mlflow", "sqlalchemy", "alembic"))):
        pytest.skip("needs the mlflow extra")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "1")  # and put back afterwards
    directory = tmp_path / "my run? 100%41 #1"
    view = stopped_and_trained_again("mlflow", directory)
    from mlflow import MlflowClient

    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert list(tmp_path.iterdir()) == [directory]
    assert (directory / "mlflow" / "mlflow.db").is_file()
    client = MlflowClient(f"sqlite:///{quote(str(directory))}/mlflow/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("gridtrain").experiment_id])
    assert sorted(run.info.run_name for run in runs) == sorted(m.id for m in view.members)
    assert {run.data.params["lr"] for run in runs} == {"0.1", "0.01"}
    for run in runs:
        history = client.get_metric_history(run.info.run_id, "val_loss")
        assert sorted((m.step, round(m.value, 5)) for m in history) == LOSSES
        assert run.data.metrics["top-1 ___"] == 40
        assert run.info.status == "FINISHED"


@pytest.mark.parametrize("name", ["tensorboard", "mlflow"])
def test_a_missing_extra_is_refused_before_anything_is_written(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(gt.InputError, match=rf"pip install 'gridtrain\[{name}\]'"):
        train(name)
    assert not os.listdir()


def test_a_callback_that_raises_is_reported_once_and_the_others_go_on(capsys):
    steps = []

    class Broken(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            raise OSError("disk full")

        def on_end(self, view):
            steps.append("a dropped callback was called")

    class Recorder(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            steps.append(step)

    descend([0.1], steps=30, eval_every=10, quiet=True, callbacks=[Broken(), Recorder()])
    assert steps == [10, 20, 30]
    assert capsys.readouterr().err == (
        "warning: Broken.on_evaluation failed (OSError: disk full). The run goes on without it.\n"
    )


def read_wandb(path):
    """The records of an offline run: a LevelDB log, here within its first block."""
    from wandb.proto.wandb_internal_pb2 import Record

    rest = path.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]


def test_wandb_logs_offline_with_each_members_config_and_its_group(monkeypatch, tmp_path):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    grid = {"lr": [0.1, 0.01], "hidden": [(8, 8)], "clip": None, "seed": [0, 1]}
    keys = {"eval_every": 10, "out": "run", "report": False, "trackers": "wandb"}
    gt.run(COUNTING, grid, steps=20, **keys)
    results = gt.run(COUNTING, grid, steps=40, **keys)
    sys.modules["wandb"].teardown()

    losses, runs = {}, {}
    for path in sorted(Path("run/wandb").rglob("*.wandb"), key=os.path.getmtime):
        records = list(read_wandb(path))
        run = next(record.run for record in records if record.HasField("run"))
        runs[run.display_name] = run
        for history in (record.history for record in records if record.HasField("history")):
            row = {"".join([i.key, *i.nested_key]): json.loads(i.value_json) for i in history.item}
            losses.setdefault(run.display_name, []).append(
                (row["_step"], round(row["val_loss"], 5))
            )
    for member in results.view.members:
        run = runs[member.id]
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert losses[member.id] == LOSSES
        assert (config["lr"], config["hidden"]) == (member.settings["lr"], [8, 8])
        assert run.run_group.startswith(f"lr={member.settings['lr']} ")
    assert len({run.run_group for run in runs.values()}) == 2
