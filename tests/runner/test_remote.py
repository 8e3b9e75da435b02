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
from descent import descend

import gridtrain as gt
from gridtrain.engine import devices
from gridtrain.plan.plan import Plan
from gridtrain.grid.options import Options
from gridtrain.runner.executors import worker
from gridtrain.runner.executors.dispatch import Dispatcher
from gridtrain.runner.executors.local import LocalExecutor
from gridtrain.runner.executors.packed_task import PackedTask
from gridtrain.runner.executors.resources import Resources
from gridtrain.runner.jobs import Advanced, Failed, Job, Notice, RunSpec
from gridtrain.search.ranking import Ranking
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.binding.bindings import Bindings

pytestmark = pytest.mark.cpu


def dispatcher(folder, grid, steps, **options):
    (folder / "store" / "programs").mkdir(parents=True)
    bindings, options, saves = Bindings(gt.Task()), Options(**options), Saves(folder)
    plan = Plan(grid, None, bindings, local=False)
    run_spec = RunSpec(folder, options, Ranking.of(options, plan.metrics), plan.metrics)
    jobs = [Job(group.spec, members, steps) for group, members in plan.by_group()]
    return Dispatcher(bindings, run_spec, saves, plan), jobs, saves


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Two groups of 24 members, which a machine of six cores runs in tiles of four."""
    monkeypatch.setattr(devices, "cores", lambda: 6)
    grid = gt.Grid(lr=gt.logspace(1e-4, 1e-1, 12), seed=[0, 1], batch_size=[8, 9])
    return dispatcher(tmp_path, grid, 1000)


def test_groups_are_cut_into_whole_tiles(sweep):
    dispatch, jobs, _ = sweep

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
        (
            8192,
            32,
            1000,
            1,
            None,
            1,
        ),  # enough to fill several, for less time than they take to start
        (8192, 32, 10**6, 1, None, range(4, 20)),
        (8192, 32, 10**6, 4, None, range(1, 5)),
        (16, 100_000, 10**6, 1, None, 16),  # each member fills a card
        (512, 32, 1000, 1, 4, 4),
    ],
)
def test_jobs_are_cut_to_fill_a_gpu(members, hidden, steps, gpus, workers, jobs, tmp_path):
    grid = gt.Grid({"lr": gt.logspace(1e-4, 1e-1, members), "model.hidden": hidden})
    dispatch, whole, _ = dispatcher(tmp_path, grid, steps, workers=workers)
    loads = dispatch.divide(whole, workers or 256, Resources(8, gpus))
    sizes = [len(part.members) for (part,) in loads]
    assert len(sizes) in np.atleast_1d(jobs) and max(sizes) - min(sizes) <= 1
    assert sorted(id_ for (part,) in loads for id_ in part.members.id) == sorted(
        whole[0].members.id
    )


def test_only_attempts_without_progress_count(sweep):
    dispatch, jobs, saves = sweep
    part = dispatch.divide(jobs, 2, Resources(1))[0][0]
    finished = Progress.new(part.members.take([0]), ("val_loss",))
    finished.step[0] = 1000
    outcomes = [dispatch.lost(part, "") for _ in range(2)]
    saves.write(finished, part.program, None)
    outcomes += [dispatch.lost(part, "") for _ in range(4)]
    assert [type(outcome) for outcome in outcomes] == [Notice] * 5 + [Failed]
    assert list(outcomes[-1].rows) == list(part.members.row[1:])


def test_callbacks_hear_once_of_an_evaluation_that_a_resumed_job_repeats(monkeypatch):
    def twice(self, jobs, run=LocalExecutor.run):
        for event in run(self, jobs):
            yield from [event] * (2 if isinstance(event, Advanced) else 1)

    class Listener(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            heard.append((step, list(member.eval_steps), member.status))

    heard = []
    monkeypatch.setattr(LocalExecutor, "run", twice)
    descend([0.1], eval_every=5, callbacks=[Listener()])
    assert heard == [(5, [5], "pending"), (10, [5, 10], "done")]


def test_a_worker_gets_the_loaded_data_of_a_function():
    def data():
        with open("calls", "a") as file:
            file.write("x")
        return np.arange(40.0).reshape(20, 2), np.arange(20) % 2

    bindings, grid = Bindings(gt.Task(data=data)), gt.Grid(seed=[0])
    spec = Plan(grid, None, bindings, local=False).groups[0].spec
    packed = pickle.loads(pickle.dumps(PackedTask.pack(bindings)))
    pickle.loads(packed.body, buffers=packed.arrays)(spec.settings).learner(spec.settings, ())
    assert Path("calls").read_text() == "x" and packed.arrays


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
    monkeypatch.setattr(worker.memory, "budget", lambda most: most or 8000)
    monkeypatch.setattr(worker.psutil, "cpu_count", lambda: 8)
    assert worker.budget(Resources(2), None) == 2000
    assert worker.budget(Resources(2), 3000) == 3000
    assert worker.budget(Resources(2, memory=1000), 3000) == 700
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert Resources().within_slurm() == Resources(4, None, 400 << 20)
    assert Resources(1).within_slurm() == Resources(1, None, 100 << 20)
