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


def refilling(batches, block):
    """The batches, with each one's inputs written over the last one's."""
    for inputs, labels in batches:
        block[: len(inputs)] = inputs
        yield block[: len(inputs)], labels


BLOCK = np.empty_like(TRAIN[0])


def training_batches(batch_size):
    yield from refilling(pieces(TRAIN, batch_size), BLOCK)


def endless_validation():
    yield from refilling(itertools.cycle(pieces(VAL, 8)), BLOCK)


@pytest.mark.core
@pytest.mark.parity
def test_loaders_that_refill_one_array_and_have_short_last_batches():
    threads = set(threading.enumerate())
    own = task(train=training_batches, val=endless_validation)
    keys = {"epochs": 3, "batch_size": 16, "eval_batches": len(pieces(VAL, 8)), "quiet": True}
    results = gt.run(own, gt.Grid(lr=[0.1, 0.2]), **keys)
    assert not [t for t in set(threading.enumerate()) - threads if "_prefetch" in t.name]
    for row in results.members.itertuples():
        params = net_loop(optax.sgd(row.lr), itertools.cycle(pieces(TRAIN, 16)), 9)
        assert row.steps == 9
        assert_close(results.load(row).params, params)
        assert_close(row.val_loss, net_loss(params, *VAL))
        assert_close(row.train_loss, net_loss(params, *TRAIN))


def test_a_program_is_evaluated_on_eval_batches_of_a_loader():
    def counting():
        for value in itertools.count():
            yield np.full(2, value, np.float32)

    functions = (lambda key: 0.0, lambda w, batch: w, lambda w, batch: {"loss": batch.mean()})
    program = gt.Program(*functions, train=counting, val=counting)
    assert gt.run(program, steps=1, eval_batches=4, quiet=True).members.val_loss[0] == 1.5
    with pytest.raises(gt.InputError, match="eval_batches cannot be an axis"):
        gt.run(program, {"eval_batches": [2, 4]}, steps=1)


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
