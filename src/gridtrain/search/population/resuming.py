"""What a command may take over from the populations that its folder holds."""

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable, rows_by
from gridtrain.search.winners import round_steps
from gridtrain.store.files import writing
from gridtrain.store.lineage import Changes, Lineage, lineage_path, read_lineage
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.text import spell

_FIX = "a new out=, or add overwrite=true."


def refuse_populations(saves: Saves, options: Options) -> None:
    """For any other search. A lineage of which nothing was saved is deleted."""
    run = saves.run
    if not lineage_path(run).exists():
        return
    if saves.count():
        raise InputError(
            f"{options.out or run} holds populations, whose members no longer have the values that "
            f"they started from. Add search=pbt to continue them, or choose {_FIX}"
        )
    with writing(run):
        lineage_path(run).unlink()
        (run / "schedule.csv").unlink(missing_ok=True)


def continued(planned: Lineage, saves: Saves, options: Options) -> Lineage:
    """The planned lineage with the folder's copies, if this command continues what that holds."""
    if not saves.count():
        return planned
    stored, shown = read_lineage(saves.run), str(options.out or saves.run)
    if stored is None:
        raise InputError(
            f"search=pbt: {shown} holds members of another search, or has lost its lineage.json, "
            f"and a population would change them. Choose {_FIX}"
        )
    _check_continues(stored, planned, shown)
    return planned.with_changes(stored.changes_among(planned.id))


def _check_continues(stored: Lineage, planned: Lineage, shown: str) -> None:
    """A command may add steps and whole populations. Any other change would alter the past."""
    for key, value in planned.rules.items():
        before = stored.rules.get(key)
        if before != value:
            raise InputError(
                f"{key}={spell(value)}: the populations in {shown} were trained with "
                f"{key}={spell(before)}. Set that, or choose {_FIX}"
            )
    if planned.steps < stored.steps:
        raise InputError(
            f"steps={planned.steps}: the populations in {shown} were given {stored.steps} steps, "
            f"and cannot go back. Set that or more, or choose {_FIX}"
        )
    if stored.keys != planned.keys or not _populations(stored) <= _populations(planned):
        raise InputError(
            f"search=pbt: {shown} holds a population that this grid lacks, or has with other "
            "members. A run can gain seeds, values of a static axis and, unless its schedule "
            f"depends on them, steps. For anything else choose {_FIX}"
        )


def _populations(lineage: Lineage) -> set[frozenset[str]]:
    return {frozenset(lineage.id[rows]) for rows in rows_by(lineage.population)}


def sound_changes(lineage: Lineage, stored: Progress, saves: Saves) -> tuple[Changes, np.ndarray]:
    """The changes that training has gone on from, and the rows that must start again.

    Those rows are the populations that lost a checkpoint. A member cannot catch up on its own, as
    the states that it would have to copy are gone.
    """
    table, population, step = stored.table, lineage.population, stored.step
    furthest, every = np.zeros(population.max() + 1, np.int64), round_steps(lineage)
    np.maximum.at(furthest, population, step)
    furthest = furthest[population]
    changes = lineage.changes.take(lineage.changes.step < furthest[lineage.changes.member])
    start = np.maximum(furthest - 1, 0) // every * every
    has_work = ~stored.diverged & (step < table.steps)
    is_lost = (step < start) | (has_work & (step > 0) & ~saves.has_state(table.id))
    waiting = changes.take(changes.step == step[changes.member])
    waiting = waiting.take(waiting.step == start[waiting.member])
    is_lost[waiting.member] |= stored.diverged[waiting.member]
    is_lost[waiting.member] |= ~_are_saved_with(waiting, lineage, table, saves)
    again = np.isin(population, np.intersect1d(population[is_lost], population[has_work]))
    return changes.take(~again[changes.member]), np.flatnonzero(again & (step > 0))


def _are_saved_with(
    changes: Changes, lineage: Lineage, table: MemberTable, saves: Saves
) -> np.ndarray:
    """[changes]: whether the member's latest save is of the copy, and not from before it."""
    saved = map(saves.settings, table.id[changes.member])
    values = np.array([[each.get(key) for key in lineage.keys] for each in saved], float)
    is_same = values.reshape(changes.values.shape) == changes.values
    return (is_same | np.isnan(changes.values)).all(axis=1)
