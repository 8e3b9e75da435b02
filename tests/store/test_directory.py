import errno
import gc
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import jax
import pytest
import seams
from descent import assert_exact, descend, evaluate, init
from processes import rows, snapshot, tables, trained

import gridtrain as gt
from gridtrain.cli.main import main

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.csv", "mine", "not a gridtrain run, and is not empty"),
        ("store/thesis.tex", "mine", "not a gridtrain run, and is not empty"),
        ("run.json", '{"name": "mine"}', "is not gridtrain's"),
        ("run.json", json.dumps({"format_version": 999}), "format_version 999.*Upgrade"),
    ],
)
def test_a_folder_that_is_not_a_readable_run_is_refused_untouched(name, content, message):
    Path("run", name).parent.mkdir(parents=True)
    Path("run", name).write_text(content)
    before = sorted(Path("run").rglob("*")), snapshot("run")
    for overwrite in (False, True):
        with pytest.raises(gt.InputError, match=message):
            descend(overwrite=overwrite)
    with pytest.raises(gt.InputError, match=message if name == "run.json" else "no run.json"):
        gt.open("run")
    assert (sorted(Path("run").rglob("*")), snapshot("run")) == before


def no_flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_second_writer_is_refused_until_the_first_has_left(has_flock, monkeypatch):
    refusals = []
    if not has_flock:
        monkeypatch.setattr("fcntl.flock", no_flock)
        monkeypatch.setattr(seams.LEASE_SECONDS, 1.0)
        monkeypatch.setattr("socket.gethostname", lambda: "node17")

    class Intruder(gt.Callback):
        def on_start(self, view):
            shutil.copytree("run", "killed")
            try:
                descend()
            except gt.InputError as error:
                refusals.append(str(error))

    descend(callbacks=[Intruder()])
    assert len(refusals) == 1 and "another gridtrain" in refusals[0]
    monkeypatch.setattr("socket.gethostname", lambda: "node18")
    assert_exact(descend(out="killed" if not has_flock else "run"))


@pytest.mark.outputs
def test_a_run_without_out_gets_a_folder_of_its_own_unless_it_is_to_keep_nothing(monkeypatch):
    line = ["task=descent.PROGRAM", "steps=1", "report=false"]
    assert main([*line, "out=false"]) == 0
    results = descend([0.01], steps=1, out=False)
    path = results.path
    assert results.load(results.best).step == 1
    del results
    gc.collect()
    assert not path.exists() and not os.listdir()

    monkeypatch.setattr(time, "strftime", lambda *_: "noon")
    Path("outputs/noon").mkdir(parents=True)
    assert main(line) == 0
    descend([0.01], steps=1, out=None)
    gc.collect()
    assert sorted(os.listdir("outputs")) == ["noon", "noon_2", "noon_3"]
    assert (trained("outputs/noon_2"), trained("outputs/noon_3")) == (1, 1)


def test_a_copy_and_a_moved_folder_each_carry_on_alone():
    descend()
    shutil.copytree("run", "copy")
    shutil.move("run", "moved here")
    assert_exact(descend(steps=20, out="copy"))
    moved = gt.open("moved here")
    assert moved.load(moved.best).params["w"] == pytest.approx(0.98**10)
    assert_exact(descend(steps=30, out="moved here"))
    assert (trained("copy"), trained("moved here")) == (2 * 10, 2 * 20)
    assert not Path("run").exists()


def test_overwrite_starts_again_and_deletes_only_what_gridtrain_wrote():
    descend([0.01, 0.02])
    Path("run/tensorboard").mkdir()  # the user's, as this run had no trackers
    own = [Path("run", name) for name in ("notes.csv", "tensorboard/events", "store/notes")]
    for path in own:
        path.write_text("mine")
    faster = gt.Program(init, lambda state, lr: {"w": state["w"] * (1 - 2 * lr)}, evaluate)
    assert descend([0.01], program=faster, overwrite=True).members.loss[0] == pytest.approx(
        0.98**10
    )
    assert descend([0.02], program=faster).members.loss[0] == pytest.approx(0.96**10)
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_overwrite_deletes_nothing_until_the_new_run_trains(monkeypatch, capsys):
    class Interrupting(gt.Callback):
        def on_start(self, view):
            signal.raise_signal(signal.SIGINT)

    def fails(*arguments):
        raise OSError("no device")

    first, before = descend(report=True), snapshot("run")
    full = shutil.disk_usage(".")._replace(free=0)
    with monkeypatch.context() as patch, pytest.raises(gt.InputError, match="the members' states"):
        patch.setattr(shutil, "disk_usage", lambda path: full)
        descend(seed=range(1000), overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        descend(overwrite=True, callbacks=[Interrupting()])
    with monkeypatch.context() as patch:
        patch.setattr(jax.stages.Lowered, "compile", fails)
        assert set(descend(overwrite=True).members.status) == {"failed"}
    assert capsys.readouterr().err.count("the run in run was not overwritten") == 2
    assert snapshot("run") == before
    assert first.load(first.best).step == 10

    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)  # the old run makes room
    descend(overwrite=True)
    assert not list(Path("run").rglob(".gridtrain-partial-*"))
    assert not Path("run/report.html").exists()


def test_a_kill_at_any_move_of_an_overwrite_loses_nothing(monkeypatch):
    def as_if_killed():
        copies.append(shutil.copytree("run", f"killed{len(copies)}"))

    def moved(source, target, rename=Path.rename):
        as_if_killed()
        return rename(source, target)

    class Interrupting(gt.Callback):
        def on_start(self, view):
            as_if_killed()
            shutil.copytree("run", "begun")
            signal.raise_signal(signal.SIGINT)

    def content(out):
        return {path.relative_to(out): data for path, data in snapshot(out).items()}

    descend()
    before, copies = content("run"), []
    faster = gt.Program(init, lambda state, lr: {"w": state["w"] * (1 - 2 * lr)}, evaluate)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", moved)
        descend(program=faster, overwrite=True, callbacks=[Interrupting()])
    assert len(copies) > 10
    for out in copies:
        with pytest.raises(gt.InputError, match="another step function"):
            descend(program=faster, out=out)
        assert content(out) == before

    # A worker may save before the driver has heard of a step. The new run then stands.
    descend(program=faster, out="worker")
    for folder in ("store/saves", "store/programs"):
        shutil.copytree(Path("worker", folder), Path("begun", folder), dirs_exist_ok=True)
    assert list(Path("begun").rglob(".gridtrain-partial-undo.json"))
    assert descend(program=faster, out="begun").view.info["member_steps"] == 0
    assert not list(Path("begun").rglob(".gridtrain-partial-*"))


def test_results_load_the_weights_that_their_tables_describe_or_none():
    first = descend()
    descend([0.02, 0.03])
    assert first.load(first.best).params["w"] == pytest.approx(0.98**10)
    descend([0.02], steps=20)
    with pytest.raises(gt.InputError, match=r"at step 10 in these results.* stored at step 20"):
        first.load(first.best)
    opened = gt.open("run")
    descend([0.02], steps=20, overwrite=True)
    with pytest.raises(gt.InputError, match="has been overwritten"):
        opened.load(opened.best)


def test_a_table_that_is_held_open_stops_nothing(monkeypatch, capsys):
    def as_on_windows(move):
        def moved(source, target):
            if "results.csv" in (source.name, Path(target).name):
                raise PermissionError(13, "Access is denied")
            return move(source, target)

        return moved

    line = ["task=descent.PROGRAM", "lr=0.1,0.2", "steps=20", "report=false", "out=run"]
    descend()
    stale = tables("run")[0]
    with monkeypatch.context() as patch:
        for name in ("replace", "rename"):
            patch.setattr(Path, name, as_on_windows(getattr(Path, name)))
        patch.setattr(seams.TABLES_ARE_DUE, True)
        assert main([*line, "overwrite=true"]) == 1
    said = capsys.readouterr().err
    assert said.count("results.csv could not be replaced: Access is denied") == 1
    assert "out of date in run: results.csv." in said
    assert tables("run")[0] == stale
    assert [row["status"] for row in rows("run", "summary")] == ["done"] * 2

    assert (main(line), trained("run")) == (0, 0)
    assert [row["steps"] for row in rows("run")] == ["20"] * 2


def test_a_file_is_replaced_only_once_it_is_whole(monkeypatch):
    def interrupted(descriptor):
        assert Path("run/report.html").read_text() == "old"
        raise KeyboardInterrupt

    descend()
    Path("run/report.html").write_text("old")
    before = snapshot("run")
    monkeypatch.setattr(os, "fsync", interrupted)
    assert main(["report", "run"]) == 130
    assert snapshot("run") == before


def test_a_reader_sees_whole_tables_and_true_results_while_saves_come_and_go():
    descend()
    done, seen, errors = threading.Event(), [], []

    def read():
        while not done.wait(0.005):
            try:
                assert [row["lr"] for row in rows("run")] == ["0.01", "0.02"]
                member = gt.open("run").view.members[0]
                assert member.history[:, 0] == pytest.approx(0.99**member.eval_steps, 1e-4)
                seen.append(member.steps)
            except BaseException as error:
                errors.append(error)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for steps in (100, 200, 300):
            descend(steps=steps, checkpoint_every=0)
    finally:
        done.set()
        reader.join()
    assert not errors
    assert seen == sorted(seen) and seen[0] >= 10
