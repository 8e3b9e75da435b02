"""Runs that each release stored open, predict, repeat and continue as they did under that release.

If one is refused for `another model` or the like, see "Changing gridtrain" in docs/format.md.
"""

import copy
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import yaml
from processes import snapshot
from stored import answers
from stored.answers import assert_kept
from stored.archives import RELEASES, files, unpack
from stored.sweeps import CORRECTED, MISTAKEN, ONCE_APART, sweeps_of

import gridtrain as gt

ROUNDING = 1e-6
"""For what is computed from stored numbers, with no training."""
QUICK = [("0.1.0", "program"), ("0.2.0", "ema"), ("0.2.0", "population_interrupted")]
"""One of each format. The others are slow tests."""
IN_DOUBT = [("0.1.0", "program"), ("0.2.0", "loader")]
"""One that was traced differently, and one of whose data too little was stored."""
BUILT_IN = ("built_in_with_a_diverged_member", "transformer", "table_with_folds", "command_line")
ONLY_SCORED_WRONGLY = ("batch_f1", "batch_f1_at_best", "schedule_free_at_its_training_point")
"""Of the `CORRECTED` runs, those whose kept weights are right, and so give true scores."""
OF_THE_COMMAND = ("members", "groups", "command", "config", "options", "intervals", "traced")
"""The keys of run.json that the same command always writes alike."""


def each_stored_run():
    for release in RELEASES:
        for name in sweeps_of(release):
            marks = [] if (release, name) in QUICK else [pytest.mark.slow]
            yield pytest.param(release, name, marks=marks)


def answers_of(release, name):
    old = json.loads(files(release)[f"{name}.json"])
    for stage in filter(None, (old, old.get("repeated"), old.get("continued"))):
        tables = stage["tables"]
        if is_ranked_at_best(name):
            move_to_best_steps(name, tables["members"], tables["summary"], tables["history"])
        drop_bounds_of_two_seeds(tables.get("comparison"))
    return old


def drop_bounds_of_two_seeds(comparison):
    """Up to 0.2.0, two seeds bounded a loss and its best rate more closely than they can."""
    if comparison and min(comparison["columns"]["seeds"]) == 2:
        for column in ("high", "gap_low", "gap_high", "optimum_low", "optimum_high"):
            comparison["columns"].pop(column, None)


def is_ranked_at_best(name):
    sweep = (sweeps_of(RELEASES[-1]) | CORRECTED).get(name)
    return sweep and sweep.keys.get("rank_at") == "best"


def move_to_best_steps(name, *tables):
    """Releases up to 0.2.0 gave each metric's last value, though the best weights were loaded."""
    members, summary, history = (table["columns"] for table in tables)
    ranked = (sweeps_of(RELEASES[-1]) | CORRECTED)[name].keys.get("rank_by", "val_loss")
    evaluations = list(zip(history["member"], history["step"], strict=True))
    best = zip(members["member"], members[f"best_{ranked}_step"], strict=True)
    rows = [evaluations.index(each) for each in best]
    for metric in history.keys() - {"member", "step"}:
        members[metric] = [history[metric][row] for row in rows]
        del summary[f"{metric}_mean"], summary[f"{metric}_std"]
    for table in (members, summary):
        for column in [each for each in table if re.match(f"best_(?!{ranked})", each)]:
            del table[column]


def run_json():
    return json.loads(Path("run", "run.json").read_text())


def is_evaluation(history, members):
    """Up to 0.2.0, a diverged member's history lacked its last finite step."""
    has_diverged = history.member.isin(members.member[members.status == "diverged"])
    return ~(has_diverged & history.isna().any(axis=1))


def numbers(results):
    found, history = answers.numbers(results), results.history
    is_kept = is_evaluation(history, results.members)
    found["tables"]["history"] = answers.plain(history[is_kept])
    for member in found["tables"]["view"]["members"]:
        if member["id"] in {*history.member[~is_kept]}:
            member["eval_steps"]["values"].pop(), member["history"]["values"].pop()
    return found


def result_files():
    found = {path.name: pd.read_csv(path) for path in Path("run").glob("*.csv")}
    found["history.csv"] = found["history.csv"][
        is_evaluation(found["history.csv"], found["results.csv"])
    ]
    found |= {path.name: yaml.safe_load(path.read_text()) for path in Path("run").glob("*.yaml")}
    return answers.plain(found)


def assert_findings_kept(release, new, old):
    """All but what the release got wrong: an interval that was too short, too few ties, and a
    steady fall that it called level. 0.1.0 also had other ties, an interval outside the metric's
    range, and a share of the variation for a constant."""
    old = copy.deepcopy(old)
    if old["interval"]:
        (low, high), (new_low, new_high) = old.pop("interval"), new["interval"]
        assert new_low == 0 or new_low <= low + ROUNDING * max(1, abs(low))
        assert new_high in (1, np.inf) or new_high >= high - ROUNDING * max(1, abs(high))
    for now, then in zip(new["trends"], old["trends"], strict=True):
        if (then["kind"], now["kind"]) == ("level", "improving"):
            del then["kind"], then["step"], then["then"]
    if release == "0.1.0":
        assert (new["tied"] is None) == (old.pop("tied") is None)
        if old["variation"]:
            shares = old["variation"]["axes"].items()
            old["variation"]["axes"] = {axis: share for axis, share in shares if share > 1e-12}
    elif old["tied"] is not None and new["tied"] is not None:
        assert {*old.pop("tied")} <= {*new["tied"]}
    assert_kept(new, old, ROUNDING, "findings")


def open_whole(release, sweep, old):
    """Checks the tables, the verdict and run.json of the folder `run`, and returns its results."""
    results = gt.open("run", task=sweep.task)
    assert_kept(answers.tables(results), old["tables"], ROUNDING, "tables")
    assert_findings_kept(release, answers.findings(results), old["findings"])
    assert str(results.verdict).startswith("Best")
    for key, value in run_json().items():
        assert_kept(answers.plain(results.view.info[key]), value, 0, f"run.json/{key}")
    return results


def assert_same_command(old_info, sweep):
    info = run_json()
    assert info.keys() >= old_info.keys()
    if info["command"]:
        info["command"] = [word for word in info["command"] if word != "unchanged=True"]
    for keys in (info["options"], info["config"]):
        if keys.get("rank_at", "") is None:  # the default, which still means the last evaluation
            keys["rank_at"] = "last"
    assert_kept(info, {key: old_info[key] for key in OF_THE_COMMAND}, 0, "run.json")
    is_corrected = old_info["versions"]["gridtrain"] == "0.1.0" and is_task(sweep)
    assert info["corrected"] == (["0.1.0"] if is_corrected else [])
    assert len(info["caveats"]) == len(old_info.get("caveats", [])) + is_corrected
    assert info["finished"]


def is_task(sweep):
    return sweep.task is None or isinstance(sweep.task, gt.Task)


def edit_the_source_text():
    """As an upgrade step that renames an argument does. It changes no computation."""
    for path in Path("run/store/programs").glob("*.json"):
        path.write_text(re.sub(r'"source": ?"\w+"', '"source": "edited"', path.read_text()))
        assert "edited" in path.read_text()


@pytest.mark.parametrize(("release", "name"), list(each_stored_run()))
def test_a_stored_run(release, name):
    sweep, old = sweeps_of(release)[name], answers_of(release, name)
    for package in sweep.needs:
        pytest.importorskip(package)
    unpack(release, name)
    Path("table.csv").write_bytes(files(release)["table.csv"])
    before, old_info, old_files = snapshot("run"), run_json(), result_files()
    if is_ranked_at_best(name):
        tables = (old_files[f"{table}.csv"] for table in ("results", "summary", "history"))
        move_to_best_steps(name, *tables)
    drop_bounds_of_two_seeds(old_files.get("comparison.csv"))

    # It opens and predicts, and that writes nothing.
    results = open_whole(release, sweep, old)
    assert_kept(answers.weights(results), old["weights"], ROUNDING, "weights")
    predictions = answers.predictions(results, sweep.inputs)
    assert_kept(predictions, old["predictions"], sweep.tolerance / 10, "predictions")
    assert snapshot("run") == before

    # The same command trains nothing, or what the interruption left undone. It needs the user's
    # word once, unless it has no code of theirs, is traced as it was then, or was interrupted.
    if (release, name) in IN_DOUBT:
        with pytest.raises(gt.InputError, match="add unchanged=true"):
            sweep.run("run")
    is_same_jax = old_info["versions"]["jax"] == jax.__version__
    is_traced_alike = release == RELEASES[-1] and is_same_jax and not is_task(sweep)
    if is_traced_alike:
        edit_the_source_text()
    needs_no_word = is_traced_alike or name in BUILT_IN or sweep.interrupted_at
    results = sweep.run("run", unchanged=None if needs_no_word else True)
    assert_same_command(old_info, sweep)
    if sweep.interrupted_at:
        assert results.view.info["member_steps"] == old["repeated_steps"] > 0
        assert_kept(answers.numbers(results), old["repeated"], sweep.tolerance, "resumed")
    else:
        assert results.view.info["member_steps"] == 0
        assert_kept(answers.numbers(results), old["repeated"], ROUNDING, "repeated")
        assert_kept(result_files(), old_files, ROUNDING, "files")

    # It continues, with more steps and more members.
    results = sweep.run("run", continued=True)
    assert results.view.info["member_steps"] == old["continued_steps"] > 0
    assert_kept(numbers(results), old["continued"], sweep.tolerance, "continued")

    # An empty folder gets the same ids and numbers as it did under the latest release.
    if release == RELEASES[-1]:
        shutil.rmtree("run")
        results = sweep.run("run")
        assert_same_command(old_info, sweep)
        assert_kept(numbers(results), old["repeated"], sweep.tolerance, "fresh")
        if not sweep.interrupted_at:
            assert results.view.info["member_steps"] == old_info["member_steps"]
            assert_kept(result_files(), old_files, sweep.tolerance, "fresh files")


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECTED)
def test_a_run_stored_under_a_rule_since_corrected(name):
    sweep, old = CORRECTED[name], answers_of("0.1.0", name)
    unpack("0.1.0", name)
    before = snapshot("run")
    opened = open_whole("0.1.0", sweep, old)
    predictions = answers.predictions(opened, sweep.inputs)
    assert_kept(predictions, old["predictions"], sweep.tolerance / 10, "predictions")
    assert snapshot("run") == before

    fresh = sweep.run("fresh")
    metrics = list(opened.view.metrics)

    def has_true_scores(results):
        last = (gt.open(each.path, rank_at="last").members[metrics] for each in (results, fresh))
        return np.allclose(*last, rtol=1e-4, atol=1e-6)

    assert not has_true_scores(opened) and not fresh.view.info["caveats"]
    for unchanged in (True, False):  # the second must not forget what the first found
        results = sweep.run("run", unchanged=unchanged)
        assert results.view.info["member_steps"] == 0
        caveats, verdict = results.view.info["caveats"], " ".join(str(results.verdict).split())
        assert "trained by gridtrain 0.1.0" in caveats[-1]
        assert all(caveat in verdict for caveat in caveats)
        assert ("kept no weights" in verdict) == (sweep.keys.get("keep") == "none")
        assert has_true_scores(results) == (name in ONLY_SCORED_WRONGLY)


@pytest.mark.parametrize(
    "name", [pytest.param("dropout_and_schedule", marks=pytest.mark.slow), "populations"]
)
def test_members_that_were_stored_in_a_group_each_continue_in_one(name):
    sweep, old = ONCE_APART[name], answers_of("0.2.0-apart", name)
    unpack("0.2.0-apart", name)
    assert run_json()["groups"] > 1
    for stage in ("repeated", "continued"):
        results = sweep.run("run", continued=stage == "continued", unchanged=stage == "repeated")
        assert (run_json()["groups"], run_json()["member_steps"]) == (1, old[f"{stage}_steps"])
        assert_kept(answers.numbers(results), old[stage], sweep.tolerance, stage)


def test_members_that_a_tracer_trained_wrongly_open_and_are_not_continued():
    sweep = ONCE_APART["wrong_tracer"]
    unpack("0.2.0-apart", "wrong_tracer")
    with pytest.raises(gt.InputError, match="trained with a tracer for lr"):
        sweep.run("run", unchanged=True)
    open_whole("0.2.0", sweep, answers_of("0.2.0-apart", "wrong_tracer"))


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("accumulated", "averaged the batches' losses"),
        pytest.param("frozen_batch_norm", "ran frozen layers in training", marks=pytest.mark.slow),
        ("nan_weights", "ranked a whole run that ended in NaN weights"),
    ],
)
def test_members_that_got_wrong_numbers_open_and_are_not_joined_by_new_ones(name, mistake):
    sweep = MISTAKEN[name]
    unpack("0.2.0-mistaken", name)
    with pytest.raises(gt.InputError, match=f"trained by gridtrain 0.2.0, which {mistake}"):
        sweep.run("run", unchanged=True)
    open_whole("0.2.0", sweep, answers_of("0.2.0-mistaken", name))


@pytest.mark.parametrize("release", RELEASES)
def test_the_sweeps_reach_what_they_are_named_for(release):
    def found(name, attribute):
        return {each[attribute] for each in answers_of(release, name)["tables"]["view"]["members"]}

    assert found("built_in_with_a_diverged_member", "status") == {"done", "diverged"}
    assert found("halving", "stopped_by") == {None, "halving"}
    assert found("patience_and_target", "stopped_by") == {None, "patience", "target"}
    assert len(answers_of(release, "confirm")["findings"]["confirmed"]) > 1
    assert answers_of(release, "rank_at_best")["predictions"]["step"] < 9
    if release == "0.1.0":
        return
    assert any(path.startswith("frozen_backbone/store/shared/") for path in files(release))
    assert answers_of(release, "schedule_free")["predictions"]["step"] < 12
    assert found("tpe_with_halving", "stopped_by") == {None, "halving"}
    assert answers_of(release, "tpe_with_compare")["tables"]["comparison"]
    assert answers_of(release, "population_with_confirm")["tables"]["view"]["confirmations"]
    assert json.loads(files(release)["population_in_two_groups/run.json"])["groups"] == 2
    assert found("population_interrupted", "status") == {"pending"}
    assert any(step > 6 and step % 6 for step in found("population_interrupted", "steps"))


@pytest.mark.parametrize("key", ["compare", "replicates"])
def test_a_stored_population_is_not_compared_by_its_first_values(key):
    unpack("0.2.0", "population")
    with pytest.raises(gt.InputError, match="does not combine with search=pbt"):
        gt.open("run", **{key: "lr"})
