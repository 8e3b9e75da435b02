"""A member trains the model that the user wrote, in each model library."""

import flax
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
    dry_run,
    fixed,
    net_loop,
    net_params,
    run,
    task,
)
from flax import nnx

import gridtrain as gt


class Level(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.ones_like(x) * self.param("level", nn.initializers.zeros, ())


def squares(outputs, targets):
    return (outputs - targets["value"]) ** 2


# One sequence has a single real position, worth 10. The other has nine, worth 0.
UNEVEN = {
    "value": np.float32([[10] + [0] * 8, [0] * 9]),
    "real": np.float32([[1] + [0] * 8, [1] * 9]),
}


@pytest.mark.core
@pytest.mark.parametrize(
    ("loss", "gradient"),
    [
        (lambda outputs, targets: gt.weighted(squares(outputs, targets), targets["real"]), -2),
        (lambda outputs, targets: squares(outputs, targets).sum(), -20),
    ],
)
def test_accumulated_batches_are_one_large_batch(loss, gradient):
    own = task(model=Level, loss=loss, train=(np.zeros((2, 9), "f"), UNEVEN), val=None)
    results = run(own, lr=0.1, batch_size=1, accumulate=2)
    assert_close(results.load(results.best).params["level"], -0.1 * gradient)


def test_a_loss_that_does_not_add_up_over_batches_is_refused():
    def masked(outputs, targets):
        return (squares(outputs, targets) * targets["real"]).sum() / targets["real"].sum()

    own = task(model=Level, loss=masked, train=(np.zeros((2, 9), "f"), UNEVEN), val=None)
    with pytest.raises(gt.InputError, match=r"accumulate=2: .* gt\.weighted\(values, weights\)"):
        dry_run(own, batch_size=1, accumulate=2)


class LinenBody(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(0.5, deterministic=not train)(nn.BatchNorm(not train, momentum=0.5)(x))


class LinenTuned(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        head = nn.Dense(3, use_bias=False, kernel_init=nn.initializers.zeros, name="head")
        return head(LinenBody(name="body")(x, train))


class NnxTuned(nnx.Module):
    def __init__(self, rngs):
        self.body = nnx.Sequential(nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        zeros = nnx.initializers.zeros_init()
        self.head = nnx.Linear(4, 3, use_bias=False, kernel_init=zeros, rngs=rngs)

    def __call__(self, x):
        return self.head(self.body(x))


def equinox_tuned():
    eqx = pytest.importorskip("equinox")

    class Body(eqx.Module):
        norm: eqx.nn.BatchNorm
        dropout: eqx.nn.Dropout

        def __call__(self, x, state, key):
            x, state = self.norm(x, state)
            return self.dropout(x, key=key), state

    class Tuned(eqx.Module):
        body: Body
        head: jax.Array

        def __init__(self):
            self.body = Body(eqx.nn.BatchNorm(4, "batch", mode="batch"), eqx.nn.Dropout(0.5))
            self.head = jnp.zeros((4, 3))

        def __call__(self, x, state, key):
            x, state = self.body(x, state, key)
            return x @ self.head, state

    return Tuned


@pytest.mark.slow
def test_a_keras_model_with_its_own_step_is_not_given_the_default_loss():
    keras = pytest.importorskip("keras")

    class Own(keras.Sequential):
        def train_step(self, state, data):
            raise AssertionError

    x = np.ones((4, 2), np.float32)
    task = gt.Task(model=lambda: Own([keras.layers.Dense(2)]), train=(x, x))
    with pytest.raises(gt.InputError, match="train_step"):
        gt.run(task, steps=1)


def keras_tuned():
    keras = pytest.importorskip("keras")
    layers = [keras.layers.BatchNormalization(epsilon=1e-5), keras.layers.Dropout(0.5)]
    head = keras.layers.Dense(3, use_bias=False, kernel_initializer="zeros", name="head")
    return keras.Sequential([keras.Input((4,)), keras.Sequential(layers, name="body"), head])


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(LinenTuned, marks=pytest.mark.core),
        pytest.param(NnxTuned, marks=pytest.mark.core),
        pytest.param(equinox_tuned, marks=pytest.mark.slow),
        pytest.param(keras_tuned, marks=pytest.mark.slow),
    ],
)
def test_a_frozen_layer_keeps_its_statistics_and_drops_nothing(model):
    """So the body is the identity throughout, and the head trains on the inputs themselves."""
    model = model() if model is equinox_tuned else model
    shifted = TRAIN[0] + 3, TRAIN[1]
    freeze = ["*_gamma", "*_beta"] if model is keras_tuned else "body"
    results = run(task(model=model, freeze=freeze, train=shifted), 2, lr=0.1, batch_size=8)
    head = np.zeros((4, 3), "f")
    for _, (x, y) in zip(range(2), batches(shifted, 0, 8), strict=False):
        head -= 0.1 * x.T @ (jax.nn.softmax(x @ head) - np.eye(3)[y]) / 8
    assert_close(results.load(results.best).predict(X), X @ head, 1e-4)


class Tied(nnx.Module):
    def __init__(self, rngs):
        self.embed, self.mix, self.out = (nnx.Linear(4, 4, rngs=rngs) for _ in range(3))
        self.out.kernel = self.embed.kernel
        self.unused = nnx.Param(jnp.ones(2))
        self.table = nnx.Param(jnp.ones(4))

    def __call__(self, x):
        return self.out(self.mix(self.embed(x + jax.lax.stop_gradient(self.table[...]))))


@pytest.mark.core
def test_a_tied_weight_is_frozen_by_any_name_and_decay_needs_a_gradient():
    start = Tied(nnx.Rngs(0))
    own = task(model=Tied, optimizer="adamw", weights=start, freeze="out")
    results = run(own, 2, lr=0.1, weight_decay=0.5)
    end = results.load(results.best).model
    for same in (lambda m: m.embed.kernel, lambda m: m.unused, lambda m: m.table):
        np.testing.assert_array_equal(same(end)[...], same(start)[...])
    assert (end.mix.kernel[...] != start.mix.kernel[...]).all()


def test_a_layer_that_weights_does_not_fill_is_not_frozen():
    own = task(weights={"Dense_1": net_params()["Dense_1"]}, freeze="Dense_0")
    with pytest.raises(gt.InputError, match="freeze covers Dense_0/bias and 1 more, which weights"):
        dry_run(own, lr=0.1)


class AsksWhatIsMutable(nn.Module):
    """It also has a variable that holds a tuple, and outputs with the rows on their second axis."""

    @nn.compact
    def __call__(self, x):
        ends = self.variable("stats", "ends", lambda: (jnp.zeros(4), jnp.zeros(4)))
        if self.is_mutable_collection("stats") and not self.is_initializing():
            ends.value = x.min(0), x.max(0)
        x = nn.Dense(3, kernel_init=fixed)(x - sum(ends.value) / 2)
        return jnp.stack([x, 2 * x])


@pytest.mark.core
def test_evaluation_is_a_plain_apply():
    def loss(outputs, labels):
        return cross_entropy(outputs.mean(0), labels)

    val = VAL[0] + 2, VAL[1]
    results = run(task(model=AsksWhatIsMutable, loss=loss, val=val), lr=0.0, batch_size=40)
    ends = TRAIN[0].min(0), TRAIN[0].max(0)
    trained = results.load(results.best)

    def plain(x):
        return AsksWhatIsMutable().apply({"params": trained.params, "stats": {"ends": ends}}, x)

    assert_close(results.members.val_loss[0], loss(plain(val[0]), val[1]).mean())
    many = np.tile(X, (20, 1))  # more than are predicted at once
    assert_close(trained.predict(many), plain(many))


def test_a_model_that_learns_from_the_rows_that_score_it_is_refused():
    class Always(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(nn.BatchNorm(use_running_average=False)(x))

    with pytest.raises(gt.InputError, match=r"updates .* in evaluation.* named train"):
        dry_run(task(model=Always), lr=0.1)


@pytest.mark.core
def test_a_programs_modules_are_evaluated_as_a_script_would():
    def init(key):
        return nnx.Dropout(0.5, rngs=nnx.Rngs(key)), nnx.metrics.Average(), nnx.metrics.Average()

    def step(state, batch):
        for meter in state[1:]:
            meter.update(values=np.float32(3))
        return state

    def evaluate(state, batch):
        dropout, shared, of_training = state
        shared.update(values=((dropout(batch) - batch) ** 2).mean())
        return {"loss": shared.compute(), "seen": of_training.compute()}

    x = np.ones((8, 1), "f")
    row = run(gt.Program(init, step, evaluate, train=x, val=x), 2, batch_size=4).members.iloc[0]
    assert (row.val_loss, row.val_seen) == (0, 3)


@pytest.mark.slow
def test_averaged_weights_have_the_statistics_of_their_own_activations():
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.Dense(3, kernel_init=fixed, name="dense")(x)
            return nn.BatchNorm(not train, momentum=0.0, name="norm")(x)

    x = TRAIN[0] + 5
    results = run(task(model=Normed, train=(x, TRAIN[1])), 5, lr=1.0, ema=[0, 0.9], batch_size=40)
    plain, averaged = (results.load(member) for member in results.members.member)
    hidden = x @ averaged.params["dense"]["kernel"] + averaged.params["dense"]["bias"]
    assert_close(averaged.state["batch_stats"]["norm"], [hidden.mean(0), hidden.var(0)], 1e-3)
    means = [each.state["batch_stats"]["norm"]["mean"] for each in (plain, averaged)]
    assert abs(means[0] - means[1]).max() > 0.1


def test_a_step_that_the_optimizer_skips_is_no_divergence():
    def loss(logits, targets):
        return cross_entropy(logits, targets["label"]) / targets["scale"]

    def careful(lr):
        return optax.apply_if_finite(optax.sgd(lr), 3)

    def batch(start, scale):
        rows = slice(start, start + 8)
        return X[rows], {"label": Y[rows], "scale": np.full(8, scale, "f")}

    train = [batch(0, 1), batch(8, 0), batch(16, 1)]
    own = task(loss=loss, optimizer=careful, train=train, val=[batch(24, 1)])
    results = run(own, 3, lr=0.1)
    assert results.members.status[0] == "done"
    expected = net_loop(optax.sgd(0.1), [(X[:8], Y[:8]), (X[16:24], Y[16:24])], 2)
    assert_close(results.load(results.best).params, expected)


@pytest.mark.slow
def test_a_weight_is_never_reported_as_the_last_loss_before_a_divergence():
    def careful(lr):
        return optax.apply_if_finite(optax.sgd(lr), 0)

    def loss(outputs, labels):
        return ((outputs - labels[:, None]) ** 2).mean(1)

    own = task(optimizer=careful, loss=loss)
    results = gt.run(own, {"lr": [0.01, 3.0]}, steps=40, eval_every=40, quiet=True)
    assert results.members.status.tolist() == ["done", "diverged"]
    assert results.history.member.tolist() == [results.members.member[0]]


@pytest.mark.core
def test_a_loss_that_an_nnx_layer_sows_is_trained_on(monkeypatch):
    class AuxLoss(nnx.Variable):
        pass

    class Sowing(nnx.Module):
        def __init__(self):
            self.level = nnx.Param(jnp.zeros(()))

        def __call__(self, x):
            self.sow(AuxLoss, "pull", (self.level[...] - 1) ** 2)
            return x[:, :3] - 1

    if hasattr(flax.config, "nnx_sow_capture_noop"):  # Flax's coming default
        monkeypatch.setitem(flax.config._values, "nnx_sow_capture_noop", True)
    results = run(task(model=Sowing), lr=0.25)
    assert_close(results.load(results.best).params["level"], 0.5)
