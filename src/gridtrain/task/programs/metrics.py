"""What a `Program` reports: the names of its metrics, and the check of its state."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gridtrain.errors import InputError
from gridtrain.task.contract import DIVERGENCE, EvalBatch, Evaluation
from gridtrain.task.scores.values import Value, Weighted, as_value
from gridtrain.task.trees import is_number

_SPLIT = re.compile("^(train|val|test)_")


def read_metrics(metrics: Any, part: str, split: str | None = None) -> dict[str, Value]:
    """A function's metrics as floats. Nested names are joined by /, after the split's name."""
    found: dict[str, Value] = {}

    def add(path: str, value: Any) -> None:
        if isinstance(value, Mapping):
            for name, item in value.items():
                add(f"{path}/{name}" if path else str(name), item)
            return
        if not path or not (is_number(value) or isinstance(value, Weighted)):
            raise not_scalars(part)
        name = path if split is None or _SPLIT.match(path) else f"{split}_{path}"
        if name in found:
            raise InputError(f"two metrics of the Program's {part} would be {name}. Rename one.")
        found[name] = as_value(value)

    add("", {} if metrics is None else metrics)
    return found


def without_splits(values: Mapping[str, Value]) -> dict[str, Value]:
    """The metrics of one batch as columns, to which the evaluator adds each split's name."""
    columns = {_SPLIT.sub("", name): value for name, value in values.items()}
    if len(columns) < len(values):
        raise InputError(
            f"the Program's evaluate returns {', '.join(values)} for one batch. Leave out "
            "train_, val_ and test_, which gridtrain adds."
        )
    return columns


def not_scalars(part: str) -> InputError:
    """The error for a function whose metrics are not in a form that can be recorded."""
    return InputError(
        f"the Program's {part} must return a dict of scalars, such as {{'loss': loss}}."
    )


def with_state_check(evaluation: Evaluation) -> Evaluation:
    """The evaluation with one more sum after the others, which is NaN if the state has diverged."""

    def counted(batches: Callable[[int], Iterable[EvalBatch]], most_bytes: int) -> Any:
        return (each._replace(counts=np.append(each.counts, 1)) for each in batches(most_bytes))

    streamed = evaluation.streamed
    return dataclasses.replace(
        evaluation,
        metrics=(*evaluation.metrics, DIVERGENCE),
        batches=lambda most_bytes: list(counted(evaluation.batches, most_bytes)),
        streamed=(lambda most_bytes: counted(streamed, most_bytes)) if streamed else None,
        from_means=lambda means: np.hstack([evaluation.from_means(means[:, :-1]), means[:, -1:]]),
    )
