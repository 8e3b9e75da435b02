"""The values that a setting may move through while a population trains."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.blocks import Match
from gridtrain.grid.grid import Grid
from gridtrain.grid.keys import ALIASES
from gridtrain.grid.table import MemberTable

FRACTION = re.compile(
    r"(.*[._])?(b[123]|beta_?[12]|momentum|rho|dropout(_rate)?|smoothing|gamma|discount(_factor)?"
    r"|(gae|td)_lam(bda)?|(ema|optimizer)([._]decay(_rate)?)?|prob(ability)?|frac(tion)?)"
)
"""The names of settings that lie between 0 and 1."""
_LARGEST = 1e30
_NEAR_ONE = 1 - 1e-6
"""These two stay finite, and below 1, in float32."""


@dataclass(frozen=True)
class Range:
    """One setting of one population."""

    starts: np.ndarray
    """The different values that its members start from, in ascending order."""
    bounds: tuple[float, float]
    is_fraction: bool
    is_signed: bool

    def moved(self, values: np.ndarray, factor: float, random: np.random.Generator) -> np.ndarray:
        """Each a step up or down. A value that no factor moves, such as 0, takes another start."""
        low, high = self.starts[[0, -1]]
        factors = np.where(random.random(len(values)) < 0.5, factor, 1 / factor)
        if self.is_signed:  # a factor would never change the sign
            moved = values + np.log(factors) * (high - low) / 2
        elif self.is_fraction:  # its odds, so that 0.999 moves as little as 0.001 does
            moved = values * factors / (1 - values + values * factors)
        else:
            moved = values * factors
        for at in np.flatnonzero((moved == values) & (low < high)):
            moved[at] = random.choice(self.starts[self.starts != values[at]])
        return np.clip([float(f"{value:.12g}") for value in moved], *self.bounds)


def range_of(
    key: str, members: MemberTable, grid: Grid, check: Callable[[str, float], object]
) -> Range:
    """How a setting may move in a population of these members. `check` is their task's rule."""
    starts = np.unique(members.column(key).map(float, np.nan, float))
    interval = _interval(key, members, grid)
    low, high = interval or starts[[0, -1]]
    is_fraction = 0 <= low < 1 and high <= 1
    if is_fraction and not FRACTION.fullmatch(key):
        try:
            check(key, 1.5)
            is_fraction = False
        except InputError:
            pass
    natural = (0.0, _NEAR_ONE) if is_fraction else (-_LARGEST, _LARGEST)
    return Range(starts, interval or natural, bool(is_fraction), bool(low < 0 < high))


def _interval(key: str, members: MemberTable, grid: Grid) -> tuple[float, float] | None:
    """The span of the key's intervals in the parts of a joined grid that have these members."""
    parts = [{ALIASES.get(k, k): v for k, v in block.settings.items()} for block in grid._blocks]
    spans = [{ALIASES.get(k, k): v for k, v in b.intervals.items()}.get(key) for b in grid._blocks]
    if len(set(spans)) > 1:
        points = [*map(members.arguments_of, range(len(members)))]
        rules = [Match({k: v for k, v in part.items() if k in grid.axes}) for part in parts]
        own = [span for span, rule in zip(spans, rules, strict=True) if any(map(rule, points))]
        spans = own or spans
    intervals = [span for span in spans if span]
    if not intervals:
        return None
    values = members.column(key).values  # which a list beside the interval may put outside it
    ends = [*values, *(end for each in intervals for end in (each.low, each.high))]
    return float(min(ends)), float(max(ends))
