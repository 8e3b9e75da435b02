"""`keep=best`: trains the best config again if an earlier command did not keep its weights."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from gridtrain.grid.grid import Grid
from gridtrain.grid.options import Options
from gridtrain.search.base import Decision, Search, View
from gridtrain.search.ranked_configs import rank_configs


class RegainBest(Search):
    """Follows another search. The members that it trains halt at that search's `rungs` again."""

    def __init__(self, options: Options, grid: Grid, rungs: Sequence[Fraction]) -> None:
        super().__init__(options, grid)
        self._rungs = rungs

    def decisions(self, view: View) -> Iterator[Decision]:
        """A stored score may be stale, so a leader that is trained again may lose its place."""
        untried = np.ones(len(view().grid), bool)
        while True:
            configs = rank_configs(view())
            grid = configs.progress
            bests = configs.arm_bests[(configs.done & configs.has_result)[configs.arm_bests]]
            is_wanted = np.isin(configs.rank_of_member, bests) & ~grid.diverged & (grid.step > 0)
            rows = np.flatnonzero(is_wanted & untried)
            rows = rows[~self.saves.has_state(grid.table.id[rows])]
            if not len(rows):
                return
            untried[rows] = False
            whose = "a compared value's" if self.ranking.compare else "the"
            self.console.say(
                f"note: {whose} best config's weights were not kept, so it is trained again."
            )
            yield Decision(restart=rows)
            for until in (*self._rungs, Fraction(1)):
                yield Decision(train=rows, until=until)
