import os
from pathlib import Path

import pytest

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.hydra_job import as_hydra_job


def test_hydra_writes_nothing():
    assert as_hydra_job(parse(["-m", "hydra.run.dir=r"]), lambda options: options.out) == "r"
    assert not os.listdir()


@pytest.mark.parametrize("out", [["out=r"], []])
def test_chdir_and_environment(out):
    start = Path.cwd()
    command = parse(["hydra.job.chdir=true", "+hydra.job.env_set.NOTE=hi", *out])
    folder, cwd, note = as_hydra_job(command, lambda o: (o.out, os.getcwd(), os.environ["NOTE"]))
    assert (folder, note) == (cwd, "hi")
    assert Path(folder).relative_to(start).parts[0] == ("r" if out else "outputs")
    assert Path.cwd() == start and "NOTE" not in os.environ


@pytest.mark.parametrize(("flags", "kind"), [([], "run"), (["-m"], "multirun")])
@pytest.mark.hydra
def test_callbacks_hear_of_a_failure(flags, kind, write, monkeypatch):
    write(
        "listener.py",
        """
        class Listener:
            def __getattr__(self, event):
                def hear(config, job_return=None, **_):
                    status = job_return.status.name if event == "on_job_end" else ""
                    with open("heard", "a") as file:
                        print(event, config.lr, status, file=file)
                return hear
        """,
    )
    monkeypatch.syspath_prepend(Path.cwd())

    def fail(options):
        raise gt.RunError("the disk is full")

    command = parse(["+hydra.callbacks.a._target_=listener.Listener", "lr=1,2", *flags])
    with pytest.raises(gt.RunError, match="disk is full"):
        as_hydra_job(command, fail)
    assert Path("heard").read_text().splitlines() == [
        f"on_{kind}_start [1, 2] ",
        "on_job_start [1, 2] ",
        "on_job_end [1, 2] FAILED",
        f"on_{kind}_end [1, 2] ",
    ]
