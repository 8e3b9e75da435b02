"""Every layout against a plain Optax loop that knows nothing of injection, vmap or gridtrain."""

import functools

import jax
import numpy as np
import optax
import pytest
import seams
from by_hand import TRAIN, VAL, Net, assert_close, batches, bulky_net, cross_entropy, net_loop, task

import gridtrain as gt

STEPS = 50
FIVE = gt.Grid.zip(
    lr=[1e-3, 3e-3, 1e-2, 1e-3, 1e-2], weight_decay=[0, 0.1, 1, 0.5, 0], seed=[0, 0, 0, 1, 2]
)


def run(grid, optimizer="adamw", **keys):
    keys = {"steps": STEPS, "batch_size": 8, "quiet": True} | keys
    return gt.run(task(optimizer=optimizer), grid, **keys)


@functools.cache
def plain(lr, weight_decay, seed):
    return net_loop(optax.adamw(lr, weight_decay=weight_decay), batches(TRAIN, seed, 8), STEPS)


def assert_plain(results):
    for row in results.members.itertuples():
        expected = plain(row.lr, row.weight_decay, row.seed)
        assert_close(results.load(row.member).params, expected)
        logits = Net().apply({"params": expected}, VAL[0])
        assert row.val_loss == pytest.approx(float(cross_entropy(logits, VAL[1]).mean()), rel=1e-5)


@pytest.mark.core
@pytest.mark.parametrize(
    ("layout", "devices", "used"),
    [
        pytest.param("auto", "auto", 1, marks=pytest.mark.optimized),
        ("vmap", "auto", 1),
        ("tiles", "auto", 1),
        ("loop", "auto", 1),
        ("pmap", 1, 1),
        pytest.param("pmap", 4, 4, marks=[pytest.mark.cpu, pytest.mark.optimized]),
        pytest.param("vmap", 4, 4, marks=pytest.mark.cpu),
        pytest.param("loop", 3, 3, marks=pytest.mark.cpu),
    ],
)
@pytest.mark.parity
def test_five_members_match_a_plain_loop(layout, devices, used):
    results = run(FIVE, layout=layout, devices=devices)
    auto = "tiles" if jax.default_backend() == "cpu" else "vmap"
    assert results.view.info["layouts"] == [auto if layout == "auto" else layout]
    assert len(results.view.info["devices"]) == used
    assert len(results.members) == 5
    assert_plain(results)


@pytest.mark.slow
@pytest.mark.cpu
def test_five_members_on_four_devices_match_one_device_under_sgd():
    one, four = (run(FIVE, "sgd", devices=count) for count in (1, 4))
    assert [len(each.view.info["devices"]) for each in (one, four)] == [1, 4]
    assert list(one.members.member) == list(four.members.member)
    np.testing.assert_allclose(four.history.val_loss, one.history.val_loss, rtol=1e-5)
    for member in one.members.member:
        assert_close(four.load(member).params, one.load(member).params)


@pytest.mark.cpu
def test_a_member_alone_on_many_devices():
    assert_plain(run(gt.Grid(lr=1e-2, weight_decay=1, seed=0), devices=4))


@pytest.mark.parity
def test_a_diverged_member_is_marked_with_its_step_and_harms_no_other():
    # Each step multiplies the weights by 1 - 1e8, so the fifth takes them past float32.
    wild = gt.Grid(lr=1e4, weight_decay=1e4, seed=0)
    results = run(FIVE + wild, layout="vmap")
    *calm, diverged = results.members.itertuples()
    assert (diverged.status, diverged.steps) == ("diverged", 5)
    assert np.isnan(diverged.val_loss)
    assert results.summary.lr.iloc[-1] == 1e4
    for row in calm:
        assert (row.status, row.steps) == ("done", STEPS)
        assert_close(results.load(row.member).params, plain(row.lr, row.weight_decay, row.seed))


def test_a_group_compiles_its_step_once_whatever_its_size():
    grid = gt.Grid(hidden=[3, 4], lr=gt.logspace(1e-4, 1e-2, 150), seed=[0, 1])
    with seams.step_compiles() as compiles:
        results = run(grid, steps=20, keep="none")
    assert set(results.members.status) == {"done"}
    assert len(compiles) == 2


@pytest.mark.cpu
def test_evaluation_in_batches_covers_every_example_once():
    ranks = np.arange(len(VAL[1]))
    marks = {"mark": lambda outputs, targets: 2.0 ** targets["rank"]}
    own = task(
        model=bulky_net(2_000_000, sizes := set()),
        train=(TRAIN[0], {"label": TRAIN[1], "rank": np.zeros_like(TRAIN[1])}),
        val=(VAL[0], {"label": VAL[1], "rank": ranks}),
        loss=lambda outputs, targets: cross_entropy(outputs, targets["label"]),
        metrics=marks,
    )
    (row,) = gt.run(own, steps=1, batch_size=8, quiet=True).members.itertuples()
    assert max(sizes - {seams.find(seams.PROBED_ROWS)}) == 8  # which does not divide the 61 rows
    assert round(row.val_mark * len(ranks)) == 2 ** len(ranks) - 1
    assert row.train_mark == 1


def test_the_data_is_no_constant_of_the_program(tmp_path):
    rows = np.random.default_rng(0).normal(size=(250_000, 4)).astype(np.float32)
    own = task(train=(rows, rows[:, :3].argmax(1)))
    gt.run(own, steps=1, quiet=True, keep="none", compile_cache=str(tmp_path / "cache"))
    sizes = [entry.stat().st_size for entry in tmp_path.glob("cache/*/*-cache")]
    assert len(sizes) >= 3
    assert max(sizes) < rows.nbytes / 10
    assert jax.config.jax_compilation_cache_dir is None
