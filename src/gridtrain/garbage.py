"""Spares a sweep the garbage collections that would find nothing to do.

Importing and tracing make a great many objects that live to the end, and Python would go through
them again and again.

Do not skip the collection at exit with `gc.freeze`. It is what flushes a user's unclosed files, and
an extension's stream, such as Arrow's, has no finalizer to look for.
"""

import contextlib
import gc
from collections.abc import Iterator

_RARELY = 1_000_000


def collect_rarely() -> None:
    """Raises the collector's threshold, unless it is off."""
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
