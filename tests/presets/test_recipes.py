"""A task's functions meet the grid's keys, and every mistake is found before training."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import TRAIN, VAL, Net, X, Y, cross_entropy, dry_run, final_params, planned, run, task

import gridtrain as gt


class Misshapen(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x) @ jnp.ones((self.width, 3))


def crossed(outputs, targets):
    return (outputs - targets) ** 2


def crossed_mean(outputs, targets):
    return jnp.mean((outputs - targets) ** 2)


def holed(row, value):
    x = X.copy()
    x[row, 2] = value
    return x, Y


class Heads(nn.Module):
    @nn.compact
    def __call__(self, x):
        return {"kind": nn.Dense(2)(x)}


AMOUNTS = {"model": nn.Dense(1), "train": (X, X[:, 0]), "val": None}
HEADS = {"model": Heads, "train": (X, {"kind": Y}), "val": None}
MISTAKES = [
    (
        {"model": Misshapen},
        {"width": [3, 4]},
        r"(?s)test_recipes.py:\d+: return nn.D.*with width=4",
    ),
    ({"model": Misshapen}, {}, r"\(Misshapen\) needs the argument 'width'. Set model.width"),
    ({"model": lambda: 3}, {}, "returned a int. It must return a Flax linen module"),
    ({"model": "mpl"}, {}, "model=mpl: unknown model"),
    ({"model": "absent.Net"}, {}, "there is no module 'absent'"),
    ({}, {"hiden": [1, 2]}, "unknown key 'hiden'.*Did you mean 'hidden'"),
    ({}, {"model.depth": 2}, r"\(Net\) has no argument 'depth'"),
    ({}, {"optimizer.b2": 0.9}, r"\(sgd\) has no argument 'b2'"),
    ({"optimizer": "adam"}, {"optimizer.b2": 1.5}, "optimizer.b2=1.5: this must be from 0"),
    ({"optimizer": optax.sgd(0.1)}, {"lr": [0.1, 0.2]}, "lr has no effect"),
    ({"optimizer": lambda lr: optax.sgd(lr)}, {"weight_decay": 0.1}, "weight_decay has no effect"),
    ({"optimizer": lambda lr: lr}, {}, "It must return an Optax optimizer"),
    ({"optimizer": "rprop"}, {"schedule": "cosine"}, "no learning rate that can change"),
    ({}, {"schedule": "linear", "schedule.warmup_steps": 9, "steps": 9}, "Shorten the warmup"),
    ({}, {"lr": [0.1, -1]}, "lr=-1: a learning rate cannot be negative"),
    ({}, {"lr": float("nan")}, "lr=nan: a learning rate must be a finite number"),
    *(({}, {"lr": value}, "must be a number") for value in ("abc", None, "", {}, True)),
    ({}, {"steps": 0}, "steps=0: this must be a whole number from 1"),
    ({}, {"steps": 5, "epochs": 1}, "set only one of them"),
    ({}, {"lr": 0.1, "optimizer.learning_rate": 0.2}, "set the same thing"),
    ({"train": (X, Y + 1)}, {"hidden": [2, 3]}, r"(?s)label 3 in row \d+ of train.*with hidden=2"),
    ({"val": (X, Y - 1)}, {}, r"label -1 in row \d+ of val is outside the model's 3 outputs"),
    (HEADS | {"loss": lambda o, t: cross_entropy(o["kind"], t["kind"])}, {}, "label 2 in row"),
    ({"train": holed(7, np.nan)}, {}, "training data has nan in row 7 of its inputs"),
    ({"val": holed(3, 1e300 * 1e300)}, {}, "validation data has inf in row 3"),
    ({"train": (X, Y[:9])}, {}, "arrays of 61 and 9 rows"),
    ({"val": (X[:, :3], Y)}, {}, "evaluation on val failed"),
    ({"train": None}, {}, "no training data"),
    ({"train": iter([TRAIN])}, {}, "can be read only once"),
    ({"train": [TRAIN]}, {"batch_size": [8, 32]}, "batch_size has no effect"),
    ({"train": [TRAIN]}, {"batch_order": ["shared", "per_seed"]}, "batch_order has no effect"),
    ({"train": lambda key: TRAIN}, {"epochs": 2}, "a function of a key has no end"),
    (AMOUNTS | {"loss": crossed}, {}, r"(?s)shape \(2, 2\) for 2 examples.*: def crossed\("),
    (AMOUNTS | {"loss": crossed_mean}, {}, r"(?s)every output with every target.*return jnp.mean"),
    (AMOUNTS | {"loss": "cross_entropy"}, {}, "For regression, use mse"),
    ({"metrics": [gt.accuracy]}, {}, "metrics must be a dict"),
    ({"metrics": {"loss": gt.accuracy}}, {}, "cannot be named loss"),
    ({"model": lambda f: Net()}, {"f": [lambda: 1, lambda: 2]}, "both called '<lambda>'"),
    ({}, {"model": [lambda: Net(2), lambda: Net(3)]}, "two values of model are both called"),
    ({}, {"optimizer": [optax.sgd(0.1), optax.sgd(0.2)]}, "two values of optimizer are both"),
]


@pytest.mark.parametrize(("parts", "axes", "message"), MISTAKES)
def test_mistakes(parts, axes, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(task(**parts), **axes)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ("adamw", {"lr": 1e-3, "weight_decay": 0}),
        (optax.adamw, {"lr": 1e-3, "weight_decay": 0}),
        (functools.partial(optax.adamw, weight_decay=0.3), {"lr": 1e-3, "weight_decay": 0.3}),
        (lambda learning_rate=0.2: optax.sgd(learning_rate), {"lr": 0.2}),
    ],
)
def test_where_the_rate_and_decay_come_from(optimizer, expected):
    settings = planned(task(optimizer=optimizer)).members[0].settings
    assert {key: settings[key] for key in ("lr", "weight_decay") if key in settings} == expected


@pytest.mark.slow
def test_data_is_loaded_once_for_each_of_its_own_settings():
    calls = []

    def load(rows):
        calls.append(rows)
        return X[:rows], Y[:rows]

    grid = gt.Grid(rows=[30, 60], hidden=[2, 3], epochs=1, batch_size=6)
    members = gt.run(task(data=load), grid, quiet=True).members
    assert calls == [30, 60]
    assert list(members.steps) == [4, 4, 8, 8]  # a fifth is held out


@pytest.mark.parametrize(
    "returned", [(TRAIN, VAL), {"train": TRAIN, "val": VAL}, ([TRAIN], [VAL]), (X, Y)]
)
def test_what_a_data_function_may_return(returned):
    metrics = planned(task(data=lambda: returned)).metrics
    assert metrics == ("train_loss", "val_loss", "train_accuracy", "val_accuracy")


def test_float_targets_get_one_output_and_mse():
    results = run(task(model="mlp", train=(X, X[:, 0]), val=None))
    assert results.view.metrics == ("train_loss",)
    assert final_params(results)[0]["Dense_1"]["bias"].shape == (1,)
