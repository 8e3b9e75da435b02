"""unsaved.npz: the evaluations that a running command has made since its last checkpoints.

It lets a reader see what results.csv shows. Training never continues from it.
"""

import dataclasses
from pathlib import Path

import numpy as np

from gridtrain.store.files import partial_path
from gridtrain.store.records import Records, read_records, write_records
from gridtrain.store.view import Progress


def _path(run: Path) -> Path:
    return run / "store" / "unsaved.npz"


def write_unsaved(run: Path, members: Progress) -> None:
    """Replaces the file, or with no members removes it."""
    if not len(members):
        _path(run).unlink(missing_ok=True)
        return
    partial, blank = partial_path(run / "store").with_suffix(".npz"), np.zeros(len(members), int)
    table = dataclasses.replace(members.table, settings={})
    write_records(partial, Records(dataclasses.replace(members, table=table), blank, blank), {})
    partial.replace(_path(run))


def with_unsaved(run: Path, saved: Progress) -> Progress:
    """The members, as far as the file has any of them further on."""
    try:
        later = read_records(_path(run))[0].progress
    except (OSError, ValueError):
        return saved
    row_of = {id_: row for row, id_ in enumerate(saved.table.id)}
    rows = np.array([row_of.get(id_, -1) for id_ in later.table.id])
    is_further = (rows >= 0) & (later.step > saved.step[rows])
    later, rows = later.take(is_further), rows[is_further]
    new = later.history.with_metrics(saved.history.metrics).after(saved.step[rows])
    step, diverged = saved.step.copy(), saved.diverged.copy()
    step[rows], diverged[rows] = later.step, later.diverged
    history = saved.history.extended(rows[new.owners], new.steps, new.values)
    return dataclasses.replace(saved, step=step, diverged=diverged, history=history)
