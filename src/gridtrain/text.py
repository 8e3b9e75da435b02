"""Settings and results as people read them."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

_PLAIN = re.compile(r"(\.{0,2}/|[A-Za-z_])[A-Za-z0-9_./-]*")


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
    """A setting as short, printable text, with a float cut to `digits` significant digits."""
    if isinstance(value, float):
        short = f"{value:.{digits}g}"
        # 0.99999 must not read as 1, which for a decay rate means something else.
        return repr(value) if short == "1" and value != 1 else short
    return printable(spell(value))


def describe(settings: Mapping[str, Any], axes: Iterable[str], digits: int = 4) -> str:
    """A config by its place in the grid, such as `lr=0.01 weight_decay=0`."""
    parts = [f"{printable(a)}={label(settings[a], digits)}" for a in axes if a in settings]
    return " ".join(parts) or "the only config"


def number(value: float, digits: int = 4) -> str:
    """A result as text, or `-` for NaN. Large ones, such as steps, keep all their whole digits."""
    if math.isnan(value):
        return "-"
    if 10 ** (max(digits, 4) - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    if value % 1 == 0 and abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".")  # trailing zeros keep a column in line


def count(amount: int, noun: str) -> str:
    """An amount and its noun, such as `1 seed` or `1,200 seeds`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def override_value(value: Any) -> str:
    """A value as Hydra's override grammar reads it back: text stays text."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(override_value, value))}]"
    if not isinstance(value, str):
        return spell(value)
    if _PLAIN.fullmatch(value) and value.lower() not in ("true", "false", "null", "inf", "nan"):
        return value
    # A backslash is special only before a quote, the closing one included.
    doubled = re.sub(r'(\\+)(?="|\Z)', r"\1\1", uninterpolated(value))
    return '"' + doubled.replace('"', r"\"") + '"'


def uninterpolated(text: str) -> str:
    """Escapes `${`, which OmegaConf would resolve."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def duration(seconds: float) -> str:
    """Such as `4.2 s`, `3 min 20 s` or `2 h 05 min`."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
    )
