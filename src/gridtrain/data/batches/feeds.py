"""The forms of a *feed*: what the host hands a compiled program for a block of steps.

| A tile's members           | The feed's arrays                    |
|----------------------------|--------------------------------------|
| all read the same batches  | [steps, ...]                         |
| share a few seeds          | `BySeed`, of [seeds, steps, ...]     |
| mostly have their own seed | [members, steps, ...], and is mapped |
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

PaddedFeed = tuple[Any, int]
"""A feed, and how many of its steps are real. The rest is padding that is never run."""

_LONG_SECONDS = 3.0
_LONG_SECONDS_SO_FAR = 30.0
"""Early on, the first shuffles are all that has happened, though they serve a whole epoch."""
_LARGE_SHARE = 2 / 3


class BySeed(NamedTuple):
    """One feed for each distinct seed of a tile. Members find their own on the device."""

    seeds: Any
    """[seeds], ascending."""
    rows: Any
    """[seeds, steps, ...]"""

    @classmethod
    def of(cls, seeds: np.ndarray, rows: np.ndarray, size: int) -> "BySeed":
        """The feed, padded to a multiple of `size` seeds, as every new shape is compiled anew."""
        padding = -len(seeds) % size
        if padding:
            seeds = np.pad(seeds, (0, padding), "edge")
            rows = np.pad(rows, [(0, padding)] + [(0, 0)] * (rows.ndim - 1))
        return cls(seeds.astype(np.uint32), rows)


@dataclass(frozen=True)
class FeedSpec:
    """The feeds that a compiled program takes."""

    capacity: int
    """The steps that a feed has room for."""
    room: int
    """The bytes that may be held to make feeds from."""
    is_mapped: bool = False
    table: int = 0
    """The seeds in a `BySeed`, if the feed is one."""
    card: jax.Device | None = None
    """The device that shuffles, where the host could not keep up."""

    def blocks(self, start: int, count: int) -> Iterator[tuple[int, int]]:
        """The first step and the length of each feed that covers `count` steps."""
        for first in range(start, start + count, self.capacity):
            yield first, min(self.capacity, start + count - first)

    def shapes(self, example: Any) -> Any:
        """The shapes of a feed as one member sees it. `example` is the feed of a single step."""
        leading = (self.table, self.capacity) if self.table else (self.capacity,)
        rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), example)
        return BySeed(jax.ShapeDtypeStruct((self.table,), np.uint32), rows) if self.table else rows


def by_step(feed: Any, seed: jax.Array) -> Callable[[Any], Any]:
    """On the device: a function from i to this member's batch, or row numbers, for step i."""
    if isinstance(feed, BySeed):
        slot = jnp.searchsorted(feed.seeds, seed, method="scan_unrolled")
        return lambda offset: _at(_at(feed.rows, offset, axis=1), slot)
    return lambda offset: jax.tree.map(lambda leaf: _at(leaf, offset), feed)


def _at(array: jax.Array, index: Any, axis: int = 0) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


class FeedClock:
    """Measures how much of a group's training time goes to making its feeds."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._seconds = 0.0

    @contextlib.contextmanager
    def feeding(self) -> Iterator[None]:
        """Counts the time inside it."""
        started = time.perf_counter()
        self._began = self._began or started
        yield
        self._seconds += time.perf_counter() - started

    def is_slow(self, *, has_ended: bool) -> bool:
        """Whether the feed sets the pace, and has for long enough to matter."""
        least = _LONG_SECONDS if has_ended else _LONG_SECONDS_SO_FAR
        elapsed = time.perf_counter() - self._began if self._began else 0.0
        return self._seconds > max(least, _LARGE_SHARE * elapsed)
