"""Where a member's seed and traced settings go, as read from a variant's traces."""

from typing import Any

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.jax_config import x64_if
from gridtrain.jaxprs import Sources
from gridtrain.task.program import BoundProgram
from gridtrain.task.sharing.variants import Variant
from gridtrain.task.trees import leaves_by_name

_INJECTED = "optimizer/hyperparams/"
"""The state holds each of the optimizer's traced settings here, whether it is used or not."""
_SEED = ("seed",)
"""Settings are labelled with a tuple, as an array of the state may have the same name."""


def steers(key: str, program: BoundProgram, function: str, jaxpr: Any) -> bool:
    """Whether a traced setting changes anything in one function of a program, with this jaxpr."""
    names, labels = _names(program), _labels(program, function)
    if jaxpr.effects:
        return bool(jaxprs.downstream(jaxprs.pruned(jaxpr), [jaxpr.invars[labels.index((key,))]]))
    results = jaxprs.sources(jaxpr, labels)
    is_state = function != "evaluate"
    return any(
        (key,) in each and not (is_state and at < len(names) and names[at].startswith(_INJECTED))
        for at, each in enumerate(results)
    )


def seed_reaches_scores(variant: Variant, seeds: list[int]) -> bool:
    """False if members that differ only in these seeds are sure to get the same scores."""
    program = variant.program
    if program.source.per_seed or _batches_take_seed(program):
        return True
    if program.starting and len(set(program.starting.digest(seeds))) > 1:
        return True
    if any(each.jaxpr.effects or jaxprs.calls_host(each.jaxpr) for each in variant.traces.values()):
        return True  # the host may hand back anything
    names, reached = _names(program), {_SEED}
    scores: list[Sources] = []
    states: list[tuple[Any, Sources]] = []
    for call, trace in variant.traces.items():
        results = jaxprs.sources(trace.jaxpr, _labels(program, call.function))
        count = 0 if call.function == "evaluate" else len(names)
        states += zip(names[:count], results, strict=False)
        scores += results[count:]
    while more := {name for name, each in states if each & reached} - reached:
        reached |= more
    curves = program.evaluation(None).curves
    return not reached.isdisjoint(curves) or any(each & reached for each in scores)


def _batches_take_seed(program: BoundProgram) -> bool:
    source = program.source

    def take(seed: jax.Array, resident: Any, feed: Any) -> Any:
        return source.take(resident, feed, seed, np.int32(0))  # type: ignore[arg-type]

    with x64_if(program.x64):
        jaxpr = jax.make_jaxpr(take)(np.uint32(0), source.resident, source.example_feed())
    return any(_SEED in each for each in jaxprs.sources(jaxpr, [_SEED]))


def _names(program: BoundProgram) -> list[str]:
    return [*leaves_by_name(program.member.state)]


def _labels(program: BoundProgram, function: str) -> list[Any]:
    settings = [_SEED, *((key,) for key in sorted(program.member.settings.hparams.values))]
    return settings if function == "init" else [*_names(program), *settings]
