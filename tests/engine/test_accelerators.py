"""The rules for accelerators, on eight host devices."""

import re
import threading
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import seams
from by_hand import QUICK, task
from descent import assert_exact, descend, evaluate, step

import gridtrain as gt
from gridtrain.engine import devices
from gridtrain.engine.layouts import Layout
from gridtrain.engine.placement import memory, rule, width

pytestmark = [pytest.mark.cpu, pytest.mark.slow]
RATES = [0.01 * n for n in range(1, 17)]


@pytest.fixture(autouse=True)
def _as_accelerators(monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)


def sized(key, seed, size):
    return {"w": jnp.full(size, 1.0) + seed}


def run_groups(program, rates, sizes):
    grid = gt.Grid(lr=RATES[:rates], size=sizes)
    results = gt.run(program, grid, steps=10, quiet=True)
    assert_exact(results)
    return results.view.info


def test_small_groups_get_a_device_each_and_run_side_by_side():
    meeting = threading.Barrier(3, timeout=60)

    def meet(w):
        meeting.wait()  # which fails unless all three groups are running
        return w

    def waiting(key, seed, size):
        w = sized(key, seed, size)["w"]
        return {"w": jax.pure_callback(meet, w, w, vmap_method="expand_dims")}

    info = run_groups(gt.Program(waiting, step, evaluate), 4, [1, 2, 3])
    assert sorted(info["devices"]) == ["cpu:0", "cpu:1", "cpu:2"]
    assert [(tile["layout"], tile["width"]) for tile in info["tiles"]] == [("vmap", 4)] * 3


@pytest.mark.parametrize(
    ("rates", "layout", "used"), [(1, "vmap", 2), (3, "pmap", 6), (16, "pmap", 8)]
)
def test_a_large_group_takes_no_more_devices_than_it_has_members(rates, layout, used, monkeypatch):
    monkeypatch.setattr(rule, "_BUSY_STEP_SECONDS", 0)
    info = run_groups(gt.Program(sized, step, evaluate), rates, [1, 2])
    assert sorted(info["devices"]) == [f"cpu:{n}" for n in range(used)]
    assert [(tile["layout"], tile["width"]) for tile in info["tiles"]] == [(layout, rates)] * 2


def test_memory_is_budgeted_for_each_device(monkeypatch):
    def program(megabytes):
        return gt.Program(lambda key, seed: sized(key, seed, megabytes * 250_000), step, evaluate)

    monkeypatch.setattr(memory, "accelerators_free", lambda: [30_000_000] * 8)
    one = descend(RATES, program=program(1), layout="vmap", out=None)
    every = descend(RATES, program=program(1), layout="pmap", out=None)
    assert_exact(one)
    assert 1 < one.view.info["tiles"][0]["width"] <= 4  # five copies of each state, in 21 MB
    assert every.view.info["tiles"][0]["width"] == 16
    with pytest.raises(gt.InputError, match=r"one member needs at least .* There is 21(\.0)? ?MB"):
        descend(program=program(12))


def test_a_wide_tile_narrows_as_members_stop(monkeypatch):
    def run(**keys):
        target = {"target.metric": "loss", "target.value": 0.3, "target.stop": True}
        return descend(RATES, steps=40, eval_every=2, layout="vmap", **target, **keys)

    wide = run(out=None)
    monkeypatch.setattr(width, "_NARROWING_GAIN_SECONDS", 0)
    narrowing = run()
    assert [each.view.info["tiles"][0]["width"] for each in (wide, narrowing)] == [16, 4]
    assert narrowing.view.info["member_steps"] == wide.view.info["member_steps"]
    for member in narrowing.view.members:
        steps = np.arange(2, 41, 2)
        losses = (1 - member.settings["lr"]) ** steps
        evaluations = min(20, (losses > 0.3).sum() + 1)
        np.testing.assert_allclose(member.history[:, 0], losses[:evaluations], 1e-5)
        weights = narrowing.load(member.id).state["w"]
        np.testing.assert_allclose(weights, losses[evaluations - 1], 1e-5)


@pytest.mark.parametrize("layout", ["vmap", "pmap"])
def test_the_inner_loop_has_a_known_trip_count(layout, monkeypatch):
    texts, real = [], jax.stages.Lowered.compile

    def keeping_text(*arguments):
        program = real(*arguments)
        texts.append(program.as_text())
        return program

    monkeypatch.setattr(jax.stages.Lowered, "compile", keeping_text)
    assert_exact(descend(RATES, steps=69, eval_every=23, layout=layout, compile_cache=False))
    (advance,) = (text for text in texts if "while" in text)
    assert re.findall(r'"known_trip_count":{"n":"(\d+)"}', advance) == ["10"]


def test_a_round_makes_one_call_to_train_and_two_transfers_back(monkeypatch):
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or real(*a))

    for owner, name in [(Layout, "get"), (Layout, "put")]:
        count(owner, name)
    calls = seams.spy(monkeypatch, seams.ADVANCE)
    monkeypatch.setattr(seams.ROUND_SECONDS, 1e9)
    grid = gt.Grid(lr=RATES, seed=range(4))
    gt.run(task(), grid, steps=1000, eval_every=250, batch_size=8, checkpoint_every=1e9, **QUICK)
    # A short first round finds the pace. Each fetches who diverged, and four of them the scores.
    assert (len(calls), counts) == (5, {"put": 1, "get": 5 + 4})
