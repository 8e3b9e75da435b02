"""Frozen weights that all members share are held once and stored once."""

import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import seams
from by_hand import TRAIN, VAL, assert_close, batches, cross_entropy, fixed, task
from flax import nnx
from processes import header, saves

import gridtrain as gt
from gridtrain.engine.placement import rule

WIDTH = 160
KEYS = {"batch_size": 8, "eval_every": 2, "quiet": True, "report": False}
_random = np.random.default_rng(3)
BODY = {
    "first": {"kernel": _random.normal(size=(4, WIDTH)).astype("f")},
    "second": {"kernel": _random.normal(size=(WIDTH, WIDTH)).astype("f") / 13},
}


def count_bytes(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


BODY_BYTES = count_bytes(BODY)


class Adapted(nn.Module):
    """A frozen body with a low-rank adapter, whose gradient passes through it, and a head."""

    rank: int = 1

    @nn.compact
    def __call__(self, x):
        down = nn.Dense(self.rank, use_bias=False, kernel_init=fixed, name="down")(x)
        x = nn.Dense(WIDTH, use_bias=False, name="first")(x)
        x += nn.Dense(WIDTH, use_bias=False, kernel_init=nn.initializers.zeros, name="up")(down)
        x = nn.tanh(nn.Dense(WIDTH, use_bias=False, name="second")(nn.tanh(x)))
        return nn.Dense(3, kernel_init=fixed, name="head")(x)


TUNING = task(model=Adapted, weights=BODY, freeze=list(BODY))


def by_hand(lr, steps):
    start = jax.jit(Adapted().init)(jax.random.key(0), TRAIN[0])["params"]
    trained = {name: each for name, each in start.items() if name not in BODY}
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(lr))

    @jax.jit
    def step(trained, x, y):
        grads = jax.grad(
            lambda p: cross_entropy(Adapted().apply({"params": p | BODY}, x), y).mean()
        )
        updates, _ = optimizer.update(grads(trained), optimizer.init(trained))
        return optax.apply_updates(trained, updates)

    for _, batch in zip(range(steps), batches(TRAIN, 0, 8), strict=False):
        trained = step(trained, *batch)
    return trained | BODY


def tune(steps=4, **keys):
    grid = {"lr": [0.01, 0.02, 0.05, 0.1]}
    return gt.run(TUNING, grid, steps=steps, clip_norm=1.0, **{"out": "run"} | KEYS | keys)


def shared_files():
    return sorted(Path("run/store/shared").glob("*"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return tune(out=tmp_path_factory.mktemp("frozen") / "run", rank_at="best").path


@pytest.mark.core
@pytest.mark.parity
def test_they_are_stored_once_and_members_resume_load_and_predict(stored):
    shutil.copytree(stored, "run")
    assert tune(8, rank_at="best").view.info["member_steps"] == 4 * 4
    size = sum(path.stat().st_size for path in Path("run/store").rglob("*") if path.is_file())
    assert BODY_BYTES < size < 2 * BODY_BYTES

    results, expected = gt.open("run", task=TUNING), by_hand(0.1, 8)
    member = results.load(results.members.member[3], at="last")
    assert_close(member.params, expected)
    outputs = Adapted().apply({"params": expected}, VAL[0])
    assert_close(member.predict(VAL[0]), outputs)
    assert_close(results.members.val_loss[3], cross_entropy(outputs, VAL[1]).mean())


def test_a_damaged_file_is_refused_and_then_restored_without_training(stored, capsys):
    shutil.copytree(stored, "run")
    first, second = shared_files()
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    with pytest.raises(gt.RunError, match="missing or damaged"):
        gt.open("run").load(gt.open("run").best)
    second.unlink()
    results = tune(rank_at="best")
    assert results.view.info["member_steps"] == 0
    assert capsys.readouterr().err.count("written again") == 2
    assert_close(results.load(results.best).params["second"], BODY["second"], 0)


def test_they_stay_for_as_long_as_a_member_needs_them(stored):
    shutil.copytree(stored, "run")
    results = tune(rank_at="best", keep="best")
    assert_close(results.load(results.best).params["first"], BODY["first"], 0)
    tune(rank_at="best", keep="none")
    assert not shared_files()


def test_groups_hold_one_copy_and_no_gradient_or_moment_of_it():
    def fresh():
        return jax.tree.map(np.copy, BODY)

    own = task(model=Adapted, optimizer="adamw", freeze=list(BODY), weights=fresh)
    keys = {"clip_norm": 1.0, "ema": 0.9, "precision": "float16"}
    one, other = seams.learners(own, rank=[1, 2], seed=[0, 1], **keys)
    assert (
        one.shared.weights["params/second/kernel"] is other.shared.weights["params/second/kernel"]
    )
    assert count_bytes(one.shared.weights) == BODY_BYTES > 5 * count_bytes(one.state_shape)
    assert not one.initial_weights([0, 1])
    arrays = (var.aval for equation in one.step_jaxpr.eqns for var in equation.outvars)
    assert {each.dtype.name for each in arrays if each.size >= WIDTH**2} == {"float16"}  # the cast


def test_weights_that_differ_by_seed_stay_with_their_members():
    own = task(model=Adapted, freeze=list(BODY), weights=lambda seed: BODY)
    gt.run(own, {"seed": [0, 1]}, steps=1, out="run", **KEYS)
    assert not shared_files() and "params/second/kernel" in header(*saves("run"))["names"]


def test_a_built_module_shares_its_frozen_weights():
    layers = [nnx.Linear(*sizes, rngs=nnx.Rngs(0)) for sizes in [(4, 900), (900, 3)]]
    own = task(model=nnx.Sequential(*layers), freeze="layers/0")
    gt.run(own, steps=1, accumulate=2, out="run", **KEYS)
    kernel = max(map(np.load, shared_files()), key=np.size)
    assert_close(kernel, layers[0].kernel[...], 0)


@pytest.mark.slow
def test_keras_layers_that_are_not_trainable_are_shared_if_all_seeds_have_them():
    keras = pytest.importorskip("keras")

    def model():
        first, second = (keras.layers.Dense(WIDTH, use_bias=False) for _ in range(2))
        layers = [first, second, keras.layers.BatchNormalization(), keras.layers.Dense(3)]
        built = keras.Sequential([keras.Input((4,)), *layers])
        first.trainable = second.trainable = False
        second.set_weights([BODY["second"]["kernel"]])
        return built

    own = task(model=model)
    results = gt.run(own, {"seed": [0, 2]}, steps=2, accumulate=2, out="run", **KEYS)
    (path,) = shared_files()
    assert_close(np.load(path), BODY["second"]["kernel"], 0)
    for row in results.members.itertuples():
        outputs = results.load(row.member).predict(VAL[0])
        assert_close(cross_entropy(outputs, VAL[1]).mean(), row.val_loss)


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize("keys", [{"layout": "pmap"}, {"mesh": {"model": 2}}], ids=["pmap", "mesh"])
def test_a_run_moves_to_other_devices(stored, keys):
    shutil.copytree(stored, "run")
    results = tune(8, rank_at="best", devices=4, **keys)
    assert results.view.info["member_steps"] == 4 * 4
    assert_close(results.load(results.members.member[3], at="last").params, by_hand(0.1, 8))


class Headed(nn.Module):
    @nn.compact
    def __call__(self, x):
        for name in BODY:
            x = nn.tanh(nn.Dense(WIDTH, use_bias=False, name=name)(x))
        return nn.Dense(3, kernel_init=fixed, name="head")(x)


@pytest.mark.slow
@pytest.mark.cpu
def test_the_heads_of_one_seed_share_a_pass_through_the_body(monkeypatch):
    def run(model, **keys):
        grid = {"lr": [0.01, 0.02, 0.03, 0.05, 0.1], "seed": [0, 1, 2]}
        tuning = task(model=model, weights=BODY, freeze=list(BODY))
        return gt.run(tuning, grid, steps=4, **KEYS | keys)

    monkeypatch.setattr(rule, "_TILE_BYTES", 1)  # as if the body were large
    together, apart = run(Headed), run(Headed, layout="loop")
    assert [each["width"] for each in together.view.info["tiles"]] == [5]
    assert list(together.history.val_loss) == pytest.approx(list(apart.history.val_loss), rel=1e-5)
    assert run(Adapted).view.info["layouts"] == ["loop"]
