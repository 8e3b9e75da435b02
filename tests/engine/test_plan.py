"""Ids, groups, and which settings are traced."""

import functools
import hashlib
import itertools
import operator

import flax.linen as nn
import jax.numpy as jnp
import optax
import pytest
from by_hand import Net, cross_entropy, dry_run, planned, task

import gridtrain as gt

PROGRAM = gt.Program(
    lambda key, seed, scale=1.0, kind="a": scale + 10.0 * (kind == "b") + 100.0 * seed,
    lambda state: state,
    lambda state: {"loss": state},
)
VALUES = {"scale": [None, 0.5, 1, 1.0, 2.5], "kind": [None, "a", "b"], "seed": [None, 0, 1, 1.0]}
POINTS = [
    {key: value for key, value in zip(VALUES, values, strict=True) if value is not None}
    for values in itertools.product(*VALUES.values())
]


def joined(points):
    return functools.reduce(operator.add, map(gt.Grid, points))


def meaning(point):
    return point.get("scale", 1), point.get("kind", "a"), point.get("seed", 0)


def documented_id(scale, kind, seed):
    """As docs/format.md has it."""
    text = 'kind="b";' if kind == "b" else ""
    text += "/" if scale == 1 else f"scale={scale};/"
    text += "seed=1;" if seed else ""
    return "m" + hashlib.sha256(text.encode()).hexdigest()[:15]


@pytest.mark.parametrize(
    "points",
    [POINTS, [dict(reversed(each.items())) for each in POINTS[::-1]], POINTS[::7], POINTS[-1:]],
    ids=["all", "backwards", "some", "one"],
)
def test_an_id_depends_on_the_members_own_meaning_alone(points):
    meanings = dict.fromkeys(map(meaning, points))
    ids = [member.id for member in planned(PROGRAM, joined(points), steps=5).members]
    assert ids == [documented_id(*each) for each in meanings]


def test_each_member_of_a_ragged_grid_trains_once_with_its_own_settings():
    results = gt.run(PROGRAM, joined(POINTS), steps=1, keep="none", quiet=True)
    meanings = dict.fromkeys(map(meaning, POINTS))
    expected = [scale + 10 * (kind == "b") + 100 * seed for scale, kind, seed in meanings]
    assert list(results.members.loss) == expected
    assert results.view.info["member_steps"] == len(expected) == 12


def test_a_tasks_defaults_and_length_are_left_out_of_ids():
    def id_of(**axes):
        return planned(task(), axes).members[0].id

    assert id_of() == id_of(lr=1e-3, weight_decay=0, hidden=5.0, batch_size=32, steps=7)
    assert id_of(schedule="cosine") != id_of(schedule="cosine", steps=7)


class Gated(nn.Module):
    gain: float
    threshold: float
    hidden: int

    @nn.compact
    def __call__(self, x):
        if self.threshold > 0.5:
            x = jnp.abs(x)
        return self.gain * Net(self.hidden)(x)


@pytest.mark.core
def test_the_plan_says_which_axes_change_the_program(capsys):
    own = task(
        model=Gated,
        optimizer=lambda lr, b1: optax.adam(lr, b1),
        loss=lambda outputs, targets, heat: cross_entropy(outputs / heat, targets),
    )
    floats = {"lr": [0.1, 0.2], "gain": [1, 1.5], "b1": [0.0, 0.9], "heat": [1.0, 2.0]}
    planned(own, floats | {"threshold": [0.1, 0.9], "hidden": [2, 3], "seed": [0, 1]})
    text = capsys.readouterr().err
    assert "128 members, 64 configs, 4 groups" in text
    assert "traced, in one program: lr, gain, b1, heat" in text
    assert "threshold (it changes the program or its data)" in text
    assert "hidden (it changes the program or its data)" in text


def test_none_beside_floats_splits_off_only_itself():
    info = planned(task(), clip_norm=[None, 1.0, 2.0]).info
    assert (info["groups"], info["traced"]) == (2, ["clip_norm"])


def test_too_many_programs_are_refused_before_any_is_traced():
    with pytest.raises(gt.InputError, match="2,001 compiled programs, and the limit is 2,000"):
        dry_run(task(), hidden=range(1, 2002))
