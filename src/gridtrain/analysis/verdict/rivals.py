"""Which configs can be compared with the best, and which of those it beats."""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import combined, config_axes, levels
from gridtrain.analysis.verdict.interval import Bounds
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import RunView


@dataclass(frozen=True)
class Rivals:
    """The other complete configs. Each array holds ranks, from 0."""

    tied: np.ndarray
    beaten: np.ndarray
    incomparable: np.ndarray
    """Those whose metric is defined otherwise than the best's."""
    always_behind: int
    """How many of the tied lost to the best on every seed."""


def defining_axes(view: RunView, metric: str) -> list[str]:
    """The axes that vary in this run and change how a metric is computed."""
    taken = (view.info["incomparable"]).get(metric, ())
    axes = [axis for axis in config_axes(view) if axis in taken]
    return [axis for axis in axes if np.ptp(levels(view.grid.table.column(axis)))]


def compare_with_best(view: RunView, configs: RankedConfigs, limits: Bounds) -> Rivals | None:
    """None if the best config has only one seed, or lacks a result for one."""
    if not configs.complete[0] or configs.seeds[0] < 2:
        return None
    from gridtrain.analysis.verdict.ties import comparison_of  # late, as it imports SciPy

    table, ranking = view.grid.table, configs.ranking
    axes = defining_axes(view, ranking.metric)
    definition = combined([levels(configs.column(axis)) for axis in axes], len(configs))
    alike = configs.complete & (definition == definition[0])
    tested = alike & (configs.seeds > 1)

    rows, ranks = tested[configs.rank_of_member], np.flatnonzero(tested)
    comparison = comparison_of(
        configs.score_of_member[rows],
        np.searchsorted(ranks, configs.rank_of_member[rows]),
        ranking.draws(table)[rows],
        ranking.aggregate,
    )
    left = comparison.contenders(floor=limits[0] if ranking.column_sign == 1 else -limits[1])
    return Rivals(
        tied=np.setdiff1d(np.flatnonzero(alike)[1:], ranks[~left]),
        beaten=ranks[~left],
        incomparable=np.flatnonzero(configs.complete & ~alike),
        always_behind=int((left & comparison.always_behind()).sum()),
    )
