"""A model's outputs and the targets, in the form that each kind of score reads."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.task.metrics import is_single
from gridtrain.task.models.heads import Head
from gridtrain.task.scores import positive
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.named import Classes, accuracy, as_classes, as_columns, f1


class Stated(NamedTuple):
    """What the user has said of the outputs and the targets. None is for a key that is not set."""

    outputs: str | None
    ignore_label: int | None
    positive: Any


class Reading:
    """Knows what the targets are: labels, sets of labels, or amounts that may have been scaled."""

    def __init__(self, data: Prepared, outputs: Any, stated: Stated, *, strict: bool) -> None:
        """
        Args:
            data: The splits, whose targets show what kind they are.
            outputs: The shapes of the model's outputs, for two rows.
            stated: The keys that say how to read them.
            strict: Whether the loss is gridtrain's or Optax's, and so knows nothing of padding.
        """
        self._data, self._outputs, self._stated, self._strict = data, outputs, stated, strict
        self._targets = [split[1] for split in data.pairs.values()]

    def pair(
        self, score: ScoreFunction, head: Head | None, outputs: Any, targets: Any
    ) -> tuple[Any, Any]:
        """Outputs and targets for a function of both. The model's head is not applied twice."""
        if not score.takes_logits or not hasattr(outputs, "shape") or head is Head.LOGITS:
            return outputs, targets
        head = self._known(head, score)
        logits = head.logits(outputs)
        if score.is_built_in and head is not Head.SOFTMAX and logits.shape == targets.shape:
            return logits[..., None], targets[..., None]  # each output is a class against the rest
        return logits, targets

    def _known(self, head: Head | None, score: ScoreFunction) -> Head:
        if head is None:
            raise InputError(
                f"{score.name} must know whether the model returns logits or probabilities, and "
                "its last operations prove neither. Set outputs=logits or outputs=probabilities."
            )
        is_stated = head is Head.SOFTMAX and self._stated.outputs == "probabilities"
        return Head.SIGMOID if is_stated and self.is_multilabel else head

    def __call__(self, score: ScoreFunction, head: Head | None, outputs: Any, targets: Any) -> Any:
        """A score's arguments."""
        if score.reads == "outputs":
            return self.pair(score, head, outputs, targets)
        if not all(hasattr(each, "shape") for each in (outputs, targets)):
            raise TypeError(
                "it needs one array of outputs and one of targets. Pick them in a function of "
                "your own, which gt.on_host can run"
            )
        if score.reads != "amounts":
            return (self._classes(score, head, outputs, targets),)
        columns, encoder = as_columns(outputs, targets), self._data.dataset.encoder
        if encoder is None or not encoder.target_means:
            return columns
        deviations, means = np.array([encoder.target_deviations, encoder.target_means], np.float32)
        return tuple(each * deviations + means for each in columns)

    @functools.cached_property
    def is_multilabel(self) -> bool:
        """Whether the targets have a flag for each output, and are not one class for each row."""
        if not all(hasattr(each, "shape") for each in (self._outputs, self._targets[0])):
            return False
        shape = self._outputs.shape[1:]
        if shape != self._targets[0].shape[1:] or shape in ((), (1,)):
            return False
        # In a sequence, padding may be a position with no class at all.
        return any(
            (each.sum(-1) > 1.01).any() or (each.ndim == 2 and (each.sum(-1) < 0.99).any())
            for each in self._targets
        )

    @functools.cached_property
    def positive(self) -> positive.Positive | None:
        """The class that binary metrics are about, or None unless there are two classes."""
        is_array = hasattr(self._outputs, "shape")
        has_two = is_array and (is_single(self._outputs) or self._outputs.shape[-1] == 2)
        if has_two and not self.is_multilabel:
            return positive.choose(self._data, self._stated.positive)
        if self._stated.positive is not None:
            raise InputError(
                f"data.positive={self._stated.positive}: this picks one of two classes, and the "
                "model has outputs for more. Leave it out."
            )
        return None

    @property
    def is_sequence(self) -> bool:
        """Whether each row has several positions."""
        return getattr(self._outputs, "ndim", 0) > 2

    @functools.cached_property
    def has_padding(self) -> bool:
        """Whether a label may mark padding. Beside a strict loss, a row's own label of -1 is more
        likely a class, so there it takes `ignore_label` to say so."""
        if not all(hasattr(each, "shape") for each in (self._outputs, self._targets[0])):
            return False
        label = self._stated.ignore_label
        if label is not None and self._are_vectors and any(label in t for t in self._targets):
            raise InputError(
                f"ignore_label={label}: this needs one label for each position, and the targets "
                "have a number for each output. If each output is a position with two classes, "
                "give the outputs a last axis of length 1."
            )
        if label is not None:
            return True
        return self.is_sequence and self._has_negative_padding

    @functools.cached_property
    def _least_label(self) -> int:
        """Any below it marks padding. A binary label may be -1 or 1."""
        sizes = {math.prod(each.shape[1:]) for each in (self._outputs, self._targets[0])}
        return -1 if len(sizes) == 1 and not any(0 in each for each in self._targets) else 0

    @functools.cached_property
    def _has_negative_padding(self) -> bool:
        return any(each.min() < self._least_label for each in self._targets)

    def real(self, targets: Any) -> Any:
        """[rows, positions]: false for padding. It takes NumPy's arrays as well as JAX's."""
        labels = targets.reshape(len(targets), -1, targets.shape[-1] if self._are_vectors else 1)
        real = labels >= self._least_label
        if self._stated.ignore_label is not None:
            real &= labels != self._stated.ignore_label
        if self._are_vectors and not self.is_multilabel:
            real &= (labels != 0).any(-1, keepdims=True)  # a one-hot vector of no class
        return real.all(-1)

    @property
    def _are_vectors(self) -> bool:
        """Whether the targets have a number for each of several outputs."""
        return self._targets[0].shape[1:] == self._outputs.shape[1:] and not is_single(
            self._outputs
        )

    def _classes(
        self, score: ScoreFunction, head: Head | None, outputs: jax.Array, targets: jax.Array
    ) -> Classes:
        is_one_each = outputs.size == targets.size and score.function is not accuracy
        largest = max(
            np.max(t, where=t != self._stated.ignore_label, initial=0) for t in self._targets
        )
        if is_one_each and largest > 1:
            raise InputError(
                f"{score.name} scores classes, and the targets run up to {largest:g} with one "
                "output for each. For amounts, use r2 or rmse."
            )
        if self._are_vectors and not self.is_sequence and self._has_negative_padding:
            raise InputError(
                f"{score.name} cannot read targets that have a number for each output, some of "
                "which mark padding. If each output is a position with two classes, give the "
                "outputs a last axis of length 1."
            )
        takes_largest = not (is_single(outputs) or self.is_multilabel)
        if head is None and takes_largest and score.function in (accuracy, f1):
            head = Head.LOGITS  # the largest output is the same one either way
        logits = self._known(head, score).logits(outputs)
        classes = as_classes(logits, targets, multilabel=self.is_multilabel)
        if score.reads == "positive" and self.positive and self.positive.index == 0:
            classes = Classes(classes.logits[..., ::-1], 1 - classes.labels, None)
        if self._strict and not (self.is_sequence or self.has_padding):
            return classes
        rows, positions, _ = classes.labels.shape
        is_counted = self._strict and not self.has_padding
        real = jnp.ones((rows, positions), bool) if is_counted else self.real(targets)
        return classes._replace(real=real)
