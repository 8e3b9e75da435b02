"""Any training loop, against the same loop run by hand."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import (
    TRAIN,
    VAL,
    Net,
    assert_close,
    batches,
    cross_entropy,
    dry_run,
    net_loss,
    net_params,
)
from flax import nnx, struct
from flax.training.train_state import TrainState
from jax.sharding import PartitionSpec as P

import gridtrain as gt


@struct.dataclass
class Walker:
    position: jax.Array
    key: jax.Array
    count: int
    name: str = struct.field(pytree_node=False, default="walker")


def init(key, size):
    return Walker(jax.random.uniform(key, (size,)), key, 0)


def step(state, key, step, data, pull, epochs):
    position = state.position
    for _ in range(epochs):
        position += jnp.sqrt(pull) * (data[step % 2] - position)
    noise = 0.1 * jax.random.uniform(key, position.shape)
    return state.replace(position=position + noise, count=state.count + 1)


def evaluate(state, data):
    return {"loss": jnp.mean((state.position - data.mean()) ** 2), "count": state.count}


@pytest.mark.core
@pytest.mark.parity
def test_a_struct_state_with_data_and_keys():
    data = np.float32([1, 3])
    grid = gt.Grid(pull=[-1.0, 0.1, 0.2], epochs=[1, 2], seed=4, size=3)
    results = gt.run(gt.Program(init, step, evaluate, data), grid, steps=5, quiet=True)
    assert results.view.info["groups"] == 2
    assert list(results.members.status) == ["diverged"] * 2 + ["done"] * 4
    root = jax.random.fold_in(jax.random.key(4), 2**32 - 1)
    for row in results.members[2:].itertuples():
        state = init(jax.random.key(4), 3)
        for index in range(5):
            state = step(state, jax.random.fold_in(root, index), index, data, row.pull, row.epochs)
        assert_close(row.loss, evaluate(state, data)["loss"])
    loaded = results.load(row).state
    assert (type(loaded), loaded.count, loaded.key) == (Walker, 5, state.key)
    assert_close(loaded.position, state.position)


def create_state(lr, weight_decay):
    tx = optax.adamw(lr, weight_decay=weight_decay)
    return TrainState.create(apply_fn=Net().apply, params=net_params(), tx=tx)


@jax.jit
def train_step(state, batch):
    loss, grads = jax.value_and_grad(net_loss)(state.params, batch["x"], batch["label"])
    return state.apply_gradients(grads=grads), {"loss": loss}


def eval_step(state, x, label):
    right = state.apply_fn({"params": state.params}, x).argmax(-1) == label
    return {"loss": net_loss(state.params, x, label), "right": right, "val_sum": right.sum()}


def cut(split, size):
    return [
        {"x": split[0][at : at + size], "label": split[1][at : at + size]}
        for at in range(0, len(split[1]), size)
    ]


@pytest.mark.core
@pytest.mark.parity
def test_a_train_state_with_its_own_step_and_loaders():
    loader, val = cut(TRAIN, 20), cut(VAL, 8)
    program = gt.Program(create_state, train_step, eval_step, train=loader, val=val)
    grid, keys = gt.Grid(lr=[0.1, 0.3], weight_decay=[0.0, 0.5]), {"out": "run", "quiet": True}
    for epochs in (1, 2):
        results = gt.run(program, grid, epochs=epochs, eval_every=2, report=False, **keys)
    info = results.view.info
    assert (info["groups"], info["member_steps"], info["caveats"]) == (1, 8, [])
    for row in results.members.itertuples():
        state, losses = create_state(row.lr, row.weight_decay), []
        for batch in loader * 2:
            state, metrics = train_step(state, batch)
            losses.append(metrics["loss"])
        history = results.history[results.history.member == row.member]
        assert_close(history.train_loss.to_numpy(), np.reshape(losses, (2, 2)).mean(1))
        whole = eval_step(state, *VAL)
        expected = [whole["loss"], whole["right"].mean(), whole["right"].sum()]
        assert_close([row.val_loss, row.val_right, row.val_sum], expected)
    loaded = gt.open("run", task=program).load(row).state
    assert_close(train_step(loaded, loader[0]), train_step(state, loader[0]))
    with pytest.raises(gt.InputError, match="on other data"):
        gt.run(dataclasses.replace(program, val=val[1:]), grid, epochs=2, **keys)


ROWS = np.arange(10, dtype=np.float32)


def drawn(key, batch_size):
    return jax.random.randint(key, (batch_size,), 3, 4).astype(float)


def passes(batch_size):
    yield from np.split(ROWS, range(batch_size, 10, batch_size))


@pytest.mark.parametrize(
    ("split", "trained", "mean"),
    [
        (ROWS, [*itertools.islice(batches(ROWS, 5, 4), 4)], 4.5),
        (drawn, [np.full(4, 3)] * 4, 3),
        (passes, [*passes(4), ROWS[:4]], 4.5),
    ],
    ids=["arrays", "sampler", "generator"],
)
def test_every_form_of_data(split, trained, mean):
    def step(total, rng, rows, data):
        return 2 * total + rows.sum() * data, {"noise": {"size": jax.random.uniform(rng)}}

    def evaluate(total, rows):
        return {"error": gt.weighted(rows, 1), "total": total, "largest": rows.max()}

    splits = dict.fromkeys(("train", "val", "test"), split)
    program = gt.Program(lambda: 0, step, evaluate, data=np.float32(2), **splits)
    results = gt.run(program, {"seed": 5}, steps=4, eval_every=4, batch_size=4, quiet=True)
    (row,), root = (
        results.members.to_dict("records"),
        jax.random.fold_in(jax.random.key(5), 2**32 - 1),
    )
    total = sum(2 ** (4 - index) * batch.sum() for index, batch in enumerate(trained))
    noise = np.mean([jax.random.uniform(jax.random.fold_in(root, index)) for index in range(4)])
    found = [row[name] for name in ("val_total", "val_error", "test_error", "train_noise/size")]
    assert_close(found, [total, mean, mean, noise])
    assert results.view.info["options"]["rank_by"] == "val_error"
    assert ("val_largest: this is a mean over" in str(results.verdict)) == (split is passes)


def test_only_an_argument_named_like_a_key_gets_the_random_key():
    def forgetful(noise, lr):
        return {"loss": lr + noise}

    with pytest.raises(gt.InputError, match="If it is the random key, name it key or rng"):
        gt.run(forgetful, {"lr": 0.5})

    def keyed(lr, dropout_rng):
        return {"loss": lr + jax.random.normal(dropout_rng)}

    first, second = gt.run(keyed, {"lr": 0.5, "seed": [0, 1]}, quiet=True).members.loss
    assert first != second


def test_a_pair_as_the_state_and_step_metrics_with_no_evaluate():
    def step(state, lr):
        return state[0] - lr, {"loss": state[1]["loss"] + 1}

    def first():
        return 1.0, {"loss": 0.0}

    def evaluate(state):
        return {"loss": state[0] + state[1]["loss"]}

    with pytest.raises(gt.InputError, match=r"return state, \{\}"):
        gt.run(gt.Program(first, step, evaluate), {"lr": 0.5}, steps=2)
    paired = gt.Program(first, lambda state, lr: (step(state, lr), {}), evaluate)
    assert gt.run(paired, {"lr": 0.5}, steps=2, quiet=True).members.loss[0] == 2
    reporting = gt.Program(first, lambda state, lr: (step(state, lr), {"loss": state[0]}))
    results = gt.run(reporting, {"lr": 0.5}, steps=4, eval_every=2, quiet=True)
    assert results.history.loss.tolist() == [0.75, -0.25]


def test_weak_types_are_as_under_scan():
    def first():
        return {
            "return": 0,
            "half": jnp.ones(2, jnp.bfloat16),
            "gain": jnp.full(2, 2.0),
            "no": None,
        }

    def step(state):
        return state | {"return": state["return"] + 1.5, "half": state["half"] * state["gain"]}

    results = gt.run(
        gt.Program(first, step, lambda s: {"return": s["return"]}), steps=3, quiet=True
    )
    loaded = results.load(results.best).state
    expected, _ = jax.lax.scan(lambda state, _: (step(state), None), first(), length=3)
    assert jax.tree.map(lambda x: (x.dtype, x.tolist()), loaded) == jax.tree.map(
        lambda x: (x.dtype, x.tolist()), expected
    )


def equinox_parts():
    eqx = pytest.importorskip("equinox")

    def init(key, lr):
        model = eqx.nn.Sequential([eqx.nn.MLP(4, 3, 5, 1, key=key), eqx.nn.Dropout(0.5)])
        return model, optax.adam(lr).init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(state, x, y, key, lr):
        def loss(model):
            return cross_entropy(jax.vmap(lambda row: model(row, key=key))(x), y).mean()

        value, grads = eqx.filter_value_and_grad(loss)(state[0])
        updates, moments = optax.adam(lr).update(grads, state[1])
        return (eqx.apply_updates(state[0], updates), moments), {"loss": value}

    return init, step, lambda state: eqx.nn.inference_mode(state[0])(TRAIN[0][0])


def nnx_parts():
    def init(key, lr):
        model = nnx.Linear(4, 3, rngs=nnx.Rngs(key))
        return model, nnx.Optimizer(model, optax.adam(lr), wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer, x, y):
        value, grads = nnx.value_and_grad(lambda model: cross_entropy(model(x), y).mean())(model)
        optimizer.update(model, grads)
        return value

    def step(state, x, y, key, lr):
        return state, {"loss": update(*state, x, y)}

    return init, step, lambda state: state[0](TRAIN[0][0])


@pytest.mark.slow
@pytest.mark.parity
@pytest.mark.parametrize("parts", [equinox_parts, nnx_parts])
def test_modules_as_the_state(parts):
    init, step, predict = parts()
    program = gt.Program(init, step, train=TRAIN)
    results = gt.run(program, {"lr": [0.01, 0.1]}, steps=3, batch_size="full", quiet=True)
    assert results.view.info["groups"] == 1
    state, root = init(jax.random.key(0), 0.1), jax.random.fold_in(jax.random.key(0), 2**32 - 1)
    for index in range(3):
        state, metrics = step(state, *TRAIN, jax.random.fold_in(root, index), 0.1)
    assert_close(results.members.train_loss[1], metrics["loss"])
    assert_close(predict(results.load(results.members.member[1]).state), predict(state))


@pytest.mark.cpu
@pytest.mark.parametrize(("devices", "size"), [(8, 2), (1, 1)])
def test_sharding_constraints_name_our_mesh(devices, size):
    def constrained(w):
        return jax.lax.with_sharding_constraint(w, P("data", "model"))

    def init(lr):
        params = {"w": constrained(jnp.ones((4, 4)))}
        return TrainState.create(apply_fn=None, params=params, tx=optax.sgd(lr))

    program = gt.Program(
        init,
        lambda state: state.apply_gradients(grads={"w": constrained(state.params["w"])}),
        lambda state, data: {"loss": constrained(state.params["w"] * data).sum()},
        data=np.ones(4),
    )
    place = {"devices": devices, "mesh": {"data": size, "model": size}}
    results = gt.run(program, {"lr": [0.5, 0.25]}, steps=2, quiet=True, **place)
    assert results.members.loss.tolist() == [4, 9]
    assert results.load(results.best).state.params["w"].sum() == 4


@pytest.mark.parametrize(
    ("step", "evaluate", "data", "message"),
    [
        (lambda s: s, None, {"train": TRAIN}, "no argument left for a batch"),
        (lambda s, batch: s, None, {"train": TRAIN, "val": VAL}, "val, and nothing to read it"),
        (lambda s: s, lambda s, b: {}, {"val": VAL}, "val and no train"),
        (lambda s, x, y, gamma: s, None, {"train": TRAIN}, "x, y, gamma left for a batch"),
        (lambda s, batch, gamma: s, None, {"train": TRAIN}, "needs the argument 'gamma'"),
        (lambda s, b: (s, {"loss": s}), lambda s, b: {"loss": s}, {"train": TRAIN}, "val="),
        (lambda s, b: s, lambda s, b: s, {"train": TRAIN}, "must return a dict"),
    ],
)
def test_mistakes_with_data(step, evaluate, data, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(gt.Program(lambda key: 1.0, step, evaluate, **data))


@pytest.mark.parametrize(
    ("step", "evaluate", "axes", "message"),
    [
        (lambda s: (s, s, s), lambda s: {"loss": s}, {}, "must return a state like the one"),
        (lambda s: s[None], lambda s: {"loss": s}, {}, r"float32\[\] and became float32\[1\]"),
        (lambda s: s, lambda s: s, {}, "must return a dict of scalars"),
        (lambda s: s, None, {}, "reports nothing"),
        (lambda s: s, 3, {}, "evaluate is a int"),
        (lambda s: (s, {"loss": s}), lambda s: {"loss": s}, {}, "both report loss"),
        (lambda s, key, gamma: s, lambda s: {"loss": s}, {}, "needs the argument 'gamma'"),
        (lambda s: s, lambda s: {"loss": s}, {"lr": [0.1, 0.2]}, "lr has no effect"),
        (lambda s: s, lambda s: {"loss": s}, {"epochs": 2}, "epochs has no effect"),
        (lambda s: s.nope, lambda s: {"loss": s}, {}, r"at .*test_program.py:\d+: .*s.nope"),
    ],
)
def test_mistakes(step, evaluate, axes, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(gt.Program(lambda key: 1.0, step, evaluate), **axes)
