"""What the sweep loop hands out, and what comes back. All of it is plain data."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from gridtrain.engine.debugging import Debugging
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement.width import TileSize
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable
from gridtrain.search.base import Outlook
from gridtrain.search.ranking import Ranking
from gridtrain.search.stopping import Stopping
from gridtrain.store.history import History
from gridtrain.store.view import Progress

SAVE_SECONDS = 60.0
"""How long a run that is stopping waits for its workers in other processes to save."""


@dataclass(frozen=True)
class RunSpec:
    """What every job of a run has in common."""

    run: Path
    """The run directory, absolute."""
    options: Options
    ranking: Ranking
    metrics: tuple[str, ...]
    outlook: Outlook
    debugging: Debugging | None = None

    @property
    def shown(self) -> str:
        """The run directory as the user wrote it."""
        return self.options.out or str(self.run)

    def stopping(self, progress: Progress) -> Stopping:
        """Follows these members for `patience` and `target.stop`."""
        return Stopping(progress.history, self.ranking, self.options, progress.table.eval_every)

    def stops(self, progress: Progress) -> np.ndarray:
        """[members]: the marks of `stopping`, at no cost in a run that stops none."""
        if self.options.stopping_keys():
            return self.stopping(progress).marks
        return np.zeros(len(progress), np.int8)

    def has_work(self, progress: Progress, stop: np.ndarray | int) -> np.ndarray:
        """[members]: which are still to be trained towards `stop`."""
        return ~progress.diverged & (progress.step < stop) & (self.stops(progress) == 0)


@dataclass(frozen=True)
class Job:
    """Advance some members of one group to a step, from wherever the store has them.

    They have the same `steps` and `eval_every`. Running a job twice does no harm.
    """

    group: GroupSpec
    members: MemberTable
    stop: int
    ended: Mapping[int, int] = field(default_factory=dict)
    """By seed, how many of their peers diverged or stopped. They count towards a tile's width."""
    program: str | None = None
    """The id of the group's fingerprint, if a driver in another process has taken it."""
    tile: TileSize | None = None


@dataclass(frozen=True)
class Placed:
    """A group's programs are compiled."""

    group: int
    layout: str
    width: int
    lanes: int
    devices: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class Advanced:
    """More steps have been trained. `rows` are the members that were evaluated or diverged."""

    member_steps: int
    rows: np.ndarray
    """Their rows in the run's table."""
    step: np.ndarray
    diverged: np.ndarray
    evaluations: History
    """The new evaluations of each of those members, up to any divergence."""


@dataclass(frozen=True)
class Saved:
    """A chunk has reached its stop, and this many bytes of state are going to disk."""

    size: int


@dataclass(frozen=True)
class Failed:
    """A job raised. Its members stay at their last checkpoint."""

    rows: np.ndarray
    message: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should be told."""

    text: str


Event = Placed | Advanced | Saved | Failed | Notice


class Executor(Protocol):
    """Runs jobs: in this process, under a Hydra launcher, or on Ray."""

    def run(self, jobs: Sequence[Job]) -> Generator[Event | None, None, None]:
        """Yields events until every job has ended, and None at least a few times a second.

        Raises `RunError` if the run cannot go on. Closing the generator stops the jobs.
        """

    def stop(self) -> None:
        """Asks running jobs to save and end, and starts no more. Called from a signal handler."""

    def close(self) -> None:
        """Releases the workers."""
