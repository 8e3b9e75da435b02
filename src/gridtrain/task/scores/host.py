"""Metrics that run in NumPy, on the outputs that were gathered from a whole split."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG, PREFIX
from gridtrain.grid.ids import digest
from gridtrain.task.blame import blaming
from gridtrain.task.config.reading import summaries
from gridtrain.task.contract import HParams
from gridtrain.task.info import Part
from gridtrain.task.scores import libraries
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.named import Classes

Gathered = tuple[Mapping[str, Any], np.ndarray]
"""One member's batch in each form that a score reads, and each row's split."""


@dataclass(frozen=True)
class HostScores:
    """The metrics of one group that run on the host."""

    scores: Sequence[ScoreFunction]
    settings: Mapping[str, Any]
    row_bytes: int
    """About how many bytes of each row are sent to the host."""

    def sums(self, splits: Sequence[str], hparams: HParams, batches: Sequence[Gathered]) -> Any:
        """[scores, splits]: one member's scores times the split's rows, or 0 if it is not here."""
        settings = {**self.settings, **{key: float(x) for key, x in hparams.values.items()}}
        sums = np.zeros((len(self.scores), len(splits)))
        for index, split in enumerate(splits):
            parts = [(forms, owners == index) for forms, owners in batches if index in owners]
            rows = sum(own.sum() for _, own in parts)
            joined = functools.cache(functools.partial(_joined, parts))
            for at, score in enumerate(self.scores if parts else ()):
                with blaming(f"{score.name} on {split}"):
                    sums[at, index] = rows * number(score, settings, joined(score.reads))
        return sums


def _joined(parts: Sequence[tuple[Mapping[str, Any], np.ndarray]], reads: str) -> Any:
    pieces = [jax.tree.map(lambda leaf, own=own: leaf[own], forms[reads]) for forms, own in parts]
    if isinstance(pieces[0][0], Classes):  # flat, so that sequences of any lengths can be joined
        pieces = [(classes.flat(),) for (classes,) in pieces]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *pieces)


def number(score: ScoreFunction, settings: Mapping[str, Any], read: Any) -> float:
    """The score of one split. It is NaN for a member whose outputs it cannot take."""
    outputs = [leaf for leaf in jax.tree.leaves(read[0]) if leaf.dtype.kind == "f"]
    if any(np.isnan(leaf).any() or np.isposinf(leaf).any() for leaf in outputs):
        return np.nan  # it has diverged, and scikit-learn would raise for the whole group
    try:
        with np.errstate(divide="ignore", invalid="ignore"):  # it may not be defined
            result = np.asarray(score.result(settings, None, *read), float)
    except ValueError:
        if all(np.isfinite(leaf).all() for leaf in outputs):
            raise
        return np.nan
    if result.size > 1 and len(result) != len(jax.tree.leaves(read)[0]):
        raise InputError(
            f"{score.name} gave shape {result.shape}. It must give one number, or a value for "
            "each example."
        )
    return float(result.mean())


def rehearse(
    score: ScoreFunction, settings: Mapping[str, Any], read: Callable[[Any], Any], outputs: Any
) -> None:
    """Calls it on made-up outputs of these shapes, so that a mistake shows before training."""
    random = np.random.RandomState(0)

    def made_up(shape: Any) -> np.ndarray:  # valid as logits, as probabilities and as amounts
        values = random.uniform(0.1, 0.9, shape.shape)
        is_wide = len(shape.shape) > 1 and shape.shape[-1] > 1
        return (values / values.sum(-1, keepdims=True) if is_wide else values).astype(shape.dtype)

    forms: dict[str, Any] = {score.reads: jax.device_get(read(jax.tree.map(made_up, outputs)))}
    every = np.ones(len(jax.tree.leaves(forms)[0]), bool)
    with warnings.catch_warnings(action="ignore"):
        number(score, settings, _joined([(forms, every)], score.reads))


def describe(score: ScoreFunction, settings: Mapping[str, Any]) -> Part:
    """A metric on the host has no trace. It is known by its code and by what that holds."""
    function: Any = score.function
    if score.is_named:
        return Part(f"{function.__name__}[]")
    if libraries.is_keras_metric(function) and not inspect.isclass(libraries.unwrapped(function)):
        # Not the object itself, which has running totals and a name that Keras numbers.
        own = {k: v for k, v in vars(function).items() if k == "_fn" or not k.startswith("_")}
        known = function.get_config() | own | {"name": None}
        totals = sys.modules["keras"].Variable
        function = type(function), *((k, v) for k, v in known.items() if not isinstance(v, totals))
    keys = [key for key in score.routes.values() if key != CONFIG]
    read = None
    if CONFIG in score.routes:
        in_ids = [key for key in keys if key.startswith(PREFIX)]
        config, summary_of = settings[CONFIG], summaries(settings)
        paths = [
            path
            for path in sorted(score.read)
            if not any(config.reaches(k, [path]) for k in in_ids)
        ]
        read = repr([(path, summary_of(path)) for path in paths])
    return Part(on_host=[function], host_keys=keys, constants=digest(read) if read else "")
