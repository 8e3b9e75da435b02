"""One program for a family of variants. The constants in which they differ are its arguments."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.errors import InputError
from gridtrain.jax_config import ThreadPool, x64_if
from gridtrain.jaxprs.lifting import Choice, Constant, Numbers, Outline, outline, run_with
from gridtrain.task.contract import Evaluation, Learner, Transform
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.program import to_learner
from gridtrain.task.sharing.traces import EVAL_BYTES, Call, Trace, arguments
from gridtrain.task.sharing.variants import Values, Variants

NUMBER = "variant"
"""Among a member's constants: the number of its variant, in this process."""


class Slots:
    """Which constants are arguments. Those that are equal in every row are one argument."""

    def __init__(self, rows: Sequence[Sequence[Constant]]) -> None:
        """Each row has the constants of one variant."""
        self._first = rows[0]
        self.sources: dict[int, int] = {}
        """For each position that varies, the first position that is always equal to it."""
        firsts: dict[Hashable, int] = {}
        for position, column in enumerate(zip(*rows, strict=True)):
            if len(set(column)) > 1:
                is_number = isinstance(column[0], Numbers)
                self.sources[position] = (
                    firsts.setdefault(column, position) if is_number else position
                )

    def hold(self, constants: Sequence[Constant]) -> bool:
        """Whether these arguments can express another variant of the family."""
        return all(
            each == (constants[self.sources[at]] if at in self.sources else self._first[at])
            for at, each in enumerate(constants)
        )

    def arrays(self, constants: Sequence[Constant]) -> dict[str, np.ndarray]:
        """One variant's arguments, by name."""
        found = {position: constants[position] for position in self.sources.values()}
        return {str(at): each.array for at, each in found.items() if isinstance(each, Numbers)}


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
        self._late: dict[Call, _Late] = {}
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
            found = {call: self._outline(values, call) for call in self._late}
            if not all(self._late[call].holds(each) for call, each in found.items()):
                return False
            for call, each in found.items():
                self._late[call].rows.append(each.constants)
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
        if call in self._starts:
            trace, new = self._variant.traces[call], self._new_constants(call, hparams.constants)
        else:
            late = self._late_call(call)
            trace, new = late.trace, late.new_constants(hparams.constants[NUMBER])
        settings = member.settings.with_hparams(hparams._replace(constants=None))
        inputs = arguments(function, member.replace(settings=settings), index, batch)
        return jax.tree.unflatten(
            trace.results, run_with(trace.jaxpr, jax.tree.leaves(inputs), new)
        )

    def _new_constants(self, call: Call, given: Any) -> dict[int, Any]:
        def function_at(position: int, number: int) -> Any:
            return self._variants.outlined(self._numbered[number]).constants[position]

        new = {}
        for position, source in self._slots.sources.items():
            choice = Choice(given[NUMBER], functools.partial(function_at, position))
            new[position - self._starts[call]] = given.get(str(source), choice)
        return new

    def _outline(self, values: Values, call: Call) -> Outline:
        return outline(self._variants.variant(values).trace(call).jaxpr)

    def _late_call(self, call: Call) -> "_Late":
        def trace_all() -> _Late:
            outlines = [self._outline(values, call) for values in self._numbered]
            for values, each in zip(self._numbered, outlines, strict=True):
                if each.structure != outlines[0].structure:
                    raise self._misfit(values)
            return _Late(self._variant.trace(call), [each.constants for each in outlines])

        if call not in self._late:
            with ThreadPool(1) as outside_this_trace:  # a model may be built with real arrays
                self._late[call] = outside_this_trace.submit(trace_all).result()
        return self._late[call]


class _Late:
    """A call whose shapes only a loader showed, after the program's arguments had been settled.

    Its constants may follow those shapes, as `beta / len(batch)` does. So the host supplies them.
    """

    def __init__(self, trace: Trace, rows: list[tuple[Constant, ...]]) -> None:
        self.trace, self.rows, self._slots = trace, rows, Slots(rows)

    def holds(self, other: Outline) -> bool:
        is_alike = other.structure == outline(self.trace.jaxpr).structure
        return is_alike and self._slots.hold(other.constants)

    def _words(self, number: int) -> dict[str, np.ndarray]:
        """A variant's constants. A callback's thread would narrow those of 64 bits."""
        arrays = self._slots.arrays(self.rows[number]).items()
        return {name: x[..., None].view(np.uint32) if _is_wide(x) else x for name, x in arrays}

    def new_constants(self, number: jax.Array) -> dict[int, Any]:
        def look_up(numbers: Any) -> Any:
            found = [self._words(each) for each in np.ravel(numbers)]
            return jax.tree.map(
                lambda *arrays: np.reshape(arrays, (*numbers.shape, *arrays[0].shape)), *found
            )

        def function_at(position: int) -> Callable[[int], Any]:
            return lambda number: self.rows[number][position]

        first, shapes = self._slots.arrays(self.rows[0]), self._words(0)
        words = shapes and jax.pure_callback(look_up, shapes, number, vmap_method="expand_dims")
        given = {
            name: jax.lax.bitcast_convert_type(x, first[name].dtype) if _is_wide(first[name]) else x
            for name, x in words.items()
        }
        return {
            position: given.get(str(source), Choice(number, function_at(position)))
            for position, source in self._slots.sources.items()
        }


def _is_wide(array: np.ndarray) -> bool:
    return array.dtype.itemsize == 8 and array.dtype.kind != "c"


def _with_known_batches(evaluation: Evaluation) -> Evaluation:
    """The evaluation on the batches that the variants were traced for, whatever room a tile has."""
    streamed = evaluation.streamed
    return dataclasses.replace(
        evaluation,
        batches=lambda most_bytes: evaluation.batches(EVAL_BYTES),
        streamed=(lambda most_bytes: streamed(EVAL_BYTES)) if streamed else None,
    )
