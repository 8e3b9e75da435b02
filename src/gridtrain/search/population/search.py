"""Population-based training (Jaderberg et al., 2017), in synchronous rounds."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, digest
from gridtrain.grid.options import Options
from gridtrain.search.base import Decision, Messages, Outlook, Planner, Search, View
from gridtrain.search.population import planning, resuming
from gridtrain.search.population.planning import Population
from gridtrain.search.ranking import Ranking
from gridtrain.search.winners import round_steps
from gridtrain.store.lineage import Changes, read_lineage
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView
from gridtrain.text import count

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan


class Evolution(Search):
    """After each round, a population's worst take the states of its best, and perturb their values.

    A decision follows from the members' ids, the step and the scores there, and from nothing else.
    """

    def __init__(self, options: Options, grid: Grid) -> None:
        super().__init__(options, grid)
        planning.check_keys(options)

    def plan(self, planner: Planner) -> "Plan":
        # A perturbed setting must be an argument, even if every member starts from one value.
        # A population is one program, also while debugging.
        points = self.grid.iter_points(self.options.samples)
        return planner(points, self.options.pbt_perturb, merges=True, perturbs=True)

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        super().check(plan, ranking)
        options = self.options
        stored = read_lineage(Path(options.out)) if options.out and not options.overwrite else None
        self._plan = plan
        self._populations, self._planned = planning.plan_populations(
            plan, self.grid, options, ranking, stored
        )
        return Outlook(copies=True)

    def open(self, saves: Saves, console: Messages) -> Sequence[Settings]:
        saves.lineage = resuming.continued(self._planned, saves, self.options)
        return super().open(saves, console)

    def decisions(self, view: View) -> Iterator[Decision]:
        yield from self._resume(view())
        grid, every, steps = view().grid, round_steps(self._planned), self._planned.steps
        first = int(grid.step[~grid.diverged].min(initial=steps))
        for start in range(first - first % every, steps, every):
            run = view()
            # A member that failed holds up its population, whose next round would be another.
            is_behind = (run.grid.step < start) & ~run.grid.diverged
            ready = [each for each in self._populations if not is_behind[each.rows].any()]
            if not ready:
                return
            copies = self._copies(run, ready, start) if start else None
            if copies:
                yield Decision(copy=copies)
            lineage, stop = self.saves.lineage, min(start + every, steps)
            assert lineage
            yield Decision(
                train=np.concatenate([each.rows for each in ready]),
                until=Fraction(stop, steps),
                values=lineage.by_key(lineage.values(grid.table, stop)),
            )

    def _resume(self, run: RunView) -> Iterator[Decision]:
        """Finds where each population stands, now that any damaged saves have been removed."""
        lineage = run.lineage
        assert lineage
        changes, again = resuming.sound_changes(lineage, run.grid, self.saves)
        if len(again):
            lost = count(len(np.unique(lineage.population[again])), "population")
            self.console.say(
                f"warning: {lost} must start again, as the states of some members are gone."
            )
            yield Decision(restart=again)
        self.saves.lineage = lineage.with_changes(changes)
        self.saves.write_lineage()

    def _copies(self, view: RunView, populations: Sequence[Population], step: int) -> Changes:
        """Who takes whose state after the round that ends at `step`, and with which values."""
        grid, lineage = view.grid, view.lineage
        assert lineage
        # Not `diverged`, which a copy clears: after a kill, this round may be decided again.
        there = grid.history.where(grid.history.steps == step)
        is_lost, scores = there.lengths == 0, self.ranking.sign * there.last(self.ranking.metric)
        scores = np.where(np.isnan(scores), np.inf, scores)
        values, found = lineage.values(grid.table, step), [Changes.none(len(lineage.keys))]
        for each in populations:
            if grid.step[each.rows].max() != step:
                continue  # it has trained on from this round's copies already
            seed = int(digest("".join(grid.table.id[each.rows]))[1:], 16)
            random = np.random.default_rng([seed, step])
            pairs = self._pairs(scores[each.rows], is_lost[each.rows], random)
            members, parents = (each.rows[places] for places in pairs)
            taken = values[parents]
            for key, limits in each.ranges.items():
                at = lineage.keys.index(key)
                taken[:, at] = limits.moved(taken[:, at], self.options.pbt_factor, random)
            is_possible = self._can_change(members, values[parents], taken)
            taken = np.where(is_possible[:, None], taken, values[parents])
            found.append(Changes(members, np.full(len(members), step), parents, taken))
        return Changes.join(found)

    def _can_change(self, rows: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """[rows]: false where new values need another program, as a dropout of exactly 1 would."""
        if not len(rows):
            return np.zeros(0, bool)
        members, by_key = self._plan.members.take(rows), self._planned.by_key
        tables = members.with_values(by_key(old)), members.with_values(by_key(new))
        return self._plan.groups[members.group[0]].can_change(*tables)

    def _pairs(
        self, scores: np.ndarray, is_lost: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members to replace, and a parent for each. Every diverged member is replaced."""
        order, lost = np.lexsort((scores, is_lost)), int(is_lost.sum())
        replaced = max(1, math.floor(self.options.pbt_share * len(order) + 1e-9))
        if lost == len(order):
            return order[:0], order[:0]
        members = order[-max(replaced, lost) :]
        parents = random.choice(order[: min(replaced, len(order) - lost)], len(members))
        gains = is_lost[members] | (scores[parents] < scores[members])
        return members[gains], parents[gains]
