"""Members are evaluated, ranked and loaded at the weights that are meant for it."""

import itertools

import jax
import numpy as np
import optax
import pytest
import seams
from by_hand import (
    TRAIN,
    VAL,
    Net,
    assert_close,
    batches,
    dry_run,
    net_loss,
    net_params,
    planned,
    task,
)
from processes import header, saves

import gridtrain as gt
from gridtrain.cli.main import main

KEYS = {"batch_size": 8, "eval_every": 1, "quiet": True, "report": False}
loss_of = jax.jit(net_loss)


def trajectory(optimizer, steps, **extras):
    """After each step of a plain loop: the parameters, the state, the loss and the gradient."""

    @jax.jit
    def step(params, state, batch):
        loss, grads = jax.value_and_grad(net_loss)(params, *batch)
        given = {name: make(batch) for name, make in extras.items()}
        updates, state = optimizer.update(grads, state, params, **given)
        return optax.apply_updates(params, updates), state, loss, grads

    found = [(net_params(), optimizer.init(net_params()))]
    for batch in itertools.islice(batches(TRAIN, 0, 8), steps):
        found.append(step(*found[-1][:2], batch))
    return found[1:]


def assert_scored_and_loaded_at(results, row, weights):
    member = results.members.member[row]
    losses = np.array([loss_of(each, *VAL) for each in weights])
    assert_close(results.history.val_loss[results.history.member == member].values, losses, 1e-4)
    assert_close(results.load(member, at="last").params, weights[-1], 1e-4)
    assert_close(results.load(member, at="best").params, weights[losses.argmin()], 1e-4)
    return losses.argmin()


@pytest.mark.core
@pytest.mark.parity
def test_schedule_free_also_at_its_best_and_after_a_resume():
    own, grid = task(optimizer="contrib.schedule_free_adamw"), {"lr": 1.0, "b1": [0.9, 0.5]}
    for steps in (7, 12):
        results = gt.run(own, grid, steps=steps, rank_at="best", out="run", **KEYS)
    assert (results.view.info["groups"], results.view.info["member_steps"]) == (1, 10)
    points = trajectory(optax.contrib.schedule_free_adamw(1.0, b1=0.5), 12)
    weights = [optax.contrib.schedule_free_eval_params(s, p) for p, s, *_ in points]
    best = assert_scored_and_loaded_at(results, 1, weights)
    assert best < 11
    outputs = gt.open("run", task=own).load(results.members.member[1]).predict(VAL[0])
    assert_close(outputs, Net().apply({"params": weights[best]}, VAL[0]), 1e-4)


@pytest.mark.parity
@pytest.mark.parametrize("opaque", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_sam(opaque):
    def sam(lr):
        return optax.contrib.sam(optax.sgd(lr), optax.sgd(0.1), opaque_mode=opaque)

    def grad_fn(batch):
        return lambda params, _: jax.grad(net_loss)(params, *batch)

    results = gt.run(task(optimizer=sam), lr=0.5, steps=5, rank_at="best", **KEYS)
    weights = [params for params, *_ in trajectory(sam(0.5), 5, grad_fn=grad_fn)]
    real = weights if opaque else [net_params(), weights[1], weights[1], weights[3], weights[3]]
    assert_scored_and_loaded_at(results, 0, real)


@pytest.mark.core
@pytest.mark.parity
def test_ema_and_diagnostics_after_a_resume():
    keys = {"lr": 9.0, "clip_norm": 0.3, "schedule": {"warmup_steps": 3}, "diagnostics": True}
    for steps in (5, 10):
        results = gt.run(
            task(), {"ema": [0, 0.6]}, steps=steps, rank_at="best", out="run", **keys, **KEYS
        )
    assert (results.view.info["groups"], results.view.info["member_steps"]) == (1, 10)
    rate = optax.linear_schedule(0, 9.0, 3)
    points = trajectory(optax.chain(optax.clip_by_global_norm(0.3), optax.sgd(rate)), 10)
    weights, ema = [params for params, *_ in points], optax.ema(0.6)
    state, averages, update = ema.init(weights[0]), [], jax.jit(ema.update)
    for params in weights:
        average, state = update(params, state)
        averages.append(average)
    assert_scored_and_loaded_at(results, 0, weights)
    assert assert_scored_and_loaded_at(results, 1, averages) < 9

    norm = jax.jit(optax.tree.norm)
    expected = [(loss, norm(g), norm(p), rate(i)) for i, (p, _, loss, g) in enumerate(points)]
    found = results.history[["batch_loss", "grad_norm", "weight_norm", "applied_lr"]]
    assert_close(found.values, np.tile(expected, (2, 1)), 1e-4)


def test_a_rate_that_the_optimizer_hides_is_not_reported(capsys):
    def metrics_and_notes(wrap):
        own = task(optimizer=lambda lr: wrap(optax.sgd)(optax.linear_schedule(lr, 0, 9)))
        return set(planned(own, diagnostics=True).metrics), capsys.readouterr().err

    hidden, said = metrics_and_notes(lambda make: make)
    assert "has no applied_lr" in said
    injected, said = metrics_and_notes(optax.inject_hyperparams)
    assert injected - hidden == {"applied_lr"} and "note:" not in said


def test_no_average_is_the_default_and_a_decay_of_1_is_refused():
    spelled = planned(task(), {"ema": None, "diagnostics": False})
    assert spelled.members[0].id == planned(task()).members[0].id
    with pytest.raises(gt.InputError, match="this must be from 0 up to"):
        dry_run(task(), ema=1.0)


@pytest.mark.slow
def test_a_users_setting_of_the_same_name_is_set_with_its_part():
    seen = set()

    def factory(lr, ema=0.5, diagnostics="none"):
        seen.add((ema, diagnostics))
        return optax.sgd(lr)

    def is_averaged(**axes):
        return "ema" in seams.learners(task(optimizer=factory), **axes)[0].state_shape

    assert not is_averaged(**{"optimizer.ema": 7, "optimizer.diagnostics": "all"})
    assert is_averaged(**{"ema": 0.9, "optimizer.ema": 3})
    assert seen == {(7, "all"), (3, "none")}
    with pytest.raises(gt.InputError, match=r"For your own setting, write optimizer\.ema"):
        is_averaged(ema=0.9)
    for line, expected in [("optimizer.b1=0.8", False), ("ema=0.8", True)]:
        assert main([line, "steps=1", "report=false", f"out=run{expected}"]) == 0
        (save,) = saves(f"run{expected}")
        assert ("ema/mass" in header(save)["names"]) == expected
