"""Random commands on one folder. Each ends as in a fresh folder, or is refused and changes nothing.

GRIDTRAIN_TEST_SEQUENCES=200 plays that many sequences, and GRIDTRAIN_TEST_SEED others.
"""

import contextlib
import dataclasses
import functools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import hypothesis
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import seams
from hypothesis import stateful
from hypothesis import strategies as st
from processes import snapshot, with_weights

import gridtrain as gt
from gridtrain.search.ranked_configs import rank_configs
from gridtrain.search.ranking import Ranking

SEQUENCES = int(os.environ.get("GRIDTRAIN_TEST_SEQUENCES", 5))
SEED = int(os.environ.get("GRIDTRAIN_TEST_SEED", 0))
DIVERGING = 7.0


def program(code, data):
    """Noisy curves in integers, so that no result depends on a tile's width."""

    def step(state, step, data, lr):
        mixed = (state["x"] ^ (state["x"] >> 13)) * jnp.uint32(1664525 + 2 * code)
        broken = (lr == DIVERGING) & (step == 8)
        x = mixed + data[step % 4] + jnp.uint32(lr) * 99991
        return {"x": x, "w": jnp.where(broken, jnp.nan, state["w"] - 4)}

    def evaluate(state):
        x = state["x"]
        return {"loss": state["w"] + (x >> 8) % 64, "accuracy": (x >> 16) % 256 / 256}

    def init(key, seed, shift):
        return {"x": seed + 12345 + 777 * jnp.uint32(shift), "w": jnp.float32(128)}

    return gt.Program(init, step, evaluate, data=np.arange(4, dtype=np.uint32) + data)


TARGET = (("target.metric", "accuracy"), ("target.value", 0.8))
CHOICES = {
    "steps": [12, 6, 8, 16, 24, 30],
    "eval_every": [2, 3, 5, None],
    "keep": ["all", "best", "none"],
    "confirm": [0, 1],
    "ranking": [
        (),
        (("rank_by", "accuracy"),),
        (("rank_at", "best"),),
        (("rank_at", "mean"),),
        (("rank_by", "best_accuracy"),),
        (("rank_by", "steps_to_target"), *TARGET),
    ],
    "study": [
        (),
        (("aggregate", "median"),),
        (("compare", "shift"),),
        (("replicates", "shift"),),
        (("replicates", "shift"), ("aggregate", "iqm")),
    ],
    "search": [
        (),
        (("search", "halving"),),
        (("search", "halving"), ("halving.factor", 2), ("halving.first_step", 2)),
        (("search", "halving"), ("halving.factor", 3), ("halving.first_step", 3)),
    ],
    "stopping": [(), (("patience", 1),), (("patience", 2),), (("target.stop", True), *TARGET)],
}
RATES = st.lists(st.sampled_from([1.0, 2.0, 3.0, 4.0, 5.0, DIVERGING]), min_size=1, unique=True)
SEEDS = st.sampled_from([(0,), (0, 1), (1,), (0, 1, 2)])


@dataclasses.dataclass(frozen=True)
class Command:
    lr: tuple
    seed: tuple
    steps: int
    eval_every: int | None
    keep: str
    confirm: int
    ranking: tuple
    study: tuple
    search: tuple
    stopping: tuple
    code: int = 0
    data: int = 0

    def run(self, out=None, **keys):
        keys |= {name: getattr(self, name) for name in ("steps", "eval_every", "keep", "confirm")}
        keys |= dict(self.ranking + self.study + self.search + self.stopping)
        shifts = [0.0, 1.0] if {"compare", "replicates"} & keys.keys() else [0.0]
        grid = {"lr": list(self.lr), "shift": shifts, "seed": list(self.seed)}
        task = program(self.code, self.data)
        return gt.run(task, grid, out=out, quiet=True, report=False, layout="loop", **keys)


fresh = functools.cache(Command.run)


def outcome(results):
    """All but the ids, and what only reports on evaluations, which stay where they were made."""
    ranked = Ranking.of_view(results.view).column
    table = results.members.drop(columns="member")
    table = table[[c for c in table if c == ranked or not c.startswith(("best_", "steps_to"))]]
    table.loc[table.status == "diverged", "steps"] = 0  # it is noticed at an evaluation
    confirmed = [
        (m.settings, m.status, m.history[-1:].tolist()) for m in results.view.confirmations
    ]
    ranks = results.summary[["lr", "status"]].to_numpy().tolist()
    return table.to_csv(), ranks, [each for each in confirmed if each[1] != "diverged"]


def kept_weights(results):
    """The last weights of each config that `keep=best` keeps."""
    configs = rank_configs(results.view)
    bests = [configs[rank] for rank in configs.arm_bests if configs.done[rank]]
    bests = [config for config in bests if config.has_result]
    members = [m for config in bests for m in config.members if m.status != "diverged"]
    return [int(results.load(m.id, "last").params["x"]) for m in members]


def best_weights(results):
    """Or None if they are refused."""
    try:
        return int(results.load(results.best).params["x"])
    except gt.InputError:
        return None


class Interrupting(gt.Callback):
    def __init__(self, after):
        self.left = after

    def on_evaluation(self, member, step, metrics):
        self.left -= 1
        if self.left == 0:
            signal.raise_signal(signal.SIGINT)


class Folder(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.out, self.earlier = Path(tempfile.mkdtemp(dir=".")), []

    def teardown(self):
        shutil.rmtree(self.out)

    def play(self, overwrite=False, **changes):
        self.command = command = dataclasses.replace(self.command, **changes)
        before = with_weights(self.out)
        results, expected = command.run(self.out, overwrite=overwrite), fresh(command)
        assert outcome(results) == outcome(expected)
        pd.testing.assert_frame_equal(gt.open(self.out).members, results.members)

        assert best_weights(results) in (None, best_weights(expected))
        if command.keep == "best":
            assert kept_weights(results) == kept_weights(expected)
        if not overwrite:
            may_go = {m.id for m in (*results.view.members, *results.view.confirmations)}
            assert before - with_weights(self.out) <= (set() if command.keep == "all" else may_go)
        for old, weights in self.earlier[-2:]:
            assert best_weights(old) in (None, weights)
        if weights := best_weights(expected):
            self.earlier.append((results, weights))

    @stateful.initialize(
        command=st.builds(
            Command,
            lr=RATES.map(tuple),
            seed=SEEDS,
            **{name: st.sampled_from(values) for name, values in CHOICES.items()},
        )
    )
    def start(self, command):
        self.command = command
        self.play()

    @stateful.rule(lr=RATES, seed=SEEDS)
    def extend_or_shrink(self, lr, seed):
        self.play(lr=tuple(lr), seed=seed)

    @stateful.rule(data=st.data(), after=st.none() | st.integers(1, 12), resume=st.booleans())
    def change_keys(self, data, after, resume):
        names = data.draw(st.sets(st.sampled_from(list(CHOICES)), min_size=1, max_size=2))
        changes = {name: data.draw(st.sampled_from(CHOICES[name]), name) for name in sorted(names)}
        self.command = dataclasses.replace(self.command, **changes)
        if after:
            with contextlib.suppress(KeyboardInterrupt):
                self.command.run(self.out, callbacks=[Interrupting(after)], checkpoint_every=0)
        if resume or not after:
            self.play()

    @stateful.rule(search=st.sampled_from(CHOICES["search"]), steps=st.sampled_from([8, 12, 24]))
    def change_search(self, search, steps):
        self.play(search=search, steps=steps)

    @stateful.rule()
    def repeat(self):
        self.play()
        assert self.command.run(self.out).view.info["member_steps"] == 0

    @stateful.rule(part=st.sampled_from(["code", "data"]), overwrite=st.booleans())
    def edit(self, part, overwrite):
        change, before = {part: 1 - getattr(self.command, part)}, snapshot(self.out)
        with pytest.raises(gt.InputError, match=r"another step function|other data"):
            dataclasses.replace(self.command, **change).run(self.out)
        assert snapshot(self.out) == before
        if overwrite:
            self.play(overwrite=True, **change)


@pytest.fixture
def _cheap(monkeypatch):
    """Compiling and Orbax take most of a tiny run's time, and decide nothing here."""

    def write(path, arrays):
        path.mkdir()
        np.savez(path / "arrays", *arrays.values())
        return list(arrays)

    def read(path, names):
        with np.load(path / "arrays.npz") as file:
            return dict(zip(names, file.values(), strict=True))

    seams.compile_each_program_once(monkeypatch)
    monkeypatch.setattr(seams.WRITE_STATE, write)
    monkeypatch.setattr(seams.READ_STATE, read)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.slow
@pytest.mark.usefixtures("_cheap")
def test_each_command_ends_as_in_a_fresh_folder():
    settings = hypothesis.settings(
        max_examples=SEQUENCES,
        stateful_step_count=8,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    stateful.run_state_machine_as_test(hypothesis.seed(SEED)(Folder), settings=settings)
