"""The values that a population's members trained with: as a table, and as Optax schedules."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.table import Column
from gridtrain.search.winners import all_changes, ancestry, lines, winner_rows
from gridtrain.store.lineage import Lineage
from gridtrain.store.view import RunView


def schedule_columns(view: RunView) -> dict[str, np.ndarray | Column]:
    """schedule.csv: a row for each member's start, and for each copy."""
    lineage, ids = _lineage(view), view.grid.table.id
    changes, winners = all_changes(view), winner_rows(view)
    first: dict[str, np.ndarray | Column] = {"member": ids[changes.member], "step": changes.step}
    first["parent"] = Column(ids.tolist(), changes.parent)
    last = {"leads_to": Column(ids[winners].tolist(), lines(changes, winners))}
    values = lineage.by_key(changes.values).items()
    return first | {f"axis.{k}" if k in (*first, *last) else k: v for k, v in values} | last


def optax_schedules(view: RunView, member: str) -> dict[str, Callable[[Any], Any]]:
    """For each setting that copies carry, a function from the steps taken so far to its value."""
    lineage = _lineage(view)
    rows = np.flatnonzero(view.grid.table.id == member)
    if not len(rows):
        raise InputError(f"{member} is in no population. Pass an id from results.members.")
    changes = ancestry(view, rows[0])
    return {
        key: functools.partial(_value_at, changes.step, values)
        for key, values in lineage.by_key(changes.values).items()
        if not np.isnan(values).any()
    }


def _value_at(starts: np.ndarray, values: np.ndarray, count: Any) -> Any:
    import jax.numpy as jnp  # late: a run's tables open without JAX

    return jnp.asarray(values)[jnp.searchsorted(jnp.asarray(starts), count, side="right") - 1]


def _lineage(view: RunView) -> Lineage:
    if view.lineage is None:
        raise InputError(
            "only a run with search=pbt has schedules. Other members keep their values."
        )
    return view.lineage
