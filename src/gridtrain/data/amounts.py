"""Regression targets whose scale is far from that of a model's first outputs."""

import dataclasses

import numpy as np

from gridtrain.data.dataset import Dataset
from gridtrain.data.encoding import Encoder
from gridtrain.grid import rules

_FAR = 30


def scaled(dataset: Dataset) -> Dataset:
    """The data set with each target standardised by its training rows. `predict` undoes that."""
    if dataset.classes:
        raise rules.refuse("data.scale_target", "true", "the targets are classes. Leave it out")
    targets = dataset.train[1].astype(np.float64)
    mean, deviation = targets.mean(0), targets.std(0)
    deviation = np.where(deviation > 0, deviation, 1)

    def scale(split: tuple[np.ndarray, np.ndarray] | None) -> tuple[np.ndarray, np.ndarray] | None:
        if split is None:
            return None
        return split[0], ((split[1] - mean) / deviation).astype(np.float32)

    note = (
        "The target is scaled to mean 0 and standard deviation 1 for training. Losses are on that "
        "scale, where always predicting the mean has an mse of about 1. Predictions are not."
    )
    return dataclasses.replace(
        dataset,
        train=scale(dataset.train),
        val=scale(dataset.val),
        test=scale(dataset.test),
        encoder=dataclasses.replace(
            dataset.encoder or Encoder(),
            target_means=tuple(mean.ravel().tolist()),
            target_deviations=tuple(deviation.ravel().tolist()),
        ),
        notes=(*dataset.notes, note),
    )


def unscaled(dataset: Dataset) -> Dataset:
    """The data set as it is, with a warning if its targets' scale will hinder learning."""
    if dataset.classes:
        return dataset
    size = float(np.sqrt(np.square(dataset.train[1], dtype=np.float64).mean()))
    if size == 0 or 1 / _FAR <= size <= _FAR:
        return dataset
    note = (
        f"warning: the targets are around {size:.3g} in size, and a new model's outputs around 1, "
        "so it may learn very little. Add data.scale_target=true."
    )
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))
