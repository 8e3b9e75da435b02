"""What differs between a stored fingerprint and today's, in words."""

import math
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from gridtrain.runner.resume.digests import EVALUATION, LATER, STEP, is_close
from gridtrain.store.migrate import has_only_a_hash, is_same_label

Digests = Mapping[str, Any]
"""The digests of one part, by their kind."""

_PLURALS = ("weights", "frozen")
_WHOLE = {STEP, EVALUATION, *LATER.values()}
"""The parts that hold the others, and so differ whenever one of those does."""
_SPELLINGS = ("decimal", "day_first")
"""These say how a column's cells are written, and not what they mean."""


class Kind(Enum):
    """What a comparison has found, where it did not show two things to be the same."""

    CHANGE = auto()
    """They are not the same. Nothing overrules that."""
    SIGN = auto()
    """Something differs that would also differ without an edit. It takes `unchanged=true`."""
    GAP = auto()
    """They cannot be compared. It takes `unchanged=true`, unless an interrupted command resumes."""


class Finding(NamedTuple):
    kind: Kind
    text: str
    """For a change, the end of the sentence "The folder was trained ...". Otherwise a clause."""


RESHAPED = Finding(Kind.GAP, "a loader's batches vary in shape, and the traces vary with them")
_CHANGE = Finding(Kind.CHANGE, "")
"""A change to one part, which `compare_parts` puts into words."""


def compare_parts(
    old: Mapping[str, Digests], new: Mapping[str, Digests], versions: str
) -> list[Finding]:
    """The changes, or else the doubts. `versions` names those of then that are not today's."""
    if (old.keys() - _WHOLE).isdisjoint(new):
        return [Finding(Kind.CHANGE, "with other code")]
    if has_other_metrics(old, new):
        # A Task's metrics take no part in its training, so a new one is scored from the weights.
        moved = {*(_metrics_of(old) ^ _metrics_of(new)), "list of metrics"}
        moved |= {EVALUATION, LATER["evaluate"]}
        old, new = ({k: v for k, v in each.items() if k not in moved} for each in (old, new))
    is_reshaped = any(
        was.get(kind) != now[kind]
        for _, was, now in _loaders(old, new)
        for kind in ("shape", "sample", "forms")
    )

    def of_other_trace(part: str) -> Finding:
        if old[part].get("source") != new[part].get("source") or not (versions or is_reshaped):
            return _CHANGE
        if versions:
            return Finding(Kind.GAP, f"the {part} was traced differently under {versions}")
        return RESHAPED

    found: dict[str, list[Finding]] = {}
    for part, now in new.items():
        was = old.get(part)
        if was is None:
            found[part] = [_not_stored(part)] if "trace" in now else []
            continue
        found[part] = [*_compare(part, was, now)]
        if "trace" in was and "trace" in now and was["trace"] != now["trace"]:
            found[part].append(of_other_trace(part))
    for split, was, now in _loaders(old, new):
        found["data"] += _compare_loaders(split, was, now)

    changed = [part for part in old if _CHANGE in found.get(part, ())]
    if not changed:
        return [each for own in found.values() for each in own]
    if "data" in changed:
        return [Finding(Kind.CHANGE, f"on other data ({new['data']['name']} has changed)")]
    # Other shapes show in the trace of every later part, so name only their cause.
    causes: list[str] = [
        part
        for part in ("model", "frozen parts")
        if part in changed and old[part].get("content") != new[part].get("content")
    ]
    causes = causes or [part for part in changed if part not in _WHOLE] or changed
    return [
        Finding(Kind.CHANGE, f"with {'other' if part.startswith(_PLURALS) else 'another'} {part}")
        for part in causes
    ]


def has_other_metrics(old: Mapping[str, Digests], new: Mapping[str, Digests]) -> bool:
    """Whether a `Task` has gained or lost any."""
    return "model" in new and _metrics_of(old) != _metrics_of(new)


def _metrics_of(parts: Mapping[str, Digests]) -> set[str]:
    return {name for name in parts if name.startswith("metric ")}


def _not_stored(part: str) -> Finding:
    return Finding(Kind.GAP, f"an earlier gridtrain stored too little of the {part}")


def _compare(part: str, old: Digests, new: Digests) -> Iterator[Finding]:
    """All of a part but its trace and its loaders."""
    if new.get("loaders") and "loaders" not in old:  # its other digests then cover the loaders too
        yield _not_stored(part)
        return
    if old.get("loaders", {}).keys() != new.get("loaders", {}).keys():
        yield _CHANGE
    if any(kind in new and kind not in old for kind in ("trace", "host")):
        yield _not_stored(part)
    if "constants" in old and "constants" in new and old["constants"] != new["constants"]:
        yield _CHANGE
    if "host" in old and "host" in new:
        yield from _compare_host_code(part, old["host"], new["host"])
    elif "host" in old and "trace" not in old:
        yield _CHANGE

    if "sketch" in old and "sketch" in new:
        # A sampler's trace settles it: a simulation can amplify another processor's rounding.
        is_same_sampler = part == "data" and old.get("trace") == new["trace"]
        if is_close(old["sketch"], new["sketch"]):
            return
        if part == "data" and "host" in new:
            yield Finding(Kind.SIGN, "a callback hands the data other values")
        elif not is_same_sampler:
            yield _CHANGE
    elif "host" in new and "trace" not in new:
        yield from [_CHANGE] if "trace" in old else []
    elif old.get("content") != new.get("content"):
        is_unclear = part == "data" and "loaders" not in old and has_only_a_hash(old, new)
        text = "the data is drawn with other bits, as it would be on another processor"
        yield Finding(Kind.SIGN, text) if is_unclear else _CHANGE


def _compare_host_code(part: str, old: Digests, new: Digests) -> Iterator[Finding]:
    name = f"the {part}'s Python code"
    if "code" in old and "code" in new and old["code"] != new["code"]:
        if old["python"] == new["python"]:
            yield _CHANGE
        else:
            yield Finding(Kind.SIGN, f"{name} was compiled by another version of Python")
    elif "held" in old and "held" in new and old["held"] != new["held"]:
        yield Finding(Kind.SIGN, f"{name} uses a list, a dict or an object that has other values")
    elif "unknown" in old or "unknown" in new:
        yield Finding(Kind.GAP, f"{name} {new.get('unknown') or old['unknown']}")
    elif old["state"] != new["state"]:
        yield Finding(Kind.GAP, f"{name} holds other state, or uses another version of a library")


def _loaders(
    old: Mapping[str, Digests], new: Mapping[str, Digests]
) -> Iterator[tuple[str, Digests, Digests]]:
    """Each split that was a loader and still is one, with its digests of then and of today."""
    before, after = (parts.get("data", {}).get("loaders", {}) for parts in (old, new))
    return ((split, before[split], after[split]) for split in before if split in after)


def _compare_loaders(split: str, old: Digests, new: Digests) -> Iterator[Finding]:
    name = f"the loader of {split}"
    if old["shape"] != new["shape"] and not (old["ragged"] or new["ragged"]):
        yield _CHANGE
    if "unknown" in old or "unknown" in new:
        yield Finding(Kind.GAP, f"{name} {new.get('unknown') or old['unknown']}")
    elif old["rows"] != new["rows"]:
        # Where each pass leaves rows out, one that is seldom drawn may have been missed.
        is_sampled = old["drops"] or new["drops"]
        yield Finding(Kind.SIGN, f"{name} gives other rows") if is_sampled else _CHANGE
    if old.get("recipe") != new.get("recipe") and old["order"] == new["order"]:
        yield Finding(Kind.GAP, f"{name} has other code, and may shuffle in another way")
    if old["order"] != new["order"]:
        # A loader may shuffle once when it is made, and so have another order in each process.
        has_same_rows = "rows" in old and old["rows"] == new.get("rows")
        is_reordered = has_same_rows and old["order"] and new["order"]
        yield Finding(Kind.GAP if is_reordered else Kind.SIGN, f"{name} starts with other rows")


def changed_encoding(old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> Iterator[str]:
    """What an encoder took out of the data, and so equal arrays do not show: units and names."""
    old, new = old or {}, new or {}
    before, after = old.get("features", []), new.get("features", [])
    if [each["name"] for each in before] != [each["name"] for each in after]:
        yield "on other data (its columns have other names)"
        return
    names = [
        was["name"]
        for was, now in zip(before, after, strict=True)
        if not all(_same(was[k], now.get(k), was.get("scale")) for k in was if k not in _SPELLINGS)
    ]
    if names:
        yield f"on other data (the column {names[0]!r} has changed)"
    elif not _same_labels(old.get("labels"), new.get("labels")):
        yield "on other data (its classes have other labels)"
    elif not _same(old.get("divisor", 1), new.get("divisor", 1)):
        yield "on other data (its inputs have another scale)"
    elif not all(
        _same(old.get(key, []), new.get(key, []), max(old.get("target_deviations") or [0]))
        for key in ("target_means", "target_deviations")
    ):
        yield "on other data (its targets have another scale)"


def _same(old: Any, new: Any, spread: float | None = None) -> bool:
    """Equal, but for the rounding of a statistic of values with this spread."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(
            _same(*pair, spread) for pair in zip(old, new, strict=True)
        )
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-12, abs_tol=1e-9 * (spread or 0))
    return old == new


def _same_labels(old: list[Any] | None, new: list[Any] | None) -> bool:
    """None stands for labels that are the classes' indices."""
    indices = list(range(len(old or new or ())))
    old, new = old or indices, new or indices
    return len(old) == len(new) and all(map(is_same_label, old, new))
