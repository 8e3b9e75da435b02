"""`gt.main`, against the same app under `hydra.main`."""

import dataclasses
import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from by_hand import assert_close
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from omegaconf import OmegaConf

import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.hydra_internals import register_resolver
from gridtrain.cli.main import main

pytestmark = pytest.mark.hydra
EXAMPLE = Path(__file__).parents[2] / "examples" / "hydra_app"
QUIET = "gridtrain.out=run gridtrain.report=false"
TREE = {
    "config": """
        defaults: [_self_, {model: small}, {optimizer: plain}]
        seed: 3
        steps: 2
        devices: all
        critic_lr: ${optimizer.lr}
        log_dir: ${hydra:runtime.output_dir}/${now:%H-%M-%S-%f}
        """,
    "model/small": "{name: Small, hidden: [4, 4]}",
    "model/wide": "{name: Wide, hidden: [16]}",
    "optimizer/plain": "{lr: 0.5}",
    "optimizer/heavy": "{momentum: 0.9, lr: 0.25}",
    "experiment/long": "# @package _global_\nsteps: 10\nseed: 8",
    "experiment/short": "# @package _global_\nsteps: 1",
}


@pytest.fixture(autouse=True)
def tree(write):
    for name, text in TREE.items():
        write(f"conf/{name}.yaml", text)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)  # as for a script

    def run(task, line, name="config", **keys):
        monkeypatch.setattr(sys, "argv", ["train.py", *shlex.split(line)])
        return gt.main(str(Path("conf").absolute()), name, **keys)(task)()

    return run


def score(cfg):
    noise = jax.random.uniform(jax.random.key(cfg.seed))
    size = sum(cfg.model.hidden) * cfg.steps + cfg.optimizer.get("momentum", 0)
    return {"loss": cfg.critic_lr * size + noise}


PLAIN = """
import json, sys
import hydra
from train import train

@hydra.main(config_path=sys.argv.pop(1), config_name="config", **BASE)
def main(cfg):
    scores = train(cfg)[1]
    print(json.dumps([float(scores["train_loss"][-1]), float(scores["val_loss"])]))

main()
"""


@pytest.mark.slow
def test_the_example_equals_its_jobs_under_hydras_own_multirun(monkeypatch):
    import hydra

    words = [
        "-m",
        "optim=adam,sgd",
        "optim.lr=0.01,0.03",
        "seed=1,2",
        "+experiment=long",
        "steps=20",
    ]
    base = {"version_base": "1.3"} if hydra.__version__.startswith("1.3") else {}
    script = f"import sys; sys.path.insert(0, {str(EXAMPLE)!r})\nBASE = {base}\n{PLAIN}"
    Path("plain.py").write_text(script)
    plain = subprocess.run(
        [sys.executable, "plain.py", EXAMPLE / "conf", *words],
        capture_output=True,
        text=True,
        check=True,
    )
    expected = [json.loads(line) for line in plain.stdout.splitlines() if line[:2] in ("[0", "[1")]

    monkeypatch.setattr(sys, "argv", ["train.py", *words, *QUIET.split()])
    runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")
    results = gt.open("run")
    assert_close(results.members[["train_loss", "val_loss"]].to_numpy(), np.array(expected))
    assert results.view.info["groups"] == 2


def test_groups_and_experiments_are_axes_and_the_code_gets_hydras_config(run):
    seen = {}

    def train(cfg):
        choices = HydraConfig.get().runtime.choices
        seen[choices.optimizer, choices.experiment] = [*cfg], [*cfg.optimizer], cfg.log_dir
        return score(cfg)

    line = "-m optimizer=plain,heavy +experiment=glob(*) optimizer.lr=1.0,2.0"
    line += f" +extra=[1,2] ~devices {QUIET}"
    results = run(train, line)
    keys, own, log_dir = seen["heavy", "long"]
    assert keys == ["seed", "steps", "critic_lr", "log_dir", "model", "optimizer", "extra"]
    assert own == ["momentum", "lr"] and log_dir.startswith(str(Path("run").absolute()))
    assert len(results.members) == 8 and results.view.info["groups"] == 1
    for _, row in results.members.iterrows():
        steps, seed = {"long": (10, 8), "short": (1, 3)}[row.experiment]
        size, noise = (
            8 * steps + 0.9 * (row.optimizer == "heavy"),
            jax.random.uniform(jax.random.key(seed)),
        )
        assert_close([row.seed, row.loss], [seed, row["optimizer.lr"] * size + noise])

    # The commands that it prints run as they are, and the time stamp retrains nothing.
    extended = run(train, shlex.join(shlex.split(results.verdict.command)[2:]))
    assert extended.view.info["member_steps"] == len(extended.members) - 8 > 0
    replay = Path("run/best.yaml").read_text().splitlines()[0].partition("train.py")[2]
    assert run(train, replay).members.loss.tolist() == [extended.members.loss.min()]
    assert yaml.safe_load(Path("run/best.yaml").read_text()) == extended.best_config


@dataclasses.dataclass
class Structured:
    lr: float = 1.0
    width: int = 2
    scaled: float = "${times:${lr},${width}}"
    optim: dict = dataclasses.field(
        default_factory=lambda: {"_target_": "jax.numpy.add", "_args_": ["${lr}", 1]}
    )


def test_a_structured_config_with_a_resolver_and_a_program(run, capsys):
    register_resolver("times", lambda a, b: a * b, replace=True)
    ConfigStore.instance().store("structured", Structured)

    def init(cfg):
        assert OmegaConf.get_type(cfg) is Structured
        return jnp.float32(0)

    program = gt.Program(init, lambda x, config: (x + config.scaled + instantiate(config.optim), x))
    results = run(
        program,
        f"-m lr=1,2 width=3,4 {QUIET}",
        "structured",
        steps="${width}",
        execution_whitelist=["jax.numpy.*"],
    )
    members = results.members
    assert_close(
        members.loss.to_numpy(),
        ((members.width - 1) * (members.lr * (members.width + 1) + 1)).to_numpy(),
    )
    app = gt.main(None, "structured", execution_whitelist=["jax.numpy.*"])(program)
    member = gt.open("run", app).load(results.best)
    assert (member.state, member.config.scaled) == (15, 3)
    with pytest.raises(SystemExit):
        run(program, "-m width=1,2.5,3", "structured")
    assert "width=2.5" in capsys.readouterr().err


SWEEPER = """
defaults:
  - config
  - _self_
  - override hydra/sweeper: optuna
  - override hydra/sweeper/sampler: random
hydra:
  sweeper:
    direction: maximize
    n_trials: 6
    n_jobs: 3
    study_name: mine
    sampler: {seed: 1}
    params:
      optimizer.lr: interval(1, 2)
      steps: range(1, 3)
"""


def test_an_optuna_sweeper_runs_with_its_direction_trials_and_sampler(run, write, capsys):
    pytest.importorskip("optuna")
    write("conf/tuned.yaml", SWEEPER)
    results = run(score, f"-m {QUIET}", "tuned")
    members, options = results.members, results.view.info["options"]
    assert len(members) == 6 and members["axis.steps"].max() == 3
    assert results.best == members.member[members.loss.idxmax()]
    assert (options["sampler"], options["round"]) == ("optuna.samplers.RandomSampler(seed=1)", 3)
    assert "study_name has no effect" in capsys.readouterr().err
    other = run(score, "-m hydra.sweeper.sampler.seed=2 gridtrain.out=other", "tuned").members
    assert other["optimizer.lr"].tolist() != members["optimizer.lr"].tolist()
    assert len(run(score, "gridtrain.out=single", "tuned").members) == 1


@pytest.mark.parametrize("start", ["", "defaults: [{override /hydra/sweeper: optuna}]\n"])
def test_a_sweeper_section_in_a_sweep_file(write, start):
    section = "{direction: maximize, n_trials: 2, sampler: {_target_: a.B, seed: 4}"
    write("tuned.yaml", f"{start}hydra:\n  sweeper: {section}, params: {{lr: 'range(1, 3)'}}}}")
    command = parse(["sweep=tuned.yaml"])
    options = command.options
    assert (options.rank_direction, options.samples, options.sampler) == ("max", 2, "a.B(seed=4)")
    assert [point["lr"] for point in command.grid] == [1, 2, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m optimizer.lrr=1,2", "Could not override 'optimizer.lrr'"),
        (
            "-m optimizer=plain,heavy optimizer.momentum=0.5",
            "Could not override 'optimizer.momentum'",
        ),
        ("-m +steps=1,2", "Could not append to config"),
        ("-m model=small,huge", "Could not find 'model/huge'"),
        ("steps=1,2", "steps has several values. To sweep over them, add -m."),
        ("out=run", "For gridtrain's key, write gridtrain.out."),
        ("gridtrain.serch=halving", "Did you mean 'search'"),
        ("-m devices=one,two", "devices changes nothing.* add gridtrain.compare=cfg.devices"),
        ("-m steps=1,2 'gridtrain.out=runs/${steps}'", "cannot depend on an axis"),
        ("-m hydra/sweeper=optuna hydra.sweeper.storage=a.db", "hydra.sweeper.storage=a.db"),
        ("-m hydra/sweeper=optuna hydra.sweeper.direction=[minimize,maximize]", "one metric"),
    ],
)
def test_what_is_refused(run, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        run(score, line)
    assert re.search(message, capsys.readouterr().err)
    assert {path.name for path in Path().iterdir()} == {"conf"}


def test_hydras_flags_print_the_users_config(run, capsys):
    run(
        score,
        "--cfg job --resolve --package optimizer optimizer=heavy optimizer.lr=2 gridtrain.steps=1",
    )
    assert yaml.safe_load(capsys.readouterr().out) == {"momentum": 0.9, "lr": 2}
    run(score, "--help")
    text = capsys.readouterr().out
    assert "optimizer: heavy, plain" in text and "gridtrain.out=" in text and "digits" not in text


OWN = """
def sections(model, optimizer):
    assert [*model] == ["name", "hidden"]
    return {"loss": optimizer["lr"] * sum(model["hidden"]) * len(model["name"]) * len(optimizer)}

def whole(cfg):
    return {"loss": sections(cfg.model, cfg.optimizer)["loss"] * cfg.steps / 2}
"""


@pytest.mark.parametrize("task", ["sections", "whole"])
def test_their_tree_on_gridtrains_own_command_line(write, monkeypatch, capsys, task):
    write("own_tree.py", OWN)
    write(
        "conf/config.yaml",
        "defaults: [_self_, {model: small}, {optimizer: plain}]\n" + "steps: 2" * (task == "whole"),
    )
    monkeypatch.syspath_prepend(Path.cwd())
    start = ["--config-dir", "conf", f"task=own_tree.{task}", "out=run", "report=false"]
    assert main([*start, "model=small,wide", "optimizer=plain,heavy", "optimizer.lr=1.0,2.0"]) == 0
    assert gt.open("run").members.loss.tolist() == [40, 80, 80, 160, 64, 128, 128, 256]
    assert main([*start, "optimizer.lrr=1,2"]) == 2
    assert "optimizer.lrr" in capsys.readouterr().err


REMOTE = """
import jax
import gridtrain as gt
from gridtrain.cli.command import parse
from gridtrain.cli.hydra_internals import register_resolver

register_resolver("twice", lambda x: 2 * x)

@gt.main(config_path="conf", config_name="config")
def train(cfg):
    assert cfg.log_dir
    return {"loss": cfg.extra * sum(cfg.model.hidden) + cfg.seed}

train()
"""


@pytest.mark.slow
def test_under_a_launcher(write):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    write("train.py", REMOTE)
    words = "-m hydra/launcher=joblib model=small,wide optimizer.lr=1.0,2.0 seed=0,1"
    words += " +extra=${twice:${critic_lr}}"
    subprocess.run([sys.executable, "train.py", *words.split(), *QUIET.split()], check=True)
    assert gt.open("run").members.loss.tolist() == [16, 17, 32, 33, 32, 33, 64, 65]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("extra={a:1} seed=0,1", [1, 1]),
        ("+new={a:1},{a:2}", [1, 2]),
        ("blocks=[{a:9}] blocks.0.a=1,2", [1, 2]),
    ],
)
def test_dicts_and_lists_on_the_command_line_of_a_config_without_a_seed(run, write, line, expected):
    def task(key, cfg):
        section = cfg.extra or cfg.get("new") or cfg.blocks[0]
        return {"loss": section.a + 0 * jax.random.uniform(key)}

    write("conf/bare.yaml", "{extra: null, blocks: []}")
    assert run(task, f"-m {line} {QUIET}", "bare").members.loss.tolist() == expected


def test_data_follows_hydras_choices_and_a_model_loads_as_trained_after_an_edit(monkeypatch, write):
    import flax.linen as nn
    import optax

    def data(cfg):
        target = {"small": 1, "wide": 2}[HydraConfig.get().runtime.choices.model]
        return {"train": (np.ones((4, 1), np.float32), np.full((4, 1), target, np.float32))}

    task = gt.Task(
        model=lambda cfg: nn.Sequential([nn.Dense(1), lambda x: 0 * x + cfg.steps]),
        optimizer=lambda cfg: optax.sgd(cfg.model.hidden[0] / 100),
        data=data,
    )
    app = gt.main(str(Path("conf").absolute()), "config", steps=1)(task)
    monkeypatch.setattr(sys, "argv", ["train.py", "-m", "model=small,wide", *QUIET.split()])
    assert app().members.train_loss.tolist() == [1, 0]
    write("conf/config.yaml", TREE["config"].replace("steps: 2", "steps: 7"))
    results = gt.open("run", app)
    assert results.load(results.best).predict(np.ones((1, 1))).tolist() == [[2]]
