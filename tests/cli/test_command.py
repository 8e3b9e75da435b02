import json
import os

import pytest
import seams
from hydra._internal.config_loader_impl import ConfigLoaderImpl

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.hydra_internals import register_resolver


def part(point, name):
    return {key: value for key, value in point.items() if key.split(".")[0] == name}


@pytest.fixture
def compositions(monkeypatch):
    calls = []
    original = ConfigLoaderImpl.load_configuration
    monkeypatch.setattr(
        ConfigLoaderImpl, "load_configuration", lambda *args: calls.append(0) or original(*args)
    )
    return calls


def test_the_config_shows_the_defaults():
    command = parse([])
    (point,) = command.grid.points()
    run_keys, defaults = seams.keys()
    assert {key: point[key] for key in defaults} == defaults
    assert (point["model"], point["data"], point["optimizer"]) == ("mlp", "digits", "adamw")
    assert command.options == type(command.options)()
    assert {key.split(".")[0] for key in run_keys} <= command.config.keys()
    assert not command.grid.axes and not command.grid.labels and not run_keys & point.keys()
    assert not os.listdir()


def test_ways_to_write_an_axis(table, compositions):
    line = "seed=9 seed=range(2) -m lr=[1e-3,1e-2] model.hidden=[[4],[4,4]] schedule=cosine,linear"
    axes, members = table(f"{line} freeze=[a,b] optimizer.b2=0.9", "freeze", "optimizer.b2")
    assert axes == ("seed", "lr", "model.hidden", "schedule")
    assert members == [
        (seed, lr, hidden, schedule, ("a", "b"), 0.9)
        for seed in (0, 1)
        for lr in (1e-3, 1e-2)
        for hidden in ((4,), (4, 4))
        for schedule in ("cosine", "linear")
    ]
    assert len(compositions) == 1


def test_groups_are_axes(table, compositions):
    axes, members = table(
        "model=glob(*,exclude=t*) optimizer=[contrib.muon] seed=0,1", "model.kernel"
    )
    assert axes == ("model", "optimizer", "seed")
    assert members == [
        (model, "contrib.muon", seed, kernel)
        for model, kernel in (("cnn", 3), ("mlp", None))
        for seed in (0, 1)
    ]
    assert len(compositions) == 2


@pytest.mark.parametrize(
    ("words", "composed"),
    [("model=my.Net", 1), ("+model._target_=my.Net", 1), ("model=cnn model._target_=my.Net", 2)],
)
def test_a_target_takes_no_built_in_keys(words, composed, compositions):
    more = "model.dropout=0.0 ++model._partial_=true model.block={_target_:my.Block,_partial_:true}"
    (point,) = parse(f"{words} {more}".split()).grid
    assert part(point, "model") == {
        "model": "my.Net",
        "model.dropout": 0.0,
        "model.block._target_": "my.Block",
        "model.block._partial_": True,
    }
    assert len(compositions) == composed


def test_losses_metrics_and_weights(table):
    line = "loss._target_=a.f,a.g loss.k=1 metrics.f1._target_=a.f1 metrics.f1.k=2 metrics.m=a.m"
    keys = ("loss.k", "metrics.f1", "metrics.f1.k", "metrics.m", "weights")
    assert table(f"{line} weights=w.npz", *keys) == (
        ("loss",),
        [(loss, 1, "a.f1", 2, "a.m", "w.npz") for loss in ("a.f", "a.g")],
    )


def test_the_factory_says_what_takes_a_list(table, write, monkeypatch):
    write("lists.py", "def Net(sizes: list, width: int, b): ...\ndef Block(width: list): ...")
    monkeypatch.syspath_prepend(os.getcwd())
    line = "model=lists.Net model.sizes=[1,2] model.width=[3,4]"
    line += " model.b={_target_:lists.Block,width:[5]}"
    assert table(line, "model.sizes", "model.b.width") == (
        ("model.width",),
        [(3, (1, 2), (5,)), (4, (1, 2), (5,))],
    )


def test_deleting_and_editing():
    (point,) = parse(["~model.norm", "~mesh", "model.hidden.0=7", "steps=1e4"]).grid
    assert not {"model.norm", "mesh.data"} & point.keys()
    assert (point["model.hidden"], point["steps"]) == ((7,), 10_000)


@pytest.mark.hydra
def test_interpolation_follows_each_member(table, monkeypatch):
    monkeypatch.setenv("ACT", "tanh")
    line = (
        "+w=8,16 lr=0.1,0.2 model.hidden=[${w},${w}] optimizer.eps=${lr} +tag=${model.name}-${lr} "
        "model.activation=${oc.env:ACT} model.first=${.hidden.0} "
        "+data.n=${hydra:runtime.choices.data}"
    )
    keys = ("model.hidden", "model.first", "optimizer.eps", "tag", "model.activation", "data.n")
    assert table(line, *keys) == (
        ("w", "lr"),
        [
            (w, lr, (w, w), w, lr, f"mlp-{lr}", "tanh", "digits")
            for w in (8, 16)
            for lr in (0.1, 0.2)
        ],
    )


def test_interpolation_in_axes_and_samples(table):
    line = "lr=tag(log,interval(1e-4,1)) weight_decay=0,${lr} samples=4"
    axes, members = table(line)
    assert axes == ("lr", "weight_decay")
    assert sorted(decay / lr for lr, decay in members) == [0, 0, 1, 1]


def test_an_interpolation_is_resolved_once_for_what_it_reads():

    seen = []
    register_resolver("twice", lambda x: seen.append(x) or 2 * x, replace=True)
    grid = parse(["seed=range(50)", "lr=1,2", "weight_decay=${twice:${lr}}"]).grid
    assert [point["weight_decay"] for point in grid] == [2, 4] * 50
    assert seen == [1, 2]


def test_added_keys():
    command = parse(
        ["+note=hi", "+w=[8,16]", "+free=1,2", "model.hidden=[${w}]", "out=runs/${note}"]
    )
    assert command.grid.labels == {"note", "w"}
    assert command.grid.axes == ("w", "free")
    assert command.options.out == "runs/hi"


def test_the_config_is_json_with_its_axes():
    config = parse(
        ["model=mlp,cnn", "seed=range(3)", "lr=1,2", "+a=${lr}", "+b=${batch_size}"]
    ).config
    assert json.loads(json.dumps(config)) == config
    assert [config[key] for key in ("seed", "lr", "a", "b")] == ["range(3)", [1, 2], "${lr}", 32]
    assert [grid["model"] for grid in config["grids"]] == ["mlp", "cnn"]


@pytest.mark.parametrize("key", ["hydra.run.dir", "hydra.sweep.dir"])
def test_hydras_folder_is_out(key):
    words = ["lr=1", key + "=r/${hydra.job.override_dirname}/${now:%f}", "model=mlp,cnn"]
    assert parse(words).options.out.startswith("r/lr=1,model=mlp,cnn/")
    (point,) = parse([f"{key}=r", "weights=${hydra:runtime.output_dir}/w.npz"]).grid
    assert point["weights"] == "r/w.npz"


def test_own_config_folder(table, write):
    write("my/model/big.yaml", "defaults: [mlp]\nhidden: [512]")
    write(
        "my/exp/b.yaml",
        """
        # @package _global_
        defaults: [override /optimizer: sgd]
        hydra: {sweeper: {params: {+depth: "3,4", data.seed: "${depth}"}}}
        """,
    )
    write("my/exp/a.yaml", "# @package _global_\nhydra: {sweeper: {params: {lr: '1,2'}}}\nsteps: 5")
    assert table("--config-dir my model=mlp,big") == (
        ("model", "model.hidden"),
        [("mlp", (32,)), ("mlp", (512,))],
    )
    assert table("-cd my +exp=a,b epochs=1", "optimizer", "steps") == (
        ("lr", "exp", "depth", "data.seed"),
        [
            (1, "a", None, 0, "adamw", None),
            (2, "a", None, 0, "adamw", None),
            (0.001, "b", 3, 3, "sgd", None),
            (0.001, "b", 4, 4, "sgd", None),
        ],
    )


def test_own_primary_config(write):
    write(
        "my/full.yaml",
        """
        defaults: [config, override sweep: smoke, _self_]
        model: {_target_: my.Net, dropout: 0.0}
        tags: [a, b]
        """,
    )
    command = parse(["--config-dir=my", "--config-name=full", "seed=5"])
    assert command.grid.labels == {"tags"}
    assert [(point["lr"], point["seed"]) for point in command.grid] == [(1e-3, 5), (1e-2, 5)]
    assert part(command.grid.points()[0], "model") == {"model": "my.Net", "model.dropout": 0.0}

    write("my/config.yaml", "lr: [1, 2]")
    points = parse(["--config-path", "my", "model=cnn", "steps=3"]).grid.points()
    assert [(p["lr"], p["model.kernel"], p["data"], p["steps"]) for p in points] == [
        (lr, 3, "digits", 3) for lr in (1, 2)
    ]

    write("my/config.yaml", "weight_decy: 1")
    with pytest.raises(gt.InputError, match="Did you mean 'weight_decay'"):
        parse(["--config-path", "my"])


def test_own_configs_take_the_place_of_the_built_in_ones(write):
    write("my/model/mlp.yaml", "name: mlp\nhidden: [5]")
    write("my/sweep/smoke.yaml", "seed: 9")
    (point,) = parse(["--config-dir=my", "sweep=smoke"]).grid
    assert (point["model.hidden"], point["seed"]) == ((5,), 9)

    write("my/config.yaml", "steps: 7")
    (point,) = parse(["--config-dir=my", "model=cnn", "lr=0.5"]).grid
    assert (point["steps"], point["model"], point["data"], point["lr"]) == (7, "cnn", "digits", 0.5)

    write("my/config.yaml", "defaults: [config, _self_]\nsteps: 7")
    with pytest.raises(gt.InputError, match="give the file another name"):
        parse(["--config-dir=my"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("weight_deacy=1", r"^unknown key 'weight_deacy'. Did you mean 'weight_decay'\?$"),
        ("hidden=8", "Did you mean 'model.hidden'"),
        ("zzz=1", r"write \+zzz"),
        ("~zzz", "unknown key 'zzz'"),
        ("lr", "not of the form key=value"),
        ("shw", "Did you mean 'show'"),
        ("a..b=1", "not a key"),
        ("--lr=1", "without dashes"),
        ("--cfg=all2", "invalid choice"),
        ("--config-dir nowhere", "no such folder"),
        ("--config-name nothing", "no such config"),
        ("lr=[]", "at least one value"),
        ("lr=interval(0,1)", "samples=N"),
        ("seed=range(1000000000000)", "limit is 1,000,000"),
        ("model=cnnn", "Did you mean 'cnn'"),
        ("model=[]", "at least one value"),
        ("model=null", "unknown model"),
        ("loss=range(99999)", "limit for these axes"),
        ("data=file", "data.path has no value"),
        ("model.hidden.0=1,2", "whole lists"),
        ("out=a,b", "out applies to the whole run"),
        ("lr=1,2 out=${lr}", "out applies to the whole run"),
        ("target.value=nan", "finite number"),
        ("+hydra.sweeper.params.lr=1", "an axis is just"),
        (f"data={__file__}", "write data=file data.path="),
        ("confirm=1e9", "the limit is 10,000"),
        ("workers=1e9", "the limit is 10,000"),
        ("out=gs://bucket/run", "must be a local folder"),
        ("lr.values=[1,2]", "An axis is a plain list"),
        ("keep=some", "keep=some"),
        ("lr=${nope}", r"^lr=\$\{nope\}: Interpolation key 'nope' not found$"),
        ("lr=${lr}", "ecursive"),
        ("hydra/launcher=nope", "Could not find 'hydra/launcher/nope'"),
        ("hydra.job.chdir=true,false", "hydra.job.chdir"),
        ("hydra.nope=1", "hydra.nope"),
    ],
)
def test_bad_input(line, message):
    with pytest.raises(gt.InputError, match=message) as error:
        parse(line.split()).grid.points()
    assert "\n" not in str(error.value)
