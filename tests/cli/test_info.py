import functools
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gridtrain.cli.command import parse
from gridtrain.cli.config.sources import OPTIMIZERS
from gridtrain.cli.main import main


@pytest.fixture
def printed(capsys, monkeypatch, request):
    for logger in (logging.getLogger(), logging.getLogger("hydra")):  # which Hydra reconfigures
        monkeypatch.setattr(logger, "handlers", [])
        request.addfinalizer(functools.partial(logger.setLevel, logger.level))

    def printed(line):
        assert main(line.split()) == 0
        assert not os.listdir()
        return capsys.readouterr().out

    return printed


@pytest.mark.slow
def test_help_imports_no_jax_and_its_examples_parse():
    words = [sys.executable, "-X", "importtime", "-m", "gridtrain", "optimizer.b2=[0.9]", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"jax", "numpy", "optax"}

    examples = done.stdout.split("== Examples ==")[1].split("==")[0].strip().splitlines()
    commands = [parse(shlex.split(line)[1:]) for line in examples]
    assert [len(c.grid.points(c.options.samples)) for c in commands] == [12, 24, 4, 32, 2, 4, 2]


@pytest.mark.slow
def test_cfg_prints_a_sweep_file_for_the_same_members(printed):
    line = "sweep=smoke model=mlp,cnn seed=range(2) optimizer.eps=${lr}"
    Path("same.yaml").write_text(printed(f"{line} --cfg job -m"))
    assert parse(["sweep=same.yaml"]).grid.points() == parse(line.split()).grid.points()


def test_cfg_package_and_resolve(printed):
    text = printed("sweep=grokking optimizer.eps=${lr} --cfg job -p optimizer --resolve")
    assert yaml.safe_load(text) == {"name": "adamw", "b2": 0.98, "eps": 0.01}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lr=1,2 --cfg hydra", "- lr=1,2"),
        ("--hydra-help", "--config-dir"),
        ("lr=logspace(1,2,2) model=cnn,mlp --info config", "channels"),
        ("show --help", "rank_by"),
    ],
)
def test_other_flags(line, expected, printed):
    assert expected in printed(line)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith("gridtrain ")


@pytest.mark.hydra
def test_completion_after_an_axis(printed, monkeypatch):
    monkeypatch.setenv("COMP_LINE", "gridtrain lr=logspace(1,2,2) model=cnn model.k")
    assert printed("-sc query=bash").split() == ["model.kernel="]


def test_the_listed_optimizers_exist():
    import optax

    assert [name for name in OPTIMIZERS if not callable(getattr(optax, name, None))] == []
