"""What the command line adds to the runner: messages and exit statuses."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

import gridtrain as gt
from gridtrain.cli.main import main


@pytest.mark.parametrize(("rates", "status"), [("0.1,1e30", 0), ("1e30,1e31", 1)])
def test_the_status_is_1_only_if_every_member_diverges(rates, status, capsys):
    words = ["task=descent.PROGRAM", f"lr={rates}", "steps=10", "report=false", "quiet=true"]
    assert main(words) == status
    out, err = capsys.readouterr()
    assert "diverged" in out and not err


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (gt.InputError("bad \x1b[2J"), 2, "error: bad \\x1b[2J\n"),
        (gt.RunError("full"), 1, "error: full\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_an_error_is_a_message_and_a_status(error, status, message, monkeypatch, capsys):
    def fails(path):
        raise error

    monkeypatch.setattr(shutil, "disk_usage", fails)
    assert main(["task=descent.PROGRAM", "quiet=true"]) == status
    assert capsys.readouterr() == ("", message)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "gridtrain", "show", "--help"]
    done = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run in which the higher rate has the lower loss and the lower accuracy."""

    def train(lr):
        return {"val_loss": 2 - lr, "val_accuracy": 1 - lr}

    out = tmp_path_factory.mktemp("original")
    return gt.run(train, {"lr": [0.125, 0.75]}, out=out, report=False).path


@pytest.fixture
def stored(original):
    shutil.copytree(original, "a")


@pytest.mark.parametrize(("words", "best"), [([], "0.75"), (["rank_by=val_accuracy"], "0.125")])
def test_show_ranks_again(words, best, stored, capsys):
    os.rename("a", "lr=1")
    assert main(["show", "lr=1", *words]) == 0
    out = capsys.readouterr().out
    assert min(["0.75", "0.125"], key=out.index) == best


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show", "needs a run folder"),
        ("report a b", "b is not a gridtrain run"),
        ("show a rankby=x", "Did you mean 'rank_by'"),
        ("show a rank_at=first", "rank_at=first"),
        ("show a target.value=1", "go together"),
        ("show a target.metric=m target.value=x", "must be a number"),
    ],
)
def test_show_refuses(line, message, stored, capsys):
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS, errno.ENOSPC])
def test_a_report_that_cannot_be_written(code, stored, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    before = sorted(os.listdir("a"))
    monkeypatch.setattr(os, "fsync", refuse)  # permissions would not stop root
    assert main(["report", "a"]) == 1
    assert os.strerror(code) in capsys.readouterr().err
    assert sorted(os.listdir("a")) == before
