"""What a search is: it checks the plan, and then yields decisions that the runner carries out.

A search keeps no state that the run does not give it, so a resumed run decides as before.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable
from gridtrain.search.ranking import Ranking
from gridtrain.store.lineage import Changes
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView

if TYPE_CHECKING:  # it imports JAX
    from gridtrain.plan.plan import Plan

View = Callable[[], RunView]
"""Gives the run as it stands. Call it again after each decision."""
Planner = Callable[..., "Plan"]
"""Traces the first members. It takes the arguments of `Plan` from `points` on."""


class Messages(Protocol):
    """Where a search talks to the user."""

    def note(self, text: str) -> None:
        """Says something that `quiet` hides."""

    def say(self, text: str) -> None:
        """Says something that the user must see."""


def _no_rows() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Decision:
    """What to do next. Members are named by their rows in the run's table."""

    train: np.ndarray = field(default_factory=_no_rows)
    """The members to train, besides any that are added."""
    until: Fraction = Fraction(1)
    """The share of each one's steps to reach. With 0, members are only added."""
    stop: np.ndarray = field(default_factory=_no_rows)
    """Members that will train no further. The tables show them as stopped by this search."""
    add: Sequence[Settings] = ()
    """More points for the grid. They share the programs of any group that they fit."""
    add_unranked: MemberTable | None = None
    """More members, with their groups, which take no part in the ranking. No points can follow."""
    copy: Changes | None = None
    """Members that first take another's state, with new values."""
    restart: np.ndarray = field(default_factory=_no_rows)
    """Members that first go back to step 0."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Traced values to train with in place of the table's, each of shape [members of the table]."""


@dataclass(frozen=True)
class Outlook:
    """What the runner has to know of a search beforehand, as plain data."""

    rungs: tuple[Fraction, ...] = ()
    """The shares of their steps at which it may stop members. Stored members must have an
    evaluation at each of them to be reused."""
    copies: bool = False
    """Whether it copies states. It then takes all members to their end in many short legs."""
    adds_rounds: bool = False
    """Whether it adds members as it goes, so that its jobs come in every size."""
    to_come: float = 0.0
    """How many members it will add to the grid, for each one that the run starts with."""
    unranked: int = 0
    """About how many unranked members it may add to a group."""


class Search(ABC):
    """The runner calls the four methods once each, in this order. Only `decisions` is required."""

    def __init__(self, options: Options, grid: Grid) -> None:
        self.options, self.grid = options, grid

    def plan(self, planner: Planner) -> "Plan":
        """Chooses the members that the run starts with."""
        return planner(self.grid.iter_points(self.options.samples), ())

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        """Refuses what it cannot search with an `InputError`. Nothing has been written yet."""
        self.ranking = ranking
        return Outlook()

    def open(self, saves: Saves, console: Messages) -> Sequence[Settings]:
        """Reads what earlier commands left in the folder, which this process now holds.

        Returns:
            The points that it already knows it will add, so that they are checked at the start.
        """
        self.saves, self.console = saves, console
        return ()

    @abstractmethod
    def decisions(self, view: View) -> Iterator[Decision]:
        """Yields one decision at a time. Each has been carried out when the next is asked for."""


class FullGrid(Search):
    """Trains every member to its end."""

    def decisions(self, view: View) -> Iterator[Decision]:
        yield Decision(train=view().grid.table.row)


def steps_until(steps: np.ndarray, until: Fraction) -> np.ndarray:
    """A share of each member's steps, rounded up."""
    return -(-steps * until.numerator // until.denominator)
