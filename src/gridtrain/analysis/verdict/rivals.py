"""Which configs can be compared with the best, and which of those it beats."""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import combined, defining_axes, levels
from gridtrain.analysis.scores import best_possible
from gridtrain.analysis.statistics.intervals import Bounds
from gridtrain.analysis.statistics.ties import tie_test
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


def compare_with_best(view: RunView, configs: RankedConfigs, limits: Bounds) -> Rivals | None:
    """Tests every complete config against the best. `limits` is the metric's `natural_range`.

    Returns None if the best config has only one seed, or lacks a result for one.
    """
    if not configs.complete[0] or configs.seeds[0] < 2:
        return None

    table, ranking = view.grid.table, configs.ranking
    axes = defining_axes(view, ranking.metric)
    definition = combined([levels(configs.column(axis)) for axis in axes], len(configs))
    alike = configs.complete & (definition == definition[0])
    tested = alike & (configs.seeds > 1)

    rows, ranks = tested[configs.rank_of_member], np.flatnonzero(tested)
    test = tie_test(
        configs.score_of_member[rows],
        np.searchsorted(ranks, configs.rank_of_member[rows]),
        ranking.draws(table)[rows],
        ranking.aggregate,
    )
    left = test.contenders(floor=best_possible(limits, ranking.column_sign))
    return Rivals(
        tied=np.setdiff1d(np.flatnonzero(alike)[1:], ranks[~left]),
        beaten=ranks[~left],
        incomparable=np.flatnonzero(configs.complete & ~alike),
        always_behind=int((left & test.always_behind()).sum()),
    )
