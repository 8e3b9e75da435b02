"""A `Program`'s `evaluate`, on the splits or on the state alone."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.jaxprs.rows import resized
from gridtrain.task.blame import blaming
from gridtrain.task.contract import EvalBatch, Evaluation, Transform
from gridtrain.task.member import Member
from gridtrain.task.programs import metrics
from gridtrain.task.programs.functions import KeyedFunction, key_stream
from gridtrain.task.programs.state import ProgramState
from gridtrain.task.scores import batching
from gridtrain.task.scores.evaluator import Evaluator, ScoredRows
from gridtrain.task.scores.of_batches import BatchScorer
from gridtrain.task.scores.values import Value, Weighted


class Scoring:
    """Making it traces the function, if the `Program` has one."""

    def __init__(
        self,
        function: KeyedFunction | None,
        state: ProgramState,
        member: Member,
        data: Prepared | None,
        eval_batch_size: int | None,
    ) -> None:
        self._function, self._state, self._member, self._data = function, state, member, data
        self._jitted = jax.jit(self._sums, inline=True)
        self.evaluator: Evaluator | None = None
        self.example: Any = None
        """The shapes of a batch that the function takes."""
        self.metrics: tuple[str, ...] = ()
        self.rules: set[str] = set()
        """See `TaskInfo.rules`."""
        with blaming(function.name if function else "the Program"):
            if data and function and function.batch_parts:
                self.evaluator = self._evaluator_of(data, eval_batch_size)
                self.metrics = self.evaluator.metrics
                self.rules |= self.evaluator.rules
            else:
                self._jitted.eval_shape(member, None)

    def __call__(self, member: Member, batch: Any) -> jax.Array:
        """A learner's `evaluate`. Its last sum is NaN if the state has diverged."""
        return self._jitted(self._member.settings.rebind(member), batch)

    def values(
        self, member: Member, batch: Any, key: jax.Array | None = None, split: str | None = None
    ) -> dict[str, Value]:
        """What the user's `evaluate` returns, by name."""
        evaluate = self._function
        if evaluate is None:
            return {}

        def unpack() -> Any:
            return self._state.unpack(member.state, member.settings)

        state = unpack()
        key = key_stream(member, 2) if key is None else key

        def run(state: Any) -> Any:
            return evaluate.run(
                member.settings.as_dict(), key, state, batch=batch, data=member.data
            )

        if "flax.nnx" in sys.modules and not self._state.is_plain:
            from gridtrain.task.programs.nnx_state import prepare

            if prepare(state, unpack, run):
                self.rules.add("evaluation mode")
        result = run(state)
        values = metrics.read_metrics(result, "evaluate", split)
        if not values:
            raise metrics.not_scalars("evaluate")
        return values

    def _state_scores(self, member: Member) -> jax.Array:
        """The metrics of an `evaluate` that takes no batch."""
        values = self.values(member, None, split="val" if self._data else None)
        if any(isinstance(each, Weighted) or jnp.ndim(each) for each in values.values()):  # type: ignore[arg-type]
            raise metrics.not_scalars("evaluate")
        self.metrics = tuple(values)
        return jnp.array(list(values.values()), float)

    def _evaluator_of(self, data: Prepared, eval_batch_size: int | None) -> Evaluator:
        """Takes means over the rows of `val` and `test`, or of `train` where there is neither."""

        def columns(member: Member, batch: Any, key: jax.Array) -> dict[str, Value]:
            return metrics.without_splits(self.values(member, batch, key))

        def key_for(member: Member, rows: ScoredRows) -> jax.Array:
            return jax.random.fold_in(key_stream(member, 2), rows.number)

        data = data.only(data.names[1:] or data.names)
        first = data.names[0]
        rows = batching.rows_together(data, eval_batch_size, None)[first]
        rows = rows or splits.count_rows(data.first_batch(first))
        self.example = resized(data.arrays[first][0], rows)
        scorer = BatchScorer(columns, key_for, self._member, self.example, takes_any_size=False)
        return Evaluator(data, [scorer], eval_batch_size)

    def _sums(self, member: Member, batch: Any) -> jax.Array:
        sums = self.evaluator(member, batch) if self.evaluator else self._state_scores(member)
        is_blank = jnp.isnan(sums).all() & (sums.size > 0)
        has_diverged = self._state.has_diverged(member.state, is_blank)
        return jnp.append(sums, jnp.where(has_diverged, jnp.nan, 0))

    def evaluation(self, transform: Transform | None) -> Evaluation:
        """The batches to call it on."""
        if self.evaluator:
            return metrics.with_state_check(self.evaluator.evaluation(transform))
        once = [EvalBatch(None, np.ones(len(self.metrics)))]
        evaluation = Evaluation(metrics=self.metrics, batches=lambda most_bytes: once)
        return metrics.with_state_check(evaluation)
