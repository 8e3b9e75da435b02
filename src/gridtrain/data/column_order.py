"""Gives every DataFrame of a data set the columns of its first training batch, in that order."""

import dataclasses
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from gridtrain.data import splits
from gridtrain.data.dataset import Dataset
from gridtrain.data.frames import Columns, columns_of, in_order


class ColumnOrder:
    """Puts a batch's columns in the order of the first batch that it was called with.

    Args:
        whole: Whether a batch is `(any pytree, ())`. That pytree may itself be a pair.
    """

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._columns: Columns | None = None
        self._of_inputs: Columns = {}

    def __call__(self, batch: Any, name: str) -> Any:
        if self._columns is None:
            self._columns = columns_of(batch)
            if self._columns:
                inputs = splits.as_pair(batch, name)[0]
                if self._whole and splits.is_pair(inputs):
                    inputs = splits.as_pair(inputs, name)[0]
                self._of_inputs = columns_of(inputs)
        return in_order(batch, self._columns, name)

    def imposed_on(self, dataset: Dataset) -> Dataset:
        """The data set, with its streams and its encoder made to keep this order."""
        if not self._columns:
            return dataset
        from gridtrain.data.encoding import Encoder  # late: the table readers are slow to import

        changes: dict[str, Any] = {}
        for name in ("train", "val", "test"):
            split = getattr(dataset, name)
            if split is not None and splits.form(split, name) == "stream":
                changes[name] = _OrderedStream(split, self._columns, f"a batch of {name}")
        encoder = dataclasses.replace(dataset.encoder or Encoder(), frames=self._of_inputs)
        return dataclasses.replace(dataset, **changes, encoder=encoder)


@dataclass(frozen=True, eq=False)
class _OrderedStream:
    """A re-iterable whose batches come with their columns in order."""

    stream: Iterable[Any]
    columns: Columns
    name: str

    def __iter__(self) -> Iterator[Any]:
        return (in_order(batch, self.columns, self.name) for batch in self.stream)

    def __len__(self) -> int:
        if not isinstance(self.stream, Sized):
            raise TypeError("the stream has no length")
        return len(self.stream)
