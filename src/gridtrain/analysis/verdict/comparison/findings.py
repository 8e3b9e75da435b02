"""What a comparison finds about one arm, which is the configs of one compared value."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridtrain.analysis.statistics.optimum import Optimum
from gridtrain.analysis.verdict.edges import Edge
from gridtrain.search.ranked_configs import RankedConfig


@dataclass(frozen=True)
class Gap:
    """How much worse an arm is than the first, with its interval."""

    size: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True, eq=False)
class ArmResult:
    """One value of the compared axes. A number that cannot be told is NaN."""

    name: str
    settings: dict[str, Any]
    """Its value of each compared axis."""
    best: RankedConfig
    """The first of its configs in the run's ranking."""
    ranks: np.ndarray = field(repr=False)
    """The places of its configs in the run's ranking, from 0."""
    tuned: list[str]
    """The axes along which its configs differ."""
    edges: list[Edge]
    """Where the grid may have cut its tuning short."""
    optimum: Optimum | None
    """Its best value along the axis `Comparison.rate`."""
    fresh: RankedConfig | None
    """Its best config on `confirm`'s seeds, if the comparison uses those."""
    failed: int
    """How many of its configs raised an error."""
    status: str
    """`done`, `unstable` if a seed of its best has no value, or else that config's status."""
    score: float
    seeds: int
    """How many independent units give the score: seeds, or folds if there are several."""
    low: float = math.nan
    high: float = math.nan
    """The 95% interval of its true best among the configs that finished."""
    tied: bool = True
    """Whether it could be the best arm: it has a sound score or may get one, and none beats it."""
    gap: Gap = Gap()
    """How far its true best is behind that of the first arm."""
    chosen_gap: Gap = Gap()
    """On fresh seeds alone: the gap between the two chosen configs, which may not be the best."""
    is_flattered: bool = True
    """Whether its score includes runs that chose its config."""
    always_behind: bool = False
    """Whether its best config lost to the first arm's on every unit."""

    @property
    def found(self) -> dict[str, Any]:
        """The settings of its best config, or the compared ones alone if none has a score."""
        return self.settings if math.isnan(self.score) else self.best.settings

    @property
    def axes_at_an_end(self) -> str:
        """The axes at whose lowest or highest value its best lies, joined by commas."""
        return ",".join(edge.axis for edge in self.edges if edge.kind != "divergence")
