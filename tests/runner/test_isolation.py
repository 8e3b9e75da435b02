"""One member's error, and a loader's processes, leave the rest of a run alone."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from descent import descend, evaluate, init
from processes import rows, started, status, trained

import gridtrain as gt
from gridtrain.engine.placement import tuning

pytestmark = pytest.mark.slow


def checked(w):
    if (np.abs(w) > 1e3).any() and not Path("mended").exists():
        raise OverflowError("too many steps\n\nAdvice that follows the cause.")
    return w


def step(state, lr):
    w = state["w"] * (1 - lr)
    return {"w": jax.pure_callback(checked, w, w, vmap_method="expand_dims")}


FRAGILE = gt.Program(init, step, evaluate)


@pytest.mark.parametrize(("layout", "is_timed"), [("auto", False), ("auto", True), ("vmap", False)])
def test_only_the_members_that_raise_fail(layout, is_timed, capsys, caplog, monkeypatch):
    monkeypatch.setattr(tuning, "might_repay", lambda *group: is_timed)  # which raises too
    rates = [40.0, 0.01, 0.02, 0.03, 4.0, 0.04, 0.05]
    members = descend(rates, program=FRAGILE, layout=layout, quiet=True).members
    assert list(members.status) == ["failed" if lr > 1 else "done" for lr in rates]
    done = members[members.status == "done"]
    np.testing.assert_allclose(done.loss, (1 - done.lr) ** 10, 1e-5)
    assert capsys.readouterr().err.endswith(
        "error: 2 members failed:\n"
        "  lr=40 seed=0: OverflowError: too many steps\n"
        "  lr=4 seed=0: OverflowError: too many steps\n"
    )
    assert sum(bool(record.exc_info) for record in caplog.records) <= 8

    Path("mended").touch()
    mended = descend(rates, program=FRAGILE, layout=layout, unchanged=True)  # it reads a file
    assert set(mended.members.status) == {"done"}
    assert trained("run") == 2 * 10


POOLED = """
import multiprocessing, os, signal, threading
import flax.linen as nn, numpy as np
import gridtrain as gt

x = np.arange(8, dtype=np.float32).reshape(4, 2)

def batch(index):
    return x, np.arange(4) % 2

def interrupted(index):
    os.killpg(0, signal.SIGINT)  # as a terminal does
    return batch(index)

class Loader:
    make = staticmethod(batch)

    def __iter__(self):
        is_training = threading.current_thread() is not threading.main_thread()
        make, self.make = (self.make, batch) if is_training else (batch, self.make)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            yield pool.apply(make, [0])
            if is_training:  # a worker that is busy when its pool closes
                pool.apply_async(signal.pause)
                yield pool.apply(batch, [1])

os.setpgid(0, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
loader = Loader()
task = gt.Task(model=nn.Dense(2), optimizer="sgd", train=loader)
gt.run(task, steps=4, eval_every=4, out="run", report=False)
loader.make = interrupted
try:
    gt.run(task, steps=10_000, eval_every=4, out="stopped", report=False)
except KeyboardInterrupt:
    os._exit(3)
"""


def test_a_forked_pool_closes_and_outlives_ctrl_c():
    Path("pooled.py").write_text(POOLED)
    with started(f"exec {sys.executable} pooled.py") as process:
        assert status(process) == 3, Path("log").read_text()
    assert [row["status"] for row in rows("run") + rows("stopped")] == ["done", "pending"]
