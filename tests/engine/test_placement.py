"""The rule for layouts, and the timing that may overrule it."""

import dataclasses
import json

import descent
import flax.linen as nn
import jax
import numpy as np
import pytest
import seams
from by_hand import QUICK, TRAIN, fixed, task
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain.engine import devices
from gridtrain.engine.layouts import Layout, PmapLayout
from gridtrain.engine.placement import rule, tuning

pytestmark = [pytest.mark.cpu, pytest.mark.slow]


@settings(derandomize=True, deadline=None, database=None)
@given(
    counts=st.lists(st.integers(1, 70), min_size=1, max_size=6),
    most=st.integers(1, 300),
    lanes=st.integers(1, 8),
    spread=st.integers(1, 8),
    per_seed=st.booleans(),
)
def test_tiles_hold_every_member_once(counts, most, lanes, spread, per_seed):
    chosen = tuple(jax.devices()[:spread])
    base = PmapLayout("tiles", 1, chosen) if spread > 1 else Layout("tiles", 1, chosen, lanes)
    layout = rule.with_width(base, most, dict(enumerate(counts)), per_seed)
    seeds = [seed for seed, count in enumerate(counts) for _ in range(count)]
    tiles = layout.cut(np.array(seeds))
    assert layout.width % spread == 0
    assert layout.width <= max(most, spread)
    assert sorted(row for tile in tiles for row in tile) == list(range(len(seeds)))
    assert max(map(len, tiles)) <= layout.width
    assert not layout.one_seed or all(len({seeds[row] for row in tile}) == 1 for tile in tiles)
    assert len(tiles) * layout.width < 2 * len(seeds) + spread * len(counts) + lanes * layout.width


def layout_for(own, **axes):
    return seams.layout_by_rule(own, lr=gt.logspace(1e-4, 1e-2, 64), **axes)


def cost(learner):
    return seams.find(seams.COST)(learner)


def work_bytes(**axes):
    return cost(*seams.learners(task(), **axes)).work_bytes


def test_the_rule_follows_the_size_of_a_step_and_the_hardware(monkeypatch):
    small, large = layout_for(task()), layout_for(task(), hidden=50_000)
    assert (small.name, small.lanes) == ("tiles", devices.cores())
    assert (large.name, large.width) == ("loop", 1)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    one, eight = layout_for(task()), layout_for(task(), hidden=15_000)
    assert (one.name, one.width, one.lanes) == ("vmap", 64, 1)
    assert (eight.name, eight.width, len(eight.devices)) == ("pmap", 64, 8)


@pytest.mark.parametrize(
    ("rates", "seeds", "order", "width"),
    [
        (4, 2, "per_seed", 4),
        (4, 3, "per_seed", 2),
        (3, 4, "per_seed", 1),
        (3, 4, "shared", 2),
        (6, 1, "per_seed", 1),
    ],
)
def test_larger_members_join_up_if_they_share_batches_and_fill_the_cores(
    rates, seeds, order, width, monkeypatch
):
    axes = {"lr": gt.logspace(1e-3, 1e-1, rates), "seed": range(seeds), "batch_order": order}
    monkeypatch.setattr(rule, "_TILE_BYTES", work_bytes(**axes))
    monkeypatch.setattr(devices, "cores", lambda: 2)
    layout = seams.layout_by_rule(task(), **axes)
    assert layout.width == width
    assert layout.one_seed or order == "shared"


def test_tiles_that_read_one_batch_are_half_as_wide(monkeypatch):
    monkeypatch.setattr(rule, "_TILE_BYTES", 32 * work_bytes(lr=0.1))
    monkeypatch.setattr(devices, "cores", lambda: 2)
    shared, own = (
        layout_for(task(), seed=range(4), batch_order=order) for order in ("shared", "per_seed")
    )
    assert (shared.width, own.width, own.one_seed) == (16, 16, True)
    assert seams.layout_by_rule(task(), seed=range(64)).width == 32


def test_a_group_is_brief_only_if_no_loop_hides_its_cost():
    def looping(state, lr):
        return jax.lax.fori_loop(0, 10**6, lambda _, each: descent.step(each, lr), state)

    def is_brief(step, member_steps):
        (learner,) = seams.learners(gt.Program(descent.init, step, descent.evaluate), lr=0.1)
        return rule.is_brief(learner, member_steps)

    assert is_brief(descent.step, 1000)
    assert not is_brief(descent.step, 10**8)
    assert not is_brief(looping, 1000)


class Convolving(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Conv(3, (2,), kernel_init=fixed)(x[..., None]))
        return nn.avg_pool(x, (2,), (2,)).mean(1)


def test_the_fastest_candidate_is_taken_remembered_and_learns_the_same(tmp_path, monkeypatch):
    def run(**keys):
        grid = gt.Grid(lr=[0.01, 0.03, 0.1, 0.3])
        return gt.run(task(), grid, steps=20, compile_cache=str(tmp_path), **QUICK | keys)

    def rate(group, spec, real=tuning._rate):
        assert real(group, spec) > 0
        timed.append(group)
        return 1.0 if group.layout.width == 1 else 1e-9

    monkeypatch.setattr(tuning, "_SHORTEST_JOB_SECONDS", 0)
    monkeypatch.setattr(tuning, "_TRIAL_SECONDS", 0.001)
    monkeypatch.setattr(tuning, "_rate", rate)
    timed = []
    on_cpu = run()
    assert not timed
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    first = run()
    assert first.view.info["tiles"][0]["width"] == 1
    assert list(first.history.val_loss) == pytest.approx(list(on_cpu.history.val_loss), rel=1e-5)
    timed.clear()
    assert run().history.equals(first.history)
    assert not timed


@pytest.mark.parametrize("rewrites", [True, False])
def test_an_accelerators_tuner_tries_convolutions_as_products(rewrites, tmp_path, monkeypatch):
    def run(**keys):
        grid, own = gt.Grid(lr=[0.01, 0.1]), task(model=Convolving, train=TRAIN)
        return gt.run(own, grid, steps=20, rewrites=rewrites, **QUICK, **keys)

    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    untuned = run()
    monkeypatch.setattr(tuning, "_SHORTEST_JOB_SECONDS", 0)
    monkeypatch.setattr(
        tuning, "_rate", lambda group, spec: 1e-9 if cost(group.learner).convolves else 1.0
    )
    tuned = run(compile_cache=str(tmp_path))
    (note,) = tmp_path.glob("*/layout-*.json")
    assert json.loads(note.read_text())["rewritten_convolutions"] == rewrites
    assert list(tuned.history.val_loss) == pytest.approx(list(untuned.history.val_loss), rel=1e-5)


def test_timing_widens_the_tiles_of_a_full_grid_and_not_those_of_halving(tmp_path, monkeypatch):
    def width(search):
        grid = gt.Grid(lr=gt.logspace(1e-3, 1e-1, 16))
        keys = {**QUICK, "search": search, "compile_cache": str(tmp_path / search)}
        gt.run(task(), grid, steps=20, **keys)
        (note,) = (tmp_path / search).glob("*/layout-*.json")
        return json.loads(note.read_text())["width"]

    def two_wide(*arguments, by_rule=rule.by_rule):
        return dataclasses.replace(by_rule(*arguments), width=2)

    monkeypatch.setattr(rule, "by_rule", two_wide)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(tuning, "_SHORTEST_JOB_SECONDS", 0)
    monkeypatch.setattr(tuning, "_rate", lambda group, spec: 1e-9 * group.layout.width)
    assert (width("grid"), width("halving")) == (8, 2)
