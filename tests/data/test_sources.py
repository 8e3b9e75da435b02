"""Each form of training data gives the batches that the docs promise."""

import itertools
import threading

import jax
import numpy as np
import optax
import pytest
from by_hand import QUICK, TRAIN, VAL, X, Y, assert_close, net_loop, net_loss, quick_jit, task

import gridtrain as gt


def sample(key, batch_size):
    x = jax.random.uniform(key, (batch_size, 4))
    return x, x[:, :3].argmax(1)


@pytest.mark.core
@pytest.mark.parity
def test_a_sampler_gets_each_seeds_own_keys():
    own = task(train=sample, val=VAL)
    results = gt.run(own, gt.Grid(seed=[0, 6]), lr=0.1, steps=4, batch_size=256, quiet=True)

    @quick_jit
    def batch(step):
        root = jax.random.fold_in(jax.random.key(6), np.uint32(2**32 - 1))
        return sample(jax.random.fold_in(root, step), 256)

    drawn = map(batch, range(4))
    assert_close(results.load(results.members.member[1]).params, net_loop(optax.sgd(0.1), drawn, 4))


def pieces(data, size):
    return [
        jax.tree.map(lambda a, at=at: a[at : at + size], data)
        for at in range(0, len(data[1]), size)
    ]


def training_batches(batch_size):
    yield from pieces(TRAIN, batch_size)


@pytest.mark.core
@pytest.mark.parity
def test_a_stream_with_short_last_batches():
    threads = set(threading.enumerate())
    own = task(train=training_batches, val=pieces(VAL, 8))
    results = gt.run(own, gt.Grid(lr=[0.1, 0.2]), epochs=3, batch_size=16, quiet=True)
    assert not [t for t in set(threading.enumerate()) - threads if "_prefetch" in t.name]
    for row in results.members.itertuples():
        params = net_loop(optax.sgd(row.lr), itertools.cycle(pieces(TRAIN, 16)), 9)
        assert row.steps == 9
        assert_close(results.load(row).params, params)
        assert_close(row.val_loss, net_loss(params, *VAL))


@pytest.mark.parity
def test_accumulating_a_stream_weighs_a_short_batch_by_its_rows():
    own = task(train=pieces(TRAIN, 16), val=None)
    members = gt.run(own, lr=0.1, steps=3, accumulate=3, **QUICK).members
    assert_close(members.train_loss[0], net_loss(net_loop(optax.sgd(0.1), [TRAIN] * 3, 3), *TRAIN))


def test_a_bad_label_late_in_a_stream_fails_the_group_aloud(capsys):
    own = task(train=[(X, Y)] * 40 + [(X, Y + 1)], val=None)
    members = gt.run(own, steps=50, **QUICK).members
    assert list(members.status) == ["failed"]
    assert "of a training batch is outside the model's 3 outputs" in capsys.readouterr().err
