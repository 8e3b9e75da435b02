import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import remote_sweeps as sweeps
from remote_sweeps import MEMBERS, OWN, RUNG, STEPS, Watch, documented, started, until

from gridtrain.cli.command import parse
from gridtrain.cli.hydra_job import names_launcher
from gridtrain.cli.main import main

pytestmark = pytest.mark.cpu

pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
pytest.importorskip("hydra_plugins.hydra_submitit_launcher")

needs_two_cores = pytest.mark.skipif(psutil.cpu_count() < 2, reason="one core makes one tile")


def launcher_of(line, monkeypatch):
    from gridtrain.cli import launcher

    monkeypatch.setattr(launcher.devices, "cores", lambda: 8)
    monkeypatch.setattr(launcher, "Dispatcher", lambda: None)
    monkeypatch.setattr(launcher, "Supervisor", lambda dispatcher, pool: pool())
    monkeypatch.setattr(launcher, "LauncherPool", lambda made: made)
    return launcher.executor_for(parse(line.replace(" .", " hydra.launcher.").split()))()


@pytest.mark.parametrize(
    ("line", "workers", "cpus", "gpus"),
    [
        ("joblib", 8, 1, None),
        ("joblib .n_jobs=-5", 4, 2, None),
        ("joblib .n_jobs=4 workers=2", 2, 4, None),
        ("submitit_local .cpus_per_task=3", 2, 3, None),
        ("submitit_slurm .array_parallelism=20 .gres=gpu:1", 20, None, 1),
        ("submitit_slurm .gres=gpu:a100:4", 256, None, 4),
        ("submitit_slurm .gres='nvme:8,gpu:a100'", 256, None, 1),
        ("submitit_slurm .gpus_per_task=2", 256, None, 2),
    ],
)
def test_workers_and_shares_come_from_the_launchers_keys(line, workers, cpus, gpus, monkeypatch):
    launcher = launcher_of(f"-m hydra/launcher={line}", monkeypatch)
    share = launcher.resources(launcher.workers)
    assert (launcher.workers, share.cpus, share.gpus) == (workers, cpus, gpus)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("joblib executor=ray", "Keep one of them"),
        ("joblib hydra.launcher.n_jobs=0", "n_jobs=0: this must be 1 or more"),
        ("submitit_slurm hydra.launcher.nodes=2", "nodes=2: a job is one process"),
    ],
)
def test_bad_input_writes_nothing(line, message, capsys):
    assert main(f"-m hydra/launcher={line}".split()) == 2
    assert message in capsys.readouterr().err and not os.listdir()


def test_a_configs_launcher_waits_for_multirun(write):
    write("c/mine.yaml", "defaults: [config, {override hydra/launcher: joblib}, _self_]")
    lines = ["-m", "hydra/launcher=joblib", "-cd c -cn mine", "-cd c -cn mine -m"]
    assert [names_launcher(parse(line.split())) for line in lines] == [False, True, False, True]


@pytest.mark.slow
@needs_two_cores
def test_halving_under_joblib():
    watch = Watch(".", "notes")
    (command,) = documented("launcher=joblib")
    halving = ["search=halving", f"halving.first_step={RUNG}"]
    done = subprocess.run([*command, *OWN, *halving], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sweeps.assert_halved_as_local("runs/joblib")

    # Two jobs share the first rung and its cores. The winner's two seeds make one job.
    firsts = sorted(rounds[0] for rounds in watch.workers().values())
    assert [step for step, _ in firsts] == [0, 0, RUNG]
    assert firsts[0][1] == firsts[2][1] // 2
    assert watch.loads() == 1
    info = json.loads(Path("runs/joblib/run.json").read_text())
    assert info["member_steps"] == MEMBERS * RUNG + 2 * (STEPS - RUNG)
    assert all(device.startswith("cpu:0 on ") for device in info["devices"])
    assert set(os.listdir()) - {"__pycache__"} == {"notes", "own.py", "runs"}
    assert not list(Path("runs/joblib/store").glob(".*"))


@pytest.mark.slow
@needs_two_cores
def test_submitit_jobs_survive_preemption_and_death_and_stop_at_ctrl_c():
    watch, run = Watch(".", "notes"), "runs/submitit"
    (command,) = documented("launcher=submitit_local")
    command += [*OWN, "workers=2"]
    watch.hold.touch()
    with started(command, "log") as driver:
        until(lambda: len(watch.held()) == 2, driver)
        preempted, killed = watch.held()
        # No checkpoint is due for a minute, so only the signal can have made one.
        psutil.Process(preempted).parent().send_signal(signal.SIGUSR2)
        os.kill(killed, signal.SIGKILL)
        until(lambda: len(watch.held()) == 4, driver)
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(200) == 130, driver.output()
    output, workers = driver.output(), watch.workers()
    assert output.count("ended early") == 1 and "killed by signal 9" in output
    assert "Traceback" not in output
    assert any("Requeued job" in log.read_text() for log in Path(run).glob("logs/**/*.out"))
    assert max(rounds[0][0] for rounds in workers.values()) > workers[preempted][-1][0]
    assert all(map(sweeps.is_gone, workers))
    steps = sweeps.saved_steps(run)
    assert len(steps) == MEMBERS and 200 < min(steps) <= max(steps) < STEPS

    watch.hold.unlink()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sweeps.assert_matches_local(run)
    trained = json.loads(Path(run, "run.json").read_text())["member_steps"]
    assert trained == MEMBERS * STEPS - sum(steps)


@pytest.mark.slow
def test_a_job_that_keeps_dying_fails(write):
    write(
        "site/sitecustomize.py",
        """
        import os
        if "GRIDTRAIN_CORES" in os.environ:
            raise SystemExit("this node is broken")
        """,
    )
    words = ["-m", "hydra/launcher=joblib", "seed=0,1", "report=false", "out=run"]
    done = subprocess.run(
        [sys.executable, "-m", "gridtrain", *words],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.path.abspath("site")},
    )
    assert done.returncode == 1, done.stderr
    assert "3 times without saving any progress" in done.stderr
    assert "this node is broken" in done.stderr
    assert len(list(Path("run").glob("logs/*/*.log"))) == 3
    assert list(pd.read_csv("run/results.csv").status) == ["failed", "failed"]
