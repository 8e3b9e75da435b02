"""A task traced with plain values, once for each combination of them."""

import functools
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.data.splits import hash_arrays, signature
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.ids import describe, id_text, to_json
from gridtrain.jax_config import x64_if
from gridtrain.jaxprs.digests import structure_digest
from gridtrain.jaxprs.equivalence import are_equivalent
from gridtrain.jaxprs.lifting import Constant, Numbers, outline
from gridtrain.task.binding.base import Binding
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Transform
from gridtrain.task.member import MemberSettings
from gridtrain.task.program import BoundProgram
from gridtrain.task.reuse import Reuse
from gridtrain.task.sharing.traces import (
    Call,
    Trace,
    first_calls,
    later_calls,
    trace_call,
)

Values = Mapping[str, Any]
"""Some of a member's settings. They name a variant, and any others are ignored."""


class Variant:
    """One program, with its traces. They are made when they are first needed."""

    def __init__(self, program: BoundProgram, owner: "Variants") -> None:
        self.program, self._owner = program, owner

    def trace(self, call: Call) -> Trace:
        """One of its functions, for any shapes."""
        config = self._owner.describe(self.program.member.settings.static)
        with x64_if(self.program.x64), blaming("the task", config):
            return trace_call(self.program, call, self._owner.transform, bool(self._owner.keys))

    def try_trace(self, call: Call) -> Trace | None:
        """None if the code raises for these shapes. A run may end before it meets them."""
        try:
            return self.trace(call)
        except InputError:
            return None

    @functools.cached_property
    def traces(self) -> dict[Call, Trace]:
        """The calls that are known before training, but for any `later` ones that raise."""
        first = {call: self.trace(call) for call in self._first}
        later = {call: self.try_trace(call) for call in self.later}
        return first | {call: trace for call, trace in later.items() if trace}

    @functools.cached_property
    def later(self) -> list[Call]:
        """The calls on the other shapes of its loaders' batches."""
        if not self._owner.reads_loaders:
            return []
        with x64_if(self.program.x64):
            calls = later_calls(self.program, self.program.evaluation(self._owner.transform))
        return [call for call in calls if call not in self._first]

    @functools.cached_property
    def _first(self) -> list[Call]:
        with x64_if(self.program.x64):
            evaluation = self.program.evaluation(self._owner.transform)
            return first_calls(self.program, evaluation, self._owner.calls_by_cut)


@dataclass(eq=False)
class Family:
    """The variants that differ only in constants."""

    structure: Hashable
    first: Variant
    """The first that was found. The others are not kept, as their constants say all of them."""

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """Of the structure of its `training` and of its `evaluation`."""
        found: dict[str, list[Hashable]] = {"training": [], "evaluation": []}
        for call, trace in self.first.traces.items():
            found[_kind(call)].append(outline(trace.jaxpr).structure)
        return {kind: structure_digest(own) for kind, own in found.items()}


class Outlined(NamedTuple):
    """What is kept of a variant."""

    family: Family
    constants: tuple[Constant, ...]
    """Those of all its `traces`, end to end."""


class Variants:
    """The programs of members that have the same static settings, and the same `traced` keys."""

    def __init__(
        self,
        binding: Binding,
        settings: Values,
        traced: tuple[str, ...],
        keys: tuple[str, ...] = (),
        *,
        seeds: Collection[int] = (),
        axes: Sequence[str] = (),
        transform: Transform | None = None,
        reuse: Reuse | None = None,
        reads_loaders: bool = True,
    ) -> None:
        """
        Args:
            binding: The task.
            settings: Those of any one member, with `steps` resolved.
            traced: The keys that the code gets as tracers.
            keys: The keys in which the variants differ.
            seeds: The seeds for which one family must start from the same weights.
            axes: The keys that an error should give the values of.
            transform: Is applied to a `Task`'s model.
            reuse: Holds the parts that have been traced.
            reads_loaders: Whether to trace for every shape of a loader's batches. That is needed
                to check the variants and to divide them, and not to train them.
        """
        self.binding, self.settings, self.traced, self.keys = binding, settings, traced, keys
        self.transform, self.reuse = transform, reuse or Reuse()
        self._seeds, self._axes, self.reads_loaders = seeds, tuple(axes), reads_loaders
        self.calls_by_cut: dict[Hashable, list[Call]] = {}
        self._families: dict[Hashable, Family] = {}
        self._shapes: set[Hashable] = set()
        self._outlined: dict[str, Outlined] = {}
        self._kept: dict[str, Variant] = {}
        self._latest: dict[str, Variant] = {}
        self._spans: dict[tuple[str, str, type], tuple[float, float]] = {}
        """By variant, traced key and type: the lowest and highest value that a tracer stood for."""

    def name(self, values: Values) -> str:
        """Text that is equal for the members of one variant."""
        return "".join(id_text(k, to_json(values.get(k, self.settings[k]))) for k in self.keys)

    def describe(self, settings: Values) -> str:
        """A member's place in the grid, for an error."""
        return describe(dict(settings), self._axes)

    def transformed(self, transform: Transform) -> "Variants":
        """The same variants, with a `Task`'s model transformed."""
        alike = self.binding, self.settings, self.traced, self.keys
        return Variants(*alike, transform=transform, reads_loaders=self.reads_loaders)

    def moved_to(self, settings: Values) -> "Variants":
        """The like variants for other static settings."""
        return Variants(self.binding, settings, self.traced, self.keys, seeds=self._seeds)

    def variant(self, values: Values) -> Variant:
        """The program for these values, which is built again unless it is among the few kept."""
        name = self.name(values)
        if name not in self._kept and name not in self._latest:
            self._latest = {name: self._build(values, self.reuse)}
        return self._kept.get(name) or self._latest[name]

    def plain(self, values: Values) -> Variant:
        """The program for one member, with no tracer in the user's code."""
        return self._build(values, self.reuse, is_plain=True)

    def _build(self, values: Values, reuse: Reuse, is_plain: bool = False) -> Variant:
        own = {key: values[key] for key in (*self.keys, *self.traced) if key in values}
        settings = {**self.settings, **own}
        is_double = self.binding.own(settings)["precision"] == "float64"
        with x64_if(is_double), blaming("the task", self.describe(settings)):
            shapes = MemberSettings.shapes(settings, self.traced, is_plain)
            return Variant(self.binding.program(shapes, reuse), self)

    def state_shapes(self, values: Values) -> Hashable:
        """What a family's variants have in common. It costs no trace of a step or an evaluation."""
        variant = self.variant(values)
        shapes = signature(variant.program.member.state)
        if shapes not in self._shapes:  # so it will be the first of a family
            self._shapes.add(shapes)
            self._kept[self.name(values)] = variant
        return shapes

    def outlined(self, values: Values) -> Outlined:
        """A variant's family and constants. It is traced only the first time."""
        name = self.name(values)
        if name not in self._outlined:
            variant = self.variant(values)
            outlines = {call: outline(each.jaxpr) for call, each in variant.traces.items()}
            structure = (
                *(
                    (call, variant.traces[call].results, o.structure)
                    for call, o in outlines.items()
                ),
                *self._facts(variant.program),
                # A sharding names the mesh that it was traced in, so it cannot be replayed.
                name if self._names_a_mesh(variant) else None,
            )
            family = self._families.setdefault(structure, Family(structure, variant))
            if family.first is variant:
                self._kept[name] = variant
            constants = tuple(each for own in outlines.values() for each in own.constants)
            self._outlined[name] = Outlined(family, constants)
        return self._outlined[name]

    @property
    def has_compared(self) -> bool:
        """Whether several variants have been outlined, so that they may share traced parts."""
        return len(self._outlined) > 1

    def _names_a_mesh(self, variant: Variant) -> bool:
        has_mesh = any(key.startswith("mesh.") for key in self.settings)
        traces = variant.traces.values()
        return has_mesh and any(jaxprs.uses(each.jaxpr, "sharding_constraint") for each in traces)

    def _facts(self, program: BoundProgram) -> tuple[Hashable, ...]:
        """What decides a member's numbers, and is in no trace."""
        with x64_if(program.x64):
            evaluation = program.evaluation(self.transform)
        weights = program.starting.digest(self._seeds) if program.starting else None
        metrics = program.step_metrics, evaluation.metrics, evaluation.totals
        # A sampler may bring a variant that changes the data, though none before it did.
        has_own_data = self.binding.load_data and CONFIG in self.settings
        data = id(self.binding.data(program.member.settings.static)) if has_own_data else None
        return *metrics, *evaluation.curves.items(), weights, data

    def takes_tracers(self, values: Values, members: Sequence[Values]) -> bool:
        """Whether a variant's traces are those that these members' plain values give.

        Raises:
            InputError: If the code fails with tracers.
        """
        with_tracers = self.variant(values)
        if not self.binding.reaches_user_code(self.traced):
            return True
        traces = with_tracers.traces
        for member in members:
            try:
                plain = self.plain({**values, **member})
                # Not its own calls, as a tracer's few bytes can change the size of a batch.
                same_calls = {call: plain.trace(call) for call in traces}
                if not traces_agree(with_tracers.program, traces, same_calls, member):
                    return False
                if any(plain.try_trace(call) for call in with_tracers.later if call not in traces):
                    return False
            except InputError:  # the member fails again when it is traced with its own values
                return False
        for member in members:
            for key, value in member.items():
                place = self.name(values), key, type(value)
                span = (*self._spans.get(place, ()), value)
                self._spans[place] = min(span), max(span)
        return True

    def still_takes_tracers(self, values: Values, members: Sequence[Values]) -> bool:
        """`takes_tracers` for members that come later. It traces those beyond the earlier ones."""

        def is_new(key: str, value: float) -> bool:
            span = self._spans.get((self.name(values), key, type(value)))
            return not (span and span[0] <= value <= span[1])

        new = [each for each in members if any(map(is_new, each, each.values()))]
        return not new or self.takes_tracers(values, new)

    def check_pure(self, values: Values) -> None:
        """Refuses code that gives another trace each time, or after a call with other values."""
        first, again = self.variant(values), self._build(values, Reuse()).traces
        for call, trace in first.traces.items():
            if call not in again or _fixed(trace) != _fixed(again[call]):
                may_be_init = first.program.reruns_init and call.function != "init"
                name = f"init or {call.name}" if may_be_init else call.name
                raise InputError(
                    f"{name} gives other numbers each time that it is traced, as it would with "
                    "np.random, a counter, the time, or a setting that another function keeps on "
                    "self. gridtrain traces it more than once, so it must be pure. Take settings "
                    "as arguments and draw from the key, or make those values outside the function."
                )

    def digests(self, values: Values) -> dict[str, str]:
        """Of a variant's `training` and `evaluation` traces. They are the same in every process."""
        family, constants = self.outlined(values)
        data, rest = dict.fromkeys(family.digests, b""), iter(constants)
        for call, trace in family.first.traces.items():
            own = itertools.islice(rest, len(outline(trace.jaxpr).constants))
            data[_kind(call)] += b"".join(each.data for each in own if isinstance(each, Numbers))
        return {
            kind: hash_arrays({structure: np.frombuffer(data[kind], np.uint8)})
            for kind, structure in family.digests.items()
        }


def _kind(call: Call) -> str:
    return "evaluation" if call.function == "evaluate" else "training"


def _fixed(trace: Trace) -> Hashable:
    """All of a trace but the functions in it, such as callbacks, which are new each time."""
    structure, constants, _ = outline(trace.jaxpr)
    return structure_digest(structure), *(each for each in constants if isinstance(each, Numbers))


def traces_agree(
    program: BoundProgram, traced: dict[Call, Trace], plain: dict[Call, Trace], member: Values
) -> bool:
    """Whether the traces with tracers, given this member's values, are its `plain` ones."""
    keys, states = sorted(program.member.settings.hparams.values), program.member.state
    for call, trace in traced.items():
        first = 1 + (0 if call.function == "init" else len(jax.tree.leaves(states)))  # 1: the seed
        values = {first + at: member[key] for at, key in enumerate(keys)}
        with x64_if(program.x64):
            is_equal = are_equivalent(trace.jaxpr, plain[call].jaxpr, values)
        if trace.results != plain[call].results or not is_equal:
            return False
    return True
