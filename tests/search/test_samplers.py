"""`sampler=`, on a program whose loss is a known function of its settings."""

import functools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import seams
from processes import snapshot

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.main import main

pytestmark = pytest.mark.slow

optuna = pytest.importorskip("optuna")

SHAPES = {"flat": 0.0, "raised": 1.0, "high": 2.0}


def bowl(x, y, shape="flat", seed=0):
    return (x - 0.2) ** 2 + (y - 0.7) ** 2 + SHAPES[shape] + seed * (x - 0.5) / 10


def init(key):
    return {"loss": jnp.zeros(()), "step": jnp.zeros(())}


def step(state, x, y, seed, shape="flat", cliff=2.0):
    """Falls towards the bowl, and diverges beyond the cliff."""
    loss = bowl(x, y, shape, seed) + 2.0 ** -state["step"] * 1e-3
    return {"loss": jnp.where(x > cliff, jnp.nan, loss), "step": state["step"] + 1}


BOWL = gt.Program(init, step, lambda state: {"loss": state["loss"]})
PLANE = gt.Grid(x=gt.interval(0, 1), y=gt.interval(0, 1))


def search(grid=PLANE, task=BOWL, **keys):
    usual = {"sampler": "tpe", "samples": 40, "round": 10, "steps": 20, "out": "run"}
    return gt.run(task, grid, **usual | {"report": False} | keys)


def settings(results):
    return results.members[["x", "y"]].to_numpy().tolist()


def steps_trained(results):
    return results.view.info["member_steps"]


@pytest.mark.parametrize("sampler", ["tpe", "cmaes"])
def test_rounds_start_with_sobol_and_close_in_on_the_mean_over_seeds(sampler, capfd):
    grid = PLANE * gt.Grid(seed=[0, 4])
    with seams.step_compiles() as compiles:
        results = search(grid, sampler=sampler, samples=83, layout="vmap")
    assert len(compiles) == 1  # though the last round has three configs
    assert "study" not in capfd.readouterr().err.replace(str(Path.cwd()), "")
    members = results.members
    assert (len(members), len(results.summary), results.view.info["groups"]) == (166, 83, 1)
    assert settings(results)[:20] == [[p["x"], p["y"]] for p in grid.points(10)]
    np.testing.assert_allclose(
        members.loss, bowl(members.x, members.y, seed=members.seed), atol=1e-6
    )
    # The mean over the seeds is least at x = 0.1, where seed 0 alone has 0.2.
    assert results.best_config == pytest.approx({"x": 0.1, "y": 0.7}, abs=0.04)
    assert members.loss[-40:].mean() < members.loss[:20].mean() / 3


def test_tpe_proposes_what_optunas_own_loop_does_with_those_scores():
    members = search(gt.Grid(x=gt.interval(0.01, 1, log=True), y=gt.interval(0, 1))).members
    span = optuna.distributions.FloatDistribution
    space = {"x": span(0.01, 1, log=True), "y": span(0, 1)}
    trained = [
        optuna.trial.create_trial(params={"x": x, "y": y}, distributions=space, value=loss)
        for x, y, loss in members[["x", "y", "loss"]].to_numpy().tolist()
    ]
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.add_trials(trained[:10])
    for start in (10, 20, 30):
        asked = [study.ask(space) for _ in range(10)]
        for trial, ours in zip(asked, trained[start:], strict=False):
            assert trial.params == pytest.approx(ours.params, rel=0.01)  # ours are rounded
            study.tell(trial, ours.value)


def test_lists_joins_and_exclusions():
    shapes = gt.Grid(shape=["high", "flat"], x=gt.interval(0, 1), y=[0.9, 0.1, 0.7, 0.3, 0.5])
    raised = gt.Grid(shape="raised", x=gt.interval(0.01, 1, log=True), y=range(2))
    grid = (shapes + raised).exclude(lambda point: 0.15 < point["x"] < 0.3)
    with seams.step_compiles() as compiles:
        results = search(grid, samples=96, round=12)
    members = results.members
    assert len(members) == len(results.summary) == 96
    assert not members.x.between(0.15, 0.3, "neither").any()
    assert set(members.query("shape == 'raised'").y) == {0, 1}
    assert set(members.query("shape != 'raised'").y) <= {0.1, 0.3, 0.5, 0.7, 0.9}
    assert len(compiles) == results.view.info["groups"] == 1
    assert (members["shape"][48:] == "flat").mean() > 0.6  # of a quarter at random
    assert results.best_config == pytest.approx({"shape": "flat", "x": 0.15, "y": 0.7}, abs=0.03)


def test_a_finite_grid_ends_when_all_of_it_is_trained(capsys):
    grid = gt.Grid(x=[0.1, 0.2, 0.3, 0.4], y=[0.5, 0.6, 0.7, 0.8]).exclude(x=0.1, y=0.5)
    assert sorted(settings(search(grid, round=4))) == [[p["x"], p["y"]] for p in grid]
    assert "the grid has only 15 configs" in capsys.readouterr().err


@pytest.mark.parametrize("sampler", ["tpe", "cmaes"])
def test_a_diverged_config_keeps_the_sampler_away(sampler):
    status = search(PLANE * gt.Grid(cliff=0.3), sampler=sampler, samples=80).members.status
    assert (status[:10] == "diverged").mean() >= 0.6
    assert (status[40:] == "diverged").mean() < 0.3


def test_sobol_goes_on_until_something_has_a_result():
    results = search(PLANE * gt.Grid(cliff=-1.0), samples=20)
    assert settings(results) == [[p["x"], p["y"]] for p in PLANE.points(20)]


def test_each_round_is_halved_and_patience_applies():
    keys = {"samples": 35, "round": 16, "steps": 100, "search": "halving", "patience": 3}
    results = search(**keys)
    for rows, expected in [(slice(16), [12, 3]), (slice(16, 32), [12, 3]), (slice(32, 35), [2, 0])]:
        members = results.members[rows]
        assert [(members.steps == rung).sum() for rung in (10, 40)] == expected
        winner = members.loc[bowl(members.x, members.y).idxmin()]
        assert 40 < winner.steps < 100  # once float32 shows no more gain
    assert results.members.loss[16:].mean() < results.members.loss[:16].mean() / 2
    again = search(**keys)
    assert steps_trained(again) == 0 and again.members.equals(results.members)


class Interrupt(gt.Callback):
    def __init__(self, after):
        self._after, self._seen = after, set()

    def on_evaluation(self, member, step, metrics):
        if member.id not in self._seen:
            self._seen.add(member.id)
            if len(self._seen) == self._after:
                os.kill(os.getpid(), signal.SIGINT)


NSGA = functools.partial(optuna.samplers.NSGAIISampler, population_size=5)


@pytest.mark.parametrize(
    "sampler", ["tpe", *(pytest.param(each, marks=pytest.mark.slow) for each in ("cmaes", NSGA))]
)
def test_stopping_and_raising_samples_end_as_one_run(sampler):
    whole = search(sampler=sampler, samples=60, out="whole")
    with pytest.raises(KeyboardInterrupt):
        search(sampler=sampler, callbacks=[Interrupt(after=25)])
    assert settings(gt.open("run")) == settings(whole)[:30]
    assert settings(search(sampler=sampler)) == settings(whole)[:40]
    raised = search(sampler=sampler, samples=60)
    assert raised.members.equals(whole.members) and steps_trained(raised) == 20 * 20
    lowered = search(sampler=sampler, samples=25)
    assert settings(lowered) == settings(whole)[:25] and steps_trained(lowered) == 0


_KILLED = """
import os, runpy, sys
import gridtrain as gt, optuna

class Kill(gt.Callback):
    seen = set()

    def on_evaluation(self, member, step, metrics):
        print(member.settings["x"], flush=True)
        self.seen.add(member.id)
        if len(self.seen) > 10:
            os.kill(os.getpid(), 9)

runpy.run_path(sys.argv[1])["search"](sampler=optuna.samplers.RandomSampler(), callbacks=[Kill()])
"""


def test_a_round_that_was_killed_in_training_resumes_with_its_proposals():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _KILLED, __file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    members = search(sampler=optuna.samplers.RandomSampler()).members  # which has no seed
    assert float(done.stdout.split()[-1]) in set(members.x[10:20])
    assert list(members.status) == ["done"] * 40


def test_stored_proposals_outlast_an_unseeded_sampler_but_not_an_overwrite():
    def unseeded(**keys):
        return search(sampler=optuna.samplers.CmaEsSampler(popsize=10), **keys)

    first = unseeded()
    longer = unseeded(samples=120, steps=30)
    assert settings(longer)[:40] == settings(first)
    assert steps_trained(longer) == 40 * 10 + 80 * 30
    assert longer.members.loss[-20:].median() < 0.02
    assert settings(unseeded(overwrite=True))[10:] != settings(first)[10:]

    (path,) = Path("run/store/proposals").iterdir()
    path.write_text(path.read_text()[:50])
    with pytest.raises(gt.InputError, match="is damaged, so the proposals are lost"):
        unseeded()


def test_members_in_the_folder_inform_the_search(capsys):
    near = gt.Grid(x=[0.15, 0.2, 0.25, 1.5], y=[0.65, 0.7, 0.75])
    gt.run(BOWL, near + near * gt.Grid(shape="high"), steps=20, out="run", report=False)
    gt.run(BOWL, gt.Grid(x=0.9, y=0.9), steps=10, out="run", report=False)
    informed, fresh = search(samples=20), search(samples=20, out="fresh")
    assert "the sampler also knows 9 stored configs" in capsys.readouterr().err
    assert len(informed.members) == 20 and informed.best_config == {"x": 0.2, "y": 0.7}
    assert steps_trained(informed) == 19 * 20
    assert informed.members.loss[11:].median() < fresh.members.loss[11:].median()


def test_a_group_that_only_a_later_round_has_is_checked_for_changed_code(monkeypatch):
    grid = PLANE * gt.Grid(shape=["flat", "raised"])
    _, later = search(grid, samples=8, round=1).members["shape"].unique()
    monkeypatch.setitem(SHAPES, later, 5.0)
    before = snapshot("run")
    with pytest.raises(gt.InputError, match="run was trained"):
        search(grid, samples=8, round=1)
    assert snapshot("run") == before


def test_the_note_of_what_keep_deletes_covers_every_stored_round(capsys):
    def notes(keep):
        search(samples=12, round=4, keep=keep)
        return re.findall("will delete the stored weights of (.*)", capsys.readouterr().err)

    assert notes("all") == []
    assert notes("best") == ["12 members, except those of the best config."]
    assert notes("best") == []
    assert notes("none") == ["1 member."]


def test_closures_and_whole_runs():
    def shifted(by):
        def shift(x):
            return x + by

        return shift

    def train(key, x, shift):
        return {"loss": shift(x) ** 2 + jnp.array([1.0, 0.0])}

    grid = gt.Grid(x=gt.interval(0, 1), shift=[shifted(1), shifted(-0.5)])
    gt.run(train, grid, samples=4, out="run", report=False)
    results = gt.run(train, grid, sampler="tpe", samples=8, round=1, out="run", report=False)
    by = results.members["shift"].map({"shifted(by=1)": 1, "shifted(by=-0.5)": -0.5})
    np.testing.assert_allclose(results.members.loss, (results.members.x + by) ** 2, atol=1e-6)
    assert results.view.info["groups"] == 2


def test_the_results_become_a_study():
    grid = PLANE * gt.Grid(seed=[0, 1], cliff=0.8, shape=["flat", "high"])
    results = search(grid, samples=20, search="halving", rank_by="loss", rank_direction="max")
    gt.open("run").to_optuna("sqlite:///study.db", "bowl")
    study = optuna.load_study(study_name="bowl", storage="sqlite:///study.db")
    assert study.best_params == results.best_config
    assert study.best_value == pytest.approx(results.summary.loss_mean[0])
    configs = results.members.groupby(["x", "y"], sort=False)
    for trial, ((x, y), members) in zip(study.trials, configs, strict=True):
        assert trial.params == {"x": x, "y": y, "shape": members["shape"].iloc[0]}
        status = members.status.iloc[0]
        assert trial.user_attrs["status"] == status
        assert trial.state.name == ("COMPLETE" if status == "done" else "PRUNED")
        if status != "diverged":
            last = trial.intermediate_values[members.steps.iloc[0]]
            assert last == pytest.approx(members.loss.mean())
    assert optuna.visualization.plot_slice(study).data
    with pytest.raises(gt.InputError, match="name=bowl: the storage has such a study"):
        results.to_optuna("sqlite:///study.db", "bowl")


def test_static_axes_that_cost_compiles_are_named_beforehand(capsys):
    def wide(key, width, x):
        return {"loss": jnp.ones(width).sum() * x}

    def plan(width, samples=50):
        grid = gt.Grid(width=width, x=gt.interval(0, 1))
        gt.run(wide, grid, sampler="tpe", samples=samples, round=4, dry_run=True)
        return capsys.readouterr().out

    widths = gt.interval(1, 9999, integer=True)
    assert "a proposal with a new value of width costs a compile, up to 46 more" in plan(widths)
    assert "costs a compile" not in plan([1, 2])
    with pytest.raises(gt.InputError, match="each value of width needs a compiled program"):
        plan(widths, samples=5000)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"samples": None}, "sampler=tpe: a sampler needs to know how many"),
        ({"sampler": None}, "round=10: only a sampler works in rounds"),
        ({"sampler": "tpee"}, "unknown sampler. Did you mean 'tpe'"),
        ({"sampler": 3}, "sampler=3: this must be tpe"),
        ({"sampler": "optuna.samplers.Nothing"}, "could not be made: AttributeError"),
        ({"sampler": "optuna.pruners.NopPruner"}, "this is a NopPruner, and not an Optuna sampler"),
        ({"sampler": optuna.samplers.GridSampler({"z": [1]})}, "GridSampler failed. .*x"),
        ({"round": 0}, "round=0: this must be a whole number from 1"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(keys, message):
    with pytest.raises(gt.InputError, match=message):
        search(**keys)
    assert not os.listdir()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(gt.InputError, match=r"optuna is not installed.*gridtrain\[optuna\]"):
        search()


def test_the_users_own_sampler_and_round_are_set_with_their_part(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("own_sampler.py").write_text("def net(sampler='ddim', round=1): ...")

    def split(line):
        command = parse(line.split())
        options, point = command.options, command.grid.points(2)[-1]
        return options.sampler, options.round, point.get("model.sampler"), point.get("model.round")

    assert split("sampler=tpe round=4 samples=8") == ("tpe", 4, None, None)
    assert split("+sampler=cmaes samples=8") == ("cmaes", None, None, None)
    own = "model=own_sampler.net samples=8"
    assert split(f"{own} model.sampler=ddpm model.round=2") == ("sobol", None, "ddpm", 2)
    assert split(f"{own} model.sampler=ddpm sampler=tpe") == ("tpe", None, "ddpm", None)
    with pytest.raises(gt.InputError, match="sampler applies to the whole run"):
        split("sampler=tpe,cmaes samples=8")
    with pytest.raises(gt.InputError, match=r"write model\.sampler"):
        split(f"{own} sampler=tpe")
    with pytest.raises(gt.InputError, match="round=4"):
        split("round=4")

    def train(key, round, sampler):
        return {"loss": jnp.float32(round + len(sampler))}

    assert list(gt.run(train, {"round": [1.0, 2.0], "sampler": "ddim"}).members.loss) == [5, 6]


def test_the_command_line_with_an_import_path_folds_and_a_derived_setting():
    words = "lr=tag(log,interval(1e-4,1e-1)) +drop=interval(0,0.5) model.dropout=${drop} steps=20"
    words += " data.folds=2 sampler=optuna.samplers.TPESampler samples=13 round=4 out=run"
    assert main(words.split()) == 0
    results = gt.open("run")
    assert (len(results.members), len(results.summary)) == (26, 13)
    info = json.loads(Path("run/run.json").read_text())
    assert (info["groups"], info["options"]["sampler"]) == (2, "optuna.samplers.TPESampler")


_OWN = """
import jax.numpy as jnp

def train(key, x, width):
    return {"loss": jnp.full(width, x).sum() * jnp.arange(3, 0, -1)}
"""


@pytest.mark.cpu
def test_a_launchers_jobs_get_the_groups_of_later_rounds():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    Path("own.py").write_text(_OWN)
    words = "-m hydra/launcher=joblib task=own.train x=interval(0,1) width=int(interval(1,99))"
    words += " sampler=optuna.samplers.RandomSampler samples=2 round=1 report=false out=run"
    command = [sys.executable, "-m", "gridtrain", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = gt.open("run")
    members = results.members
    assert members.width.nunique() == 2 and " on " in results.view.info["devices"][0]
    curves = np.outer(members.x * members.width, [3, 2, 1])
    np.testing.assert_allclose(results.history.loss, curves.ravel(), 1e-5)
    np.testing.assert_allclose(members.loss, members.x * members.width, 1e-5)
