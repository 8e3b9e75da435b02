"""What a continued member relies on, apart from its files."""

import json
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from by_hand import planned
from descent import PROGRAM, assert_exact, descend
from processes import edit_records, saves, trained

import gridtrain as gt

RENAMED = gt.Program(
    lambda key, seed: {"v": jax.numpy.full(3, 1.0) + seed},
    lambda state, lr: {"v": state["v"] * (1 - lr)},
    lambda state: {"loss": jax.numpy.abs(state["v"]).mean()},
)


@pytest.mark.core
def test_a_state_under_other_names_starts_again_and_finished_members_stay(capsys):
    """Names are no part of a trace. A new Optax may rename a moment in the same way."""
    descend([0.01, 0.02])
    descend([0.01, 0.02], program=RENAMED)
    assert trained("run") == 0
    assert_exact(descend([0.01], program=RENAMED, steps=20))
    assert trained("run") == 20
    assert "the stored state of 1 member has no v" in capsys.readouterr().err
    assert_exact(descend([0.02], steps=20))
    assert trained("run") == 10


def test_a_state_from_before_the_divergence_flags_continues():
    def without_flags(header, history):
        header["names"][header["names"].index("@exempt")] = "@unknown"

    descend()
    edit_records(*saves("run"), without_flags)
    assert_exact(descend(steps=20))
    assert trained("run") == 2 * 10


@pytest.mark.core
def test_a_new_gridtrain_orphans_nothing(capsys):
    descend()
    (path,) = Path("run/store/programs").iterdir()
    stored = json.loads(path.read_text())
    stored["versions"]["gridtrain"] = "0.0.1"
    stored["parts"]["step function"]["trace"] = "as that gridtrain wrapped it"
    path.write_text(json.dumps(stored))
    with pytest.raises(gt.InputError, match=r"traced differently under .* add unchanged=true"):
        descend(steps=20)
    assert_exact(descend(steps=20, unchanged=True))
    assert trained("run") == 20
    assert "trained with gridtrain 0.0.1" in capsys.readouterr().err


@pytest.mark.core
@pytest.mark.filterwarnings("error:.*compilation cache")
def test_a_damaged_compilation_cache_heals_and_a_failed_lock_costs_it_nothing(monkeypatch):
    def entries():
        return {path: path.read_bytes() for path in Path("cache").glob("*/*-cache")}

    assert_exact(descend(compile_cache="cache", out="first"))
    damaged = {path: raw[: len(raw) // 2] for path, raw in entries().items()}
    assert damaged
    for path, raw in damaged.items():
        path.write_bytes(raw)
    assert_exact(descend(compile_cache="cache", out="second"))
    assert not entries().items() & damaged.items()

    class Busy(gt.Callback):
        def on_start(self, view):
            monkeypatch.setattr(filelock.FileLock, "acquire", times_out)

    def times_out(lock, **keywords):
        raise filelock.Timeout(lock.lock_file)

    healed = entries()
    assert healed.keys() == damaged.keys()
    assert_exact(descend(compile_cache="cache", out="third", callbacks=[Busy()]))
    assert entries() == healed


@pytest.mark.slow
@pytest.mark.optimized
def test_bits_do_not_depend_on_the_place_in_a_tile_or_on_the_neighbours():
    """Odd sizes, so that some members fall in the remainder of a vectorised loop."""

    def weights(rates):
        keys = {"model.hidden": [(13,)], "model.activation": "gelu", "model.norm": "layer"}
        keys |= {"model.dropout": 0.1, "weight_decay": 0.1, "clip_norm": 1.0, "batch_size": 7}
        results = gt.run(gt.Task(), {"lr": rates}, steps=20, layout="vmap", **keys)
        assert results.view.info["tiles"][0]["width"] == len(rates)
        done = results.members[results.members.status == "done"]
        return {
            row.lr: [row.val_loss, *jax.tree.leaves(results.load(row.member).params)]
            for row in done.itertuples()
        }

    rates = [n / 1000 for n in range(1, 12)]
    first, moved = weights(rates), weights([rates[-1], 1e30, *rates[-3::-1]])
    assert len(moved) == 10
    np.testing.assert_equal(moved, {lr: first[lr] for lr in moved})


@pytest.mark.core
@pytest.mark.filterwarnings("error:.*compilation cache")
def test_a_cache_filled_with_no_limit_is_added_to_and_kept_within_the_limit():
    planned(PROGRAM, compile_cache="cache")
    (folder,) = Path("cache").iterdir()
    for number in range(3):
        with (folder / f"old{number}-cache").open("wb") as file:
            file.truncate(40_000_000)
    assert_exact(descend(compile_cache="cache"))
    names = [path.name for path in folder.glob("*-cache")]
    assert sum(name.startswith("old") for name in names) == 2 < len(names)
