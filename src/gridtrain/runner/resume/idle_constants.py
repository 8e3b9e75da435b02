"""Finds members that are stored under another value of a constant which no computation uses.

A log folder or a time stamp is part of a member's id like any setting. Only a comparison of the
traces and the data can show that it changes nothing.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG, path_of
from gridtrain.grid.expansion import varies
from gridtrain.grid.ids import to_hashable
from gridtrain.grid.table import MemberTable
from gridtrain.plan.plan import Plan
from gridtrain.runner.resume import staleness
from gridtrain.runner.resume.fingerprints import Fingerprint, spelled, static_settings
from gridtrain.store.directory import program_ids, read_program
from gridtrain.store.saves import Saves

_UNSET: Any = object()


def with_earlier_ids(table: MemberTable, plan: Plan, saves: Saves) -> tuple[MemberTable, set[str]]:
    """The members under the ids that they are stored with, and the constants that were other."""
    stored = {id_ for records in saves.current() for id_ in records.progress.table.id}
    ids, keys = table.id.copy(), set[str]()

    @functools.cache
    def is_same(program: str, group: int) -> bool:
        members = table.take(table.group == group)
        return staleness.is_same(
            read_program(saves.run, program), plan.groups[group], members, plan
        )

    for earlier in _earlier_constants(saves.run, plan) if stored else ():
        rows = np.array([row for row, id_ in enumerate(ids) if id_ not in stored], int)
        points = (table.arguments_of(row) | earlier for row in rows.tolist())
        with contextlib.suppress(InputError):  # the task may no longer take such a value
            points = ({k: v for k, v in each.items() if v is not _UNSET} for each in points)
            others = plan.identify(points).id if len(rows) else ()
            for row, id_ in zip(rows, others, strict=True):
                if id_ in stored and is_same(saves.program(id_), table.group[row]):
                    ids[row] = id_
                    keys.update(key for key in earlier if not key.startswith("metrics."))
    return dataclasses.replace(table, id=ids), keys


def _earlier_constants(run: Path, plan: Plan) -> Iterator[dict[str, Any]]:
    """For each earlier command, the values that it gave the user's constants, where not today's."""
    group, seen = plan.groups[0], set()
    today = static_settings(group)
    constants = {
        key
        for key in group.spec.settings
        if group.binding.is_users_alone(key) and not varies(plan.members, key)
    }
    for id_ in program_ids(run):
        old: Fingerprint = read_program(run, id_)
        dropped = old["static"].keys() - plan.members.settings.keys() if CONFIG in today else ()
        metrics = {key for key in today.keys() ^ old["static"].keys() if key.startswith("metrics.")}
        keys = {
            *constants,
            *filter(path_of, dropped),
            *(k for k in metrics if not varies(plan.members, k)),
        }
        keys -= {*old["traced"], *old.get("lifted", ()), *old["objects"], *group.spec.mapped}
        earlier = {
            key: to_hashable(old["static"].get(key, _UNSET))
            for key in sorted(keys)
            if _text(old["static"], key) != _text(today, key)
        }
        if earlier and repr(earlier) not in seen:
            seen.add(repr(earlier))
            yield earlier


def _text(settings: dict[str, Any], key: str) -> str | None:
    return spelled(settings[key]) if key in settings else None
