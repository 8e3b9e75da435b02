"""Arrays as binary within the page's JSON, so that no number is formatted in Python."""

import base64
from typing import Any

import numpy as np


def packed(array: np.ndarray) -> dict[str, Any]:
    """An array of floats, or of whole numbers from 0, as assets/page/data.js reads it.

    If all its values are equal, only one is stored.
    """
    length = len(array)
    if array.dtype.kind != "f":
        kind = np.min_scalar_type(int(array.max(initial=0)))
        array = array.astype(kind if kind.itemsize <= 4 else np.float64)
    if np.array_equal(array[1:], array[:-1], equal_nan=True):
        array = array[:1]
    raw = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "length": length, "base64": base64.b64encode(raw).decode()}


def measured(values: Any, dtype: np.dtype) -> dict[str, Any]:
    """Results, packed in the precision of the run's metrics."""
    with np.errstate(over="ignore"):
        return packed(np.asarray(values, float).astype(np.promote_types(dtype, np.float32)))
