"""A `gt.Program`, bound to the settings of one group."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.sources import BatchSource
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.jax_config import seed_key
from gridtrain.jaxprs.rows import resized
from gridtrain.task.blame import blaming
from gridtrain.task.contract import EvalBatch, Evaluation, HParams, Metrics, State, Transform
from gridtrain.task.info import Part, TaskInfo, data_part
from gridtrain.task.member import Member, MemberSettings, traced_keys_behind
from gridtrain.task.program import BoundProgram, trace
from gridtrain.task.programs import metrics
from gridtrain.task.programs.functions import KeyedFunction
from gridtrain.task.programs.state import ProgramState, Widened, looks_like_state_and_metrics
from gridtrain.task.scores import batching
from gridtrain.task.scores.evaluator import Evaluator, ScoredRows, accept_any
from gridtrain.task.scores.of_batches import BatchScorer
from gridtrain.task.scores.values import Value, Weighted, batch_loss

_NEVER_DEFINING = {"lr", "learning_rate", "batch_size", "steps"}
"""These say how to train, even where a step measures after its update."""


@dataclass(frozen=True)
class Functions:
    """A `Program`'s functions, and the arrays that they get as `data`."""

    init: KeyedFunction
    step: KeyedFunction
    evaluate: KeyedFunction | None
    data: Any

    def state(self, settings: MemberSettings) -> ProgramState:
        """Traces `init`."""

        def first(settings: MemberSettings) -> Any:
            data = {} if self.data is None else {"data": self.data}
            return self.init.run(settings.as_dict(), seed_key(settings["seed"]), **data)

        with blaming(self.init.name):
            return ProgramState(first, settings)

    def restore(self, settings: Mapping[str, Any], fill: Callable[[Any], Any]) -> Any:
        """One member's state, outside any trace. `fill` turns shapes into its stored arrays."""
        state = self.state(MemberSettings.shapes(settings, ()))
        own = MemberSettings(settings, HParams(jnp.uint32(settings["seed"]), {}))
        return state.restore(fill(state.numbers), own)


class Stepwise:
    """Runs the user's functions on the arrays of a `ProgramState`. Making it traces them."""

    def __init__(
        self,
        functions: Functions,
        settings: MemberSettings,
        own: Mapping[str, Any],
        data: Prepared | None,
    ) -> None:
        """`own` has gridtrain's own keys. `data` holds each batch as a pair with no targets."""
        self._functions, self._settings, self._data = functions, settings, data
        self._source = BatchSource()
        if data:
            self._source = data.source(own["batch_size"], 1, own["batch_order"], accept_any)
        self._state = functions.state(settings)
        with blaming(functions.step.name):
            self._step_jaxpr = self._trace_step()
        self._evaluator: Evaluator | None = None
        self._example: Any = None
        """The shapes of a batch that `evaluate` takes."""
        evaluate = functions.evaluate
        with blaming(evaluate.name if evaluate else "the Program"):
            if data and evaluate and evaluate.batch_parts:
                self._evaluator = self._evaluator_of(data, own["eval_batch_size"])
                self._evaluated = self._evaluator.metrics
            else:
                jax.eval_shape(self._state_scores, self._member)
        self._check_metrics()

    @property
    def _member(self) -> Member:
        return Member(self._state.shapes, self._settings, self._functions.data)

    def program(self) -> BoundProgram:
        """The user's functions as a program."""
        return BoundProgram(
            member=self._member,
            init=lambda settings, initial_weights: self._state.first(settings),
            step=self._jitted_step,
            evaluate=self._evaluate,
            evaluation=self._evaluation,
            describe=self._describe,
            source=self._source,
            step_metrics=self._step_metrics,
            reruns_init=not self._state.is_plain,
        )

    def _trace_step(self) -> Any:
        while True:
            # Under jit it is traced once, however often it is used.
            self._jitted_step = jax.jit(self._step, inline=True)
            with contextlib.suppress(Widened):
                batch = self._source.batch_shape()
                return trace(self._jitted_step, self._member, np.int32(0), batch)

    def _step(self, member: Member, step: jax.Array, stacks: Any) -> tuple[State, Metrics]:
        # Not fold_in(key, step) itself, which equals one of the keys that init gets from split.
        key = jax.random.fold_in(_stream(member, 1), step)
        batch = splits.take_rows(stacks[0][0], 0) if self._data else None
        state = self._state.unpack(member.state, member.settings)
        # The step may change its argument in place, as one with a dict or an NNX module does.
        leaves, structure = jax.tree.flatten(state)
        supplied = {"batch": batch, "step": step, "data": member.data}
        result = self._functions.step.run(member.settings.as_dict(), key, state, **supplied)
        state, reported = result if looks_like_state_and_metrics(result) else (result, None)
        arrays = self._state.pack(state, jax.tree.unflatten(structure, leaves), member.state)
        values = metrics.read_metrics(reported, "step", "train" if self._data else None)
        self._step_metrics = tuple(values)
        return arrays, {name: batch_loss(value) for name, value in values.items()}

    def _values(
        self, member: Member, batch: Any, key: jax.Array | None = None, split: str | None = None
    ) -> dict[str, Value]:
        """What the user's `evaluate` returns, by name."""
        evaluate = self._functions.evaluate
        if evaluate is None:
            return {}
        state = self._state.unpack(member.state, member.settings)
        key = _stream(member, 2) if key is None else key
        result = evaluate.run(member.settings.as_dict(), key, state, batch=batch, data=member.data)
        values = metrics.read_metrics(result, "evaluate", split)
        if not values:
            raise metrics.not_scalars("evaluate")
        return values

    def _state_scores(self, member: Member) -> jax.Array:
        """The metrics of an `evaluate` that takes no batch."""
        values = self._values(member, None, split="val" if self._data else None)
        if any(isinstance(each, Weighted) or jnp.ndim(each) for each in values.values()):  # type: ignore[arg-type]
            raise metrics.not_scalars("evaluate")
        self._evaluated = tuple(values)
        return jnp.array(list(values.values()), float)

    def _evaluator_of(self, data: Prepared, eval_batch_size: int | None) -> Evaluator:
        """Takes means over the rows of `val` and `test`, or of `train` where there is neither."""

        def columns(member: Member, batch: Any, key: jax.Array) -> dict[str, Value]:
            return metrics.without_splits(self._values(member, batch, key))

        def key_for(member: Member, rows: ScoredRows) -> jax.Array:
            return jax.random.fold_in(_stream(member, 2), rows.number)

        data = data.only(data.names[1:] or data.names)
        first = data.names[0]
        rows = batching.rows_together(data, eval_batch_size, None)[first]
        rows = rows or splits.count_rows(data.first_batch(first))
        self._example = resized(data.arrays[first][0], rows)
        scorer = BatchScorer(columns, key_for, self._member, self._example, takes_any_size=False)
        return Evaluator(data, [scorer], eval_batch_size)

    def _evaluate(self, member: Member, batch: Any) -> jax.Array:
        sums = self._evaluator(member, batch) if self._evaluator else self._state_scores(member)
        is_blank = jnp.isnan(sums).all() & (sums.size > 0)
        has_diverged = self._state.has_diverged(member.state, is_blank)
        return jnp.append(sums, jnp.where(has_diverged, jnp.nan, 0))

    def _evaluation(self, transform: Transform | None) -> Evaluation:
        if self._evaluator:
            return metrics.with_state_check(self._evaluator.evaluation(transform))
        once = [EvalBatch(None, np.ones(len(self._evaluated)))]
        evaluation = Evaluation(metrics=self._evaluated, batches=lambda most_bytes: once)
        return metrics.with_state_check(evaluation)

    def _check_metrics(self) -> None:
        if not self._evaluated and not self._step_metrics:
            raise InputError(
                "the Program reports nothing. Give it an evaluate, or have its step return "
                "metrics, as in `return state, {'loss': loss}`."
            )
        both = {*self._evaluated} & {*self._step_metrics}
        if both:
            fix = "Give the Program val=, or rename" if self._data else "Rename"
            raise InputError(f"the Program's step and evaluate both report {min(both)}. {fix} one.")

    def _describe(self) -> TaskInfo:
        choices = [name for name in self._evaluated if not name.startswith("test_")]
        names_suffice = "val_loss" in choices or not (choices and self._step_metrics)
        return TaskInfo(
            parts=self._fingerprint_parts,
            rank_by=None if names_suffice else choices[0],
            defining_keys=self._defining_keys(),
            rows_together=self._evaluator.rows_together if self._evaluator else {},
            caveats=self._evaluator.caveats if self._evaluator else (),
        )

    def _defining_keys(self) -> dict[str, set[str]]:
        """A setting that `init` takes too, such as a width, describes the model and not a score."""
        init, step, evaluate = self._functions.init, self._functions.step, self._functions.evaluate
        of_model, found = set(init.routes.values()), {}
        if evaluate:
            taken = set(evaluate.routes.values()) - of_model - {"batch_size"}
            found = dict.fromkeys(self._evaluated, taken)
        taken = set(step.routes.values()) - _NEVER_DEFINING
        static = taken - of_model - set(self._settings.hparams.values)  # no trace shows these
        behind = traced_keys_behind(self._step_jaxpr, self._member)[len(self._state.shapes) :]
        for metric, keys in zip(sorted(self._step_metrics), behind, strict=True):
            found[metric] = static | (taken & keys)
        return found

    def _fingerprint_parts(self, seeds: Collection[int]) -> dict[str, Part]:
        functions, member = self._functions, self._member
        constants = Part(splits.hash_arrays(functions.data), name="the data")
        parts = {"data": constants}
        if self._data:
            parts = {"data": data_part(self._data), "set of constants": constants}
        parts["list of metrics"] = Part(str(sorted([*self._step_metrics, *self._evaluated])))

        def add(written: KeyedFunction, function: Any, *arguments: Any) -> None:
            parts[f"{written.part} function"] = Part(None, function, arguments, [written.function])

        def add_of_member(written: KeyedFunction, function: Any, *arguments: Any) -> None:
            # A trace's inputs are part of the stored format, and the resident data is among them.
            def traced(state: State, settings: Any, resident: Any, data: Any, *rest: Any) -> Any:
                return function(Member(state, settings, data), *rest)

            inputs = member.state, member.settings, self._source.resident, member.data
            add(written, traced, *inputs, *arguments)

        add(functions.init, self._state.first, self._settings)
        add_of_member(functions.step, self._jitted_step, np.int32(0), self._source.batch_shape())
        if functions.evaluate:
            add_of_member(functions.evaluate, self._values, self._example)
        return parts


def _stream(member: Member, index: int) -> jax.Array:
    """A key from the member's seed. No step has a number this high."""
    return jax.random.fold_in(seed_key(member.settings["seed"]), np.uint32(2**32 - index))
