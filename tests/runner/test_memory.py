import os
import re
import resource
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil
import pytest
import seams
from descent import assert_exact, descend, evaluate, init, step
from processes import saves, snapshot, trained

import gridtrain as gt
from gridtrain.cli.main import main
from gridtrain.engine import devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.placement import memory, tuning

LARGE = gt.Program(lambda key, seed: {"w": jnp.ones(2**16) + seed}, step, evaluate)
RATES = [0.01 * n for n in range(1, 10)]


@pytest.mark.core
def test_chunks_fit_max_memory_and_share_one_compile(capsys):
    keys = {"program": LARGE, "layout": "vmap", "max_memory": "7MB"}
    descend(RATES, dry_run=True, **keys)
    chunks = int(re.search(r"9 members in (\d+) chunks", capsys.readouterr().out)[1])

    with seams.step_compiles() as compiles:
        assert_exact(descend(RATES, **keys))
    assert len(saves("run")) == chunks > 2
    assert len(compiles) == 1

    for steps, size in [(20, "10MB"), (30, "7MB")]:  # chunks that cut across the saves
        assert_exact(descend(RATES, steps=steps, **keys | {"max_memory": size}))
        assert trained("run") == 90


def test_one_member_that_cannot_fit_is_refused_before_starting():
    with pytest.raises(
        gt.InputError, match=r"needs at least .*262 ?kB of state.*max_memory.*batch_size"
    ):
        descend(program=LARGE, max_memory="300kB")
    assert not os.listdir()


def test_states_that_cannot_fit_on_disk_are_refused_before_starting(monkeypatch):
    free = shutil.disk_usage(".").free
    monkeypatch.setattr(memory, "budget", lambda most: Budget(2**60))
    vast = gt.Program(lambda key: {"w": jnp.ones((2**20, free // 2**22))}, step, evaluate)
    with pytest.raises(gt.InputError, match=r"keep=all: .* need .* free\. Set keep=best"):
        descend(RATES, program=vast)
    assert not os.listdir()


def test_out_of_memory_halves_the_chunk(monkeypatch, capsys):
    """XLA really fails to allocate: it reserves 2 GB a member for a branch that never runs."""

    def wasteful(state, lr, step):
        def waste(w):
            return w + jnp.sort(w[0] * jnp.sin(jnp.arange(2.0**29)))[7]

        return {"w": jax.lax.cond(step < 0, waste, lambda w: w * (1 - lr), state["w"])}

    monkeypatch.setattr(memory, "budget", lambda most: Budget(2**50))
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + 7 * 2**30
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        results = descend(RATES[:4], program=gt.Program(init, wasteful, evaluate), layout="vmap")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert "out of memory with 4 members at once. Trying 2." in capsys.readouterr().err
    assert_exact(results)
    assert results.view.info["tiles"][0]["width"] <= 2


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["compiling", "fitting", "tuning"])
def test_out_of_memory_before_training_halves_the_tile(phase, monkeypatch, capsys):
    """A TPU runs out while it compiles, and a GPU while it times kernels."""
    owner, name = {
        "compiling": (jax.stages.Lowered, "compile"),
        "fitting": (memory, "needed"),
        "tuning": (tuning, "_rate"),
    }[phase]

    real = getattr(owner, name)

    def fails_if_wide(first, *rest):
        if phase == "compiling":
            is_wide = "tensor<8x3xf32>" in first.as_text()  # eight members' w
        else:
            is_wide = first.layout.width > 4
        if is_wide:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: ran out of memory in hbm")
        return real(first, *rest)

    monkeypatch.setattr(owner, name, fails_if_wide)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(tuning, "might_repay", lambda *group: phase == "tuning")
    results = descend(RATES[:8], compile_cache="cache")
    assert "out of memory with 8 members at once. Trying 4." in capsys.readouterr().err
    assert_exact(results)
    assert results.view.info["tiles"][0]["width"] == 4


def test_a_dry_run_prints_the_plan_and_writes_nothing(capsys):
    line = "lr=0.1,0.2 seed=0,1,2 optimizer=sgd steps=10 dry_run=true compile_cache=cache"
    assert main(line.split()) == 0
    printed = capsys.readouterr().out
    for words in (
        "6 members, 2 configs, 1 group",
        "1 chunk",
        "member-steps: 60",
        "memory:",
        "disk:",
    ):
        assert words in printed
    assert not os.listdir()

    descend()
    before = snapshot(Path())
    descend([0.01, 0.02, 0.03], dry_run=True)
    assert "already in run: 2 members" in capsys.readouterr().out
    descend(dry_run=True, overwrite=True)
    assert snapshot(Path()) == before
