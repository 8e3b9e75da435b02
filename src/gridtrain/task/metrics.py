"""Built-in losses and metrics. Each maps `(outputs, targets)` to a value for each example."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def is_single(outputs: Any) -> bool:
    """Whether outputs of this shape are one number for each example, and not one for each class."""
    return outputs.ndim == 1 or outputs.shape[-1] == 1


def _are_labels(outputs: jax.Array, targets: jax.Array) -> bool:
    return not jnp.issubdtype(targets.dtype, jnp.floating) and targets.ndim < outputs.ndim


def _without_last_axis(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Labels of shape [..., 1] as [...], if there is an output for each class."""
    is_column = targets.shape == (*outputs.shape[:-1], 1) != outputs.shape and outputs.ndim > 1
    is_whole = not jnp.issubdtype(targets.dtype, jnp.floating)
    return targets[..., 0] if is_column and is_whole else targets


def _one_hot(labels: jax.Array, outputs: jax.Array) -> jax.Array:
    labels = labels.astype(jnp.int32) if labels.dtype == bool else labels
    return jax.nn.one_hot(labels, outputs.shape[-1], dtype=outputs.dtype)


def _per_example(values: jax.Array) -> jax.Array:
    return values.reshape(len(values), -1).mean(-1)


def _errors(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    targets = _without_last_axis(outputs, targets)
    if _are_labels(outputs, targets) and outputs.shape[-1] > 1:
        return outputs - _one_hot(targets, outputs)
    if outputs.size != targets.size:  # broadcasting would hide the mistake
        raise ValueError(f"outputs of shape {outputs.shape} do not fit targets {targets.shape}")
    return outputs - targets.reshape(outputs.shape)


def cross_entropy(outputs: jax.Array, targets: jax.Array, smoothing: ArrayLike = 0.0) -> jax.Array:
    """Softmax cross-entropy of logits, against labels or probabilities.

    A single output is the logit of class 1 against class 0.
    """
    if is_single(outputs) and outputs.size == targets.size:
        logit = outputs.reshape(len(outputs), -1)
        chance = targets.reshape(logit.shape).astype(logit.dtype)
        outputs = jnp.stack([jnp.zeros_like(logit), logit], -1)
        targets = jnp.stack([1 - chance, chance], -1)
    classes, targets = outputs.shape[-1], _without_last_axis(outputs, targets)
    if _are_labels(outputs, targets):
        # A one-hot product is faster than a gather, whose gradient is a scatter.
        targets = _one_hot(targets, outputs)
    if targets.shape != outputs.shape or classes == 1:
        raise ValueError(
            f"cross_entropy needs a logit for each class, and got outputs of shape "
            f"{outputs.shape} for targets of shape {targets.shape}. For regression, use mse"
        )
    targets = targets * (1 - smoothing) + smoothing / classes
    terms = jnp.where(targets > 0, targets * jax.nn.log_softmax(outputs), 0)  # 0 * -inf is 0 here
    return _per_example(-terms.sum(-1))


def mse(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The mean squared error, against one-hot vectors where the targets are labels."""
    return _per_example(jnp.square(_errors(outputs, targets)))


def mae(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The mean absolute error."""
    return _per_example(jnp.abs(_errors(outputs, targets)))


def accuracy(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """1 where the largest output is the target's, else 0. A single output is a binary logit.

    Args:
        outputs: Logits or probabilities, with the classes on the last axis.
        targets: Integer labels, or one-hot vectors.

    Returns:
        A value for each example. For a sequence, it is the mean over the positions.

    Examples:
        >>> accuracy(jnp.array([[0.1, 0.9], [0.8, 0.2]]), jnp.array([1, 1])).tolist()
        [1.0, 0.0]
    """
    if outputs.ndim == 1 or outputs.shape[-1] == 1:
        hits = (outputs > 0) == (targets.reshape(outputs.shape) > 0.5)
    else:
        labels = targets.argmax(-1) if targets.shape == outputs.shape else targets
        hits = outputs.argmax(-1) == labels.reshape(outputs.shape[:-1])
    return _per_example(hits.astype(jnp.float32))
