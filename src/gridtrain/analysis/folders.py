"""Reads one folder or several, as `gt.open`, `gridtrain show` and `gridtrain report` ask."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gridtrain.analysis import stored_members
from gridtrain.analysis.reranking import reranked
from gridtrain.analysis.stored_members import FOLDER
from gridtrain.analysis.where import Where, picked
from gridtrain.errors import InputError
from gridtrain.grid import rules
from gridtrain.store.reader import read_run
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView


def read_folders(
    paths: Sequence[str | os.PathLike[str]],
    members: str,
    where: Where | None,
    keys: Mapping[str, Any],
    caller: str,
) -> tuple[RunView, dict[str, RunView]]:
    """The run to show under these ranking keys, and by name each folder's part of it."""
    members = rules.one_of("latest", "all")("members", members)
    views = {os.fspath(path): read_run(path) for path in paths}
    places = {Path(name).expanduser().resolve() for name in views}
    if len(places) < len(paths) or not paths:
        raise InputError(f"{caller} needs one run folder or more, each named once.")
    if len(views) == 1 and members == "latest" and where is None:
        return reranked(next(iter(views.values())), keys, caller), views
    read = stored_members.all_members if members == "all" else stored_members.listed_members
    parts = {}
    for name, view in views.items():
        if view.lineage:
            raise InputError(f"{name} has populations, which can only be read whole, and alone.")
        if len(views) > 1 and FOLDER in view.grid.table.settings:
            raise InputError(f"{name} has a setting named {FOLDER}. Open it alone.")
        parts[name] = read(Saves(Path(name).expanduser()), view)
    if where is not None:
        parts = _filtered(parts, where)
    whole = stored_members.as_one_run(parts)
    return reranked(whole, keys, caller), {name: part.view for name, part in parts.items()}


def _filtered(
    parts: Mapping[str, stored_members.Stored], where: Where
) -> dict[str, stored_members.Stored]:
    keys = {FOLDER}.union(*(part.view.grid.table.settings for part in parts.values()))
    kept = {}
    for name, (view, programs) in parts.items():
        passes = picked(stored_members.in_folder(view.grid.table, name), where, keys)
        if passes.any():
            view = dataclasses.replace(view, grid=view.grid.take(passes))
            kept[name] = stored_members.Stored(view, programs)
    if not kept:
        raise InputError(f"where={where}: no member passes. Loosen it, or add members=all.")
    return kept
