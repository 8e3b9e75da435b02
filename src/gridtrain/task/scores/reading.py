"""A model's outputs and the targets, in the form that each kind of score reads."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.task.models.heads import Head
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.named import Classes, accuracy, as_classes, as_columns

LossOf = Callable[[Any, Any], jax.Array]
"""From outputs and targets to a batch's loss."""


class Reading:
    """Knows what the targets are: labels, sets of labels, or amounts that may have been scaled."""

    def __init__(self, data: Prepared, outputs: Any, head: Head, *, strict: bool) -> None:
        """
        Args:
            data: The splits, whose targets show what kind they are.
            outputs: The shapes of the model's outputs, for two rows.
            head: What the model ends in.
            strict: Whether the loss is known to count every label, so that none is padding.
        """
        self._data, self._outputs, self._strict = data, outputs, strict
        self.head = head if hasattr(outputs, "shape") else Head.LOGITS

    def pair(self, score: ScoreFunction, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """Outputs and targets for a function of both. The model's head is not applied twice."""
        if not score.takes_logits or self.head is Head.LOGITS:
            return outputs, targets
        logits = self.head.logits(outputs)
        if score.is_built_in and self.head is not Head.SOFTMAX and logits.shape == targets.shape:
            return logits[..., None], targets[..., None]  # each output is a class against the rest
        return logits, targets

    def __call__(
        self, score: ScoreFunction, outputs: Any, targets: Any, loss: LossOf | None
    ) -> Any:
        """A score's arguments. The labels that `loss` ignores are padding."""
        if score.reads == "outputs":
            return self.pair(score, outputs, targets)
        if not all(hasattr(each, "shape") for each in (outputs, targets)):
            raise TypeError(
                "it needs one array of outputs and one of targets. Pick them in a function of "
                "your own, which gt.on_host can run"
            )
        if score.reads == "classes":
            largest = max(split[1].max() for split in self._data.pairs.values())
            if outputs.size == targets.size and largest > 1 and score.function is not accuracy:
                raise InputError(
                    f"{score.name} scores classes, and the targets run up to {largest:g} with one "
                    "output for each. For amounts, use r2 or rmse."
                )
            return (self._classes(outputs, targets, loss),)
        columns, encoder = as_columns(outputs, targets), self._data.dataset.encoder
        if encoder is None or not encoder.target_means:
            return columns
        deviations, means = np.array([encoder.target_deviations, encoder.target_means], np.float32)
        return tuple(each * deviations + means for each in columns)

    @functools.cached_property
    def _is_multilabel(self) -> bool:
        """Whether the targets have a flag for each output, and are not one class for each row."""
        targets = [split[1] for split in self._data.pairs.values()]
        shape = self._outputs.shape[1:]
        if shape != targets[0].shape[1:] or shape in ((), (1,)):
            return False
        # In a sequence, padding may be a position with no class at all.
        return any(
            (each.sum(-1) > 1.01).any() or (each.ndim == 2 and (each.sum(-1) < 0.99).any())
            for each in targets
        )

    @property
    def may_hide_padding(self) -> bool:
        """Whether the outputs are sequences, and no label marks a position as padding."""
        outputs, targets = self._outputs, [split[1] for split in self._data.pairs.values()]
        least = _least_label(outputs, targets[0])
        return outputs.ndim > 2 and all(each.min() >= least for each in targets)

    def _classes(self, outputs: jax.Array, targets: jax.Array, loss: LossOf | None) -> Classes:
        classes = as_classes(self.head.logits(outputs), targets, multilabel=self._is_multilabel)
        rows, positions, _ = classes.labels.shape
        is_sequence = outputs.ndim > 2
        if self._strict and not is_sequence:
            return classes
        real = jnp.ones((rows, positions), bool)
        if not self._strict:
            least = _least_label(outputs, targets)
            real &= (targets.reshape(rows, positions, -1) >= least).all(-1)
        if loss and is_sequence and not self._strict:
            # Padding is what the loss ignores, whichever label marks it. Even outputs stand in for
            # the model's own, at which a sure prediction would have no gradient either.
            even = jnp.full_like(outputs, 1 / classes.logits.shape[-1], float)
            even = jax.lax.optimization_barrier(even)  # or XLA folds the loss, which is slow
            real &= (jax.grad(loss)(even, targets).reshape(rows, positions, -1) != 0).any(-1)
        return classes._replace(real=real)


def _least_label(outputs: Any, targets: Any) -> int:
    """Any below it marks padding. A binary label may be -1 or 1."""
    return -1 if math.prod(outputs.shape[1:]) == math.prod(targets.shape[1:]) else 0
