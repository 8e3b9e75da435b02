"""A table from a file of either kind, or from what a user holds in memory."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.data import disk
from gridtrain.data.phrases import counted, listed, quoted
from gridtrain.data.tables.delimited import read_delimited
from gridtrain.data.tables.dialect import Dialect
from gridtrain.data.tables.table import Table, from_columns
from gridtrain.errors import InputError


def read_table(path: Path, dialect: Dialect, expected: Collection[str]) -> Table:
    """A CSV, TSV or Parquet file that should have some of the `expected` columns."""
    if disk.first_bytes(path).startswith(b"PAR1"):
        return _read_parquet(path)
    return read_delimited(disk.read_bytes(path), path.name, dialect, expected)


def as_table(raw: Any, dialect: Dialect, layouts: Sequence[Sequence[str]]) -> Table:
    """Any form of raw inputs. An array's columns take the first of `layouts` that is as wide."""
    source = "the input"
    if isinstance(raw, str | os.PathLike):
        table = read_table(Path(raw).expanduser(), dialect, layouts[0])
        if dialect.header:
            return table
        # The names are positions, which shift in a file that lacks the target.
        cells = list(table.columns.values())
        layout = _layout((len(table), len(cells)), layouts, table.source)
        return replace(table, columns=dict(zip(layout, cells, strict=True)))
    if hasattr(raw, "column_names"):  # Arrow
        return from_columns({name: raw[name] for name in raw.column_names}, source)
    if hasattr(raw, "columns") and not all(isinstance(name, int) for name in raw.columns):
        return from_columns({name: raw[name] for name in raw.columns}, source)
    if hasattr(raw, "keys") and not all(isinstance(name, int) for name in list(raw.keys())):
        return from_columns(dict(raw), source)
    if isinstance(raw, Sequence) and raw and all(isinstance(row, Mapping) for row in raw):
        names = dict.fromkeys(name for row in raw for name in row)
        return from_columns({name: [row.get(name) for row in raw] for name in names}, source)

    array = np.asarray(raw, None if hasattr(raw, "__array__") else object)
    if array.ndim == 1:
        array = array[None] if len(layouts[0]) > 1 else array[:, None]
    layout = _layout(array.shape, layouts, source)
    return from_columns(dict(zip(layout, array.T, strict=True)), source)


def _layout(shape: tuple[int, ...], layouts: Sequence[Sequence[str]], source: str) -> Sequence[str]:
    for layout in layouts:
        if shape[1:] == (len(layout),):
            return layout
    raise InputError(
        f"{source} has the shape {shape}, but a row needs "
        f"{counted(len(layouts[0]), 'value')}: {listed(layouts[0], 20)}."
    )


def _read_parquet(path: Path) -> Table:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError(
            f"{path.name} is Parquet, which needs pyarrow: pip install 'gridtrain[parquet]'."
        ) from None
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy it again.") from None
    if not table.num_rows:
        raise InputError(f"{path.name} has no rows of data.")
    columns, notes = {}, []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):  # to_numpy would fill its nulls with a category
            column = column.cast(column.type.value_type)
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_nested(column.type):
            column = pa.chunked_array([list(map(str, column.to_pylist()))])
            notes.append(f"Read the lists or records in {quoted(name)} as text.")
        columns[name] = column.to_numpy()
    return replace(from_columns(columns, path.name), notes=tuple(notes))
