"""A group as the engine sees it: the members that share one compiled program."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np

from gridtrain.engine.compiled import TRACING
from gridtrain.grid.ids import Settings
from gridtrain.grid.table import MemberTable, rows_by
from gridtrain.task.contract import HParams, Learner


@dataclass(frozen=True)
class GroupSpec:
    """Enough for another process to build the group's program."""

    key: int
    """Its index in the plan, and its members' `group` in the table."""
    label: str
    """The axis values that its members share, for messages."""
    settings: Settings
    """The settings of its first member, with `steps` resolved."""
    traced: tuple[str, ...]
    """The keys whose values are arguments of the program."""
    seeds: Mapping[int, int]
    """How many members each seed has."""
    member_steps: int
    derived: tuple[str, ...] = ()
    """The state's arrays to make again when it is restored, as its values may have changed."""
    witnesses: tuple[Settings, ...] = ()
    """If the program is merged from several variants: the values of those that decide it."""

    @property
    def lifted(self) -> tuple[str, ...]:
        """The keys that the code gets as plain values, and in which members differ nonetheless."""
        return tuple(self.witnesses[0]) if self.witnesses else ()

    @property
    def mapped(self) -> tuple[str, ...]:
        """The traced keys, and the lifted ones."""
        return *self.traced, *self.lifted

    @property
    def size(self) -> int:
        return sum(self.seeds.values())

    def sized_for(self, members: MemberTable) -> "GroupSpec":
        """The group as if it had only these members."""
        seeds = Counter(members.seed.tolist())
        return dataclasses.replace(self, seeds=seeds, member_steps=int(members.steps.sum()))


def hparams_of(members: MemberTable, learner: Learner) -> HParams:
    """The members' seeds, traced settings and constants, as arrays of shape [members, ...]."""
    shapes = learner.hparams_shape.values.items()
    values = {key: members.column(key).map(float, 0, shape.dtype) for key, shape in shapes}
    if not learner.lifted:
        return HParams(members.seed, values)
    variants = rows_by(*(members.column(key).codes for key in learner.lifted.keys))
    with TRACING:
        found = [learner.lifted.constants(members.arguments_of(rows[0])) for rows in variants]
    variant_of = np.zeros(len(members), int)
    for index, rows in enumerate(variants):
        variant_of[rows] = index
    constants = jax.tree.map(lambda *each: np.stack(each)[variant_of], *found)
    return HParams(members.seed, values, constants)
