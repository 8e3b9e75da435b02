"""What a `Program` reports: the names of its metrics, and how `evaluate`'s are averaged."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.task.contract import DIVERGENCE, EvalBatch, HParams, Shared, State
from gridtrain.task.scores import batching
from gridtrain.task.scores.dependence import FEW, MANY, by_column, follows_batches, resized
from gridtrain.task.scores.evaluation import Evaluation
from gridtrain.task.scores.values import Tally, Value, Weighted, as_value, tally
from gridtrain.task.trees import is_number

Member = tuple[State, HParams, Shared]
Evaluate = Callable[..., Any]
"""The user's `evaluate`, from a `Member`, a batch and perhaps its number. None if there is none."""
HasDiverged = Callable[[State, Any], jax.Array]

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
            raise _not_scalars(part)
        name = path if split is None or _SPLIT.match(path) else f"{split}_{path}"
        if name in found:
            raise InputError(f"two metrics of the Program's {part} would be {name}. Rename one.")
        found[name] = as_value(value)

    add("", {} if metrics is None else metrics)
    return found


def _not_scalars(part: str) -> InputError:
    return InputError(
        f"the Program's {part} must return a dict of scalars, such as {{'loss': loss}}."
    )


class StateScores:
    """Metrics of the state alone. Making it traces `evaluate`."""

    example: Any = None
    """The shapes of a batch."""

    def __init__(self, evaluate: Evaluate, member: Member, split: str | None) -> None:
        self._evaluate, self._split = evaluate, split
        jax.eval_shape(self._sums, *member, None)

    def values(self, *arguments: Any) -> dict[str, Value]:
        result = self._evaluate(*arguments)
        values = read_metrics(result, "evaluate", self._split)
        if result is not None and not values:
            raise _not_scalars("evaluate")
        return values

    def _sums(self, *arguments: Any) -> jax.Array:
        values = self.values(*arguments)
        if any(isinstance(value, Weighted) or jnp.ndim(value) for value in values.values()):  # type: ignore[arg-type]
            raise _not_scalars("evaluate")
        self.metrics = tuple(values)
        return jnp.array([*values.values()], float)

    def _fields(self) -> dict[str, Any]:
        return {"eval_batches": lambda most_bytes: [EvalBatch(None, np.ones(len(self.metrics)))]}

    def fields(self, has_diverged: HasDiverged) -> dict[str, Any]:
        """Those of a `Learner`. After the metrics' sums comes one that checks the state."""
        fields = self._fields()
        finish = fields.get("from_means", lambda means: means)

        def evaluate(state: State, *rest: Any) -> jax.Array:
            sums = self._sums(state, *rest)
            is_blank = jnp.isnan(sums).all() & (sums.size > 0)
            return jnp.append(sums, jnp.where(has_diverged(state, is_blank), jnp.nan, 0))

        def counted(batches: Callable[[int], Iterable[EvalBatch]], most_bytes: int) -> Any:
            return (each._replace(counts=np.append(each.counts, 1)) for each in batches(most_bytes))

        streamed = fields.get("streamed_batches", lambda most_bytes: ())
        return fields | {
            "evaluate": evaluate,
            "eval_metrics": (*self.metrics, DIVERGENCE),
            "eval_batches": lambda most_bytes: [*counted(fields["eval_batches"], most_bytes)],
            "streamed_batches": functools.partial(counted, streamed),
            "from_means": lambda means: np.hstack([finish(means[:, :-1]), means[:, -1:]]),
        }


class BatchScores(StateScores):
    """Means over the rows of `val` and `test`, or of `train` where there is neither.

    `evaluate` holds the model, so its batches cannot be padded, and no size in bytes would be the
    same for all members. It gets a loader's own batches, and arrays whole or in even pieces.
    """

    def __init__(
        self, evaluate: Evaluate, member: Member, data: Prepared, asked: int | None
    ) -> None:
        """`asked` is `eval_batch_size`."""
        data = data.only(data.names[1:] or data.names)
        together = batching.rows_together(data, asked, None)
        self._evaluate, self._split = evaluate, None
        first = data.names[0]
        rows = together[first] or splits.count_rows(data.first_batch(first))
        self.example = resized(data.arrays[first][0], rows)
        self._totals: set[str] = set()
        self._columns: list[str] = []
        shapes = jax.eval_shape(self._tallies, *member, self.example)
        tallies = {column: shapes[column] for column in self._columns}  # those came back sorted
        dependent = self._columns
        with contextlib.suppress(Exception):  # it may take batches of one size only
            dependent = self._study(member)
        self._evaluation = Evaluation(
            data, tallies, together, dependent, lambda batch, name: None, None, numbered=True
        )
        self.metrics = self._evaluation.metrics

    def values(self, *arguments: Any) -> dict[str, Value]:
        values = super().values(*arguments)
        columns = {_SPLIT.sub("", name): value for name, value in values.items()}
        if len(columns) < len(values):
            raise InputError(
                f"the Program's evaluate returns {', '.join(values)} for one batch. Leave out "
                "train_, val_ and test_, which gridtrain adds."
            )
        self._columns = [*columns]
        return columns

    def _study(self, member: Member) -> list[str]:
        """Notes the metrics that are sums over rows. Returns those that depend on their batches."""
        trace = jax.make_jaxpr(self.values, return_shape=True)
        (few, shapes), (many, _) = (trace(*member, resized(self.example, n)) for n in (FEW, MANY))
        dependent = set()
        for column, (value, *weights) in by_column(few, many, shapes).items():
            if follows_batches(value, *weights) or (value.doubts and not weights):
                dependent.add(column)
            if value.is_total:
                self._totals.add(column)
        return [column for column in self._columns if column in dependent]

    def _tallies(self, *arguments: Any) -> dict[str, Tally]:
        rows, values = splits.count_rows(arguments[3]), self.values(*arguments)
        return {c: tally(value, rows, is_total=c in self._totals) for c, value in values.items()}

    def _sums(self, *arguments: Any) -> jax.Array:
        *member, ((batch, _), split, number) = arguments
        return self._evaluation.sums(self._tallies(*member, batch, number), {}, split)

    def _fields(self) -> dict[str, Any]:
        return self._evaluation.fields(lambda most_bytes: 0)
