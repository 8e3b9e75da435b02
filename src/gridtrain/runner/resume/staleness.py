"""Keeps old results from passing as new after the data or the user's code has changed."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.ids import to_hashable, to_json
from gridtrain.grid.table import MemberTable, alike_in
from gridtrain.plan.group import Group, is_number, spanning
from gridtrain.plan.plan import Bind, Plan
from gridtrain.runner.resume.changes import (
    RESHAPED,
    Finding,
    Kind,
    changed_encoding,
    compare_parts,
    has_other_metrics,
)
from gridtrain.runner.resume.digests import is_built_in, without_traces
from gridtrain.runner.resume.fingerprints import (
    Fingerprint,
    parts_of,
    spelled,
    static_settings,
    variant_name,
    versions,
)
from gridtrain.store.directory import read_program
from gridtrain.store.migrate import mistake
from gridtrain.task.blame import blaming
from gridtrain.task.sharing.variants import Variants


class Checked(NamedTuple):
    """What follows from stored programs that match."""

    notices: list[str]
    renewed: dict[str, Fingerprint]
    """By id, the fingerprints to store again."""


class Trust(NamedTuple):
    """What is taken to be the same where a comparison cannot show it."""

    unchanged: bool
    """The user's word for everything."""
    resumed: Collection[str]
    """The programs of the interrupted command that this one repeats."""


def check(
    run: Path, shown: str, programs: Collection[str], plan: Plan, first: int, trust: Trust
) -> Checked:
    """Refuses the run unless each stored program has today's data and code. Writes nothing.

    It looks at the plan's groups from the `first` on.
    """
    statics = [(group, _spelled_items(static_settings(group))) for group in plan.groups[first:]]
    notices, renewed, doubts = set(), {}, []
    for id_ in sorted(programs):
        old = read_program(run, id_)
        free, old_static = {*old["traced"], *old.get("lifted", ())}, _spelled_items(old["static"])
        related = [
            group
            for group, static in sorted(statics, key=lambda each: len(each[1] ^ old_static))
            if _differing(static, old_static) <= {*free, *group.spec.mapped}
        ]
        if not related:
            continue
        members = plan.members.take(np.isin(plan.members.group, [g.spec.key for g in related]))
        today = _Today(old, related[0], members, plan.bind)
        findings = today.findings()
        changes = [text for kind, text in findings if kind is Kind.CHANGE]
        if changes:
            raise InputError(
                f"{shown} was trained {' and '.join(changes)}. Choose a new out=, or add "
                "overwrite=true."
            )
        for kind, text in () if trust.unchanged else findings:
            if kind is Kind.GAP and id_ in trust.resumed:
                notices.add(f"{text}. The interrupted command resumes, so it must be as it was.")
                break
            else:
                doubts.append(text)
        is_settled = trust.unchanged if findings else bool(_other_versions(old.get("checked", old)))
        new = today.renewed(with_digests=is_settled)
        if new != old:
            renewed[id_] = new
        if _other_versions(old):
            notices.add(f"{shown} has members trained with {_other_versions(old)}. They are kept.")
    if doubts:
        raise InputError(
            f"{shown} has members that cannot be shown to come from today's data and code: "
            f"{doubts[0]}. If neither has changed, add unchanged=true. Otherwise choose a new "
            "out=, or add overwrite=true."
        )
    return Checked(sorted(notices), renewed)


def _differing(one: set[tuple[str, str]], other: set[tuple[str, str]]) -> set[str]:
    """The keys whose values differ, but for metrics that only one of the two has."""
    both = dict(one).keys() & dict(other).keys()
    return {key for key, _ in one ^ other if key in both or not key.startswith("metrics.")}


def is_same(old: Fingerprint, group: Group, members: MemberTable, plan: Plan) -> bool:
    """Whether a group is shown to compute what a stored program did, whatever its constants."""
    return not _Today(old, group, members, plan.bind).findings()


def _other_versions(stored: Fingerprint) -> str:
    """The versions that it was traced under, where they are not today's."""
    return ", ".join(f"{k} {v}" for k, v in stored["versions"].items() if versions().get(k) != v)


class _Today:
    """A stored program, traced from today's code in the way that it was traced then.

    A setting that is a tracer now may have been a constant, or the other way round.
    """

    def __init__(self, old: Fingerprint, group: Group, members: MemberTable, bind: Bind) -> None:
        self._old, self._known, self._group = old, old.get("checked", old), group
        self._encoder = group.info.manifest.get("encoder")
        self._variants: dict[str, dict[str, str]] = {}
        self._first = ""
        """The name of the variant that the fingerprint's parts are of."""
        self._took_wrong_tracers = False
        self._precision = old.get("matmul_precision")
        self._is_same_precision = self._precision == jax.default_matmul_precision.value
        try:
            # JAX writes its default precision into each product, and to set it is no edit.
            with jax.default_matmul_precision(self._precision), blaming("the task"):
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
        is_alike &= self._is_same_precision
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
        """The first stored variant, and those that this run has members of."""
        keys, stored = self._old.get("lifted", ()), self._old.get("variants", {})
        defaults = {key: value for key, value in then.binding.defaults.items() if key in keys}
        if not stored:
            return
        self._first = variant_name(then.spec.settings, keys)
        found = (defaults | members.arguments_of(rows[0]) for rows in alike_in(members, keys))
        for own in (then.spec.settings, *found):
            if variant_name(own, keys) in stored:
                values = then.spec.settings | {key: own[key] for key in keys}
                self._variants[variant_name(own, keys)] = then.variants.digests(values)

    def _check_tracers(self, then: Group, members: MemberTable) -> None:
        """The plan has not checked a tracer that it does not use."""
        spec = then.spec
        if not {*spec.traced} <= {*self._group.spec.traced}:
            first = {key: spec.settings[key] for key in spec.traced}
            keys = [key for key in spec.traced if all(map(is_number, members.column(key).values))]
            keys = [key for key in keys if members.column(key).values]
            probes = [first | each for each in ({}, *spanning(members, keys))]
            self._took_wrong_tracers = not then.variants.takes_tracers(spec.settings, probes)

    def findings(self) -> list[Finding]:
        """The changes that can be proved, or else whatever leaves a doubt."""
        old, known = self._old, self._known
        found = [Finding(Kind.CHANGE, text) for text in _changed_defaults(old, self._group)]
        if wrong := mistake(old, self._group.info.rules):
            found.append(Finding(Kind.CHANGE, f"by {wrong}"))
        versions = _other_versions(known)
        # With no code of the user's, only the versions can have changed a trace.
        is_explained = bool(versions) and not old["objects"] and is_built_in(self._group.info)
        parts = without_traces(self._parts) if is_explained else self._parts
        found += compare_parts(known["parts"], parts, versions)
        if any(each.kind is Kind.CHANGE for each in found):
            return found
        changes = [*changed_encoding(old["manifest"].get("encoder"), self._encoder)]
        if changes:
            found += [Finding(Kind.CHANGE, text) for text in changes]
        elif not is_explained:
            found += self._compare_variants(found)
        if self._took_wrong_tracers and not any(each.kind is Kind.CHANGE for each in found):
            keys = ", ".join(sorted(old["traced"].keys() - {*self._group.spec.traced}))
            text = f"with a tracer for {keys}, which the code does not treat as it does a number"
            found.append(Finding(Kind.CHANGE, text))
        return found

    def _compare_variants(self, of_parts: list[Finding]) -> list[Finding]:
        """`of_parts` are the doubts about the first variant."""
        found, old, new = [], self._known["parts"], self._parts
        for name, now in self._variants.items():
            # One that the last check had no member of is still as the first versions traced it.
            stored = self._known if name in self._known.get("variants", {}) else self._old
            was = stored["variants"][name]
            is_rescored = was["training"] == now["training"] and has_other_metrics(old, new)
            if was == now or (is_rescored and self._scores_as_the_first(name, stored)):
                continue
            code, before = f"code for {name.replace(';', ' ').strip()}", _other_versions(stored)
            if before:
                found.append(Finding(Kind.GAP, f"the {code} was traced differently under {before}"))
            elif is_rescored:
                text = f"other metrics hide whether the evaluation's {code} is the same"
                found.append(Finding(Kind.GAP, text))
            elif RESHAPED not in of_parts:
                return [Finding(Kind.CHANGE, f"with other {code}")]
        calls_back = any("host" in part and "trace" in part for part in self._parts.values())
        if calls_back and self._variants:
            keys = ", ".join(self._old["lifted"])
            found.append(Finding(Kind.GAP, f"a callback may differ between the values of {keys}"))
        return found

    def _scores_as_the_first(self, name: str, stored: Fingerprint) -> bool:
        """Whether a variant's evaluation was, and is, that of the one whose parts are compared."""
        return all(
            digests[name]["evaluation"] == digests.get(self._first, {}).get("evaluation")
            for digests in (stored["variants"], self._variants)
        )

    def renewed(self, *, with_digests: bool) -> Fingerprint:
        """The fingerprint with today's spellings, and perhaps with today's digests.

        The next check is then strict, and needs no `unchanged=true` for the same upgrade.
        """
        new, known = dict(self._old), self._known
        if with_digests:
            kept = {name: part for name, part in known["parts"].items() if "trace" not in part}
            variants = {} if _other_versions(known) else known.get("variants", {})
            new["checked"] = {"versions": versions(), "parts": kept | self._parts}
            new["checked"] |= {"variants": variants | self._variants} if self._variants else {}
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
