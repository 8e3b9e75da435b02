"""The metrics that have names. Each is exact at any size, and equal to scikit-learn's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which imports `special` when that is first used

from gridtrain.task.scores.values import Tally, first, ratio


class Classes(NamedTuple):
    """A classifier's outputs and targets in one form, whichever they came in.

    A sequence has several positions, and a multi-label target has a head for each label.
    """

    logits: Any
    """[rows, positions, heads, classes]"""
    labels: Any
    """[rows, positions, heads]"""
    real: Any
    """[rows, positions]: false for padding. None if each row is one real position."""

    def flat(self) -> "Classes":
        """Host arrays with the real positions of all rows on one axis."""
        real = np.ones(self.labels.shape[:2], bool) if self.real is None else self.real
        return Classes(self.logits[real].astype(float), self.labels[real], None)


def as_classes(outputs: jax.Array, targets: jax.Array, *, multilabel: bool) -> Classes:
    """From logits for each class or one binary logit, and labels or probabilities."""
    rows, heads = len(outputs), outputs.shape[-1] if multilabel else 1
    if multilabel or outputs.ndim == 1 or outputs.shape[-1] == 1:
        logits = jnp.stack([jnp.zeros_like(outputs), outputs], -1)
        labels = (targets.reshape(outputs.shape) > 0.5).astype(np.int32)
    elif targets.shape == outputs.shape:
        logits, labels = outputs, targets.argmax(-1)
    else:
        logits, labels = outputs, targets.reshape(outputs.shape[:-1]).astype(np.int32)
    labels = labels.reshape(rows, -1, heads)
    return Classes(logits.reshape(*labels.shape, -1), labels, None)


def _over_real(values: jax.Array, classes: Classes) -> jax.Array:
    """Sums [..., rows, positions] over each row's real positions."""
    values = values if classes.real is None else jnp.where(classes.real, values, 0)
    return values.sum(-1, dtype=float)


def _per_position(values: jax.Array, classes: Classes) -> jax.Array:
    return _over_real(jnp.stack([values, jnp.ones_like(values)]), classes)


def accuracy(classes: Classes, /) -> Tally:
    """The share of real positions at which the largest logit is the label's."""
    hits = (classes.logits.argmax(-1) == classes.labels).all(-1)
    if classes.real is None:
        return Tally(hits[:, 0].astype(float), first)
    return Tally(_per_position(hits, classes), ratio)


def perplexity(classes: Classes, /) -> Tally:
    """The exponential of the mean cross-entropy of real positions."""
    logs = jnp.take_along_axis(jax.nn.log_softmax(classes.logits), classes.labels[..., None], -1)
    return Tally(_per_position(-logs.sum((2, 3)), classes), _exponential)


def _exponential(means: np.ndarray) -> np.ndarray:
    return np.exp(ratio(means))


def f1(classes: Classes, /) -> Tally:
    """The F1 score of class 1 if there are two, or else its mean over the classes that occur.

    A class occurs if it is a label or a prediction. If no label is a class that is scored, the
    score is NaN, whatever the model predicts.
    """
    rows, _, _, count = classes.logits.shape
    scored = jnp.arange(int(count == 2), count)[:, None, None, None]
    chosen, labels = (jnp.moveaxis(x, 2, 0) for x in (classes.logits.argmax(-1), classes.labels))
    chosen, true = chosen == scored, labels == scored
    counts = _over_real(jnp.stack([2 * (chosen & true), 1 * chosen + true, true]), classes)
    return Tally(counts.reshape(-1, rows), _mean_f1)


def _mean_f1(means: np.ndarray) -> np.ndarray:
    hits, totals, labels = np.split(means, 3)
    occurs = totals > 0
    mean = (hits / np.where(occurs, totals, 1)).sum(0) / occurs.sum(0)
    return np.where(labels.any(0), mean, np.nan)


def auc(classes: Classes, /) -> float:
    """The area under the ROC curve. Past two classes, the mean of each against the rest."""
    logits, count = classes.logits, classes.logits.shape[-1]
    scores = logits - logits[..., :1] if count == 2 else scipy.special.log_softmax(logits, -1)
    areas = []
    for head in range(logits.shape[1]):
        for label in range(int(count == 2), count):
            is_true = classes.labels[:, head] == label
            if is_true.any() and not is_true.all():
                areas.append(_area(scores[is_true, head, label], scores[~is_true, head, label]))
    return float(np.mean(areas)) if areas else np.nan


def _area(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The share of pairs that are in the right order, with a tie as a half."""
    negatives = np.sort(negatives)
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return below.mean() / 2 / len(negatives)


def as_columns(outputs: Any, targets: Any) -> tuple[Any, Any]:
    """A regression's outputs and targets, each as [rows, columns]."""
    if outputs.size != targets.size:
        raise ValueError(f"outputs of shape {outputs.shape} do not fit targets {targets.shape}")
    return outputs.reshape(len(outputs), -1), targets.reshape(len(targets), -1)


def rmse(outputs: jax.Array, targets: jax.Array, /) -> Tally:
    """The root of the mean squared error, averaged over the columns."""
    return Tally(jnp.square(outputs - targets).T, _mean_root)


def _mean_root(means: np.ndarray) -> np.ndarray:
    return np.sqrt(means).mean(0)


def r2(outputs: np.ndarray, targets: np.ndarray, /) -> float:
    """The share of the targets' variance that is explained, averaged over the columns that vary."""
    targets = targets.astype(float)
    errors, variances = np.square(outputs - targets).mean(0), targets.var(0)
    varies = np.ptp(targets, axis=0) > 0
    return 1 - np.mean(errors[varies] / variances[varies]) if varies.any() else np.nan


NAMED = {each.__name__: each for each in (accuracy, auc, f1, perplexity, r2, rmse)}
