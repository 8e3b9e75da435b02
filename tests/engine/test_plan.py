"""Ids, groups, and which settings are traced."""

from types import SimpleNamespace

import flax.linen as nn
import jax.numpy as jnp
import optax
import pytest
from by_hand import Net, cross_entropy, plan, task
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain.plan.plan import Plan
from gridtrain.runner.output.preview import plan_lines
from gridtrain.task.binding.program import ProgramBinding

PROGRAM = gt.Program(
    lambda key, scale=1.0, kind="a": 0.0, lambda state: state, lambda state: {"loss": state}
)
VALUES = {"scale": [0.5, 1, 1.0, 2.5], "kind": ["a", "b"], "seed": [0, 1, 1.0], "steps": [5]}
points = st.lists(
    st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in VALUES.items()}),
    min_size=1,
    max_size=10,
)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


class Untraced(ProgramBinding):
    def learner(self, settings, traced):
        return SimpleNamespace(curves={}, rows_together={})


def planned(points):
    grid = gt.Grid(points[0])
    for point in points[1:]:
        grid += gt.Grid(point)
    return Plan(grid, None, lambda point: Untraced(PROGRAM, point, {}))


def ids_of(found):
    return list(found.members.id[found.order])


def meaning(point):
    return point.get("scale", 1), point.get("kind", "a"), point.get("seed", 0)


@seeded
@given(points)
def test_an_id_depends_on_the_members_own_meaning_alone(points):
    points = [point | {"steps": 5} for point in points]
    ids = ids_of(planned(points))
    assert ids == [ids_of(planned([point]))[0] for point in points]
    assert ids == ids_of(planned([dict(reversed(each.items())) for each in points[::-1]]))[::-1]
    pairs = set(zip(ids, map(meaning, points), strict=True))
    assert len(pairs) == len(set(ids)) == len(set(map(meaning, points)))


@seeded
@given(points)
def test_groups_partition_the_grid_and_agree_on_all_that_is_not_traced(points):
    found = planned(points)
    grouped = [id_ for _, members in found.by_group() for id_ in members.id]
    assert sorted(grouped) == sorted(set(ids_of(found)))
    assert list(found.members.id) == list(dict.fromkeys(ids_of(found)))
    assert len(found.order) == len(points)
    for group, members in found.by_group():
        for key in {"scale", "kind"} - set(group.spec.traced):
            assert set(members.column(key).map(lambda v: v)) == {group.spec.settings.get(key)}


def test_a_tasks_defaults_and_length_are_left_out_of_ids():
    spelled = {"lr": 1e-3, "weight_decay": 0, "hidden": 5.0, "batch_size": 32, "steps": 7}
    (bare,), (full,) = ids_of(plan(task())), ids_of(plan(task(), **spelled))
    assert bare == full
    assert ids_of(plan(task(), schedule="cosine")) != ids_of(
        plan(task(), schedule="cosine", steps=7)
    )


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
def test_floats_are_traced_unless_the_code_needs_their_value_and_the_plan_says_why():
    own = task(
        model=Gated,
        optimizer=lambda lr, b1: optax.adam(lr, b1),
        loss=lambda outputs, targets, heat: cross_entropy(outputs / heat, targets),
    )
    floats = {"lr": [0.1, 0.2], "gain": [1, 1.5], "b1": [0, 0.9], "heat": [1.0, 2.0]}
    found = plan(own, **floats, threshold=[0.1, 0.9], hidden=[2, 3], seed=[0, 1])
    assert [group.spec.size for group in found.groups] == [32] * 4
    text = "\n".join(plan_lines(found))
    assert "traced, in one program: lr, gain, b1, heat" in text
    assert "threshold (the code needs its value at " in text
    assert "if self.threshold > 0.5:" in text
    assert "to trace it, use jnp.where" in text
    assert "hidden (it changes the program or its data)" in text


def test_none_beside_floats_splits_off_only_itself():
    groups = plan(task(), clip_norm=[None, 1.0, 2.0]).by_group()
    assert [members.column("clip_norm").values for _, members in groups] == [[None], [1.0, 2.0]]


def test_members_that_come_later_join_the_groups_that_they_fit():
    found = plan(task(), lr=[0.1, 0.2], hidden=[2, 3])
    before = list(found.members.id)
    rows = found.add(gt.Grid(lr=[0.2, 0.3], hidden=[3, 4]))
    assert (list(rows), list(found.members.id[:4])) == ([3, 4, 5, 6], before)
    assert list(found.members.group) == [0, 1, 0, 1, 2, 1, 2]
    assert list(found.members.id[rows]) == ids_of(plan(task(), lr=[0.2, 0.3], hidden=[3, 4]))


def test_too_many_programs_are_refused_before_any_is_traced():
    with pytest.raises(gt.InputError, match="2,001 compiled programs, and the limit is 2,000"):
        plan(task(), hidden=range(1, 2002))
