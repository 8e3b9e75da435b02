"""A whole run as one function, against the same function called by hand."""

import contextlib
import functools
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import assert_close, dry_run, planned
from flax.training.train_state import TrainState

import gridtrain as gt


def descend(key, lr, steps=6):
    def step(state, _):
        return state.apply_gradients(grads={"w": 2 * state.params["w"]}), state.params["w"].sum()

    params = {"w": 1 + jax.random.uniform(key, (2,))}
    state = TrainState.create(apply_fn=None, params=params, tx=optax.sgd(lr))
    state, sums = jax.lax.scan(step, state, length=steps)
    return {"loss": sums**2, "halves": sums[2::3], "size": sums[-1], "state": state, "key": key}


@pytest.mark.core
@pytest.mark.parity
def test_it_is_stored_ranked_extended_and_loaded():
    grid = {"lr": [0.1, 0.3, 1e12], "seed": [0, 1]}
    results = gt.run(descend, grid, out="run", confirm=1, quiet=True)
    assert (results.view.info["groups"], results.best_config) == (1, {"lr": 0.3})
    assert results.members.status.tolist() == ["done"] * 4 + ["diverged"] * 2
    assert results.members.steps.tolist() == [6, 6, 6, 6, 3, 3]
    assert results.view.confirming.step.tolist() == [6, 6]
    assert os.path.getsize("run/report.html")
    for row in results.members[:4].itertuples():
        expected = descend(jax.random.key(row.seed), row.lr)
        history = results.history[results.history.member == row.member].set_index("step")
        assert_close(history.loss.to_numpy(), expected["loss"])
        assert history.halves.dropna().index.tolist() == [3, 6]
        assert_close(history.halves.dropna().to_numpy(), expected["halves"])
        assert_close(row.size, expected["size"])
    loaded = gt.open("run", task=descend).load(row).state
    assert loaded["key"] == jax.random.key(1)
    grads = {"w": jnp.ones(2)}
    assert_close(*(each["state"].apply_gradients(grads=grads) for each in (loaded, expected)))
    assert_close(gt.open("run").load(row).state["state"]["params"], expected["state"].params)

    more = gt.run(descend, grid | {"lr": [0.1, 0.3, 0.4]}, out="run", report=False, quiet=True)
    assert (more.view.info["member_steps"], more.best_config) == (12, {"lr": 0.4})
    with pytest.raises(gt.InputError, match="trained with another function"):
        gt.run(lambda key, lr: descend(key, lr / 2), grid, out="run")


def count(scale, steps):
    return {"reward": scale * jnp.arange(1, steps + 1)}


def test_steps_are_the_functions_own_and_eval_every_thins_the_history():
    def run(steps):
        grid = {"scale": 2.0, "steps": steps}
        return gt.run(count, grid, eval_every=2, out="run", report=False, keep="none", quiet=True)

    assert run(3).members.reward.tolist() == [6]
    for trained in (5, 0):
        results = run([3, 5])
        assert results.view.info["member_steps"] == trained
        assert results.history[["step", "reward"]].to_numpy().tolist() == [
            *([2, 4], [3, 6]),
            *([2, 4], [4, 8], [5, 10]),
        ]


def test_each_finished_member_is_written_once(monkeypatch):
    def function(scale):
        return {"reward": scale, "weights": scale * jnp.ones((2, 3))}

    writes = seams.spy(monkeypatch, seams.WRITE_STATE)
    keys = {"layout": "loop", "devices": 1, "checkpoint_every": 0, "quiet": True}
    results = gt.run(function, {"scale": [float(n) for n in range(1, 41)]}, out="run", **keys)
    assert sum(len(arrays["weights"]) for _, arrays, *_ in writes) == 40
    assert (results.load(results.members.member[6]).state["weights"] == 7).all()


def test_an_interrupted_sweep_keeps_the_members_that_finished():
    calls, heard = [], threading.Event()

    def called(scale):
        calls.append(float(scale))
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        if len(calls) == 3:
            heard.wait()  # until the main thread has seen the signal
        return scale

    class Listener(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            if metrics["reward"] == 2:
                heard.set()

    def function(scale):
        return {"reward": jax.pure_callback(called, jnp.float32(0), scale)}

    grid, keys = {"scale": [1.0, 2.0, 3.0, 4.0, 5.0]}, {"layout": "loop", "devices": 1}
    with pytest.raises(KeyboardInterrupt):
        gt.run(function, grid, out="run", callbacks=[Listener()], quiet=True, **keys)
    assert 2 <= (gt.open("run").members.status == "done").sum() == len(calls) < 5
    results = gt.run(function, grid, out="run", quiet=True, **keys)
    assert results.members.reward.tolist() == calls == grid["scale"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"search": "halving"}, "search=halving acts on members part-way.*gt.Program"),
        ({"patience": 2}, "patience=2 acts on members part-way"),
        ({"target": {"metric": "loss", "value": 1, "stop": True}}, "target.stop=true acts on"),
        ({"steps": 5}, "steps has no effect.*decides how long it runs.*gt.Program"),
        ({"batch_size": 5}, "batch_size has no effect"),
    ],
)
def test_what_needs_a_program(keys, message):
    with pytest.raises(gt.InputError, match=message):
        gt.run(lambda lr: {"loss": lr}, **keys)


@pytest.mark.parametrize(
    "output", [np.ones(2), (1, 2, 3), {"loss": np.ones((2, 2))}, {"a": {"b": np.ones(2)}}]
)
def test_an_output_without_a_metric(output):
    with pytest.raises(gt.InputError, match="must return a number, or a dict with a number"):
        dry_run(lambda key: output)


def test_one_function_made_twice_is_one_value_and_closures_are_not():
    def constant(value):
        return lambda: value

    grid = gt.Grid(model=functools.partial(int, 2), seed=0)
    grid += gt.Grid(model=functools.partial(int, 2), seed=1)
    grid += gt.Grid(model=[constant(3), constant(4), constant(3)], seed=0)
    results = gt.run(lambda model: {"loss": model()}, grid, keep="none", quiet=True)
    assert results.summary[["loss_mean", "seeds"]].to_numpy().tolist() == [[2, 2], [3, 1], [4, 1]]


def test_the_verdict_suggests_only_what_a_function_can_do():
    def function(gain):
        return {"val_loss": gain * jnp.abs(jnp.arange(-4.0, 16)) + 1, "train_loss": -jnp.arange(20)}

    verdict = str(gt.run(function, {"gain": [1.0, 2.0]}, keep="none", quiet=True).verdict)
    assert "Try rank_at=best." in verdict and "patience" not in verdict


def test_a_run_that_ends_in_nan_weights_has_diverged_whatever_it_last_scored():
    def train(key, lr):
        def update(w, _):
            w += lr * w * w
            return w - w + w, 100 * jnp.tanh(w)  # infinity becomes NaN

        w, returns = jax.lax.scan(update, jnp.float32(0.1), length=40)
        return {"return": returns, "params": {"w": w}}

    results = gt.run(train, {"lr": [0.01, 3.0]}, quiet=True)
    assert results.members.status.tolist() == ["done", "diverged"]
    assert results.best == results.members.member[0]


def test_an_array_that_may_be_a_sample_is_not_ranked_on_by_its_last_entry():
    def by_episode(key, lr):
        return {"return": jnp.stack([10 * lr, 10 * lr, 1 - lr]), "loss": lr}

    grid = {"lr": [0.1, 0.5]}
    with pytest.raises(gt.InputError, match=r"may be a sample.*rank_at=mean"):
        gt.run(by_episode, grid, rank_by="return")
    results = gt.run(by_episode, grid, rank_by="loss", out="run", quiet=True, report=False)
    with pytest.raises(gt.InputError, match="may be a sample"):
        gt.open("run", rank_by="return")
    best = [gt.open("run", rank_by="return", rank_at=at).best for at in ("last", "mean")]
    assert best == results.members.member.tolist()


def evaluations(key, lr):
    return jax.lax.scan(lambda w, _: (w / 2, w * jax.random.normal(key, (3,))), lr, length=4)[1]


@pytest.mark.parametrize(
    ("returned", "is_curve"),
    [
        (lambda key, lr: evaluations(key, lr).mean(1), True),
        (lambda key, lr: evaluations(key, lr).reshape(-1), True),
        (lambda key, lr: jax.vmap(evaluations, (None, 0))(key, lr * jnp.ones(2)).sum((0, 2)), True),
        (lambda key, lr: (lr * jnp.arange(1, 5)) ** -0.3, True),
        (lambda key, lr: evaluations(key, lr)[-1], False),
        (lambda key, lr: evaluations(key, lr).mean(0), False),
        (lambda key, lr: lr * jax.lax.map(jax.random.normal, jax.random.split(key, 3)), False),
    ],
)
def test_a_curve_is_what_a_loop_wrote_in_turn(returned, is_curve):
    refused = pytest.raises(gt.InputError, match="may be a sample")
    with contextlib.nullcontext() if is_curve else refused:
        assert planned(lambda key, lr: {"return": returned(key, lr)}, {"lr": 0.1}).metrics


def test_a_result_with_more_axes_is_not_passed_over(capsys):
    def by_environment(key, lr):
        return {"value_loss": lr, "return": jnp.full((10, 4), lr)}

    with pytest.raises(gt.InputError, match=r"return is not a number .* set rank_by=value_loss"):
        dry_run(by_environment, lr=0.1)
    planned(by_environment, {"lr": 0.1}, rank_by="value_loss")
    assert "not as metrics: return" in capsys.readouterr().err


@pytest.mark.slow
def test_a_python_loop_over_steps_is_pointed_to_a_program(capsys):
    def looks(key):
        return {"loss": float(jax.random.normal(key))}

    def unrolled(key):
        x = jax.random.normal(key)
        for _ in range(5_001):
            x = jax.lax.sin(x)
        return {"loss": x}

    class Leave(gt.Callback):
        def on_start(self, view):
            raise KeyboardInterrupt

    with pytest.raises(gt.InputError, match=r"(?s)float\(jax.*give its step to a gt\.Program"):
        gt.run(looks)
    with pytest.raises(KeyboardInterrupt):
        gt.run(unrolled, callbacks=[Leave()])
    assert "give its step to a gt.Program" in capsys.readouterr().err
