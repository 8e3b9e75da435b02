"""The parts of remote execution that need no other process."""

import importlib
import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import seams
from descent import descend

import gridtrain as gt
from gridtrain.engine import devices
from gridtrain.engine.budget import Budget
from gridtrain.runner.executors import worker
from gridtrain.runner.executors.local import LocalExecutor
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources

pytestmark = pytest.mark.cpu


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Two groups of 24 members, which a machine of six cores runs in tiles of four."""
    monkeypatch.setattr(devices, "cores", lambda: 6)
    grid = {"lr": gt.logspace(1e-4, 1e-1, 12), "seed": [0, 1], "batch_size": [8, 9]}
    return seams.dispatcher(tmp_path, grid, 1000)


def test_groups_are_cut_into_whole_tiles(sweep):
    dispatch, jobs = sweep

    def sizes(workers, resources):
        runs = dispatch.divide(jobs, workers, resources)
        ids = [id_ for run in runs for part in run for id_ in part.members.id]
        assert sorted(ids) == sorted(id_ for job in jobs for id_ in job.members.id)
        return [[len(part.members) for part in run] for run in runs]

    assert sizes(1, Resources(1)) == [[24, 24]]
    assert sizes(3, Resources(1)) == [[16], [8, 8], [16]]
    assert sizes(500, Resources(1)) == [[4]] * 12
    assert sizes(500, Resources(3)) == [[12]] * 4


@pytest.mark.parametrize(
    ("members", "hidden", "steps", "gpus", "workers", "jobs"),
    [
        (512, 32, 10**6, 1, None, 1),  # more cards would each wait for their launches as long
        (8192, 32, 1000, 1, None, 1),  # it fills several, for less time than they take to start
        (8192, 32, 10**6, 1, None, range(4, 20)),
        (8192, 32, 10**6, 4, None, range(1, 5)),
        (16, 100_000, 10**6, 1, None, 16),  # each member fills a card
        (512, 32, 1000, 1, 4, 4),
    ],
)
def test_jobs_are_cut_to_fill_a_gpu(members, hidden, steps, gpus, workers, jobs, tmp_path):
    grid = {"lr": gt.logspace(1e-4, 1e-1, members), "model.hidden": hidden}
    dispatch, whole = seams.dispatcher(tmp_path, grid, steps, workers=workers)
    loads = dispatch.divide(whole, workers or 256, Resources(8, gpus))
    sizes = [len(part.members) for (part,) in loads]
    assert len(sizes) in np.atleast_1d(jobs) and max(sizes) - min(sizes) <= 1
    assert sorted(id_ for (part,) in loads for id_ in part.members.id) == sorted(
        whole[0].members.id
    )


def test_only_attempts_without_progress_count(sweep, tmp_path):
    dispatch, jobs = sweep
    part = dispatch.divide(jobs, 2, Resources(1))[0][0]
    outcomes = [dispatch.lost(part, "") for _ in range(2)]
    seams.save_first_member(tmp_path, part, 1000)
    outcomes += [dispatch.lost(part, "") for _ in range(4)]
    assert [type(outcome).__name__ for outcome in outcomes] == ["Notice"] * 5 + ["Failed"]
    assert list(outcomes[-1].rows) == list(part.members.row[1:])


def test_callbacks_hear_once_of_an_evaluation_that_a_resumed_job_repeats(monkeypatch):
    def twice(self, jobs, run=LocalExecutor.run):
        for event in run(self, jobs):
            yield from [event] * (2 if isinstance(event, seams.find(seams.ADVANCED)) else 1)

    class Listener(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            heard.append((step, list(member.eval_steps), member.status))

    heard = []
    monkeypatch.setattr(LocalExecutor, "run", twice)
    descend([0.1], eval_every=5, callbacks=[Listener()])
    assert heard == [(5, [5], "pending"), (10, [5, 10], "done")]


def test_large_arrays_travel_beside_the_pickle():
    rows = np.arange(100_000.0)
    packed = pickle.loads(pickle.dumps(PackedTask.pack(gt.Task(train=(rows, rows)))))
    assert len(packed.body) < rows.nbytes / 10
    np.testing.assert_array_equal(pickle.loads(packed.body, buffers=packed.arrays).train[0], rows)


def test_own_modules_travel_as_they_were(monkeypatch):
    Path("nets/deep").mkdir(parents=True)
    Path("nets/deep/__init__.py").write_text("from nets.sizes import WIDTH\ndef f(): return WIDTH")
    Path("nets/sizes.py").write_text("WIDTH = 7")
    monkeypatch.syspath_prepend(os.getcwd())

    def forget():
        for name in ("nets", "nets.deep", "nets.sizes"):
            sys.modules.pop(name, None)

    try:
        packed = PackedTask.pack(importlib.import_module("nets.deep").f)
        forget()
        shutil.rmtree("nets/deep")
        Path("nets/sizes.py").write_text("WIDTH = 800")
        assert packed.unpack()() == 7
    finally:
        forget()


def test_the_driver_leaves_a_started_jax_as_it_is():
    array, platforms = jax.numpy.ones(2), jax.config.jax_platforms
    devices.leave_accelerators()
    assert array.devices() == {jax.devices()[0]} and jax.config.jax_platforms == platforms


def test_a_task_that_cannot_travel():
    with pytest.raises(gt.InputError, match=r"cannot be sent to the workers.*lock"):
        PackedTask.pack(threading.Lock())


def test_a_worker_keeps_to_its_memory(monkeypatch):
    monkeypatch.setattr(worker.memory, "budget", lambda most: Budget(most or 8000, 10**9))
    monkeypatch.setattr(worker.psutil, "cpu_count", lambda: 8)
    assert worker.budget(Resources(2), None) == (2000, 10**9)
    assert worker.budget(Resources(2), 3000) == (3000, 10**9)
    assert worker.budget(Resources(2, memory=1000), 3000) == (700, 10**9)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert Resources().within_slurm() == Resources(4, None, 400 << 20)
    assert Resources(1).within_slurm() == Resources(1, None, 100 << 20)
