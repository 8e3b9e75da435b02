"""Spares a sweep the garbage collections that would find nothing to do.

Importing and tracing make a great many objects that live to the end. To collect among them as often
as Python does by default, and again at exit, is a fifth of a short sweep.
"""

import atexit
import contextlib
import functools
import gc
import inspect
import io
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

_RARELY = 1_000_000


def collect_rarely() -> None:
    """Raises the collector's threshold, unless it is off, and has the process exit quickly."""
    _shorten_exit()
    threshold = gc.get_threshold()[0]
    gc.set_threshold(threshold and max(threshold, _RARELY))


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """`collect_rarely`, with the threshold put back afterwards."""
    before = gc.get_threshold()
    collect_rarely()
    try:
        yield
    finally:
        gc.set_threshold(*before)


def collect_young() -> None:
    """Does now what the collector would do as soon as `collecting_rarely` ends."""
    if gc.isenabled():
        gc.collect(1)


@functools.cache
def _shorten_exit() -> None:
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """All that it would show is its finalizers, such as the one that flushes an unclosed file."""
    with contextlib.suppress(Exception):  # an object that cannot be asked may need its finalizer
        objects = gc.get_objects()
        kinds = [*map(type, objects)]
        finalized = {kind for kind in set(kinds) if hasattr(kind, "__del__")}
        if all(map(_is_idle, itertools.compress(objects, map(finalized.__contains__, kinds)))):
            gc.freeze()


def _is_idle(finalized: Any) -> bool:
    """Whether an object's finalizer has no work of the user's to finish."""
    if type(finalized) in (io.BytesIO, io.StringIO):
        return True
    if isinstance(finalized, io.IOBase):
        return finalized.closed or any(finalized is each for each in _standard_streams())
    if isinstance(finalized, types.GeneratorType):
        is_halfway = inspect.getgeneratorstate(finalized) == inspect.GEN_SUSPENDED
        return not is_halfway or finalized.gi_frame.f_globals["__name__"].startswith("jax.")  # type: ignore[union-attr]
    return type(finalized).__module__.startswith("jax.")


def _standard_streams() -> Iterator[Any]:
    """Each layer of them. Python flushes these in any case."""
    for stream in filter(None, (sys.stdin, sys.stdout, sys.stderr)):
        yield from (stream, stream.buffer, getattr(stream.buffer, "raw", None))
