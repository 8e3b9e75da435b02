"""Halving, early stopping and sampling inside the sweep loop, on losses known by formula."""

import json
from pathlib import Path

import jax.numpy as jnp
import pytest
import seams
from descent import PROGRAM, assert_exact, descend
from processes import STEERED, rows, saves, started, status, tables, trained, wait_for

import gridtrain as gt
from gridtrain.cli.main import main

RATES = [round(0.001 * n, 3) for n in range(1, 17)]


@pytest.mark.slow
def test_halving_trains_what_it_says_and_a_later_grid_finishes_the_rest():
    with seams.step_compiles() as compiles:
        halved = descend(RATES, [0, 1], steps=100, search="halving")
    assert len(compiles) == 1
    reached = halved.members.groupby("lr").steps.agg(list)
    assert list(reached) == [[10, 10]] * 12 + [[40, 40]] * 3 + [[100, 100]]
    assert list(halved.summary.status) == ["done"] + ["stopped"] * 15
    assert trained("run") == 2 * (12 * 10 + 3 * 40 + 100)
    assert "late bloomers" in str(halved.verdict)

    full = descend(RATES, [0, 1], steps=100, out="full")
    survivors = halved.members.query("status == 'done'").member
    histories = (each.history for each in (halved, full))
    own = [each[each.member.isin(survivors)].to_numpy().tolist() for each in histories]
    assert own[0] == own[1] != []

    assert_exact(descend(RATES, [0, 1], steps=100))
    assert trained("run") == 2 * (12 * 90 + 3 * 60)
    assert tables("run") == tables("full")


@pytest.mark.slow
def test_halving_in_a_used_folder_decides_as_in_a_fresh_one(capsys):
    keys = {"steps": 40, "eval_every": 10, "search": "halving"}
    fresh = descend(RATES[:8], out="fresh", **keys).members.drop(columns="member")
    descend(RATES[:8], steps=10, eval_every=10)  # which has no evaluation at the rung, step 4
    for _ in range(2):
        assert descend(RATES[:8], **keys).members.drop(columns="member").equals(fresh)
    assert trained("run") == 0
    assert "8 members evaluated at other steps" in capsys.readouterr().err

    descend(RATES[:8], steps=40, eval_every=4, out="full")
    halved = descend(RATES[:8], out="full", **keys | {"eval_every": 4})
    assert (trained("full"), list(halved.members.steps)) == (0, list(fresh.steps))
    assert "7 members that halving stopped had been trained further" in capsys.readouterr().err
    assert gt.open("full").members.equals(halved.members)
    with pytest.raises(gt.InputError, match=r"at step 4 in these results.* stored at step 40"):
        halved.load(halved.members.member[0])


def test_an_evaluation_at_a_rung_does_not_count_towards_patience():
    rates, keys = [0.0, 0.01, 2.01], {"steps": 100, "eval_every": 10, "patience": 2}
    descend(rates, search="halving", halving={"first_step": 3}, **keys)
    assert list(descend(rates, **keys).members.steps) == [30, 100, 30]
    assert trained("run") == 2 * 27


def test_patience_that_comes_later_stops_where_it_would_have(capsys):
    first = descend([0.0, 0.01], steps=100)
    members = descend([0.0, 0.01], steps=100, patience=2).members
    assert (list(members.steps), trained("run")) == ([30, 100], 30)
    assert "1 member evaluated at other steps" in capsys.readouterr().err
    assert first.load(first.members.member[0]).step == 100


@pytest.mark.slow
def test_what_the_release_finished_under_mixed_spacing_repeats_without_training():
    descend(steps=20)
    descend(steps=30)
    assert trained("run") == 2 * 10
    info = json.loads(Path("run/run.json").read_text())
    info["options"]["patience"] = 5  # as if the last command had finished with it
    Path("run/run.json").write_text(json.dumps(info))
    for _ in range(2):
        descend(steps=30, patience=5)
        assert trained("run") == 0
    descend(steps=30, patience=4)
    assert trained("run") == 2 * 30


def constant_losses(losses):
    """A program whose loss is `losses[name][seed]`, less a little for each step."""
    return gt.Program(
        lambda key, seed, name: jnp.float32(losses[name])[seed],
        lambda state: state - 0.001,
        lambda state: {"loss": state},
    )


def test_halving_decides_on_the_mean_over_seeds():
    program = constant_losses({"lucky": [1, 9], "steady": [3, 4], "broken": [1, jnp.nan]})
    grid = gt.Grid(name=["lucky", "steady", "broken"], seed=[0, 1])
    results = gt.run(program, grid, steps=10, search="halving", halving={"first_step": 5})
    assert list(results.members.status) == [*["stopped"] * 2, *["done"] * 2, "stopped", "diverged"]
    assert list(results.summary.name) == ["steady", "lucky", "broken"]


def test_a_stopped_config_never_outranks_a_finisher():
    results = descend([0.01, 1.0, 2.1], steps=100, search="halving", rank_direction="max")
    assert list(results.summary.lr) == [2.1, 0.01, 1.0]
    # This one ends below where the stopped one stood.
    results = descend([0.01, 0.02], steps=100, search="halving", rank_direction="max", out="other")
    assert list(results.summary.status) == ["done", "stopped"]
    assert results.summary.loss_mean.iloc[0] < results.summary.loss_mean.iloc[1]


def test_patience_and_a_target_stop_members():
    members = descend([0.0, 0.01, 2.01], steps=100, patience=2).members
    assert list(members.steps) == [30, 100, 30]
    assert list(members.stopped_by.fillna("")) == ["patience", "", "patience"]
    assert trained("run") == 160

    target = {"metric": "loss", "value": 0.5, "stop": True}
    members = descend([0.001, 0.01, 0.1], steps=100, target=target, out="other").members
    assert list(members.steps) == [100, 70, 10]  # 0.99^69 and 0.9^7 are the first below a half
    assert list(members.steps_to_target.fillna(0)) == [0, 70, 10]


def test_more_samples_train_only_the_new_ones():
    def sample(count):
        grid = gt.Grid(lr=gt.interval(1e-3, 1e-1, log=True), seed=[0, 1])
        return gt.run(PROGRAM, grid, samples=count, steps=10, out="run", report=False)

    few, more = sample(4), sample(7)
    assert trained("run") == 3 * 2 * 10
    assert list(more.members.member[:8]) == list(few.members.member)
    assert_exact(more)


def test_confirm_trains_the_leaders_on_fresh_seeds():
    results = descend([0.01, 0.02, 0.03, 0.04], [0, 1], confirm=2)
    fresh = results.view.confirmations
    assert sorted(m.settings["lr"] for m in fresh) == [0.02, 0.02, 0.03, 0.03, 0.04, 0.04]
    assert not {m.settings["seed"] for m in fresh} & {0, 1}
    assert (len(results.members), trained("run")) == (8, 140)


def test_a_first_step_past_the_end_is_refused():
    with pytest.raises(gt.InputError, match=r"halving\.first_step=10: .* Try 1"):
        descend(search="halving", halving={"first_step": 10})


@pytest.mark.slow
@pytest.mark.optimized
def test_halving_decides_the_same_after_a_kill(tmp_path):
    line = STEERED.replace("0.001,0.01", "0.0001,0.001,0.003,0.01") + " search=halving"
    line += " halving.factor=2 halving.first_step=16 eval_every=8"
    assert main([*line.split(), "out=unbroken"]) == 0
    (tmp_path / "slow").touch()
    with started(f"gridtrain {line} out=run") as process:
        wait_for(lambda: "2 configs to step 32" in (tmp_path / "log").read_text(), process)
        seen = set(saves("run"))
        wait_for(lambda: set(saves("run")) - seen, process)
        process.kill()
        assert status(process) == -9
    (tmp_path / "slow").unlink()
    assert main([*line.split(), "out=run"]) == 0
    assert [row["steps"] for row in rows("run")] == ["16", "16", "32", "1000"]
    assert trained("run") < trained("unbroken")
    assert tables("run") == tables("unbroken")
