"""Checks a program's tracers on a shape of batch that only training meets."""

import dataclasses
from typing import Any

from gridtrain.errors import InputError
from gridtrain.jax_config import x64_if
from gridtrain.task.member import Member
from gridtrain.task.program import BoundProgram
from gridtrain.task.sharing.traces import Call, outside_any_trace
from gridtrain.task.sharing.variants import Values, Variants, traces_agree


def check_tracers(variants: Variants, values: Values, call: Call) -> None:
    """Refuses a call in which tracers change what one variant's code does."""
    if not variants.binding.reaches_user_code(variants.traced):
        return
    variant = variants.variant(values)
    member = {key: values.get(key, variants.settings[key]) for key in variants.traced}
    plain, traced = variants.plain(values).trace(call), variant.try_trace(call)
    if not (traced and traces_agree(variant.program, {call: traced}, {call: plain}, member)):
        raise InputError(
            f"on a shape of batch that was not seen before training, {call.name} tells a tracer "
            f"from a plain float. Use float() on {' and '.join(variants.traced)} for every batch, "
            "or give every batch one shape."
        )


def checking_tracers(variants: Variants, values: Values) -> BoundProgram:
    """One variant's program, which checks its tracers when a loader brings a new shape."""
    variant = variants.variant(values)
    program = variant.program
    if not variants.binding.reaches_user_code(variants.traced):
        return program
    with x64_if(program.x64):
        if not (program.source.ragged or program.evaluation(None).streamed):
            return program

    def check(call: Call) -> None:
        if call not in variant.traces:
            check_tracers(variants, values, call)

    def step(member: Member, index: Any, batch: Any) -> Any:
        outside_any_trace(check, Call.of("step", batch))
        return program.step(member, index, batch)

    def evaluate(member: Member, batch: Any) -> Any:
        outside_any_trace(check, Call.of("evaluate", batch))
        return program.evaluate(member, batch)

    return dataclasses.replace(program, step=step, evaluate=evaluate)
