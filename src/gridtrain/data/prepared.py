"""A data set, checked and ready to train and evaluate on, whatever form its splits came in."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches import sources
from gridtrain.data.batches.loader import Loader, own_batch
from gridtrain.data.batches.rewinding import Rewinding
from gridtrain.data.batches.shuffled import Shuffled
from gridtrain.data.batches.survey import Survey, survey
from gridtrain.data.column_order import ColumnOrder
from gridtrain.data.dataset import Dataset
from gridtrain.data.splits import Batch
from gridtrain.errors import InputError
from gridtrain.jax_config import seed_key

TRAIN_ROWS_SCORED = 10_000
"""Training metrics are taken on a fixed sample of at most this many rows."""
_ROWS_DRAWN = 2_048
_BYTES_DRAWN = 64_000_000
_MOST_ROWS_IN_UPDATE = 100_000_000
_BYTES_JOINED = 2**28
"""A stream up to this size can be evaluated as one batch."""
_MOST_STEPS = 2**31 - 1
"""Steps are counted in int32. Grain gives an endless data set a length far above this."""
_NAMES = {"train": "the training data", "val": "the validation data", "test": "the test data"}

Scored = tuple[Batch, np.ndarray]
"""A batch, and each row's split as an index into `Prepared.names`; -1 marks padding."""


class Prepared:
    """A checked data set, which gives batches for training and for evaluation.

    All the groups of members that train on one data set share one of these.

    Args:
        dataset: The splits.
        whole: Whether a batch may be any pytree, and not only inputs and targets. It is then held
            as the pair `(batch, ())`.
        eval_batches: The batches of a `val` or `test` loader that one evaluation reads, if not all.
    """

    def __init__(
        self, dataset: Dataset, whole: bool = False, eval_batches: int | None = None
    ) -> None:
        self.names = tuple(name for name in _NAMES if getattr(dataset, name) is not None)
        self._forms = {
            name: splits.form(getattr(dataset, name), name, whole) for name in self.names
        }
        self.streams = "stream" in self._forms.values()
        self.is_arrays = set(self._forms.values()) == {"arrays"}
        self.train_form = self._forms["train"]
        streamed = [name for name in self.names if self.is_streamed(name)]
        for name in streamed:
            _check_apart(getattr(dataset, name), name, dataset.train)
        if eval_batches and not streamed:
            raise InputError(
                f"eval_batches={eval_batches} has no effect: it counts the batches of a loader, "
                "and neither val nor test is one. Drop it."
            )
        source = Rewinding(dataset.train) if self.train_form == "stream" else None
        if source is not None:
            dataset = dataclasses.replace(dataset, train=source)
        self._columns = ColumnOrder(whole)
        self._first_batches: dict[str, Batch] = {}
        wrapped = {}
        if whole:
            wrapped = {n: splits.without_targets(getattr(dataset, n), n) for n in self.names}
        self.dataset = dataclasses.replace(dataset, **wrapped)
        self.arrays = {name: self._read(name) for name in self.names}
        """Each split whole or, where it is drawn or streamed, its first rows."""
        self.dataset = self._columns.imposed_on(self.dataset)
        self._loaders: dict[str, Loader] = {}
        turn = threading.Lock()
        for name in self.names:
            if self._forms[name] == "stream":
                most, own = (None, source) if name == "train" else (eval_batches, None)
                self._loaders[name] = Loader(getattr(self.dataset, name), name, turn, most, own)
        for name in streamed:
            self._loaders[name].check_ends()
        self.example: Batch = splits.take_rows(self.arrays["train"], np.zeros(2, int))
        self.pairs = {
            n: self.as_pair(each[0]) if whole else each for n, each in self.arrays.items()
        }
        """`arrays` as inputs and targets, where they have that form."""
        targets = self.pairs["train"][1]
        self.has_labels = isinstance(targets, np.ndarray) and targets.dtype.kind in "iub"

    @staticmethod
    def as_pair(batch: Any) -> Batch:
        """A whole batch as inputs and targets. It has no targets unless it has a pair's form."""
        return splits.as_pair(batch, "a batch") if splits.is_pair(batch) else (batch, ())

    def _read(self, name: str) -> Batch:
        split = getattr(self.dataset, name)
        if self._forms[name] == "arrays":
            return splits.read_batch(self._columns(split, _NAMES[name]), _NAMES[name])
        if self._forms[name] == "sampler":
            key, sample = seed_key(2**31 + self.names.index(name)), jax.jit(split)
            split = (sample(jax.random.fold_in(key, index)) for index in itertools.count())
        batches: list[Batch] = []
        for item in split:
            batch = own_batch(self._columns(item, _NAMES[name]), _NAMES[name])
            if batches and splits.signature(batch, 1) != splits.signature(batches[0], 1):
                break
            batches.append(batch)
            if len(batches) * splits.count_rows(batch) >= _ROWS_DRAWN:
                break
            if len(batches) * splits.count_bytes(batch) >= _BYTES_DRAWN:
                break
        if not batches:
            raise InputError(f"{name} gave no batches. It needs at least one.")
        return splits.join_rows(batches)

    def only(self, names: tuple[str, ...]) -> "Prepared":
        """The same data, for an evaluation of only these splits."""
        part = copy.copy(self)
        part.names = names
        return part

    def first_batch(self, name: str) -> Batch:
        """The first batch of a split that is a stream. It is read once."""
        if name not in self._first_batches:
            self._first_batches[name] = next(iter(self._loaders[name]))
        return self._first_batches[name]

    def source(
        self, batch_size: int | str, accumulate: int, order: str, check: sources.Check
    ) -> sources.BatchSource:
        """Where the training batches come from. `order` is a value of `batch_order`."""
        train, per_seed = self.dataset.train, order != "shared"
        if self.train_form != "arrays" and batch_size == "full":
            raise InputError("batch_size=full needs arrays, and train gives batches of its own.")
        if self.train_form == "sampler":
            return sources.FromSampler(
                lambda key: splits.as_pair(train(key), "train"), accumulate, per_seed
            )
        if self.train_form == "stream":
            if order == "sampled":
                raise InputError(
                    "batch_order=sampled draws rows from arrays, and train is a loader with an "
                    "order of its own. Pass arrays, or drop batch_order."
                )
            loader, first = self._loaders["train"], self.first_batch("train")
            return sources.Streamed(
                loader, first, accumulate, check, lambda: self._surveys["train"].forms
            )
        arrays = self.arrays["train"]
        if isinstance(batch_size, str) or batch_size >= splits.count_rows(arrays):
            return sources.FullBatch(arrays)
        if batch_size * accumulate > _MOST_ROWS_IN_UPDATE:
            raise InputError(
                f"batch_size={batch_size} accumulate={accumulate}: that is "
                f"{batch_size * accumulate:,} rows in an update, and the limit is "
                f"{_MOST_ROWS_IN_UPDATE:,}. Lower one of them, or use batch_size=full."
            )
        if order == "sampled":
            return sources.SampledRows(arrays, batch_size, accumulate)
        return Shuffled(arrays, batch_size, accumulate, per_seed)

    def steps_in(self, epochs: float, batch_size: int | str, accumulate: int) -> int:
        """The updates that `epochs` passes take, rounded up."""
        if self.train_form == "sampler":
            raise InputError(
                f"epochs={epochs:g}: a function of a key has no end. Set steps instead."
            )
        rows = splits.count_rows(self.arrays["train"])
        if self.train_form == "stream":
            per_epoch = self._loaders["train"].count / accumulate
        elif isinstance(batch_size, str) or batch_size >= rows:
            per_epoch = 1
        else:
            per_epoch = rows / (batch_size * accumulate)
        steps = math.ceil(round(epochs * per_epoch, 6))
        if steps > _MOST_STEPS:
            raise InputError(
                f"epochs={epochs:g}: that is {steps:.3g} steps, and the limit is {_MOST_STEPS:,}. "
                "Use fewer, or set steps if train repeats without end."
            )
        return max(1, steps)

    def has_arrays(self, *names: str) -> bool:
        """Whether all these splits are arrays, and not loaders or functions of a key."""
        return all(self._forms[name] == "arrays" for name in names)

    def is_streamed(self, name: str) -> bool:
        """Whether each evaluation reads this split anew. It never reads `train`."""
        return name != "train" and self._forms[name] == "stream"

    def scored_rows(self, name: str) -> int | None:
        """How many of a split's rows are evaluated. None for a stream that cannot be one batch."""
        if self.is_streamed(name):
            return self._streamed_rows[name]
        rows = splits.count_rows(self.arrays[name])
        return min(rows, TRAIN_ROWS_SCORED) if name == "train" else rows

    @functools.cached_property
    def _streamed_rows(self) -> dict[str, int | None]:
        def count(name: str) -> int | None:
            rows, size, shapes = 0, 0, splits.signature(self.arrays[name], 1)
            for batch in self._loaders[name]:
                rows, size = rows + splits.count_rows(batch), size + splits.count_bytes(batch)
                if size > _BYTES_JOINED or splits.signature(batch, 1) != shapes:
                    return None
            return rows

        return {name: count(name) for name in self.names if self.is_streamed(name)}

    def scored_arrays(
        self, most_rows: int, together: Mapping[str, int] | None = None
    ) -> list[Scored]:
        """The batches to evaluate, from the splits that are not streamed.

        Splits share batches of at most `most_rows`, so that one program with next to no padding
        serves them all. With `together`, each has batches of that size instead, and no padding.
        """
        labelled = {}
        for index, name in enumerate(self.names):
            batch = self.arrays[name]
            rows = splits.count_rows(batch)
            if name == "train" and rows > TRAIN_ROWS_SCORED:
                sample = np.random.RandomState(0).permutation(rows)[:TRAIN_ROWS_SCORED]
                batch = splits.take_rows(batch, sample)
            if not self.is_streamed(name):
                labelled[name] = (batch, np.full(splits.count_rows(batch), index, np.int32))
        scored: list[Scored] = []
        if together:
            for name, own in labelled.items():
                scored += _cut(own, together[name], pad=False)
            return scored
        for _, alike in itertools.groupby(labelled.values(), lambda s: splits.signature(s, 1)):
            joined = splits.join_rows(list(alike))
            rows = splits.count_rows(joined)
            batches = math.ceil(rows / most_rows)
            scored += _cut(joined, math.ceil(rows / batches), pad=True)
        return scored

    def scored_streams(
        self, most_rows: int, together: Mapping[str, int] | None, check: sources.Check
    ) -> Iterator[Scored]:
        """One pass over the streamed splits. A size of 0 in `together` keeps a loader's batches."""
        if self.streams:
            batches = self._scored_streams(most_rows, together, check)
            with contextlib.closing(sources.ReadAhead(batches, 2)) as ahead:
                yield from ahead

    def _scored_streams(
        self, most_rows: int, together: Mapping[str, int] | None, check: sources.Check
    ) -> Iterator[Scored]:
        for name in filter(self.is_streamed, self.names):
            batches, size = self._one_pass(name, check), 0
            if together:
                yield from _rebatched(batches, together[name]) if together[name] else batches
                continue
            for scored in batches:
                size = size or min(splits.count_rows(scored), most_rows)
                yield from _cut(scored, size, pad=True)

    def scored_forms(self, most_rows: int, together: Mapping[str, int] | None) -> Iterator[Scored]:
        """Zeros in the shapes that `scored_streams` gives each form of a loader's batches."""
        for name in filter(self.is_streamed, self.names):
            first = splits.count_rows(self.first_batch(name))
            size = together[name] if together else min(first, most_rows)
            for form in self._surveys[name].forms:
                rows = size or splits.count_rows(form)
                zeros = jax.tree.map(lambda x, n=rows: np.zeros((n, *x.shape[1:]), x.dtype), form)
                yield zeros, np.full(rows, self.names.index(name), np.int32)

    def _one_pass(self, name: str, check: sources.Check) -> Iterator[Scored]:
        for batch in self._loaders[name]:
            check(batch, self._loaders[name].name)
            yield batch, np.full(splits.count_rows(batch), self.names.index(name), np.int32)

    @functools.cached_property
    def fingerprint(self) -> str:
        """The `digest` of all the splits."""
        return self.digest(self.names)

    def digest(self, names: Iterable[str]) -> str:
        """A hash of these splits, apart from any that are loaders."""
        return splits.hash_arrays({n: self.arrays[n] for n in names if n not in self._loaders})

    @property
    def surveys(self) -> dict[str, dict[str, Any]]:
        """By split, the digests that reading each loader gives."""
        return {name: each.digests for name, each in self._surveys.items()}

    @functools.cached_property
    def _surveys(self) -> dict[str, Survey]:
        return {
            name: survey(loader, self.first_batch(name), self.arrays[name])
            for name, loader in self._loaders.items()
        }


def _check_apart(stream: Iterable[Any], name: str, train: Any) -> None:
    """Refuses a stream that cannot be read in the middle of training."""
    if stream is train and iter(stream) is iter(stream):  # as with persistent workers
        raise InputError(
            f"{name} is the same loader as train, and it can make only one pass at a time. "
            f"Make a second loader for {name}, or leave it out."
        )


def _rebatched(batches: Iterable[Scored], size: int) -> Iterator[Scored]:
    """The same rows in batches of `size`. One is short at the end, or where the shapes change."""
    for _, alike in itertools.groupby(batches, lambda scored: splits.signature(scored, 1)):
        waiting, rows = [], 0
        for scored in alike:
            waiting.append(scored)
            rows += splits.count_rows(scored)
            if rows >= size:
                waiting = list(_cut(splits.join_rows(waiting), size, pad=False))
                full, rows = divmod(rows, size)
                yield from waiting[:full]
                waiting = waiting[full:]
        if waiting:
            yield splits.join_rows(waiting)


def _cut(scored: Scored, size: int, *, pad: bool) -> Iterator[Scored]:
    """Batches of `size` rows. The last is short, or padded with copies that belong to no split."""
    batch, labels = scored
    for start in range(0, len(labels), size):
        if not pad or start + size <= len(labels):
            yield splits.take_rows(scored, slice(start, start + size))
        else:
            rows = np.arange(start, start + size)
            real = np.minimum(rows, len(labels) - 1)
            yield splits.take_rows(batch, real), np.where(rows == real, labels[real], -1)
