"""Refuses an axis that reaches the user's code and changes nothing, as a misspelt key does."""

import dataclasses
from collections.abc import Collection

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.expansion import varies
from gridtrain.grid.ids import Settings
from gridtrain.grid.table import ABSENT, MemberTable, alike_in
from gridtrain.jaxprs.lifting import outline
from gridtrain.plan.group import Group
from gridtrain.plan.plan import Plan
from gridtrain.task.sharing.flows import steers


def check_axes(plan: Plan, labels: Collection[str]) -> None:
    """`labels` are the axes that the user has stated to be there for grouping."""
    for axis in plan.axes:
        takers = [group for group in plan.groups if group.binding.takes(axis)]
        if axis in labels or not takers or not all(g.binding.is_users_alone(axis) for g in takers):
            continue
        if varies(plan.members, axis) and not any(_matters(axis, group, plan) for group in takers):
            names = (each.name for each in takers[0].binding.functions if each.takes(axis))
            use = "only labels the members"
            if takers[0].learner.streams:  # a long loader has not been read to its end
                use += ", or matters only on shapes of batch that come late"
            raise InputError(
                f"{axis} changes nothing: it reaches {' and '.join(names)}, but each of its values "
                "gives the same program, data and batches. Check that the code reads it under this "
                f"name, or drop the axis. If it {use}, add compare={axis}."
            )


def _matters(axis: str, group: Group, plan: Plan) -> bool:
    """Whether another value would change anything for any member of the group."""
    if axis in group.spec.traced:
        return _tracer_matters(axis, group)
    column = plan.members.column(axis)
    members = plan.members.take(plan.members.group == group.spec.key)
    levels, firsts = np.unique(column.levels(), return_index=True)
    others = firsts[levels != ABSENT]
    if len(others) < 2:  # only a member that lacks the setting differs
        return True
    for rows in alike_in(members, group.spec.lifted)[::-1]:  # the last one's parts are still kept
        member = members.take(rows[:1])
        # Two will do for each member, as the others compare themselves with the same two.
        for other in others[[0, -1]]:
            swapped = {**member.settings, axis: column.take([other])}
            if _differs(group, member, dataclasses.replace(member, settings=swapped), plan):
                return True
    return False


def _tracer_matters(axis: str, group: Group) -> bool:
    variant = group.variants.variant(group.spec.settings)
    if steers(axis, variant.program, "step", group.learner.step_jaxpr):  # which is already traced
        return True
    traces = variant.traces.items()
    return any(steers(axis, variant.program, call.function, each.jaxpr) for call, each in traces)


def _differs(group: Group, member: MemberTable, other: MemberTable, plan: Plan) -> bool:
    """Whether a member of the group would train otherwise with the `other` settings."""
    own, changed = (group.spec.settings | each.arguments_of(0) for each in (member, other))
    home = next((g for g in (group, *plan.groups) if g.could_fit(other, g.variants.keys)[0]), None)
    is_elsewhere = home and home.variants is not group.variants
    if (
        home
        and is_elsewhere
        and outline(home.learner.step_jaxpr) != outline(group.learner.step_jaxpr)
    ):
        return True
    try:
        variants = home.variants if home else group.variants.moved_to(changed)
        if not _have_same_data(group, own, changed):
            return True
        one, two = group.variants.outlined(own), variants.outlined(changed)
    except InputError:
        return True
    return (one.family.structure, one.constants) != (two.family.structure, two.constants)


def _have_same_data(group: Group, one: Settings, other: Settings) -> bool:
    if not group.binding.load_data:
        return True
    first, second = map(group.binding.data, (one, other))
    return first is second or (first.is_arrays and first.fingerprint == second.fingerprint)
