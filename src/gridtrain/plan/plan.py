"""Members to groups: which settings can share a compiled program, and which cannot."""

import copy
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from gridtrain.engine import devices
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import rule
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.expansion import Family, expand, varies
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, describe
from gridtrain.grid.keys import LENGTH, PLACEMENT, UNSTORED
from gridtrain.grid.table import MemberTable, factorize, rows_by
from gridtrain.plan import sharing
from gridtrain.plan.group import Group
from gridtrain.plan.host_reads import find_host_reads
from gridtrain.plan.lengths import set_curve_lengths, with_lengths
from gridtrain.plan.sharing import Candidates, Share, candidates_in, check_count
from gridtrain.task.binding.base import Binding
from gridtrain.task.effects import effects
from gridtrain.task.scores.batching import check_alike
from gridtrain.text import count

_ACCELERATOR_MEMBERS = 256
Bind = Callable[[Settings], Binding]


class Plan:
    """A run's members and groups. Adding checks and traces them, which finds mistakes early."""

    MOST_GROUPS = sharing.MOST_GROUPS

    def __init__(
        self,
        grid: Grid,
        bind: Bind,
        points: Iterable[Settings],
        drawn: Collection[str] = (),
        *,
        local: bool = True,
        merges: bool = True,
        perturbs: bool = False,
    ) -> None:
        """
        Args:
            grid: The run's axes.
            bind: Gives the task's binding for a member's settings.
            points: The settings of the first members.
            drawn: The keys that will take new values later. They are traced from the start.
            local: Whether this process will do the training, and so needs the devices.
            merges: Whether variants may share a program, which replays their traces in place of
                the user's code.
            perturbs: Whether values will change during the run. Each float that can be is then a
                tracer.
        """
        self._drawn, self._merges, self._perturbs = set(drawn), merges, perturbs
        self._grid, self.bind, self.local = grid, bind, local
        self.pinned: list[str] = []
        """The keys such as `steps` that are part of the ids, as they have several values."""
        self.members = MemberTable.of({}, [], [], 0)
        self.groups: list[Group] = []
        self.static: dict[str, str] = {}
        """Why each axis that splits the grid does so."""
        self.notes: list[str] = []
        self.order = self.add(points)
        """The row of each point of the grid, repeats included."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(m for group in self.groups for m in group.learner.metrics))

    def defining_axes(self, metric: str) -> list[str]:
        """The axes that change how a metric is computed."""
        keys = self.defining_keys(metric)
        return [axis for axis in self.axes if axis in keys]

    def defining_keys(self, metric: str) -> list[str]:
        """The settings that would, if they were axes."""
        return sorted(
            {k for group in self.groups for k in group.info.defining_keys.get(metric, ())}
        )

    @property
    def unproved_curves(self) -> list[str]:
        """See `TaskInfo.unproved_curves`."""
        return sorted({name for group in self.groups for name in group.info.unproved_curves})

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
        found = [*dict.fromkeys(c for group in self.groups for c in group.info.caveats)]
        identical = self.configs_with_identical_seeds
        if identical:
            found.append(
                f"The seed changes nothing for {count(len(identical), 'config')}: no weight, batch "
                "or noise is drawn from it. So the seeds of each are copies of one run."
            )
        return found

    @property
    def overlap(self) -> float | None:
        """The mean of the groups' `TaskInfo.overlap`, if they have one."""
        known = [group.info.overlap for group in self.groups if group.info.overlap is not None]
        return float(np.mean(known)) if known else None

    @property
    def configs_with_identical_seeds(self) -> list[str]:
        """The ids of the configs whose seeds are sure to get the same scores."""
        keys = [group.spec.key for group in self.groups if group.has_identical_seeds]
        return [*dict.fromkeys(self.members.config[np.isin(self.members.group, keys)].tolist())]

    def by_group(self) -> Iterator[tuple[Group, MemberTable]]:
        """Each group, with its members."""
        for rows in rows_by(self.members.group):
            yield self.groups[self.members.group[rows[0]]], self.members.take(rows)

    def append(self, members: MemberTable) -> np.ndarray:
        """Adds members that have their ids and groups, and returns their rows."""
        rows = len(self.members) + np.arange(len(members))
        self.members = MemberTable.join([self.members, dataclasses.replace(members, row=rows)])
        return rows

    def reseeded(self, members: MemberTable) -> MemberTable:
        """Members that have been given other seeds, with those in their config too."""
        if SEED not in members.settings:
            return members
        seeds = {SEED: members.column("seed")}
        members = dataclasses.replace(members, settings={**members.settings, **seeds})
        families: list[Family[Binding]] = []
        family_of = np.zeros(len(members), int)
        for rows in rows_by(members.group):
            own, binding = members.take(rows), self.groups[members.group[rows[0]]].binding
            varying = [key for key in own.settings if binding.takes(key) and varies(own, key)]
            family_of[rows] = len(families)
            families.append(Family(binding, own, varying))
            find_host_reads(families[-1])
        return self._grouped(members, families, family_of)

    def prepare(self, points: Iterable[Settings]) -> MemberTable:
        """Members to `append` that are no part of the grid, with their ids and groups."""
        _, families = expand(points, self._grid, self.bind)
        for family in families:
            find_host_reads(family)
        table = MemberTable.join([with_lengths(family, self.pinned) for family in families])
        return self._grouped(table, families, _family_of(families))

    def add(self, points: Iterable[Settings]) -> np.ndarray:
        """Adds the members that the table lacks, and returns the row of each point."""
        self.axes, families = expand(points, self._grid, self.bind)
        table = MemberTable.join([family.members for family in families])
        if self.local:
            places = rows_by(*(table.column(key).codes for key in PLACEMENT))
            devices.provide(table.settings_of(rows[0]) for rows in places)
        if not self.groups:
            swept = (key for key in UNSTORED if key in self.axes)
            self.pinned = [key for key in swept if key in self._drawn or varies(table, key)]
        if self._drawn:  # with the settings that follow from them
            self._drawn.update(key for family in families for key in family.varying)
        for family in families:
            find_host_reads(family)
        for binding, members, varying in families:
            for key in varying:
                binding.check_axis(key, members.arguments_of(0))
            self.notes = [*dict.fromkeys([*self.notes, *binding.notes(members)])]
        table = MemberTable.join([with_lengths(family, self.pinned) for family in families])

        in_grid_order = np.argsort(table.row)
        rows = factorize([*self.members.id, *table.id[in_grid_order]])[len(self.members) :]
        distinct, firsts = np.unique(rows, return_index=True)
        new = in_grid_order[firsts[distinct >= len(self.members)]]
        self.append(self._grouped(table.take(new), families, _family_of(families)[new]))
        check_alike(group.info.rows_together for group in self.groups)
        self._explain_static_axes()
        return rows

    def extended(self, points: Iterable[Settings]) -> "Plan":
        """A copy with these points added. This plan stays as it is."""
        plan = copy.copy(self)
        plan.groups, plan._drawn = [*self.groups], {*self._drawn}
        plan.add(points)
        return plan

    def add_groups(self, points: Iterable[Settings]) -> None:
        """Makes the groups that `add` will need for these points. If it raises, it makes none."""
        self.groups += self.extended(points).groups[len(self.groups) :]

    def identify(self, points: Iterable[Settings], pinned: Collection[str] = ()) -> MemberTable:
        """The members of these points in order, with ids and lengths. None is added.

        Their ids are those of a plan in which these keys are `pinned` too.
        """
        _, families = expand(points, self._grid, self.bind)
        table = MemberTable.join([with_lengths(f, [*self.pinned, *pinned]) for f in families])
        return table.take(np.argsort(table.row))

    def size_groups(self, least: int) -> None:
        """Has each group's tiles made for its members, or for `least` if it may later get more."""
        for group, members in self.by_group():
            spec, times = group.spec.sized_for(members), max(1, least / len(members))
            seeds = {seed: math.ceil(size * times) for seed, size in spec.seeds.items()}
            spec = dataclasses.replace(spec, seeds=seeds)
            self.groups[spec.key] = dataclasses.replace(group, spec=spec)

    def let_change(self, group: Group, keys: Collection[str]) -> dict[str, str]:
        """Readies a group for new values of some floats in the middle of a run.

        Returns:
            The settings among them whose change would not steer the training, and why.
        """
        key = group.spec.key
        group, moved_by = group.ready_for([each for each in keys if each not in group.spec.traced])
        inert, derived = effects(
            group.learner, keys, min(group.spec.seeds), moved_by, group.info.adjusted
        )
        inert |= {
            each: "any other value changes the program"
            for each in keys
            if each not in (*group.spec.traced, *moved_by)
        }
        changing = frozenset(name for k in moved_by if k not in inert for name in moved_by[k])
        spec = dataclasses.replace(group.spec, derived=derived)
        self.groups[key] = dataclasses.replace(group, spec=spec, changing=changing)
        return inert

    def _grouped(
        self, table: MemberTable, families: list[Family], family_of: np.ndarray
    ) -> MemberTable:
        """New members, each in a group that it fits or in one that is made for it."""
        table = dataclasses.replace(table, group=np.full(len(table), -1))
        for group in self.groups:
            rows = np.flatnonzero(table.group < 0)
            table.group[rows[group.fits(table.take(rows))]] = group.spec.key
        candidates: list[Candidates] = []
        for index, family in enumerate(families):
            rows = np.flatnonzero((family_of == index) & (table.group < 0))
            candidates += candidates_in(family, table, rows, self._drawn, self._merges)
        check_count(len(self.groups) + len(candidates))
        earlier = [*self.groups]
        for each in candidates:
            for share in each.shares(self.axes, earlier, self._perturbs):
                check_count(len(self.groups) + 1)
                table.group[share.rows] = self._add_group(share, table.take(share.rows))
        for group in self.groups:
            if group.learner.evaluation.curves:
                rows = table.group == group.spec.key
                set_curve_lengths(table, rows, group.binding, group.learner)
        return table

    def _add_group(self, share: Share, members: MemberTable) -> int:
        _, settings, variants, witnesses = share
        spec = GroupSpec(len(self.groups), "", settings, variants.traced, {}, 0, (), witnesses)
        group = Group.of(spec.sized_for(members), variants)
        if not (witnesses or self._perturbs):  # so that a sampler's second value needs no compile
            floats = [key for key in sorted(self._drawn) if type(settings.get(key)) is float]
            group, _ = group.ready_for(floats)
        shown = [key for key in self.axes if key not in (*group.spec.mapped, "seed", *LENGTH)]
        spec = dataclasses.replace(group.spec, label=describe(settings, shown))
        group = dataclasses.replace(group, spec=spec)
        rule.check_divides(group.learner, settings.get("mesh.model", 1))
        self.groups.append(group)
        return spec.key

    def _explain_static_axes(self) -> None:
        firsts = self.members.take(np.unique(self.members.group, return_index=True)[1])
        self.static = {}
        for axis in self.axes:
            is_shared = any(axis in group.spec.lifted for group in self.groups) or all(
                axis in (*group.spec.traced, "seed")
                or axis not in group.spec.settings
                or (axis in UNSTORED and axis not in group.binding.routed)
                for group in self.groups
            )
            if not is_shared and varies(firsts, axis) and not self._is_mixed_label(axis):
                self.static[axis] = "it changes the program or its data"

    def _is_mixed_label(self, axis: str) -> bool:
        """Whether it only feeds interpolations, and members of one group differ in it."""
        is_label = not any(group.binding.takes(axis) for group in self.groups)
        return is_label and any(varies(members, axis) for _, members in self.by_group())


def _family_of(families: list[Family]) -> np.ndarray:
    """[members]: the index of each one's family, in the table that joins their members."""
    return np.repeat(np.arange(len(families)), [len(each.members) for each in families])
