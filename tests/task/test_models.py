"""Each kind of model against its own framework's plain loop."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import (
    TRAIN,
    VAL,
    X,
    Y,
    assert_close,
    batches,
    cross_entropy,
    final_params,
    fixed,
    planned,
    quick_jit,
    run,
    task,
)
from flax import nnx

import gridtrain as gt


def linen_loop(module, data, seed, steps, call, loss=cross_entropy):
    """SGD at 0.1 on batches of 8. `call` gives the module's arguments in training."""
    key = jax.random.key(seed)
    zeros = jax.tree.map(lambda leaf: np.zeros_like(leaf[:2]), data[0])
    init = quick_jit(lambda: module.init({"params": key, "dropout": key}, *call(zeros)))
    state = dict(init())
    params = state.pop("params")

    @quick_jit
    def update(params, state, step, x, y):
        def objective(params):
            rngs = {"dropout": jax.random.fold_in(key, step)}
            variables = {"params": params, **state}
            outputs, new = module.apply(variables, *call(x), rngs=rngs, mutable=[*state])
            return loss(outputs, y).mean(), new

        grads, state = jax.grad(objective, has_aux=True)(params)
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), state

    for step, (x, y) in enumerate(itertools.islice(batches(data, seed, 8), steps)):
        params, state = update(params, state, step, x, y)
    return params, state


class Regularised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(5)(x))
        self.sow("intermediates", "hidden", x)
        return nn.Dense(3)(nn.Dropout(0.3, deterministic=not train)(nn.relu(x)))


@pytest.mark.core
@pytest.mark.parity
def test_linen_with_batch_norm_and_dropout():
    grid = gt.Grid(lr=[0.01, 0.1], seed=[0, 3])
    results = gt.run(task(model=Regularised), grid, steps=7, batch_size=8, quiet=True)
    row = results.members.query("lr == 0.1 and seed == 3").iloc[0]
    params, state = linen_loop(Regularised(), TRAIN, 3, 7, lambda x: (x, True))
    member = results.load(row)
    assert_close((member.params, member.state), (params, state))
    logits = jax.jit(lambda: Regularised().apply({"params": params, **state}, VAL[0], False))()
    assert_close(member.predict(VAL[0]), logits)
    assert row.val_loss == pytest.approx(float(cross_entropy(logits, VAL[1]).mean()), rel=1e-5)
    assert row.val_accuracy == pytest.approx(float(np.mean(logits.argmax(1) == VAL[1])))


def modes(model):
    """The flag that the model found in a step, and in an evaluation.

    Its output is `(1 + flag) * w`. With that as the loss, a step takes `w` from 0 to `-(1 + flag)`.
    """
    results = run(task(model=model, loss=lambda outputs, targets: outputs[:, 0]), lr=1.0)
    (weight,) = jax.tree.leaves(final_params(results))
    return -weight.item() - 1, results.members.val_loss[0] / weight.item() - 1


class Weight(nn.Module):
    @nn.compact
    def __call__(self, x):
        return self.param("w", nn.initializers.zeros, ()) * jnp.ones((len(x), 3))


FLAGS = dict.fromkeys(["train", "training", "is_training", "is_train"], True)
FLAGS |= dict.fromkeys(["deterministic", "use_running_average", "inference", "eval"], False)
FORMS = {
    "field": """
class model(nn.Module):
    FLAG: bool = False
    @nn.compact
    def __call__(self, x):
        return (1 + self.FLAG) * Weight()(x)
""",
    "merged": """
class model(nn.Module):
    FLAG: bool | None = None
    @nn.compact
    def __call__(self, x, FLAG=None):
        return (1 + nn.merge_param("FLAG", self.FLAG, FLAG)) * Weight()(x)
""",
    "factory": """
def model(FLAG=False):
    return nn.Sequential([Weight(), lambda x: (1 + FLAG) * x])
""",
    "nnx attribute": """
class model(nnx.Module):
    def __init__(self, rngs):
        self.FLAG, self.w = False, nnx.Param(jnp.zeros(()))
    def __call__(self, x):
        return (1 + self.FLAG) * self.w[...] * jnp.ones((len(x), 3))
""",
    "nnx argument": """
class model(nnx.Module):
    def __init__(self, rngs):
        self.w = nnx.Param(jnp.zeros(()))
    def __call__(self, x, FLAG):
        return (1 + FLAG) * self.w[...] * jnp.ones((len(x), 3))
""",
}
SPELLINGS = [(form, "training") for form in FORMS if form != "field"]
SPELLINGS += [(form, "deterministic") for form in ("field", "merged", "nnx attribute")]


def test_every_name_of_a_train_flag():
    def as_number(flags):
        return sum(flag * 2**place for place, flag in enumerate(flags))

    class Flagged(nn.Module):
        @nn.compact
        def __call__(
            self, x, *, train, training, is_training, is_train,
            deterministic, use_running_average, inference, eval,
        ):  # fmt: skip
            flags = [train, training, is_training, is_train]
            flags += [deterministic, use_running_average, inference, eval]
            return (1 + as_number(flags)) * Weight()(x)

    expected = as_number(FLAGS.values()), as_number(not flag for flag in FLAGS.values())
    assert modes(Flagged) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("form", "flag"), SPELLINGS)
def test_train_flag(form, flag):
    names = {"nn": nn, "nnx": nnx, "jnp": jnp, "Weight": Weight, "__name__": __name__}
    exec(FORMS[form].replace("FLAG", flag), names)
    assert modes(names["model"]) == pytest.approx((FLAGS[flag] + 0, 1 - FLAGS[flag]), abs=1e-5)


A, B = X[:, :1], X[:, :2]


@pytest.mark.parametrize(
    ("method", "inputs", "widths"),
    [
        (lambda self, a, b: self.got(a, b), (A, B), (1, 2)),
        (lambda self, a, mask=None, train=False: self.got(a, mask), (A, B), (1, 2)),
        (lambda self, a, train, b: self.got(a, b), (A, B), (1, 2)),
        (lambda self, pair, scale=1.0: self.got(pair), (A, B), ((1, 2),)),
        (lambda self, *args, **kwargs: self.got(*args), (A, B), ((1, 2),)),
        (lambda self, b, a: self.got(a, b), {"b": B, "a": A}, (1, 2)),
        (lambda self, batch: self.got(batch), {"a": A}, ({"a": 1},)),
    ],
)
def test_inputs_are_spread_where_there_is_an_argument_for_each(method, inputs, widths):
    seen = []

    class Receiver(nn.Module):
        __call__ = method

        @nn.compact
        def got(self, *arguments):
            seen.append(jax.tree.map(lambda leaf: leaf.shape[1], arguments))
            return Weight()(jax.tree.leaves(arguments)[0])

    planned(task(model=Receiver, loss=lambda out, _: out[:, 0], train=(inputs, Y), val=None))
    assert seen and all(each == widths for each in seen)


class Cell(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        return nn.tanh(nn.Dense(3, kernel_init=fixed)(jnp.concatenate([carry, x], -1))), None


class Lifted(nn.Module):
    """Dict inputs, several outputs, a scan and a vmap."""

    @nn.compact
    def __call__(self, sequence, extra):
        scan = nn.scan(Cell, variable_broadcast="params", split_rngs={"params": False}, in_axes=1)
        carry, _ = scan()(extra, sequence)
        axes = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
        heads = nn.vmap(nn.Dense, in_axes=None, axis_size=2, **axes)(3)(carry)
        return {"kind": heads.mean(0), "size": carry.sum(-1)}


@pytest.mark.core
@pytest.mark.parity
def test_linen_with_several_inputs_and_outputs_and_lifted_transforms():
    def loss(outputs, targets):
        squares = (outputs["size"] - targets["size"]) ** 2
        return cross_entropy(outputs["kind"], targets["kind"]) + squares

    data = ({"sequence": X.reshape(-1, 2, 2), "extra": X[:, :3]}, {"kind": Y, "size": X[:, 3]})
    own = task(model=Lifted, loss=loss, train=data, val=None)
    results = gt.run(own, gt.Grid(lr=[0.1, 0.2], seed=1), steps=4, batch_size=8, quiet=True)
    params, _ = linen_loop(Lifted(), data, 1, 4, lambda x: (x["sequence"], x["extra"]), loss)
    member = results.load(results.members.iloc[0])
    assert_close(member.params, params)
    assert_close(member.predict(data[0]), jax.jit(Lifted().apply)({"params": params}, **data[0]))


class Stateful(nnx.Module):
    def __init__(self, gain=1.0, *, rngs):
        self.layers = nnx.List([nnx.Linear(4, 5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)])
        self.norm = nnx.BatchNorm(5, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.gain = gain

    def __call__(self, x):
        return self.gain * self.layers[1](self.dropout(nnx.relu(self.norm(self.layers[0](x)))))


@pytest.mark.core
@pytest.mark.parity
def test_nnx_with_batch_norm_dropout_and_a_traced_attribute():
    grid = gt.Grid(gain=[0.5, 2.0], seed=[0, 3], lr=0.1)
    results = gt.run(task(model=Stateful), grid, steps=7, batch_size=8, quiet=True)
    assert results.view.info["groups"] == 1

    model = Stateful(2.0, rngs=nnx.Rngs(3))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer, x, y):
        optimizer.update(model, nnx.grad(lambda model: cross_entropy(model(x), y).mean())(model))

    for x, y in itertools.islice(batches(TRAIN, 3, 8), 7):
        update(model, optimizer, x, y)
    model.eval()
    logits = nnx.jit(lambda model: model(VAL[0]))(model)
    row = results.members.iloc[-1]
    assert_close(results.load(row).params, nnx.state(model, nnx.Param))
    assert_close(results.load(row).predict(VAL[0]), logits)
    assert row.val_loss == pytest.approx(float(cross_entropy(logits, VAL[1]).mean()), rel=1e-5)


@pytest.mark.parity
def test_a_built_nnx_module_is_every_seeds_start_and_is_left_unchanged():
    model = Stateful(rngs=nnx.Rngs(9))
    before = jax.device_get(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    still, _, one, other = final_params(run(task(model=model), lr=[0, 0.1], seed=[0, 1]))
    assert_close(still, before, 0)
    assert_close(nnx.state(model, nnx.Param), before, 0)
    assert not np.allclose(*(each["norm"]["bias"] for each in (one, other)))


@pytest.mark.slow
def test_keras_matches_its_own_training():
    keras = pytest.importorskip("keras")

    def model(rate):
        layers, penalty = keras.layers, keras.regularizers.L2(0.01)
        first = layers.Dense(5, "relu", kernel_regularizer=penalty)
        rest = [layers.BatchNormalization(momentum=0.5), layers.Dropout(rate), layers.Dense(3)]
        return keras.Sequential([keras.Input((4,)), first, *rest])

    grid = gt.Grid(seed=[0, 3], rate=[0.3, 0.5], lr=0.1)
    results = gt.run(task(model=model), grid, steps=7, batch_size=8, quiet=True)

    keras.utils.set_random_seed(3)
    plain = model(0.3)
    plain.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    for x, y in itertools.islice(batches(TRAIN, 3, 8), 7):
        plain.train_on_batch(x, y)
    member = results.load(results.members.query("seed == 3 and rate == 0.3").iloc[0])
    assert_close(member.params, [np.asarray(v) for v in plain.trainable_variables])
    assert_close(member.predict(VAL[0]), plain.predict(VAL[0], verbose=0))
    assert "rate" in results.view.info["traced"]
