"""One traced program, and the members that it can train."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gridtrain.engine.group import GroupSpec
from gridtrain.grid.blocks import same
from gridtrain.grid.keys import LENGTH
from gridtrain.grid.table import MemberTable
from gridtrain.task.binding.base import Binding
from gridtrain.task.contract import Learner
from gridtrain.task.info import TaskInfo


@dataclass(frozen=True)
class Group:
    """One program, for the members that have its static settings and trace the same keys."""

    spec: GroupSpec
    binding: Binding
    learner: Learner
    info: TaskInfo

    def fits(self, members: MemberTable) -> np.ndarray:
        """[members]: which of them this program can train."""
        spec, fits = self.spec, np.ones(len(members), bool)
        if self.binding.depends_on_length(spec.settings):
            fits = members.steps == spec.settings["steps"]
        free = free_keys(self.binding) | ({"steps"} & {*self.binding.own_keys})
        free |= {label for label in spec.settings if not self.binding.takes(label)}
        for key in {*spec.settings, *members.settings} - free:
            column, is_set = members.column(key), key in spec.settings
            accepted = [
                is_number(value)
                if key in spec.traced
                else is_set and same(value, spec.settings[key])
                for value in map(column.real, range(len(column.values)))
            ]
            fits &= np.array([*accepted, not is_set])[column.codes]
        return fits


def free_keys(binding: Binding) -> set[str]:
    """The keys in which a group's members may differ, though they are not traced."""
    return {"seed", *LENGTH} - (binding.routed - {"seed"})


def is_number(value: Any) -> bool:
    """Whether a tracer could stand for the value."""
    return type(value) in (int, float)
