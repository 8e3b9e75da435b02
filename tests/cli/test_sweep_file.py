from pathlib import Path

import pytest

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.config.sources import BUILT_IN
from gridtrain.cli.config.yaml_file import parse_yaml, read_text

MEMBERS = {"smoke": 4, "digits": 64, "modular": 4, "grokking": 2}
SHIPPED = [path for path in sorted(BUILT_IN.glob("*/*.yaml")) if path.parent.name != "hydra"]


def nested(line, mention):
    """Nine levels, each of which mentions the one before it ten times."""
    levels = (line.format(n + 1, ",".join([mention.format(n)] * 10)) for n in range(9))
    return "\n".join(["a0: &a0 1", *levels])


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}={path.stem}")
def test_every_shipped_file_loads(path):
    group, name = path.parent.name, path.stem
    points = parse([f"{group}={name}", *["data.path=x.csv"] * (name == "file")]).grid.points()
    assert len(points) == MEMBERS[name] if group == "sweep" else points[0][group] == name


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("sweep/my.yaml", "optimizer: [sgd, adamw]\nmodel.bias: true,false\nlr: 1e-3"),
        (
            "conf/sweep/my.yaml",
            "# @package _global_\nhydra:\n  sweeper:\n    params:\n"
            "      optimizer: choice(sgd, adamw)\n      model.bias: true, false",
        ),
        ("my.yml", "optimizer:\n  name: sgd,adamw\nmodel: {bias: [true, false]}"),
    ],
)
def test_spellings_and_places(path, text, table, write):
    write(path, text)
    Path("lr").mkdir()  # a folder beside sweep/ is no config group
    assert table("sweep=my lr=0.001") == (
        ("optimizer", "model.bias"),
        [(optimizer, bias) for optimizer in ("sgd", "adamw") for bias in (True, False)],
    )


def test_zip_grids_and_exclude(table, write):
    write(
        "s.yaml",
        """
        epochs: 3
        zip:
          lr: [0.1, 0.2]
          batch_size: 32,64
        seed: 0
        grids:
          - {optimizer: sgd, optimizer.momentum: "0,0.9"}
          - {optimizer: adam, seed: range(2)}
        exclude:
          - {optimizer: sgd, lr: 0.2, optimizer.momentum: 0.9}
        """,
    )
    assert table("sweep=s.yaml") == (
        ("lr", "batch_size", "seed", "optimizer", "optimizer.momentum"),
        [
            (0.1, 32, 0, "sgd", 0),
            (0.1, 32, 0, "sgd", 0.9),
            (0.2, 64, 0, "sgd", 0),
            (0.1, 32, 0, "adam", None),
            (0.1, 32, 1, "adam", None),
            (0.2, 64, 0, "adam", None),
            (0.2, 64, 1, "adam", None),
        ],
    )
    line = "sweep=s.yaml lr=0.2 seed=7 steps=9 ~optimizer.momentum"
    with pytest.raises(gt.InputError, match=r"exclude names 'optimizer\.momentum'"):
        table(line)
    assert table(line.rpartition(" ")[0], "lr", "seed", "steps", "epochs")[1] == [
        (size, *optimizer, 0.2, 7, 9, None)
        for optimizer in (("sgd", 0), ("adam", None))
        for size in (32, 64)
    ]


def test_groups_in_a_zip_and_as_mappings(table, write):
    write("s.yaml", "zip:\n  model: [{name: mlp, hidden: [4]}, cnn]\n  lr: [1, 2]")
    assert table("sweep=s.yaml", "model.kernel") == (
        ("model", "model.hidden", "lr"),
        [("mlp", (4,), 1, None), ("cnn", None, 2, 3)],
    )


def test_defaults_and_hydra_keys(write):
    write("a/base.yaml", "defaults: [smoke]\n+width: [4]\nsteps: 7\nhydra.job.name: mine")
    write(
        "a/s.yaml",
        """
        defaults:
          - base
          - override /model: cnn
          - override /hydra/job_logging: none
        seed: 3
        hydra:
          run:
            dir: runs/${hydra.job.name}
        """,
    )
    command = parse(["sweep=a/s.yaml", "width=5"])
    keys = ("lr", "seed", "steps", "width", "model.kernel")
    assert [[p[k] for k in keys] for p in command.grid] == [[lr, 3, 7, 5, 3] for lr in (1e-3, 1e-2)]
    assert command.options.out == "runs/mine"
    assert command.hydra.runtime.choices["hydra/job_logging"] == "none"


def test_sweeps_join(table, write):
    write("one.yaml", "lr: 0.5\nsteps: 100")
    axes, members = table("sweep=one.yaml,smoke seed=0")
    assert (axes, members) == (("lr",), [(0.5,), (1e-3,), (1e-2,)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets no keys"),
        ("- 1", "sets no keys"),
        ("5", "not a YAML file of keys"),
        ("lr=0.1", "not a key"),
        ("lr: 1\nlr: 2", "line 2: .* duplicate key lr"),
        ("a.b: 1\na: {b: 2}", "a.b is given twice"),
        ("lr: [1, 2\nseed: 3", "line 2: this is not valid YAML"),
        ("model:\n  a: 1\n\tb: 2", "line 3: tabs and spaces"),
        ("lr: ${a", "s.yaml"),
        ("learning_rate: 1", r"s.yaml: unknown key 'learning_rate'. Did you mean 'lr'\?"),
        ("zip: {lr: [1, 2], seed: [1]}", "lr has 2, seed has 1"),
        ("zip: {lr: 1}", "needs a list"),
        ("lr: 1\nzip: {lr: [1]}", "lr is given twice"),
        ("grids: [1]", "each item under grids"),
        ("grids: [{keep: all}, {keep: best}]", "keep applies to the whole run"),
        ("exclude: {sead: 1}", "Did you mean 'seed'"),
        ("defaults: [s]", "includes itself"),
        ("defaults: [smok]", "Did you mean 'smoke'"),
        (nested("a{0}: &a{0} [{1}]", "*a{}"), "aliases .* over 10,000 values"),
        (nested("a{0}: &a{0} {{<<: [{1}]}}", "*a{}").replace("1", "{b: 1}", 1), "over 10,000"),
        ("a: &a [*a]", "over 10,000 values"),
        (
            nested("a{0}: x{1}", "${{a{}}}").replace(",", ""),
            "a4: its interpolations .* limit is 10,000",
        ),
        ("# " + "x" * 10**6, "over 1 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files(text, message, write):
    write("s.yaml", text)
    with pytest.raises(gt.InputError, match=message):
        parse(["sweep=s.yaml"])


def test_aliases_within_the_limit(table, write):
    write("s.yaml", "lr: &rates [1, 2]\nweight_decay: *rates")
    assert table("sweep=s.yaml")[1] == [(1, 1), (1, 2), (2, 1), (2, 2)]


def translated(text):
    """The command for the sweep file that the error about `text` shows."""
    Path("s.yaml").write_text(text)
    with pytest.raises(gt.InputError, match="Weights & Biases") as error:
        parse(["sweep=s.yaml"])
    Path("s.yaml").write_text(str(error.value).partition("\n")[2])
    return parse(["sweep=s.yaml"])


@pytest.mark.parametrize(
    "text",
    [
        "program: a.py\nmethod: grid\nparameters: {lr: {values: [1e-5, 2]}, steps: {value: 7}}",
        "parameters: {learning_rate: {values: [1e-5, 2]}, steps: {value: 7}}",
        "lr:\n  values: [1e-5, 2]\nsteps: 7",
        "+lr.values: [1e-5, 2]\nsteps: 7",
    ],
)
def test_a_wandb_grid_is_translated(text):
    assert [(p["lr"], p["steps"]) for p in translated(text).grid] == [(1e-5, 7), (2, 7)]


def test_a_wandb_search_is_translated():
    command = translated("""
        method: bayes
        run_cap: 5
        metric: {name: val_accuracy, goal: maximize}
        parameters:
          lr: {distribution: log_uniform_values, min: 1e-5, max: 0.1}
          weight_decay: {distribution: log_uniform, min: -2, max: 0}
          batch_size: {min: 8, max: 64}
          model: {parameters: {dropout: {distribution: uniform, min: 0, max: 0.5}}}
    """)
    assert {key: tuple(span.values()) for key, span in command.grid.intervals.items()} == {
        "lr": (1e-5, 0.1, True),
        "weight_decay": (0.1353, 1, True),
        "batch_size": (8, 64, False),
        "model.dropout": (0, 0.5, False),
    }
    assert all(type(point["batch_size"]) is int for point in command.grid.points(5))
    options = command.options
    assert (options.samples, options.rank_by, options.rank_direction) == (5, "val_accuracy", "max")


def test_keys_that_only_look_like_wandbs(table, write):
    write(
        "s.yaml", "+clip: {min: 0, max: 1}\ntarget: {metric: val_loss, value: 1}\nlr: ${clip.max}"
    )
    assert table("sweep=s.yaml", "lr")[1] == [(1,)]


CLEAN = "# é\nlr: [1e-3, 2]\nmodel:\n  activation: é  # note\n"


@pytest.mark.parametrize(
    "raw",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r", " \t\n")),
        *(CLEAN.replace(" ", blank).encode() for blank in ("\t", "\xa0")),
        CLEAN.encode() + b"\x1a",
    ],
    ids=range(11),
)
def test_files_as_people_save_them(raw):
    path = Path("s.yaml")
    path.write_bytes(raw)
    assert parse_yaml(path, read_text(path)) == {"lr": [0.001, 2], "model": {"activation": "é"}}
