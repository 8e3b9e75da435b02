"""One program for a family of variants. The constants in which they differ are its arguments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.errors import InputError
from gridtrain.jax_config import x64_if
from gridtrain.jaxprs.dividing import Divisors
from gridtrain.jaxprs.lifting import Choice, outline, run_with
from gridtrain.task.contract import Evaluation, Learner, Transform
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.program import to_learner
from gridtrain.task.sharing.late import LateCall
from gridtrain.task.sharing.late_tracers import check_tracers
from gridtrain.task.sharing.slots import Slots
from gridtrain.task.sharing.traces import EVAL_BYTES, Call, Trace, arguments, outside_any_trace
from gridtrain.task.sharing.variants import Values, Variants

NUMBER = "variant"
"""Among a member's constants: the number of its variant, in this process."""


def witnesses_among(variants: Variants, family: Sequence[Values]) -> list[Values]:
    """The family's first variant, and a few more that show all the ways in which they differ."""
    found: list[Values] = []
    slots = None
    for values in family:
        if slots is None or not slots.hold(variants.outlined(values).constants):
            found.append(values)
            slots = Slots([variants.outlined(each).constants for each in found])
    return found


class Merged:
    """The `Lifted` of a learner. The witnesses decide the program, and any variant may then ask."""

    def __init__(self, variants: Variants, witnesses: Sequence[Values]) -> None:
        self._variants, self._witnesses, self.keys = variants, witnesses, variants.keys
        self._variant = variants.variant(witnesses[0])
        self._family = variants.outlined(witnesses[0]).family
        self._slots = Slots([variants.outlined(each).constants for each in witnesses])
        self._starts, start = {}, 0
        for call, trace in self._variant.traces.items():
            self._starts[call], start = start, start + len(outline(trace.jaxpr).constants)
        self._numbers: dict[str, int] = {}
        self._numbered: list[Values] = []
        self._late: dict[Call, LateCall] = {}
        for each in witnesses:
            self.constants(each)

    @functools.cached_property
    def first(self) -> Learner:
        with x64_if(self._variant.program.x64):
            return to_learner(self._variant.program)

    def learner(self) -> Learner:
        """The learner of all the variants."""
        program, transform = self._variant.program, self._variants.transform
        arrays, settings = self.constants(self._witnesses[0]), program.member.settings
        shapes = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in arrays.items()}
        settings = settings.with_hparams(settings.hparams._replace(constants=shapes))
        merged = dataclasses.replace(
            program,
            member=program.member.replace(settings=settings),
            init=self._init,
            step=functools.partial(self._run, "step"),
            evaluate=lambda member, batch: self._run("evaluate", member, None, batch),
            evaluation=lambda _: _with_known_batches(program.evaluation(transform)),
        )

        def transformed(transform: Transform) -> Learner:
            return Merged(self._variants.transformed(transform), self._witnesses).learner()

        with x64_if(program.x64):
            learner = to_learner(merged)
        return dataclasses.replace(
            learner, lifted=self, transform_model=transformed if program.has_model else None
        )

    def admits(self, values: Values) -> bool:
        """Whether the program can train this variant. If so, the variant now has a number."""
        name = self._variants.name(values)
        if name not in self._numbers:
            family, constants = self._variants.outlined(values)
            if family is not self._family or not self._slots.hold(constants):
                return False
            found = {call: self._variants.variant(values).trace(call) for call in self._late}
            if not all(self._late[call].holds(trace) for call, trace in found.items()):
                return False
            for call, trace in found.items():
                self._late[call].add(trace)
            self._numbers[name] = len(self._numbered)
            self._numbered.append({key: values[key] for key in self.keys if key in values})
        return True

    def constants(self, settings: Values) -> dict[str, np.ndarray]:
        if not self.admits(settings):
            raise self._misfit(settings)
        arrays = self._slots.arrays(self._variants.outlined(settings).constants)
        return arrays | {NUMBER: np.array(self._numbers[self._variants.name(settings)], np.int32)}

    def differing(self, one: Values, other: Values) -> set[str]:
        """The names of the constants in which two variants differ."""
        first, second = self.constants(one), self.constants(other)
        return {name for name in first if not np.array_equal(first[name], second[name])} - {NUMBER}

    def _misfit(self, values: Values) -> InputError:
        return InputError(
            f"with {self._variants.name(values).replace(';', ' ')}the code traces to another "
            "program than its group's, which the first batches did not show. Give every batch one "
            "shape, or sweep these values in a command of their own."
        )

    def _init(self, settings: MemberSettings, weights: Any) -> Any:
        return self._run("init", Member(None, settings), None, weights)

    def _run(self, function: str, member: Member, index: Any, batch: Any) -> Any:
        hparams, call = member.settings.hparams, Call.of(function, batch)
        assert hparams.constants
        settings = member.settings.with_hparams(hparams._replace(constants=None))
        inputs = jax.tree.leaves(
            arguments(function, member.replace(settings=settings), index, batch)
        )
        if call not in self._starts:
            return self._late_call(call).run(hparams.constants[NUMBER], inputs)
        trace, new = self._variant.traces[call], self._new_constants(call, hparams.constants)
        return jax.tree.unflatten(trace.results, run_with(trace.jaxpr, inputs, new, Divisors()))

    def _new_constants(self, call: Call, given: Any) -> dict[int, Any]:
        def function_at(position: int, number: int) -> Any:
            return self._variants.outlined(self._numbered[number]).constants[position]

        new = {}
        for position, source in self._slots.sources.items():
            choice = Choice(given[NUMBER], functools.partial(function_at, position))
            new[position - self._starts[call]] = given.get(str(source), choice)
        return new

    def _late_call(self, call: Call) -> LateCall:
        def trace(values: Values) -> Trace:
            check_tracers(self._variants, values, call)
            return self._variants.variant(values).trace(call)

        if call not in self._late:
            self._late[call] = outside_any_trace(LateCall, map(trace, self._numbered))
        return self._late[call]


def _with_known_batches(evaluation: Evaluation) -> Evaluation:
    """The evaluation on the batches that the variants were traced for, whatever room a tile has."""
    streamed = evaluation.streamed
    return dataclasses.replace(
        evaluation,
        batches=lambda most_bytes: evaluation.batches(EVAL_BYTES),
        streamed=(lambda most_bytes: streamed(EVAL_BYTES)) if streamed else None,
    )
