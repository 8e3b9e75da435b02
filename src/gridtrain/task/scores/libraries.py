"""Metrics of scikit-learn and Keras, which take the targets first."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # which imports `special` when that is first used

from gridtrain.task.scores.named import Classes
from gridtrain.task.signatures import parameters

_PROBABILITIES = ("y_score", "y_proba", "y_prob", "log_loss", "d2_log_loss_score")
"""The second arguments and the functions that take probabilities, and not predicted labels."""


def unwrapped(function: Any) -> Any:
    """The function under a `functools.partial`."""
    return getattr(function, "func", function)


def is_from_sklearn(function: Any) -> bool:
    return (getattr(unwrapped(function), "__module__", None) or "").startswith("sklearn.metrics")


def scores_amounts(function: Any) -> bool:
    """Whether one of scikit-learn's metrics is for a regression or a ranking."""
    function = unwrapped(function)
    return function.__module__.endswith("_regression") or "dcg" in function.__name__


def is_correlation(function: Any) -> bool:
    """Whether it is the Matthews correlation, which scikit-learn gives as 0 for a single class."""
    return is_from_sklearn(function) and unwrapped(function).__name__ == "matthews_corrcoef"


def sklearn_score(function: Any, classes: Classes, **settings: Any) -> Any:
    """One of scikit-learn's metrics for classes. It is NaN where the labels leave it undefined."""
    labels, found = _sklearn_arguments(function, classes)
    if is_correlation(function) and np.ptp(labels) == 0:
        return np.nan
    given = {each.name: each.default for each in parameters(function)} | settings
    if classes.logits.shape[1:] == (1, 2) and "pos_label" in given:
        is_binary = given.get("zero_division") == "warn" and given.get("average") == "binary"
        if (is_binary or "y_score" in given) and given["pos_label"] not in labels:
            return np.nan
        if is_binary:  # a model that flags none of the class's rows has earned its precision of 0
            settings["zero_division"] = 0
    return function(labels, found, **settings)


def _sklearn_arguments(function: Any, classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and whichever of predictions, probabilities and margins the metric asks for."""
    function, logits = unwrapped(function), classes.logits
    second = parameters(function)[1].name
    if second == "pred_decision":
        found = logits[..., 1] - logits[..., 0] if logits.shape[-1] == 2 else logits
    elif second in _PROBABILITIES or function.__name__ in _PROBABILITIES:
        found = scipy.special.softmax(logits, -1)
        found = found[..., 1] if logits.shape[-1] == 2 else found
    else:
        found = logits.argmax(-1)
    is_multilabel = logits.shape[1] > 1
    return (classes.labels, found) if is_multilabel else (classes.labels[:, 0], found[:, 0])


def is_keras_metric(function: Any) -> bool:
    """Whether it is one of Keras's metric objects, which keep a state, or the class of one."""
    kind = unwrapped(function) if inspect.isclass(unwrapped(function)) else type(function)
    return "keras" in sys.modules and issubclass(kind, sys.modules["keras"].Metric)


def takes_targets_first(function: Callable[..., Any]) -> bool:
    """Whether its first argument is `y_true`."""
    return [each.name for each in parameters(function)[:1]] == ["y_true"]


def call_in_order(function: Callable[..., Any], outputs: Any, targets: Any, **settings: Any) -> Any:
    """Calls a score with the outputs and the targets in the order that it expects."""
    if is_keras_metric(function):
        function.reset_state()  # type: ignore[attr-defined]
        return function(targets, outputs)
    if takes_targets_first(function):
        return function(targets, outputs, **settings)
    return function(outputs, targets, **settings)
