"""`compare` and `replicates`: their keys, and what they change in a run."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from processes import snapshot
from scipy import stats
from simulated import scored

import gridtrain as gt
from gridtrain.analysis.verdict import verdict
from gridtrain.cli.command import parse
from gridtrain.cli.main import main
from gridtrain.search.ranked_configs import rank_configs

pytestmark = pytest.mark.slow


def init(key):
    return {"n": jnp.float32(0)}


def step(state):
    return {"n": state["n"] + 1}


def evaluate(state, seed, lr, delay):
    """A longer delay starts worse and ends better."""
    loss = jnp.where(state["n"] > delay, -delay, 100) + (lr - delay) ** 2
    return {"loss": loss + jnp.float32(seed % 2)}


GRID = {"delay": [1.0, 6.0], "lr": [0.0, 1.0, 6.0, 8.0], "seed": [0, 1]}
HALVING = {"search": "halving", "halving": {"first_step": 2, "factor": 4}}


def run(grid=GRID, **keys):
    keys = {"steps": 8, "eval_every": 2, "out": "run", "report": False, "quiet": True} | keys
    return gt.run(gt.Program(init, step, evaluate), grid, **keys)


def loadable(results):
    found = set()
    for row in results.members.itertuples():
        try:
            results.load(row.member)
        except gt.InputError:
            continue
        found.add((row.delay, row.lr))
    return found


def test_halving_confirm_and_keep_work_within_each_compared_value():
    starved = run(**HALVING, keep="best")
    assert set(starved.members.query("status == 'done'").delay) == {1}
    results, bests = run(**HALVING, compare="delay", confirm=2, keep="best"), {(1, 1), (6, 6)}
    done = results.members.query("status == 'done'")
    assert set(zip(done.delay, done.lr, strict=True)) == bests == loadable(results)
    fresh = [(m.settings["delay"], m.settings["lr"]) for m in results.view.confirmations]
    assert sorted(fresh) == sorted([*bests] * 2)
    assert results.best_config == {"delay": 6, "lr": 6}


def test_comparing_afterwards_regains_each_values_weights():
    assert loadable(run(keep="best")) == {(6, 6)}
    assert loadable(run(keep="best", compare="delay")) == {(1, 1), (6, 6)}


def test_replicates_are_averaged_halved_confirmed_and_kept_together():
    full = run().members.groupby("lr").loss.mean().sort_values()
    results = run(replicates="delay", confirm=1)
    assert results.view.info["member_steps"] == 3 * 2 * 8
    assert "delay" not in results.summary
    assert [*results.summary.lr] == [*full.index]
    assert [*results.summary.loss_mean] == [*full]
    assert {*results.summary.seeds} == {4}
    assert [config.seeds for config in results.verdict.confirmed] == [2, 2, 2]
    assert results.best_config == {"lr": full.index[0]}
    halved = run(**HALVING, replicates="delay", keep="best", out="halved")
    assert loadable(halved) == {(1, 1), (6, 1)}


def test_the_plan_counts_a_config_once_for_all_its_replicates(capsys):
    run(replicates="delay", dry_run=True)
    assert "16 members, 4 configs" in capsys.readouterr().out


def test_sobol_samples_are_halved_within_each_compared_value():
    grid = GRID | {"lr": gt.interval(0.0, 8.0)}
    members = run(grid, samples=8, compare="delay", **HALVING).members
    assert members.query("status == 'done'").groupby("delay").lr.nunique().to_dict() == {1: 1, 6: 1}


def test_each_sampled_config_has_every_replicate():
    results = run(GRID | {"lr": gt.interval(0.0, 8.0)}, samples=3, replicates="delay")
    assert [*results.members.groupby("lr").size()] == [4, 4, 4]
    command = parse(["data=digits,modular", "lr=interval(0.0,1.0)", "samples=3", "replicates=data"])
    drawn = [(point["lr"], point["data"]) for point in command.grid.points(3)]
    assert len(set(drawn)) == 6 == 2 * len({lr for lr, _ in drawn})


def test_ties_are_paired_by_seed_over_the_mean_of_its_replicates():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(30):
        table = 50 + 2 * rng.normal(size=(3, 4)) + rng.normal(size=(2, 3, 4))
        table[1] += 1
        judged = verdict(
            scored(
                {"name": [0, 1], "env": [0, 1, 2], "seed": range(4)},
                lambda s, table=table: table[s["name"], s["env"], s["seed"]],
                {"replicates": ["env"]},
            )
        )
        p = stats.ttest_rel(*table.mean(axis=1)).pvalue
        outcomes.add((bool(p > 0.05), bool(judged.tied)))
    assert outcomes == {(True, True), (False, False)}


def test_arms_are_the_combinations_of_the_compared_axes():
    axes = {"a": ["x", "y"], "b": [[1], [2]], "lr": [1, 2]}
    scores = scored(axes, lambda s: s["lr"] - s["b"][0] / 4, {"compare": "a,b"})
    configs = rank_configs(scores)
    assert [*configs.ranking.arms(scores.grid.table)] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [*configs.arm[configs.arm_bests]] == [1, 3, 0, 2]


UNEVEN = gt.Grid(GRID).exclude(delay=6.0, lr=8.0)


@pytest.mark.parametrize(
    ("grid", "keys", "message"),
    [
        (GRID, {"compare": "dealy"}, "does not sweep 'dealy'. Did you mean 'delay'"),
        (GRID, {"replicates": "env"}, "replicates=env: this run does not sweep"),
        (GRID, {"compare": "seed"}, "averaged over seed, so it cannot be compared"),
        (GRID, {"compare": 3}, "must name axes"),
        (GRID, {"compare": "delay", "replicates": ["delay"]}, "either compared or averaged"),
        (GRID | {"delay": [1.0]}, {"compare": "delay"}, "nothing to compare"),
        (GRID | {"lr": gt.interval(0.0, 1.0)}, {"compare": "lr", "samples": 4}, "List the values"),
        (GRID | {"lr": gt.interval(0.0, 1.0)}, {"replicates": "lr", "samples": 4}, "List them"),
        (GRID | {"lr": np.arange(1001.0)}, {"compare": "lr"}, "the limit is 1,000"),
        (GRID, {"compare": "lr", "samples": 3}, "reach only [123] of the values of lr"),
        (UNEVEN, {"replicates": "delay"}, "lr=8.0 has no member with delay=6.0"),
        (gt.Grid(GRID).exclude(delay=6.0, lr=8.0, seed=1), {"replicates": "delay"}, "same seeds"),
        (GRID, {"aggregate": "medain"}, "Did you mean 'median'"),
        (GRID, {"pbt": {"every": 2}}, "Add search=pbt"),
        (GRID, {"search": "pbt", "pbt": {"share": 0.6}}, "at most 0.5"),
        (GRID, {"search": "pbt", "pbt": {"factor": 1}}, "must be above 1"),
    ],
)
def test_refusals_come_before_anything_is_written(grid, keys, message):
    before = snapshot(Path())
    with pytest.raises(gt.InputError, match=message):
        run(grid, **keys)
    assert snapshot(Path()) == before


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("compare", "optimizer,lr"),
        ("replicates", "[optimizer,lr]"),
        ("pbt.perturb", "'optimizer, optimizer.lr'"),
        ("pbt.perturb", "optimizer,lr"),
    ],
)
def test_lists_of_axis_names_are_not_axes(key, text):
    Path("study.yaml").write_text(f"{key}: {text}")
    for word in (f"{key}={text}", "sweep=study.yaml"):
        command = parse(["optimizer=sgd,adam", "lr=1,2", "search=pbt", word])
        assert command.options.to_keys()[key] == ["optimizer", "lr"]
        assert (command.grid.axes, len(command.grid)) == (("optimizer", "lr"), 4)


def test_the_users_own_settings_are_set_with_their_part(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("own_graph.py").write_text("def net(aggregate='sum', replicates=1): ...")

    def split(line, key="aggregate"):
        command = parse(line.split())
        return getattr(command.options, key), command.grid.points()[-1].get(f"model.{key}")

    assert split("aggregate=iqm") == split("+aggregate=iqm") == ("iqm", None)
    assert split("model=own_graph.net model.aggregate=sum,max") == ("mean", "max")
    assert split("model=own_graph.net model.aggregate=sum aggregate=iqm") == ("iqm", "sum")
    assert split("model=own_graph.net model.replicates=2,3", "replicates") == ((), 3)
    assert split("+compare=lr lr=1,2", "compare") == (("lr",), None)
    with pytest.raises(gt.InputError, match="aggregate applies to the whole run"):
        split("aggregate=mean,iqm")
    with pytest.raises(gt.InputError, match="aggregate=max"):
        split("+aggregate=max")
    for line in ("aggregate=median", "+aggregate=median"):
        with pytest.raises(gt.InputError, match=r"write model\.aggregate"):
            split(f"model=own_graph.net {line}")

    def train(key, compare, aggregate):
        return {"loss": jnp.float32(compare + len(aggregate))}

    results = gt.run(train, {"compare": [1.0, 2.0], "aggregate": "max"}, aggregate="median")
    assert [*results.summary.loss_median] == [4, 5]


def test_best_yaml_trains_every_replicate_again(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("own_envs.py").write_text("def train(key, lr, size): return {'loss': lr * size}")
    words = ["task=own_envs.train", "lr=2.0,1.0", "+env=3.0,5.0", "size=${env}", "report=false"]
    assert main([*words, "replicates=env", "out=run"]) == 0
    assert main(["sweep=run/best.yaml", "report=false", "out=again"]) == 0
    again = gt.open("again")
    assert ([*again.members.loss], [*again.summary.loss_mean]) == ([3, 5], [4])
