"""Keeps old results from passing as new after the data or the user's code has changed."""

import functools
import importlib.metadata
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

import gridtrain
from gridtrain.errors import InputError
from gridtrain.grid.ids import digest, id_text, is_json, to_hashable, to_json
from gridtrain.grid.keys import UNSTORED
from gridtrain.plan.group import Group
from gridtrain.runner.resume.changes import changed_encoding, changed_parts
from gridtrain.runner.resume.digests import digest_parts
from gridtrain.store import shared
from gridtrain.store.directory import read_program, write_program
from gridtrain.store.files import writing
from gridtrain.task.binding.bindings import Bindings
from gridtrain.task.blame import blaming

Fingerprint = dict[str, Any]


class Checked(NamedTuple):
    """What follows from stored programs that match."""

    notices: list[str]
    renewed: dict[str, Fingerprint]
    """By id, the fingerprints to store again."""


@functools.cache
def versions() -> dict[str, str]:
    """The versions of the libraries that decide what a function traces to."""
    # Not by importing Flax and Optax, which a Program may have no use for.
    others = {name: importlib.metadata.version(name) for name in ("flax", "optax")}
    return {"gridtrain": gridtrain.__version__, "jax": jax.__version__} | others


def take(group: Group, weights: shared.Listing | None = None) -> tuple[str, Fingerprint]:
    """The group's fingerprint, and its id. `weights` are the stored ones that its members share."""
    spec, binding = group.spec, group.binding
    fingerprint = {
        "versions": versions(),
        "static": _static(group),
        "traced": {key: spec.settings[key] for key in spec.traced},
        "defaults": {
            key: to_json(binding.defaults[key]) for key in binding.routed & {*binding.defaults}
        },
        "objects": [key for key, value in spec.settings.items() if not is_json(value)],
        "parts": digest_parts(group.learner, group.info, spec.seeds),
        "manifest": group.info.manifest,
    } | ({"shared": weights} if weights else {})
    return digest(json.dumps(fingerprint, sort_keys=True, default=str)), fingerprint


def store(run: Path, group: Group) -> str:
    """Writes the group's fingerprint and shared weights to the run, and returns the former's id."""
    weights = group.learner.shared.weights
    with writing(run):
        listing = shared.write(run, weights) if weights else None
    id_, fingerprint = take(group, listing)
    with writing(run):
        write_program(run, id_, fingerprint)
    return id_


def _static(group: Group) -> dict[str, Any]:
    """The settings that its program was built with, but for those at their defaults."""
    spec, binding = group.spec, group.binding
    free = {"seed", *spec.traced, *UNSTORED} - {*binding.pinned}
    if binding.depends_on_length(spec.settings):
        free.remove("steps")
    return {
        key: to_json(value)
        for key, value in spec.settings.items()
        if key not in free and binding.takes(key)
        if key not in binding.defaults or _spelled(value) != _spelled(binding.defaults[key])
    }


def _spelled(value: Any) -> str:
    return id_text("", to_json(value))


def check(
    run: Path, shown: str, programs: Collection[str], groups: Collection[Group], bindings: Bindings
) -> Checked:
    """Refuses the run if any stored program was built from other data or code. Writes nothing."""
    stored = {id_: read_program(run, id_) for id_ in sorted(programs)}
    statics = [_spelled_items(old["static"]) for old in stored.values()]
    notices, renewed = set(), {}
    for group in groups:
        static = _spelled_items(_static(group))
        current = functools.cache(functools.partial(_parts, group, bindings))
        for (id_, old), old_static in zip(stored.items(), statics, strict=True):
            traced = {*old["traced"], *group.spec.traced}
            if any(key not in traced for key, _ in static ^ old_static):
                continue
            # Traced as it was then: a float that is an axis now may have been a constant.
            values = {
                k: to_hashable(v) for k, v in (old["static"] | old["traced"]).items() if k in traced
            }
            if old["traced"].keys() == set(group.spec.traced):
                values = {}
            parts = current(tuple(sorted(old["traced"])), tuple(values.items()))
            known, encoder = old.get("checked", old), group.info.manifest.get("encoder")
            changes = [
                *_changed_defaults(old, group),
                *changed_parts(known["parts"], parts, known["versions"] == versions()),
            ]
            changes = changes or list(changed_encoding(old["manifest"].get("encoder"), encoder))
            if changes:
                raise InputError(
                    f"{shown} was trained {' and '.join(changes)}. Choose a new out=, or add "
                    "overwrite=true."
                )
            new = _renewed(old, parts, encoder)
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


def _renewed(old: Fingerprint, parts: dict[str, Any], encoder: Any) -> Fingerprint:
    """The fingerprint with today's traces, so that the next check is strict, and spellings."""
    new, known = dict(old), old.get("checked", old)
    if known["versions"] != versions():
        kept = {name: part for name, part in known["parts"].items() if "trace" not in part}
        new["checked"] = {"versions": versions(), "parts": kept | parts}
    if encoder:  # the same values may now have another separator, or other columns beside them
        new["manifest"] = old["manifest"] | {"encoder": encoder}
    return new


def _spelled_items(settings: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(key, _spelled(value)) for key, value in settings.items()}


def _parts(
    group: Group, bindings: Bindings, traced: tuple[str, ...], values: tuple[tuple[str, Any], ...]
) -> dict[str, Any]:
    learner, info = group.learner, group.info
    if traced != group.spec.traced:
        settings = {k: v for k, v in group.spec.settings.items() if k not in group.spec.traced}
        try:
            with blaming("the task"):
                binding = bindings(settings | dict(values))
                settings = binding.filled | settings | dict(values)
                learner, info = binding.trace(settings, traced)
        except InputError:
            return {"code": {"content": "cannot be built as it was"}}
    return digest_parts(learner, info, group.spec.seeds)


def _changed_defaults(old: Fingerprint, group: Group) -> Iterator[str]:
    for key, value in old["defaults"].items():
        now = group.binding.defaults.get(key, value)
        if key in group.binding.routed and _spelled(now) != _spelled(value):
            yield f"when the default of {key} was {value} (it is now {to_json(now)})"
