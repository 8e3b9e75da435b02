"""The jaxprs of a program's `init`, `step` and `evaluate`, as flat functions."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from gridtrain.data.splits import signature
from gridtrain.jax_config import ThreadPool
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Evaluation, Transform
from gridtrain.task.program import BoundProgram, check_no_leak

T = TypeVar("T")

EVAL_BYTES = 1_000_000
"""A member's room for one batch of a merged program's evaluation. Every variant is traced for those
batches while planning, when the width of a tile is not known yet."""

_NAMES = {"init": "init", "step": "the training step", "evaluate": "the evaluation"}


class Call(NamedTuple):
    """One of the three functions, for a batch or for starting weights of some shapes."""

    function: str
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def of(cls, function: str, batch: Any) -> "Call":
        structure, *leaves = signature(batch)
        canonical = jax.dtypes.canonicalize_dtype
        shapes = (
            jax.ShapeDtypeStruct(s, canonical(d, allow_extended_dtype=True)) for s, d in leaves
        )
        return cls(function, structure, tuple(shapes))

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return _NAMES[self.function]


class Trace(NamedTuple):
    """The jaxpr's inputs are the leaves of `arguments`."""

    jaxpr: Any
    results: Any
    """The structure of the function's results."""


def arguments(function: str, member: Any, index: Any, batch: Any) -> tuple[Any, ...]:
    """What one of a `BoundProgram`'s functions takes. For `init`, the batch is starting weights."""
    if function == "init":
        return member.settings, batch
    return (member, index, batch) if function == "step" else (member, batch)


def trace_call(
    program: BoundProgram, call: Call, transform: Transform | None, is_variant: bool
) -> Trace:
    """Traces one function of a program, for a member with these two fields."""
    member = program.member.replace(transform=transform, is_variant=is_variant)
    function = getattr(program, call.function)
    batch = jax.tree.unflatten(call.structure, call.leaves)
    with blaming(call.name):
        trace = jax.make_jaxpr(function, return_shape=True)
        inputs = arguments(call.function, member, np.int32(0), batch)
        jaxpr, results = trace(*inputs)
        check_no_leak(jaxpr, inputs)
    return Trace(jaxpr, jax.tree.structure(results))


def outside_any_trace(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it on a thread of its own, where a model may be built with real arrays."""
    with ThreadPool(1) as thread:
        return thread.submit(function, *arguments).result()


def first_calls(
    program: BoundProgram, evaluation: Evaluation, by_cut: dict[Hashable, list[Call]]
) -> list[Call]:
    """The calls that every member makes. A loader may bring batches of other shapes.

    `by_cut` remembers those of the evaluation, as to find them takes a copy of the data.
    """
    cut = evaluation.cut(EVAL_BYTES)
    if cut not in by_cut:
        streamed = evaluation.streamed(EVAL_BYTES) if evaluation.streamed else ()
        batches = [*evaluation.batches(EVAL_BYTES), *itertools.islice(streamed, 1)]
        by_cut[cut] = [*dict.fromkeys(Call.of("evaluate", each.batch) for each in batches)]
    seed = program.member.settings.static["seed"]
    weights = program.starting.of_seed(seed) if program.starting else None
    return [Call.of("init", weights), Call.of("step", program.source.batch_shape()), *by_cut[cut]]


def later_calls(program: BoundProgram, evaluation: Evaluation) -> list[Call]:
    """A call for each shape of its loaders' batches, on which code may do something else."""
    with blaming("reading the data"):
        steps = [Call.of("step", each) for each in program.source.later_shapes()]
        scores = [Call.of("evaluate", each.batch) for each in evaluation.later_batches(EVAL_BYTES)]
    return [*dict.fromkeys([*steps, *scores])]
