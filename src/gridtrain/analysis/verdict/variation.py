"""How much of the spread in results each axis explains, and how much the seeds do."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gridtrain.analysis.axes import config_axes, distinct, levels, numbers
from gridtrain.grid.table import ABSENT
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.store.view import RunView

_MOST_BINS = 8


@dataclass(frozen=True)
class Variation:
    """Shares of the variance among the members that have a result, each from 0 to 1."""

    of: str
    """What varies, such as `log val_loss`."""
    axes: dict[str, float]
    """Each axis's main effect, largest first. Zipped axes each claim what they share."""
    interactions: float
    """What differs between configs, beyond the main effects."""
    seeds: float | None
    """None where no config has two results."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many members have no result, by their status."""
    lost: dict[str, list[Any]] = field(default_factory=dict)
    """Each axis's values at which no member has a result."""
    unmeasured: list[str] = field(default_factory=list)
    """The axes that have no share, as fewer than two of their values have results."""


def explain_variation(view: RunView, configs: RankedConfigs) -> Variation | None:
    """The shares of the variance. None where there are too few results, or they are all equal."""
    name, values = _comparable(configs)
    known = np.isfinite(values)
    values, owners = values[known], configs.rank_of_member[known]
    configs_seen = len(np.unique(owners))
    if configs_seen < 2 or np.ptp(values) == 0:
        return None
    # Losses span decades, and on a plain scale one bad config would be all the variance.
    if configs.ranking.column_sign == 1 and 0 < 10 * values.min() < values.max():
        name, values = f"log {name}", np.log(values)
    values = values / abs(values).max()  # so that no square overflows
    values = values - values.mean()

    between = _explained(values, owners)
    sampled = bool(view.info["options"]["samples"])
    shares, lost, unmeasured = {}, {}, []
    for axis in config_axes(view):
        column = view.grid.table.column(axis)
        is_sampled = axis in (view.info["intervals"])
        every = levels(column)
        measured = np.setdiff1d(every[known], ABSENT)
        missing = [] if is_sampled else distinct(column, ~np.isin(every, measured))
        if missing:
            lost[axis] = missing
        if len(measured) < 2:
            if np.ptp(every):
                unmeasured.append(axis)
            continue
        codes = _bins(numbers(column)[known], configs_seen) if is_sampled else every[known] + 1
        share, groups = _explained(values, codes), len(np.unique(codes))
        if sampled and groups < configs_seen:
            # Among scattered points, chance alone lets an axis explain something.
            share -= (between - share) * (groups - 1) / (configs_seen - groups)
        shares[axis] = max(share, 0.0)
    return Variation(
        of=name,
        axes=dict(sorted(shares.items(), key=lambda item: -item[1])),
        interactions=max(between - sum(shares.values()), 0.0),
        seeds=max(1 - between, 0.0) if len(values) > configs_seen else None,
        left_out=dict(Counter(view.grid.status[~known])),
        lost=lost,
        unmeasured=unmeasured,
    )


def _comparable(configs: RankedConfigs) -> tuple[str, np.ndarray]:
    """The name of the result to explain, and each member's value of it after equal training.

    Under halving that is the result at the first cut, as the survivors alone would hide why the
    others were stopped.
    """
    progress, ranking = configs.progress, configs.ranking
    halved = progress.stopped_by_search
    if not halved.any():
        return ranking.column, np.where(progress.finished, configs.value_of_member, np.nan)
    if ranking.column == STEPS_TO_TARGET:
        ranking = replace(ranking, column=ranking.metric)
    cut = progress.step[halved].min()
    values = ranking.sign * ranking.scores(progress, np.full(len(progress), cut))
    return f"{ranking.column} at step {cut:,}", np.where(progress.step >= cut, values, np.nan)


def _bins(values: np.ndarray, configs: int) -> np.ndarray:
    """Bins of about equal count, and one more for the members that lack the axis."""
    bins = min(max(math.isqrt(configs), 2), _MOST_BINS)
    known = np.isfinite(values)
    ranks = np.searchsorted(np.sort(values), values)
    return np.where(known, ranks * bins // max(known.sum(), 1), bins)


def _explained(centred: np.ndarray, codes: np.ndarray) -> float:
    """The sum of squares between the groups, as a share of the total."""
    sums, counts = np.bincount(codes, centred), np.bincount(codes)
    return float((sums**2 / np.maximum(counts, 1)).sum() / (centred**2).sum())
