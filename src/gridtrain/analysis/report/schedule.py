"""The values that each population's winner trained with, under `search=pbt`."""

from typing import Any

import numpy as np

from gridtrain.analysis.report.packing import packed
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.winners import all_changes, lines
from gridtrain.store.lineage import Changes
from gridtrain.store.view import RunView
from gridtrain.text import describe, printable

_MOST_WINNERS = 200
_MOST_TRIED = 3000


def schedule_data(view: RunView, winners: RankedConfigs) -> dict[str, Any]:
    """The best winners' schedules, and what else the first one's population tried.

    `winners` ranks `of_winners(view)`.
    """
    assert view.lineage
    keys, population = view.lineage.keys, view.lineage.population
    scores = winners.ranking.scores(winners.progress)
    best = np.lexsort((scores, winners.rank_of_member))[:_MOST_WINNERS]
    rows, changes = winners.progress.table.row[best], all_changes(view)
    line = lines(changes, rows)
    tried = np.flatnonzero(population[changes.member] == population[rows[0]])
    replicates = [axis for axis in view.axes if axis in winners.ranking.averaged]

    def columns(own: Changes) -> dict[str, Any]:
        return {"steps": packed(own.step), "values": [packed(row) for row in own.values.T]}

    return {
        "keys": list(map(printable, keys)),
        "tried": columns(changes.take(tried[:: len(tried) // _MOST_TRIED + 1])),
        "winners": [
            {
                "config": int(winners.rank_of_member[member]),
                "name": describe(view.grid.table.settings_of(row), replicates)
                if replicates
                else "",
                "members": view.grid.table.id[changes.member[line == index]].tolist(),
                "end": int(view.grid.step[row]),
                **columns(changes.take(line == index)),
            }
            for index, (member, row) in enumerate(zip(best.tolist(), rows.tolist(), strict=True))
        ],
    }
