"""Trained models' outputs: averaged, and read as classes and probabilities."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.errors import InputError
from gridtrain.task.models.heads import Head, is_single


def averaged(results: Sequence[tuple[Any, Head | None]]) -> tuple[Any, Head | None]:
    """Several members' outputs and heads as those of one model. It can be traced."""
    outputs, heads = zip(*results, strict=True)
    if set(heads) in ({Head.SOFTMAX}, {Head.SIGMOID}) or None in heads:
        mean = jax.tree.map(lambda *each: jnp.stack(each).mean(0), *outputs)
        return mean, None if None in heads else heads[0]
    logits = jnp.stack([head.logits(each) for head, each in zip(heads, outputs, strict=True)])
    if is_single(outputs[0]):
        one, zero = (jax.nn.logsumexp(jax.nn.log_sigmoid(x), 0) for x in (logits, -logits))
        return one - zero, Head.LOGITS
    return jax.nn.logmeanexp(jax.nn.log_softmax(logits), 0), Head.LOGITS


class OutputKind:
    """Reads a member's outputs as classes, if that is what it was trained on. It can be traced."""

    def __init__(self, manifest: Any, labels: tuple[Any, ...] | None, loss: Any) -> None:
        self.labels = labels
        self._has_labels = bool(manifest.get("has_labels") or manifest.get("classes"))
        self._count = (manifest.get("classes") or manifest["sizes"]["outputs"]) if manifest else 0
        self._is_multilabel = manifest.get("multilabel", False)
        self._is_by_squares = loss in ("mse", "mae")
        """Whether the outputs were fitted to the labels themselves."""

    @property
    def classes(self) -> np.ndarray | None:
        """The label of each class."""
        if not self._has_labels or self._is_multilabel:
            return None
        return np.arange(self._count) if self.labels is None else np.array(self.labels)

    def are_classes(self, outputs: Any) -> bool:
        """Whether there is one output for each class, or a single one for two."""
        if not self._has_labels or not getattr(outputs, "ndim", 0):
            return False
        return not is_single(outputs) or self._count == 2

    def head(self, outputs: Any, proved: Head | None) -> Head | None:
        """The model's head, if its outputs are the logits or the probabilities of classes."""
        is_known = self.are_classes(outputs) and not (proved is Head.LOGITS and self._is_by_squares)
        return proved if is_known else None

    def probabilities(self, outputs: Any, head: Head | None) -> jax.Array:
        """[rows, ..., classes]. With several labels to a row, each has its own probability."""
        self._check("predict_proba", outputs)
        if head is None:
            raise self._unknown_head("predict_proba")
        logits = head.logits(outputs)
        if self._is_multilabel:
            return jax.nn.sigmoid(logits)
        if is_single(outputs):
            logit = logits if outputs.ndim == 1 else logits[..., 0]
            return jax.nn.sigmoid(jnp.stack([-logit, logit], -1))
        is_one_against_rest = head in (Head.SIGMOID, Head.LOG_SIGMOID)
        return jax.nn.softmax(jax.nn.log_sigmoid(logits) if is_one_against_rest else logits)

    def class_indices(self, outputs: Any, head: Head | None) -> Any:
        """Each row's class as an index. With several labels to a row, 1 or 0 for each."""
        self._check("classify", outputs)
        if not (is_single(outputs) or self._is_multilabel):
            return outputs.argmax(-1)
        if head is None and not self._is_by_squares:
            raise self._unknown_head("classify")
        is_one = outputs > 0.5 if head is None else head.logits(outputs) > 0
        has_idle_axis = is_single(outputs) and outputs.ndim > 1
        return (is_one[..., 0] if has_idle_axis else is_one).astype(np.int32)

    def _check(self, method: str, outputs: Any) -> None:
        if not self.are_classes(outputs):
            raise InputError(
                f"{method} needs a model with one output for each class, or a single one for two "
                "classes. Use predict."
            )

    def _unknown_head(self, method: str) -> InputError:
        if self._is_by_squares:
            return InputError(
                f"{method} needs logits or probabilities, and this model was fitted to the labels "
                "by their distance. Use predict, or train with cross_entropy."
            )
        return InputError(
            f"{method} must know whether the model's output is a logit or a probability, and its "
            "last operations prove neither. Use predict, or train with outputs=logits or "
            "outputs=probabilities."
        )
