"""Which configs can be compared with the best, and which of those it beats."""

from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import combined, defining_axes, levels
from gridtrain.analysis.scores import best_possible
from gridtrain.analysis.statistics.intervals import Bounds
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.ties import always_behind, contenders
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
    """How many of the tied lost to the best on every unit."""


def compare_with_best(
    view: RunView, configs: RankedConfigs, samples: Samples, limits: Bounds
) -> Rivals | None:
    """Tests every complete config against the best. `limits` is the metric's `natural_range`.

    Returns None if the best config lacks a result or has one unit, or no config has any noise.
    """
    ranking = configs.ranking
    axes = defining_axes(view, ranking.metric)
    definition = combined([levels(configs.column(axis)) for axis in axes], len(configs))
    alike = configs.complete & (definition == definition[0])
    if not alike[0] or samples.counts[0] < 2 or samples.copies[alike].all():
        return None

    ranks, samples = np.flatnonzero(alike), samples.take(alike)
    left = contenders(samples, floor=best_possible(limits, ranking.column_sign))
    has_noise = (samples.counts > 1) & ~(samples.copies & samples.copies[0])
    return Rivals(
        tied=ranks[left][1:],
        beaten=ranks[~left],
        incomparable=np.flatnonzero(configs.complete & ~alike),
        always_behind=int((left & has_noise & always_behind(samples)).sum()),
    )
