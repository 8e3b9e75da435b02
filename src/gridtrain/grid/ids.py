"""Ids, and the one spelling of a setting that they are made from."""

import functools
import hashlib
import json
import os
from typing import Any

import numpy as np

Settings = dict[str, Any]


def digest(text: str) -> str:
    """An id. The leading letter keeps a spreadsheet from reading it as a number."""
    return "m" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:15]


def extended(ids: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """New ids, from each id and one more text. Both have shape [members]."""
    return np.array([*map(digest, (ids + texts).tolist())], object)


def length_texts(steps: np.ndarray) -> np.ndarray:
    """What to extend ids by, to tell members from those that are trained for longer."""
    return np.array([f"length={each};" for each in steps.tolist()], object)


def id_text(key: str, value: Any) -> str:
    """A setting's share of an id. This is part of the stored format. 1 and 1.0 are one value."""
    return f"{key}={_value_text(value)};"


def _value_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(int(value) if value.is_integer() else value)
    if isinstance(value, list):
        return f"[{','.join(map(_value_text, value))}]"
    return json.dumps(value, sort_keys=True)


def is_json(value: Any) -> bool:
    """Whether JSON holds the value without loss."""
    if isinstance(value, list | tuple):
        return all(map(is_json, value))
    return value is None or type(value) in (bool, int, float, str)


def to_json(value: Any) -> Any:
    """The value as JSON. What JSON cannot hold gets a name that is the same in every process."""
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if is_json(value):
        return value
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, functools.partial):
        named = [f"{key}={to_json(item)}" for key, item in value.keywords.items()]
        return f"{to_json(value.func)}({', '.join([*map(str, to_json(value.args)), *named])})"
    name = getattr(value, "__name__", None)
    if isinstance(name, str):
        return name
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        small = array.size <= 16
        return (
            array.tolist() if small else f"array:{hashlib.sha256(array.tobytes()).hexdigest()[:8]}"
        )
    text = " ".join(repr(value).split())
    return type(value).__name__ if " at 0x" in text else text


def to_hashable(value: Any) -> Any:
    """Lists as tuples, which Flax modules and group keys can hash."""
    return tuple(map(to_hashable, value)) if isinstance(value, list) else value


def describe(settings: Settings, keys: list[str] | tuple[str, ...]) -> str:
    """Some settings as they would be typed."""
    return " ".join(f"{key}={to_json(settings[key])}" for key in keys if key in settings)
