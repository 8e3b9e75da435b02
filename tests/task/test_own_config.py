"""`gt.run(config=)`: each member equals the user's code on its own plain config."""

import argparse
import dataclasses
import json
import types
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from by_hand import assert_close
from hydra.utils import instantiate
from omegaconf import OmegaConf

import gridtrain as gt
from gridtrain.cli.hydra_internals import register_resolver

QUIET = {"quiet": True, "report": False}
OPS = {"clip": jnp.minimum, "scale": jnp.multiply, "shift": jnp.add}
X = np.random.default_rng(0).normal(size=(24, 2)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 0.1
    betas: tuple = (0.9, 0.99)


@dataclasses.dataclass
class Whole:
    optim: Optim = Optim()
    steps: int = 3
    twice: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.twice = 2 * self.optim.lr


def config_dict():
    config = pytest.importorskip("ml_collections").ConfigDict({"optim": vars(Optim()), "steps": 3})
    config.twice = config.optim.get_ref("lr") * 2
    return config


def dict_config():
    register_resolver("twice", lambda x: 2 * x, replace=True)
    return OmegaConf.create({"optim": vars(Optim()), "steps": 3, "twice": "${twice:${optim.lr}}"})


@pytest.mark.core
@pytest.mark.hydra
@pytest.mark.parametrize("make", [Whole, dict_config, config_dict])
def test_the_type_is_kept_and_derived_values_follow_in_one_program(make):
    config, types_seen, loads = make(), set(), []

    def train(cfg):
        types_seen.add(type(cfg))
        return {"loss": cfg.optim.lr + cfg.twice * cfg.steps + cfg.optim.betas[1]}

    results = gt.run(train, {"optim.lr": [1.0, 2.0, 4.0], "steps": [1, 2]}, config=config, **QUIET)
    members = results.members
    assert_close(
        members.loss.to_numpy(), members["optim.lr"] * (1 + 2 * members["axis.steps"]) + 0.99
    )
    assert (types_seen, results.view.info["groups"]) == ({type(config)}, 1)
    assert results.best_config == {"optim.lr": 1.0, "steps": 1}
    assert results.load(results.best).config.twice == 2
    assert config.optim.lr == 0.1

    def data(cfg):
        loads.append(cfg.twice)
        return {"train": (X, cfg.twice * X[:, :1])}

    grid = {"optim.lr": [1.0, 2.0], "steps": [1, 2]}
    task = gt.Task(model=nn.Dense(1), data=data, optimizer=lambda cfg: optax.sgd(0.1 / cfg.steps))
    gt.run(task, grid, config=config, steps=1, **QUIET)
    assert loads == [2, 4]


def test_a_dict_keeps_its_order_and_lists_and_gridtrains_names_mean_nothing_in_it():
    config = {"pipeline": {"shift": 3.0, "clip": 5.0, "scale": 2.0}, "hidden": [4, 4], "SEED": 7}
    config |= {
        "precision": "high",
        "devices": "all",
        "optimizer": {"lr": 1.0},
        "data": {"folds": 3},
    }

    def train(config):
        assert type(config) is dict and type(config["hidden"]) is list
        config["hidden"].append(1)  # which the next call must not see
        x = config["optimizer"]["lr"] * len(config["precision"]) + sum(config["hidden"])
        for name, value in config["pipeline"].items():
            x = OPS[name](x / 10, value)
        return {"loss": x + jax.random.uniform(jax.random.PRNGKey(config["SEED"]))}

    grid = {"optimizer.lr": [1.0, 9.0], "precision": ["low", "high"], "hidden": [[2], [3, 3]]}
    grid = gt.Grid(grid | {"pipeline.clip": [0.2, 5.0], "SEED": [1, 2]}).exclude(
        SEED=2, precision="low"
    )
    results = gt.run(train, grid, config=config, **QUIET)
    assert len(results.members) == 24
    for _, row in results.members.iterrows():
        own = config | {
            "SEED": row.seed,
            "precision": row.precision,
            "hidden": json.loads(row.hidden),
        }
        own |= {"optimizer": {"lr": row["optimizer.lr"]}}
        own |= {"pipeline": config["pipeline"] | {"clip": row["pipeline.clip"]}}
        assert_close(row.loss, train(own)["loss"])
    compared = gt.open(results.path, compare="optimizer.lr").comparison
    assert sorted(compared["optimizer.lr"]) == [1, 9]


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: jax.random.uniform(jax.random.key(seed + 1)),
        lambda seed: np.random.default_rng(seed).uniform(),
    ],
    ids=["traced", "plain"],
)
def test_the_seed_reaches_the_config_also_on_fresh_seeds(draw):
    def train(key, cfg):
        return {"loss": cfg.lr * draw(cfg.run.seed) + jax.random.uniform(key)}

    def expected(member):
        seed = member.settings["seed"]
        return member.settings["lr"] * draw(seed) + jax.random.uniform(jax.random.key(seed))

    config = types.SimpleNamespace(lr=1.0, run=argparse.Namespace(seed=5))
    for seeds in ({}, {"run.seed": [0, 3, 2**31 - 2]}, {"run.seed": [0, 1]}):
        grid, keys = {"lr": [1.0, 2.0]} | seeds, {"seed_key": "run.seed", "confirm": 2}
        view = gt.run(train, grid, config=config, **keys, **QUIET).view
        assert {each.settings["seed"] for each in view.members} == {*seeds.get("run.seed", [5])}
        for member in (*view.members, *view.confirmations):
            assert_close(member.history[-1, 0], expected(member))
    assert view.info["groups"] == 1


def shifted(noise, rows):
    LOADS.append(noise)
    return {"train": (X[:rows], X[:rows, :1] + noise), "val": (X, X[:, :1])}


LOADS = []


@pytest.mark.hydra
@pytest.mark.filterwarnings("ignore:hydra.utils.instantiate")  # the task's own call, under 1.4
def test_a_task_loads_data_only_for_what_it_reads_and_equals_a_plain_loop():
    config = OmegaConf.create(
        {
            "data": {"_target_": "builtins.dict", "noise": "${noise}", "rows": 16},
            "optim": {"_target_": "optax.sgd", "learning_rate": 0.1, "momentum": 0.5},
            "noise": 0.0,
            "power": 2,
            "epochs": 3,
            "init": 0.5,
        }
    )
    task = gt.Task(
        model=lambda cfg: nn.Dense(1, kernel_init=nn.initializers.constant(cfg.init)),
        optimizer=lambda cfg: instantiate(cfg.optim),
        loss=lambda outputs, targets, cfg: abs(outputs - targets) ** cfg.power,
        data=lambda cfg: shifted(**instantiate(cfg.data)),
    )
    grid = {"optim.learning_rate": [0.05, 0.1], "noise": [0.0, 1.0], "epochs": [2, 3]}
    LOADS.clear()
    keys = {"epochs": "${epochs}", "batch_size": "full", "out": "run"}
    results = gt.run(task, grid, config=config, **keys, **QUIET)
    assert LOADS == [0.0, 1.0]
    assert not results.view.info["incomparable"]
    for _, row in results.members.iterrows():
        w, optimizer = (jnp.full((2, 1), 0.5), 0.0), optax.sgd(row["optim.learning_rate"], 0.5)
        state, y = optimizer.init(w), X[:16, :1] + row.noise
        for _ in range(row.epochs):
            grads = jax.grad(lambda w, y=y: ((X[:16] @ w[0] + w[1] - y) ** 2).mean())(w)
            updates, state = optimizer.update(grads, state)
            w = optax.apply_updates(w, updates)
        assert_close(row.val_loss, ((X @ w[0] + w[1] - X[:, :1]) ** 2).mean())
    assert_close(gt.open("run", task, config=config).load(row).predict(X), X @ w[0] + w[1])
    with pytest.raises(gt.InputError, match="config=cfg"):
        gt.open("run", task).load(row).predict(X)


def test_a_path_that_the_loss_reads_makes_members_incomparable():
    def loss(outputs, targets, config):
        return config["weight"] * (outputs - targets) ** 2

    task = gt.Task(
        model=nn.Dense(1),
        loss=loss,
        train=(X, X[:, :1]),
        optimizer=lambda config: optax.sgd(config["lr"]),
    )
    grid = {"weight": [1.0, 2.0], "lr": [0.1, 0.2]}
    results = gt.run(task, grid, config={"weight": 1.0, "lr": 0.1}, steps=1, **QUIET)
    assert results.view.info["incomparable"] == {"train_loss": ["weight"]}


def test_a_loader_that_reads_a_swept_path_late_is_refused(capsys):
    rows = np.tile(X, (100, 1))

    class Loader:
        def __init__(self, cfg):
            self.cfg = cfg

        def __iter__(self):
            yield from [(rows, rows[:, :1])] * 20
            yield rows * self.cfg["gain"], rows[:, :1]

    task = gt.Task(
        model=nn.Dense(1),
        data=lambda cfg: {"train": Loader(cfg)},
        optimizer=lambda cfg: optax.sgd(cfg["gain"]),
    )
    results = gt.run(task, {"gain": [0.1, 0.2]}, config={"gain": 1.0}, steps=21, **QUIET)
    assert {*results.members.status} == {"failed"}
    assert "read gain from the config only after" in capsys.readouterr().err


def descent(cfg):
    return {"loss": cfg["lr"] * cfg["scale"]}


@pytest.mark.parametrize("where", ["config", "grid", "dict in the grid"])
def test_a_key_that_no_computation_uses_retrains_nothing(where):
    def run(rates, **constants):
        own = {"lr": 0.0, "scale": 2.0, "log_dir": "logs"}
        grid, config = {
            "config": ({"lr": rates}, own | constants),
            "grid": ({"lr": rates} | constants, own),
            "dict in the grid": ({"cfg": own | constants | {"lr": rates}}, None),
        }[where]
        return gt.run(descent, grid, config=config, out="run", **QUIET)

    days = [("monday", [1.0, 2.0], 2), ("tuesday", [1.0, 2.0, 3.0], 1), ("friday", [1.0, 3.0], 0)]
    for day, rates, trained in days:
        results = run(rates, log_dir=day)
        assert results.view.info["member_steps"] == trained
        assert results.members.loss.tolist() == [2 * rate for rate in rates]
    if where == "config":
        with pytest.raises(gt.InputError, match="trained with another function"):
            run([1.0, 3.0], scale=5.0)
    else:
        assert run([1.0, 3.0], log_dir="sunday", scale=5.0).members.loss.tolist() == [5, 15]


def test_a_program_whose_step_returns_its_loss_under_halving_and_pbt():
    def step(w, batch, cfg):
        return w - cfg.optim.lr * 2 * w, w**2

    program = gt.Program(lambda cfg: 1.0 + cfg.seed, step, lambda w: {"loss": w**2}, train=X)
    config = OmegaConf.create({"optim": {"lr": 0.1}, "seed": 0})
    grid, keys = {"optim.lr": [0.01, 0.02, 0.1, 0.2], "seed": [0, 1]}, {"steps": 4, **QUIET}
    results = gt.run(
        program,
        grid,
        config=config,
        search="halving",
        halving={"first_step": 1},
        eval_every=1,
        **keys,
    )
    assert results.best_config == {"optim.lr": 0.2}
    assert_close(results.members.train_loss.iloc[-1], (2 * 0.6**3) ** 2)
    assert_close(results.load(results.best).state, 0.6**4)

    pbt = {"every": 2, "perturb": "optim.lr"}
    results = gt.run(program, grid, config=config, search="pbt", pbt=pbt, confirm=1, **keys)
    winner, rates = results.load(results.best), results.to_optax()["optim.lr"]
    shrunk = np.prod([1 - 2 * rates(step) for step in range(4)])
    assert_close(winner.state, (1 + winner.config.seed) * shrunk)
    assert_close(winner.config.optim.lr, rates(3))


def test_the_shapes_that_whole_runs_return():
    def curve(lr):
        return jax.lax.scan(lambda x, _: (x * lr, x * lr), 1.0, length=3)[1]

    def nested(lr):
        model = {"bias": jnp.ones(7), "params": {"w": lr}}
        return {"model": model, "metrics": {"test": {"loss": -lr}, "val": {"loss": curve(lr)}}}

    results = gt.run(nested, {"lr": [0.5, 2.0]}, **QUIET)
    assert {*results.view.metrics} == {"metrics/test/loss", "metrics/val/loss"}
    assert results.best_config == {"lr": 0.5}
    assert results.history["metrics/val/loss"].tolist() == [0.5, 0.25, 0.125, 2, 4, 8]
    results = gt.run(lambda lr: (lr * jnp.ones(5), {"loss": curve(lr)}), {"lr": 2.0}, **QUIET)
    assert (results.members.loss[0], results.members.steps[0]) == (8, 3)
    assert results.load(results.best).state["state"].tolist() == [2] * 5
    assert gt.run(
        lambda lr: lr**2, {"lr": [2.0, 3.0]}, rank_direction="max", **QUIET
    ).best_config == {"lr": 3}


def test_set_up_code_may_look_at_its_arrays():
    def make_train(cfg):
        radii = jnp.linspace(1, cfg["size"], 3)
        assert jnp.all(radii > 0)
        return lambda key: {"loss": cfg["lr"] * jax.random.normal(key, (int(radii[-1]),)).sum()}

    def train(key, cfg):
        return make_train(cfg)(key)

    config, key = {"lr": 1.0, "size": 4}, jax.random.key(0)
    results = gt.run(train, {"lr": [1.0, 2.0]}, config=config, **QUIET)
    assert_close(results.members.loss.to_numpy(), train(key, config)["loss"] * np.array([1, 2]))
    with pytest.raises(gt.InputError, match="an argument named key"):
        gt.run(lambda cfg: train(key, cfg), config=config)


def test_a_dict_in_a_grid_keeps_each_members_own_order():
    def train(pipeline):
        x = 4.0
        for name, value in pipeline.items():
            x = OPS[name](x, value)
        return {"loss": x}

    first = gt.Grid(pipeline={"shift": [1.0, 2.0], "scale": 3.0})
    assert gt.run(train, first, **QUIET).members.loss.tolist() == [15, 18]
    both = first + gt.Grid(pipeline={"scale": 3.0, "shift": 1.0})
    assert gt.run(train, both, **QUIET).members.loss.tolist() == [15, 18, 13]
    results = gt.run(
        lambda optimizer: {"loss": optimizer["lr"]}, {"optimizer": {"lr": [1.0, 2.0]}}, **QUIET
    )
    assert results.best_config == {"optimizer.lr": 1}


@pytest.mark.hydra
def test_an_interpolation_in_a_grid_follows_its_axis():
    grid = {"lr": "${rates}", "critic": {"lr": "${grid.lr}"}, "name": "lr_${grid.lr}"}
    grid = gt.Grid(OmegaConf.create({"rates": [1, 2], "grid": grid}).grid) * gt.Grid(seed=0)
    assert [*grid] == [{"lr": n, "seed": 0, "critic.lr": n, "name": f"lr_{n}"} for n in (1, 2)]


@pytest.mark.hydra
@pytest.mark.parametrize(
    ("task", "grid", "config", "message"),
    [
        (
            descent,
            {"lrr": [1.0]},
            {"lr": 1.0},
            "lrr: the config has no such key. Did you mean 'lr'",
        ),
        (descent, {"steps": [1]}, {"lr": 1.0}, "write gridtrain.steps"),
        (descent, {"sizes": [4, 4]}, {"sizes": [2]}, r"sizes is a list .* \[\[64, 64\]"),
        (descent, {"lr": [1.0]}, [1], "the config is a list"),
        (descent, {"name": ["a", "b"]}, {"lr": 1, "scale": 1, "name": ""}, "name changes nothing"),
        (lambda key: {"loss": 1}, {"lr": [1.0]}, {"lr": 1.0}, "takes the config"),
        (descent, {"lr": [1.0]}, None, "config="),
        (
            descent,
            {"lr": [0.1, "x", 0.2]},
            OmegaConf.structured(Optim),
            "lr=x: setting this failed",
        ),
        (descent, {"cfg": OmegaConf.create({"a": {"b": [4, 4]}})}, None, "b may be one value"),
    ],
)
def test_what_is_refused(task, grid, config, message):
    with pytest.raises(gt.InputError, match=message):
        gt.run(task, grid, config=config, out="run")
    assert not Path("run").exists()


class AttrDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@dataclasses.dataclass
class Derived:
    lr: float = 1.0
    by_hand: int = dataclasses.field(init=False, default=3)

    def __post_init__(self):
        self.scale = 10 * self.lr


def set_by_hand():
    config = Derived()
    config.by_hand = 9
    return config


@pytest.mark.parametrize(
    ("config", "grid", "read", "expected"),
    [
        (AttrDict(lr=1.0), {"lr": [5.0, 6.0]}, lambda cfg: cfg.lr, [5, 6]),
        (set_by_hand(), {"lr": [2.0, 3.0]}, lambda cfg: cfg.scale + cfg.by_hand, [29, 39]),
        (Derived(), {"by_hand": [4, 5]}, lambda cfg: cfg.by_hand, [4, 5]),
        (
            {"o": {"a": 0, "b": 9}},
            {"o": [{"a": 1}, {"a": 2}]},
            lambda c: sum(c["o"].values()),
            [10, 11],
        ),
    ],
)
def test_each_kind_of_config_gives_the_members_values(config, grid, read, expected):
    results = gt.run(lambda cfg: {"loss": jnp.float32(read(cfg))}, grid, config=config, **QUIET)
    assert results.members.loss.tolist() == expected


def test_a_config_that_cannot_take_the_grids_values_is_refused():
    @dataclasses.dataclass
    class Scaling:
        lr: float = 0.1
        batch: int = 512

        def __post_init__(self):
            self.lr *= self.batch / 256

    with pytest.raises(gt.InputError, match="changes lr each time"):
        gt.run(lambda cfg: {"loss": cfg.lr}, {"batch": [256, 512]}, config=Scaling())
    with pytest.raises(gt.InputError, match=r"o\.bb: the config has no such key"):
        gt.run(lambda cfg: {"loss": 0.0}, {"o": [{"bb": 1}, {"bb": 2}]}, config={"o": {"b": 0}})


def test_data_follows_a_derived_attribute_and_a_loss_may_read_a_section_as_a_pytree():
    @dataclasses.dataclass
    class Config(Derived):
        weights: dict = dataclasses.field(default_factory=lambda: {"a": 1.0, "b": 2.0})

    task = gt.Task(
        model=nn.Dense(1),
        optimizer=lambda cfg: optax.sgd(0 * cfg.lr),
        loss=lambda out, y, cfg: (0 * out + y)[:, 0] * sum(jax.tree.leaves(cfg.weights)),
        data=lambda cfg: {"train": (X, np.full((24, 1), cfg.scale, np.float32))},
    )
    results = gt.run(task, {"lr": [1.0, 2.0]}, config=Config(), steps=1, **QUIET)
    assert results.members.train_loss.tolist() == [30, 60]


def test_a_programs_data_function_follows_the_config():
    loads = []

    def data(cfg):
        loads.append(cfg["scale"])
        return {"train": cfg["scale"] * X, "val": cfg["scale"] * X[:8]}

    def step(w, batch, cfg):
        return w + cfg["lr"] * batch.mean()

    def evaluate(w, batch):
        return {"loss": w + batch[:, 0]}

    program = gt.Program(lambda: 0.0, step, evaluate, data=data)
    keys = {"config": {"lr": 0.1, "scale": 1}, "steps": 3, "batch_size": "full", **QUIET}
    members = gt.run(program, {"lr": [0.1, 0.2], "scale": [1, 2]}, **keys).members
    expected = members.scale * (3 * members.lr * X.mean() + X[:8, 0].mean())
    assert_close(members.val_loss.to_numpy(), expected.to_numpy())
    assert sorted(loads) == [1, 2]

    with pytest.raises(gt.InputError, match="has val, and nothing to read it"):
        gt.run(gt.Program(lambda: 0.0, step, data=data), **keys)
    with pytest.raises(gt.InputError, match="pass that function as data="):
        gt.run(gt.Program(lambda: 0.0, step, train=lambda cfg: X), **keys)
