"""Prepares new inputs as the training rows were prepared, also in a later process."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gridtrain.data.frames import Columns, in_order
from gridtrain.data.phrases import quoted
from gridtrain.data.tables.columns import Column, NumberColumn, checked, read_categories
from gridtrain.data.tables.dates import read_dates
from gridtrain.data.tables.dialect import Dialect
from gridtrain.data.tables.features import Feature, OneHot, Scaled, encode
from gridtrain.data.tables.numerals import find_marks, read_numbers
from gridtrain.data.tables.reading import as_table
from gridtrain.data.tables.table import Table
from gridtrain.errors import InputError

_FORMAT = 1


@dataclass(frozen=True)
class Encoder:
    """What was done to a data set's inputs and labels. It is plain data, and stored as JSON."""

    labels: tuple[Any, ...] | None = None
    """The original label of each class index."""
    features: tuple[Feature, ...] = ()
    """For a table: how each column in use becomes inputs."""
    columns: tuple[str, ...] = ()
    """For a table: all its columns, in the file's order."""
    targets: tuple[str, ...] = ()
    dialect: Dialect | None = None
    shape: tuple[int, ...] | None = None
    """For arrays: the shape of one example, or None to pass inputs through."""
    divisor: int = 1
    """For arrays: 255 where they are pixels."""
    target_means: tuple[float, ...] = ()
    """For standardised targets: a value for each, in one example's order."""
    target_deviations: tuple[float, ...] = ()
    frames: Columns = field(default_factory=dict, hash=False)
    """For inputs that came as DataFrames: their columns, by their place among the inputs."""

    def in_own_units(self, outputs: Any) -> Any:
        """A model's outputs, with any scaling of the targets undone."""
        if not self.target_means:
            return outputs
        shape = getattr(outputs, "shape", ())
        if not shape or math.prod(shape[1:]) != len(self.target_means):
            raise InputError(
                "this model was trained with data.scale_target=true, and lacks one output for "
                "each target, so they cannot be scaled back. Scale the targets yourself instead."
            )
        deviations, means = np.reshape([self.target_deviations, self.target_means], (2, *shape[1:]))
        return (outputs * deviations + means).astype(np.float32)

    def transform(self, raw: Any) -> np.ndarray:
        """The model's inputs, a row for each row of `raw`.

        For a table, `raw` is a DataFrame, a dict of columns, a list of row dicts, the path of a
        file, or an array in the file's column order. For images, it is pixels from 0 to 255.
        """
        if self.features:
            return self._from_table(raw)
        if self.shape is None:
            return in_order(raw, self.frames, "the input")
        return self._from_array(raw, self.shape)

    def to_json(self) -> dict[str, Any]:
        """A dict that `json.dumps` takes and `from_json` reverses."""
        return {"format": _FORMAT, **_with_sequences_as(list, asdict(self))}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Encoder:
        """The encoder that `to_json` described. A field that is not stored gets its default."""
        try:
            fields = _with_sequences_as(tuple, stored)
            if fields.pop("format") != _FORMAT:
                raise InputError("this run was encoded by a newer gridtrain. Upgrade to open it.")
            fields["features"] = tuple(
                (OneHot if "categories" in each else Scaled)(**each) for each in fields["features"]
            )
            fields["dialect"] = fields["dialect"] and Dialect(**fields["dialect"])
            return cls(**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"this run's stored encoder is damaged ({error!r}).") from None

    def _from_table(self, raw: Any) -> np.ndarray:
        inputs = [name for name in self.columns if name not in self.targets]
        layouts = [inputs, self.columns, [feature.name for feature in self.features]]
        table = as_table(raw, self.dialect or Dialect(), layouts)
        names = {each: table.require(each.name, "cannot predict") for each in self.features}
        trained = {name: each.decimal for each, name in names.items() if isinstance(each, Scaled)}
        marks = find_marks(table, trained, trained)
        columns = {each: _read(each, table, name, marks) for each, name in names.items()}
        return encode(columns, len(table))

    def _from_array(self, raw: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            x = np.asarray(raw, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"the input must be an array of numbers, not {quoted(raw)}.") from None
        is_one_example = x.shape == shape
        is_rows = x.shape[1:] in (shape, (int(np.prod(shape)),))
        is_one_column = x.ndim == 1 and shape == (1,)
        if not (is_one_example or is_rows or is_one_column):
            raise InputError(f"the input has the shape {x.shape}, but one example is {shape}.")
        if self.divisor > 1 and x.size and 0 < x.max() <= 1 and (x % 1).any():
            raise InputError("these pixels are scaled to 0–1 already. Pass them as 0 to 255.")
        return x.reshape(-1, *shape) / np.float32(self.divisor)


def _read(feature: Feature, table: Table, name: str, marks: dict[str, str]) -> Column:
    """A column as the kind that it was in training, whatever these few rows look like."""
    cells = table.columns[name]
    if isinstance(feature, OneHot):
        return read_categories(name, cells)
    if feature.day_first is None:
        numbers, kind = read_numbers(cells, marks[name], feature.unit), "number"
    else:
        numbers, kind = read_dates(cells, feature.day_first), "date"
    rule = f"is not a {kind} like those in training. Correct or empty the cell."
    return NumberColumn(name, checked(table, name, numbers, rule))


def _with_sequences_as(kind: type, value: Any) -> Any:
    """A nested value with every list and tuple in it turned into `kind`."""
    if isinstance(value, dict):
        return {key: _with_sequences_as(kind, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return kind(_with_sequences_as(kind, item) for item in value)
    return value
