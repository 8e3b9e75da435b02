"""A float is a tracer only where the code treats it as it would the float."""

import collections
import contextlib
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import QUICK, TRAIN, VAL, assert_close, batches, net_loss, net_params, planned, task
from flax import nnx
from flax.training.train_state import TrainState
from jax.experimental import io_callback

import gridtrain as gt


def swallowing(rate):
    with contextlib.suppress(TypeError):
        return float(rate) * 2
    return rate


@pytest.mark.core
@pytest.mark.parametrize(
    "number",
    [
        lambda rate: rate if isinstance(rate, float) else 1.0,
        lambda rate: 2 * rate if type(rate) is float else rate,
        lambda rate: 1.0 if isinstance(rate, float) and rate <= 0 else rate,
        lambda rate: -rate if isinstance(rate, float) and 0 < rate < 1 else rate,
        lambda rate: 1e6 * (1 - (1 - 1e-6 * rate)),
        swallowing,
    ],
)
def test_code_that_can_tell_a_tracer_gets_the_float(number):
    rates = [0.0, 0.5, 1.0]
    found = gt.map(lambda rate: number(rate) * jnp.ones(2), {"rate": rates})
    assert_close(found, [np.full(2, number(rate)) for rate in rates])


@pytest.mark.parametrize(
    "function",
    [
        lambda key, share: (jnp.arange(100) < share * 100).sum(),
        lambda key, share: (jax.random.permutation(key, 100) < share * 100).sum(),
        lambda key, share: jnp.ceil(share * 100),
        lambda key, share: (jnp.full(3, 200, jnp.uint8) * share).astype(float).sum(),
    ],
)
def test_what_the_lowest_middle_and_highest_values_do_not_show(function):
    shares = [0.1, 0.15, 0.5, 2, 2.5]  # 0.15 * 100 is above 15 in float32
    expected = [function(jax.random.key(0), share) for share in shares]
    assert_close(gt.map(function, {"share": shares}), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda key, rate: (np.ones((80, 80)) + rate * np.eye(80)) @ jnp.ones(80),
        lambda key, rate: jax.random.bernoulli(key, 1 - rate, (3,)),
        lambda key, rate: jax.grad(lambda x: jnp.clip(x, 1 - rate, 1))(jax.random.normal(key)),
    ],
)
def test_ordinary_arithmetic_keeps_the_shortcut(function):
    calls = []

    def counted(key, rate):
        calls.append(rate)
        return function(key, rate)

    found = gt.map(counted, {"rate": np.linspace(0.5, 0.9999, 30)})
    assert len(calls) < 10
    assert_close(found[-1], function(jax.random.key(0), 0.9999))


def test_ordered_callbacks_keep_each_members_order():
    seen = collections.defaultdict(list)

    def function(rate):
        def turn(carry, index):
            io_callback(lambda index: seen[rate].append(int(index)), None, index, ordered=True)
            return carry * float(rate), None

        return jax.lax.scan(turn, 1.0, jnp.arange(3))[0]

    assert gt.map(function, {"rate": [1.0, 2.0, 3.0]}, layout="vmap") == [1, 8, 27]
    assert seen == {rate: [0, 1, 2] for rate in (1, 2, 3)}


@pytest.mark.slow
def test_a_loss_that_asks_for_a_float():
    def loss(logits, labels, smoothing=None):
        targets = jax.nn.one_hot(labels, 3)
        if isinstance(smoothing, float):
            targets = optax.smooth_labels(targets, smoothing)
        return optax.softmax_cross_entropy(logits, targets)

    grid = {"smoothing": [0.5, 0.1], "lr": 0.0}
    results = gt.run(task(loss=loss), grid, steps=1, **QUICK)
    logits = task().model().apply({"params": net_params()}, VAL[0])
    expected = [loss(logits, VAL[1], each).mean() for each in grid["smoothing"]]
    assert_close(results.members.val_loss.tolist(), expected)


def test_only_the_variant_that_asks_for_a_float_loses_the_shortcut():
    def function(rate, mode):
        return jnp.ones(()) * (-rate if mode == 2 and isinstance(rate, float) else rate)

    assert gt.map(function, {"mode": [1, 2], "rate": [0.25, 0.5]}) == [0.25, 0.5, -0.25, -0.5]


def test_a_float_stays_a_tracer_where_its_plain_values_would_need_a_program_each():
    def function(shift, scale):
        return {"loss": jnp.mean(scale * np.arange(5000, dtype=np.float32)) + shift}

    grid = gt.Grid.zip(shift=range(6), scale=[0.5, 0.6, 0.7, 0.8, 0.9, 1.1])
    assert planned(function, grid).info["groups"] == 1


def test_a_setting_in_an_equinox_module_is_not_trained():
    eqx = pytest.importorskip("equinox")

    class Model(eqx.Module):
        w: jax.Array
        temperature: float

    def step(model):
        grads = eqx.filter_grad(lambda m: m.w / m.temperature)(model)
        return eqx.apply_updates(model, grads)

    def evaluate(model):
        return {"loss": model.w, "heat": model.temperature}

    program = gt.Program(lambda temperature: Model(jnp.ones(()), temperature), step, evaluate)
    results = gt.run(program, {"temperature": [2.0, 4.0]}, steps=4, quiet=True)
    assert results.members[["loss", "heat"]].to_numpy().tolist() == [[3, 2], [2, 4]]
    assert results.view.info["groups"] == 1
    assert results.load(results.members.member[1]).state.temperature == 4


@pytest.mark.parametrize("used_by", ["step", "evaluate"])
def test_an_init_that_is_not_pure_is_refused(used_by):
    random = np.random.default_rng(0)

    def init(lr):
        shift = random.normal(size=4).astype("f")
        return TrainState.create(
            apply_fn=lambda x: x + shift, params=net_params(), tx=optax.sgd(lr)
        )

    def loss(state, params, batch, part):
        return net_loss(params, state.apply_fn(batch[0]) if part == used_by else batch[0], batch[1])

    def step(state, batch):
        return state.apply_gradients(grads=jax.grad(loss, 1)(state, state.params, batch, "step"))

    def evaluate(state, batch):
        return {"loss": loss(state, state.params, batch, "evaluate")}

    with pytest.raises(gt.InputError, match=r"init or the .* must be pure"):
        planned(gt.Program(init, step, evaluate, train=TRAIN, val=VAL))


@pytest.mark.parametrize("scales", [[1.0, 2.0, 3.0], [1, 2, 3]])
def test_an_init_that_keeps_a_setting_for_the_step_is_refused(scales):
    class Trainer:
        def init(self, scale):
            self.scale = scale
            return jnp.ones(()) * float(scale)

        def step(self, x):
            return x + self.scale, {"loss": x}

    trainer = Trainer()
    with pytest.raises(gt.InputError, match=r"keeps on self.* must be pure"):
        planned(gt.Program(trainer.init, trainer.step), {"scale": scales})


def test_a_cache_that_holds_a_traced_array_is_named():
    positions = functools.cache(lambda base: jnp.sin(jnp.arange(3) / base))

    class Model(nn.Module):
        base: float

        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(x) + positions(self.base)

    with pytest.raises(gt.InputError, match="kept between calls, as in a global or a cache"):
        planned(task(model=Model), {"base": [1.0, 2.0, 3.0]})


def test_configs_never_get_draws_of_their_own_from_a_global_generator():
    random = np.random.default_rng(0)

    def function(scale):
        return {"loss": scale * jnp.asarray(random.normal())}

    with pytest.raises(gt.InputError, match="must be pure"):
        planned(function, {"scale": [1.0, 2.0]})
    assert len(planned(function, {"scale": 1.0}).members) == 1  # which is traced once


@pytest.mark.parametrize("layout", ["auto", "vmap", pytest.param("pmap", marks=pytest.mark.cpu)])
def test_callbacks_run_as_often_as_they_would_alone(layout):
    calls = collections.Counter()

    def note(kind):
        return lambda rate: calls.update([(kind, float(rate))])

    def function(rate):
        def turn(carry):
            jax.debug.callback(note("loop"), rate)
            return carry + 0.25

        jax.lax.while_loop(lambda carry: carry < rate, turn, 0.0)
        jax.lax.cond(rate > 0.3, lambda: jax.debug.callback(note("branch"), rate), lambda: None)
        io_callback(note("io"), None, rate)
        jax.debug.callback(lambda: note("closure")(rate))
        return {"loss": jnp.ones(()) * rate}

    rates = [0.25, 0.5, 0.75]
    for rate in rates:
        jax.jit(lambda rate=rate: function(rate))()
    jax.effects_barrier()
    expected = calls.copy()
    calls.clear()
    placement = {"layout": layout} | ({"devices": 2} if layout == "pmap" else {})
    results = gt.run(function, {"rate": rates}, **QUICK, **placement)
    assert calls == expected and results.view.info["groups"] == 1


def test_a_member_that_has_diverged_prints_no_more(capsys):
    def step(x, rate):
        jax.debug.print("rate {}", rate)
        return x * rate / rate

    program = gt.Program(lambda: jnp.ones(()), step, lambda x: {"loss": x})
    gt.run(program, {"rate": [0.0, 1.0, 2.0]}, steps=4, eval_every=1, layout="vmap", **QUICK)
    lines = collections.Counter(capsys.readouterr().out.splitlines())
    assert lines == {"rate 0.0": 1, "rate 1.0": 4, "rate 2.0": 4}


def ignoring(key, **overrides):
    return {"loss": jax.random.normal(key) * ({"LR": 0.05} | overrides)["LR"]}


@pytest.mark.parametrize(
    ("own", "grid"),
    [
        (ignoring, {"lr": [0.1, 0.2], "LR": [0.1, 0.2]}),
        (ignoring, {"lr": [1, 2], "seed": [0, 1]}),
        (ignoring, {"lr": [0.1, 0.2], "name": "a"}),
        (task(optimizer=lambda lr: optax.sgd(0.1)), {"lr": [0.1, 0.2]}),
        (task(model=lambda act: nn.Dense(3)), {"act": [nn.relu, nn.tanh]}),
        (task(data=lambda noise: (TRAIN, VAL)), {"noise": [0.0, 0.5]}),
        (task(model=lambda kind, width: nn.Dense(width)), {"kind": ["a", "b"], "width": [3, 4]}),
    ],
)
def test_an_axis_that_changes_nothing_is_refused_unless_it_is_a_label(own, grid):
    axis = next(iter(grid))
    with pytest.raises(gt.InputError, match=f"^{axis} changes nothing: it reaches the"):
        planned(own, grid)
    assert planned(own, grid, compare=axis).members


def test_an_idle_axis_is_found_among_sampled_ones():
    def function(depth, gain):
        return {"loss": jnp.ones(()) * float(gain)}

    grid = gt.Grid(gain=gt.interval(0, 1), depth=gt.interval(1, 99, integer=True))
    with pytest.raises(gt.InputError, match=r"^depth changes nothing"):
        planned(function, grid, samples=4)


@pytest.mark.parametrize(
    ("own", "grid"),
    [
        (lambda a, b: {"loss": jnp.ones(()) * (a if b == 3 else b)}, {"a": [1, 2], "b": [1, 2, 3]}),
        (lambda a: {"loss": jnp.ones(()) * (a == 2)}, {"a": [1, 2, 3]}),
        (task(data=lambda a: ((TRAIN[0] + a, TRAIN[1]), VAL)), {"a": [0.0, 0.5]}),
        (task(metrics={"m": gt.on_host(lambda logits, labels, a: a)}), {"a": [1, 2]}),
    ],
)
def test_an_axis_that_changes_anything_for_any_member_stays(own, grid):
    assert len(planned(own, grid).members) == len([*gt.Grid(grid)])


LOADER = [next(batches(TRAIN, 0, 8))]
BUILT = nnx.Linear(4, 3, rngs=nnx.Rngs(0))


def carrying(uses_key):
    def step(state):
        key, own = jax.random.split(state[0])
        return key, state[1] + (jax.random.normal(own) if uses_key else 1)

    return gt.Program(lambda key: (key, jnp.ones(())), step, lambda state: {"loss": state[1]})


@pytest.mark.parametrize(
    ("own", "keys", "are_identical"),
    [
        (task(model=BUILT, train=LOADER), {}, True),
        (task(model=BUILT), {"batch_size": "full"}, True),
        (carrying(uses_key=False), {}, True),
        (lambda key: {"loss": jnp.ones(())}, {}, True),
        (task(model=BUILT), {"batch_size": 8}, False),
        (task(model=BUILT), {"batch_size": 8, "batch_order": "sampled"}, False),
        (task(model=nn.Dense(3), train=LOADER), {}, False),
        (carrying(uses_key=True), {}, False),
        (ignoring, {}, False),
    ],
)
def test_a_run_records_whether_its_seeds_change_anything(own, keys, are_identical):
    info = planned(own, {"seed": [0, 1]}, **keys).info
    assert len(info["identical_seeds"]) == are_identical
    assert any("copies of one run" in each for each in info["caveats"]) == are_identical
