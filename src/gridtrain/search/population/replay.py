"""`confirm=N` for populations: the winning schedule from scratch, on fresh seeds."""

import dataclasses
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.ids import digest, extended
from gridtrain.grid.table import MemberTable
from gridtrain.search.base import Decision, Outlook, View
from gridtrain.search.confirm import Confirm, on_fresh_seeds
from gridtrain.search.ranked_configs import leaders
from gridtrain.search.ranking import Ranking
from gridtrain.search.winners import ancestry, best_row, of_winners
from gridtrain.store.lineage import Changes
from gridtrain.store.view import RunView

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan


class Replay(Confirm):
    """For each of the leading setups, replays the schedule of its best winner."""

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        if any(SEED in each.spec.settings.keys() - each.spec.traced for each in plan.groups):
            raise InputError(
                "confirm replays a schedule in the program that found it, and that has the "
                "config's seed built in. Run two seeds or more, and draw from that seed only with "
                "jax.random. Or drop confirm."
            )
        return super().check(plan, ranking)

    def decisions(self, view: View) -> Iterator[Decision]:
        run = view()
        lineage = run.lineage
        assert lineage
        if run.grid.marked("", "failed").any():  # the winners are not known yet
            return
        setups = leaders(of_winners(run))
        schedules = {setup.config: ancestry(run, best_row(run, setup)) for setup in setups}
        if not schedules:
            return
        seeds = self.options.confirm
        members = MemberTable.join([_members(run, *each, seeds) for each in schedules.items()])
        self._announce(members)
        yield Decision(add_unranked=self._plan.reseeded(members), until=Fraction(0))

        replays = view().confirming
        table = replays.table
        # A worker would train these from step 0 with the values of a later leg.
        is_lost = replays.marked("") & (replays.step > 0) & ~self.saves.has_state(table.id)
        yield Decision(restart=table.row[is_lost])
        values = np.full((len(run.grid) + len(table), len(lineage.keys)), np.nan)
        for setup, schedule in schedules.items():
            rows, stops = table.row[table.config == setup], [*schedule.step[1:], lineage.steps]
            for stop, in_force in zip(stops, schedule.values, strict=True):
                values[rows] = in_force
                until = Fraction(int(stop), lineage.steps)
                yield Decision(train=rows, until=until, values=lineage.by_key(values.copy()))


def _members(view: RunView, setup: str, schedule: Changes, seeds: int) -> MemberTable:
    """Members that start as the schedule's first member did, with ids that tell its schedule."""
    table = view.grid.table
    rows = np.flatnonzero(table.config == table.config[schedule.member[0]])
    members = on_fresh_seeds(table, rows, seeds)
    text = digest(repr((schedule.step.tolist(), schedule.values.tolist())))
    ids = extended(members.id, np.array(f"schedule={text};", object))
    return dataclasses.replace(members, id=ids, config=np.full(len(members), setup, object))
