"""No winner is called on a score whose own definition is swept."""

import json
import shlex

import jax
import numpy as np
import pytest
from simulated import scored

import gridtrain as gt
from gridtrain.analysis.verdict import verdict
from gridtrain.cli.main import main


def lines(judged):
    return {line.topic: line for line in judged.lines}


def swept(metrics=("val_loss", "train_mae", "val_mae", "test_mse"), **info):
    def score(s):
        return [[s["beta"] * s["lr"] + 0.01 * s["seed"]] * len(metrics)]

    info.setdefault("incomparable", {"val_loss": ["beta"]})
    axes = {"beta": [1.0, 4.0], "lr": [1.0, 2.0], "seed": range(3)}
    return verdict(scored(axes, score, metrics=metrics, **info))


def test_only_configs_that_are_measured_alike_are_tested():
    judged = swept()
    assert not {"Clear", "Variation"} & set(lines(judged))
    assert "beats the other finished config with the same beta" in lines(judged)["Ahead"].text
    assert [config.settings["beta"] for config in judged.tied] == [4, 4]
    assert [edge.axis for edge in judged.edges] == ["lr"]
    assert lines(judged)["Not comparable"].code.endswith("gridtrain show runs/a rank_by=val_mae")


@pytest.mark.parametrize(
    ("info", "is_clear"),
    [
        ({"options": {"rank_by": "val_mae"}}, True),
        ({"incomparable": {"val_loss": ["seed", "constant"]}}, True),
        ({"options": {"rank_at": "best"}}, False),
    ],
)
def test_it_follows_the_ranking_metric_and_the_axes_that_vary(info, is_clear):
    topics = lines(swept(**info))
    assert ("Clear" in topics, "Not comparable" not in topics) == (is_clear, is_clear)


def test_the_test_set_is_never_offered_instead():
    assert "a metric that is free of beta" in str(swept(("val_loss", "test_mse")))


def test_each_caveat_is_a_line():
    assert "Scores: One.\nScores: Two\\x1b." in str(swept(caveats=["One.", "Two\x1b."]))


@pytest.mark.slow
def test_a_task_records_the_axes_of_its_loss_and_metrics(tmp_path):
    x = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
    metrics = {"mae": lambda o, t: abs(o - t).sum(-1), "hits": lambda o, t, k: (o - t < k).sum(-1)}
    task = gt.Task(
        loss=lambda o, t, beta: beta * ((o - t) ** 2).sum(-1),
        metrics=metrics,
        train=(x, x),
        val=(x, x),
    )
    grid = {"beta": [0.1, 4.0], "k": [0.1, 1.0], "lr": [1e-3, 2e-3], "seed": [0, 1]}
    results = gt.run(task, grid, steps=1, out=tmp_path / "run", report=False)

    assert gt.open(results.path).view.info["incomparable"] == {
        f"{split}_{name}": [axis]
        for split in ("train", "val")
        for name, axis in [("loss", "beta"), ("hits", "k")]
    }
    assert "set rank_by=val_mae." in lines(results.verdict)["Not comparable"].text

    info = json.loads((results.path / "run.json").read_text())
    del info["incomparable"]  # as gridtrain 0.1.0 left it
    (results.path / "run.json").write_text(json.dumps(info))
    old = lines(gt.open(results.path).verdict)
    assert "takes beta, k" in old["Not comparable"].text
    assert "did not record" in old["Scores"].text


def test_a_program_records_the_axes_of_evaluate():
    program = gt.Program(lambda key, a: a, lambda s: s, lambda s, a, scale: {"loss": s * scale})
    results = gt.run(program, {"a": [1.0, 2.0], "scale": [1.0, 2.0]}, steps=1)
    assert results.view.info["incomparable"] == {"loss": ["scale"]}


@pytest.mark.parametrize("wrap", [lambda step: step, jax.jit], ids=["plain", "jit"])
def test_a_program_records_the_axes_that_flow_into_its_steps_metrics(wrap):
    def step(w, lr, beta, decay):
        loss, slope = jax.value_and_grad(lambda w: (w - 1) ** 2 + beta * w**2)(w)
        return (1 - decay) * w - lr * slope, {"loss": loss, "error": (w - 1) ** 2}

    grid = {"lr": [0.1, 0.2], "beta": [0.0, 1.0], "decay": [0.0, 0.1], "seed": [0, 1]}
    results = gt.run(gt.Program(lambda: 0.5, wrap(step)), grid, steps=3, rank_by="loss")
    assert results.view.info["incomparable"] == {"loss": ["beta"]}
    assert "set rank_by=error" in lines(results.verdict)["Not comparable"].text


def test_a_steps_static_axes_define_its_metrics_and_its_rate_never_does():
    def step(w, lr, norm, size):
        w = w - lr * w
        return w, {"loss": abs(w).sum() / size if norm == "l1" else (w**2).sum() / size}

    program = gt.Program(lambda size: np.ones(size, np.float32), step)
    grid = {"lr": [0.1, 0.2], "norm": ["l1", "l2"], "size": [1, 2]}
    assert gt.run(program, grid, steps=1, quiet=True).view.info["incomparable"] == {
        "loss": ["norm"]
    }


@pytest.mark.slow
def test_label_smoothing_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["loss.smoothing=0,0.5", "seed=0,1", "steps=2", "lr=0.1", "report=false", "out=a b"])
    printed = capsys.readouterr().out
    assert "Clear" not in printed
    (command,) = (line for line in printed.splitlines() if "gridtrain show" in line)

    assert main(["show", *shlex.split(command.partition("gridtrain show")[2])]) == 0
    printed = capsys.readouterr().out
    assert "with val_accuracy" in printed
    assert "Not comparable" not in printed
