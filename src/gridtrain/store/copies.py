"""A copy is a save: the parent's state under the member's id, which its next job starts from.

So a copy is the same under every executor and layout, and needs no program of its own.
"""

import dataclasses

import numpy as np

from gridtrain.grid.table import rows_by
from gridtrain.store.lineage import Changes
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress


def copy_states(saves: Saves, run: Progress, copies: Changes, most_at_once: np.ndarray) -> None:
    """Gives members their parents' states and new values, and adds that to the lineage.

    It is safe to repeat after a kill, as no parent is replaced or trains on before it is done.

    Args:
        saves: The run's saves, which must have a lineage.
        run: Where all the members stand. Each keeps its own history.
        copies: Who takes whose state.
        most_at_once: [groups]: how many states of each group fit in memory together.
    """
    assert saves.lineage
    lineage = saves.lineage.with_changes(Changes.join([saves.lineage.changes, copies]))
    saves.set_lineage(lineage)
    groups = run.table.group[copies.member]
    for rows in rows_by(groups):
        most = most_at_once[groups[rows[0]]]
        for first in range(0, len(rows), most):
            part = copies.take(rows[first : first + most])
            before = run.take(part.member)
            after = dataclasses.replace(
                before,
                table=before.table.with_values(lineage.by_key(part.values)),
                step=part.step,
                diverged=np.zeros(len(part), bool),  # one that had diverged trains again
            )
            parents = run.table.id[part.parent]
            states = saves.states(parents)
            names = [name for name, array in states[0].items() if array.size]
            arrays = {name: np.stack([state[name] for state in states]) for name in names}
            saves.write(after, [saves.program(parent) for parent in parents], arrays)
