"""Members to groups: which settings can share a compiled program, and which cannot."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from gridtrain.engine import devices
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import rule
from gridtrain.errors import InputError
from gridtrain.grid.expansion import Family, expand, varies
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, describe, id_text
from gridtrain.grid.keys import LENGTH, PLACEMENT, UNSTORED
from gridtrain.grid.table import MemberTable, factorize, rows_by
from gridtrain.plan.group import Group, free_keys, is_number
from gridtrain.plan.lengths import set_curve_lengths, with_lengths
from gridtrain.task.binding.base import Binding
from gridtrain.task.blame import blaming, user_line
from gridtrain.task.contract import Learner
from gridtrain.task.effects import effects
from gridtrain.task.info import TaskInfo
from gridtrain.task.remedies import remedy
from gridtrain.task.scores.batching import check_alike

_ACCELERATOR_MEMBERS = 256
Bind = Callable[[Settings], Binding]
Keys = tuple[str, ...]


class Plan:
    """A run's members and groups. Adding checks and traces them, which finds mistakes early."""

    MOST_GROUPS = 2_000

    def __init__(
        self,
        grid: Grid,
        bind: Bind,
        points: Iterable[Settings],
        drawn: Collection[str] = (),
        *,
        local: bool = True,
    ) -> None:
        """
        Args:
            grid: The run's axes.
            bind: Gives the task's binding for a member's settings.
            points: The settings of the first members.
            drawn: The keys that will take new values later. They are traced from the start.
            local: Whether this process will do the training, and so needs the devices.
        """
        self._drawn = set(drawn)
        self._grid, self._bind, self.local = grid, bind, local
        self._pinned: list[str] = []
        self.members = MemberTable.of({}, [], [], 0)
        self.groups: list[Group] = []
        self.static: dict[str, str] = {}
        """Why each axis that splits the grid does so."""
        self.remedies: dict[str, str] = {}
        """For some of those axes, how the code could be written to share one program."""
        self.notes: list[str] = []
        self.order = self.add(points)
        """The row of each point of the grid, repeats included."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(m for group in self.groups for m in group.learner.metrics))

    def defining_axes(self, metric: str) -> list[str]:
        """The axes that change how a metric is computed."""
        keys = {key for group in self.groups for key in group.info.defining_keys.get(metric, ())}
        return [axis for axis in self.axes if axis in keys]

    @property
    def has_whole_runs(self) -> bool:
        """Whether each member is one call of a function, and so cannot be stopped part-way."""
        return bool(self.groups[0].learner.evaluation.curves)

    @property
    def members_to_fill_a_machine(self) -> int:
        """About how many members it takes to keep this machine's cores or accelerator busy."""
        return max(32, 4 * devices.cores()) if devices.on_cpu() else _ACCELERATOR_MEMBERS

    @property
    def caveats(self) -> list[str]:
        return [*dict.fromkeys(c for group in self.groups for c in group.info.caveats)]

    def by_group(self) -> Iterator[tuple[Group, MemberTable]]:
        """Each group, with its members."""
        for rows in rows_by(self.members.group):
            yield self.groups[self.members.group[rows[0]]], self.members.take(rows)

    def append(self, members: MemberTable) -> np.ndarray:
        """Adds members that have their ids and groups, and returns their rows."""
        rows = len(self.members) + np.arange(len(members))
        self.members = MemberTable.join([self.members, dataclasses.replace(members, row=rows)])
        return rows

    def add(self, points: Iterable[Settings]) -> np.ndarray:
        """Adds the members that the table lacks, and returns the row of each point."""
        self.axes, families = expand(points, self._grid.axes, self._grid.labels, self._bind)
        table = MemberTable.join([family.members for family in families])
        if self.local:
            places = rows_by(*(table.column(key).codes for key in PLACEMENT))
            devices.provide(table.settings_of(rows[0]) for rows in places)
        if not self.groups:
            swept = (key for key in UNSTORED if key in self.axes)
            self._pinned = [key for key in swept if key in self._drawn or varies(table, key)]
        if self._drawn:  # with the settings that follow from them
            self._drawn.update(key for family in families for key in family.varying)
        for binding, members, varying in families:
            for key in varying:
                binding.check_axis(key, members.arguments_of(0))
            self.notes = [*dict.fromkeys([*self.notes, *binding.notes(members)])]
        table = MemberTable.join([with_lengths(family, self._pinned) for family in families])
        family_of = np.repeat(np.arange(len(families)), [len(each.members) for each in families])

        in_grid_order = np.argsort(table.row)
        rows = factorize([*self.members.id, *table.id[in_grid_order]])[len(self.members) :]
        distinct, firsts = np.unique(rows, return_index=True)
        new = in_grid_order[firsts[distinct >= len(self.members)]]
        self.append(self._grouped(table.take(new), families, family_of[new]))
        check_alike(group.info.rows_together for group in self.groups)
        self._explain_static_axes()
        return rows

    def extended(self, points: Iterable[Settings]) -> "Plan":
        """A copy with these points added. This plan stays as it is."""
        plan = copy.copy(self)
        plan.groups, plan._drawn = [*self.groups], {*self._drawn}
        plan.static, plan.remedies = {**self.static}, {**self.remedies}
        plan.add(points)
        return plan

    def identify(self, points: Iterable[Settings]) -> MemberTable:
        """The members of these points in order, with ids and lengths. None is added."""
        _, families = expand(points, self._grid.axes, self._grid.labels, self._bind)
        table = MemberTable.join([with_lengths(family, self._pinned) for family in families])
        return table.take(np.argsort(table.row))

    def size_groups(self, least: int) -> None:
        """Has each group's tiles made for its members, or for `least` if it may later get more."""
        for group, members in self.by_group():
            spec, times = group.spec.sized_for(members), max(1, least / len(members))
            seeds = {seed: math.ceil(count * times) for seed, count in spec.seeds.items()}
            spec = dataclasses.replace(spec, seeds=seeds)
            self.groups[spec.key] = dataclasses.replace(group, spec=spec)

    def let_change(self, group: Group, keys: Collection[str]) -> dict[str, str]:
        """Readies a group for new values of some traced settings in the middle of a run.

        Returns:
            The settings among them whose change would not steer the training, and why.
        """
        inert, derived = effects(group.learner, keys, min(group.spec.seeds))
        spec = dataclasses.replace(group.spec, derived=derived)
        self.groups[spec.key] = dataclasses.replace(group, spec=spec)
        return inert

    def _grouped(
        self, table: MemberTable, families: list[Family], family_of: np.ndarray
    ) -> MemberTable:
        """New members, each in a group that it fits or in one that is made for it."""
        table = dataclasses.replace(table, group=np.full(len(table), -1))
        for group in self.groups:
            table.group[group.fits(table)] = group.spec.key
        candidates = []
        for index, family in enumerate(families):
            rows = np.flatnonzero((family_of == index) & (table.group < 0))
            for part, traced in _by_static_settings(family, table.take(rows), self._drawn):
                candidates.append((family.binding, table, rows[part], traced))
        _check_count(len(self.groups) + len(candidates))
        for candidate in candidates:
            self._trace(*candidate)
        for group in self.groups:
            if group.learner.evaluation.curves:
                rows = table.group == group.spec.key
                set_curve_lengths(table, rows, group.binding, group.learner)
        return table

    def _trace(self, binding: Binding, table: MemberTable, rows: np.ndarray, traced: Keys) -> None:
        """Makes one group if the code takes all of `traced` as tracers, or one for each value."""
        members = table.take(rows)
        length = {"steps": int(members.steps[0])} if "steps" in binding.own_keys else {}
        settings = members.arguments_of(0) | length
        always = {*binding.always_traced, *self._drawn}
        traced = tuple(key for key in traced if key in always or varies(members, key))

        def build(traced: Keys) -> tuple[Learner, TaskInfo] | InputError:
            try:
                with blaming("the task", describe(settings, self.axes)):
                    return binding.trace(settings, traced)
            except InputError as error:
                if not traced:
                    raise
                return error

        built = build(traced)
        if not isinstance(built, InputError):
            learner, info = built
            rule.check_divides(learner, settings.get("mesh.model", 1))
            shown = [key for key in self.axes if key not in (*traced, "seed", *LENGTH)]
            label = describe(settings, shown)
            spec = GroupSpec(len(self.groups), label, settings, traced, {}, 0).sized_for(members)
            self.groups.append(Group(spec, binding, learner, info))
            table.group[rows] = spec.key
            return

        build(())  # if this fails too, the mistake has nothing to do with tracing
        alone = ((key, build((key,))) for key in traced)
        static = {key: error for key, error in alone if isinstance(error, InputError)}
        if not static:  # each can be traced by itself, but not together with the others
            static = dict.fromkeys(traced, built)
        for key, cause in static.items():
            if key in self.axes:
                self._note_needs_value(key, cause)
        parts = rows_by(*(members.column(key).levels(float) for key in static))
        _check_count(len(self.groups) + len(parts))
        rest = tuple(key for key in traced if key not in static)
        for part in parts:
            self._trace(binding, table, rows[part], rest)

    def _note_needs_value(self, axis: str, cause: InputError) -> None:
        line, advice = user_line(cause), remedy(cause)
        self.static.setdefault(axis, "the code needs its value" + (f" at {line}" if line else ""))
        if advice:
            self.remedies.setdefault(axis, advice)

    def _explain_static_axes(self) -> None:
        firsts = self.members.take(np.unique(self.members.group, return_index=True)[1])
        for axis in self.axes:
            is_shared = all(
                axis in (*group.spec.traced, "seed")
                or axis not in group.spec.settings
                or (axis in UNSTORED and axis not in group.binding.routed)
                for group in self.groups
            )
            if not is_shared and varies(firsts, axis) and not self._is_mixed_label(axis):
                self.static.setdefault(axis, "it changes the program or its data")

    def _is_mixed_label(self, axis: str) -> bool:
        """Whether it only feeds interpolations, and members of one group differ in it."""
        is_label = not any(group.binding.takes(axis) for group in self.groups)
        return is_label and any(varies(members, axis) for _, members in self.by_group())


def _check_count(groups: int) -> None:
    if groups > Plan.MOST_GROUPS:
        raise InputError(
            f"the grid needs {groups:,} compiled programs, and the limit is {Plan.MOST_GROUPS:,}. "
            "Sweep fewer values of settings that change the program, such as widths."
        )


def _by_static_settings(
    family: Family, members: MemberTable, drawn: Collection[str]
) -> Iterator[tuple[np.ndarray, Keys]]:
    """The rows that could share a program, and the floats that would then be traced."""
    binding = family.binding
    floats = {
        key
        for key in {*family.varying, *binding.always_traced, *filter(binding.takes, drawn)}
        if binding.can_trace(key) and key not in UNSTORED
        if float in map(type, members.column(key).values)
    }

    def static_value(key: str, value: Any) -> str | None:
        return None if key in floats and is_number(value) else id_text(key, value)

    keys = [key for key in family.varying if key not in free_keys(binding)]
    levels = [members.column(key).levels(functools.partial(static_value, key)) for key in keys]
    lengths = members.steps.copy()
    for rows in rows_by(members.column("schedule").codes):
        lengths[rows] *= binding.depends_on_length(members.settings_of(rows[0]))
    for rows in rows_by(lengths, *levels):
        first = members.settings_of(rows[0])
        yield rows, tuple(sorted(key for key in floats if is_number(first[key])))
