"""What every later version must keep. Never edit a fixture or an id here to make a test pass."""

import hashlib
import io
import json

import chase
import jax
import numpy as np
import pytest
from descent import descend
from processes import snapshot, trained
from stored.archives import RELEASES, files, unpack

import gridtrain as gt

EARLY = "before_releases"
"""An archive with an unfinished run of each format, from the commit that brought in that format."""
each_format = pytest.mark.parametrize("version", [1, 2])
pytestmark = pytest.mark.core


def train(out, version):
    """The last of three commands in that format's folder. A SIGTERM stopped it at its start."""
    task, keys = gt.Task(), {"model.hidden": [(4,)]}
    if version == 2:
        kernel = (np.arange(64 * 48).reshape(64, 48) % 13 - 6) / 32
        task = gt.Task(weights={"Dense_0/kernel": kernel}, freeze="Dense_0/kernel")
        keys = {"model.hidden": [(48,)], "ema": 0.5}
    keys |= {"model.dropout": 0.1, "weight_decay": 0.1, "seed": 1, "unchanged": True}
    grid = {"lr": [0.01, 1e30, 0.03, 0.02]}
    return gt.run(task, grid, steps=20, eval_every=4, out=out, report=False, **keys)


@each_format
@pytest.mark.parity
def test_a_stored_run_opens_and_predicts(version):
    unpack(EARLY, f"format{version}")
    before, results = snapshot("run"), gt.open("run")
    members = results.members
    assert list(members.status) == ["done", "diverged", "pending", "pending"]
    assert list(members.steps) == [20, 2, 8, 0]
    curves = results.history.set_index(["step", "member"]).val_loss
    assert results.best == curves[results.summary.compared_at[0]].idxmin()

    digits = np.load(io.BytesIO(files(EARLY)["validation_digits.npz"]))
    inputs, labels = digits["inputs"], digits["labels"]
    for row, stored_loss in {
        1: [(0, 2.1675143), (2, 2.1849015)],
        2: [(0, 2.085271), (2, 2.0826137)],
    }[version]:
        member = results.load(members.member[row])
        first, last = member.params["Dense_0"], member.params["Dense_1"]
        hidden = np.maximum(inputs.reshape(-1, 64) @ first["kernel"] + first["bias"], 0)
        logits = hidden @ last["kernel"] + last["bias"]
        np.testing.assert_allclose(member.predict(inputs), logits, atol=1e-5)
        losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
        assert [losses.mean(), members.val_loss[row]] == pytest.approx([stored_loss] * 2, 1e-5)
    assert snapshot("run") == before


@each_format
@pytest.mark.parity
def test_a_stored_run_resumes_to_the_result_of_an_unbroken_one(version):
    """If it is refused for `another model` or the like, see "Changing gridtrain" in format.md."""
    unpack(EARLY, f"format{version}")
    resumed = train("run", version)
    assert trained("run") == (20 - 8) + 20
    whole = train("whole", version)
    for column in ("member", "status", "steps"):
        assert list(resumed.members[column]) == list(whole.members[column])
    assert list(resumed.history.step) == [4, 8, 12, 16, 20] * 3
    losses = ["train_loss", "val_loss"]
    evaluated = whole.history.dropna()  # without a diverged member's last finite step
    np.testing.assert_allclose(resumed.history[losses], evaluated[losses], rtol=1e-5)
    for id_ in whole.members.member[whole.members.status == "done"]:
        weights = (jax.tree.leaves(each.load(id_).params) for each in (resumed, whole))
        for found, expected in zip(*weights, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_every_format_has_a_fixture():
    stored = {
        json.loads(content)["format_version"]
        for archive in (EARLY, *RELEASES)
        for path, content in files(archive).items()
        if path.endswith("/run.json")
    }
    newest = chase.evolve().view.info["format_version"]
    assert stored == set(range(1, newest + 1))


def test_a_stored_population_opens_and_resumes():
    unpack(EARLY, "format3")
    stored = gt.open("run").schedule
    assert list(stored.step) == [0] * 4 + [4]
    resumed = chase.evolve({"lr": chase.RATES}, steps=20, eval_every=4, unchanged=True)
    assert trained("run") == 4 * (20 - 8)
    assert resumed.schedule.iloc[:5, :4].equals(stored.iloc[:, :4])
    chase.assert_follows_schedule(resumed)


def digest(text):
    return "m" + hashlib.sha256(text.encode()).hexdigest()[:15]


@pytest.mark.parametrize(
    ("settings", "spelled", "pinned"),
    [
        ({}, ["/"], "m8a5edab28263244"),
        (
            {"lr": 0.001, "steps": 7, "layout": "loop", "model.hidden": [(32,)]},
            ["/"],
            "m8a5edab28263244",
        ),
        (
            {"seed": 3, "lr": 1e-5, "weight_decay": 1.0},
            ["lr=1e-05;weight_decay=1;/seed=3;"],
            "m02f9506745270b7",
        ),
        (
            {"optimizer": "sgd", "model.hidden": [(8, 4)], "model.bias": False},
            ['model.bias=false;model.hidden=[8,4];optimizer="sgd";/'],
            "mcca191ca210e8a8",
        ),
        ({"data.folds": 2, "data.fold": 1}, ["data.folds=2;/data.fold=1;"], "m3479360fff6b816"),
        (
            {"schedule": "cosine", "steps": 50},
            ['schedule="cosine";/', "length=50;"],
            "m4da5a0adfe99435",
        ),
        ({"steps": [5, 6]}, ["/", "steps=5;"], "m69e23cf87780070"),
    ],
)
def test_ids_are_as_documented_and_never_change(settings, spelled, pinned):
    length = {} if "steps" in settings else {"steps": 1}
    member = gt.run(gt.Task(), settings, quiet=True, keep="none", **length).view.members[0]
    documented = ""
    for text in spelled:
        documented = digest(documented + text)
    assert member.id == documented == pinned


def test_the_defaults_that_ids_leave_out_never_change():
    stored = {"lr": 0.001, "weight_decay": 0, "seed": 0, "batch_size": 32, "clip_norm": None}
    stored |= {"batch_order": "per_seed", "schedule": "constant", "schedule.warmup_steps": 0}
    stored |= {"accumulate": 1, "precision": "float32"}
    member = gt.run(gt.Task(), stored, steps=1, quiet=True, keep="none").view.members[0]
    assert member.id == digest("/")


def test_a_run_does_not_tell_where_it_was_made(tmp_path):
    descend()
    assert not [path for path, raw in snapshot("run").items() if tmp_path.name.encode() in raw]
