"""Inputs that invite a wrong guess. Each gets its true value, or a question."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import TRAIN, VAL, Net, X, assert_close, net_loss, net_params
from flax import nnx
from sklearn import metrics

import gridtrain as gt

KEYS = {"quiet": True, "report": False}


@pytest.mark.parametrize(
    "ending",
    [
        lambda z: jax.lax.fori_loop(0, 4, lambda i, p: p + nn.softmax(z * i), 0 * z) / 4,
        lambda z: (nn.elu(z) + 1) / (nn.elu(z) + 1).sum(-1, keepdims=True),
        lambda z: 1 - jnp.exp(-jnp.exp(z)),
    ],
)
def test_outputs_that_are_not_shown_to_go_negative_are_asked_about(ending):
    task = gt.Task(model=nn.Sequential([nn.Dense(3), ending]), train=TRAIN)
    with pytest.raises(gt.InputError, match="outputs=probabilities"):
        gt.run(task, **KEYS)


def test_minus_one_is_padding_beside_binary_labels():
    inputs = X[:60].reshape(15, 4, 4)
    labels = np.where(inputs[..., 1] > 0.5, -1, inputs[..., 0] > 0)

    def loss(outputs, y):
        return gt.weighted(optax.sigmoid_binary_cross_entropy(outputs.reshape(y.shape), y), y >= 0)

    def run(model):
        task = gt.Task(model=model, loss=loss, metrics=["accuracy"], train=(inputs, labels))
        return gt.run(task, steps=2, **KEYS)

    results = run(nn.Dense(1))
    is_right = (results.load(results.best).predict(inputs)[..., 0] > 0) == labels
    assert results.members.train_accuracy[0] == pytest.approx(is_right[labels >= 0].mean())
    with pytest.raises(gt.InputError, match="a last axis of length 1"):
        run(nn.Sequential([nn.Dense(1), lambda z: z[..., 0]]))


def test_a_score_that_ends_undefined_is_missing():
    def evaluate(n):
        return {"loss": 1.0 * n, "val_precision": jnp.where(n == 2, 1.0, jnp.nan)}

    program = gt.Program(lambda: 0, lambda n: n + 1, evaluate)
    assert gt.run(program, steps=3, eval_every=1, **KEYS).members.val_precision.isna().all()
    task = gt.Task(metrics={"r2": metrics.r2_score}, train=(X, X[:, 0]), val=(X, 0 * X[:, 0]))
    assert gt.run(task, steps=1, **KEYS).members.val_r2.isna().all()


@pytest.mark.slow
def test_a_correlation_with_a_single_class_is_missing():
    labels = (X[:, 0] > 0).astype(int)
    scores = {"mcc": metrics.matthews_corrcoef}
    results = gt.run(gt.Task(metrics=scores, train=(X, labels), val=(X, 0 * labels)), **KEYS)
    predicted = results.load(results.best).predict(X).argmax(-1)
    assert results.members.train_mcc[0] == pytest.approx(scores["mcc"](labels, predicted))
    assert results.members.val_mcc.isna().all()


class Epochs:
    """Shuffles from a seed of its own, and gives more rows with each pass."""

    def __init__(self):
        self.random, self.epoch = np.random.default_rng(0), 0

    def __iter__(self):
        self.epoch += 1
        for _ in range(2):
            rows = self.random.permutation(min(40, 8 * self.epoch))[:8]
            yield TRAIN[0][rows], TRAIN[1][rows]


@pytest.mark.parity
def test_each_group_gets_a_loader_in_the_state_that_it_was_given_in():
    task = gt.Task(model=Net, optimizer="sgd", train=Epochs(), val=VAL)
    results = gt.run(task, {"hidden": [5, 3], "clip_norm": [None, 1e9]}, lr=0.5, steps=4, **KEYS)
    params = net_params()
    for batch in itertools.chain(*[Epochs()] * 2):
        grads = jax.jit(jax.grad(net_loss))(params, *batch)
        params = jax.tree.map(lambda x, grad: x - 0.5 * grad, params, grads)
    for row in results.members[:2].itertuples():
        assert_close(results.load(row).params, params)


@pytest.mark.slow
def test_a_loader_that_shuffles_in_another_way_is_not_taken_for_the_same():
    def run(by_class):
        def train():
            rows = np.random.default_rng().permutation(40)
            rows = rows[np.argsort(TRAIN[1][rows], kind="stable")] if by_class else rows
            yield from ((TRAIN[0][own], TRAIN[1][own]) for own in rows.reshape(5, 8))

        return gt.run(gt.Task(model=Net, train=train), steps=1, out="run", **KEYS)

    assert [run(True).view.info["member_steps"] for _ in range(2)] == [1, 0]
    with pytest.raises(gt.InputError, match="may shuffle in another way"):
        run(False)


@pytest.mark.parametrize(
    ("name", "lost"), [("actor_params", jnp.nan), ("state", jnp.nan), ("params", jnp.inf)]
)
def test_a_whole_run_with_lost_weights_has_diverged(name, lost):
    def train(lr):
        weights = jnp.where(lr > 1, jnp.array([lost, jnp.inf]), 1.0)
        return {"return": 1.0 * lr, name: {"w": weights}}

    assert gt.run(train, {"lr": [0.1, 2.0]}, **KEYS).members.status.tolist() == ["done", "diverged"]


def test_a_large_update_that_the_optimizer_skips_is_no_divergence():
    def optimizer(lr):
        def is_large(updates, step, params):
            return optax.skip_large_updates(updates, step, params, max_squared_norm=1e3)

        steps = optax.MultiSteps(optax.sgd(lr), 1, should_skip_update_fn=is_large)
        return steps.gradient_transformation()

    batches = [(X[:8], X[:8, :3]), (1e30 * X[:8], X[:8, :3])]
    task = gt.Task(model=nn.Dense(3), optimizer=optimizer, train=batches, val=batches[0])
    assert gt.run(task, steps=4, **KEYS).members.status.tolist() == ["done"]


def test_a_sown_sum_over_rows_accumulates():
    class Sowing(Net):
        def __call__(self, x):
            outputs = super().__call__(x)
            self.sow("losses", "size", (outputs**2).sum())
            return outputs

    task = gt.Task(model=Sowing, optimizer="sgd", train=TRAIN)
    grid = gt.Grid.zip(batch_size=[4, 8], accumulate=[2, 1])
    assert_close(*gt.run(task, grid, steps=2, lr=0.01, **KEYS).members.train_loss)


def test_a_built_modules_frozen_layer_must_be_in_the_weights_too():
    model = nnx.Sequential(*(nnx.Linear(4, 4, rngs=nnx.Rngs(0)) for _ in range(3)))
    weights = {"layers/0/kernel": np.eye(4), "layers/0/bias": np.zeros(4)}
    with pytest.raises(gt.InputError, match="freeze covers layers/1/bias"):
        gt.run(gt.Task(model=model, weights=weights, freeze="-layers/2", train=TRAIN), **KEYS)
