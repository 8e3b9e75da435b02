"""What a model says beside its outputs takes effect: losses, random streams and constraints."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import (
    TRAIN,
    VAL,
    assert_close,
    batches,
    cross_entropy,
    dry_run,
    final_params,
    fixed,
    lowered,
    planned,
    product_types,
    run,
    task,
)
from flax import nnx

import gridtrain as gt


class Sowing(nn.Module):
    weight: float

    @nn.compact
    def __call__(self, x):
        x = x @ self.param("w", fixed, (4, 3))
        self.sow("losses", "size", self.weight * jnp.mean(x**2))
        self.sow("losses", "sum", self.weight * x.mean(), reduce_fn=jnp.add, init_fn=lambda: 0.0)
        self.sow("intermediates", "z_loss", 100 * x.sum())
        self.sow("intermediates", "hidden", x)
        return x


class AuxLoss(nnx.Variable):
    pass


class SowingNnx(nnx.Module):
    def __init__(self, weight, rngs):
        self.weight, self.w = weight, nnx.Param(fixed(None, (4, 3)))

    def __call__(self, x):
        x = x @ self.w[...]
        self.sow("losses", "size", self.weight * jnp.mean(x**2))
        self.sum = AuxLoss(self.weight * x.mean())
        self.sow(nnx.Intermediate, "z_loss", 100 * x.sum())
        self.sow(nnx.Intermediate, "hidden", x)
        return x


@pytest.mark.core
@pytest.mark.parity
@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
@pytest.mark.parametrize("model", [Sowing, SowingNnx])
def test_sown_losses_are_trained_on_and_others_are_named(model, capsys):
    results = gt.run(task(model=model), {"weight": [0.0, 2.0]}, lr=0.1, steps=3, batch_size="full")

    @jax.grad
    def gradient(w, weight):
        logits = TRAIN[0] @ w
        return cross_entropy(logits, TRAIN[1]).mean() + weight * (logits**2 + logits).mean()

    for found, row in zip(final_params(results), results.members.itertuples(), strict=True):
        w = fixed(None, (4, 3))
        for _ in range(3):
            w -= 0.1 * jax.jit(gradient)(w, row.weight)
        assert_close(found, w)
        assert_close(row.val_loss, cross_entropy(VAL[0] @ w, VAL[1]).mean())
    said = " ".join("".join(capsys.readouterr()).split())
    assert "'size' in 'losses'. It is added" in said
    assert "'z_loss' in" in said and "It is not used" in said
    assert "hidden" not in said


class Noise(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        self.sow("losses", "size", jnp.sum(carry**2))
        return carry, jax.random.uniform(self.make_rng("noise"))


class Scanned(nn.Module):
    keeps_losses: bool = True

    @nn.compact
    def __call__(self, x):
        w, axes = self.param("w", nn.initializers.ones, (4,)), {"losses": 0}
        rngs = {"params": False, "noise": True}
        scan = nn.scan(Noise, variable_axes=axes if self.keeps_losses else {}, split_rngs=rngs)
        _, draws = scan()(w, jnp.zeros(3))
        return x[:, :1] * 0 + jnp.append(draws, self.has_rng("jitter")) * w


@pytest.mark.slow
def test_streams_and_losses_under_a_scan():
    results = run(task(model=Scanned, loss=lambda outputs, targets: outputs[:, 3]), lr=0.1)
    member = results.load(results.best)
    # Three steps of the scan each sow w², and the last output is w only if it was given "jitter".
    assert_close(member.params["w"], np.array([0.4, 0.4, 0.4, 0.3]))
    *draws, jitter = member.predict(VAL[0])[0]
    assert len(set(draws)) == 3 and jitter == 0
    with pytest.raises(gt.InputError, match=r"variable_axes=\{'losses': 0\}"):
        dry_run(task(model=Scanned(keeps_losses=False)), lr=0.1)


@pytest.fixture
def keras():
    return pytest.importorskip("keras")


@pytest.mark.slow
def test_keras_constraints_added_losses_and_a_softmax_match_its_own_training(keras):
    class Gain(keras.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            self.add_loss(0.1 * keras.ops.mean(x**2))
            return self.gain * x

    def model():
        limits = {
            "kernel_constraint": "non_neg",
            "bias_constraint": keras.constraints.MaxNorm(0.01),
        }
        layers = [keras.layers.Dense(5, "tanh", **limits), Gain(), keras.layers.Dense(3, "softmax")]
        return keras.Sequential([keras.Input((4,)), *layers])

    results = run(task(model=model), 5, lr=[0.1, 0.3], seed=3, batch_size=8)
    keras.utils.set_random_seed(3)
    plain = model()
    plain.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
    for x, y in itertools.islice(batches(TRAIN, 3, 8), 5):
        plain.train_on_batch(x, y)
    row, probabilities = results.members.iloc[1], plain.predict(VAL[0], verbose=0)
    assert_close(results.load(row).params, [np.asarray(v) for v in plain.trainable_variables])
    assert_close(results.load(row).predict(VAL[0]), probabilities)
    assert_close(row.val_loss, -np.log(probabilities[np.arange(21), VAL[1]]).mean())


@pytest.mark.slow
def test_keras_computes_in_the_precision_that_is_asked_for_or_says_that_it_cannot(keras, capsys):
    def model():
        return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])

    assert product_types(lowered(task(model=model), precision="bfloat16")) == {"bf16"}
    assert keras.config.dtype_policy().name == "float32"
    planned(task(model=model), lr=0.1, precision="bfloat16")
    assert "note:" not in capsys.readouterr().err
    planned(task(model=model()), lr=0.1, precision="bfloat16")
    assert "precision=bfloat16 does not reach the layers" in capsys.readouterr().err


@pytest.mark.slow
def test_a_keras_lstm_is_never_offered_to_cudnn(keras, monkeypatch):
    lstm = keras.layers.Bidirectional(keras.layers.LSTM(2))
    model = keras.Sequential([keras.Input((2, 2)), lstm, keras.layers.Dense(3)])
    chosen, cell = [], type(lstm.forward_layer.cell)
    original = cell.call

    def call(*args, **kwargs):
        chosen.append(lstm.forward_layer.use_cudnn)
        return original(*args, **kwargs)

    monkeypatch.setattr(cell, "call", call)
    planned(task(model=model, train=(TRAIN[0].reshape(-1, 2, 2), TRAIN[1]), val=None), lr=0.1)
    assert set(chosen) == {False} and lstm.forward_layer.use_cudnn == "auto"
