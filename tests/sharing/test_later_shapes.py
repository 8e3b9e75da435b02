"""Code may do something else on a loader's later batches than on its first."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import QUICK, assert_close, cross_entropy, fixed

import gridtrain as gt

_random = np.random.default_rng(0)
SEQUENCES = [
    (_random.normal(size=(8, length, 4)).astype(np.float32), np.arange(8) % 3)
    for length in (4, 12, 9)
]


class Cutting(nn.Module):
    max_len: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, kernel_init=fixed)(x[:, : self.max_len].mean(1))


def cutting(model=Cutting):
    return gt.Task(model=model, loss=cross_entropy, train=SEQUENCES, val=SEQUENCES)


def plain_loop(max_len):
    def loss(params, x, y):
        return cross_entropy(Cutting(max_len).apply(params, x), y).mean()

    params = Cutting(max_len).init(jax.random.key(0), SEQUENCES[0][0])
    for batch in SEQUENCES:
        params = jax.tree.map(lambda w, g: w - g, params, jax.grad(loss)(params, *batch))
    return np.mean([loss(params, *batch) for batch in SEQUENCES])


def losses(own, grid, **keys):
    keys = {"optimizer": "sgd", "lr": 1.0, "steps": 3, "report": False, **keys}
    return gt.run(own, grid, **keys).members.val_loss.tolist()


@pytest.mark.slow
def test_an_axis_that_only_long_sequences_show_is_swept():
    assert_close(losses(cutting(), {"max_len": [6, 10]}), [plain_loop(6), plain_loop(10)])


@pytest.mark.slow
def test_a_constant_or_an_edit_that_only_they_show_is_noticed():
    for max_len in (6, 10):
        assert_close(losses(cutting(), {"max_len": max_len}, out="set"), [plain_loop(max_len)])
    for _ in range(2):
        assert_close(losses(cutting(Cutting(6)), {}, out="edited"), [plain_loop(6)])
    with pytest.raises(gt.InputError, match="another training step for a loader's later batches"):
        losses(cutting(Cutting(10)), {}, out="edited")


def summing(step, train, val=None):
    def evaluate(x, batch):
        return {"loss": x}

    return gt.Program(lambda: 0.0, step, evaluate, train=train, val=val or train[0])


SHORT_LAST = [np.arange(8.0), np.arange(4.0)]


@pytest.mark.parametrize(
    "number", [lambda a: 2 * a if isinstance(a, float) else a, lambda a: float(2 * a)]
)
def test_a_float_is_a_tracer_only_if_every_shape_takes_it(number):
    program = summing(lambda x, batch, a: x + (a if len(batch) == 8 else number(a)), SHORT_LAST)
    members = gt.run(program, {"a": [0.5, 1.0, 2.0]}, steps=2, **QUICK).members
    assert members.val_loss.tolist() == [1.5, 3.0, 6.0]


def test_a_member_that_raises_on_the_last_batch_fails_alone_and_only_if_it_gets_there():
    def step(x, batch, k):
        return x + jax.lax.top_k(batch, k)[0].sum() if k > len(batch) else x + k

    program = summing(step, SHORT_LAST)
    assert gt.run(program, {"k": [2, 6]}, steps=1, **QUICK).members.val_loss.tolist() == [2, 6]
    members = gt.run(program, {"k": [2, 6]}, steps=2, **QUICK).members
    assert members.status.tolist() == ["done", "failed"] and members.val_loss[0] == 4


class LateShortBatch:
    """Its short batch comes too late for any reading before training."""

    def __iter__(self):
        yield from [SHORT_LAST[0]] * 5000
        yield SHORT_LAST[1]


@pytest.mark.parametrize(
    ("layout", "is_seen"),
    [("vmap", True), ("vmap", False), pytest.param("loop", False, marks=pytest.mark.slow)],
)
def test_members_may_part_ways_on_the_last_batch(layout, is_seen):
    seen, full = [], 1 if is_seen else 5000

    def step(x, batch, most):
        if len(batch) > most:
            return x + jnp.minimum(batch, most).sum()
        jax.debug.callback(lambda: seen.append(most))
        return x * most + batch.mean()

    program = summing(step, SHORT_LAST if is_seen else LateShortBatch(), val=SHORT_LAST)
    results = gt.run(program, {"most": [2, 3, 5, 6], "layout": layout}, steps=full + 1, **QUICK)
    assert results.view.info["groups"] == (2 if is_seen else 1)
    expected = [13 * full + 5, 18 * full + 6, 25 * full * 5 + 1.5, 27 * full * 6 + 1.5]
    assert_close(results.members.val_loss.tolist(), expected)
    assert sorted(seen) == [5, 6]


@pytest.mark.parametrize("lifted", [[1], pytest.param([1, 2], marks=pytest.mark.slow)])
def test_a_tracer_that_changes_an_unseen_batch_fails_its_group(lifted, capsys):
    def step(x, batch, a, n):
        return x + n * (2 * a if len(batch) == 4 and isinstance(a, float) else a)

    program, grid = summing(step, LateShortBatch(), val=SHORT_LAST), {"a": [0.5, 1.0], "n": lifted}
    assert set(gt.run(program, grid, steps=5001, **QUICK).members.status) == {"failed"}
    assert "tells a tracer from a plain float. Use float() on a" in capsys.readouterr().err


@pytest.mark.slow
def test_an_edit_to_a_callback_that_only_the_last_batch_calls_is_noticed():
    def run(on_host):
        def step(x, batch):
            return x + 1 if len(batch) == 8 else jax.pure_callback(on_host, np.float32(0), x)

        return gt.run(summing(step, SHORT_LAST), {}, steps=2, out="run", report=False)

    for _ in range(2):
        assert run(lambda x: np.float32(x * 3)).members.val_loss.tolist() == [3]
    with pytest.raises(gt.InputError, match="a loader's later batches"):
        run(lambda x: np.float32(x * 4))


@pytest.mark.slow
def test_more_shapes_than_are_traced_are_not_taken_to_be_unchanged():
    program = summing(lambda x, batch: x + batch.sum(), [np.ones(n) for n in range(2, 36)])
    gt.run(program, {}, steps=1, out="run", report=False)
    with pytest.raises(gt.InputError, match=r"has batches of over 32 shapes.*unchanged=true"):
        gt.run(program, {}, steps=1, out="run", report=False)
