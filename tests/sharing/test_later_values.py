"""The values that a sampler or a population brings during a run act as they would alone."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import QUICK, TRAIN, VAL, assert_close, batches, net_loop, net_loss, net_params, task

import gridtrain as gt

POPULATION = {"search": "pbt", "steps": 12, "pbt": {"every": 2, "share": 0.5}, "report": False}
RATES = [0.02, 0.05, 0.1, 0.2]


def lowering_itself(optimizer):
    def update(grads, state, params):
        updates, state = optimizer.update(grads, state, params)
        return updates, state._replace(hyperparams=optax.tree.scale(0.5, state.hyperparams))

    return optax.GradientTransformation(optimizer.init, update)


def injected(lr):
    return optax.inject_hyperparams(optax.sgd)(lr)


def assert_winner_follows(results, rate_at):
    lr = results.to_optax()["lr"]
    assert len({float(lr(step)) for step in range(12)}) > 1
    plain = optax.sgd(lambda step: rate_at(lr(step), step))
    assert_close(results.load(results.best).params, net_loop(plain, batches(TRAIN, 0, 8), 12))


@pytest.mark.parity
@pytest.mark.parametrize(
    ("optimizer", "rate_at"),
    [
        (lambda lr: injected(float(lr)), lambda lr, step: lr),
        (lambda lr: injected(max(lr, 0.03)), lambda lr, step: jnp.maximum(lr, 0.03)),
        pytest.param(
            lambda lr: injected(optax.linear_schedule(float(lr), 0.0, 12)),
            lambda lr, step: lr * (1 - step / 12),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["plain", "clipped", "schedule"],
)
def test_a_perturbed_plain_rate_reaches_the_optimizers_own_state(optimizer, rate_at):
    results = gt.run(task(optimizer=optimizer), {"lr": RATES}, batch_size=8, **POPULATION)
    assert_winner_follows(results, rate_at)


@pytest.mark.slow
@pytest.mark.parametrize("way_in", ["task", "program"])
def test_an_update_that_may_be_skipped_does_not_adjust_its_copy(way_in):
    def optimizer(lr):
        return optax.apply_if_finite(optax.MultiSteps(injected(float(lr)), 1), 3)

    def step(state, batch, lr):
        updates, new = optimizer(lr).update(jax.grad(net_loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), new

    own = task(optimizer=optimizer)
    if way_in == "program":
        own = gt.Program(
            lambda lr: (net_params(), optimizer(lr).init(net_params())),
            step,
            lambda state, batch: {"loss": net_loss(state[0], *batch)},
            train=TRAIN,
            val=VAL,
        )
    results = gt.run(own, {"lr": RATES}, batch_size=8, **POPULATION)
    lr = results.to_optax()["lr"]
    assert float(lr(0)) != float(lr(11))
    expected = net_loss(net_loop(optax.sgd(lr), batches(TRAIN, 0, 8), 12), *VAL)
    assert_close(results.members.val_loss.min(), expected)


@pytest.mark.slow
def test_a_new_traced_value_replaces_an_adjusted_copy():
    own = task(optimizer=lambda lr: lowering_itself(injected(lr)))
    results = gt.run(own, {"lr": RATES}, batch_size=8, **POPULATION)
    rates = np.asarray(results.to_optax()["lr"](np.arange(12)))
    since = [step - max([0, *np.flatnonzero(np.diff(rates[: step + 1])) + 1]) for step in range(12)]
    assert_winner_follows(results, lambda lr, step: lr * 0.5 ** jnp.array(since)[step])


@pytest.mark.slow
def test_the_rates_schedule_leaves_another_adjusted_copy_alone():
    def optimizer(lr):
        decay = optax.inject_hyperparams(optax.add_decayed_weights)(2.0)
        return optax.chain(lowering_itself(decay), optax.sgd(lr))

    keys = {"batch_size": 8, "steps": 6, "schedule": "cosine", "out": False}
    results = gt.run(task(optimizer=optimizer), {"lr": 0.2}, **keys)
    plain = optimizer(optax.cosine_decay_schedule(0.2, 6))
    assert_close(results.load(results.best).params, net_loop(plain, batches(TRAIN, 0, 8), 6))


@pytest.mark.slow
def test_a_plain_value_that_shares_an_injected_one_with_a_tracer():
    own = task(optimizer=lambda lr, gain: injected(float(lr) * gain))
    grid, keys = {"lr": RATES, "gain": [1.0, 1.0001]}, {"pbt": {"every": 2, "perturb": "lr"}}
    results = gt.run(own, grid, batch_size=8, **POPULATION | keys)
    gain = results.best_config["gain"]
    assert_winner_follows(results, lambda lr, step: lr * gain)


@pytest.mark.slow
def test_an_optimizer_that_adjusts_its_copy_keeps_that_or_is_refused():
    own = task(optimizer=lambda lr: lowering_itself(injected(lr)))
    results = gt.run(own, {"lr": 0.4}, batch_size=8, steps=4, out=False)
    plain = optax.sgd(lambda step: 0.4 * 0.5**step)
    assert_close(results.load(results.best).params, net_loop(plain, batches(TRAIN, 0, 8), 4))
    own = task(optimizer=lambda lr: lowering_itself(injected(float(lr))))
    with pytest.raises(gt.InputError, match="lr cannot be perturbed: the optimizer adjusts"):
        gt.run(own, {"lr": RATES}, **POPULATION)


def recording(number):
    """Its loss is minus `number(gamma)` at the last step, so that a search raises that."""
    return gt.Program(
        lambda: 0.0, lambda _, gamma: number(gamma) * jnp.ones(()), lambda x: {"loss": -x}
    )


def last_values(results):
    last = results.schedule.sort_values("step").groupby("member").gamma.last()
    return last[results.members.member].to_numpy()


@pytest.mark.parametrize("gammas", [[0.1, 0.2, 0.22, 0.24], [0.24, 0.22, 0.2, 0.1]])
def test_a_stored_value_follows_though_the_first_members_does_not_move(gammas):
    program = gt.Program(
        lambda gamma: {"floor": jnp.float32(max(gamma, 0.15)), "x": 0.0},
        lambda state, gamma: state | {"x": state["floor"] + float(gamma)},
        lambda state: {"loss": -state["x"]},
    )
    results = gt.run(program, {"gamma": gammas}, **POPULATION)
    last = last_values(results)
    assert last.max() > 0.24
    assert_close(results.members.loss.to_numpy(), -np.maximum(last, 0.15) - last)


def test_a_value_that_would_move_what_no_start_moved_is_not_taken():
    program = gt.Program(
        lambda gamma, level: {"bonus": jnp.float32(level + (gamma > 0.3)), "x": 0.0},
        lambda state, gamma: state | {"x": state["bonus"] + float(gamma)},
        lambda state: {"loss": -state["x"]},
    )
    results = gt.run(program, {"gamma": [0.2, 0.25, 0.28, 0.29], "level": [2, 4]}, **POPULATION)
    last, members = last_values(results), results.members
    assert_close(members.loss.to_numpy(), -last - members.level.to_numpy() - (last > 0.3))


def guarded(gamma):
    return gamma - 1 if isinstance(gamma, float) and gamma > 0.95 else gamma


@pytest.mark.parametrize(
    ("number", "gammas"),
    [(guarded, [0.6, 0.7, 0.8, 0.9]), (lambda gamma: 1 / (1 - gamma), [0.99, 0.999, 0.9999])],
)
def test_a_populations_new_values_are_tracers_only_where_that_is_the_same(number, gammas):
    keys = POPULATION | {"steps": 30, "pbt": {"every": 1, "factor": 1.25, "share": 0.5}}
    results = gt.run(recording(number), {"gamma": gammas}, **keys)
    last = last_values(results)
    assert last.max() > max(gammas)
    expected = [-number(float(each)) for each in last]
    np.testing.assert_allclose(results.members.loss, expected, 1e-3)


@pytest.mark.slow
def test_a_samplers_new_values_are_too():
    pytest.importorskip("optuna")
    grid = gt.Grid(gamma=gt.interval(0.0, 1.0))
    keys = {"sampler": "tpe", "samples": 32, "round": 4, "steps": 1, **QUICK}
    members = gt.run(recording(guarded), grid, **keys).members
    assert members.gamma[:4].max() < 0.95 < members.gamma.max()
    assert_close(members.loss.tolist(), [-guarded(gamma) for gamma in members.gamma.tolist()])


def test_the_member_that_is_alone_in_its_program_is_named():
    program = recording(lambda gamma: jnp.sin(jnp.float32(gamma)) if gamma else 0.0)
    with pytest.raises(gt.InputError, match=r"with gamma=0\.0 .*some values change the program"):
        gt.run(program, {"gamma": [0.0, 0.1, 0.2]}, **POPULATION)


@pytest.mark.slow
def test_a_later_proposal_that_raises_does_not_end_the_search(capsys):
    def step(x, gain, n):
        if n == 30:
            raise ValueError("too long")
        return x + float(gain) * n

    program = gt.Program(lambda: 0.0, step, lambda x: {"loss": -x})
    grid = {"gain": gt.interval(0.9, 1), "n": gt.interval(1, 30, integer=True)}
    keys = {"steps": 1, "samples": 48, "round": 8, "sampler": "tpe", "out": "run", "report": False}
    members = gt.run(program, grid, **keys).members
    refused = capsys.readouterr().err.count("a proposal is left out")
    assert refused > 0 and len(members) == 48 - refused
    assert_close(members.loss.to_numpy(), (-members.gain * members.n).to_numpy())
    again = gt.run(program, grid, **keys)
    assert again.view.info["member_steps"] == 0 and again.members.equals(members)


@pytest.mark.slow
def test_a_program_with_one_member_in_the_first_round_serves_its_later_ones():
    def step(x, gain, depth):
        for _ in range(depth):
            x = jnp.sin(x) * float(gain)
        return x

    program = gt.Program(lambda: 1.0, step, lambda x: {"loss": (x - 0.5) ** 2})
    grid = {"gain": gt.interval(0.5, 1.5), "depth": gt.interval(1, 4, integer=True)}
    results = gt.run(program, grid, steps=2, samples=16, round=4, sampler="tpe", **QUICK)
    assert results.view.info["groups"] == results.members.depth.nunique() == 4
