"""A run as its readers see it: plain data, with no JAX and no pandas."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gridtrain.grid.keys import SEARCHES
from gridtrain.grid.table import MemberTable
from gridtrain.store.history import History
from gridtrain.store.info import RunInfo
from gridtrain.store.lineage import Lineage

Status = Literal["done", "diverged", "stopped", "failed", "pending"]
MARKS = ("", "failed", "patience", "target", *SEARCHES)
"""Why a member is short of its steps, if it is. A search that stops it marks it with its name."""


@dataclass(frozen=True, slots=True)
class MemberView:
    """One member, for callbacks and `Results`. Code that handles all of them uses `Progress`."""

    id: str
    config: str
    """Shared by the members that differ only in `seed` and `data.fold`."""
    settings: dict[str, Any]
    """Every setting as JSON under its dotted key, constants included."""
    status: Status
    steps: int
    """Steps trained so far. For a diverged member, the step at which it diverged."""
    total_steps: int
    eval_steps: np.ndarray
    """The steps at which it was evaluated, ascending."""
    history: np.ndarray
    """[len(eval_steps), len(RunView.metrics)]; NaN for a metric that it lacks."""
    stopped_by: str | None = None
    """If it was stopped: `patience`, `target`, or the name of the search."""


@dataclass(frozen=True)
class Progress:
    """Where the members of a table stand. Each array has shape [members]."""

    table: MemberTable
    step: np.ndarray
    """The steps trained so far. For a diverged member, the step at which it diverged."""
    diverged: np.ndarray
    mark: np.ndarray
    """An index into `MARKS`."""
    history: History

    @classmethod
    def new(cls, table: MemberTable, metrics: tuple[str, ...]) -> "Progress":
        """Before the first step."""
        step, history = np.zeros(len(table), np.int64), History.empty(len(table), metrics)
        return cls(table, step, step.astype(bool), step.astype(np.int8), history)

    @staticmethod
    def join(parts: Sequence["Progress"]) -> "Progress":
        """The members of several, end to end."""
        columns = zip(*((part.step, part.diverged, part.mark) for part in parts), strict=True)
        step, diverged, mark = map(np.concatenate, columns)
        table = MemberTable.join([part.table for part in parts])
        return Progress(table, step, diverged, mark, History.join([part.history for part in parts]))

    def __len__(self) -> int:
        return len(self.table)

    def marked(self, *marks: str) -> np.ndarray:
        """Which members are short of their steps for one of these reasons. "" is for none."""
        is_short = ~self.diverged & (self.step < self.table.steps)
        return is_short & np.isin(self.mark, [MARKS.index(mark) for mark in marks])

    @functools.cached_property
    def status(self) -> np.ndarray:
        """Each member's `Status`."""
        cases = [self.diverged, self.step >= self.table.steps, self.marked("failed"), self.mark > 0]
        names = np.array(["diverged", "done", "failed", "stopped", "pending"], object)
        return names[np.select(cases, range(4), 4)]

    @property
    def stopped_by_search(self) -> np.ndarray:
        """Which members the search has given up on."""
        return self.marked(*SEARCHES)

    @property
    def finished(self) -> np.ndarray:
        """Which members have had all the training that they should get."""
        return ~self.marked("", "failed", *SEARCHES)

    def take(self, rows: Any) -> "Progress":
        """The members that an index array, a mask or a slice picks."""
        arrays = self.step[rows], self.diverged[rows], self.mark[rows]
        return Progress(self.table.take(rows), *arrays, self.history.take(rows))

    def until(self, steps: np.ndarray) -> "Progress":
        """As it stood at a step for each member."""
        is_later = self.step > steps
        if not is_later.any():
            return self
        step, diverged = np.minimum(self.step, steps), self.diverged & ~is_later
        return Progress(self.table, step, diverged, self.mark, self.history.until(steps))

    def member(self, row: int) -> MemberView:
        """One row as an object."""
        table, history, status = self.table, self.history, self.status[row]
        own = slice(history.starts[row], history.starts[row] + history.lengths[row])
        return MemberView(
            id=table.id[row],
            config=table.config[row],
            settings=table.settings_of(row),
            status=status,
            steps=int(self.step[row]),
            total_steps=int(table.steps[row]),
            eval_steps=history.steps[own],
            history=history.values[own],
            stopped_by=MARKS[self.mark[row]] if status == "stopped" else None,
        )


@dataclass(frozen=True)
class RunView:
    """The current grid of a run directory, in grid order."""

    axes: tuple[str, ...]
    """The keys that are swept. A member of a joined grid may lack some."""
    info: RunInfo
    """The content of run.json."""
    grid: Progress
    confirming: Progress
    """The leaders again, on fresh seeds. They take no part in the ranking."""
    lineage: Lineage | None = None
    """If members have taken each other's states. Their settings are then those they began with."""
    refit: Progress | None = None
    """The one member that `refit=true` has added."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.grid.history.metrics

    @functools.cached_property
    def members(self) -> list[MemberView]:
        """An object for each member of `grid`. It is for users: gridtrain reads the columns."""
        return [*map(self.grid.member, range(len(self.grid)))]

    @functools.cached_property
    def confirmations(self) -> list[MemberView]:
        """An object for each member of `confirming`."""
        return [*map(self.confirming.member, range(len(self.confirming)))]
