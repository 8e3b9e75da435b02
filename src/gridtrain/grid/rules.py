"""Rules for single values. Each returns the value in its one spelling, or refuses it."""

import math
import numbers
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from gridtrain.errors import InputError, suggest

Rule = Callable[[str, Any], Any]

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def refuse(key: str, value: Any, rule: str) -> InputError:
    """The error for a value that breaks a rule."""
    return InputError(f"{key}={value}: {rule}{'' if rule[-1] in '.?' else '.'}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(least: float | None = None, noun: str = "this", *, positive: bool = False) -> Rule:
    """A finite float."""

    def check(key: str, value: Any) -> float:
        if not _is_number(value):
            raise refuse(key, value, f"{noun} must be a number, such as 0.01 or 1e-3")
        if not abs(value) <= sys.float_info.max:
            raise refuse(key, value, f"{noun} must be a finite number")
        if positive and value <= 0:
            raise refuse(key, value, f"{noun} must be above 0")
        if least is not None and value < least:
            bound = "negative" if least == 0 else f"below {least}"
            raise refuse(key, value, f"{noun} cannot be {bound}")
        return float(value) + 0.0  # -0.0 and 0.0 are one setting

    return check


def fraction(key: str, value: Any) -> float:
    """A float in [0, 1)."""
    if number(least=0)(key, value) >= 1:
        raise refuse(key, value, "this must be from 0 up to, and not including, 1")
    return float(value)


def whole(least: int, most: int = 2**31 - 1, *, words: tuple[str, ...] = ()) -> Rule:
    """An integer, which may be written as 1e4, or one of `words`."""

    def check(key: str, value: Any) -> int | str:
        if isinstance(value, str) and value in words:
            return value
        alternatives = "".join(f", or {word}" for word in words)
        if not _is_number(value) or not math.isfinite(value) or value % 1 or value < least:
            raise refuse(key, value, f"this must be a whole number from {least} up{alternatives}")
        if value > most:
            raise refuse(key, value, f"the limit is {most:,}")
        return int(value)

    return check


def one_of(*choices: str) -> Rule:
    """One of a few names."""

    def check(key: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise refuse(key, value, f"unknown {key}. {suggest(str(value), choices)}")
        return value

    return check


def folder(key: str, value: Any) -> str:
    """The path of a local folder."""
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike) or value == "":
        raise refuse(key, value, "this must be the path of a folder")
    if "://" in str(value):
        fix = "Mount the storage, or copy the run there afterwards"
        raise refuse(key, value, f"this must be a local folder. {fix}")
    return os.path.expanduser(str(value))


def flag(key: str, value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool):
        raise refuse(key, value, "this must be true or false")
    return value


def text(key: str, value: Any) -> str:
    """A name."""
    if not isinstance(value, str) or not value:
        raise refuse(key, value, "this must be a name")
    return value


def size(key: str, value: Any) -> int:
    """Bytes, from a number or from text such as 2GB or 512MiB."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?) *([kmgt]?)(i?)b?", str(value).lower())
    if not match or float(match[1]) <= 0:
        raise refuse(key, value, "this must be a size above 0, such as 2GB or 512MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])


def format_size(size: float) -> str:
    """Bytes as people read them."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
