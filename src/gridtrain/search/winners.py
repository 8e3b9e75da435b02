"""Each population's winner, and the line of members whose states it descends from."""

import dataclasses

import numpy as np

from gridtrain.grid.keys import REPLICATES
from gridtrain.search.ranked_configs import RankedConfig
from gridtrain.search.ranking import Ranking
from gridtrain.store.history import History
from gridtrain.store.lineage import Changes, Lineage
from gridtrain.store.view import RunView


def all_changes(view: RunView) -> Changes:
    """Each member's values at step 0, and then every copy that has been trained on from."""
    assert view.lineage
    copies = view.lineage.changes
    copies = copies.take(view.grid.step[copies.member] > copies.step)
    return Changes.join([view.lineage.starts(view.grid.table), copies])


def selection(lineage: Lineage) -> Ranking:
    """What the rounds chose on. It also names the winners, however the run is ranked later."""
    metric = lineage.rules["rank_by"]
    return Ranking(metric, metric, 1 if lineage.rules["rank_direction"] == "min" else -1)


def round_steps(lineage: Lineage) -> int:
    """The steps between two selections."""
    return lineage.rules["pbt.every"]


def perturbed_keys(lineage: Lineage) -> tuple[str, ...]:
    """The settings that a copy changes."""
    return tuple(lineage.rules["pbt.perturb"])


def winner_rows(view: RunView) -> np.ndarray:
    """[populations]: the row of the best of the members that were evaluated last."""
    assert view.lineage
    grid, population = view.grid, view.lineage.population
    scored_at = np.zeros(len(grid))
    np.maximum.at(scored_at, grid.history.owners, grid.history.steps)
    scores = selection(view.lineage).scores(grid)
    order = np.lexsort((grid.table.id.astype(str), scores, -scored_at, grid.diverged, population))
    return order[np.unique(population[order], return_index=True)[1]]


def lines(changes: Changes, rows: np.ndarray) -> np.ndarray:
    """[changes]: the index in `rows` of the member that descends from each, or -1.

    `changes` are `all_changes`, and `rows` has at most one member of each population.
    """
    found = np.full(len(changes), -1)
    heir = np.full(changes.member.max() + 1, -1)  # of the state that each member holds
    heir[rows] = np.arange(len(rows))
    for at in np.split(np.arange(len(changes)), np.flatnonzero(np.diff(changes.step)) + 1)[::-1]:
        found[at] = heir[changes.member[at]]
        at = at[found[at] >= 0]
        heir[changes.member[at]], heir[changes.parent[at]] = -1, found[at]
    return found


def ancestry(view: RunView, row: int) -> Changes:
    """The changes that led to a member's last state, from step 0 on: its schedule."""
    changes = all_changes(view)
    return changes.take(lines(changes, np.array([row])) == 0)


def best_row(view: RunView, setup: RankedConfig) -> int:
    """The row in the whole grid of the best winner of a config of `of_winners(view)`."""
    own = setup.progress
    return int(own.table.row[Ranking.of_view(view).scores(own).argmin()])


def beaten(view: RunView, *, but_winners: bool) -> np.ndarray:
    """[members]: which belong to a population that has ended, and so need no state to copy."""
    assert view.lineage
    population = view.lineage.population
    has_ended = ~np.isin(population, population[~view.grid.finished])
    if but_winners:
        has_ended[winner_rows(view)] = False
    return has_ended


def of_winners(view: RunView) -> RunView:
    """A run of populations as an ordinary run of their winners. Any other run stays as it is.

    A winner has its last values and the history of its line. Those that differ only in seed and
    fold are one config, so its axes are the settings that no copy changes.
    """
    lineage = view.lineage
    if lineage is None:
        return view
    rows, table = winner_rows(view), view.grid.table
    last = lineage.by_key(lineage.values(table, view.grid.step)[rows])
    winners = dataclasses.replace(table.take(rows).with_values(last), config=lineage.setup[rows])
    grid = dataclasses.replace(view.grid.take(rows), table=winners, history=_joined(view, rows))

    def is_fixed(axis: str) -> bool:
        if axis in lineage.keys:  # it tells populations apart only where some have it off
            return bool(np.isnan(last[axis]).any()) and any(
                value is None for value in winners.column(axis).values
            )
        levels = table.column(axis).levels()
        return axis in REPLICATES or bool((levels == levels[rows][lineage.population]).all())

    info = view.info.copy()
    info["intervals"], info["options"] = {}, info["options"] | {"samples": None}
    # Under another ranking, the replayed schedule may not be the best winner's.
    changed = {"rank_by", "rank_at", "rank_direction"} & {*info.get("overrides", ())}
    replays = view.confirming.take(rows[:0]) if changed else view.confirming
    return RunView(tuple(filter(is_fixed, view.axes)), info, grid, replays)


def _joined(view: RunView, rows: np.ndarray) -> History:
    """For each of these members, the evaluations of whichever held its state at the time."""
    changes, history = all_changes(view), view.grid.history
    line, span = lines(changes, rows), view.grid.table.steps.max() + 1
    own = np.flatnonzero(line >= 0)
    own = own[np.argsort(line[own], kind="stable")]
    member, start, line = changes.member[own], changes.step[own], line[own]
    end = np.where(np.append(np.diff(line) != 0, True), span - 1, np.roll(start, -1))
    places = history.owners * span + history.steps  # which ascend
    first, stop = (np.searchsorted(places, member * span + each, "right") for each in (start, end))
    kept = np.concatenate([*map(np.arange, first, stop)])
    lengths = np.bincount(line, stop - first, len(rows)).astype(np.int64)
    return History(history.metrics, lengths, history.steps[kept], history.values[kept])
