"""Where the grid may have cut the search short, and the values to try there."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from gridtrain.analysis.axes import config_axes, distinct, is_number, levels, numbers
from gridtrain.grid.axes import Interval
from gridtrain.grid.keys import PLACEMENT
from gridtrain.grid.table import rows_by
from gridtrain.search.population.ranges import FRACTION
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import describe

_NEW_VALUES = 2
_MOST_CHOICES = 32  # an axis with more names is not a set of methods that each deserve tuning
_WARMUP = "schedule.warmup_steps"
_NEAR_END = 0.1  # of an interval's width: a sample never lands on the end itself
RATE = re.compile(r"(.*[._])?(lr|learning_rate|step_size|eta)")
_SCALE = re.compile(
    r"(.*[._])?(lr|learning_rate|step_size|weight(_decay)?|wd|norm|coef(f|ficient)?|scale|gain"
    r"|std(dev)?|sigma|temp(erature)?|reg|l[12]|penalty|mult(iplier)?)"
)


@dataclass(frozen=True)
class Edge:
    """A side of the best config on which too little is known."""

    axis: str
    kind: Literal["lowest", "highest", "divergence"]
    value: float
    """The best config's value, or for `divergence` that of the neighbour that diverged."""
    proposal: tuple[float, ...] | Interval
    """The values to add, or the wider interval. May be empty."""


def find_edges(view: RunView, configs: RankedConfigs) -> list[Edge]:
    """The edges of the first of the ranked `configs`, or the lowest rate if all diverged."""
    if (configs.status == "diverged").all():
        return _lower_rates(view, configs)
    if not configs.has_result[0]:
        return []
    best, axes = configs[0], config_axes(view)
    numeric = [axis for axis in axes if is_number(best.settings.get(axis))]
    codes = {axis: levels(configs.column(axis)) for axis in axes}
    differs = {axis: codes[axis] != codes[axis][0] for axis in axes}  # from the best config
    differences = sum(differs.values(), np.zeros(len(configs), int))
    # A joined grid can give each optimizer or model a range of its own.
    alike = differences == sum(differs[axis] for axis in numeric)
    # On a plateau, such as 100% accuracy, the first config of the grid wins by its place alone.
    equals = np.flatnonzero(alike & configs.complete & (configs.score == best.score))
    intervals = view.info["intervals"]

    edges = []
    for axis in filter(is_tunable, numeric):
        column = configs.column(axis)
        held = list(filter(is_number, distinct(column, equals))) or [best.settings[axis]]
        if axis in intervals:
            edges += _interval_edges(axis, held, intervals[axis])
        else:
            most = best.progress.table.steps[0] - 1 if axis == _WARMUP else math.inf
            edges += _end_edges(axis, held, distinct(column, alike), most)
            edges += _divergence_edges(axis, configs, differences == differs[axis])
    return edges + _sampled_divergence(configs, alike, intervals)


def _lower_rates(view: RunView, configs: RankedConfigs) -> list[Edge]:
    intervals, edges = view.info["intervals"], []
    for axis in filter(RATE.fullmatch, config_axes(view)):
        tried = [value for value in distinct(configs.column(axis)) if is_number(value)]
        if not tried:
            continue
        span = intervals.get(axis)
        if span:
            edges += _interval_edges(axis, [span["low"]], span)
        else:
            edges += _end_edges(axis, [min(tried)], tried, math.inf)
    return edges


def find_losers_edges(
    view: RunView, configs: RankedConfigs, skipped: Sequence[str]
) -> dict[str, list[Edge]]:
    """Each losing optimizer, model or other named choice whose own best lies at an axis's end."""
    axes = [axis for axis in config_axes(view) if is_tunable(axis) and axis not in skipped]
    choices = [a for a in axes if any(isinstance(v, str | list) for v in configs.column(a).values)]
    if len(choices) == len(axes):  # nothing numeric was tuned
        return {}
    found = {}
    for axis in choices:
        column = configs.column(axis)
        if len(distinct(column)) > _MOST_CHOICES:
            continue
        for _, own in split(configs, levels(column), skip_first=True):
            best = own[0]
            if best.status not in ("done", "stopped", "diverged") or axis not in best.settings:
                continue
            edges = [e for e in find_edges(view, own) if e.axis in axes and e.kind != "divergence"]
            if edges:
                found[describe(best.settings, [axis])] = edges
    return found


def split(
    configs: RankedConfigs, groups: np.ndarray, *, skip_first: bool = False
) -> Iterator[tuple[np.ndarray, RankedConfigs]]:
    """For each of `groups`, of shape [configs], its ranks and its configs ranked among themselves.

    The group of the best config comes first.
    """
    of_member = groups[configs.rank_of_member]
    members = {of_member[rows[0]]: rows for rows in rows_by(of_member)}
    for ranks in rows_by(groups)[1 if skip_first else 0 :]:
        yield ranks, configs.of_members(members[groups[ranks[0]]])


def is_tunable(axis: str) -> bool:
    """Whether an axis can have a best value. Data changes the problem, and placement the speed."""
    return not axis.startswith("data.") and axis not in (*PLACEMENT, "eval_every")


def _is_fraction(axis: str, values: Sequence[float]) -> bool:
    """Whether to keep an axis under 1. An unknown one that has stayed there is kept there."""
    if min(values) < 0 or max(values) > 1:
        return False
    stays = max(values) < 1 or sorted(values)[-2] >= 0.9
    return bool(FRACTION.fullmatch(axis) or (stays and not _SCALE.fullmatch(axis)))


def _end_edges(axis: str, held: list[float], tried: list[Any], most: float) -> list[Edge]:
    """The edge at an end of a listed axis, if the best lies there and the axis can go further.

    Args:
        held: The axis's values in the best config and in any that score exactly the same.
        tried: All its values.
        most: The highest value that may be proposed.
    """
    values = sorted({value for value in tried if is_number(value)})
    if len(values) < 2 or repr(values) == "[0, 1]":  # off and on
        return []
    # batch_size=full and clip_norm=null lie beyond every number.
    open_above = axis not in ("batch_size", "clip_norm") or all(map(is_number, tried))
    if max(held) == values[0]:
        new = _beyond(axis, values[::-1])
        return [Edge(axis, "lowest", values[0], new)] if new else []
    if min(held) == values[-1] and open_above:
        new = tuple(value for value in _beyond(axis, values) if value <= most)
        return [Edge(axis, "highest", values[-1], new)] if new else []
    return []


def _beyond(axis: str, values: list[float]) -> tuple[float, ...]:
    """Continues `values` past the last. Nothing lies past a natural limit, such as 0."""
    fraction = _is_fraction(axis, values)
    if fraction and values[-1] >= max(values[-2], 0.5):  # 0.9, 0.99: it is 1 - x that shrinks
        gaps = [round(1 - value, 12) for value in values]
        new = [round(1 - gap, 12) for gap in _continued(gaps)]
    else:
        new = _continued(values)
        if fraction and new and new[0] >= 1:
            new = [_short((values[-1] + 1) / 2)]
    if all(isinstance(value, int) for value in values):
        new = [round(value) for value in new]
    return tuple(
        value
        for value in dict.fromkeys(new)
        if value not in values
        and (min(values) < 0 or value > 0 or (value == 0 and bool(FRACTION.fullmatch(axis))))
        and not (fraction and value >= 1)
    )


def _continued(values: list[float]) -> list[float]:
    """The next values: by equal steps if these have them, and else by equal ratios."""
    before, last = values[-2:]
    steps = range(1, _NEW_VALUES + 1)
    even = len(values) > 2 and all(
        math.isclose(b - a, last - before, rel_tol=1e-6) for a, b in pairwise(values)
    )
    if even or min(values) < 0:
        linear = [float(f"{round(last + step * (last - before), 15):.12g}") for step in steps]
        if min(values) < 0 or linear[0] > 0:
            return linear
    if last == 0:
        return []
    if before == 0:
        return [_short(last * 3), _short(last * 10)]
    ratio = min(max(last / before, 0.1), 10)
    exact = isinstance(last, int)  # 1024 must stay 1024
    return [last * ratio**step if exact else _short(last * ratio**step) for step in steps]


def _short(value: float) -> float:
    return float(f"{value:.3g}")


def _divergence_edges(axis: str, configs: RankedConfigs, line: np.ndarray) -> list[Edge]:
    """An edge for each of the best config's two neighbours along `axis` that diverged.

    `line` is a mask of the configs that differ from the best on this axis alone.
    """
    here, values = configs[0].settings[axis], numbers(configs.column(axis))
    edges = []
    for side in (-1, 1):
        beyond = np.flatnonzero(line & (side * values > side * here))
        if not len(beyond):
            continue
        nearest = configs[beyond[np.argmin(side * values[beyond])]]
        if nearest.diverged:
            there = nearest.settings[axis]
            middle = math.sqrt(here * there) if min(here, there) > 0 else (here + there) / 2
            whole = isinstance(here, int) and isinstance(there, int)
            middle = round(middle) if whole else _short(middle)
            between = min(here, there) < middle < max(here, there)
            edges.append(Edge(axis, "divergence", there, (middle,) if between else ()))
    return edges


def _position(value: Any, span: Mapping[str, Any]) -> Any:
    """How far along the interval the value lies, from 0 to 1."""
    scale = np.log if span["log"] else np.float64
    low, high = scale(span["low"]), scale(span["high"])
    return (scale(value) - low) / (high - low)


def _interval_edges(axis: str, held: list[float], span: Mapping[str, Any]) -> list[Edge]:
    """The edge at an end of a sampled interval, if the best values, `held`, lie near one."""
    low, high, log = span["low"], span["high"], span["log"]
    if not low <= min(held) <= max(held) <= high:  # from another part of a joined grid
        return []
    whole = all(isinstance(value, int) for value in held)
    kind: Literal["lowest", "highest"]
    if _position(max(held), span) <= _NEAR_END:
        kind = "lowest"
        reach = low / math.sqrt(high / low) if log else low - (high - low) / 2
        low = min(_short(reach if log or low < 0 else max(reach, low / 10)), low)
    elif _position(min(held), span) >= 1 - _NEAR_END:
        kind = "highest"
        reach = high * math.sqrt(high / low) if log else high + (high - low) / 2
        limit = round(1 - (1 - high) / 10, 12) if _is_fraction(axis, [low, high]) else math.inf
        high = max(min(_short(reach), limit), high)
    else:
        return []
    low, high = (math.ceil(end) if whole else float(end) for end in (low, high))
    if (low, high) == (span["low"], span["high"]):
        return []
    return [Edge(axis, kind, held[0], Interval(low, high, log, whole))]


def _sampled_divergence(
    configs: RankedConfigs, alike: np.ndarray, intervals: Mapping[str, Any]
) -> list[Edge]:
    """An edge if the sampled config that is nearest to the best one diverged."""
    places = np.empty((len(intervals), len(configs)))
    for place, (axis, span) in zip(places, intervals.items(), strict=True):
        values = numbers(configs.column(axis))
        inside = (span["low"] <= values) & (values <= span["high"])
        place[:] = _position(np.where(inside, values, np.nan), span)
    known = ~np.isnan(places)
    others = np.flatnonzero(alike & (known == known[:, :1]).all(axis=0))[1:]
    if not known[:, 0].any() or not len(others):
        return []
    gaps = abs(places[:, others] - places[:, :1])
    index = np.nansum(gaps**2, axis=0).argmin()
    nearest, axis = configs[others[index]], list(intervals)[np.nanargmax(gaps[:, index])]
    return [Edge(axis, "divergence", nearest.settings[axis], ())] if nearest.diverged else []
