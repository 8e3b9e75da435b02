"""The sweeps behind the stored runs, as a user of each release wrote them.

Do not edit a function, a class, an array or a sweep here. A stored run's fingerprint has a digest
of the source text of the functions and of the data, so an edit makes gridtrain refuse that run.
Comments and layout do not count, except beside a lambda, which is why there is none. New sweeps
can be added, in a function like `sweeps_of_0_2` for the release that first stores them.

The runs must resume on any processor. So data is drawn by NumPy's frozen generator or by exact
arithmetic, and no search has to choose between scores that are nearly equal.
"""

import gc
import runpy
import sys
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import gridtrain as gt

X = np.random.RandomState(0).normal(size=(70, 4)).astype(np.float32)
Y = X[:, :3].argmax(1).astype(np.int32)
DATA = {"train": (X[:40], Y[:40]), "val": (X[40:61], Y[40:61])}
TOKENS = np.random.RandomState(2).randint(5, size=(70, 3))
IMAGES = np.random.RandomState(1).uniform(size=(5, 8, 8, 1)).astype(np.float32)


@dataclass
class Sweep:
    """A call of `gt.run`, and a second call that continues it with twice the steps."""

    task: Any
    axes: dict
    more_axes: dict = field(default_factory=dict)
    """The axes that the second call replaces."""
    keys: dict = field(default_factory=dict)
    """A key that is None is left out."""
    inputs: Any = None
    """What to predict from."""
    more_keys: dict = field(default_factory=dict)
    """The keys that the second call replaces."""
    tolerance: float = 1e-4
    needs: tuple[str, ...] = ()
    """The optional packages."""
    interrupted_at: int | None = None
    """The step at whose evaluation the stored run got a SIGTERM."""

    def run(self, out, continued=False, **extra):
        axes = self.axes
        keys = {"steps": 12, "eval_every": 3, "quiet": True, "report": False} | self.keys | extra
        keys = {key: value for key, value in keys.items() if value is not None}
        if continued:
            axes = axes | self.more_axes
            keys |= self.more_keys
            if "steps" in keys:
                keys["steps"] *= 2
        return self.call(axes, keys | {"out": out})

    def call(self, axes, keys):
        return gt.run(self.task, axes, **keys)


class Command(Sweep):
    """The same by `python -m gridtrain`, in this process. Axes are written as they are typed."""

    def call(self, axes, keys):
        words = [f"{key}={value}" for key, value in (axes | keys).items()]
        thresholds = gc.get_threshold()
        try:
            with mock.patch.object(sys, "argv", ["gridtrain", *words]):
                runpy.run_module("gridtrain", run_name="__main__")
        except SystemExit as ended:
            assert not ended.code, f"gridtrain {' '.join(words)} exited with {ended.code}"
        finally:  # the command tunes the collector for a process that is about to end
            gc.unfreeze()
            gc.set_threshold(*thresholds)
        return gt.open(keys["out"], task=self.task)


# Models


class Linen(nn.Module):
    rate: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(5, use_bias=False)(x))
        return nn.Dense(3)(nn.Dropout(self.rate, deterministic=not train)(nn.tanh(x)))


class Nnx(nnx.Module):
    def __init__(self, gain=1.0, *, rngs):
        self.first = nnx.Linear(4, 5, use_bias=False, rngs=rngs)
        self.last = nnx.Linear(5, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(5, rngs=rngs), nnx.Dropout(0.2, rngs=rngs)
        self.gain = gain

    def __call__(self, x):
        return self.gain * self.last(self.dropout(nnx.tanh(self.norm(self.first(x)))))


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, kernel_init=nn.initializers.zeros)(x)


class Seeded(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, kernel_init=nn.initializers.uniform(1.0))(x)


class Denoiser(nn.Module):
    def setup(self):
        self.encode, self.decode = nn.Dense(2), nn.Dense(4)

    def __call__(self, x):
        return self.decode(self.encode(x))


def keras_model():
    import keras

    layers = keras.layers
    first = layers.Dense(5, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    rest = [layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(3)]
    return keras.Sequential([keras.Input((4,)), first, *rest])


def equinox_model(key):
    import equinox as eqx

    first, last = jax.random.split(key)
    layers = [eqx.nn.Linear(4, 5, key=first), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.2)]
    return eqx.nn.Sequential([*layers, eqx.nn.Linear(5, 3, key=last)])


# The other parts of a Task


def smoothed(logits, labels, smoothing=0.0):
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 3), smoothing)
    return optax.softmax_cross_entropy(logits, targets)


def confidence(logits, labels):
    return nn.softmax(logits).max(-1)


def denoising(model, x, key, sparsity):
    code = model.encode(x + 0.1 * jax.random.normal(key, x.shape))
    error = ((model.decode(code) - x) ** 2).sum(-1)
    return error + sparsity * (code**2).sum(-1), {"error": error}


def chained(lr, b1=0.9):
    return optax.chain(optax.clip(0.5), optax.adam(lr, b1))


def sharpness_aware(lr):
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(0.05))
    return optax.contrib.sam(optax.sgd(lr), ascent, sync_period=2)


def drawn(key, batch_size):
    x = jax.random.uniform(key, (batch_size, 4)) - 0.5
    return x, x[:, :3].argmax(1)


def tokens():
    return TOKENS, Y


# A Program without data: a noisy walk towards 0


def init(key):
    return {"position": 1 + jax.random.uniform(key, (3,)), "key": key, "count": 0}


def step(state, key, step, lr):
    noise = (jax.random.uniform(key, (3,)) - 0.5) / (4 + step)
    return state | {"position": state["position"] * (1 - lr) + noise, "count": state["count"] + 1}


def evaluate(state, key):
    return {"loss": jnp.sum(state["position"] ** 2), "draw": jax.random.uniform(key)}


# A Program with data=, whose state is a bare array


def ones(key):
    return jnp.ones(4)


def pulled(state, step, data, lr, weight_decay):
    return state + lr * (data["x"][step % 70] - (1 + weight_decay) * state)


def distance(state, data):
    return {"loss": jnp.mean((state - data["x"]) ** 2)}


# A Program with train=, under Optax's lookahead, which a Task refuses


def lookahead(lr):
    return optax.lookahead(optax.sgd(lr, momentum=0.5), sync_period=5, slow_step_size=0.5)


def lookahead_init(key, lr):
    params = optax.LookaheadParams.init_synced(jax.random.uniform(key, (4, 3)) - 0.5)
    return {"params": params, "optimizer": lookahead(lr).init(params)}


def lookahead_step(state, batch, key, lr):
    def loss(weights):
        inputs = batch[0] + 0.1 * jax.random.uniform(key, batch[0].shape)
        return smoothed(inputs @ weights, batch[1]).mean()

    value, gradient = jax.value_and_grad(loss)(state["params"].fast)
    updates, optimizer = lookahead(lr).update(gradient, state["optimizer"], state["params"])
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "optimizer": optimizer}, {"loss": value}


def lookahead_evaluate(state, inputs, labels):
    logits = inputs @ state["params"].slow
    return {"loss": smoothed(logits, labels), "accuracy": logits.argmax(-1) == labels}


# A Program for searches: x moves by `lr` and chases the root of the step, so the best rate falls


def chase_init(key, size=1):
    return {"x": jax.random.uniform(key, (size,)), "time": jnp.float32(0)}


def chase_step(state, key, lr, drag=0.0):
    noise = 0.2 * (jax.random.uniform(key, state["x"].shape) - 0.5)
    return {"x": state["x"] * (1 - drag) + lr + noise, "time": state["time"] + 1}


def chase_evaluate(state):
    return {"loss": jnp.mean((state["x"] - jnp.sqrt(state["time"])) ** 2)}


def whole_run(key, lr, updates=8):
    def update(w, _):
        return w - lr * 2 * w, (w**2).sum()

    w, losses = jax.lax.scan(update, jax.random.normal(key, (3,)), length=updates)
    return {"loss": losses, "largest": jnp.abs(w).max(), "params": {"w": w}}


WALK = gt.Program(init, step, evaluate)
CHASE = gt.Program(chase_init, chase_step, chase_evaluate)
RATES = {"lr": [0.01, 0.03], "seed": [0, 1]}
MORE_RATES = {"lr": [0.01, 0.02, 0.03]}
WALKS = {"lr": [0.001, 0.01, 0.03, 0.1, 0.5, 2.2], "seed": [0, 1]}
MORE_WALKS = {"lr": [*WALKS["lr"], 0.3]}
CHASES = {"lr": [0.05, 0.13, 0.45, 0.8]}
SPACE = {"lr": gt.interval(0.05, 0.9), "drag": gt.interval(0.0, 0.2)}
SMALL = {"batch_size": 8}
HALVING = {"search": "halving", "halving": {"factor": 2}}
PBT = {"search": "pbt", "pbt": {"every": 4}, "eval_every": 2}
TABLE = {"data": "file", "data.path": "table.csv", "data.target": "species", "data.drop": [("id",)]}
LOADER = [(X[at : at + 8], Y[at : at + 8]) for at in range(0, 37, 8)]
WEIGHTS = {"Dense_0": {"kernel": X[:4, :3], "bias": X[4, :3]}}
BACKBONE = {"Dense_0": {"kernel": np.resize(X, (64, 48)) / 8}}

SWEEPS_OF_0_1 = {
    "built_in_with_a_diverged_member": Sweep(
        gt.Task(),
        {"lr": [0.003, 0.01, 1e30], "weight_decay": 0.1, "model.dropout": 0.1, "seed": [0, 1]},
        {"seed": [0, 1, 2]},
        {"model": {"hidden": 4, "activation": "tanh"}},
        IMAGES,
    ),
    "transformer": Sweep(
        gt.Task(model="transformer", optimizer="sgd", data=tokens),
        {"lr": [0.01, 0.03], "model.width": 8},
        MORE_RATES,
        SMALL,
        TOKENS[:5],
    ),
    "table_with_folds": Sweep(
        gt.Task(optimizer="sgd"),
        TABLE | {"lr": [0.03, 0.1], "data.folds": 2, "model.hidden": [()]},
        {"lr": [0.03, 0.1, 0.3]},
        SMALL,
        "table.csv",
    ),
    "linen": Sweep(
        gt.Task(
            model=Linen,
            optimizer=chained,
            loss=smoothed,
            metrics={"confidence": confidence},
            test=(X[61:], Y[61:]),
            **DATA,
        ),
        RATES | {"smoothing": [0.0, 0.1], "b1": 0.8},
        MORE_RATES,
        SMALL | {"rank_by": "val_confidence", "rank_direction": "max"},
        X,
    ),
    "nnx": Sweep(gt.Task(model=Nnx, **DATA), RATES | {"gain": [0.5, 2.0]}, MORE_RATES, SMALL, X),
    "keras": Sweep(
        gt.Task(model=keras_model, optimizer="sgd", **DATA),
        RATES,
        MORE_RATES,
        {},
        X,
        needs=("keras",),
    ),
    "rank_at_best": Sweep(
        gt.Task(model=Linear, optimizer="adam", **DATA),
        {"lr": [0.01, 1.0], "seed": [0, 1]},
        {"lr": [0.01, 0.5, 1.0]},
        SMALL | {"rank_at": "best", "steps": 9},
        X,
    ),
    "fine_tuning": Sweep(
        gt.Task(model=Linear, optimizer="sgd", weights=WEIGHTS, freeze="*/bias", **DATA),
        {"lr": 0.1, "weight_decay": [0.0, 0.3], "clip_norm": [0.2, 9.0], "optimizer.momentum": 0.5},
        {"weight_decay": [0.0, 0.1, 0.3]},
        SMALL
        | {"accumulate": 2, "batch_order": "shared", "schedule": {"warmup_steps": 15}}
        | {"steps": 18},
        X,
    ),
    "frozen_backbone": Sweep(
        gt.Task(optimizer="sgd", weights=BACKBONE, freeze="Dense_0/kernel"),
        RATES,
        MORE_RATES,
        {"model": {"hidden": 48, "activation": "tanh"}},
        IMAGES,
    ),
    "float16_under_a_schedule": Sweep(
        gt.Task(model=Linear, optimizer="sgd", **DATA),
        RATES,
        MORE_RATES,
        SMALL | {"precision": "float16", "schedule": "cosine"},
        X[:5],
        tolerance=2e-3,
    ),
    "loader": Sweep(gt.Task(model=Seeded, train=LOADER, val=LOADER[:2]), RATES, MORE_RATES, {}, X),
    "drawn_batches": Sweep(
        gt.Task(model=Seeded, optimizer="sgd", train=drawn, val=drawn), RATES, MORE_RATES, {}, X
    ),
    "program": Sweep(WALK, WALKS, MORE_WALKS),
    "program_with_data": Sweep(
        gt.Program(ones, pulled, distance, data={"x": X}),
        {"lr": [0.1, 0.3], "weight_decay": [0.0, 0.5]},
        {"lr": [0.1, 0.2, 0.3]},
    ),
    "halving": Sweep(WALK, WALKS, MORE_WALKS, HALVING),
    "confirm": Sweep(WALK, WALKS, MORE_WALKS, {"confirm": 2}),
    "patience_and_target": Sweep(
        WALK,
        WALKS,
        MORE_WALKS,
        {"patience": 2, "target": {"metric": "loss", "value": 0.1, "stop": True}},
    ),
    "samples": Sweep(WALK, {"lr": gt.interval(0.01, 0.5)}, {"seed": [0, 1]}, {"samples": 4}),
    "command_line": Command(
        None,
        {"model": "cnn", "optimizer": "sgd", "lr": "logspace(1e-2,1e-1,2)"},
        {"seed": "range(2)"},
        {"steps": 3, "batch_size": 4},
        IMAGES,
    ),
}


def sweeps_of_0_2():
    """Those that need release 0.2.0. It is a function so that 0.1.0 can import this file."""
    samples = {"samples": 12, "round": 4}
    more_samples = {"samples": 16}
    return {
        "objective": Sweep(
            gt.Task(model=Denoiser, objective=denoising, train=X[:40], val=X[40:]),
            RATES | {"sparsity": [0.01, 0.1]},
            MORE_RATES,
            SMALL | {"rank_by": "val_error"},
            X,
        ),
        "equinox": Sweep(
            gt.Task(model=equinox_model, **DATA), RATES, MORE_RATES, SMALL, X, needs=("equinox",)
        ),
        "program_with_train_and_lookahead": Sweep(
            gt.Program(lookahead_init, lookahead_step, lookahead_evaluate, **DATA),
            RATES,
            MORE_RATES,
            SMALL,
        ),
        "whole_run": Sweep(whole_run, RATES, MORE_RATES, {"steps": None, "eval_every": None}),
        "command_line_with_a_task": Command(
            WALK,
            {"task": "stored.sweeps.WALK", "lr": "0.01,0.1", "seed": "0,1"},
            {"lr": "0.01,0.1,0.3"},
        ),
        "ema": Sweep(
            gt.Task(model=Linear, optimizer="sgd", **DATA),
            {"lr": 0.1, "ema": [0.5, 0.9], "seed": [0, 1]},
            {"ema": [0.5, 0.7, 0.9]},
            SMALL | {"diagnostics": True, "batch_order": "sampled"},
            X,
        ),
        "schedule_free": Sweep(
            gt.Task(model=Linear, optimizer="contrib.schedule_free_sgd", **DATA),
            RATES,
            MORE_RATES,
            SMALL | {"rank_at": "best", "rank_direction": "max"},  # so the best is not the last
            X,
        ),
        "sharpness_aware": Sweep(
            gt.Task(model=Linear, optimizer=sharpness_aware, **DATA),
            RATES,
            MORE_RATES,
            SMALL | {"steps": 9},  # an odd step is at the adversarial point
            X,
        ),
        "tpe": Sweep(
            CHASE,
            SPACE,
            keys=samples | {"sampler": "tpe"},
            more_keys=more_samples,
            needs=("optuna",),
        ),
        "cmaes": Sweep(
            CHASE,
            SPACE,
            keys=samples | {"sampler": "cmaes"},
            more_keys=more_samples,
            needs=("optuna", "cmaes"),
        ),
        "tpe_with_halving": Sweep(
            CHASE,
            SPACE | {"seed": [0, 1]},
            keys=samples | HALVING | {"sampler": "tpe", "samples": 16},
            more_keys={"samples": 20},
            needs=("optuna",),
        ),
        "tpe_with_compare": Sweep(
            CHASE,
            {"lr": SPACE["lr"], "drag": [0.0, 0.2], "seed": [0, 1]},
            keys={"sampler": "tpe", "samples": 32, "round": 8, "compare": "drag"},
            more_keys={"samples": 40},
            needs=("optuna",),
        ),
        "population": Sweep(CHASE, CHASES | {"seed": [0, 1]}, {"seed": [0, 1, 2]}, PBT),
        "population_in_two_groups": Sweep(CHASE, CHASES | {"size": [1, 2]}, {"seed": [0, 1]}, PBT),
        "population_with_confirm": Sweep(CHASE, CHASES, {"seed": [0, 1]}, PBT | {"confirm": 2}),
        "population_interrupted": Sweep(
            CHASE,
            CHASES | {"seed": [0, 1]},
            {"seed": [0, 1, 2]},
            PBT | {"steps": 24, "pbt": {"every": 6}},
            interrupted_at=14,
        ),
        "population_of_a_task": Sweep(
            gt.Task(model=Linear, optimizer="sgd", **DATA),
            {"lr": [0.01, 0.03, 0.1, 0.3], "optimizer.momentum": 0.5},
            {"seed": [0, 1]},
            PBT | SMALL,
            X,
        ),
    }


def sweeps_of(release):
    """By name, the sweeps that this release stored."""
    if release == "0.1.0":
        return SWEEPS_OF_0_1
    return SWEEPS_OF_0_1 | sweeps_of_0_2()


# What release 0.2.0 gave a program for each value, or a tracer that it should not have


def warming(lr, warmup):
    return optax.sgd(optax.warmup_cosine_decay_schedule(0.0, lr, warmup, 40))


def dragging(state, key, lr, drag):
    return chase_step(state, key, lr, float(drag))


def asking(state, key, lr):
    return chase_step(state, key, lr if isinstance(lr, float) else 0.0)


ONCE_APART = {
    "dropout_and_schedule": Sweep(
        gt.Task(model=Linen, optimizer=warming, **DATA),
        {"rate": [0.1, 0.3], "lr": [0.1, 0.3], "warmup": 2},
        {"warmup": [2, 4]},
        SMALL,
        X,
    ),
    "populations": Sweep(
        gt.Program(CHASE.init, dragging, CHASE.evaluate),
        CHASES | {"drag": [0.1, 0.2]},
        {"seed": [0, 1]},
        PBT,
    ),
    "wrong_tracer": Sweep(gt.Program(CHASE.init, asking, CHASE.evaluate), CHASES),
}


# What release 0.2.0 scored or trained under a rule that has since been corrected


def masked_loss(logits, y):
    return gt.weighted(optax.softmax_cross_entropy_with_integer_labels(logits, y), y > 0)


def blowing_up(key, lr):
    return {"params": jnp.full((2, 2), jnp.sqrt(0.2 - lr)), "loss": 1 - lr}


MISTAKEN = {
    "accumulated": Sweep(
        gt.Task(model=Linear, loss=masked_loss, **DATA),
        {"lr": [0.1, 0.3]},
        keys={"batch_size": 8, "accumulate": 2},
        inputs=X,
    ),
    "frozen_batch_norm": Sweep(
        gt.Task(model=Linen, **DATA),
        {"lr": [0.1, 0.3]},
        keys={"batch_size": 8, "freeze": "BatchNorm_0"},
        inputs=X,
    ),
    "nan_weights": Sweep(blowing_up, {"lr": [0.1, 0.3]}, keys={"steps": None, "eval_every": None}),
}


# What release 0.1.0 scored or trained under a rule that has since been corrected


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x):
        w = self.param("w", nn.initializers.ones, (1,))
        self.sow("losses", "size", w.sum())
        return w * x


def f1(logits, y):
    chosen = logits.argmax(-1)
    return 2 * (chosen * y).sum() / (chosen.sum() + y.sum() + 1e-9)


POINTS = np.random.RandomState(0).normal(size=(1500, 3)).astype(np.float32)
RARE = (POINTS[:, 0] + 0.3 * POINTS[:, 2] > 2.1).astype(int)
RARE_CLASS = gt.Task(
    metrics={"f1": f1}, train=(POINTS[:900, :2], RARE[:900]), val=(POINTS[900:, :2], RARE[900:])
)
LINEAR = {"lr": [0.1, 0.3], "model.hidden": [()]}
BY_F1 = {"steps": 90, "eval_every": 30, "rank_by": "val_f1"}

CORRECTED = {
    "batch_f1": Sweep(RARE_CLASS, LINEAR, keys=BY_F1, inputs=POINTS[:5, :2]),
    "batch_f1_at_best": Sweep(
        RARE_CLASS, LINEAR, keys=BY_F1 | {"rank_at": "best"}, inputs=POINTS[:5, :2]
    ),
    "batch_f1_without_weights": Sweep(RARE_CLASS, LINEAR, keys=BY_F1 | {"keep": "none"}),
    "schedule_free_at_its_training_point": Sweep(
        gt.Task(optimizer="contrib.schedule_free_sgd"),
        LINEAR,
        # Ranked the wrong way round, so that the best step is not the last.
        keys={"steps": 6, "eval_every": 2, "rank_at": "best", "rank_direction": "max"},
        inputs=IMAGES,
    ),
    "sown_loss_left_out": Sweep(
        gt.Task(model=Sowing, optimizer="sgd", train=(np.ones((4, 1)), np.ones((4, 1)))),
        {"lr": 0.1},
        keys={"steps": 1, "eval_every": None},
        inputs=np.ones((2, 1)),
    ),
}
