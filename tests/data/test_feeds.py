"""Every member gets its seed's rows, whatever the form of the feed, and the host does little."""

import contextlib
import itertools
import threading
import tracemalloc
import types

import jax
import numpy as np
import optax
import pytest
from by_hand import (
    QUICK,
    TRAIN,
    VAL,
    assert_close,
    batches,
    dry_run,
    net_loop,
    net_loss,
    quick_jit,
    task,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain.data.batches import feeds, order, shuffled, sources


@pytest.fixture
def shuffles(monkeypatch):
    """The seed and the epoch of every shuffle, and the thread that made it."""
    made, piece = [], order._piece

    def counted(*arguments):
        made.append((*arguments[-3:-1], threading.current_thread().name))
        return piece(*arguments)

    monkeypatch.setattr(order, "_piece", counted)
    return made


@pytest.fixture
def sent(monkeypatch):
    """The shapes in every feed that a reader hands out."""
    shapes, read = [], sources.Reader.read

    def noted(self, count):
        blocks = read(self, count)

        def for_tile(seeds):
            for feed, steps in blocks(seeds):
                shapes.append([leaf.shape for leaf in jax.tree.leaves(feed)])
                yield feed, steps

        return for_tile

    monkeypatch.setattr(sources.Reader, "read", noted)
    return shapes


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    rows=st.sampled_from([2, 7, 256, 257, 65_537]),
    room=st.sampled_from([200_000, 10**9]),
    tight=st.booleans(),
    reads=st.lists(st.tuples(st.integers(0, 2000), st.integers(1, 300)), min_size=1, max_size=4),
)
def test_the_order_is_the_documented_one_from_any_position_in_any_room(rows, room, tight, reads):
    found = order.RowOrder(rows, 2, 300, 40 if tight and rows < 1000 else room)
    for seed, (start, count) in zip(itertools.cycle([3, 2**32 - 1]), reads):
        start += max(0, rows - 1000)
        first, last = start // rows, (start + count) // rows
        epochs = [
            np.random.RandomState([seed, e]).permutation(rows) for e in range(first, last + 1)
        ]
        expected = np.concatenate(epochs)[start % rows :][:count]
        found.fill(taken := np.empty((1, count), np.int32), [seed], start)
        assert taken[0].tolist() == expected.tolist()


def read_wide_tile(rows, seeds, steps, room):
    source = shuffled.Shuffled((np.zeros(rows, bool),) * 2, 100, 1, per_seed=True)
    reader = source.open(0, feeds.FeedSpec(40, room, is_mapped=True), seeds)
    for _ in range(steps // 80):
        for _ in reader.read(80)(range(seeds)):
            reader._ahead.submit(int).result()  # as if the device took longer than the shuffles
    reader.close()


def test_an_epoch_is_shuffled_once_for_a_seed_and_ahead_of_its_use(shuffles):
    read_wide_tile(rows=10_000, seeds=64, steps=240, room=10**9)
    assert sorted(each[:2] for each in shuffles) == [*itertools.product(range(64), range(3))]
    assert all(("shuffle" in thread) == (epoch > 0) for _, epoch, thread in shuffles)


def test_orders_stay_in_their_room_and_are_shuffled_once_for_each_piece(shuffles):
    tracemalloc.start()
    read_wide_tile(rows=100_000, seeds=32, steps=960, room=4_000_000)  # whole, they take 12.8 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000 + 2_500_000  # and two feeds, and one permutation
    assert len(shuffles) == 32 * 7


def assert_trained_on(results, data_of, steps):
    for row in results.members.itertuples():
        params = net_loop(optax.sgd(row.lr), data_of(row.seed), steps)
        assert_close(row.val_loss, net_loss(params, *VAL))


@pytest.mark.core
@pytest.mark.parity
def test_a_wide_tile_is_sent_one_feed_for_each_seed(sent):
    grid = gt.Grid(lr=[0.1, 0.3], seed=[2**32 - 1, 5])
    results = gt.run(task(), grid, steps=9, batch_size=16, layout="vmap", **QUICK)
    assert_trained_on(results, lambda seed: batches(TRAIN, seed, 16), 9)
    assert {(seeds, rows[0]) for seeds, rows in sent} == {((2,), 2)}


@pytest.mark.parity
@pytest.mark.parametrize("seeds", [[7, 7, 7, 7], [9, 1, 4, 4], [8, 2, 2, 8]])
def test_a_table_serves_tiles_with_fewer_seeds_or_more(seeds):
    source = shuffled.Shuffled(TRAIN, 8, 2, per_seed=True)
    reader = source.open(3, feeds.FeedSpec(5, 10**9, table=2), len(set(seeds)))
    ((feed, steps),) = reader.read(4)(seeds)
    assert steps == 4 and len(feed.seeds) % 2 == 0
    last = jax.jit(jax.vmap(lambda seed: feeds.by_step(feed, seed)(3)))(np.uint32(seeds))
    for seed, rows in zip(seeds, last, strict=True):
        assert rows.ravel().tolist() == next(batches(np.arange(40), seed, 112))[96:].tolist()


@quick_jit
def drawn_rows(seed, batch):
    root = jax.random.fold_in(jax.random.key(seed), np.uint32(2**32 - 1))
    return jax.random.randint(jax.random.fold_in(root, batch), (8,), 0, 40)


def drawn(seed):
    for step in itertools.count():
        rows = np.concatenate([drawn_rows(np.uint32(seed), 2 * step + half) for half in range(2)])
        yield TRAIN[0][rows], TRAIN[1][rows]


@pytest.mark.core
@pytest.mark.parity
def test_sampled_rows_come_from_the_seed_and_the_step_and_the_host_sends_nothing(sent):
    keys = {"batch_order": "sampled", "batch_size": 8, "accumulate": 2, "out": "run"}
    keys |= {"quiet": True, "report": False}
    grid = gt.Grid(lr=0.3, seed=[0, 6, 2**32 - 1])
    gt.run(task(), grid, steps=3, **keys)
    results = gt.run(task(), grid, steps=7, **keys)
    results.members["lr"] = 0.3
    assert_trained_on(results, drawn, 7)
    assert sent and not any(sent)


def test_a_loader_has_no_rows_to_sample():
    with pytest.raises(gt.InputError, match="batch_order=sampled draws rows from arrays"):
        dry_run(task(train=[TRAIN]), batch_order="sampled")


@pytest.mark.parametrize(
    ("train", "seconds", "note"),
    [
        (TRAIN, [(60, 1)], "batch_order=sampled"),
        pytest.param(TRAIN, [(2, 0.1)], "batch_order=sampled", marks=pytest.mark.slow),
        pytest.param(TRAIN, [(10, 60)], None, marks=pytest.mark.slow),
        (TRAIN, [(20, 0), (0, 60)], None),  # only the first shuffles are slow
        pytest.param([TRAIN], [(60, 1)], "the loader", marks=pytest.mark.slow),
    ],
)
def test_a_feed_that_sets_the_pace_is_named_once(train, seconds, note, monkeypatch, capsys):
    now, feeding, seconds = [1.0], feeds.FeedClock.feeding, itertools.cycle(seconds)

    @contextlib.contextmanager
    def slowly(self):
        to_feed, to_train = next(seconds)
        with feeding(self):
            yield
            now[0] += to_feed
        now[0] += to_train

    monkeypatch.setattr(feeds, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(feeds.FeedClock, "feeding", slowly)
    gt.run(task(train=train), lr=0.1, steps=6, eval_every=2, batch_size=8, **QUICK)
    assert capsys.readouterr().err.count(note or "note") == bool(note)
