"""Reads a loader before training, so that a later command can tell whether its data is the same.

A loader is known by the rows of a pass, in any order. One that shuffles and drops its last batch
leaves out other rows each time, so passes are read until every row has turned up.
"""

import hashlib
import itertools
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.loader import Loader
from gridtrain.data.splits import Batch
from gridtrain.grid.ids import digest

_SECONDS, _SECONDS_WITHOUT_LENGTH = 30.0, 10.0
"""A pass is given up if it looks like taking longer than this."""
_MOST_BATCHES, _MOST_BATCHES_WITHOUT_LENGTH = 1_000_000, 4_096
_MOST_PASSES = 24
_LEAST_BATCHES = 24
"""Over fewer batches than this, a shuffle could repeat its order by chance."""
_START = 8
"""The first batches of a pass, which stand for its order."""
_CHANCE_OF_A_MISS = 1e-4
MOST_FORMS = 32
"""The user's code is traced for each form of batch, up to this many."""


class Survey(NamedTuple):
    """What reading a loader has shown."""

    digests: dict[str, Any]
    """As a fingerprint stores them."""
    forms: list[Batch]
    """The different shapes of its batches, from the smallest to the largest."""


class _Unknown(Exception):
    """Says why the rows cannot be known, as the end of the sentence "The loader ..."."""


def survey(loader: Loader, first: Batch, sample: Batch) -> Survey:
    """Reads a loader for its digests and the forms of its batches.

    Args:
        loader: It is read for two passes or more, unless it is long.
        first: The batch whose shapes the step is traced with.
        sample: The first rows, whose shapes the rest of the task is traced with.

    Returns:
        The digests are `shape` and `sample` for those two, `forms` for all shapes, and whether
        shapes are `ragged`. `order` is of its first batches, or None if it shuffles, and `recipe`
        is then of its own code. `rows` is of them all in any order, with `drops` if a pass leaves
        some out. `unknown` says why it cannot be compared.
    """
    reading = _Reading(loader)
    found: dict[str, Any] = {"shape": f"{loader.length} {_shapes(first)}"}
    found["sample"] = _shapes(sample)
    try:
        found["rows"], found["drops"] = reading.rows()
    except _Unknown as reason:
        found["unknown"] = str(reason)
    except Exception:
        if loader.split != "train":
            raise
        found["unknown"] = "fails part-way"  # training reports that, if it gets so far
    if reading.batch_rows:
        found["batch_rows"] = reading.batch_rows
    order = reading.starts[0] if len(set(reading.starts)) == 1 else None
    if order is None and loader.source is not None:
        found["recipe"] = loader.source.recipe()
    forms = sorted(reading.forms.values(), key=lambda x: (splits.count_bytes(x), _shapes(x)))
    found["forms"] = digest(repr([*map(_shapes, forms)]))
    if len(forms) > MOST_FORMS:
        found.setdefault("unknown", f"has batches of over {MOST_FORMS} shapes")
        forms = [forms[at] for at in np.linspace(0, len(forms) - 1, MOST_FORMS).astype(int)]
    return Survey(found | {"order": order, "ragged": len(reading.shapes) > 1}, forms)


class _Reading:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.starts: list[str] = []
        """A digest of the start of each pass."""
        self.shapes: set[tuple[Any, ...]] = set()
        """Those of the batches, apart from the last of each pass."""
        self.forms: dict[tuple[Any, ...], Batch] = {}
        """The shapes of every batch, by their signature."""
        self.batch_rows = 0.0
        """The mean size of a batch, once a whole pass has been read."""

    def rows(self) -> tuple[str, bool]:
        """A digest of the rows that passes draw on, and whether each pass leaves some out."""
        seen, sizes = self._pass()
        rows = len(seen)
        self.batch_rows = rows / len(sizes)
        for passes in range(2, _MOST_PASSES + 1):
            new, new_sizes = self._pass()
            before, seen = len(seen), np.union1d(seen, new)
            dropped = len(seen) - rows
            if (len(new), len(new_sizes)) != (rows, len(sizes)) or dropped >= max(sizes):
                break
            missed = len(seen) * (max(dropped, 1) / max(len(seen), 2)) ** passes
            is_sure = missed <= _CHANCE_OF_A_MISS and passes * len(sizes) >= _LEAST_BATCHES
            if len(seen) == before and (is_sure or passes == _MOST_PASSES):
                counts = np.array([rows, len(sizes)], np.int64)
                return splits.hash_arrays([seen, counts]), dropped > 0
        raise _Unknown("gives other rows on each pass")

    def _pass(self) -> tuple[np.ndarray, list[int]]:
        """A distinct number for each row, and the size of each batch."""
        hashes: list[np.ndarray] = []
        shapes: tuple[Any, ...] = ()
        began, kind = 0.0, b""
        for batch in self._loader:
            began = began or time.monotonic()  # a loader may be slow to start
            if hashes:
                self.shapes.add(shapes)
            before, shapes = shapes, splits.signature(batch)
            if shapes != before:
                kind = _kind(batch)
                self.forms[shapes] = jax.tree.map(
                    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), batch
                )
            hashes.append(_row_hashes(batch, kind))
            if _is_too_long(len(hashes), self._loader.length, time.monotonic() - began):
                break
        else:
            self.starts.append(splits.hash_arrays(hashes[:_START]))
            rows = np.sort(np.concatenate(hashes))
            earlier_copies = np.arange(len(rows)) - np.searchsorted(rows, rows)
            return rows + earlier_copies.astype(np.uint64), [*map(len, hashes)]
        again = [_row_hashes(b, _kind(b)) for b in itertools.islice(self._loader, _START)]
        self.starts += [splits.hash_arrays(hashes[:_START]), splits.hash_arrays(again)]
        raise _Unknown("is too long to read through")


def _is_too_long(read: int, length: int, seconds: float) -> bool:
    # The clock is seldom asked, so that a seeded loader is read equally far in every run and then
    # gives the same training batches.
    if read not in (16, 64, 256) and read % 1024:
        return False
    if length > read:
        return length > _MOST_BATCHES or seconds * length / read > _SECONDS
    if length == read:
        return False
    return read >= _MOST_BATCHES_WITHOUT_LENGTH or 4 * seconds > _SECONDS_WITHOUT_LENGTH


def _kind(batch: Batch) -> bytes:
    """A digest of the names, types and shapes of a row's arrays."""
    return splits.hash_arrays(splits.take_rows(batch, slice(0))).encode()


def _row_hashes(batch: Batch, kind: bytes) -> np.ndarray:
    """[rows]: 64 bits that follow from a row's values and its `_kind`."""
    rows = splits.count_rows(batch)
    columns = [np.ascontiguousarray(leaf).reshape(rows, -1) for leaf in jax.tree.leaves(batch)]
    data = np.hstack([column.view(np.uint8) for column in columns])
    digests = (hashlib.sha256(kind + row.tobytes()).digest()[:8] for row in data)
    return np.frombuffer(b"".join(digests), np.uint64)


def _shapes(tree: Any) -> str:
    return " ".join(f"{leaf.dtype.name}{list(leaf.shape)}" for leaf in jax.tree.leaves(tree))
