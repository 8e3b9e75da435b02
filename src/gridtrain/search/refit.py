"""`refit=true`: the best config once more, on the training and the validation rows together."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.ids import extended, length_texts
from gridtrain.grid.keys import REFIT
from gridtrain.grid.table import MemberTable
from gridtrain.search.base import Decision, Outlook, Search, View
from gridtrain.search.ranked_configs import RankedConfig, rank_configs
from gridtrain.search.ranking import Ranking
from gridtrain.text import count

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan


class Refit(Search):
    """Follows another search, and adds one member that takes no part in its ranking."""

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        self._plan = plan
        problem = next(self._problems(ranking), None)
        if problem:
            raise InputError(f"refit=true trains the best config again, and {problem}.")
        return super().check(plan, ranking)

    def _problems(self, ranking: Ranking) -> Iterator[str]:
        if self.options.search == "pbt":
            yield "a population's best is a schedule. Drop refit"
        if self.options.keep == "none":
            yield "keep=none would delete it. Use keep=best"
        if ranking.replicates:
            yield f"that has several values of {ranking.replicates[0]}. Choose one, or drop refit"
        for group in self._plan.groups:
            data = group.binding.load_data and group.binding.data(group.spec.settings)
            if not data or "val" not in data.names:
                yield "there are no validation rows to add. Load the best member instead"
            elif not data.has_arrays("train", "val"):
                yield "it can only join train and val if they are arrays. Drop refit"
            elif data.dataset.official_test:
                name = data.dataset.official_test
                yield f"it would train on {name}. Add data.folds=5, which keeps that apart"

    def decisions(self, view: View) -> Iterator[Decision]:
        run = view()
        best = rank_configs(run)[0]
        if run.grid.marked("", "failed").any() or best.status != "done" or not best.has_result:
            self.console.say("note: there is no refit, as the best config is not known.")
            return
        member = self._member(best)
        steps = count(int(member.steps[0]), "step")
        self.console.note(f"refitting the best config for {steps}, with the validation rows")
        yield Decision(add_unranked=member)

    def _member(self, best: RankedConfig) -> MemberTable:
        """It has the best config's schedule, and ends where that config's members were ranked."""
        own = best.progress.take(~best.progress.diverged)
        ranked_at = self.ranking.best_steps(own) if self.ranking.at_best else own.step
        share = float(np.median(ranked_at / own.table.steps))
        # Under folds that grow with time, only the last has all the rows.
        folds = own.table.column("data.fold").map(int, 0, int)
        settings = own.table.arguments_of(int(folds.argmax()))
        member = self._plan.prepare([settings | {REFIT: True}])
        # With `epochs`, the added rows have made its steps more than the others'.
        steps = np.maximum(1, np.rint(share * member.steps)).astype(np.int64)
        ids = extended(member.id, length_texts(steps))
        return dataclasses.replace(member, id=ids, steps=steps, eval_every=steps)
