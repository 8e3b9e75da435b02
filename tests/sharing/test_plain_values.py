"""Code that needs plain numbers shares one program, and each member trains as it would alone."""

import collections
import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import (
    QUICK,
    TRAIN,
    VAL,
    Net,
    assert_close,
    batches,
    cross_entropy,
    fixed,
    net_loop,
    net_loss,
    net_params,
    planned,
    task,
)
from flax import nnx
from flax.training.train_state import TrainState

import gridtrain as gt

STEPS = 6


def scheduled(lr, warmup):
    return optax.sgd(optax.warmup_cosine_decay_schedule(0.0, lr, warmup, STEPS + 2))


def losses(own, grid, **keys):
    return gt.run(own, grid, steps=STEPS, **QUICK, **keys).members.val_loss.to_numpy()


def assert_each_as_alone(own, grid, groups=1, **keys):
    """A grid of one member has nothing to lift, and other tests hold it against plain loops."""
    results = gt.run(own, grid, steps=STEPS, **QUICK, **keys)
    assert results.view.info["groups"] == groups
    alone = [losses(own, point)[0] for point in gt.Grid(grid)]
    assert len(set(alone)) == len(alone)
    assert_close(results.members.val_loss.tolist(), alone)


@pytest.mark.core
@pytest.mark.parity
@pytest.mark.parametrize(
    "placement",
    [
        {},
        pytest.param({"layout": "pmap", "devices": 2}, marks=pytest.mark.cpu),
        pytest.param({"mesh.data": 2, "devices": 4}, marks=pytest.mark.cpu),
    ],
    ids=["tiles", "pmap", "mesh"],
)
def test_optaxs_own_schedule_equals_a_plain_loop_in_one_program(placement):
    grid = {"lr": [0.1, 0.5], "warmup": [1, 2, 4]}
    results = gt.run(
        task(optimizer=scheduled), grid | placement, batch_size=8, steps=STEPS, **QUICK
    )
    assert results.view.info["groups"] == 1
    points = itertools.product(*grid.values())
    trained = [net_loop(scheduled(*each), batches(TRAIN, 0, 8), STEPS) for each in points]
    assert_close(results.members.val_loss.tolist(), [net_loss(params, *VAL) for params in trained])


class Dropping(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, x, train):
        return Net()(nn.Dropout(self.dropout, deterministic=not train)(x))


class Convolving(Dropping):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(2, (2,), kernel_init=fixed)(x[..., None]).reshape(len(x), -1)
        return nn.Dense(3, kernel_init=fixed)(nn.Dropout(self.dropout)(x, not train))


def nnx_model(dropout, rngs):
    linear = nnx.Linear(4, 3, kernel_init=fixed, rngs=rngs)
    return nnx.Sequential(nnx.Dropout(dropout, rngs=rngs), linear)


def keras_model(dropout):
    keras = pytest.importorskip("keras")
    return keras.Sequential([keras.layers.Dropout(dropout), keras.layers.Dense(3)])


def equinox_model(dropout, key):
    eqx = pytest.importorskip("equinox")
    return eqx.nn.Sequential([eqx.nn.Dropout(float(dropout)), eqx.nn.Linear(4, 3, key=key)])


@pytest.mark.slow
@pytest.mark.parametrize("model", [Convolving, nnx_model, keras_model, equinox_model])
def test_each_librarys_own_dropout(model):
    assert_each_as_alone(task(model=model), {"dropout": [0.2, 0.6], "lr": 0.5})


def test_traces_that_really_differ_stay_apart():
    assert_each_as_alone(task(model=Dropping), {"dropout": [0.0, 0.2, 0.6], "lr": 0.5}, groups=2)


def test_a_setting_that_only_changes_weights_made_on_the_host_stays_apart():
    def model(scale):
        return nnx.Linear(4, 3, kernel_init=nnx.initializers.constant(scale), rngs=nnx.Rngs(0))

    assert planned(task(model=model), {"scale": [0.1, 0.2]}).info["groups"] == 2


def test_a_large_array_that_follows_a_setting_is_not_taken_for_anothers():
    def function(level):
        table = np.zeros(10_000, np.float32)
        table[-1] = level
        return jnp.max(table)

    assert gt.map(function, {"level": [1, 2, 3]}) == [1, 2, 3]


@pytest.mark.slow
def test_the_built_in_warmup_shares_a_program():
    grid = {"schedule": "cosine", "schedule.warmup_steps": [1, 3], "lr": 0.5}
    assert_each_as_alone(task(), grid)


@pytest.mark.slow
def test_a_function_is_traced_for_its_own_values_only():
    seen = collections.defaultdict(list)

    class Watched(Dropping):
        def __call__(self, x, train):
            seen["model"].append(repr(self.dropout))
            return super().__call__(x, train)

    def optimizer(lr, warmup):
        seen["optimizer"].append(warmup)
        return scheduled(0.1, warmup)

    def calls(dropouts, warmups):
        seen.clear()
        planned(task(model=Watched, optimizer=optimizer), {"dropout": dropouts, "warmup": warmups})
        return seen["model"].count("0.2"), seen["optimizer"].count(2)

    assert calls([0.1, 0.2, 0.3], [1, 2, 3]) == calls([0.1, 0.2, 0.3, 0.4], [1, 2, 3, 4])


def test_floats_that_can_be_tracers_cost_a_few_traces_however_many_they_are():
    calls = []

    def optimizer(lr, weight_decay):
        calls.append(lr)
        return optax.adamw(lr, weight_decay=weight_decay)

    def count(values):
        calls.clear()
        grid = {"lr": np.linspace(0.1, 1, values), "weight_decay": np.linspace(0, 1, values)}
        assert planned(task(optimizer=optimizer), grid).info["groups"] == 1
        return len(calls)

    assert count(3) == count(100)


def cut(split, size):
    return [
        jax.tree.map(lambda x, at=at: x[at : at + size], split)
        for at in range(0, len(split[1]), size)
    ]


@pytest.mark.slow
def test_a_constant_that_follows_the_size_of_a_loaders_last_batch():
    def init(lr):
        return TrainState.create(apply_fn=None, params=net_params(), tx=optax.sgd(float(lr)))

    def loss(params, batch, weight):
        return net_loss(params, *batch) * (math.sqrt(weight) / len(batch[0]))

    def step(state, batch, weight):
        return state.apply_gradients(grads=jax.grad(loss)(state.params, batch, weight))

    def evaluate(state, batch, weight):
        return {"loss": loss(state.params, batch, weight)}

    train, val = cut(TRAIN, 16), cut(VAL, 16)
    program = gt.Program(init, step, evaluate, train=train, val=val)
    grid = {"lr": [1.0, 2.0], "weight": [4, 9]}
    with seams.step_compiles() as compiles:
        found = losses(program, grid, eval_batch_size=16)
    assert len(compiles) == 2  # one for each shape of batch
    for value, (lr, weight) in zip(found, itertools.product(*grid.values()), strict=True):
        state = init(lr)
        for batch in train * 2:
            state = jax.jit(step, static_argnums=2)(state, batch, weight)
        parts = [loss(state.params, batch, weight) * len(batch[0]) for batch in val]
        assert_close(value, sum(parts) / len(VAL[0]))


@pytest.mark.slow
def test_a_loaders_last_batch_in_double_precision():
    own = task(optimizer=scheduled, train=cut(TRAIN, 32))
    assert_each_as_alone(own, {"warmup": [1, 3], "lr": 0.5, "precision": "float64"})


@pytest.mark.cpu
def test_a_step_that_names_the_mesh():
    def step(x, rate):
        return jax.lax.with_sharding_constraint(x, jax.P(None, "model")) * float(rate)

    program = gt.Program(lambda: jnp.ones((2, 2)), step, lambda x: {"val_loss": x.sum()})
    grid = {"rate": [0.5, 2.0], "mesh.model": 2, "devices": 2}
    assert losses(program, grid).tolist() == [4 / 2**STEPS, 4 * 2**STEPS]


@pytest.mark.slow
def test_a_sum_is_not_taken_for_a_mean_because_the_first_member_weighs_it_by_zero():
    def metric(logits, labels, weight):
        return cross_entropy(logits, labels).sum() * (float(weight) / len(labels))

    grid = {"weight": [0.0, 1.0, 2.0], "steps": 1}
    members = gt.run(task(metrics={"term": metric}), grid, **QUICK).members
    assert_close(members.val_term.to_numpy(), (members.weight * members.val_loss).to_numpy())


# A member's x after n steps is prod(1 - rate / 2) over its steps.
DECAY = gt.Program(
    lambda: jnp.ones(()),
    lambda x, rate, divisor=2: x * (1 - float(rate) / divisor),
    lambda x: {"loss": x},
)


@pytest.mark.slow
def test_a_samplers_later_rounds_reuse_the_program():
    pytest.importorskip("optuna")
    grid = gt.Grid(rate=gt.interval(0.1, 1.0), divisor=gt.interval(2, 50, integer=True))
    with seams.step_compiles() as compiles:
        results = gt.run(DECAY, grid, sampler="tpe", samples=32, steps=3, **QUICK)
    members = results.members
    assert (len(compiles), len(members)) == (1, 32)
    assert_close(members.loss.to_numpy(), ((1 - members.rate / members.divisor) ** 3).to_numpy())


@pytest.mark.parametrize("rates", [[0.1, 0.2, 0.3, 0.4], [0.1, 0.4]])
def test_a_populations_perturbed_values_reuse_the_program(rates):
    keys = {"search": "pbt", "pbt": {"every": 1}, "steps": 5, "quiet": True}
    with seams.step_compiles() as compiles:
        results = gt.run(DECAY, {"rate": rates, "divisor": [2, 4]}, **keys)
    assert len(compiles) == 1
    schedule, members = results.schedule, results.members.set_index("member")
    assert not {*schedule.rate} <= {*rates}
    copies = schedule.dropna(subset="parent")
    assert [*members.divisor[copies.member]] == [*members.divisor[copies.parent]]
    x, rate = dict.fromkeys(members.index, 1.0), {}
    for step in range(5):
        before = dict(x)
        for row in schedule[schedule.step == step].itertuples():
            x[row.member], rate[row.member] = before.get(row.parent, 1.0), row.rate
        x = {m: x[m] * (1 - rate[m] / members.divisor[m]) for m in x}
    assert_close(members.loss.tolist(), [*x.values()])


def test_a_perturbed_value_that_would_change_the_program_is_not_taken():
    def step(x, rate):
        return x * (1 - float(rate)) if rate <= 0.4 else -jnp.abs(x)

    program = gt.Program(DECAY.init, step, DECAY.evaluate)
    keys = {"search": "pbt", "pbt": {"every": 1}, "steps": 8, "quiet": True}
    results = gt.run(program, {"rate": [0.1, 0.2, 0.3, 0.4]}, **keys)
    assert results.schedule.rate.max() == 0.4 and (results.members.loss > 0).all()


def test_a_run_continues_with_more_values_and_an_edit_to_one_of_them_is_noticed():
    def program(factor):
        def step(x, rate):
            return x * (1 - (factor * rate if rate == 0.3 else rate))

        return gt.Program(DECAY.init, step, DECAY.evaluate)

    def run(factor, rates, steps):
        results = gt.run(program(factor), {"rate": rates}, steps=steps, eval_every=1, out="run")
        assert_close(results.members.loss.tolist(), [(1 - rate) ** steps for rate in rates])
        return results.view.info["member_steps"]

    assert run(1, [0.1, 0.3], 2) == 4
    assert run(1, [0.5, 0.3, 0.1], 3) == 5
    assert run(1, [0.3], 3) == 0
    for rates in ([0.1, 0.3], [0.3]):
        with pytest.raises(gt.InputError, match=r"with other code for rate=0\.3"):
            run(2, rates, 3)


@pytest.mark.slow
def test_a_new_metric_is_scored_from_the_weights_of_every_plain_value():
    def run(**parts):
        return gt.run(task(optimizer=scheduled, **parts), {"warmup": [1, 3]}, steps=3, out="run")

    before, after = run().members, run(metrics={"again": cross_entropy})
    assert after.view.info["member_steps"] == 0
    assert_close(after.members.val_again.tolist(), before.val_loss.tolist())
    assert run().view.info["member_steps"] == 0


@pytest.mark.slow
def test_a_new_metric_does_not_hide_an_edit_to_one_values_evaluation():
    scales = {1: 1.0, 2: 2.0}

    def scaled(logits, labels, k):
        return cross_entropy(logits, labels) * scales[k]

    gt.run(task(metrics={"scaled": scaled}), {"k": [1, 2]}, steps=1, out="run")
    scales[2] = 5.0
    both = task(metrics={"scaled": scaled, "again": cross_entropy})
    with pytest.raises(gt.InputError, match=r"evaluation's code for k=2 .* unchanged=true"):
        gt.run(both, {"k": [1, 2]}, steps=1, out="run")


def test_too_many_plain_values_are_refused_quickly():
    with pytest.raises(gt.InputError, match="rate, so it is traced once for each of their 20,001"):
        planned(DECAY, {"rate": np.linspace(0.1, 0.9, 20_001)})
