"""A user's re-iterable of batches. Everything that reads one past its start does so here."""

import functools
import itertools
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.rewinding import Rewinding
from gridtrain.data.splits import Batch
from gridtrain.errors import InputError

_MOST_COUNTED = 100_000
_MOST_SECONDS = 20.0
"""A loader with no length that is still going after either of these is taken to have no end."""
_MOST_BATCHES = 2**31 - 1
"""Grain gives an endless data set a length far above this."""
_END = object()


def own_batch(item: Any, name: str) -> Batch:
    """A checked copy of a batch. A loader may refill its arrays when it is asked for the next."""
    return jax.tree.map(np.array, splits.read_batch(item, name))


class Loader:
    """Gives passes of checked batches that nothing else holds.

    Args:
        batches: The user's loader.
        split: `train`, `val` or `test`.
        turn: Is held while a batch is made and copied. A data set's loaders share it, since they
            are read on different threads and may fill the same array.
        most: The batches at which a pass is cut off.
        source: The innermost loader of `batches`, if it is for training.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        split: str,
        turn: threading.Lock,
        most: int | None = None,
        source: Rewinding | None = None,
    ) -> None:
        self._batches, self.split, self._turn, self._most = batches, split, turn, most
        self.source = source
        self.name = "a training batch" if split == "train" else f"a batch of {split}"
        """What to call one of its batches in a message."""
        length = _length(batches)
        self.length = min(length or most, most) if most else length
        """The batches in a pass as far as they are known without reading it, or else 0."""

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(0)

    def repeated(self, skip: int) -> Iterator[Batch]:
        """One pass after another, without the first `skip` batches."""
        if self.source is not None:
            self.source.rewind()
        while True:
            for batch in self._pass(skip):
                if batch is None:
                    skip -= 1
                else:
                    yield batch

    def _pass(self, skip: int) -> Iterator[Any]:
        """None stands for each of the first `skip` batches, which saves checking them."""
        with self._turn:
            items = itertools.islice(self._batches, self._most)
        for index in itertools.count():
            with self._turn:
                item = next(items, _END)
                if item is _END:
                    break
                batch = None if index < skip else own_batch(item, self.name)
            # A length can be a little short, as when each of several workers has a last batch.
            if self.split != "train" and self.length and index > 2 * self.length + 100:
                raise self._endless(f"goes on far past its length of {self.length:,}")
            yield batch
        if not index:
            raise InputError(
                f"{self.split} gave no batches on a later pass. It must be re-iterable."
            )

    def check_ends(self) -> None:
        """Refuses a loader whose passes seem to have no end."""
        if self.count > _MOST_BATCHES:
            raise self._endless("has no end")

    @functools.cached_property
    def count(self) -> int:
        """The batches in a pass. A loader with no length is read to find out."""
        if self.length:
            return self.length
        count, began = 0, 0.0
        for count, _ in enumerate(self._batches, 1):
            began = began or time.monotonic()  # a loader may be slow to start
            if count > _MOST_COUNTED or time.monotonic() - began > _MOST_SECONDS:
                raise self._endless(f"has not ended after {count - 1:,} batches")
        return count

    def _endless(self, problem: str) -> InputError:
        if self.split == "train":
            rule, fix = "epochs counts its passes", "Set steps instead"
        else:
            rule = "each evaluation reads all of it"
            fix = "Set eval_batches to the number of batches to read"
        return InputError(
            f"{self.split} {problem}, and {rule}. {fix}, or give it an end and a true __len__."
        )


def _length(batches: Iterable[Any]) -> int:
    try:
        return len(batches) if isinstance(batches, Sized) else 0
    except TypeError:  # a DataLoader over an iterable data set has __len__, and it raises
        return 0
