"""What one member's step costs, read from its trace."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from gridtrain import jaxprs
from gridtrain.data.splits import count_bytes
from gridtrain.engine import devices
from gridtrain.task.contract import HParams, Learner, Shared, State


class Cost(NamedTuple):
    state_bytes: int
    shared_bytes: int
    work_bytes: int
    """The sum of a step's intermediate arrays, before any fusion."""
    peak_bytes: int
    """The largest of those arrays: a floor on the memory that a step needs."""
    flops: int
    """The arithmetic in a step's matrix products and convolutions."""
    convolves: bool
    """Whether a step holds one of XLA's own convolutions."""
    is_partial: bool
    """Whether a step holds a loop, whose body is counted once, or a call to the host."""


_KNOWN: weakref.WeakKeyDictionary[Learner, Cost] = weakref.WeakKeyDictionary()


def cost(learner: Learner) -> Cost:
    """The cost of a learner, which is worked out once."""
    if learner not in _KNOWN:
        _KNOWN[learner] = _cost_of(learner.step_jaxpr, learner)
    return _KNOWN[learner]


def own_cost(learner: Learner) -> Cost:
    """Without the work that `vmap` does once for members on one batch, as a frozen backbone's."""
    jaxpr, frozen = jaxprs.opened(learner.step_jaxpr), learner.shared.weights
    count = len(jax.tree.leaves((learner.state_shape, frozen, learner.hparams_shape)))
    handed_back = set(map(id, jaxpr.outvars)) if frozen else set()
    inputs = [each for each in jaxpr.invars[:count] if id(each) not in handed_back]
    return _cost_of(jaxpr.replace(eqns=jaxprs.downstream(jaxpr, inputs)), learner)


def _cost_of(step: Any, learner: Learner) -> Cost:
    sizes = jaxprs.array_sizes(step)
    return Cost(
        count_bytes(learner.state_shape),
        count_bytes(learner.shared),
        sum(sizes),
        max(sizes),
        jaxprs.flops(step),
        jaxprs.uses(step, "conv_general_dilated"),
        jaxprs.loops(step) or jaxprs.calls_host(step),
    )


def step_seconds(learner: Learner) -> float:
    """A rough time for one member's step in a wide tile, on one slow core or one accelerator.

    Choices that affect rounding use this and no clock, so that a repeated run makes the same ones.
    """
    return seconds_for(cost(learner).flops, cost(learner).work_bytes)


def evaluation_seconds(learner: Learner, batches: Sequence[Any]) -> float:
    """A rough time for one member's evaluation on these batches. It traces the user's code."""

    def evaluate(state: State, hparams: HParams, shared: Shared, batches: Any) -> list[Any]:
        return [learner.evaluate(state, hparams, shared, batch) for batch in batches]

    member = (learner.state_shape, learner.hparams_shape)
    jaxpr = jax.make_jaxpr(evaluate)(*member, learner.shared, batches)
    return seconds_for(jaxprs.flops(jaxpr), sum(jaxprs.array_sizes(jaxpr)))


def seconds_for(flops: int, moved_bytes: int = 0) -> float:
    """A rough time for this much work, on one slow core or one accelerator."""
    return (flops + moved_bytes) / 2e10 if devices.on_cpu() else flops / 2e13 + moved_bytes / 2e12
