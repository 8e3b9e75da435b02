"""Keeps old results from passing as new after the data or the user's code has changed."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.ids import to_hashable, to_json
from gridtrain.grid.table import MemberTable, alike_in
from gridtrain.plan.group import Group, is_number, spanning
from gridtrain.plan.plan import Bind, Plan
from gridtrain.runner.resume.changes import changed_encoding, changed_parts
from gridtrain.runner.resume.fingerprints import (
    Fingerprint,
    parts_of,
    spelled,
    static_settings,
    variant_name,
    versions,
)
from gridtrain.store.directory import read_program
from gridtrain.task.blame import blaming
from gridtrain.task.sharing.variants import Variants


class Checked(NamedTuple):
    """What follows from stored programs that match."""

    notices: list[str]
    renewed: dict[str, Fingerprint]
    """By id, the fingerprints to store again."""


def check(run: Path, shown: str, programs: Collection[str], plan: Plan, first: int = 0) -> Checked:
    """Refuses the run if any stored program was built from other data or code. Writes nothing.

    It looks at the plan's groups from the `first` on.
    """
    statics = [(group, _spelled_items(static_settings(group))) for group in plan.groups[first:]]
    notices, renewed = set(), {}
    for id_ in sorted(programs):
        old = read_program(run, id_)
        free, old_static = {*old["traced"], *old.get("lifted", ())}, _spelled_items(old["static"])
        related = [
            group
            for group, static in sorted(statics, key=lambda each: len(each[1] ^ old_static))
            if {key for key, _ in static ^ old_static} <= {*free, *group.spec.mapped}
        ]
        if not related:
            continue
        members = plan.members.take(np.isin(plan.members.group, [g.spec.key for g in related]))
        today = _Today(old, related[0], members, plan.bind)
        changes = today.changes()
        if changes:
            raise InputError(
                f"{shown} was trained {' and '.join(changes)}. Choose a new out=, or add "
                "overwrite=true."
            )
        new = today.renewed()
        if new != old:
            renewed[id_] = new
        if old["versions"] != versions():
            before = ", ".join(
                f"{k} {v}" for k, v in old["versions"].items() if versions().get(k) != v
            )
            notices.add(
                f"{shown} has members trained with {before}. Their data, shapes and source "
                "text match, so they are kept."
            )
    return Checked(sorted(notices), renewed)


class _Today:
    """A stored program, traced from today's code in the way that it was traced then.

    A setting that is a tracer now may have been a constant, or the other way round.
    """

    def __init__(self, old: Fingerprint, group: Group, members: MemberTable, bind: Bind) -> None:
        self._old, self._known, self._group = old, old.get("checked", old), group
        self._encoder = group.info.manifest.get("encoder")
        self._variants: dict[str, str] = {}
        self._took_wrong_tracers = False
        try:
            with blaming("the task"):
                then = self._as_it_was(bind)
                self._parts = parts_of(then, np.unique(members.seed).tolist())
                self._trace_variants(then, members)
                self._check_tracers(then, members)
        except InputError:
            self._parts = {"code": {"content": "cannot be built as it was"}}

    def _as_it_was(self, bind: Bind) -> Group:
        old, spec = self._old, self._group.spec
        traced, lifted = tuple(sorted(old["traced"])), tuple(old.get("lifted", ()))
        is_alike = _spelled_items(static_settings(self._group)) == _spelled_items(old["static"])
        if is_alike and traced == spec.traced and {*lifted} <= {*self._group.variants.keys}:
            return self._group
        # A setting that was not stored was at its default, which the binding fills in.
        free = {*traced, *lifted, *spec.mapped}
        stored = {
            k: to_hashable(v) for k, v in (old["static"] | old["traced"]).items() if k in free
        }
        settings = {key: value for key, value in spec.settings.items() if key not in free} | stored
        defaults = self._group.binding.defaults
        settings = {key: defaults[key] for key in lifted if key in defaults} | settings
        binding = bind(settings)
        settings = binding.filled | settings
        spec = dataclasses.replace(spec, settings=settings, traced=traced, witnesses=())
        return Group.of(spec, Variants(binding, settings, traced, lifted))

    def _trace_variants(self, then: Group, members: MemberTable) -> None:
        """The stored variants that this run has members of."""
        keys, stored = self._old.get("lifted", ()), self._old.get("variants", {})
        defaults = {key: value for key, value in then.binding.defaults.items() if key in keys}
        for rows in alike_in(members, keys) if stored else ():
            own = defaults | members.arguments_of(rows[0])
            if variant_name(own, keys) in stored:
                values = then.spec.settings | {key: own[key] for key in keys}
                self._variants[variant_name(own, keys)] = then.variants.digest(values)

    def _check_tracers(self, then: Group, members: MemberTable) -> None:
        """The plan has not checked a tracer that it does not use."""
        spec = then.spec
        if not {*spec.traced} <= {*self._group.spec.traced}:
            first = {key: spec.settings[key] for key in spec.traced}
            keys = [key for key in spec.traced if all(map(is_number, members.column(key).values))]
            keys = [key for key in keys if members.column(key).values]
            probes = [first | each for each in ({}, *spanning(members, keys))]
            self._took_wrong_tracers = not then.variants.takes_tracers(spec.settings, probes)

    def changes(self) -> list[str]:
        """Each as the end of the sentence "The folder was trained ..."."""
        known, is_strict = self._known, self._known["versions"] == versions()
        found = [
            *_changed_defaults(self._old, self._group),
            *changed_parts(known["parts"], self._parts, is_strict),
        ]
        found = found or [*changed_encoding(self._old["manifest"].get("encoder"), self._encoder)]
        before = known.get("variants", {}) if is_strict else {}
        edited = [name for name, now in self._variants.items() if before.get(name, now) != now]
        if edited and not found:
            return [f"with other code for {edited[0].replace(';', ' ').strip()}"]
        if self._took_wrong_tracers and not found:
            keys = ", ".join(sorted(self._old["traced"].keys() - {*self._group.spec.traced}))
            return [f"with a tracer for {keys}, which the code does not treat as it does a number"]
        return found

    def renewed(self) -> Fingerprint:
        """The fingerprint with today's traces, so that the next check is strict, and spellings."""
        new, known = dict(self._old), self._known
        if known["versions"] != versions():
            kept = {name: part for name, part in known["parts"].items() if "trace" not in part}
            new["checked"] = {"versions": versions(), "parts": kept | self._parts}
            new["checked"] |= {"variants": self._variants} if self._variants else {}
        if self._encoder:  # the same values may now have another separator, or other columns
            new["manifest"] = self._old["manifest"] | {"encoder": self._encoder}
        return new


def _spelled_items(settings: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(key, spelled(value)) for key, value in settings.items()}


def _changed_defaults(old: Fingerprint, group: Group) -> Iterator[str]:
    for key, value in old["defaults"].items():
        now = group.binding.defaults.get(key, value)
        if key in group.binding.routed and spelled(now) != spelled(value):
            yield f"when the default of {key} was {value} (it is now {to_json(now)})"
