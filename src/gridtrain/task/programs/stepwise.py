"""A `gt.Program`, bound to the settings of one group."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.batches.sources import BatchSource
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.grid.keys import REFIT
from gridtrain.jax_config import seed_key
from gridtrain.task.blame import blaming
from gridtrain.task.contract import HParams, Metrics, State
from gridtrain.task.info import Part, TaskInfo, data_part
from gridtrain.task.member import Member, MemberSettings, traced_keys_behind
from gridtrain.task.program import BoundProgram, trace
from gridtrain.task.programs import metrics
from gridtrain.task.programs.functions import KeyedFunction, key_stream
from gridtrain.task.programs.scoring import Scoring
from gridtrain.task.programs.state import (
    ProgramState,
    Widened,
    is_state_and_loss,
    looks_like_state_and_metrics,
)
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import accept_any
from gridtrain.task.scores.values import batch_loss

T = TypeVar("T")
_NEVER_DEFINING = re.compile(r"(.*\.)?(lr|learning_rate|batch_size|steps)", re.IGNORECASE)
"""These say how to train, even where a step measures after its update."""


@dataclasses.dataclass(frozen=True)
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


class Stepping:
    """Runs the user's `step` on the arrays of a `ProgramState`. Making it traces the step."""

    def __init__(
        self,
        functions: Functions,
        state: ProgramState,
        settings: MemberSettings,
        source: BatchSource,
        has_batches: bool,
    ) -> None:
        self._function, self.state, self._settings = functions.step, state, settings
        self._has_batches = has_batches
        self._loss_name = "train_loss" if functions.evaluate else "loss"
        self.metrics: tuple[str, ...] = ()
        with blaming(functions.step.name):
            while True:
                self._jitted = jax.jit(self._step, inline=True)
                member = Member(state.shapes, settings, functions.data)
                with contextlib.suppress(Widened):
                    self.jaxpr = trace(self._jitted, member, np.int32(0), source.batch_shape())
                    return

    def __call__(self, member: Member, step: jax.Array, stacks: Any) -> tuple[State, Metrics]:
        return self._jitted(self._settings.rebind(member), step, stacks)

    def _step(self, member: Member, step: jax.Array, stacks: Any) -> tuple[State, Metrics]:
        # Not fold_in(key, step) itself, which equals one of the keys that init gets from split.
        key = jax.random.fold_in(key_stream(member, 1), step)
        batch = splits.take_rows(stacks[0][0], 0) if self._has_batches else None
        state = self.state.unpack(member.state, member.settings)
        # The step may change its argument in place, as one with a dict or an NNX module does.
        leaves, structure = jax.tree.flatten(state)
        supplied = {"batch": batch, "step": step, "data": member.data}
        result = self._function.run(member.settings.as_dict(), key, state, **supplied)
        state, reported = result if looks_like_state_and_metrics(result) else (result, None)
        if is_state_and_loss(result, structure):
            state, reported = result[0], {self._loss_name: result[1]}
        arrays = self.state.pack(state, jax.tree.unflatten(structure, leaves), member.state)
        values = metrics.read_metrics(reported, "step", "train" if self._has_batches else None)
        self.metrics = tuple(values)
        return arrays, {name: batch_loss(value) for name, value in values.items()}


class Stepwise:
    """The three functions together. Each is traced only for values that it has not yet had."""

    def __init__(
        self,
        functions: Functions,
        settings: MemberSettings,
        own: Mapping[str, Any],
        data: Prepared | None,
        reuse: Reuse,
    ) -> None:
        """`own` has gridtrain's own keys. `data` holds each batch as a pair with no targets."""
        self._functions, self._settings, self._data = functions, settings, data
        self._source = BatchSource()
        if data:
            self._source = data.source(own["batch_size"], 1, own["batch_order"], accept_any)
        of_init = functions.init.routes.values()
        state = reuse("init", lambda: functions.state(settings), settings, of_init)

        def part(function: KeyedFunction | None, make: Callable[[], T]) -> T:
            keys = [*(function.routes.values() if function else ())]
            keys += () if state.is_plain else of_init  # which such a state carries along
            return reuse(function.part if function else "", make, settings, keys, state.types)

        self._step = part(
            functions.step,
            lambda: Stepping(functions, state.like(state), settings, self._source, bool(data)),
        )
        if REFIT in settings.static and data and len(data.names) == 1 and self._step.metrics:
            # With val joined to train, evaluate would report under the step's own names.
            self._functions = functions = dataclasses.replace(functions, evaluate=None)
        self._state = state = state.like(self._step.state)
        self._member = member = Member(state.shapes, settings, functions.data)
        self._scoring = part(
            functions.evaluate,
            lambda: Scoring(functions.evaluate, state, member, data, own["eval_batch_size"]),
        )
        self._check_metrics()

    def program(self) -> BoundProgram:
        """The user's functions as a program."""
        return BoundProgram(
            member=self._member,
            init=lambda settings, initial_weights: self._state.first(settings),
            step=self._step,
            evaluate=self._scoring,
            evaluation=self._scoring.evaluation,
            describe=self._describe,
            source=self._source,
            step_metrics=self._step.metrics,
            reruns_init=not self._state.is_plain,
        )

    def _check_metrics(self) -> None:
        if not self._scoring.metrics and not self._step.metrics:
            raise InputError(
                "the Program reports nothing. Give it an evaluate, or have its step return "
                "metrics, as in `return state, {'loss': loss}`."
            )
        both = {*self._scoring.metrics} & {*self._step.metrics}
        if both:
            fix = "Give the Program val=, or rename" if self._data else "Rename"
            raise InputError(f"the Program's step and evaluate both report {min(both)}. {fix} one.")

    def _describe(self) -> TaskInfo:
        choices = [name for name in self._scoring.metrics if not name.startswith("test_")]
        evaluator = self._scoring.evaluator
        names_suffice = "val_loss" in choices or not (choices and self._step.metrics)
        return TaskInfo(
            parts=self._fingerprint_parts,
            rank_by=None if names_suffice else choices[0],
            defining_keys=self._defining_keys(),
            rules=self._scoring.rules,
            rows_together=evaluator.rows_together if evaluator else {},
            caveats=evaluator.caveats if evaluator else (),
        )

    def _defining_keys(self) -> dict[str, set[str]]:
        """A setting that `init` takes too, such as a width, describes the model and not a score."""
        init, step, evaluate = self._functions.init, self._functions.step, self._functions.evaluate
        of_model, found = init.keys_read, {}
        if evaluate:
            taken = evaluate.keys_read - of_model - {"batch_size"}
            found = dict.fromkeys(self._scoring.metrics, taken)
        taken = {key for key in step.keys_read if not _NEVER_DEFINING.fullmatch(key)}
        static = taken - of_model - set(self._settings.hparams.values)  # no trace shows these
        behind = traced_keys_behind(self._step.jaxpr, self._member)[len(self._state.shapes) :]
        for metric, keys in zip(sorted(self._step.metrics), behind, strict=True):
            found[metric] = static | (taken & keys)
        return found

    def _fingerprint_parts(self, seeds: Collection[int]) -> dict[str, Part]:
        functions, member = self._functions, self._member
        constants = Part(splits.hash_arrays(functions.data), name="the data")
        parts = {"data": constants}
        if self._data:
            parts = {"data": data_part(self._data), "set of constants": constants}
        parts["list of metrics"] = Part(str(sorted([*self._step.metrics, *self._scoring.metrics])))

        def add(written: KeyedFunction, function: Any, *arguments: Any) -> None:
            parts[f"{written.part} function"] = Part(None, function, arguments, [written.function])

        def add_of_member(written: KeyedFunction, function: Any, *arguments: Any) -> None:
            # A trace's inputs are part of the stored format, and the resident data is among them.
            def traced(state: State, settings: Any, resident: Any, data: Any, *rest: Any) -> Any:
                return function(Member(state, settings, data), *rest)

            inputs = member.state, member.settings, self._source.resident, member.data
            add(written, traced, *inputs, *arguments)

        add(functions.init, self._state.first, self._settings)
        add_of_member(functions.step, self._step, np.int32(0), self._source.batch_shape())
        if functions.evaluate:
            add_of_member(functions.evaluate, self._scoring.values, self._scoring.example)
        return parts
