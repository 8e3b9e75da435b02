"""Where a step's batches come from.

The host hands a compiled program one *feed* for a block of steps: row numbers for arrays that
stay on the device, the batches themselves for a stream, and nothing otherwise. Inside the
program, `take` turns one step's share of the feed into batches.
"""

import functools
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.feeds import FeedClock, FeedSpec, PaddedFeed
from gridtrain.data.batches.loader import Loader
from gridtrain.data.splits import Batch
from gridtrain.jax_config import carried, seed_key

Blocks = Callable[[Sequence[int]], Iterable[PaddedFeed]]
"""From the seeds of a tile's members to its feeds for a round of steps."""
Check = Callable[[Batch, str], None]
"""Refuses a streamed batch, by name, that the model cannot take."""


class BatchSource:
    """Where each step's batches come from. This base class gives `resident` at every step."""

    per_seed = False
    """Whether the feed differs between seeds."""
    ragged = False
    """Whether the feed's shapes can differ between steps."""
    feed_bytes = 0
    """The size of one step's feed for one member."""
    if_slow = ""
    """What to tell the user if the device has to wait for the feed."""

    def __init__(self, resident: Any = None) -> None:
        self.resident = resident
        """Arrays that stay on the device."""
        self.clock = FeedClock()

    def take(self, resident: Any, feed: Any, seed: jax.Array, step: jax.Array) -> Any:
        """One step's data. Runs on the device."""
        return resident

    def open(self, start: int, spec: FeedSpec, seeds: int) -> "Reader":
        """A reader at step `start`, for members that have `seeds` distinct seeds."""
        return Reader(self, start, spec)

    def example_feed(self) -> Any:
        """One step's feed, for its shapes."""
        return None

    def batch_shape(self) -> Any:
        """The shapes of what `take` returns."""
        return self._batch_shape

    def later_shapes(self) -> list[Any]:
        """Other shapes that `take` may return. To find them, it may read a loader through."""
        return []

    @functools.cached_property
    def _batch_shape(self) -> Any:
        arguments = (self.resident, self.example_feed(), np.uint32(0), np.int32(0))
        return jax.eval_shape(self.take, *arguments)


class Reader:
    """Walks through a source, a round of steps at a time."""

    longest_round = 2**31

    def __init__(self, source: BatchSource, start: int, spec: FeedSpec) -> None:
        self._source, self._step, self._spec = source, start, spec

    def read(self, count: int) -> Blocks:
        """Moves on `count` steps. Tiles may ask for their feeds from many threads at once."""
        start, self._step = self._step, self._step + count
        return functools.partial(self._blocks, start, count)

    def _blocks(self, start: int, count: int, seeds: Sequence[int]) -> Iterator[PaddedFeed]:
        return ((None, steps) for _, steps in self._spec.blocks(start, count))

    def close(self) -> None:
        """Releases whatever reads ahead."""


def _pad(feed: Any, capacity: int) -> Any:
    def pad(leaf: np.ndarray) -> np.ndarray:
        if len(leaf) == capacity:
            return leaf
        padded = np.zeros((capacity, *leaf.shape[1:]), leaf.dtype)
        padded[: len(leaf)] = leaf
        return padded

    return jax.tree.map(pad, feed)


# The sources below give a step as a list of stacks of batches, [accumulate, rows, ...].
# It is a list because a stream's short last batch cannot be stacked with the others.


class FullBatch(BatchSource):
    """Every training row at every step."""

    def take(self, resident: Batch, feed: None, seed: jax.Array, step: jax.Array) -> list[Batch]:
        return [jax.tree.map(lambda leaf: leaf[None], resident)]


def gather_rows(arrays: Batch, rows: jax.Array) -> Batch:
    """On the device: these rows of each array. They must be in range."""
    return jax.tree.map(
        lambda leaf: leaf.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False),
        arrays,
    )


class FromSampler(BatchSource):
    """Batches made on the device by a function of a key.

    Args:
        sample: From a key to a batch.
        accumulate: The batches in one step.
        own_keys: Whether each seed draws batches of its own. If not, all get those of seed 0.
    """

    def __init__(self, sample: Callable[[jax.Array], Any], accumulate: int, own_keys: bool) -> None:
        super().__init__()
        self._sample, self._accumulate, self._own_keys = sample, accumulate, own_keys

    def take(self, resident: None, feed: None, seed: jax.Array, step: jax.Array) -> list[Any]:
        # Steps are never negative, so this stream cannot meet dropout's fold_in(key, step).
        root = jax.random.fold_in(seed_key(seed if self._own_keys else 0), np.uint32(2**32 - 1))
        batches = step * self._accumulate + np.arange(self._accumulate)
        return [jax.vmap(lambda batch: self._sample(jax.random.fold_in(root, batch)))(batches)]


class SampledRows(BatchSource):
    """Batches of arrays on the device, whose rows are drawn there too, with replacement."""

    def __init__(self, arrays: Batch, batch_size: int, accumulate: int) -> None:
        super().__init__(arrays)
        rows = splits.count_rows(arrays)
        self._rows = FromSampler(
            lambda key: jax.random.randint(key, (batch_size,), 0, rows, np.int32),
            accumulate,
            own_keys=True,
        )

    def take(self, resident: Batch, feed: None, seed: jax.Array, step: jax.Array) -> list[Batch]:
        return [gather_rows(resident, rows) for rows in self._rows.take(None, None, seed, step)]


class Streamed(BatchSource):
    """Batches from a re-iterable on the host, in its order, the same for every member."""

    ragged = True
    if_slow = (
        "most of the training time goes to waiting for train's next batch. Give the loader more "
        "workers, or pass arrays if they fit on the device."
    )

    def __init__(
        self,
        batches: Loader,
        first: Batch,
        accumulate: int,
        check: Check,
        forms: Callable[[], list[Batch]],
    ) -> None:
        """`forms` reads the loader for the different shapes of its batches."""
        super().__init__()
        self._check, self._forms = check, forms
        self.batches, self._first, self.accumulate = batches, first, accumulate
        self.feed_bytes = accumulate * splits.count_bytes(first)

    def take(self, resident: None, feed: Any, seed: jax.Array, step: jax.Array) -> list[Batch]:
        return feed

    def open(self, start: int, spec: FeedSpec, seeds: int) -> Reader:
        return StreamReader(
            ReadAhead(self.steps(start), StreamReader.round_for(spec)), spec, self.clock
        )

    def example_feed(self) -> list[Batch]:
        return _stack_alike([self._first] * self.accumulate)

    def later_shapes(self) -> list[Any]:
        def stacked(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.accumulate, *leaf.shape), leaf.dtype)

        return [[jax.tree.map(stacked, form)] for form in self._forms()]

    def steps(self, start: int) -> Iterator[list[Batch]]:
        """The batches of each step from `start` on. To get there, it reads all before."""
        batches = self.batches.repeated(start * self.accumulate)
        while True:
            step = list(itertools.islice(batches, self.accumulate))
            for batch in step:
                self._check(batch, self.batches.name)
            yield _stack_alike(step)


def _stack_alike(items: list[Any]) -> list[Any]:
    """Stacks each run of neighbours that have equal shapes."""
    runs = itertools.groupby(items, splits.signature)
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *run) for _, run in runs]


class ReadAhead:
    """Runs an iterator on a thread of its own, up to `room` items ahead of its reader.

    Loaders must be iterated through this and never on a pool's thread: a process forked from one,
    as a DataLoader's worker is, exits with an error that PyTorch raises in the main thread.
    """

    def __init__(self, items: Iterator[Any], room: int) -> None:
        self._ready: queue.Queue[Any] = queue.Queue(room)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=carried(self._prefetch), args=(items,), daemon=True)
        self._thread.start()

    def _prefetch(self, items: Iterator[Any]) -> None:
        try:
            while not self._closed.is_set():
                self._ready.put(next(items))
        except BaseException as error:  # raised again on the reader's thread, StopIteration too
            self._ready.put(error)

    def __iter__(self) -> "ReadAhead":
        return self

    def __next__(self) -> Any:
        item = self._ready.get()
        if isinstance(item, BaseException):
            raise item
        return item

    def close(self) -> None:
        """Waits for the thread, as the next reader must have the loader to itself."""
        self._closed.set()
        while self._thread.is_alive():
            while not self._ready.empty():
                self._ready.get()
            self._thread.join(0.01)


class StreamReader(Reader):
    """Stacks a stream's steps into feeds."""

    def __init__(
        self,
        steps: ReadAhead | Generator[list[Batch], None, None],
        spec: FeedSpec,
        clock: FeedClock,
    ) -> None:
        self._steps, self._capacity, self._clock = steps, spec.capacity, clock
        self.longest_round = self.round_for(spec)

    @staticmethod
    def round_for(spec: FeedSpec) -> int:
        """The most steps that are read at once, and ahead while the device trains."""
        return max(spec.capacity, 4)

    def read(self, count: int) -> Blocks:
        with self._clock.feeding():
            steps = [next(self._steps) for _ in range(count)]
        blocks = [
            (_pad(feed, self._capacity), splits.count_rows(feed))
            for first in range(0, count, self._capacity)
            for feed in _stack_alike(steps[first : first + self._capacity])
        ]
        return lambda seeds: blocks

    def close(self) -> None:
        self._steps.close()
