import json
import math
import os
import random
import re
import shlex
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from simulated import member, product, scored, view

from gridtrain.analysis.report.data import chart_data
from gridtrain.analysis.shell import shell_command, shell_line
from gridtrain.analysis.tables import summary_columns
from gridtrain.analysis.verdict import verdict
from gridtrain.cli.command import parse
from gridtrain.grid.axes import Interval
from gridtrain.search.ranked_configs import leaders, rank_configs
from gridtrain.text import override_value


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """As in an activated environment, where commands start with `gridtrain`."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


def topics(judged):
    return [line.topic for line in judged.lines]


def best_at(axis, values, winner, **info):
    return verdict(scored({axis: values}, lambda s: float(s[axis] != winner), **info))


@pytest.mark.parametrize(("metric", "sign"), [("val_loss", 1), ("val_accuracy", -1)])
def test_the_best_and_its_ties(metric, sign):
    table = {"a": [4.0, 5.0, 6.0], "b": [4.3, 4.8, 6.1], "c": [6.0, 7.1, 7.9]}
    run = scored(
        {"name": list(table), "seed": range(3)},
        lambda s: sign * table[s["name"]][s["seed"]],
        metrics=[metric],
    )
    judged = verdict(run)
    assert judged.best.settings["name"] == "a"
    assert [config.settings["name"] for config in judged.tied] == ["b"]
    assert judged.interval == pytest.approx((5 * sign - 2.4841, 5 * sign + 2.4841), abs=1e-4)
    assert "1 config cannot be told apart from it: name=b." in str(judged)


def test_one_seed_is_untested():
    judged = best_at("lr", [0.1, 0.2, 0.3], 0.2)
    assert (judged.tied, judged.interval, topics(judged)) == (None, None, ["Best", "Untested"])


@pytest.mark.parametrize(
    ("axis", "values", "winner", "added"),
    [
        ("lr", [1e-3, 1e-2], 1e-2, [0.1, 1.0]),
        ("lr", [1e-3, 1e-2, 1e-1], 1e-3, [1e-5, 1e-4]),
        ("lr", [1e-3, 1e-2, 1e-1], 1e-2, []),
        ("lr", [0.1, 0.2, 0.3], 0.1, [0.025, 0.05]),
        ("weight_decay", [0.0, 0.1], 0.0, []),
        ("weight_decay", [0.0, 0.1], 0.1, [0.3, 1.0]),
        ("weight_decay", [0.0, 0.1, 0.2], 0.2, [0.3, 0.4]),
        ("optimizer.b2", [0.99, 0.999], 0.999, [0.9999, 0.99999]),
        ("optimizer.momentum", [0.0, 0.9], 0.9, [0.99, 0.999]),
        ("optimizer.momentum", [0.9, 0.99], 0.9, [0.818, 0.744]),
        ("model.dropout", [0.2, 0.5], 0.5, [0.688, 0.805]),
        ("model.dropout", [0.1, 0.4], 0.4, [0.7]),
        ("gamma", [0.9, 0.95, 0.99], 0.99, [0.998, 0.9996]),
        ("gae_lambda", [0.8, 0.95], 0.95, [0.9875, 0.99687]),
        ("gae_lambda", [0.5, 1.0], 1.0, []),
        ("unknown", [0.9, 0.95, 1.0], 1.0, []),
        ("unknown", [0.005, 0.05], 0.05, [0.5]),
        ("unknown", [0.1, 1.0], 1.0, [10, 100]),
        ("lr", [0.1, 0.5], 0.5, [2.5, 12.5]),
        ("vf_coef", [0.25, 0.5], 0.5, [1, 2]),
        ("use_bias", [0, 1], 1, []),
        ("schedule.warmup_steps", [2, 4], 4, [8]),
        ("model.width", [256, 512], 512, [1024, 2048]),
        ("model.layers", [1, 2], 1, []),
        ("model.layers", [2, 3, 4], 2, [1]),
        ("batch_size", [32, 64, "full"], 64, []),
        ("batch_size", [32, 64, "full"], 32, [8, 16]),
        ("shift", [-1.0, 0.0], 0.0, [1.0, 2.0]),
        ("model.bias", [False, True], True, []),
        ("data.train_fraction", [0.3, 0.5], 0.5, []),
    ],
)
def test_the_values_that_extend_an_axis(axis, values, winner, added):
    extension = best_at(axis, values, winner).extension
    assert set(extension.get(axis, values)) == {*values, *added}


def test_a_plateau_is_no_edge():
    assert verdict(scored({"lr": [0.1, 0.2, 0.4]}, lambda s: float(s["lr"] > 0.3))).edges == []


def test_the_gap_to_divergence_is_refined():
    judged = verdict(
        scored({"lr": [0.001, 0.01, 1.0]}, lambda s: None if s["lr"] == 1 else -s["lr"])
    )
    assert "next to divergence at lr=1" in str(judged)
    assert judged.command == "gridtrain lr=0.001,0.01,0.1,1.0 out=runs/a"


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (["-m", "+k=1,2", "out=x", "steps=5"], {}, "-m +k=1,2,4,8 out=runs/a steps=5"),
        (["sweep=s", "--config-dir", "c"], {}, "sweep=s --config-dir c k=1,2,4,8 out=runs/a"),
        (["h=[1],[2]", "overwrite=true"], {"overwrite": True}, "'h=[1],[2]' k=1,2,4,8 out=runs/a"),
        (["sweep=s"], {"overwrite": True}, "sweep=s k=1,2,4,8 out=runs/a overwrite=false"),
    ],
)
def test_the_extending_command(command, options, expected):
    judged = best_at("k", [1, 2], 2, command=command, options=options)
    assert judged.command == f"gridtrain {expected}"


def test_the_extending_command_keeps_every_old_member():
    words = ["lr=logspace(1e-4,1e-1,8)", "model.hidden=[8],[8,8]", "clip_norm=null,1,2", "out=a"]
    old = list(parse(words).grid.points(None))
    members = [member(s, -s["lr"] + (s["clip_norm"] != 1)) for s in old]
    judged = verdict(view(members, command=words, out="it's ${here}, 2"))

    extended = parse(shlex.split(judged.command)[1:])

    new = list(extended.grid.points(None))
    assert all(point in new for point in old)
    assert (len(old), len(new)) == (8 * 2 * 3, 10 * 2 * 3)
    assert extended.options.out == "it's ${here}, 2"


def test_the_extending_command_keeps_the_keys_that_the_run_was_shown_with():
    overrides = {"rank_by": "val_loss", "target.value": None}
    judged = best_at("k", [1, 2], 2, command=["rank_by=x", "k=1,2"], overrides=overrides)
    assert judged.command == "gridtrain rank_by=val_loss k=1,2,4,8 target.value=null out=runs/a"


def test_a_python_run_is_given_the_axes_instead():
    judged = best_at("k", [1, 2], 2, command=None)
    assert judged.command is None
    assert "k=[1, 2, 4, 8]" in str(judged)


def test_a_zipped_axis_is_never_replaced_alone():
    judged = verdict(view([member({"lr": lr, "k": k}, -lr) for lr, k in [(1.0, 8), (2.0, 4)]]))
    assert judged.command is None
    assert "lr=2 is the highest value tried (add 4 and 8" in str(judged)


def test_each_part_of_a_joined_grid_has_edges_of_its_own():
    points = product({"opt": ["adam"], "lr": [1e-3, 1e-2]}) + product({"opt": ["sgd"], "lr": [1.0]})
    judged = verdict(view([member(s, float(s["lr"] != 1e-2)) for s in points]))
    assert [(edge.kind, edge.value) for edge in judged.edges] == [("highest", 1e-2)]


def test_any_word_survives_the_shell():
    words = ["a b", "$(false)", "it's", "[1],[2]", "\x1b[31m'é\\\n", "~", "*"]
    line = shell_command(words)
    script = f'gridtrain() {{ printf "%s\\0" "$@"; }}; {line}'
    echoed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert echoed.decode().split("\0")[:-1] == words
    assert line.isprintable()


def test_words_are_quoted_for_cmd_exe_on_windows(monkeypatch):
    words = ["lr=1", "h=[1],[2]", 'out="a & b"', "it's", "50%PATH%", "a b\\"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = shell_line(words)
    assert line == r'''lr=1 "h=[1],[2]" "out=""a & b""" "it's" "50"^%"PATH"^%"" "a b\\"'''


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"a1 ,'\"\\$}=é[", "${", "e3", "null", "/"]), max_size=5))
def test_any_text_survives_hydra(parts):
    text = "".join(parts)
    override = OverridesParser.create().parse_override(f"out={override_value(text)}")
    assert OmegaConf.create({"out": override.value()}).out == text


@pytest.mark.parametrize(
    ("val", "train", "kind", "step"),
    [
        ([5, 4, 3, 2, 1], [5, 4, 3, 2, 1], "improving", 40),
        ([5, 2, 1, 2, 3], [5, 4, 3, 2, 1], "overfitting", 30),
        ([5, 2, 1, 2, 3], [5, 2, 1, 2, 3], "worsening", 30),
        ([5, 2, 1, 1.01, 1], [5, 4, 3, 2, 1], "level", 40),
    ],
)
@pytest.mark.parametrize("name", ["loss", "accuracy"])
def test_where_the_leaders_were_heading(val, train, kind, step, name):
    history = np.transpose([val, train]) / 10
    history = history if name == "loss" else 1 - history
    (trend,) = verdict(view([member({}, history)], [f"val_{name}", f"train_{name}"])).trends
    assert (trend.kind, trend.step) == (kind, step)


@pytest.mark.parametrize("evaluations", [4, 10, 200])
@pytest.mark.parametrize(("sign", "topic"), [(1, "Still improving"), (-1, "Getting worse")])
def test_a_curve_that_moves_one_way_at_every_evaluation_has_not_settled(evaluations, sign, topic):
    curve = 100 + sign * np.arange(1, evaluations + 1) ** -0.3
    assert topics(verdict(view([member({}, curve)])))[2:] == [topic]


def test_one_noisy_seed_is_no_trend():
    curves = [[5, 2, 1, 1, 3], [5, 2, 1, 1, 0.99], [5, 2, 1, 1, 0.99]]
    (trend,) = verdict(scored({"seed": range(3)}, lambda s: curves[s["seed"]])).trends
    assert trend.kind == "level"


@pytest.mark.parametrize(("rise", "least", "most"), [(0, 0, 3), (1, 28, 30)])
def test_noise_between_evaluations_is_no_trend_and_hides_none(rise, least, most):
    shape = 1 + rise * np.maximum(0, np.linspace(-0.4, 0.6, 20))
    curves = shape + 0.05 * np.random.default_rng(0).normal(size=(30, 20))
    kinds = [verdict(view([member({}, curve)])).trends[0].kind for curve in curves]
    assert least <= len(kinds) - kinds.count("level") <= most


def test_a_gap_in_a_curve_hides_no_trend():
    curves = [[math.nan, 5, 4, 4, 3, 2, 1], [math.nan, 5, math.nan, 4, 3, 2, 1]]
    (trend,) = verdict(scored({"seed": range(2)}, lambda s: curves[s["seed"]])).trends
    assert (trend.kind, trend.step, trend.then, trend.last) == ("improving", 50, 3, 1)


def test_variation_names_what_it_left_out():
    axes = {"lr": [0.1, 10.0], "k": [1, 2], "seed": [0, 1]}
    judged = verdict(scored(axes, lambda s: None if s["lr"] > 1 else s["k"] + s["seed"]))
    assert judged.variation.axes == pytest.approx({"k": 0.5})
    assert "leaves out 4 members (4 diverged), including all with lr=10. No share for lr" in str(
        judged
    )


def test_the_shares_of_variation():
    run = scored(
        {"a": [-1, 1], "b": [-1, 1], "seed": [0, 2]},
        lambda s: 4 * s["a"] + 3 * s["b"] + 2 * s["a"] * s["b"] + s["seed"],
    )
    variation = verdict(run).variation
    assert variation.axes == pytest.approx({"a": 16 / 30, "b": 9 / 30})
    assert (variation.interactions, variation.seeds) == pytest.approx((4 / 30, 1 / 30))


def sampled(score, count=40):
    rng = np.random.default_rng(0)
    points = [
        {"lr": 10**a, "idle": b} for a, b in rng.uniform([-4, 0], [0, 1], (count, 2)).tolist()
    ]
    spans = {
        "lr": {"low": 1e-4, "high": 1, "log": True},
        "idle": {"low": 0, "high": 1, "log": False},
    }
    members = [member(s, score(s), "diverged" if math.isnan(score(s)) else "done") for s in points]
    return view(members, options={"samples": count}, intervals=spans)


def test_scattered_points():
    run = sampled(lambda s: math.log10(s["lr"]))
    judged = verdict(run)
    assert judged.extension["lr"] == Interval(1e-6, 1, log=True)
    assert "'lr=tag(log,interval(1e-06,1.0))'" in judged.command
    assert judged.variation.axes["lr"] > 0.9
    assert judged.variation.axes["idle"] < 0.1
    early = min(m.history[-1, 0] for m in run.members[:10])
    assert f"was {early:#.4g} after 10," in str(judged)


def test_a_scattered_point_next_to_divergence():
    run = sampled(lambda s: 0 if 0.009 < s["lr"] < 0.02 else math.nan)
    lone = next(m for m in run.members if m.status == "done")
    members = [lone, *(m for m in run.members if m.status != "done")]
    run = view(members, options=run.info["options"], intervals=run.info["intervals"])
    assert "next to divergence" in str(verdict(run))


def test_halving_is_judged_at_its_first_rung_and_its_risks_are_named():
    members = [
        member({"a": a, "b": b, "schedule": "cosine"}, *state[:1], stopped_by=state[1])
        for a, state in [(0, ([1, 1, 1], None)), (1, ([5], "halving"))]
        for b in (0, 1)
    ]
    judged = verdict(view(members))
    assert (judged.variation.of, judged.variation.axes["a"]) == ("val_loss at step 10", 1)
    assert all(word in str(judged) for word in ("2 configs stopped", "grokking", "schedule"))
    assert [config.settings["a"] for config in leaders(view(members))] == [0, 0]


def test_fresh_seeds_are_reported_beside_the_selected_score_and_change_no_rank():
    fresh = [member({"k": k, "seed": seed}, seed - k) for k in (1, 2) for seed in (8, 9, 10)]
    judged = verdict(scored({"k": [1, 2], "seed": [0]}, lambda s: s["k"], confirmations=fresh))
    assert judged.best.settings["k"] == 1
    assert [config.mean for config in judged.confirmed] == [7, 8]
    text = "k=1 has 8 (95% interval 5.516 to 10.48 over 3 seeds, on this split); it was selected"
    assert f"{text} at 1." in str(judged)


@pytest.mark.parametrize(
    ("run", "text"),
    [
        (scored({"lr": [1.0, 2.0]}, lambda s: None), "every member diverged"),
        (scored({"lr": [1.0, 2.0]}, lambda s: math.nan), "no member has a finite val_loss"),
        (view([member({}, [], "failed")], metrics=()), "1 failed of 1 member"),
        (view([]), "no member has been evaluated"),
        (
            scored(
                {"k": [1, 2]},
                lambda s: 3 - s["k"],
                {"rank_by": "steps_to_target", "target.metric": "val_loss", "target.value": 0.5},
            ),
            "no config reached val_loss 0.5. The nearest was k=2",
        ),
    ],
)
def test_runs_without_a_result(run, text):
    judged = verdict(run)
    assert (judged.best, leaders(run)) == (None, [])
    assert text in str(judged)


def test_an_unfinished_run_claims_nothing_final():
    members = [member({"k": k}, [k], "pending") for k in (1, 2)]
    assert topics(verdict(view(members))) == ["Best so far", "Unfinished"]


def odd_run(rng):
    """Any mixture of axes, statuses, curves and ranking keys."""
    pools = [[0.0, 0.5, 0.99, 1.0], [-3, 0, 1, 10**9], [1e-30, 1e30], [None, True, "a", [1], 2]]
    names = rng.sample(["lr", "steps", "b2", "batch_size", "data.fold", "seed"], rng.randint(0, 3))
    axes = {
        name: rng.sample(pool := rng.choice(pools), rng.randint(1, len(pool))) for name in names
    }
    axes |= {name: range(rng.randint(1, 3)) for name in ("seed", "data.fold") if name in axes}
    states = [("done", None)] * rng.choice([1, 30]) + [("diverged", None), ("pending", None)]
    states += [("failed", None), ("stopped", "halving"), ("stopped", "patience")]
    scores = [0, 1, 0.5, 0.25, -2, 3e38, *[math.nan, math.inf] * rng.randint(0, 1)]
    members = []
    for point in product(axes):
        status, by = rng.choice(states)
        history = np.reshape(rng.choices(scores, k=2 * rng.choice([0, 1, 5, 5, 5, 5])), (-1, 2))
        point = {key: value for key, value in point.items() if key == "seed" or rng.random() < 0.97}
        members.append(member(point, history, status, stopped_by=by))
    options = {"target.metric": "val_loss", "target.value": 0.3, "samples": rng.choice([None, 9])}
    options["rank_by"] = rng.choice([None, "best_return", "steps_to_target"])
    spans = {"lr": {"low": 0, "high": 1, "log": False}} if options["samples"] else {}
    return view(
        members, ["val_loss", "return"], options, intervals=spans, confirmations=members[:2]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("seed", "runs"), [(1, 30), pytest.param(0, 250, marks=pytest.mark.slow)])
def test_any_run_can_be_judged_and_drawn(seed, runs):
    rng = random.Random(seed)
    for _ in range(runs):
        run = odd_run(rng)
        judged = verdict(run)
        assert not re.search(r"\b(nan|inf)\b", str(judged))
        assert judged.best is None or math.isfinite(judged.best.mean)
        json.dumps(chart_data(run, rank_configs(run), judged), allow_nan=False)
        assert sum(summary_columns(run)["seeds"]) == len(run.members)
