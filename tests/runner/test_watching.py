"""What can be seen of a sweep that is running, was interrupted or went wrong."""

import re
import signal
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sklearn.metrics
from descent import PROGRAM, descend
from processes import rows, started, trained, wait_for

import gridtrain as gt
from gridtrain.cli.main import main

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
QUIETLY = {"out": "run", "report": False, "quiet": True}


def lines(results):
    return {line.topic: line for line in results.verdict.lines}


def test_groups_at_different_steps_are_compared_at_one_that_all_reached():
    """The slow method ends lower only because it got further."""

    def step(state, method):
        return {"w": state["w"] * {"slow": 0.9, "fast": 0.7}[method]}

    program = gt.Program(PROGRAM.init, step, PROGRAM.evaluate)
    keys = QUIETLY | {"eval_every": 2, "compare": "method"}
    grid = {"method": ["slow", "fast"], "seed": [0, 1]}
    gt.run(program, grid, steps=4, **keys)
    gt.run(program, grid | {"method": ["slow"]}, steps=40, **keys | {"compare": None})

    class Interrupting(gt.Callback):
        def on_start(self, view):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        gt.run(program, grid, steps=40, callbacks=[Interrupting()], **keys)
    results = gt.open("run")
    said = lines(results)
    assert results.best_config == {"method": "fast"}
    assert said["Best so far"].text.endswith("at step 4.")
    assert not {"Best", "Clear", "Ahead"} & said.keys()
    assert "method=slow" in said["Finished"].text
    assert results.summary.loss_mean.tolist() == pytest.approx([1.5 * 0.7**4, 1.5 * 0.9**4], 1e-5)
    assert results.summary.compared_at.tolist() == [4, 4]
    assert results.members.evaluated_at.tolist() == [40, 40, 4, 4]


@pytest.mark.slow
def test_a_running_sweep_opens_with_what_its_tables_show():
    line = "gridtrain steps=100000000 eval_every=500 quiet=true report=false out=run"
    with started(line) as process:
        wait_for(lambda: Path("run/history.csv").exists() and rows("run", "history"), process)
        first, results = rows("run", "history")[0], gt.open("run")
        assert results.history.val_loss[0] == pytest.approx(float(first["val_loss"]))
        assert re.match(r"\d+% done, with about .* left", lines(results)["Running"].text)
    said = lines(gt.open("run"))
    assert "Running" not in said and "steps=100000000" in said["Unfinished"].code


def test_a_failed_members_error_is_stored(capsys):
    def check(lr):
        if lr > 0.015:
            raise ValueError("the rate is out of range")

    def step(state, lr):
        jax.debug.callback(check, lr)
        return PROGRAM.step(state, lr)

    descend(program=gt.Program(PROGRAM.init, step, PROGRAM.evaluate), report=True, quiet=True)
    capsys.readouterr()
    main(["show", "run"])
    for shown in (capsys.readouterr().out, Path("run/report.html").read_text("utf-8")):
        assert "lr=0.02" in shown and "the rate is out of range" in shown


@pytest.mark.slow
@pytest.mark.parametrize("diagnostics", [False, True])
def test_a_member_that_diverges_before_an_evaluation_keeps_its_last_finite_step(diagnostics):
    y = X[:, :1] * X[:, 1:2]
    task = gt.Task(model=nn.Dense(1), optimizer="sgd", loss="mse", train=(X, y))
    keys = QUIETLY | {"batch_size": "full", "diagnostics": diagnostics}
    unmoved = gt.run(task, {"lr": 0.0}, steps=1, **keys | {"out": False})
    results = gt.run(task, {"lr": 1e4}, steps=200, eval_every=100, **keys)

    def loss(params):
        return jnp.mean((X @ params["kernel"] + params["bias"] - y) ** 2)

    params, seen = unmoved.load(unmoved.best).params, []
    while True:
        value, gradient = jax.value_and_grad(loss)(params)
        if not np.isfinite(value):
            break
        seen.append((float(value), float(optax.tree.norm(gradient))))
        params = jax.tree.map(lambda p, g: p - 1e4 * g, params, gradient)
    (row,) = results.history.itertuples()
    assert results.members.status.tolist() == ["diverged"] and row.step >= len(seen) - 1
    kept = (row.batch_loss, row.grad_norm) if diagnostics else (row.train_loss,)
    assert kept == pytest.approx(seen[row.step - 1][: len(kept)], 1e-3)


@pytest.mark.slow
def test_without_jit_the_users_code_gets_concrete_arrays():
    seen = []

    def step(state, lr):
        if not isinstance(state["w"], jax.core.Tracer):
            seen.append(float(state["w"][0]))
        return PROGRAM.step(state, lr)

    with jax.disable_jit():
        results = descend([0.5], program=gt.Program(PROGRAM.init, step, PROGRAM.evaluate), steps=3)
    assert seen == [1, 0.5, 0.25] and results.members.loss.tolist() == [0.125]


@pytest.mark.slow
@pytest.mark.parametrize("search", ["grid", "pbt"])
def test_without_jit_code_that_needs_plain_values_runs_too(search):
    seen = []

    def step(state, lr):
        if not isinstance(state["w"], jax.core.Tracer):
            seen.append(lr)
        return PROGRAM.step(state, float(lr))

    program = gt.Program(PROGRAM.init, step, PROGRAM.evaluate)
    keys = {"program": program, "steps": 4, "search": search}
    expected = descend([0.1, 0.2, 0.3, 0.4], out="jitted", **keys).members.loss.tolist()
    with jax.disable_jit():
        found = descend([0.1, 0.2, 0.3, 0.4], **keys).members.loss.tolist()
    assert found == pytest.approx(expected, 1e-5)
    assert search == "pbt" or sorted(seen) == sorted([0.1, 0.2, 0.3, 0.4] * 4)


def test_debug_nans_stops_in_the_users_line():
    def step(state, lr):
        return {"w": jnp.sqrt(state["w"] - lr)}

    program = gt.Program(PROGRAM.init, step, PROGRAM.evaluate)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="sqrt") as caught:
        descend([0.9], program=program)
    assert any("jnp.sqrt" in str(entry.statement) for entry in caught.traceback)


@pytest.mark.slow
def test_a_new_metric_is_scored_from_the_stored_weights():
    labels = X[:, 0] + X[:, 1] > 0

    def run(metrics, **keys):
        task = gt.Task(metrics=metrics, train=(X, labels), val=(X, labels))
        return gt.run(task, {"lr": [0.01, 0.1]}, steps=10, **QUIETLY | keys)

    before = run([]).members
    with pytest.raises(gt.InputError, match=r"without val_auc.*whole curve"):
        run(["auc"], rank_by="val_auc", rank_at="best")
    results = run(["auc"])
    assert trained("run") == 0 and results.members.member.equals(before.member)
    assert results.members.val_loss.equals(before.val_loss)
    for id_, auc in zip(before.member, results.members.val_auc, strict=True):
        scores = results.load(id_).predict_proba(X)[:, 1]
        assert auc == pytest.approx(sklearn.metrics.roc_auc_score(labels, scores), abs=1e-6)


def test_a_dry_run_times_a_few_steps_and_writes_nothing(capsys):
    descend(dry_run=True, steps=10**9)
    assert re.search(r"time: about \d+ (h|min|s).* to train", capsys.readouterr().out)
    assert not Path("run").exists()


def test_a_callback_by_its_import_path(capsys):
    Path("watchers.py").write_text(
        "import gridtrain\n"
        "class Printer(gridtrain.Callback):\n"
        "    def on_evaluation(self, member, step, metrics):\n"
        "        print('saw', member.settings['lr'], step)\n"
    )
    line = ["task=descent.PROGRAM", "lr=0.5", "steps=2", "eval_every=1", "report=false", "out=run"]
    assert main([*line, "callbacks=watchers.gridtrain"]) == 2
    assert "must name a subclass" in capsys.readouterr().err and not Path("run").exists()
    assert main([*line, "callbacks=watchers.Printer"]) == 0
    assert "saw 0.5 1\nsaw 0.5 2\n" in capsys.readouterr().out
