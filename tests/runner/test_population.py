"""search=pbt, against plain loops that follow its schedules."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import by_hand
import chase
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from chase import RATES, assert_follows_schedule, assert_same, evolve
from flax.training.train_state import TrainState
from processes import saves, snapshot, trained
from stored.write import Terminate

import gridtrain as gt
from gridtrain.cli.main import main


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return evolve(out=tmp_path_factory.mktemp("whole"), confirm=2)


def text(results):
    return " ".join(str(results.verdict).split())


def test_the_toy_reaches_its_optimum():
    """Jaderberg et al.'s: each member descends one of two terms, and the score needs both."""
    weights = jnp.array([0.75, 1.0])
    toy = gt.Program(
        lambda key: jnp.full(2, 0.9),
        lambda theta, h0, h1: theta - 0.05 * 2 * jnp.array([h0, h1]) * theta,
        lambda theta: {"score": 1.2 - weights @ theta**2},
    )
    grid = gt.Grid.zip(h0=[1.0, 0.0], h1=[0.0, 1.0]) * gt.Grid(seed=range(5))
    alone = gt.run(toy, grid, steps=100, rank_direction="max")
    assert sorted({*alone.members.score.astype(float).round(2)}) == [0.39, 0.59]
    results = gt.run(toy, grid, steps=100, rank_direction="max", search="pbt", pbt={"every": 4})
    assert (results.members.groupby("seed").score.max() > 1.19).all()


def test_the_worst_of_each_seed_copy_its_best(whole):
    assert_follows_schedule(whole)
    members, schedule = whole.members.set_index("member"), whole.schedule
    assert list(members.lr) == list(np.repeat(RATES, 2))
    losses = whole.history.set_index(["step", "member"]).loss
    copies = schedule.dropna(subset="parent")
    assert list(copies.step) == [4, 4, 8, 8, 12, 12, 16, 16]
    for copy in copies.itertuples():
        peers = losses[copy.step][members.seed == members.seed[copy.member]]
        assert (copy.member, copy.parent) == (peers.idxmax(), peers.idxmin())
        before = schedule[(schedule.member == copy.parent) & (schedule.step < copy.step)]
        assert round(copy.lr / before.lr.iloc[-1], 9) in (0.8, 1.25)
    assert_same(gt.open(whole.path), whole)


def test_the_verdict_is_about_the_winners_and_their_replay(whole):
    members, verdict = whole.members.set_index("member"), whole.verdict
    winners = members.loss[members.groupby("seed").loss.idxmin()]
    assert whole.best == winners.idxmin() and verdict.best.mean == pytest.approx(winners.mean())
    assert list(whole.summary.loss_mean) == [pytest.approx(winners.mean())]
    assert set(whole.schedule.leads_to.dropna()) == set(winners.index)
    assert "flattered by selection" in text(whole) and "collapsed" not in text(whole)
    assert not (whole.path / "best.yaml").exists()

    line, rate = whole.schedule.query("leads_to == @whole.best"), whole.to_optax()["lr"]
    assert len(line) > 1 and list(line.parent[1:]) == list(line.member[:-1])
    assert whole.load(whole.best).settings["lr"] == whole.best_config["lr"] == line.lr.iloc[-1]
    moved = float(rate(np.arange(20)).sum())
    assert moved == pytest.approx((line.lr * np.diff([*line.step, 20])).sum())
    (fresh,) = verdict.confirmed
    starts = [0.37 * (each.settings["seed"] % 7) for each in fresh.members]
    assert fresh.values == pytest.approx([abs(x + moved - 20**0.5) for x in starts], abs=1e-5)
    assert len(starts) == 2 and "Fresh seeds: the winning schedule has" in text(whole)
    assert "the winners were selected at" in text(whole)


def test_another_ranking_orders_the_same_winners_and_claims_no_replay(whole):
    turned = gt.open(whole.path, rank_direction="max")
    assert turned.schedule.equals(whole.schedule)
    assert {turned.best, whole.best} == set(whole.schedule.leads_to.dropna())
    assert not turned.verdict.confirmed and "Fresh seeds" not in text(turned)
    with pytest.raises(gt.InputError, match="compare does not combine"):
        gt.open(whole.path, compare="lr")
    with pytest.raises(gt.InputError, match="rank_at=best does not combine"):
        gt.open(whole.path, rank_at="best")


def injected(lr, weight_decay):
    return optax.inject_hyperparams(optax.adamw)(lr, weight_decay=weight_decay)


@pytest.mark.parity
@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param("adamw", marks=pytest.mark.slow),
        injected,
    ],
)
def test_a_tasks_winner_and_its_replay_equal_a_plain_optax_loop(optimizer):
    task, grid = by_hand.task(optimizer=optimizer), {"lr": [1e-3, 3e-3], "weight_decay": [0.1, 1]}
    keys = {"steps": 12, "batch_size": 8, "pbt": {"every": 3, "share": 0.5}, "out": "run"}
    with pytest.raises(KeyboardInterrupt):
        gt.run(task, grid, search="pbt", callbacks=[Terminate(6)], report=False, **keys)
    results = gt.run(task, grid, search="pbt", confirm=1, report=False, **keys)
    schedules = results.to_optax()
    assert len({float(schedules["lr"](step)) for step in range(12)}) > 1
    plain = optax.inject_hyperparams(optax.adamw)(
        schedules["lr"], weight_decay=schedules["weight_decay"]
    )
    (fresh,) = results.view.confirmations
    for member, seed in [(results.best, 0), (fresh.id, fresh.settings["seed"])]:
        expected = by_hand.net_loop(plain, by_hand.batches(by_hand.TRAIN, seed, 8), 12)
        by_hand.assert_close(results.load(member).params, expected)


class Gained(nn.Module):
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, kernel_init=by_hand.fixed)(self.gain * x)


@pytest.mark.slow
@pytest.mark.parity
def test_a_perturbed_value_takes_effect_in_every_part_of_a_task():
    starts = {"lr": [0.1, 0.3], "weight_decay": [0.2, 0.1], "momentum": [0.5, 0.8]}
    starts |= {"clip_norm": [0.1, 0.2], "ema": [0.6, 0.3], "gain": [1.0, 1.5]}
    grid = gt.Grid.zip(starts) * gt.Grid(seed=range(4))
    keys = {"steps": 12, "batch_size": 8, "schedule": "linear", "diagnostics": True, "out": "run"}
    keys |= {"search": "pbt", "pbt": {"every": 2}, "report": False}
    task = by_hand.task(model=Gained, optimizer=optax.sgd)
    with pytest.raises(KeyboardInterrupt):
        gt.run(task, grid, callbacks=[Terminate(5)], **keys)
    results = gt.run(task, grid, **keys)

    def outputs(params, x, gain):
        return gain * x @ params["kernel"] + params["bias"]

    @jax.jit
    @jax.grad
    def gradient(params, x, y, gain):
        return by_hand.cross_entropy(outputs(params, x, gain), y).mean()

    for member in results.members.itertuples():
        schedules = results.to_optax(member)
        params = {"kernel": by_hand.fixed(None, (4, 3)), "bias": jnp.zeros(3)}
        trace, total, mass = optax.tree.zeros_like(params), optax.tree.zeros_like(params), 0
        for step, batch in zip(range(12), by_hand.batches(by_hand.TRAIN, member.seed, 8)):  # noqa: B905
            now = {key: float(schedules[key](step)) for key in starts}
            grads = gradient(params, *batch, now["gain"])
            clipping, rate = min(1, now["clip_norm"] / optax.tree.norm(grads)), 1 - step / 12
            for name, grad in grads.items():
                grad = clipping * grad + now["weight_decay"] * params[name]
                trace[name] = now["momentum"] * trace[name] + grad
                params[name] -= now["lr"] * rate * trace[name]
                total[name] = now["ema"] * total[name] + (1 - now["ema"]) * params[name]
            mass = now["ema"] * mass + 1 - now["ema"]
        expected = outputs(optax.tree.scale(1 / mass, total), by_hand.VAL[0], now["gain"])
        by_hand.assert_close(results.load(member).predict(by_hand.VAL[0]), expected)
        loss = by_hand.cross_entropy(expected, by_hand.VAL[1]).mean()
        by_hand.assert_close([member.val_loss, member.applied_lr], [loss, now["lr"] * rate])
    copies = results.schedule.dropna(subset="parent")
    assert copies.step.min() < 5 < copies.step.max()
    assert not any(copies[key].isin(values).all() for key, values in starts.items())


def in_train_state(optimizer):
    def init(key, seed, lr):
        return TrainState.create(apply_fn=None, params=chase.init(key, seed), tx=optimizer(lr))

    @jax.jit
    def step(state):
        state = state.apply_gradients(grads={"x": -1.0, "t": 0.0})
        return state.replace(params=state.params | {"t": state.params["t"] + 1})

    return gt.Program(init, step, lambda state: chase.evaluate(state.params))


def with_leaf(update):
    def step(state):
        return chase.step(state, state["lr"]) | {"lr": update(state["lr"])}

    return gt.Program(
        lambda key, seed, lr: chase.init(key, seed) | {"lr": lr}, step, chase.evaluate
    )


@pytest.mark.parametrize(
    "program",
    [
        in_train_state(optax.sgd),
        in_train_state(optax.inject_hyperparams(optax.sgd)),
        with_leaf(lambda lr: lr),
    ],
    ids=["closure", "inject_hyperparams", "leaf"],
)
def test_a_value_that_init_puts_in_the_state_follows_too(program, whole):
    results = evolve(program=program, confirm=2)
    assert_follows_schedule(results)
    fresh = (each.verdict.confirmed[0].values for each in (results, whole))
    np.testing.assert_allclose(*fresh, atol=1e-5)


def test_copies_need_no_compile_and_no_disk(programs, monkeypatch):
    evolve(search="grid", pbt=None, out="plain")
    for_a_grid = len(programs)
    writes = seams.spy(monkeypatch, seams.WRITE_STATE)
    reads = seams.spy(monkeypatch, seams.READ_STATE)
    evolve(confirm=2, pbt={"every": 1})
    assert len(programs) == 2 * for_a_grid > 0
    assert (len(writes), len(reads)) == (1, 0)


@pytest.mark.slow
def test_a_population_that_does_not_fit_decides_alike(whole):
    def init(key, seed):
        return chase.init(key, seed) | {"ballast": jnp.zeros(50_000)}

    def step(state, lr):
        return chase.step(state, lr) | {"ballast": state["ballast"] + 1}

    results = evolve(program=gt.Program(init, step, chase.evaluate), max_memory="6MB")
    assert_same(results, whole)
    assert len(saves("run")) > 1  # as it was trained in chunks
    assert (results.load(results.best).state["ballast"] == 20).all()


@pytest.mark.slow
def test_rounds_without_a_copy_do_not_fill_the_disk(monkeypatch):
    counts = []

    class Count(gt.Callback):
        def on_evaluation(self, member, step, metrics):
            counts.append(len(saves("run")))

    monkeypatch.setattr(seams.COPIES_OF_A_POPULATION, 10**15)  # so none fits
    tied = gt.Program(chase.init, chase.step, lambda state: {"loss": state["t"]})
    results = evolve(program=tied, pbt={"every": 2}, callbacks=[Count()])
    assert results.schedule.parent.isna().all() and 2 <= max(counts) <= 3


def test_a_diverged_member_is_replaced():
    results = evolve({"lr": [0.1, 0.3, 100.0, 200.0]})
    assert_follows_schedule(results)
    assert (results.schedule.step == 4).sum() == 2
    assert "every member diverged" in text(evolve({"lr": [100.0, 200.0]}, out="lost"))


@pytest.mark.slow
def test_states_stay_within_a_group_and_static_axes_are_compared():
    def step(state, lr, kind):
        return chase.step(state, lr if kind == "a" else jnp.abs(lr))

    grid = {"kind": ["a", "b"], "lr": RATES, "seed": [0, 1]}
    results = evolve(grid, gt.Program(chase.init, step, chase.evaluate), confirm=1, keep="best")
    assert_follows_schedule(results)
    members, copies = results.members.set_index("member"), results.schedule.dropna(subset="parent")
    place = members[["kind", "seed"]]
    assert (place.loc[copies.member].to_numpy() == place.loc[copies.parent].to_numpy()).all()
    winners = members.groupby(["kind", "seed"]).loss
    means = winners.min().groupby("kind").mean().sort_values()
    assert list(results.summary.kind) == list(means.index) and len(results.verdict.confirmed) == 2
    assert list(results.summary.loss_mean) == pytest.approx(list(means))
    kept = set()
    for member in members.index:
        with contextlib.suppress(gt.InputError):
            kept.add(results.load(member).id)
    assert kept == set(winners.idxmin())


def test_values_keep_to_their_ranges_and_a_collapse_is_named():
    def step(state, lr, momentum, shift):
        return {"loss": lr - momentum + shift}

    program = gt.Program(lambda key: {"loss": 0.0}, step, lambda state: state)
    grid = {"lr": gt.interval(0.01, 1, log=True), "momentum": [0.5, 0.9]}
    grid["shift"] = gt.interval(-1, 3)
    results = evolve(grid, program, samples=8, steps=60, pbt={"every": 1, "factor": 2})
    schedule = results.schedule
    assert schedule.lr.min() == 0.01 and schedule.lr.max() <= 1
    assert schedule["shift"].min() == -1 and schedule["shift"].max() <= 3
    assert 0.99 < schedule.momentum.max() < 1
    assert "a winner's lr collapsed from" in text(results)


def test_a_copy_inherits_what_is_not_perturbed(capsys):
    def init(key, seed, start):
        return chase.init(key, seed) | {"x": 2 * start}

    program = gt.Program(init, chase.step, chase.evaluate)
    results = evolve({"lr": RATES, "start": [0.0, 0.3]}, program)
    assert "note: start cannot be perturbed" in capsys.readouterr().err
    line = results.schedule.query("leads_to == @results.best")
    assert line.start.nunique() == 1 < line.lr.nunique()
    x = 2 * line.start.iloc[0] + results.to_optax()["lr"](np.arange(20)).sum()
    assert results.load(results.best).state["x"] == pytest.approx(x)


@pytest.mark.slow
@pytest.mark.parametrize("layouts", ["vmap", ["vmap", "loop"]], ids=["one group", "two"])
def test_a_loader_is_not_read_again_for_each_round(layouts):
    read = []

    class Loader:
        def __iter__(self):
            for index in range(10_000):
                read.append(index)
                yield np.full((1, 1), index, np.float32)

    def step(state, batch, lr):  # a batch out of its turn would move x
        return chase.step(state, lr + batch[0, 0] - state["t"])

    program = gt.Program(chase.init, step, chase.evaluate, train=Loader())
    assert_follows_schedule(evolve({"lr": RATES, "layout": layouts}, program))
    in_rounds = read.count(3)
    evolve({"lr": RATES}, program, search="grid", pbt=None, out="plain")
    assert read.count(3) == 2 * in_rounds


@pytest.mark.parametrize(("step", "keys"), [(8, {}), (10, {"checkpoint_every": 0})])
def test_an_interrupted_run_resumes_with_the_same_decisions(step, keys, whole):
    with pytest.raises(KeyboardInterrupt):
        evolve(callbacks=[Terminate(step)], **keys)
    before = trained("run")
    assert "Best so far" in text(gt.open("run"))
    assert_same(evolve(**keys), whole)
    assert before + trained("run") == 8 * 20 > trained("run")


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 10])
def test_an_interrupted_replay_goes_on_with_its_schedule(step, whole):
    evolve()
    with pytest.raises(KeyboardInterrupt):
        evolve(confirm=2, callbacks=[Terminate(step)])
    assert evolve(confirm=2).verdict.confirmed == whole.verdict.confirmed
    assert 0 < trained("run") < 2 * 20


@pytest.mark.slow
def test_a_member_that_raises_holds_up_only_its_own_population(whole):
    def check(lr, x):
        if Path("broken").exists() and lr > 0.7 and abs(x - 0.37) < 1e-6:  # where seed 1 starts
            raise ValueError("too fast")
        return lr

    def step(state, lr):
        lr = jax.pure_callback(check, jnp.float32(0), lr, state["x"], vmap_method="sequential")
        return chase.step(state, lr)

    Path("broken").touch()
    results = evolve(program=(program := gt.Program(chase.init, step, chase.evaluate)), confirm=1)
    statuses = results.members.groupby("seed").status.agg(sorted)
    assert list(statuses) == [["done"] * 4, ["failed"] + ["pending"] * 3]
    assert "Unfinished" in text(results) and not results.view.confirmations
    Path("broken").unlink()
    assert_same(evolve(program=program, unchanged=True), whole)  # as `check` reads a file


def test_a_run_gains_steps_seeds_and_a_replay(whole):
    evolve({"lr": RATES[::-1], "seed": [1]}, steps=8, eval_every=2)
    assert_same(evolve(pbt=None), whole)
    assert trained("run") == 8 * 20 - 4 * 8
    assert evolve(confirm=2).verdict.confirmed == whole.verdict.confirmed
    assert trained("run") == 2 * 20


def test_a_population_that_lost_a_state_starts_again(whole, capsys):
    evolve(steps=10, eval_every=2, keep="none")
    assert_same(evolve(), whole)
    assert "2 populations must start again" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("fits", [True, False])
def test_a_kill_after_any_save_or_damage_to_it_changes_no_decision(fits, monkeypatch):
    def rename(source, target, real=Path.rename):
        moved = real(source, target)
        if moved.parent.name == "saves" and not moved.name.startswith("."):  # a save is whole
            leftovers = shutil.ignore_patterns(".*", "lock")
            shutil.copytree("run", f"killed{len(os.listdir())}", ignore=leftovers)
        return moved

    grid, keys = {"lr": [0.1, 0.3, 0.7, 100.0]}, {"steps": 12, "layout": "loop", "quiet": True}
    with monkeypatch.context() as patched:
        patched.setattr(Path, "rename", rename)
        if not fits:
            patched.setattr(seams.COPIES_OF_A_POPULATION, 10**15)
        expected = evolve(grid, checkpoint_every=0, **keys)
    folders = sorted(Path().glob("killed*"))
    assert len(folders) >= 2
    for folder in folders:
        shutil.copytree(folder, damaged := f"{folder}-damaged")
        newest = max(saves(damaged), key=lambda path: (path / "records.npz").stat().st_mtime_ns)
        (newest / "records.npz").write_bytes(b"")
        for out in (folder, damaged):
            assert_same(evolve(grid, out=out, **keys), expected)
        assert trained(folder) < 4 * 12


FATAL = """
import os, time
from pathlib import Path
import chase, jax
from stored.write import Terminate

import gridtrain as gt

def die_at(t):
    if (t == 12).any():  # the first step after a round's copies
        while not list(Path("run").glob("store/saves/2*")):
            time.sleep(0.05)
        if Path("fatal").exists():
            os.kill(os.getpid(), 9)
    return t

def step(state, lr):
    t = jax.pure_callback(die_at, state["t"], state["t"], vmap_method="expand_dims")
    return chase.step(state | {"t": t}, lr)

PROGRAM = gt.Program(chase.init, step, chase.evaluate)
"""


@pytest.mark.slow
def test_sigkill_from_the_command_line(whole, monkeypatch):
    Path("fatal.py").write_text(FATAL)
    Path("fatal").touch()
    words = ["task=fatal.PROGRAM", *chase.WORDS[1:], "steps=20", "pbt.every=4", "out=run"]
    words += ["checkpoint_every=0"]
    monkeypatch.setenv("PYTHONPATH", str(Path(chase.__file__).parent), prepend=os.pathsep)
    done = subprocess.run([sys.executable, "-m", "gridtrain", *words], timeout=200)
    assert done.returncode == -signal.SIGKILL
    Path("fatal").unlink()
    assert main(words) == 0
    assert_same(gt.open("run"), whole)
    assert 0 < trained("run") < 8 * 20


@pytest.mark.slow
@pytest.mark.cpu
def test_under_a_launcher():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    shutil.copy(chase.__file__, ".")
    words = ["-m", "hydra/launcher=joblib", "workers=2", "steps=8", "pbt.every=4", "out=remote"]
    subprocess.run([sys.executable, "-m", "gridtrain", *chase.WORDS, *words], check=True)
    assert_same(remote := gt.open("remote"), evolve(steps=8))
    assert " on " in remote.view.info["devices"][0]


@pytest.mark.slow
def test_a_value_computed_from_an_axis_or_always_0_is_refused(capsys):
    words = ["search=pbt", "lr=1e-3,1e-2", "out=run"]
    assert main([*words, "weight_decay=${lr}"]) == 2
    assert "weight_decay is computed from an axis" in capsys.readouterr().err
    assert main([*words, "weight_decay=0", "pbt.perturb=lr,weight_decay"]) == 2
    assert "it is 0 for every member" in capsys.readouterr().err
    assert not os.listdir()


HALF_STORED = gt.Program(
    lambda key, seed, lr: chase.init(key, seed) | {"half": lr / 2},
    lambda state, lr: chase.step(state, lr / 2 + state["half"]) | {"half": state["half"] * 0.9},
    chase.evaluate,
)


def scored_by(state, lr):
    return {"loss": state["x"] * lr}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"lr": 0.1, "seed": [0, 1]}}, "at least 2 members.*nothing to perturb"),
        ({"program": by_hand.task(), "grid": {"model.hidden": [3, 4]}}, "model.hidden is static"),
        ({"grid": {"lr": RATES, "steps": [8, 9]}, "steps": None}, "compared at the same steps"),
        ({"pbt": {"every": 20}}, "pbt.every=20: the first round must end"),
        ({"pbt": {"perturb": "rl"}}, "pbt.perturb=rl: the run has no such setting"),
        ({"pbt": {"perturb": "seed"}}, "only a float that shares"),
        ({"program": with_leaf(lambda lr: lr * 0.9)}, "nothing to perturb.*into the state as lr"),
        ({"program": HALF_STORED}, "nothing to perturb.*into the state as half"),
        ({"program": gt.Program(chase.init, chase.step, scored_by)}, "behind loss takes lr"),
        ({"program": lambda key, lr: {"loss": lr}, "steps": None}, "runs to its end in one call"),
        ({"program": by_hand.task(optimizer="rprop")}, "into the state as .*step_sizes"),
        ({"sampler": "tpe", "samples": 8}, "sampler does not combine"),
        ({"patience": 2}, "patience does not combine"),
        ({"target": {"metric": "loss", "value": 0, "stop": True}}, "target.stop does not combine"),
        ({"rank_at": "best"}, "rank_at does not combine"),
        ({"rank_by": "best_loss"}, "rank_by=best_loss does not combine"),
        ({"compare": "lr"}, "compare does not combine"),
        ({"replicates": "lr"}, "replicates does not combine"),
    ],
)
def test_what_a_population_cannot_do_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(gt.InputError, match=message):
        evolve(**changes)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": "grid", "pbt": None}, "holds populations"),
        ({"pbt": {"every": 5}}, "trained with pbt.every=4"),
        ({"pbt": {"factor": 2}}, "trained with pbt.factor=1.25"),
        ({"rank_direction": "max"}, "trained with rank_direction=min"),
        ({"steps": 12}, "cannot go back"),
        ({"grid": {"lr": [*RATES, 0.9], "seed": [0, 1]}}, "with other members"),
        ({"grid": {"lr": RATES}}, "that this grid lacks"),
    ],
)
def test_a_change_to_the_past_is_refused(changes, message, whole):
    shutil.copytree(whole.path, "run")
    before = snapshot("run")
    with pytest.raises(gt.InputError, match=message):
        evolve(**changes)
    assert snapshot("run") == before


def test_another_searchs_folder_is_refused_and_can_be_overwritten(whole):
    plain = evolve(search="grid", pbt=None)
    with pytest.raises(gt.InputError, match="holds members of another search"):
        evolve()
    assert_same(evolve(overwrite=True), whole)
    assert evolve(search="grid", pbt=None, overwrite=True).members.equals(plain.members)
    assert not list(Path("run").rglob("schedule.csv")) + list(Path("run").rglob("lineage.json"))
    assert not json.loads(Path("run/run.json").read_text())["has_lineage"]
