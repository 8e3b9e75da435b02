"""Every optimizer against its plain use, with nothing injected."""

import functools
import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import (
    QUICK,
    TRAIN,
    assert_close,
    batches,
    dry_run,
    final_params,
    net_loop,
    planned,
    quick_jit,
    run,
    task,
)

import gridtrain as gt


def takes_a_rate_first(function):
    if not inspect.isfunction(getattr(function, "func", function)):
        return False
    return [*inspect.signature(function).parameters][:1] in (
        ["learning_rate"],
        ["max_learning_rate"],
    )


OPTIMIZERS = {
    prefix + name: function
    for prefix, module in [("", optax), ("contrib.", optax.contrib)]
    for name, function in vars(module).items()
    if takes_a_rate_first(function) and not name.startswith(("_", "scale_by", "dpsgd"))
}
NAMES = sorted(OPTIMIZERS)
AWKWARD = ["adamw", "rprop", "lbfgs", "polyak_sgd", "adafactor", "noisy_sgd", "contrib.sophia"]
START = {"w": np.float32([[0.5, -1.0], [2.0, 0.3]])}


def bowl(params):
    return jnp.sum((params["w"] - 0.2) ** 4)


def scanned(step, state):
    return jax.lax.fori_loop(0, 8, lambda _, state: step(state), state)


class Bowl(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.full((len(x), 1), bowl({"w": self.param("w", lambda key: START["w"])}))


def ours(optimizer, lr, weight_decay):
    rows = (np.zeros((2, 1), np.float32),) * 2
    own = gt.Task(
        model=Bowl, loss=lambda outputs, _: outputs[:, 0], optimizer=optimizer, train=rows
    )
    grid = gt.Grid.zip(lr=[1.0, lr], weight_decay=[1.0, weight_decay])  # another member is first
    results = gt.run(own, grid, steps=8, batch_size="full", quiet=True)
    assert results.view.info["groups"] == 1
    return results.load(results.members.member[1]).params


def plain(optimizer, loss=bowl, **more):
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        extras = {"value": value, "grad": grad, "value_fn": loss}
        updates, state = optimizer.update(grad, state, params, **extras, **more)
        return optax.apply_updates(params, updates), state

    params, state = scanned(step, (START, optimizer.init(START)))
    if isinstance(state, optax.contrib.ScheduleFreeState):
        return optax.contrib.schedule_free_eval_params(state, params)
    return params


def test_the_names_are_those_that_optax_exports():
    functions = {name: getattr(each, "func", each) for name, each in vars(optax).items()}
    homes = {name: getattr(each, "__module__", "") for name, each in functions.items()}
    aliases = {name for name, home in homes.items() if home == "optax._src.alias"}
    assert {name for name in NAMES if "." not in name} == aliases
    offered = []
    for unknown in ("?" * 20, "contrib." + "?" * 20):
        with pytest.raises(gt.InputError, match="Choose from: ") as caught:
            dry_run(task(optimizer=unknown))
        offered += str(caught.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    assert sorted(offered) == NAMES


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.core if name in AWKWARD else pytest.mark.slow)
        for name in NAMES
    ],
)
@pytest.mark.parity
def test_by_name_with_weight_decay(name):
    make, loss = OPTIMIZERS[name], bowl
    if "weight_decay" in inspect.signature(make).parameters:
        make = functools.partial(make, weight_decay=0.1)
    else:
        loss = lambda params: bowl(params) + 0.05 * jnp.sum(params["w"] ** 2)  # noqa: E731
    optimizer = make(0.02, key=0) if name == "noisy_sgd" else make(0.02)
    more = {"obj_fn": loss} if name == "contrib.sophia" else {}
    found, expected = ours(name, 0.02, 0.1), quick_jit(lambda: plain(optimizer, loss, **more))()
    assert not np.array_equal(expected["w"], START["w"])
    assert_close(found, expected)


def flattened(lr):
    return optax.flatten(optax.contrib.schedule_free_sgd(lr))


@pytest.mark.parametrize(
    ("optimizer", "axes", "message"),
    [
        ("contrib.dpsgd", {}, "a gradient for each example"),
        (lambda lr: optax.contrib.dpsgd(lr, 1.0, 1.0, key=0), {}, "uses Optax's contrib.dpsgd"),
        ("optax.lookahead", {}, "a slow and a fast copy"),
        (lambda lr: optax.lookahead(optax.sgd(lr), 2, 0.5), {}, "uses Optax's lookahead"),
        ("contrib.sam", {}, "wraps another optimizer.*opaque_mode"),
        ("optax.scale_by_adam", {}, "would climb the loss"),
        ("contrib.schedule_free_sgd", {"b1": 0.0}, "b1=0.0: this must be above 0"),
        ("contrib.schedule_free_adamw", {"warmup_steps": 0}, "warmup_steps=0: .* from 1 up"),
        (flattened, {}, "Make schedule_free the outer"),
    ],
)
def test_what_cannot_work_is_refused(optimizer, axes, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(task(optimizer=optimizer), **axes)


@pytest.mark.parametrize(
    ("optimizer", "axes", "note"),
    [
        ("contrib.prodigy", {}, "near 1, and lr is at most 0.001"),
        ("adadelta", {"lr": [1e-3, 1.0]}, None),
        ("rprop", {}, "batch_size=full"),
        ("contrib.muon", {"weight_decay": [0.0, 0.1]}, "matrices only"),
        ("adam", {"schedule.floor": 0.1}, "no effect on a constant rate"),
    ],
)
def test_notes(optimizer, axes, note, capsys):
    planned(task(optimizer=optimizer), axes)
    notes = [line for line in capsys.readouterr().err.splitlines() if line.startswith("note:")]
    assert [note in each for each in notes] == [True] * bool(note)


def chained(lr, weight_decay, b2=0.99, *, steps):
    def matrices(params):
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    rate = optax.cosine_decay_schedule(lr, steps)
    adamw = optax.adamw(rate, b2=b2, weight_decay=weight_decay, mask=matrices)
    return optax.chain(optax.clip(0.05), adamw, optax.contrib.reduce_on_plateau(), optax.ema(0.5))


@pytest.mark.core
@pytest.mark.parity
def test_a_users_chain_with_a_mask_and_a_schedule():
    axes = {"lr": [0.1, 0.01], "weight_decay": 0.5, "b2": [0.9, 0.99], "batch_size": 8}
    results = run(task(optimizer=chained), 6, **axes)
    assert results.view.info["groups"] == 1
    params = final_params(results)[2]
    inner = chained(0.01, 0.5, 0.9, steps=6)
    optimizer = optax.GradientTransformation(inner.init, functools.partial(inner.update, value=1.0))
    assert_close(params, net_loop(optimizer, batches(TRAIN, 0, 8), 6))


@pytest.mark.parity
def test_a_factory_may_return_multi_steps_or_branch_on_the_rate():
    def factory(lr):
        return optax.MultiSteps(optax.sgd(optax.warmup_cosine_decay_schedule(0, lr, 1, 4)), 2)

    (params,) = final_params(run(task(optimizer=factory), 6, lr=0.5, batch_size=8))
    assert_close(params, net_loop(factory(0.5), batches(TRAIN, 0, 8), 6))


@pytest.mark.parametrize(
    ("name", "warmup", "floor", "expected"),
    [
        ("constant", 2, 0.5, [0, 0.5, 1, 1, 1, 1]),
        ("linear", 0, None, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("linear", 2, 0.6, [0, 0.5, 1, 0.9, 0.8, 0.7]),
        ("cosine", 3, None, [0, 1 / 3, 2 / 3, 1, 0.75, 0.25]),
    ],
)
def test_schedule_shapes(name, warmup, floor, expected):
    class Level(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.full((len(x), 1), self.param("w", nn.initializers.zeros, ()))

    # The loss is the weight, so each step lowers it by that step's rate.
    own = task(model=Level, loss=lambda outputs, _: outputs[:, 0], val=None)
    axes = {"schedule": name, "schedule.warmup_steps": warmup, "schedule.floor": floor}
    losses = gt.run(own, axes, lr=1.0, steps=6, eval_every=1, **QUICK).history.train_loss
    assert_close(-np.diff(losses, prepend=0), np.array(expected))


@pytest.mark.core
@pytest.mark.parity
def test_schedule_clipping_decay_accumulation_and_epochs_together():
    grid = gt.Grid({"optimizer.momentum": [0.5, 0.9]}, lr=[0.1, 0.3], clip_norm=[0.2, 9.0], seed=2)
    grid *= gt.Grid({"schedule.floor": [0.0, 0.2]})
    keys = {"epochs": 2, "batch_size": 4, "accumulate": 3, "weight_decay": 0.1, "quiet": True}
    results = gt.run(task(), grid, schedule={"name": "cosine", "warmup_steps": 2}, **keys)
    assert results.view.info["groups"] == 1
    assert set(results.members.steps) == {7}  # 80 rows at 12 an update, rounded up
    for _, row in results.members.iloc[[0, 15]].iterrows():
        rate = optax.warmup_cosine_decay_schedule(0, row.lr, 2, 7, row.lr * row["schedule.floor"])
        optimizer = optax.chain(
            optax.clip_by_global_norm(row.clip_norm),
            optax.add_decayed_weights(0.1),
            optax.sgd(rate, row["optimizer.momentum"]),
        )
        assert_close(results.load(row).params, net_loop(optimizer, batches(TRAIN, 2, 12), 7))


@pytest.mark.parity
def test_full_batch_and_shared_order():
    sgd = optax.sgd(0.1)
    full, larger = final_params(run(task(), 3, lr=0.1, batch_size=["full", 99], seed=5))
    assert_close([full, larger], [net_loop(sgd, [TRAIN] * 3, 3)] * 2)
    (shared,) = final_params(run(task(), 3, lr=0.1, batch_size=8, seed=5, batch_order="shared"))
    assert_close(shared, net_loop(sgd, batches(TRAIN, 0, 8), 3))
