"""What differs between a stored fingerprint and today's, in words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from gridtrain.runner.resume.digests import STEP, is_close
from gridtrain.store.migrate import has_only_a_hash, is_same_label

Digests = Mapping[str, Any]
"""The digests of one part, by their kind."""

_SPELLINGS = ("decimal", "day_first")
"""These say how a column's cells are written, and not what they mean."""


def changed_parts(
    old: Mapping[str, Digests], new: Mapping[str, Digests], same_versions: bool
) -> Iterator[str]:
    """The changes, each as the end of the sentence "The folder was trained ..."."""
    changed = [p for p in old if p in new and _differs(p, old[p], new[p], same_versions)]
    if (old.keys() - {STEP}).isdisjoint(new):
        yield "with other code"
    elif "data" in changed and has_only_a_hash(old["data"], new["data"]):
        yield (
            "on other data, or on another processor: what was stored cannot tell which. If the "
            "data is the same, run this command once on that processor, and it will resume anywhere"
        )
    elif "data" in changed:
        yield f"on other data ({new['data']['name']} has changed)"
    else:
        # Other shapes show in the trace of every later part, so name only their cause.
        causes: list[str] = [
            part
            for part in ("model", "frozen parts")
            if part in changed and old[part].get("content") != new[part].get("content")
        ]
        for part in causes or [part for part in changed if part != STEP] or changed:
            yield f"with {'other' if part.startswith(('weights', 'frozen')) else 'another'} {part}"


def _differs(part: str, old: Digests, new: Digests, same_versions: bool) -> bool:
    both = old.keys() & new.keys()
    if "constants" in both and old["constants"] != new["constants"]:
        return True
    is_same_trace = "trace" in both and old["trace"] == new["trace"]
    # Another JAX may trace the same code differently, so then the source text must differ too.
    is_edited = same_versions or old.get("source") != new.get("source")
    if "trace" in both and not is_same_trace and is_edited:
        return True
    if "sketch" not in both:
        return old.get("content") != new.get("content")
    # A sampler's trace settles it: a simulation can amplify another processor's rounding.
    return not (part == "data" and is_same_trace) and not is_close(old["sketch"], new["sketch"])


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
