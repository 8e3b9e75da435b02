"""Text that must not arrive as text: None, the environment's values, and paths under chdir."""

import json
import os
import sys
from pathlib import Path

import pytest

from gridtrain.cli.command import parse
from gridtrain.cli.main import main


@pytest.fixture(autouse=True)
def own_model(write, monkeypatch):
    write(
        "typed.py",
        """
        from typing import Literal, Optional

        def net(bare, norm: str | None = "layer", old: Optional[str] = "a", title: str = "a",
                mode: Literal["None", "all"] = "all", rate: float = 0.0, skip: bool = True,
                sizes: tuple[int, ...] = (1,), either: int | str = "full", width=8, tag="a"): ...
        """,
    )
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("typed", None)


def values(key, *words):
    return [point[key] for point in parse(["model=typed.net", *words]).grid]


@pytest.mark.parametrize(
    ("as_none", "as_text"),
    [
        (
            "model.norm model.old model.bare model.width model.tag model.rate",
            "model.title model.mode",
        ),
        ("+norm clip_norm loss weights data.folds", "+title +note"),
    ],
)
def test_none_is_none_unless_the_argument_takes_only_text(as_none, as_text):
    expected = dict.fromkeys(as_none.split()) | dict.fromkeys(as_text.split(), "None")
    (point,) = parse(["model=typed.net", *(f"{key}=None" for key in expected)]).grid
    assert {key: point[key.lstrip("+")] for key in expected} == expected


@pytest.mark.slow
def test_text_is_a_switch_or_a_number_for_an_argument_that_takes_no_text(write):
    assert values("model.skip", "model.skip=no,On") == [False, True]
    assert values("model.title", "model.title=no") == ["no"]
    write("s.yaml", 'model: {rate: "0.5", skip: "false", title: "0.5", bare: "0.5"}')
    found = [values(f"model.{key}", "sweep=s.yaml") for key in ("rate", "skip", "title", "bare")]
    assert found == [[0.5], [False], ["0.5"], ["0.5"]]


def test_single_quotes_that_cmd_exe_leaves_on(capsys):
    assert main(["'seed=range(3)'", "--cfg", "job"]) == 0
    assert "seed: range(3)" in capsys.readouterr().out


@pytest.mark.slow
def test_none_in_axes_files_exclusions_and_interpolations(write):
    assert values("model.norm", "model.norm=None,layer") == [None, "layer"]
    assert values("clip_norm", "clip_norm=[None,1]") == [None, 1]
    assert values("model.norm", "+n=None,layer", "model.norm=${n}") == [None, "layer"]
    write(
        "s.yaml",
        "steps: 7\nmodel.norm: [None, layer]\nseed: [0, 1]\nexclude: {model.norm: None, seed: 0}",
    )
    assert values("model.norm", "sweep=s.yaml") == [None, "layer", "layer"]
    assert values("steps", "sweep=s.yaml", "epochs=None") == [7] * 3
    assert parse(["patience=None"]).options.patience is None


@pytest.mark.parametrize(
    "cases",
    [
        [
            ("lr", "0.01", 0.01),
            ("seed", "3", 3),
            ("batch_size", "full", "full"),
            ("optimizer.b1", "0.5", 0.5),
            ("data.seed", "4", 4),
            ("model.rate", "1e-3", 0.001),
            ("model.skip", "false", False),
            ("model.sizes", "[4,4]", (4, 4)),
            ("model.either", "4", 4),
            ("model.width", "4", 4),
            ("model.bare", "4", 4),
            ("model.norm", "None", None),
            ("model.title", "007", "007"),
            ("model.tag", "true", "true"),
        ],
        [("model.norm", "1", "1"), ("+rate", "0.5", 0.5), ("+note", "007", "007")],
    ],
)
def test_a_value_from_the_environment_has_the_type_of_its_key(cases, monkeypatch):
    words = ["model=typed.net"]
    for number, (key, text, _) in enumerate(cases):
        monkeypatch.setenv(f"GIVEN{number}", text)
        words.append(f"{key}=${{oc.env:GIVEN{number}}}")
    (point,) = parse(words).grid
    for key, _, expected in cases:
        value = point[key.lstrip("+")]
        assert (value, type(value)) == (expected, type(expected)), key


@pytest.mark.slow
def test_the_environment_in_lists_run_keys_and_at_second_hand(monkeypatch):
    monkeypatch.setenv("N", "016")
    assert parse(["out=${oc.env:N}"]).options.out == "016"
    monkeypatch.setenv("N", "16")
    assert values("model.sizes", "model.sizes=[${oc.env:N},2]") == [(16, 2)]
    assert values("seed", "+n=${oc.env:N}", "seed=${n},1") == [16, 1]
    assert values("lr", "+k=2,3", "lr=1e-${k}") == [0.01, 0.001]
    options = parse(["confirm=${oc.env:N}", "quiet=${oc.env:UNSET,true}"]).options
    assert (options.confirm, options.quiet) == (16, True)


def test_paths_under_chdir_start_at_the_launch_folder(write):
    for name in ("a.csv", "w.npz", "r/inside.csv"):
        write(name, "")
    line = "data=file data.path=a.csv,inside.csv data.val_path=b.csv weights=w.npz compile_cache=c"
    command = parse([*line.split(), "out=r", "hydra.job.chdir=true"])
    assert [(p["data.path"], p["data.val_path"], p["weights"]) for p in command.grid] == [
        (path, os.path.abspath("b.csv"), os.path.abspath("w.npz"))
        for path in (os.path.abspath("a.csv"), "inside.csv")
    ]
    assert command.options.compile_cache == os.path.abspath("c")
    assert parse(line.split()).grid.points()[0]["data.path"] == "a.csv"


@pytest.mark.slow
def test_a_table_trains_under_chdir_and_is_not_trained_twice(write):
    write("data/t.csv", "a,y\n" + "1,p\n2,q\n" * 10)
    line = "data=file data.path=data/t.csv out=runs/a hydra.job.chdir=true steps=2 report=false"
    for trained in (2, 0):
        assert main(line.split()) == 0
        assert json.loads(Path("runs/a/run.json").read_text())["member_steps"] == trained
