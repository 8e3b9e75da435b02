"""Text that stands for something else: `None`, a number from the environment, a relative path."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

from gridtrain.cli.config.known_keys import types_of
from gridtrain.cli.config.values import WrittenAxis, parse_value
from gridtrain.errors import InputError
from gridtrain.task.signatures import allows

_FILE_KEYS = ("data.path", "data.val_path", "data.test_path")
_SWITCH = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


class TextReader:
    """Gives text the type of the key or argument that it is for, in one variant."""

    def __init__(self, values: Mapping[str, Any], *, chdir: bool) -> None:
        self._values, self._chdir = values, chdir
        self._types = functools.cache(lambda key: types_of(key, values))
        self._text = functools.cache(self._read_text)

    def read(self, key: str, value: Any, *, interpolated: bool = False) -> Any:
        """The value, or each one in a list or an axis. `interpolated` says that `${}` made it."""
        if isinstance(value, WrittenAxis) and isinstance(value.values, list):
            return WrittenAxis(self.read(key, value.values), value.call)
        if isinstance(value, list | tuple):
            return type(value)(self.read(key, item, interpolated=interpolated) for item in value)
        if not isinstance(value, str) or "${" in value or value == "???":
            return value
        return self._text(key, value, interpolated)

    def _read_text(self, key: str, text: str, interpolated: bool) -> Any:
        if text.lower() in _SWITCH and self._takes_no_text(key, {bool}):
            return _SWITCH[text.lower()]  # as text, "no" would be true
        if _NUMBER.fullmatch(text) and self._takes_no_text(key, {int, float}):
            return _one_value(key, text)
        types = self._types(key) if text == "None" or interpolated else None
        if types is not None:
            is_text = allows(types, str, os.PathLike)
            if text in ("None", "null"):
                return text if is_text and type(None) not in types else None
            # With no type to go by, only the environment's text is known not to be meant as text.
            is_typed = bool(types) or "oc.env" in str(self._values.get(key))
            if is_typed and (not is_text or allows(types, int, float)):
                parsed = _one_value(key, text)
                if not isinstance(parsed, str | WrittenAxis | dict):
                    return parsed
        return self._from_launch_folder(text) if self._chdir and self._is_path(key, text) else text

    def _takes_no_text(self, key: str, instead: set[type]) -> bool:
        types = self._types(key) or frozenset()
        return bool(types & instead) and not allows(types, str, os.PathLike)

    def _is_path(self, key: str, text: str) -> bool:
        if key == "weights":  # which may be an import path
            return os.path.isfile(text)
        return key == "compile_cache" or (key in _FILE_KEYS and self._values.get("data") == "file")

    def _from_launch_folder(self, path: str) -> str:
        """A path that outlasts `hydra.job.chdir`, unless it names a file in the run folder."""
        out = self._values.get("out")
        is_in_run = isinstance(out, str) and os.path.exists(os.path.join(out, path))
        stays = is_in_run or "://" in path or os.path.isabs(os.path.expanduser(path))
        return path if stays else os.path.abspath(path)


def _one_value(key: str, text: str) -> Any:
    try:
        return parse_value(key, text)
    except InputError:
        return text  # for the key's own rule to judge
