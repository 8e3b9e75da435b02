"""One traced program, and the members that it can train."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridtrain.engine.group import GroupSpec
from gridtrain.errors import InputError
from gridtrain.grid.blocks import same
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.ids import Settings, is_json
from gridtrain.grid.keys import LENGTH
from gridtrain.grid.table import MemberTable, alike_in
from gridtrain.jax_config import x64_if
from gridtrain.task.binding.base import Binding
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Learner
from gridtrain.task.info import TaskInfo
from gridtrain.task.program import to_learner
from gridtrain.task.sharing.flows import seed_reaches_scores
from gridtrain.task.sharing.late_tracers import checking_tracers
from gridtrain.task.sharing.merging import Merged, witnesses_among
from gridtrain.task.sharing.variants import Variants

_EXACT_IN_FLOAT32 = 2**24
_NUDGE = 0.9
"""Times this, a rate is still a rate and a probability is still one."""


@dataclass(frozen=True)
class Group:
    """One program, for the members that have its static settings and map the same keys."""

    spec: GroupSpec
    variants: Variants
    learner: Learner
    info: TaskInfo
    merged: Merged | None
    changing: frozenset[str] = frozenset()
    """The lifted constants that are known to take effect if they change during a run."""

    @classmethod
    def of(cls, spec: GroupSpec, variants: Variants) -> "Group":
        """The group that a spec describes. It takes any traces that `variants` already has."""
        program = variants.variant(spec.settings).program
        witnesses = [spec.settings | each for each in spec.witnesses]
        with x64_if(program.x64), blaming("the task", variants.describe(spec.settings)):
            merged = Merged(variants, witnesses) if witnesses else None
            if merged:
                learner = merged.learner()
            else:
                learner = to_learner(checking_tracers(variants, spec.settings))
            return cls(spec, variants, learner, program.describe(), merged)

    @classmethod
    def rebuilt(cls, spec: GroupSpec, binding: Binding) -> "Group":
        """The group in a process that did not plan it."""
        variants = Variants(binding, spec.settings, spec.traced, spec.lifted, reads_loaders=False)
        return cls.of(spec, variants)

    @property
    def binding(self) -> Binding:
        return self.variants.binding

    @functools.cached_property
    def has_identical_seeds(self) -> bool:
        """Whether it has several seeds, and they are sure to give one config the same scores."""
        variant, seeds = self.variants.variant(self.spec.settings), [*self.spec.seeds]
        may_be = len(seeds) > 1 and SEED not in self.spec.settings
        return may_be and not seed_reaches_scores(variant, seeds)

    def fits(self, members: MemberTable) -> np.ndarray:
        """[members]: which of them this program can train. It traces any new variants."""
        fits = self.could_fit(members, self.spec.lifted)
        rows = np.flatnonzero(fits)
        for own in alike_in(members.take(rows), self.spec.lifted) if len(rows) else ():
            fits[rows[own]] = self.admits(members.take(rows[own]))
        return fits

    def could_fit(self, members: MemberTable, lifted: Sequence[str]) -> np.ndarray:
        """[members]: which differ from this group's only in traced keys, and in `lifted` ones."""
        spec, fits = self.spec, np.ones(len(members), bool)
        if self.binding.depends_on_length(spec.settings):
            fits = members.steps == spec.settings["steps"]
        free = free_keys(self.binding) | ({"steps"} & {*self.binding.own_keys})
        free |= {label for label in spec.settings if not self.binding.takes(label)}

        def accepts(key: str, value: Any) -> bool:
            if key in spec.traced:
                return is_number(value)
            if key in lifted:
                return is_json(value)
            return key in spec.settings and same(value, spec.settings[key])

        for key in {*spec.settings, *members.settings} - free:
            column = members.column(key)
            accepted = [accepts(key, column.real(code)) for code in range(len(column.values))]
            fits &= np.array([*accepted, key not in spec.settings])[column.codes]
        return fits

    def admits(self, members: MemberTable) -> bool:
        """Whether the program can train these members of one variant, which `could_fit`."""
        values, probes = members.arguments_of(0), spanning(members, self.spec.traced)
        try:
            is_alike = not self.merged or self.merged.admits(values)
            return is_alike and self.variants.still_takes_tracers(values, probes)
        except InputError:  # it is raised again if they are to have a group of their own
            return False

    def ready_for(self, keys: Sequence[str]) -> tuple["Group", dict[str, set[str]]]:
        """The group with a program in which each of these plain floats can change by itself.

        Returns:
            That group and, for each key that can, the names of the constants that follow it.
        """
        spec, variants = self.spec, self.variants
        known = [spec.settings | each for each in spec.witnesses or [{}]]
        pairs = {key: [*self._pairs(known, key)] for key in keys if key in variants.keys}
        moved = [other for each in pairs.values() for _, other in each]
        if not moved:
            return self, {}
        witnesses = witnesses_of(variants, [*known, *moved])
        group = Group.of(dataclasses.replace(spec, witnesses=witnesses), variants)
        assert group.merged
        differing = group.merged.differing
        return group, {
            key: {name for pair in own for name in differing(*pair)}
            for key, own in pairs.items()
            if own
        }

    def _pairs(self, known: Sequence[Settings], key: str) -> Iterator[tuple[Settings, Settings]]:
        """Variants of its family that differ in one key. Code may clip a value, or round it."""
        outlined = self.variants.outlined
        for each in known:
            for value in {each[key] * _NUDGE or _NUDGE, known[0][key]} - {each[key]}:
                with contextlib.suppress(InputError):
                    if outlined(each | {key: value}).family is outlined(each).family:
                        yield each, each | {key: value}

    def can_change(self, old: MemberTable, new: MemberTable) -> np.ndarray:
        """[members]: which can go on with the `new` values, from a state that had the `old`."""
        if not self.merged and self.admits(new):
            return np.ones(len(new), bool)

        def can(row: int) -> bool:
            if not self.admits(new.take([row])):
                return False
            pair = old.arguments_of(row), new.arguments_of(row)
            return not self.merged or self.merged.differing(*pair) <= self.changing

        return np.array([*map(can, range(len(new)))], bool)


def witnesses_of(variants: Variants, family: Sequence[Settings]) -> tuple[Settings, ...]:
    """`GroupSpec.witnesses` for a program that is to train these variants."""
    keys = [key for key in variants.keys if len({repr(each[key]) for each in family}) > 1]
    if not keys:
        return ()
    return tuple({key: each[key] for key in keys} for each in witnesses_among(variants, family))


def spanning(members: MemberTable, keys: Sequence[str]) -> list[Settings]:
    """The lowest, the middle and the highest value of each key, as sets of settings.

    Where integers stand among the floats, one more set has those.
    """
    ordered = {key: sorted(members.column(key).values) for key in keys}
    found = [
        {key: values[int(share * (len(values) - 1))] for key, values in ordered.items()}
        for share in (0, 0.5, 1)
    ]
    integers = {key: x for key, values in ordered.items() for x in values if type(x) is int}
    if not any(integers.items() <= each.items() for each in found):
        found.append(found[1] | integers)
    return [*{repr(each): each for each in found}.values()]


def free_keys(binding: Binding) -> set[str]:
    """The keys in which a group's members may differ, though they are not mapped."""
    return {"seed", *LENGTH} - (binding.routed - {"seed"})


def is_number(value: Any) -> bool:
    """Whether a tracer could stand for the value."""
    return type(value) is float or (type(value) is int and abs(value) <= _EXACT_IN_FLOAT32)
