"""Successive halving (Jamieson and Talwalkar, 2016)."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.table import MemberTable
from gridtrain.search.base import Decision, Outlook, Search, View, steps_until
from gridtrain.search.blank_folds import scores_at
from gridtrain.search.ranking import Ranking

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan


class Halving(Search):
    """At each rung the best `1 / factor` of the configs go on, for `factor` times as long.

    Under `compare` each arm is cut on its own, so that one that starts slowly is not starved.
    """

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        super().check(plan, ranking)
        members, first = plan.members, self.options.halving_first_step
        longest = members.steps.argmax()
        steps, every = int(members.steps[longest]), int(members.eval_every[longest])
        if first is None:
            # On an evaluation where one is near, so that survivors have the full grid's history.
            first = max(1, steps // 10)
            if every <= 2 * first:
                first = max(1, round(first / every)) * every
        elif first >= steps:
            raise InputError(
                f"halving.first_step={first}: the first cut must come before the last step, "
                f"{steps}. Try {max(1, steps // 10)}."
            )
        self._first_rung = Fraction(first, steps)
        return Outlook(rungs=self._rungs(members))

    def decisions(self, view: View) -> Iterator[Decision]:
        table = view().grid.table
        configs, arms = self._configs(table)
        alive, going = np.arange(len(arms)), np.ones(len(table), bool)
        for until in self._rungs(table):
            yield Decision(train=table.row[going], until=until, stop=table.row[~going])
            # As they stood at the rung, even for members that an earlier run took further.
            scores = scores_at(view().grid, self.ranking, steps_until(table.steps, until))
            scores = self.ranking.config_scores(scores, configs)
            alive = alive[np.lexsort((alive, scores[alive], arms[alive]))]
            own = arms[alive]
            places_in_arm = np.arange(len(alive)) - np.searchsorted(own, own)
            alive = alive[places_in_arm * self.options.halving_factor < np.bincount(own)[own]]
            going = np.isin(configs, alive)
        yield Decision(train=table.row[going], stop=table.row[~going])

    def _rungs(self, members: MemberTable) -> tuple[Fraction, ...]:
        """The shares of the steps at which configs are cut, until one is left in each arm."""
        rungs, until, factor = [], self._first_rung, self.options.halving_factor
        alive = np.bincount(self._configs(members)[1]).max(initial=0)
        # Under a sampler a last config halts at each rung too, so that all rounds share them.
        while until < 1 and (alive > 1 or self.options.sampler != "sobol"):
            rungs.append(until)
            until, alive = until * factor, math.ceil(alive / factor)
        return tuple(rungs)

    def _configs(self, table: MemberTable) -> tuple[np.ndarray, np.ndarray]:
        """[members]: each one's config as a number, and [configs]: each one's arm."""
        # Sorted by id, so that ties go by it and the order of the grid decides nothing.
        ids = self.ranking.configs(table).astype(str)
        _, firsts, configs = np.unique(ids, return_index=True, return_inverse=True)
        return configs, self.ranking.arms(table)[firsts]
