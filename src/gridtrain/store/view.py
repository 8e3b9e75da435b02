"""A run as its readers see it: plain data, with no JAX and no pandas."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Status = Literal["done", "diverged", "stopped", "failed", "pending"]


@dataclass(frozen=True, slots=True)
class MemberView:
    """One member of the current grid."""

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
    """float32 [len(eval_steps), len(RunView.metrics)]; NaN for a metric that it lacks."""
    stopped_by: Literal["halving", "patience", "target"] | None = None


@dataclass(frozen=True)
class RunView:
    """The current grid of a run directory, in grid order."""

    axes: tuple[str, ...]
    """The keys that are swept. A member of a joined grid may lack some."""
    metrics: tuple[str, ...]
    members: list[MemberView]
    info: dict[str, Any]
    """The content of run.json."""
    confirmations: list[MemberView]
    """The leaders again on fresh seeds (`confirm=N`). They take no part in the ranking."""
