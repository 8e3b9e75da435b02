"""A loss that calls the model, against plain loops that follow docs/objective.md."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import TRAIN, VAL, Net, X, assert_close, batches, cross_entropy, dry_run, fixed
from by_hand_objective import evaluation_key, objective_loop, training_key
from flax import nnx
from sklearn.metrics import roc_auc_score

import gridtrain as gt

fold_in = jax.random.fold_in


class Coder(nn.Module):
    def setup(self):
        self.down, self.up = nn.Dense(2, kernel_init=fixed), nn.Dense(4, kernel_init=fixed)
        self.norm = nn.BatchNorm(momentum=0.5)

    def encode(self, x, train):
        code = self.norm(self.down(x), use_running_average=not train)
        self.sow("losses", "size", 0.1 * jnp.mean(code**4))
        return code

    def __call__(self, x, train=False):
        return self.up(self.encode(x, train))


def denoising(model, batch, key, step, train, params, noise):
    noisy = batch["x"] + noise * jax.random.uniform(key, batch["x"].shape)
    error = jnp.square(model.up(model.encode(noisy)) - batch["x"]).sum(-1)
    size = jnp.square(params["up"]["kernel"]).sum()
    loss = gt.weighted(error * (2 if train else 1) + size / (1 + step), batch["weight"])
    return loss, {"error": error, "size": size, "total": error.sum()}


@pytest.mark.parity
@pytest.mark.parametrize(
    "placement",
    [{}, pytest.param({"mesh": {"data": 2}}, marks=[pytest.mark.cpu, pytest.mark.slow])],
)
def test_everything_that_a_task_has(placement):
    train, val = ({"x": x, "weight": 1.0 + y} for x, y in (TRAIN, VAL))
    task = gt.Task(model=Coder, objective=denoising, optimizer="sgd", train=train, val=val)
    keys = {"steps": 3, "batch_size": 6, "accumulate": 2, "schedule": "linear", "quiet": True}
    results = gt.run(task, {"noise": [0.1, 0.5], "seed": [0, 1]}, lr=0.02, **keys, **placement)
    assert results.view.info["groups"] == 1
    assert results.view.info["incomparable"].keys() == {
        f"{split}_{name}" for split in ("train", "val") for name in ("loss", "error", "total")
    }

    def by_hand(params, stats, batch, key, step, noise, train, weight):
        x = batch["x"] + noise * jax.random.uniform(key, batch["x"].shape)
        variables, mutable = {"params": params, "batch_stats": stats}, ["batch_stats", "losses"]
        outputs, new = Coder().apply(variables, x, train, mutable=mutable)
        error = jnp.square(outputs - batch["x"]).sum(-1)
        each = error * (1 + train) + jnp.square(params["up"]["kernel"]).sum() / (1 + step)
        loss = each @ batch["weight"] / weight + train * new["losses"]["size"][0] / 2
        return loss, (new["batch_stats"], error.mean())

    gradient = jax.jit(jax.grad(by_hand, has_aux=True), static_argnums=6)
    for row in results.members.itertuples():
        start = Coder().init(jax.random.key(row.seed), X)
        params, stats, data = start["params"], start["batch_stats"], batches(train, row.seed, 6)
        for step in range(3):
            before, both = params, [next(data), next(data)]
            weight = sum(batch["weight"].sum() for batch in both)
            for count, batch in enumerate(both, 2 * step):
                at = training_key(row.seed, count), step, row.noise, True, weight
                grads, (stats, _) = gradient(before, stats, batch, *at)
                params = optax.tree.add_scale(params, -0.02 * (1 - step / 3), grads)
        trained = results.load(row.member)
        assert_close((trained.params, trained.state), (params, stats), 1e-4)
        at = evaluation_key(), 3, row.noise, False, val["weight"].sum()
        loss, (_, error) = by_hand(params, stats, val, *at)
        assert_close([row.val_loss, row.val_error, row.val_total], [loss, error, error], 1e-4)
    assert_close(
        trained.predict(X), Coder().apply({"params": params, "batch_stats": stats}, X), 1e-4
    )


def nnx_model():
    return lambda rngs: nnx.Sequential(nnx.Linear(4, 3, rngs=rngs), jnp.tanh)


def keras_model():
    keras = pytest.importorskip("keras")
    return lambda: keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh")])


def equinox_model():
    eqx = pytest.importorskip("equinox")
    return lambda key: eqx.nn.Sequential([eqx.nn.Linear(4, 3, key=key), eqx.nn.Lambda(jnp.tanh)])


def linen_model():
    return lambda: nn.Sequential([nn.Dense(3), jnp.tanh])


@pytest.mark.parity
@pytest.mark.parametrize(
    ("make", "precision"),
    [
        (nnx_model, "float32"),
        (equinox_model, "float32"),
        (linen_model, "bfloat16"),
        pytest.param(keras_model, "float32", marks=pytest.mark.slow),
        pytest.param(keras_model, "bfloat16", marks=pytest.mark.slow),
        pytest.param(nnx_model, "float16", marks=pytest.mark.slow),
        pytest.param(equinox_model, "bfloat16", marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_model_can_be_differentiated(make, precision):
    def with_penalty(model, x):
        slopes = jax.grad(lambda x: model(x).sum())(x)
        return jnp.mean((model(x) - 0.1 * x[:, :3]) ** 2) + 0.1 * jnp.mean(slopes**2)

    def objective(model, x):
        return with_penalty(jax.vmap(model) if make is equinox_model else model, x)

    def loss_of(params, x, key):
        return with_penalty(lambda x: jnp.tanh(x @ params[1] + params[0]), x)

    def weights(member):
        bias, kernel = sorted(jax.tree.leaves(results.load(member).params), key=np.ndim)
        return bias, kernel.reshape(3, 4).T if make is equinox_model else kernel

    task = gt.Task(model=make(), objective=objective, optimizer="sgd", train=X)
    results = gt.run(
        task, {"lr": [0.0, 0.3]}, steps=3, batch_size=8, precision=precision, quiet=True
    )
    start, end = map(weights, results.members.member)
    expected = objective_loop(loss_of, start, optax.sgd(0.3), batches(X, 0, 8), 0, 3)
    tolerance = 1e-5 if precision == "float32" else 1e-2
    assert_close((end, results.members.train_loss[1]), (expected, loss_of(end, X, None)), tolerance)
    if precision != "float32":
        assert abs(results.members.train_loss[1] - loss_of(end, X, None)) > 1e-6


@pytest.mark.slow
def test_evaluation_has_the_same_noise_and_batches_for_every_member_and_every_time():
    def objective(model, x, key):
        draws = jax.random.uniform(key, (len(x),))
        return jnp.mean(model(x) ** 2), {"draw": draws, "spread": x.std()}

    loader = [X[:30], X[30:]]
    task = gt.Task(model=Net, objective=objective, optimizer="sgd", train=loader, val=loader)
    grid = {"seed": [0, 1], "hidden": [2, 3]}
    results = gt.run(task, grid, steps=2, eval_every=1, eval_batch_size=25, quiet=True)
    parts = np.split(X, [25, 50])
    draws = [jax.random.uniform(evaluation_key(at), (len(x),)) for at, x in enumerate(parts)]
    assert list(results.history.val_draw) == pytest.approx([np.concatenate(draws).mean()] * 8)
    spread = np.average([x.std() for x in parts], weights=[25, 25, 11])
    assert list(results.history.val_spread) == pytest.approx([spread] * 8)
    assert "val_spread: this is a mean over batches of 25 rows" in str(results.verdict)


@pytest.mark.slow
def test_pairs_give_sizes_labels_and_metrics_and_an_edit_is_noticed():
    def task(scale):
        def objective(model, batch):
            return scale * cross_entropy(model(batch[0]), batch[1])

        parts = {"metrics": ["accuracy", "auc"], "optimizer": "sgd", "train": TRAIN, "val": VAL}
        return gt.Task(objective=objective, **parts)

    keys = {"steps": 2, "out": "run", "quiet": True, "report": False}
    results = gt.run(task(1), **keys)
    trained, row = results.load(results.best), results.members.iloc[0]
    chances = jax.nn.softmax(trained.predict(VAL[0]))
    assert row.val_accuracy == pytest.approx(np.mean(trained.classify(VAL[0]) == VAL[1]))
    assert row.val_auc == pytest.approx(roc_auc_score(VAL[1], chances, multi_class="ovr"))
    assert gt.run(task(1), **keys).view.info["member_steps"] == 0
    with pytest.raises(gt.InputError, match="another objective"):
        gt.run(task(2), **keys)


@pytest.mark.parity
@pytest.mark.slow
def test_a_convolution_on_drawn_batches_or_with_no_batch():
    def draw(key):
        return jax.random.uniform(key, (2, 5, 5, 1))

    def loss_of(params, batch, key):
        return jnp.mean(model.apply({"params": params}, draw(key)) ** 2)

    model = nn.Conv(2, (3, 3), kernel_init=fixed)
    task = gt.Task(model=model, objective=lambda model, key: model(draw(key)) ** 2, optimizer="sgd")
    results = gt.run(task, {"lr": [0.1, 0.2]}, steps=2, quiet=True)
    start = model.init(jax.random.key(0), draw(jax.random.key(0)))["params"]
    expected = objective_loop(loss_of, start, optax.sgd(0.1), itertools.repeat(None), 0, 2)
    assert_close(results.load(results.members.member[0]).params, expected)
    assert_close(results.members.val_loss[0], loss_of(expected, None, evaluation_key()))
    dry_run(gt.Task(model=model, objective=lambda model, x: model(x) ** 2, train=draw, val=draw))


def squares(model, batch):
    return model(batch) ** 2


@pytest.mark.parametrize(
    ("parts", "axes", "message"),
    [
        ({"loss": "mse"}, {}, "both an objective and a loss"),
        ({"objective": 3}, {}, r"function of \(model, batch\)"),
        ({"objective": lambda model, key: 0.0}, {}, "no argument for a batch"),
        ({"objective": lambda model, batch, beta: 0.0}, {}, "needs the argument 'beta'"),
        ({"objective": lambda model, batch: {"loss": 0.0}}, {}, "must return the loss"),
        ({"objective": lambda model, batch: model.encode(batch)}, {}, "objective.*encode"),
        ({"metrics": ["r2"]}, {}, "Return them from the objective"),
        ({"model": "mlp"}, {}, "Set model.outputs"),
        ({}, {"eval_batch_size": [8, 16]}, "cannot be an axis"),
    ],
)
def test_mistakes_are_refused_before_training(parts, axes, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(gt.Task(**{"model": Net, "objective": squares, "train": X} | parts), **axes)
