"""What a group's members are trained from, as the run directory stores it."""

import contextlib
import functools
import importlib.metadata
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

import gridtrain
from gridtrain.errors import InputError
from gridtrain.grid.ids import digest, id_text, is_json, to_json
from gridtrain.grid.keys import UNSTORED
from gridtrain.grid.table import MemberTable, alike_in
from gridtrain.jax_config import x64_if
from gridtrain.plan.group import Group
from gridtrain.runner.resume.digests import digest_later_calls, digest_parts
from gridtrain.runner.sizes import size_of
from gridtrain.store import shared
from gridtrain.store.directory import read_program, write_program
from gridtrain.store.files import writing
from gridtrain.task.blame import blaming

Fingerprint = dict[str, Any]
"""The content of `store/programs/<id>.json`. Its id is the digest of its first JSON, keys sorted.

- `versions`: of gridtrain, JAX, Flax and Optax.
- `static`, `traced`: the group's static settings that are not at their defaults, and one member's
  traced ones.
- `defaults`: those of the arguments that its settings were given to.
- `objects`: the settings that are stored by name only.
- `parts`: what `digest_parts` gives and, with a loader, `digest_later_calls`.
- `manifest`: what `predict` needs, such as the model's `sizes` and the data's `encoder`.
- `size`, `data_keys`: a member's cost, and the keys that decide its data.
- `shared`: the frozen weights that its members have in common, if any.
- `matmul_precision`: JAX's default, if it was set. Later commands trace under it to compare.
- `lifted`: if the program was merged from several traces, the keys in whose plain values those
  differ. `static` and `parts` are then the first member's.
- `variants`: with `lifted`, the digests of the `training` and the `evaluation` for each combination
  of those values that has trained. It is added after the id is taken.
- `checked`: after a resume under other versions, or with `unchanged=true`, the `versions`, `parts`
  and `variants` as they were then. Later commands compare with these.
"""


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
        "static": static_settings(group),
        "traced": {key: spec.settings[key] for key in spec.traced},
        "defaults": {
            key: to_json(binding.defaults[key]) for key in binding.routed & {*binding.defaults}
        },
        "objects": [key for key, value in spec.settings.items() if not is_json(value)],
        "parts": parts_of(group, spec.seeds),
        "manifest": group.info.manifest,
        "size": size_of(group),
        "data_keys": sorted(binding.data_keys),
    }
    fingerprint |= {"shared": weights} if weights else {}
    precision = jax.default_matmul_precision.value
    fingerprint |= {"matmul_precision": precision} if precision else {}
    fingerprint |= {"lifted": [*spec.lifted]} if spec.lifted else {}
    return digest(json.dumps(fingerprint, sort_keys=True, default=str)), fingerprint


def parts_of(group: Group, seeds: Collection[int]) -> dict[str, Any]:
    """The digests of a group's parts. Those of a merged program are its first variant's."""
    learner = group.merged.first if group.merged else group.learner
    parts = digest_parts(learner, group.info, seeds, group.spec.settings)
    if parts.get("data", {}).get("loaders"):
        parts |= digest_later_calls(group.variants.variant(group.spec.settings))
    return parts


def read_loaders(groups: Iterable[Group]) -> None:
    """Reads the groups' loaders for their fingerprints, while no training is using them."""
    for group in groups:
        if group.binding.load_data:
            with x64_if(group.learner.x64), blaming("reading the data"):
                _ = group.binding.data(group.spec.settings).surveys


def store(run: Path, group: Group) -> str:
    """Writes the group's fingerprint and shared weights to the run, and returns the former's id."""
    weights = group.learner.shared.weights
    with writing(run):
        listing = shared.write(run, weights) if weights else None
    id_, fingerprint = take(group, listing)
    if group.merged:
        with contextlib.suppress(InputError):  # an earlier command's variants stay
            fingerprint = read_program(run, id_)
    with writing(run):
        write_program(run, id_, fingerprint)
    return id_


def store_variants(run: Path, id_: str, group: Group, members: MemberTable) -> None:
    """Adds these members' variants to a stored fingerprint, before they train."""
    if group.merged:
        fingerprint, keys = read_program(run, id_), group.spec.lifted
        known = fingerprint.get("variants", {})
        found = (members.arguments_of(rows[0]) for rows in alike_in(members, keys))
        new = {
            variant_name(each, keys): each
            for each in found
            if variant_name(each, keys) not in known
        }
        if new:
            digests = {name: group.variants.digests(each) for name, each in new.items()}
            with writing(run):
                write_program(run, id_, fingerprint | {"variants": known | digests})


def variant_name(settings: Mapping[str, Any], keys: Collection[str]) -> str:
    """The key of a variant's digest in a fingerprint."""
    return "".join(id_text(key, to_json(settings[key])) for key in keys)


def static_settings(group: Group) -> dict[str, Any]:
    """The settings that its program was built with, but for those at their defaults."""
    spec, binding = group.spec, group.binding
    free = {"seed", *spec.traced, *UNSTORED} - {*binding.pinned}
    if binding.depends_on_length(spec.settings):
        free.remove("steps")
    return {
        key: to_json(value)
        for key, value in spec.settings.items()
        if key not in free and binding.takes(key)
        if key not in binding.defaults or spelled(value) != spelled(binding.defaults[key])
    }


def spelled(value: Any) -> str:
    """Text that is equal for values which are one setting."""
    return id_text("", to_json(value))
