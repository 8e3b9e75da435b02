"""`confirm=N`: the leaders again, on seeds that had no part in choosing them."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.axes import MAX_MEMBERS
from gridtrain.grid.ids import digest, id_text
from gridtrain.grid.table import Column, MemberTable
from gridtrain.search.base import Decision, Outlook, Search, View
from gridtrain.search.ranked_configs import leaders
from gridtrain.search.ranking import Ranking
from gridtrain.search.roles import FRESH_SEEDS, numbered
from gridtrain.text import count

if TYPE_CHECKING:
    from gridtrain.plan.plan import Plan

_MOST_PER_CONFIG = 100_000


class Confirm(Search):
    """Follows another search, and adds members that take no part in its ranking."""

    def check(self, plan: "Plan", ranking: Ranking) -> Outlook:
        """Refuses before training what could not be confirmed after it."""
        self._plan, seeds, members = plan, self.options.confirm, plan.members
        folds = len(members.column("data.fold").values)
        if seeds * folds > _MOST_PER_CONFIG:
            raise InputError(
                f"confirm={seeds}: with {folds} folds that is {seeds * folds:,} members for each "
                f"leader, and the limit is {_MOST_PER_CONFIG:,}. Use fewer seeds."
            )
        axes = (*ranking.compare, *ranking.replicates)
        if axes:
            total = seeds * (int(numbered(members, [*axes, "data.fold"]).max()) + 1)
            if total > MAX_MEMBERS:
                raise InputError(
                    f"confirm={seeds}: for each value of {', '.join(axes)} that makes {total:,} "
                    f"members, and the limit is {MAX_MEMBERS:,}. Use fewer seeds."
                )
        return super().check(plan, ranking)

    def decisions(self, view: View) -> Iterator[Decision]:
        run = view()
        table, chosen = run.grid.table, [config.config for config in leaders(run)]
        rows = np.flatnonzero(np.isin(self.ranking.configs(table).astype(str), chosen))
        members = on_fresh_seeds(table, rows, self.options.confirm)
        self._announce(members)
        yield Decision(add_unranked=self._plan.reseeded(members))

    def _announce(self, members: MemberTable) -> None:
        configs = count(len(set(self.ranking.configs(members))), "config")
        seeds = count(len(members.column("seed").values), "fresh seed")
        self.console.note(f"confirming {configs} on {seeds}")


def on_fresh_seeds(table: MemberTable, rows: np.ndarray, seeds: int) -> MemberTable:
    """The configs and folds of these rows, each with that many seeds that the table lacks."""
    used = set(table.column("seed").values)
    unused = (seed for seed in itertools.count(FRESH_SEEDS.start) if seed not in used)
    fresh = list(itertools.islice(unused, seeds))
    rows = rows[np.argsort(table.group[rows], kind="stable")]
    models = {(table.group[row], table.config[row]): row for row in rows.tolist()}
    members = table.take(np.repeat(np.array([*models.values()], int), seeds))
    codes = np.tile(np.arange(seeds), len(models))
    folds = members.column("data.fold").map(int)
    ids = [
        digest(config + id_text("confirm", [fresh[code], fold, steps]))
        for config, code, fold, steps in zip(
            members.config, codes, folds, members.steps.tolist(), strict=True
        )
    ]
    settings = {**members.settings, "seed": Column(fresh, codes)}
    return dataclasses.replace(members, settings=settings, id=np.array(ids, object))
