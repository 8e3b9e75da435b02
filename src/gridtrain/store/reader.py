"""grid.json, which lists the members of the latest command, and the view of a stored run."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.keys import REFIT
from gridtrain.grid.table import ABSENT, MemberTable, columns_of
from gridtrain.store.directory import read_raw_info
from gridtrain.store.files import read_json, replace_file
from gridtrain.store.info import RunInfo, read_info
from gridtrain.store.lineage import Lineage, lineage_path, read_lineage
from gridtrain.store.naming import as_shown
from gridtrain.store.records import json_with_settings
from gridtrain.store.saves import Saves
from gridtrain.store.unsaved import with_unsaved
from gridtrain.store.view import MARKS, Progress, RunView


def write_members(
    run: Path, axes: Sequence[str], progress: Progress, size: int, is_cut: np.ndarray
) -> None:
    """Lists a run's members. The first `size` are its grid, and the rest are not ranked.

    Those that `is_cut` marks are to be shown as they stand here, though they are stored further on.
    """
    table, marked = progress.table, np.flatnonzero(progress.mark)
    stored = {
        "axes": axes,
        "keys": [*table.settings],
        "metrics": progress.history.metrics,
        "members": size,
        "marks": dict(
            zip(table.id[marked], np.array(MARKS, object)[progress.mark[marked]], strict=True)
        ),
        "cuts": dict(zip(table.id[is_cut], progress.step[is_cut].tolist(), strict=True)),
        **{name: getattr(table, name).tolist() for name in ("id", "config", "steps", "group")},
    }
    with replace_file(run / "store" / "grid.json") as file:
        file.write(json_with_settings(stored, table) + "\n")


def view_of(
    axes: Sequence[str],
    info: RunInfo,
    progress: Progress,
    size: int,
    lineage: Lineage | None = None,
) -> RunView:
    """The view of a run whose first `size` members are its grid."""
    grid = progress if size == len(progress) else progress.take(slice(size))
    others = progress.take(slice(size, None))
    is_refit = others.table.column(REFIT).codes != ABSENT
    if not is_refit.any():
        return RunView(tuple(axes), info, grid, others, lineage)
    return RunView(tuple(axes), info, grid, others.take(~is_refit), lineage, others.take(is_refit))


def read_members(run: Path) -> tuple[MemberTable, dict[str, Any]]:
    """The members of the latest command, and the rest of grid.json."""
    try:
        stored = read_json(run / "store" / "grid.json")
        settings = columns_of(**stored.pop("settings"))
        settings = {key: settings[key] for key in stored.get("keys", settings) if key in settings}
        table = MemberTable.of(settings, stored["id"], stored["config"], np.array(stored["steps"]))
        table = dataclasses.replace(table, group=np.array(stored.get("group", table.group)))
    except (OSError, ValueError, KeyError):
        raise InputError(
            f"{run} has no readable list of members. Run its command again to write one."
        ) from None
    return table, stored


def read_run(path: str | os.PathLike[str]) -> RunView:
    """A stored run, finished or not. It needs no lock, runs no code and starts no JAX."""
    run = Path(path).expanduser()
    read_raw_info(run)  # refuses a folder that is no run, or one of a later format
    table, stored = read_members(run)
    saves = Saves(run)
    info = read_info(run)  # only now, as it is whole once there is a grid.json
    if info is None:
        raise InputError(f"{run / 'run.json'} is incomplete. Run the sweep's command again.")
    info["out"] = os.fspath(path)
    if saves.damaged:
        names = ", ".join(map(str, saves.damaged))
        warnings.warn(
            f"damaged checkpoints are left out: {names}. Run the sweep again.", stacklevel=2
        )
    marks = np.array([MARKS.index(stored["marks"].get(id_, "")) for id_ in table.id], np.int8)
    progress = dataclasses.replace(saves.progress(table, tuple(stored["metrics"])), mark=marks)
    if info["live"]:
        progress = with_unsaved(run, progress)
    cuts = stored.get("cuts")
    if cuts:
        ends = zip(table.id, progress.step.tolist(), strict=True)
        progress = progress.until(np.array([cuts.get(id_, step) for id_, step in ends]))
    size, lineage = stored["members"], None
    if info["has_lineage"]:
        lineage = read_lineage(run)  # after the saves, as it is written before them
        if lineage is None:
            raise InputError(f"{lineage_path(run)} is missing, so the members' values are unknown.")
        lineage = lineage.of(table.id[:size])
    return as_shown(view_of(stored["axes"], info, progress, size, lineage))
