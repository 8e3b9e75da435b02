import json
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from descent import assert_exact, descend, evaluate, init
from processes import rows, snapshot, trained

import gridtrain as gt
from gridtrain.errors import InputError
from gridtrain.store import directory
from gridtrain.store.files import replace_file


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
        with pytest.raises(InputError, match=message):
            descend(overwrite=overwrite)
    with pytest.raises(InputError, match=message if name == "run.json" else "no run.json"):
        gt.open("run")
    assert (sorted(Path("run").rglob("*")), snapshot("run")) == before


def test_a_second_writer_is_refused_until_the_first_has_left():
    with directory.claimed(Path("run")), pytest.raises(InputError, match="another gridtrain"):
        descend()
    assert_exact(descend())


def test_runs_of_the_same_second_get_separate_folders(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda form: "noon")
    names = [directory.new_default_folder().name for _ in range(3)]
    assert names == sorted(os.listdir("outputs")) == ["noon", "noon_2", "noon_3"]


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


def test_a_file_is_replaced_only_once_it_is_whole():
    Path("table").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_file("table") as file:
        file.write("half")
        file.flush()
        assert Path("table").read_text() == "old"
        raise KeyboardInterrupt
    assert snapshot(".") == {Path("table"): b"old"}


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
