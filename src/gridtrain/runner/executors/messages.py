"""What passes between the driver and its workers, beside the events of `jobs`."""

from dataclasses import dataclass

from gridtrain.errors import InputError, RunError
from gridtrain.grid.table import MemberTable
from gridtrain.runner.executors.packed_task import PackedTask


@dataclass(frozen=True)
class JobPart:
    """One worker's part of a job. It names its group, which the worker has from its setup."""

    number: int
    group: int
    program: str
    """The id of the group's fingerprint, as the driver took it and will check it."""
    tile: tuple[int, bool] | None
    """The tile's width and whether it has one seed, so that it rounds as a local run would."""
    members: MemberTable
    stop: int
    late_group: PackedTask | None = None
    """The `GroupSpec`, if a search made the group after the setup was packed."""


@dataclass(frozen=True)
class Done:
    """A part needs no more work, and its saves are on disk."""

    number: int


@dataclass(frozen=True)
class Busy:
    """A worker has started, or has saved and ended."""

    is_busy: bool


@dataclass(frozen=True)
class Fatal:
    """A worker met something that another attempt would meet too."""

    error: InputError | RunError


@dataclass(frozen=True)
class Lost:
    """A worker has gone, and left these parts. Only the `blamed` ones have used up an attempt."""

    why: str
    blamed: list[JobPart]
    untried: list[JobPart]
