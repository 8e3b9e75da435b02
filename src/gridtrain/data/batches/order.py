"""Which training rows a seed sees at which step."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

_ENTRY_BYTES = 300
"""What an entry of the cache costs beside its rows."""
_SPARE_BYTES = 32_000_000
"""This much of past epochs is kept, for tiles that go through a seed's steps one after another."""


class RowOrder:
    """An endless run of shuffled epochs for each seed. Not thread-safe.

    Each epoch is shuffled once while it fits in the seed's share of memory. Past that it is kept
    a piece at a time, and shuffled again for each piece.

    Args:
        rows: The rows in an epoch.
        seeds: How many seeds take turns to read.
        longest: The most positions that one read covers.
        room: The bytes that the kept orders may take.
    """

    def __init__(self, rows: int, seeds: int, longest: int, room: int) -> None:
        self._rows, self._dtype = rows, np.min_scalar_type(rows - 1)
        # A read may straddle two pieces, so each seed needs room for two.
        most = max(1, room // (2 * seeds * self._dtype.itemsize))
        self._size = math.ceil(rows / math.ceil(rows / most))
        entry = self._size * self._dtype.itemsize + _ENTRY_BYTES
        in_use = seeds * (math.ceil(2 * longest / self._size) + 1)
        entries = min(max(in_use, _SPARE_BYTES // entry), max(room // entry, 2 * seeds))
        # NumPy promises that RandomState, unlike Generator, never changes its stream. Making one
        # takes ten times as long as seeding it.
        piece = functools.partial(_piece, np.random.RandomState(0), rows, self._size, self._dtype)
        self._piece = functools.lru_cache(entries)(piece)

    def fill(self, rows: np.ndarray, seeds: Sequence[int], start: int) -> None:
        """Writes each seed's order, from position `start`, to `rows` of shape [seeds, count]."""
        for epoch, first, part in self._spans(start, rows.shape[1]):
            length = part.stop - part.start
            rows[:, :length] = [self._piece(seed, epoch, first)[part] for seed in seeds]
            rows = rows[:, length:]

    def shuffle(self, seeds: Sequence[int], start: int, count: int) -> Iterator[None]:
        """Does the shuffling that `fill` will need. It yields often, so a caller can stop it."""
        for epoch, first, _ in self._spans(start, count):
            for seed in seeds:
                self._piece(seed, epoch, first)
                yield

    def _spans(self, start: int, count: int) -> Iterator[tuple[int, int, slice]]:
        """The epoch, the first position and the wanted part of each piece in a run of positions."""
        while count:
            epoch, position = divmod(start, self._rows)
            offset = position % self._size
            length = min(count, self._size - offset, self._rows - position)
            yield epoch, position - offset, slice(offset, offset + length)
            start, count = start + length, count - length


def _piece(
    random: np.random.RandomState,
    rows: int,
    size: int,
    dtype: np.dtype,
    seed: int,
    epoch: int,
    first: int,
) -> np.ndarray:
    random.seed([seed, epoch])
    return random.permutation(rows)[first : first + size].astype(dtype)
