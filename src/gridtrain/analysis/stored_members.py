"""Every member that some folders have, and not only their latest commands', as one run."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridtrain.analysis.axes import config_axes
from gridtrain.errors import InputError
from gridtrain.grid.expansion import varies
from gridtrain.grid.keys import AXIS_LISTS, REFIT, REPLICATES, UNSTORED
from gridtrain.grid.table import ABSENT, Column, MemberTable, factorize
from gridtrain.search import roles
from gridtrain.search.ranked_configs import rank_configs
from gridtrain.store.directory import read_program
from gridtrain.store.info import RunInfo, Size
from gridtrain.store.naming import as_shown
from gridtrain.store.saves import Saves
from gridtrain.store.view import MARKS, Progress, RunView
from gridtrain.text import describe, number

FOLDER = "folder"
_NO_SIZE = Size(parameters=None, examples_per_step=None)


class Stored(NamedTuple):
    """Members of one folder. A member's `group` is an index into `programs`."""

    view: RunView
    programs: Sequence[Mapping[str, Any]]
    """Fingerprints. One is empty for members that have never been saved."""


def listed_members(saves: Saves, view: RunView) -> Stored:
    """The latest command's members."""
    return _with_programs(saves, view, view.grid)


def all_members(saves: Saves, view: RunView) -> Stored:
    """Those too that earlier commands trained, but for confirmations, refits and repeats."""
    listed = {*view.grid.table.id, *view.confirming.table.id}
    parts = [records.progress for records in saves.current()]
    parts = [part.take(np.array([id_ not in listed for id_ in part.table.id])) for part in parts]
    fresh = np.setdiff1d(roles.FRESH_SEEDS, view.info["used_fresh_seeds"])
    parts = [part.take(_is_of_a_grid(part, fresh)) for part in parts if len(part)]
    parts = [part for part in parts if len(part)]
    if not parts:
        return listed_members(saves, view)
    metrics = [*dict.fromkeys([*view.metrics, *(m for p in parts for m in p.history.metrics)])]
    others = Progress.join([_with_metrics(part, metrics) for part in parts])
    # Nothing is going to train these further, so they are stopped, and not pending.
    mark = np.where(others.mark == 0, MARKS.index("grid"), others.mark).astype(np.int8)
    others = dataclasses.replace(others, mark=mark).take(np.argsort(-others.step, kind="stable"))
    shown = "stored_names" in view.info
    if shown:
        others = as_shown(dataclasses.replace(view, grid=others, info=_as_stored(view.info))).grid
    members = Progress.join([_with_metrics(view.grid, metrics), others])
    table = _by_length(members.table)
    _, firsts = np.unique(roles.numbered(table, table.settings), return_index=True)
    members = dataclasses.replace(members, table=table).take(np.sort(firsts))
    return _with_programs(saves, view, members)


def _as_stored(info: RunInfo) -> RunInfo:
    return info | {"options": info["options"] | dict.fromkeys(AXIS_LISTS, ())}


def _is_of_a_grid(members: Progress, fresh_seeds: np.ndarray) -> np.ndarray:
    table = members.table
    is_fresh = np.isin(table.seed, fresh_seeds)
    return ~is_fresh & (table.column(REFIT).codes == ABSENT) & (members.step > 0)


def _with_metrics(members: Progress, metrics: Sequence[str]) -> Progress:
    return dataclasses.replace(members, history=members.history.with_metrics(metrics))


def _by_length(table: MemberTable) -> MemberTable:
    """The table without the settings that decide no score, and with `steps` if that differs."""
    settings = {key: column for key, column in table.settings.items() if key not in UNSTORED}
    epochs = table.column("epochs")
    if (epochs.map(bool, False, bool)).all():
        settings["epochs"] = epochs
    elif np.ptp(table.steps) or "steps" in table.settings:
        lengths, codes = np.unique(table.steps, return_inverse=True)
        settings["steps"] = Column(lengths.tolist(), codes)
    return dataclasses.replace(table, settings=settings)


def _with_programs(saves: Saves, view: RunView, members: Progress) -> Stored:
    of_member = {
        id_: program
        for records in saves.current()
        for id_, program in zip(records.progress.table.id, records.program, strict=True)
    }
    names = [of_member.get(id_) for id_ in members.table.id]
    programs = [read_program(saves.run, name) if name else {} for name in dict.fromkeys(names)]
    table = dataclasses.replace(members.table, group=factorize(names))
    return Stored(
        dataclasses.replace(view, grid=dataclasses.replace(members, table=table)), programs
    )


def in_folder(table: MemberTable, name: str) -> MemberTable:
    """The table with its folder's name as one more setting."""
    settings = {FOLDER: Column([name], np.zeros(len(table), int)), **table.settings}
    return dataclasses.replace(table, settings=settings)


def as_one_run(folders: Mapping[str, Stored]) -> RunView:
    """The members under the first folder's ranking. With several, ids start with their folder."""
    metrics = [*dict.fromkeys(m for each in folders.values() for m in each.view.metrics)]
    parts, programs = [], list[Mapping[str, Any]]()
    for name, (view, own) in folders.items():
        _check_one_measure(name, view, own)
        table = dataclasses.replace(view.grid.table, group=view.grid.table.group + len(programs))
        if len(folders) > 1:
            table = dataclasses.replace(in_folder(table, name), id=f"{name}:" + table.id)
        parts.append(dataclasses.replace(_with_metrics(view.grid, metrics), table=table))
        programs += own
    members = Progress.join(parts)
    table = _by_length(members.table)
    known = [FOLDER, *(axis for each in folders.values() for axis in each.view.axes)]
    keys = dict.fromkeys([*known, *table.settings])
    axes = tuple(key for key in keys if key in table.settings and varies(table, key))
    table = dataclasses.replace(
        table, config=roles.ids(table, {*axes} - {*REPLICATES}), row=np.arange(len(table))
    )
    members = dataclasses.replace(members, table=table)
    info = _joined_info(folders, axes, metrics)
    info["sizes"] = [program.get("size", _NO_SIZE) for program in programs]
    return RunView(axes, info, members, members.take(slice(0)))


def _joined_info(
    folders: Mapping[str, Stored], axes: Sequence[str], metrics: Sequence[str]
) -> RunInfo:
    infos = [each.view.info for each in folders.values()]
    info = infos[0].copy()
    options = {key: [a for a in info["options"][key] if a in axes] for key in AXIS_LISTS}
    info["options"] = info["options"] | options | {"search": "grid"}
    info["finished"] = all(each["finished"] for each in infos)
    info["caveats"] = [*dict.fromkeys(text for each in infos for text in each["caveats"])]
    info["errors"] = [text for each in infos for text in each["errors"]]
    info["intervals"] = {k: v for each in infos for k, v in each["intervals"].items() if k in axes}
    # No one command made these members, so none can be printed to extend them.
    info["command"] = info["left_out"] = None
    info["constant"], info["identical_seeds"] = [], []
    info["incomparable"] = {
        metric: [axis for axis in axes if any(_defines(each, axis, metric) for each in infos)]
        for metric in metrics
    }
    if len(folders) > 1:
        info["folders"] = [*folders]
        for metric in metrics:
            measures = [_measures(each.programs, metric) for each in folders.values()]
            if not all(a <= b or b <= a for a in measures for b in measures):
                info["incomparable"][metric].append(FOLDER)
        functions = {
            p.get("parts", {}).get("function", {}).get("source")
            for each in folders.values()
            for p in each.programs
        }
        if len(functions - {None}) > 1:
            info["caveats"].append(
                "Different functions trained the folders, and their metrics are matched by name."
            )
    return info


def _defines(info: RunInfo, key: str, metric: str) -> bool:
    stored, name = info.get("stored_names", {}).get(key, key), metric.partition("_")[2]
    part = name if name == "loss" else f"metrics.{name}"
    is_known = stored in info["defining_keys"].get(metric, ())
    return (
        is_known or key in info["incomparable"].get(metric, ()) or f"{key}.".startswith(f"{part}.")
    )


def _measures(programs: Collection[Mapping[str, Any]], metric: str) -> set[tuple[str, str]]:
    return {(_data_of(each), _code_of(each, metric)) for each in programs if each}


def _data_of(program: Mapping[str, Any]) -> str:
    data = program["parts"].get("data", {})
    rows = {split: each.get("rows") for split, each in data.get("loaders", {}).items()}
    return repr((data.get("source") or data.get("content"), rows))


def _code_of(program: Mapping[str, Any], metric: str) -> str:
    """The digest of the text of the function that computes a metric."""
    parts, name = program["parts"], metric.partition("_")[2]
    names = ("loss" if name == "loss" else f"metric {name}", "objective", "evaluate function")
    part: Mapping[str, Any] = next((parts[each] for each in names if each in parts), {})
    return repr(part.get("source") or part.get("host", {}).get("code"))


def _check_one_measure(name: str, view: RunView, programs: Sequence[Mapping[str, Any]]) -> None:
    """A command holds only the members that it could use against its code, so others may differ."""
    found: dict[Any, set[str]] = defaultdict(set)
    for program in (programs[group] for group in np.unique(view.grid.table.group).tolist()):
        if program:
            settings = program["static"].items()
            of_data = program.get(
                "data_keys", [k for k, _ in settings if not k.startswith("model")]
            )
            chosen = sorted(
                (k, repr(v)) for k, v in settings if k == "data" or k in of_data or k == "precision"
            )
            found["data", repr(chosen)].add(_data_of(program))
            chosen = sorted(
                (k, repr(v))
                for k, v in settings
                if k.partition(".")[0] in ("loss", "metrics", "data")
            )
            function = program["parts"].get("function", {}).get("source")
            found["code", repr(chosen)].add(_code_of(program, "val_loss") + repr(function))
    for (what, _), digests in found.items():
        if len(digests) > 1:
            raise InputError(
                f"{name} has members from before and after a change to the {what}, and their "
                "scores cannot be compared. Pick those of one side with where."
            )


def better_left_out(saves: Saves, view: RunView) -> str | None:
    """The stored config that beats all of a finished command's, with its score, if there is one."""
    stored = saves.count()
    if view.lineage or stored <= len(view.grid) + len(view.confirming) + bool(view.refit):
        return None
    view = as_shown(view)
    try:
        whole = as_one_run({os.fspath(saves.run): all_members(saves, view)})
    except InputError:
        return None
    configs = rank_configs(whole)
    best, ranking = configs[0], configs.ranking
    is_listed = np.isin(best.progress.table.id, view.grid.table.id).any()
    if is_listed or whole.info["incomparable"].get(ranking.metric) or not best.complete:
        return None
    column = ranking.column
    return f"{describe(best.settings, config_axes(whole))}, with {column} {number(best.score)}"
