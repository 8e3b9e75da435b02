"""Shuffled epochs of arrays that stay on the device. A feed has their row numbers."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.device_order import DeviceOrder, epochs_at_once
from gridtrain.data.batches.feeds import BySeed, FeedSpec, PaddedFeed
from gridtrain.data.batches.order import RowOrder
from gridtrain.data.batches.sources import BatchSource, Reader, gather_rows
from gridtrain.data.splits import Batch

_WORTH_A_THREAD = 250_000
"""Row numbers in a feed. Fewer are shuffled in a few milliseconds."""


class Shuffled(BatchSource):
    """Batches drawn without replacement. A batch may straddle two epochs."""

    if_slow = (
        "the host spends most of the training time shuffling rows. With batch_order=sampled, "
        "the device draws each batch's rows itself, with replacement."
    )

    def __init__(self, arrays: Batch, batch_size: int, accumulate: int, per_seed: bool) -> None:
        super().__init__(arrays)
        self.per_seed = per_seed
        self.feed_bytes = 4 * accumulate * batch_size
        self.step_shape = (accumulate, batch_size)

    def take(self, resident: Batch, feed: Any, seed: jax.Array, step: jax.Array) -> list[Batch]:
        return [gather_rows(resident, feed)]

    def open(self, start: int, spec: FeedSpec, seeds: int) -> Reader:
        rows, longest = splits.count_rows(self.resident), spec.capacity * self.feed_bytes // 4
        epochs = epochs_at_once(rows, seeds, longest, spec.room)
        if spec.card and epochs:
            return _DeviceReader(self, start, spec, DeviceOrder(rows, epochs, spec.card))
        return _ShuffledReader(self, start, spec, seeds if self.per_seed else 1)

    def example_feed(self) -> np.ndarray:
        return np.zeros(self.step_shape, np.int32)


class _DeviceReader(Reader):
    """Makes each feed on the device that will read it."""

    def __init__(self, source: Shuffled, start: int, spec: FeedSpec, order: DeviceOrder) -> None:
        super().__init__(source, start, spec)
        self._step_shape, self._order = source.step_shape, order

    def _blocks(self, start: int, count: int, seeds: Sequence[int]) -> Iterator[PaddedFeed]:
        spec, step_rows = self._spec, int(np.prod(self._step_shape))
        if spec.table:
            seeds = sorted(set(seeds))
            seeds += seeds[-1:] * (-len(seeds) % spec.table)
        for first, steps in spec.blocks(start, count):
            rows = self._order.read(seeds, first * step_rows, (spec.capacity, *self._step_shape))
            yield BySeed(np.array(seeds, np.uint32), rows) if spec.table else rows, steps


class _ShuffledReader(Reader):
    """Shuffles for the next feed on a thread, while the device trains on this one."""

    def __init__(self, source: Shuffled, start: int, spec: FeedSpec, seeds: int) -> None:
        super().__init__(source, start, spec)
        self._step_shape, self._step_rows = source.step_shape, int(np.prod(source.step_shape))
        rows, longest = splits.count_rows(source.resident), spec.capacity * self._step_rows
        self._order, self._lock = RowOrder(rows, seeds, longest, spec.room), threading.Lock()
        self._ahead, self._closed = ThreadPoolExecutor(1, "gridtrain-shuffle"), False

    def _blocks(self, start: int, count: int, seeds: Sequence[int]) -> Iterator[PaddedFeed]:
        spec = self._spec
        if spec.table:
            seeds = sorted(set(seeds))
        elif not spec.is_mapped:
            seeds = [seeds[0] if self._source.per_seed else 0]
        ahead = min(count, spec.capacity)
        for first, steps in spec.blocks(start, count):
            rows = self._rows(seeds, first, steps)
            if len(seeds) * ahead * self._step_rows >= _WORTH_A_THREAD:
                self._ahead.submit(self._shuffle, seeds, first + steps, ahead)
            if spec.table:
                yield BySeed.of(np.array(seeds), rows, spec.table), steps
            else:
                yield rows if spec.is_mapped else rows[0], steps

    def _rows(self, seeds: Sequence[int], first: int, steps: int) -> np.ndarray:
        """[seeds, capacity, accumulate, batch_size]: row numbers, and zeros after `steps`."""
        rows = np.zeros((len(seeds), self._spec.capacity * self._step_rows), np.int32)
        with self._lock, self._source.clock.feeding():
            self._order.fill(rows[:, : steps * self._step_rows], seeds, first * self._step_rows)
        return rows.reshape(len(seeds), -1, *self._step_shape)

    def _shuffle(self, seeds: Sequence[int], first: int, steps: int) -> None:
        with self._lock, self._source.clock.feeding():
            for _ in self._order.shuffle(seeds, first * self._step_rows, steps * self._step_rows):
                if self._closed:
                    return

    def close(self) -> None:
        self._closed = True
        self._ahead.shutdown(cancel_futures=True)
