"""Divides members between programs. Which floats can be tracers, and which variants can merge?"""

import contextlib
import functools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.expansion import Family, varies
from gridtrain.grid.ids import Settings, id_text
from gridtrain.grid.keys import UNSTORED
from gridtrain.grid.table import MemberTable, alike_in, rows_by
from gridtrain.plan.group import Group, free_keys, is_number, spanning, witnesses_of
from gridtrain.task.binding.base import Binding
from gridtrain.task.reuse import Reuse
from gridtrain.task.sharing.variants import Variants

MOST_GROUPS = 2_000
MOST_VARIANTS = 20_000
"""Each takes a trace, and so a tenth of a second or more."""
_MANY_VARIANTS = 4

Keys = tuple[str, ...]


class Share(NamedTuple):
    """The members of one new group."""

    rows: np.ndarray
    settings: Settings
    variants: Variants
    witnesses: tuple[Settings, ...]


@dataclass(frozen=True)
class Candidates:
    """Members that differ only in settings which may leave the program as it is."""

    binding: Binding
    table: MemberTable
    rows: np.ndarray
    floats: Keys
    """The keys to try as tracers."""
    others: Keys
    """The keys that can only be lifted."""
    merges: bool

    def shares(
        self, axes: Sequence[str], earlier: Sequence[Group], perturbs: bool
    ) -> Iterator[Share]:
        """Traces the members, and divides them. A share is to be used before the next is asked for.

        A new program can also train the variants of any `earlier` group of its family. So a search
        that adds members compiles it once more, and not in each round.
        """
        left = self.rows
        while len(left):
            members, reuse = self.table.take(left), Reuse()
            variants = self._with_most_tracers(members, axes, reuse, perturbs)
            unlifted = [key for key in self.floats if key not in (*variants.traced, *variants.keys)]
            is_left = np.ones(len(left), bool)
            is_pure = functools.cache(functools.partial(_check_pure, variants, members))
            first = variants.variant({})
            has_failed = len(variants.traced) < len(self.floats)
            if first.program.reruns_init or has_failed:
                is_pure()
            for parts in _families(variants, members, unlifted):
                rows = np.sort(np.concatenate(parts))
                is_left[rows] = False
                family = [self._settings(members, each[0]) for each in parts]
                if variants.has_compared and self.binding.reaches_user_code(variants.keys):
                    is_pure()
                family += _relatives(variants, members.take(rows[:1]), family[0], earlier)
                yield Share(left[rows], family[0], variants, witnesses_of(variants, family))
            reuse.keep_latest()
            left = left[is_left]

    def _lifts(self, key: str) -> bool:
        return self.merges and self.binding.can_lift(key)

    def _settings(self, members: MemberTable, row: int) -> Settings:
        length = {"steps": int(members.steps[row])} if "steps" in self.binding.own_keys else {}
        return members.arguments_of(row) | length

    def _with_most_tracers(
        self, members: MemberTable, axes: Sequence[str], reuse: Reuse, perturbs: bool
    ) -> Variants:
        """The variants, with those floats as tracers that the first of them takes as such."""
        binding, settings = self.binding, self._settings(members, 0)
        seeds = np.unique(members.seed).tolist()

        @functools.cache
        def variants(traced: Keys) -> Variants:
            plain = [key for key in self.floats if key not in traced and self._lifts(key)]
            keys = tuple(sorted([*self.others, *plain]))
            return Variants(binding, settings, traced, keys, seeds=seeds, axes=axes, reuse=reuse)

        def rows_of_variants(traced: Keys) -> list[np.ndarray]:
            return alike_in(members, [*self.others, *(k for k in self.floats if k not in traced)])

        @functools.cache
        def works(traced: Keys) -> bool:
            return _takes_tracers(variants(traced), members.take(rows_of_variants(traced)[0]))

        def worth_checking(traced: Keys) -> Keys:
            """Where nearly every config is traced in any case, a tracer only costs one more."""
            count = len(rows_of_variants(traced))
            if perturbs or count <= _MANY_VARIANTS or 2 * count <= len(rows_of_variants(())):
                return traced
            plain = [key for key in traced if self._lifts(key) and binding.reaches_user_code([key])]
            fewer = tuple(key for key in traced if key not in plain)
            return fewer if _change_only_constants(variants(fewer), members, plain) else traced

        floats = worth_checking(self.floats)
        if not works(floats):
            variants(()).variant({})  # if this raises, the mistake has nothing to do with tracers
            floats = worth_checking(tuple(key for key in floats if works((key,))))
        return variants(floats if works(floats) else ())


def _takes_tracers(variants: Variants, members: MemberTable) -> bool:
    """Whether the members of one variant may have the traced keys as tracers."""
    try:
        return variants.takes_tracers(members.arguments_of(0), spanning(members, variants.traced))
    except InputError:
        if not variants.traced:
            raise
        return False


def _check_pure(variants: Variants, members: MemberTable) -> None:
    """Checks the last variant, whose traces may have parts that were made for the first."""
    last = {key: value for key, value in members.arguments_of(-1).items() if key in variants.keys}
    variants.outlined({})
    try:
        variants.outlined(last)
    except InputError:  # it may not take these tracers
        last = {}
    variants.check_pure(last)


def _change_only_constants(variants: Variants, members: MemberTable, keys: Sequence[str]) -> bool:
    """Whether the first member would keep its program with the last one's values of these keys."""
    last = members.arguments_of(len(members) - 1)
    with contextlib.suppress(InputError):  # no member need have that combination
        other = {key: last[key] for key in keys}
        return not keys or variants.outlined({}).family is variants.outlined(other).family
    return True


def _families(
    variants: Variants, members: MemberTable, unlifted: Sequence[str]
) -> list[list[np.ndarray]]:
    """For each family, the rows of each of its variants.

    It leaves out the variants that do not take the tracers, and the members that differ from the
    first in a float which can be neither traced nor lifted.
    """
    rows = alike_in(members, unlifted)[0]
    parts = [rows[each] for each in alike_in(members.take(rows), variants.keys)]
    if len(parts) == 1:
        return [parts]
    _check_size(variants, members, len(parts))
    # A variant is outlined only once there is another with its shapes, as widths seldom have one.
    alone: dict[Hashable, np.ndarray | None] = {}
    families: dict[Hashable, list[np.ndarray]] = {}
    for part in parts:
        if part is not parts[0] and not _takes_tracers(variants, members.take(part)):
            continue
        shapes = variants.state_shapes(members.arguments_of(part[0]))
        if shapes not in alone:
            alone[shapes] = part
        else:
            earlier, alone[shapes] = alone[shapes], None
            for each in [part] if earlier is None else [earlier, part]:
                family = variants.outlined(members.arguments_of(each[0])).family
                families.setdefault(family, []).append(each)
        check_count(max(len(alone), len(families)))
    found = [*families.values(), *([part] for part in alone.values() if part is not None)]
    return sorted(found, key=lambda family: family[0][0])


def _relatives(
    variants: Variants, member: MemberTable, settings: Settings, earlier: Sequence[Group]
) -> list[Settings]:
    """The witnesses of the earlier groups that are of this member's family."""
    for group in reversed(earlier):
        other = group.variants
        is_kin = (other.traced, other.keys) == (variants.traced, variants.keys)
        if is_kin and variants.keys and group.could_fit(member, variants.keys).all():
            family = variants.outlined(settings).family
            if other.outlined(group.spec.settings).family.digests == family.digests:
                found = [group.spec.settings | each for each in group.spec.witnesses or [{}]]
                return [each for each in found if variants.outlined(each).family is family]
    return []


def _check_size(variants: Variants, members: MemberTable, count: int) -> None:
    """Refuses too many variants or programs, before all have been traced."""

    def changes_program(key: str) -> bool:
        column = members.column(key)
        codes = {0, len(column.values) // 2, len(column.values) - 1}
        return len({variants.outlined({key: column.real(c)}).family for c in codes}) == len(codes)

    if count > MOST_GROUPS:
        check_count(len(alike_in(members, [*filter(changes_program, variants.keys)])))
    if count > MOST_VARIANTS:
        keys = ", ".join(key for key in variants.keys if varies(members, key))
        raise InputError(
            f"the code needs the plain values of {keys}, so it is traced once for each of their "
            f"{count:,} combinations, and the limit is {MOST_VARIANTS:,}. Sweep fewer of them."
        )


def check_count(groups: int) -> None:
    """Refuses a plan with this many groups, if that is too many."""
    if groups > MOST_GROUPS:
        raise InputError(
            f"the grid needs {groups:,} compiled programs, and the limit is {MOST_GROUPS:,}. "
            "Sweep fewer values of settings that change the program, such as widths."
        )


def _may_be_floats(key: str, values: Sequence[Any]) -> bool:
    """The config's seed travels as a float too, so that a thousand seeds take one trace."""
    return all(map(is_number, values)) if key == SEED else float in map(type, values)


def candidates_in(
    family: Family, table: MemberTable, rows: np.ndarray, drawn: Collection[str], merges: bool
) -> Iterator[Candidates]:
    """Divides some rows of a family by the settings that are sure to need programs of their own."""
    binding, members = family.binding, table.take(rows)
    keys = {*family.varying, *binding.always_traced, *filter(binding.takes, drawn)}
    liftable = {key for key in keys if binding.can_lift(key) and not members.column(key).objects}
    liftable = liftable if merges else set()
    floats = {
        key
        for key in keys
        if binding.can_trace(key) and key not in UNSTORED
        if _may_be_floats(key, members.column(key).values)
    }

    def static_value(key: str, value: Any) -> str | None:
        if key in floats:
            return None if is_number(value) else id_text(key, value)
        return None if key in liftable else id_text(key, value)

    apart = [key for key in family.varying if key not in free_keys(binding)]
    levels = [members.column(key).levels(functools.partial(static_value, key)) for key in apart]
    lengths = members.steps.copy()
    for own in rows_by(members.column("schedule").codes):
        lengths[own] *= binding.depends_on_length(members.settings_of(own[0]))
    for own in rows_by(lengths, *levels):
        part = members.take(own)
        first = part.settings_of(0)
        open_keys = [
            key
            for key in sorted(keys)
            if key in (*binding.always_traced, *drawn) or varies(part, key)
        ]
        numbers = tuple(key for key in open_keys if key in floats and is_number(first[key]))
        others = tuple(key for key in open_keys if key in liftable - floats and key in first)
        yield Candidates(binding, table, rows[own], numbers, others, merges)
