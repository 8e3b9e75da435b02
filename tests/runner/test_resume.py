"""Kills and signals, sent to real processes."""

import os
import shlex
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import seams
from descent import assert_exact, descend
from processes import STEERED, STEPS, rows, saves, started, status, tables, trained, wait_for

import gridtrain as gt
from gridtrain.cli.main import main

pytestmark = pytest.mark.optimized


def command(*more):
    return main([*STEERED.split(), *more])


def weights(out):
    results = gt.open(out)
    return [results.load(id_).params["Dense_0"]["kernel"] for id_ in results.members.member]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(out)
        assert command("out=run") == 0
    return out / "run"


@pytest.mark.slow
def test_kill_9_then_equal_bits(unbroken, capsys):
    Path("slow").touch()
    with started(f"gridtrain {STEERED} out=run") as process:
        wait_for(lambda: saves("run"), process)
        assert [row["status"] for row in rows("run")] == ["pending"] * 2
        assert min(gt.open("run").members.steps) > 0

        assert command("out=run", "overwrite=true") == 2
        assert "another gridtrain is writing" in capsys.readouterr().err
        process.kill()
        assert status(process) == -signal.SIGKILL
    Path("slow").unlink()
    reached = gt.open("run").members.steps.sum()

    assert command("out=run") == 0
    assert trained("run") == 2 * STEPS - reached < 2 * STEPS
    assert tables("run") == tables(unbroken)
    np.testing.assert_array_equal(weights("run"), weights(unbroken))
    assert len(saves("run")) == 1
    assert not list(Path("run").rglob(".gridtrain-partial-*"))


@pytest.mark.slow
def test_each_signal_saves_and_prints_the_command_that_continues(unbroken, capsys):
    Path("slow").touch()
    arguments, steps = [*STEERED.split(), "out=run", "overwrite=true"], [0]
    for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):  # SIGTERM comes from outside, below
        number = getattr(signal, name)
        handler = signal.getsignal(number)
        Path("signal").write_text(name)
        # The first needs a checkpoint to wait for. Later ones must save by themselves.
        assert main(arguments) == 128 + number
        assert signal.getsignal(number) is handler
        printed = shlex.split(capsys.readouterr().err.splitlines()[-1])
        arguments = printed[printed.index("gridtrain") + 1 :]  # which may follow `python -m`
        assert "overwrite=true" not in arguments
        steps.append(int(rows("run")[0]["steps"]))
        assert steps[-1] == gt.open("run").members.steps[0] == steps[-2] + trained("run") // 2
        assert len(saves("run")) <= 2
    assert 0 < steps[-1] < STEPS
    Path("slow").unlink()
    assert main(arguments) == 0
    assert tables("run") == tables(unbroken)


@pytest.mark.slow
def test_sigterm_from_outside_and_the_printed_command_in_a_shell(unbroken):
    Path("slow").touch()
    with started(f"gridtrain {STEERED} checkpoint_every=60 'out=my run'") as process:
        wait_for(Path("read").exists, process)
        process.terminate()
        assert status(process) == 128 + signal.SIGTERM
    assert 0 < trained("my run") == gt.open("my run").members.steps.sum()
    Path("slow").unlink()
    with started(Path("log").read_text().splitlines()[-1]) as process:
        assert status(process) == 0
    assert tables("my run") == tables(unbroken)


@pytest.mark.slow
def test_a_second_ctrl_c_exits_at_once(unbroken):
    Path("stuck").touch()  # so the first can never finish its round
    with started(f"gridtrain {STEERED} out=run") as process:
        wait_for(Path("waiting").exists, process)
        process.send_signal(signal.SIGINT)
        wait_for(lambda: "Ctrl-C again" in Path("log").read_text(), process)
        process.send_signal(signal.SIGINT)
        assert status(process) == 130
    Path("stuck").unlink()
    assert command("out=run") == 0
    assert tables("run") == tables(unbroken)


def test_sigterm_ends_a_run_that_is_stuck_once_its_checkpoint_is_on_disk(monkeypatch, capsys):
    exits, saving, has_exited = [], threading.Event(), threading.Event()
    write = seams.find(seams.WRITE_STATE)

    class Stuck(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            assert saving.wait(60)
            signal.raise_signal(signal.SIGTERM)
            assert has_exited.wait(60)

    def slow_write(*arguments):
        saving.set()
        has_exited.wait(0.3)  # an exit that did not wait for the save would come now
        return write(*arguments)

    def exit_(status):
        exits.append((status, gt.open("run").members.steps.tolist(), capsys.readouterr().err))
        has_exited.set()

    monkeypatch.setattr(seams.GRACE_SECONDS, 0)
    monkeypatch.setattr(seams.WRITE_STATE, slow_write)
    monkeypatch.setattr(os, "_exit", exit_)
    with pytest.raises(KeyboardInterrupt):
        descend(callbacks=[Stuck()])
    ((exit_status, steps, said),) = exits
    assert (exit_status, steps) == (128 + signal.SIGTERM, [10, 10])
    assert "did not stop in time" in said and "call again with out='run'" in said


@pytest.mark.core
@pytest.mark.cpu
def test_another_layout_or_device_count_continues():
    lr = (0.01, 0.02, 0.03)  # this step has as many leaves as arguments, which misleads pmap
    descend(lr, layout="loop")
    for steps, keys in [(20, {"layout": "pmap", "devices": 2}), (30, {"layout": "vmap"})]:
        assert_exact(descend(lr, steps=steps, **keys))
        assert trained("run") == 3 * 10


@pytest.mark.slow
@pytest.mark.cpu
def test_a_model_resumes_within_rounding_on_other_devices(unbroken):
    assert command("out=run", "steps=500", "eval_every=100", "mesh.data=2") == 0
    assert command("out=run", "layout=pmap", "devices=2") == 0
    assert trained("run") == 2 * 500
    np.testing.assert_allclose(weights("run"), weights(unbroken), atol=1e-5)


def test_diverged_members_do_not_change_the_width_of_a_resumed_tile():
    """Rounding depends on the width, so a narrower tile would give other bits."""
    lr = (0.01, 1e20, 1e21, 1e22)
    first = descend(lr, layout="vmap")
    assert list(first.members.status) == ["done", *["diverged"] * 3]
    again = descend(lr, layout="vmap", steps=20)
    assert trained("run") == 10
    assert again.view.info["tiles"] == first.view.info["tiles"]


@pytest.mark.slow
def test_repacking_after_a_divergence_keeps_the_bits():
    grid = gt.Grid(lr=[1e30, 0.01, 1e31, 0.02, 1e32, 0.03, 0.04, 1e33, 0.05, 1e34, 1e35, 0.06])
    keys = {"model.hidden": [(13,)], "model.activation": "gelu", "eval_every": 10, "report": False}
    keys |= {"layout": "tiles", "batch_size": 700, "optimizer": "sgd"}
    whole = gt.run(gt.Task(), grid, steps=30, out="whole", **keys)
    tile = whole.view.info["tiles"][0]
    assert 1 < tile["width"] < 6
    assert list(whole.members.status).count("diverged") == 6
    gt.run(gt.Task(), grid, steps=10, out="run", **keys)
    gt.run(
        gt.Task(),
        gt.Grid(lr=[p["lr"] for p in grid.points(None)][::-1]),
        steps=20,
        out="run",
        **keys,
    )
    gt.run(gt.Task(), grid, steps=30, out="run", **keys)
    assert tables("run") == tables("whole")


@pytest.mark.slow
def test_python_is_interrupted_too_and_a_copy_carries_on(unbroken, capsys):
    def call(out):
        task = gt.Task(data="processes.steered", optimizer="sgd")
        keys = {"optimizer.momentum": 0.9, "checkpoint_every": 0.05, "report": False}
        return gt.run(task, {"lr": [0.001, 0.01]}, steps=STEPS, out=out, **keys)

    Path("slow").touch()
    Path("signal").write_text("SIGINT")
    with pytest.raises(KeyboardInterrupt):
        call("run")
    assert "call again with out='run'." in capsys.readouterr().err
    Path("slow").unlink()
    shutil.move("run", "moved")
    call("moved")
    assert trained("moved") < 2 * STEPS
    assert tables("moved") == tables(unbroken)
