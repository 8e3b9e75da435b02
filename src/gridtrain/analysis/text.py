"""Settings and results as people read them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spell(value: Any) -> str:
    """A setting in full: text as it is, anything else as compact JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def label(value: Any, digits: int = 4) -> str:
    """A setting in short."""
    if isinstance(value, float):
        short = f"{value:.{digits}g}"
        # 0.99999 must not read as 1, which for a decay rate means something else.
        return repr(value) if short == "1" and value != 1 else short
    return printable(spell(value))


def describe(settings: Mapping[str, Any], axes: Iterable[str]) -> str:
    """A config by its place in the grid, such as `lr=0.01 weight_decay=0`."""
    parts = [f"{printable(axis)}={label(settings[axis])}" for axis in axes if axis in settings]
    return " ".join(parts) or "the only config"


def number(value: float, digits: int = 4) -> str:
    """A result. Large ones, such as counts of steps, keep all their whole digits."""
    if math.isnan(value):
        return "-"
    if 1000 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def count(amount: int, noun: str) -> str:
    """Such as `1 seed` or `1,200 seeds`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
