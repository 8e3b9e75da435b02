"""Keeps what gridtrain reads for its own checks from using up a loader's epochs or its seed."""

import copy
import hashlib
import inspect
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


class Rewinding:
    """A user's loader, of which each training gets the state that it was given in.

    A loader's state is taken to be its own attributes: its counters and random generators.
    The first training reads the user's own object, and all else reads copies.
    """

    def __init__(self, loader: Iterable[Any]) -> None:
        self._untrained: Iterable[Any] | None = loader
        self._start = _copied(loader)
        self._current = _copied(self._start)

    def rewind(self) -> None:
        """Call it before training."""
        self._current = _copied(self._start) if self._untrained is None else self._untrained
        self._untrained = None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._current)

    def __len__(self) -> int:
        return len(self._current)

    def recipe(self) -> str:
        """A digest of the loader's own code and switches, which decide how it shuffles."""
        loader = self._start
        function = getattr(loader, "generator_function", None) or type(loader).__iter__
        if not inspect.isfunction(function):
            return ""
        held = [*inspect.getclosurevars(function).nonlocals.values()]
        switches = [each for each in held if isinstance(each, int)]
        switches += [
            each for each in getattr(loader, "__dict__", {}).values() if type(each) is bool
        ]
        code = function.__code__
        return hashlib.sha256(repr((code.co_code, code.co_names, switches)).encode()).hexdigest()[
            :16
        ]


def _copied(loader: Any) -> Any:
    """A copy that shares the data. An object with rules for its own copying or ending stays."""
    kind = type(loader)
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__", "__copy__", "__del__", "__getattr__")
    is_plain = all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
    if not (is_plain and hasattr(loader, "__dict__")):
        return loader
    twin = copy.copy(loader)
    for name, value in vars(loader).items():
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            vars(twin)[name] = copy.deepcopy(value)
    return twin
