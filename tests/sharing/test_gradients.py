"""A `Task`'s variants share the work of tracing, and never each other's numbers."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from by_hand import QUICK, TRAIN, VAL, assert_close, cross_entropy, fixed, planned, task
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import gridtrain as gt

GAINS, STEPS = [0.5, 1.0, 2.0], 3


def only_backward(gain, x):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, grad: (gain * grad,))
    return function(x)


def only_in_a_tangent(gain, x):
    function = jax.custom_jvp(jnp.tanh)
    function.defjvps(lambda tangent, result, x: gain * tangent)
    return function(x)


def only_beside_a_zero(gain, x):
    function = jax.custom_jvp(jnp.add)

    def rule(primals, tangents):
        is_zero = isinstance(tangents[1], jax.custom_derivatives.SymbolicZero)
        return function(*primals), gain * tangents[0] if is_zero else sum(tangents)

    function.defjvp(rule, symbolic_zeros=True)
    return function(x, jnp.ones_like(x))


def over_a_tracer(gain, x):
    """`jax.grad` takes this, and `jax.grad` of its `jax.jit` does not."""
    signs = jnp.sign(jax.lax.stop_gradient(x))
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, grad: (gain * signs * grad,))
    return function(x)


@jax.custom_vjp
def halved_backward(x, times):
    """`2 ** -times` is 0 if `times` is a traced integer."""
    return x


halved_backward.defvjp(lambda x, times: (x, times), lambda times, grad: (grad * 2**-times, None))


@jax.custom_jvp
def scaled_if_plain(x, factor):
    return x


@scaled_if_plain.defjvp
def _(primals, tangents):
    x, factor = primals
    return x, tangents[0] * (factor if isinstance(factor, float) else 1.0)


def with_a_key(gain, x):
    with jax.ensure_compile_time_eval():
        key = jax.random.key(int(2 * gain))
    return x * jax.random.normal(key, x.shape[1:])


LAYERS = {
    "a rule's integer": lambda gain, x: gain * halved_backward(x, 1),
    "a rule's float": lambda gain, x: scaled_if_plain(x, gain),
    "key": with_a_key,
    "plain": lambda gain, x: nn.relu(x * gain),
    "backward": only_backward,
    "closure": over_a_tracer,
    "tangent": only_in_a_tangent,
    "zero": only_beside_a_zero,
    "jit": lambda gain, x: jax.jit(lambda x: only_backward(gain, x))(x),
    "scan": lambda gain, x: jax.lax.scan(lambda x, _: (jnp.sin(gain * x), None), x, length=2)[0],
    "checkpoint": lambda gain, x: jax.checkpoint(lambda x: jnp.sin(gain * x))(x),
    "large batches": lambda gain, x: x * (1 + gain if len(x) > 2 else 1.0),
}


def model_with(layer):
    class Model(nn.Module):
        gain: float

        @nn.compact
        def __call__(self, x):
            x = layer(float(self.gain), nn.Dense(5, kernel_init=fixed)(x))
            return nn.Dense(3, kernel_init=fixed)(x)

    return Model


def by_hand(model, score=cross_entropy):
    def loss(params, x, y):
        return score(model.apply(params, x), y).mean()

    def step(params, _):
        return optax.tree.add_scale(params, -0.5, jax.grad(loss)(params, *TRAIN)), None

    def train():
        first = model.init(jax.random.key(0), TRAIN[0])
        return loss(jax.lax.scan(step, first, length=STEPS)[0], *VAL)

    return float(jax.jit(train)())


def swept(own, grid, **keys):
    results = gt.run(own, grid, lr=0.5, batch_size="full", steps=STEPS, **QUICK, **keys)
    assert results.view.info["groups"] == 1
    return results.members.val_loss.tolist()


@pytest.mark.parametrize(
    "layer",
    [
        pytest.param(name, marks=pytest.mark.core if name == "backward" else pytest.mark.slow)
        for name in LAYERS
    ],
)
def test_each_member_has_the_gradient_of_its_own_value(layer):
    model = model_with(LAYERS[layer])
    expected = [by_hand(model(gain)) for gain in GAINS]
    assert len(set(expected)) == len(GAINS)
    assert_close(swept(task(model=model), {"gain": GAINS}), expected)


def convolved(layer):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = layer(nn.Conv(2, (3,), kernel_init=fixed)(x[..., None]))
            return nn.Dense(3, kernel_init=fixed)(x.reshape(len(x), -1))

    return Model


@pytest.mark.slow
def test_a_rule_gets_its_plain_value_beside_a_convolution():
    model = convolved(lambda x: scaled_if_plain(x, 0.5))
    assert_close(swept(task(model=model), {"seed": [0]}), [by_hand(model())])


@pytest.mark.slow
def test_a_rule_that_only_computes_with_its_plain_value_keeps_the_rewrites(capsys):
    damped = jax.custom_vjp(lambda x, k: x)
    damped.defvjp(lambda x, k: (x, 1 / (1 + k)), lambda scale, grad: (grad * scale, None))

    def model(gain):
        return convolved(lambda x: damped(x * float(gain), 2.0))()

    assert_close(swept(task(model=model), {"gain": GAINS}), [by_hand(model(g)) for g in GAINS])
    assert "rewrites" not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_accumulation_takes_a_rule_only_if_a_tracer_leaves_it_as_it_is():
    def run(layer, **batches):
        keys = {"lr": 0.5, "steps": STEPS, **QUICK, **batches}
        return gt.run(task(model=model_with(layer)), {"gain": 0.5}, **keys).members.val_loss[0]

    def reversed_gradient(gain, x):
        return optax.scale_gradient(x, -gain)

    in_two = {"batch_size": 4, "accumulate": 2}
    for layer in (reversed_gradient, LAYERS["a rule's integer"]):
        assert_close(run(layer, **in_two), run(layer, batch_size=8))
    with pytest.raises(gt.InputError, match="accumulate=2: a custom derivative computes"):
        run(LAYERS["a rule's float"], **in_two)


@pytest.mark.slow
def test_primitives_of_one_name_are_not_one_program():
    def layer(gain, x):
        scale = Primitive("scale")
        scale.def_abstract_eval(lambda x: x)
        ad.deflinear(scale, lambda grad: [scale.bind(grad)])
        batching.defvectorized(scale)
        mlir.register_lowering(scale, mlir.lower_fun(lambda x: gain * x, multiple_results=False))
        return scale.bind(x) + gain

    model = model_with(layer)
    keys = {"lr": 0.5, "batch_size": "full", "steps": STEPS, **QUICK}
    found = gt.run(task(model=model), {"gain": GAINS}, **keys).members.val_loss.tolist()
    assert_close(found, [by_hand(model(gain)) for gain in GAINS])


@pytest.mark.slow
def test_a_loss_reads_its_own_members_config():
    def loss(logits, labels, cfg):
        return cross_entropy(logits * math.sqrt(cfg["gain"]), labels)

    model = model_with(LAYERS["plain"])(1.0)
    expected = [by_hand(model, lambda *pair, g=g: loss(*pair, {"gain": g})) for g in GAINS]
    own = task(model=lambda: model, loss=loss)
    assert_close(swept(own, {"gain": GAINS}, config={"gain": 1.0}), expected)


@pytest.mark.slow
def test_a_shared_gradient_still_shows_which_weights_it_does_not_reach():
    class Spare(nn.Module):
        gain: float

        @nn.compact
        def __call__(self, x):
            self.param("spare", nn.initializers.ones, 2)
            return nn.Dense(3)(x * float(self.gain) * self.param("used", nn.initializers.ones, 1))

    own = task(model=Spare, optimizer="adamw")
    results = gt.run(own, {"gain": GAINS}, lr=0.1, weight_decay=0.5, steps=2, out=False, quiet=True)
    assert results.view.info["groups"] == 1
    params = results.load(results.best).params
    assert params["spare"].tolist() == [1, 1] and params["used"] != 1


class TwoHeads(nn.Module):
    gain: float

    @nn.compact
    def __call__(self, x):
        main = nn.Dense(3, kernel_init=fixed)(x * float(self.gain))
        return {"main": main, "aux": nn.Dense(3, kernel_init=fixed)(jnp.tanh(x))}


@pytest.mark.parametrize("precision", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_a_dict_of_outputs_reaches_the_loss_in_the_models_order(precision):
    def loss(outputs, labels):
        assert type(outputs) is dict
        main, aux = outputs.values()
        return (cross_entropy(main, labels) + 0.1 * cross_entropy(aux, labels)).mean()

    found = swept(task(model=TwoHeads, loss=loss), {"gain": GAINS}, precision=precision)
    assert_close(found, [by_hand(TwoHeads(gain), loss) for gain in GAINS])


@pytest.mark.core
def test_one_more_value_costs_an_init_and_a_trace_in_each_mode():
    calls = []

    class Dropping(nn.Module):
        rate: float

        @nn.compact
        def __call__(self, x, train):
            calls.append("model")
            return nn.Dense(3)(nn.Dropout(self.rate)(nn.relu(nn.Dense(5)(x)), not train))

    def loss(logits, labels):
        calls.append("loss")
        return cross_entropy(logits, labels)

    def optimizer(lr):
        calls.append("optimizer")
        return optax.sgd(lr)

    def count(values):
        calls.clear()
        rates = [0.1 + each / 10 for each in range(values)]
        own = task(model=Dropping, loss=loss, optimizer=optimizer)
        planned(own, gt.Grid.zip(rate=rates, lr=rates))
        return len(calls)

    assert count(6) - count(5) == 3 + 2  # the optimizer's init and its update


@pytest.mark.core
def test_one_more_value_costs_no_gradient():
    def count(values):
        calls, probe = [], Primitive("probe")
        probe.def_abstract_eval(lambda x: x)
        ad.defjvp(probe, lambda tangent, x: calls.append(1) or tangent)
        model = model_with(lambda gain, x: probe.bind(x * gain))
        planned(task(model=model), {"gain": [1.5 + each for each in range(values)]})
        return len(calls)

    assert 0 < count(3) == count(4)
