"""The search that a run's keys ask for."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gridtrain.errors import InputError
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings
from gridtrain.grid.keys import RUN_KEYS
from gridtrain.grid.options import Options
from gridtrain.search.base import Decision, FullGrid, Messages, Outlook, Planner, Search, View
from gridtrain.search.confirm import Confirm
from gridtrain.search.halving import Halving
from gridtrain.search.population.replay import Replay
from gridtrain.search.population.resuming import refuse_populations
from gridtrain.search.population.search import Evolution
from gridtrain.search.ranking import Ranking
from gridtrain.search.refit import Refit
from gridtrain.search.regain import RegainBest
from gridtrain.search.roles import check_assigned, check_sampled
from gridtrain.search.sampling.search import Proposing
from gridtrain.search.stopping import refuse_stopping
from gridtrain.store.saves import Saves

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan

_BY_NAME: dict[str, type[Search]] = {"grid": FullGrid, "halving": Halving, "pbt": Evolution}
"""A class for each of the names in `grid.keys.SEARCHES`."""


class ChosenSearch(Search):
    """The search that `search=` names, under any sampler, and then what follows up its result."""

    def __init__(self, options: Options, grid: Grid) -> None:
        super().__init__(options, grid)
        if options.search != "pbt":
            _refuse_population_keys(options)
        self._main = _BY_NAME[options.search](options, grid)
        if options.sampler != "sobol":
            self._main = Proposing(options, grid, each_round=self._main)
        self._later: list[Search] = []

    def plan(self, planner: Planner) -> "Plan":
        return self._main.plan(planner)

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        options, grid = self.options, self.grid
        if plan.has_whole_runs:
            refuse_stopping(options)
        if options.samples and options.compare and options.sampler == "sobol":
            check_sampled(plan.members, options.compare, grid, options.samples)
        ranking.check(plan.members, grid.intervals)
        check_assigned(plan.members, plan.axes, (*ranking.averaged, *ranking.compare))
        outlook = self._main.check(plan, ranking)
        self._copies = outlook.copies
        keeps_winner = options.keep == "best" or (options.keep == "all" and ranking.at_best)
        if keeps_winner and not outlook.copies:
            self._later.append(RegainBest(options, grid, outlook.rungs))
        if options.confirm:
            self._later.append((Replay if outlook.copies else Confirm)(options, grid))
        if options.refit:
            self._later.append(Refit(options, grid))
        for search in self._later:
            search.check(plan, ranking)
        return dataclasses.replace(outlook, unranked=options.confirm)

    def open(self, saves: Saves, console: Messages) -> Sequence[Settings]:
        if not self._copies:
            refuse_populations(saves, self.options)
        return [point for each in (self._main, *self._later) for point in each.open(saves, console)]

    def decisions(self, view: View) -> Iterator[Decision]:
        for search in (self._main, *self._later):
            yield from search.decisions(view)


def _refuse_population_keys(options: Options) -> None:
    for key, value in options.to_keys().items():
        if key.startswith("pbt.") and value and value != RUN_KEYS[key].default:
            raise InputError(f"{key} is for population-based training. Add search=pbt.")
