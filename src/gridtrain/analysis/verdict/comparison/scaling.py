"""How the best rate and the best score move along a numeric compared axis, such as a width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import is_number
from gridtrain.analysis.statistics.optimum import power_law
from gridtrain.analysis.verdict.comparison.findings import ArmResult
from gridtrain.text import describe, spell

_SAME_RATE = 2  # a rate transfers if it moves by less than this factor over the whole axis


@dataclass(frozen=True)
class Scaling:
    """The arms that differ along one numeric axis alone."""

    axis: str
    name: str
    """What they share of the other compared axes."""
    arms: list[ArmResult]
    """In ascending order of the axis."""
    turns: list[ArmResult]
    """The peaks and troughs of the score, each shown to differ from the one before."""
    fitted: list[ArmResult]
    """Those at a positive value whose best rate lies between two others, and beats some."""
    factor: float = math.nan
    exponent: float = math.nan
    """The best rate is about `factor * axis ** exponent`."""
    low: float = math.nan
    high: float = math.nan
    """The exponent's 95% interval."""

    @property
    def drift(self) -> float:
        """The largest factor by which the exponent's interval lets the rate move, end to end."""
        span = self.fitted[-1].settings[self.axis] / self.fitted[0].settings[self.axis]
        return float(span ** max(-self.low, self.high))

    @property
    def transfers(self) -> bool:
        """Whether one rate is near the best throughout."""
        optima = [arm.optimum for arm in self.arms if arm.optimum]
        if math.isnan(self.low) or len(self.fitted) < len(self.arms):
            return False
        overlap = max(each.low for each in optima) < min(each.high for each in optima)
        return overlap and self.drift <= _SAME_RATE


def find_scalings(
    axes: Sequence[str], arms: list[ArmResult], apart: np.ndarray, digits: int
) -> list[Scaling]:
    """A scaling for each numeric one of the compared `axes`, at each value of the others."""
    scalings = []
    for axis in axes:
        others = [other for other in axes if other != axis]
        lines: dict[str, list[int]] = {}
        for row, arm in enumerate(arms):
            if is_number(arm.settings.get(axis)):
                lines.setdefault(spell([arm.settings.get(key) for key in others]), []).append(row)
        for rows in lines.values():
            if len(rows) < 2:
                continue
            rows.sort(key=lambda row: arms[row].settings[axis])
            line = [arms[row] for row in rows]
            turns = [line[place] for place in _turns(line, apart[np.ix_(rows, rows)])]
            shared = [key for key in others if key in line[0].settings]
            name = describe(line[0].settings, shared, digits) if shared else ""
            scalings.append(_fitted(axis, name, line, turns))
    return scalings


def _fitted(axis: str, name: str, line: list[ArmResult], turns: list[ArmResult]) -> Scaling:
    """The scaling of these arms, with a power law if two of them have a clear best rate."""
    fitted, optima = [], []
    for arm in line:
        optimum = arm.optimum
        if optimum and optimum.inside and not optimum.is_unbounded and arm.settings[axis] > 0:
            fitted.append(arm)
            optima.append(optimum)
    sizes = [arm.settings[axis] for arm in fitted]
    if len(set(sizes)) < 2:
        return Scaling(axis, name, line, turns, fitted)
    factor, exponent, margin = power_law(sizes, optima)
    low, high = exponent - margin, exponent + margin
    return Scaling(axis, name, line, turns, fitted, factor, exponent, low, high)


def _turns(line: list[ArmResult], apart: np.ndarray) -> list[int]:
    """A zigzag through the scores that ignores every move within the noise."""
    differs = apart | apart.T
    pairs = np.argwhere(np.tril(differs))
    if not len(pairs):
        return []
    turns = pairs[0, ::-1].tolist()
    for place in range(turns[1] + 1, len(line)):
        before, last = turns[-2:]
        onwards = (line[place].score - line[last].score) * (line[last].score - line[before].score)
        if onwards > 0 and differs[before, place]:
            turns[-1] = place
        elif onwards < 0 and differs[last, place]:
            turns.append(place)
    return turns
