"""Predicts with the trained model in this folder. requirements.txt lists what that needs.

    from predict import predict
    predict(inputs)

A classifier also has `classes`, `classify(inputs)` and `predict_proba(inputs)`. The inputs are raw:
for a table, a DataFrame, a dict of columns or a list of dicts. They are prepared as in training.
"""

import functools
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

_FOLDER = Path(__file__).resolve().parent
_ABOUT = json.loads((_FOLDER / "preprocessing.json").read_text(encoding="utf-8"))

sys.path.append(str(_FOLDER))
_Encoder = importlib.import_module(f"{_ABOUT['package']}.data.encoding").Encoder
sys.path.pop()
_ENCODERS = [_Encoder.from_json(each) for each in _ABOUT["encoders"]]

classes = None if _ABOUT["classes"] is None else np.array(_ABOUT["classes"])
"""A classifier's labels, in the order of the columns of `predict_proba`."""


def predict(inputs: Any) -> Any:
    """The model's outputs, with a row for each row of the inputs."""
    return _call("model.jax", *(encoder.transform(inputs) for encoder in _ENCODERS))


def predict_proba(inputs: Any) -> np.ndarray:
    """A classifier's probabilities, of shape [rows, classes]."""
    return _call("probabilities.jax", predict(inputs))


def classify(inputs: Any) -> np.ndarray:
    """A classifier's label for each row."""
    indices, labels = _call("classify.jax", predict(inputs)), _ENCODERS[0].labels
    return indices if labels is None else np.array(labels)[indices]


def _call(file: str, *arguments: Any) -> Any:
    function = _load(file)
    shapes = jax.tree.unflatten(function.in_tree, function.in_avals)[0]
    with jax.enable_x64(_ABOUT["float64"]):
        results = function.call(*jax.tree.map(_as_array, shapes, arguments))
    return jax.tree.map(np.array, results)


@functools.cache
def _load(file: str) -> jax.export.Exported:
    if not (_FOLDER / file).exists():
        raise ValueError(f"this model has no {file}, as its outputs do not give that. Use predict.")
    return jax.export.deserialize(bytearray((_FOLDER / file).read_bytes()))


def _as_array(shape: Any, values: Any) -> np.ndarray:
    array = np.asarray(values, shape.dtype)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise ValueError("the input has NaN. Fill those values in, or drop those rows.")
    if array.dtype.kind != "f" and (array != np.asarray(values)).any():
        raise ValueError(f"the input must hold whole numbers that fit {shape.dtype}.")
    return array
