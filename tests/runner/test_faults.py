import contextlib
import errno
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import seams
from descent import assert_exact, descend, evaluate, step
from processes import STEERED, header, rows, saves, trained

import gridtrain as gt
from gridtrain.cli.main import main

LARGE = gt.Program(lambda key, seed: {"w": jnp.ones(50_000) + seed}, step, evaluate)
"""200 kB a member."""


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def test_a_failed_group_leaves_the_others_and_is_retried(capsys):
    command = [*STEERED.split(), "steps=20", "data.breaks=true,false", "out=run"]
    Path("broken").touch()
    assert main(command) == 1
    assert "data.breaks=True failed. OSError: the shard is unreadable" in capsys.readouterr().err
    outcome = {(row["data.breaks"].lower(), row["status"]) for row in rows("run")}
    assert outcome == {("true", "failed"), ("false", "done")}
    assert sorted(gt.open("run").members.status) == ["done", "done", "failed", "failed"]

    Path("broken").unlink()
    assert main(command) == 0
    assert trained("run") == 2 * 20
    assert len({(row["lr"], row["val_loss"], row["status"]) for row in rows("run")}) == 2


@contextlib.contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.core
def test_a_failed_save_is_an_error_and_the_last_one_stays_good(capsys):
    descend(program=LARGE)
    stored = saves("run")
    with file_size_limit(100_000), pytest.raises(gt.RunError, match="could not be written"):
        descend(program=LARGE, steps=20)
    assert list(Path("run/store/saves").iterdir()) == stored
    assert [(row["status"], row["steps"]) for row in rows("run")] == [("pending", "10")] * 2
    assert_exact(descend(program=LARGE, steps=20))
    assert trained("run") == 20


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_really_fills(small_disk):
    class Filler(gt.Callback):
        def on_start(self, view):
            (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 100_000))

    keys = {"program": LARGE, "out": small_disk / "run"}
    with pytest.raises(gt.InputError, match=r"need 4(\.0+)? ?MB.*has 2.* free.*keep=best"):
        descend(seed=range(10), **keys)
    assert not list(small_disk.iterdir())

    descend(**keys)
    with pytest.raises(gt.RunError, match=r"No space left on device.*Free some space"):
        descend(steps=20, callbacks=[Filler()], **keys)
    (small_disk / "filler").unlink()
    assert_exact(descend(steps=20, **keys))
    assert trained(keys["out"]) == 20


@pytest.fixture(scope="module")
def two_saves(tmp_path_factory):
    """A run with saves at steps 10 and 20, as when it is killed before it tidies up."""
    folder = tmp_path_factory.mktemp("two_saves")
    (early,) = saves(descend(out=folder / "run").path)
    shutil.copytree(early, folder / "early")
    descend(steps=20, out=folder / "run")
    shutil.move(folder / "early", early)
    return folder / "run"


@pytest.mark.parametrize(
    "damage",
    [
        lambda save: flip_a_bit(largest_file(save / "state")),
        lambda save: largest_file(save / "state").unlink(),
        lambda save: flip_a_bit(save / "records.npz"),
        lambda save: (save / "records.npz").write_bytes(b""),
    ],
    ids=["bit of state", "file of state", "bit of records", "empty records"],
)
def test_a_damaged_checkpoint_is_named_and_its_members_fall_back(damage, two_saves, capsys):
    shutil.copytree(two_saves, "run")
    late = max(saves("run"), key=lambda save: header(save)["step"])
    damage(late)

    assert_exact(descend(steps=30))
    assert f"{late.absolute()} is damaged" in capsys.readouterr().err
    assert trained("run") == 2 * 20


def test_files_that_another_machine_replaces_or_deletes_are_no_fault(two_saves, monkeypatch):
    def as_on_nfs(path, read_bytes=Path.read_bytes):
        if path == early / "records.npz":
            shutil.rmtree(early, ignore_errors=True)
        elif path in seen:
            return read_bytes(path)
        seen.add(path)
        raise OSError(errno.ESTALE, "Stale file handle")

    shutil.copytree(two_saves, "run")
    early, seen = min(saves("run"), key=lambda save: header(save)["step"]), set()
    monkeypatch.setattr(Path, "read_bytes", as_on_nfs)
    assert_exact(gt.open("run"))
    assert not early.exists() and Path("run/run.json") in seen


def test_an_orbax_that_cannot_be_imported_is_named(monkeypatch):
    seams.find(seams.ORBAX).cache_clear()
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    with pytest.raises(gt.RunError, match=r"^Orbax.* cannot be imported: .* work together"):
        descend()


def test_with_no_earlier_checkpoint_members_retrain_and_bystanders_keep_their_results(capsys):
    first = descend([0.01, 0.02, 0.03])
    flip_a_bit(largest_file(saves("run")[0] / "state"))
    with pytest.raises(gt.RunError, match="is damaged"):
        first.load(first.best)
    again = descend([0.01, 0.02])
    assert trained("run") == 20
    np.testing.assert_allclose(again.load(again.best).params["w"], 0.98**10, 1e-6)
    assert_exact(descend([0.01, 0.02, 0.03]))
    assert trained("run") == 0
    assert capsys.readouterr().err.count("is damaged") == 1


def test_a_damaged_confirmation_is_repaired_too():
    descend([0.02])
    before = saves("run")
    descend([0.02], confirm=1)
    (confirmation,) = set(saves("run")) - set(before)
    flip_a_bit(largest_file(confirmation / "state"))
    results = descend([0.02], confirm=1)
    assert trained("run") == 10
    assert results.load(results.view.confirmations[0].id).step == 10
