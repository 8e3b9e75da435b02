"""Trains the best config again if an earlier command did not keep the weights that now count."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings
from gridtrain.grid.options import Options
from gridtrain.search.base import Decision, Messages, Search, View
from gridtrain.search.ranked_configs import rank_configs
from gridtrain.search.ranking import Ranking
from gridtrain.store.checkpoint import BEST_STEP
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress


class RegainBest(Search):
    """Follows another search. The members that it trains halt at that search's `rungs` again."""

    def __init__(self, options: Options, grid: Grid, rungs: Sequence[Fraction]) -> None:
        super().__init__(options, grid)
        self._rungs = rungs

    def open(self, saves: Saves, console: Messages) -> Sequence[Settings]:
        self._is_used = bool(saves.count())
        return super().open(saves, console)

    def decisions(self, view: View) -> Iterator[Decision]:
        """A stored score may be stale, so a leader that is trained again may lose its place."""
        untried = np.ones(len(view().grid), bool)
        while True:
            configs = rank_configs(view())
            grid = configs.progress
            bests = configs.arm_bests[(configs.done & configs.has_result)[configs.arm_bests]]
            is_wanted = np.isin(configs.rank_of_member, bests) & ~grid.diverged & (grid.step > 0)
            rows = np.flatnonzero(is_wanted & untried)
            rows = rows[self._lacks_weights(grid.take(rows), configs.ranking)]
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

    def _lacks_weights(self, members: Progress, ranking: Ranking) -> np.ndarray:
        """[members]: which lack weights that this command would have kept in a fresh folder."""
        has_state = self.saves.has_state(members.table.id)
        lacks = ~has_state & (self.options.keep == "best")
        if ranking.reports_best and self._is_used:
            steps = ranking.best_steps(members)
            rows = np.flatnonzero(has_state & (steps < members.step))
            states = self.saves.states(members.table.id[rows])
            lacks[rows] = steps[rows] != [state.get(BEST_STEP, -1) for state in states]
        return lacks
