"""Refuses class labels that a model's outputs cannot stand for."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gridtrain.data.splits import Batch
from gridtrain.errors import InputError
from gridtrain.task import metrics
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.trees import with_plain_dicts

Real = Callable[[np.ndarray], np.ndarray]
"""Maps targets to [rows, positions] flags, which are false for padding."""


def check_labels(
    outputs: Any, loss: ScoreFunction, batch: Batch, name: str, real: Real | None
) -> None:
    """Refuses labels past the model's outputs, which JAX would clamp or ignore in silence.

    `real` tells the labels from the padding, if there is any.
    """
    outputs = with_plain_dicts(outputs)
    if len({jax.tree.structure(outputs), jax.tree.structure(batch[1])}) > 1:
        return  # only the loss knows which output a target belongs to
    targets = batch[1]
    if real:
        flags = real(targets)
        targets = np.where(flags[..., None], targets.reshape(*flags.shape, -1), 0)
        targets = targets.reshape(batch[1].shape).astype(batch[1].dtype)
    is_array = hasattr(outputs, "shape")
    if loss.function is metrics.cross_entropy and is_array and metrics.is_single(outputs):
        _check_binary(targets, name)
    # The user's own loss may read a negative label as "ignore", and one output as a binary logit.
    strict = loss.is_strict
    for logits, labels in zip(jax.tree.leaves(outputs), jax.tree.leaves(targets), strict=True):
        is_column = strict and labels.shape[1:] == (*logits.shape[1:-1], 1) and logits.ndim > 1
        if labels.dtype.kind not in "iu" or not (is_column or logits.ndim == labels.ndim + 1):
            continue
        classes = logits.shape[-1]
        for label in (labels.max(), labels.min() if strict else 0):
            if classes > 1 and not 0 <= label < classes:
                row = np.argwhere(labels == label)[0][0]
                fix = "number the labels from 0" if label < 0 else "give the model more outputs"
                raise InputError(
                    f"the label {label} in row {row} of {name} is outside the model's {classes} "
                    f"outputs. If it marks padding, set ignore_label={label}. If it is a class, "
                    f"{fix}. If the targets are amounts, make them floats."
                )


def _check_binary(targets: np.ndarray, name: str) -> None:
    for target in (targets.max(), targets.min()):
        if not 0 <= target <= 1:
            raise InputError(
                f"row {np.argwhere(targets == target)[0][0]} of {name} has the target {target:g}, "
                "and cross_entropy on a single output needs 0 to 1. For more classes, give the "
                "model an output for each. For regression, use mse."
            )
