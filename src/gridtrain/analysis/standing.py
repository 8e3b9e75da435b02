"""How a run's configs stand. While some are still training, that is at a step that all reached."""

from dataclasses import replace

import numpy as np

from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import Progress, RunView


def standing(view: RunView) -> RankedConfigs:
    """The configs as they are shown, best first. One that got further gains nothing from that."""
    ranking = replace(Ranking.of_view(view), until=shared_step(view.grid))
    return RankedConfigs(view.grid, ranking, view.info["identical_seeds"])


def shared_step(members: Progress) -> int | None:
    """The last evaluation that all pending members have had, of those that have had any."""
    history = members.history
    is_pending = members.marked("") & (history.lengths > 0)
    if not is_pending.any():
        return None
    least = int(history.last_step[is_pending].min())
    have_reached = history.last_step >= least
    own = history.steps[have_reached[history.owners] & (history.steps <= least)]
    steps, counts = np.unique(own, return_counts=True)
    common = steps[counts == have_reached.sum()]
    return int(common[-1]) if len(common) else least
