"""The one path to the engine: every way in builds a `BoundProgram`, and that becomes a `Learner`.

A `Task` builds its program in `training/`. A `gt.Program` and a whole-run function are bound in
`programs/`.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain import jaxprs
from gridtrain.data.batches.sources import BatchSource
from gridtrain.jaxprs.interpreter import has_leaked
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Evaluation, HParams, Learner, Metrics, Shared, State, Transform
from gridtrain.task.frozen import with_shared_weights
from gridtrain.task.info import TaskInfo
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.starting import StartingWeights


@dataclass(frozen=True, kw_only=True)
class BoundProgram:
    """The `init`, `step` and `evaluate` of one group, with settings bound to their arguments."""

    member: Member
    """One member to trace with: the shapes of its state and of its traced settings."""
    init: Callable[[MemberSettings, Any], State]
    """Makes the first state, from the settings and the member's `starting` weights."""
    step: Callable[[Member, jax.Array, Any], tuple[State, Metrics]]
    """Takes one step, from the member, the step's index and a batch of `source`."""
    evaluate: Callable[[Member, Any], Any] = lambda member, batch: jnp.zeros(0)
    evaluation: Callable[[Transform | None], Evaluation]
    """The batches for `evaluate`. Their size can depend on how the model is transformed."""
    describe: Callable[[], TaskInfo] = TaskInfo
    """Call it after `to_learner`, as tracing the step can add notes."""

    source: BatchSource = field(default_factory=BatchSource)
    step_metrics: tuple[str, ...] = ()
    watches_loss: bool = False
    starting: StartingWeights | None = None
    partitions: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    x64: bool = False
    has_model: bool = False
    """Whether its functions apply `Member.transform` to a model."""
    reruns_init: bool = False
    """Whether a step's trace holds a call of `init` whose arrays go unused, and cost nothing."""


def to_learner(program: BoundProgram, transform: Transform | None = None) -> Learner:
    """Traces the program's step, which finds most of the user's mistakes."""
    shapes, source, starting = program.member, program.source, program.starting
    shared = Shared(source.resident, constants=shapes.data)

    def member(state: State, hparams: HParams, shared: Shared) -> Member:
        return Member(state, shapes.settings.with_hparams(hparams), shared.constants, transform)

    def init(hparams: HParams, shared: Shared, initial_weights: Any) -> State:
        return program.init(shapes.settings.with_hparams(hparams), initial_weights)

    @functools.partial(jax.jit, inline=True)  # so that it is traced once, however often it is used
    def step(state: State, hparams: HParams, shared: Shared, index: Any, batch: Any) -> Any:
        return program.step(member(state, hparams, shared), index, batch)

    def evaluate(state: State, hparams: HParams, shared: Shared, batch: Any) -> Any:
        return program.evaluate(member(state, hparams, shared), batch)

    hparams = shapes.settings.hparams
    with blaming("the training step"):
        jaxpr = trace(step, shapes.state, hparams, shared, np.int32(0), source.batch_shape())
    learner = Learner(
        init=init,
        step=step,
        evaluate=evaluate,
        hparams_shape=hparams,
        state_shape=shapes.state,
        step_jaxpr=jaxprs.pruned(jaxpr) if program.reruns_init else jaxpr,
        step_metrics=program.step_metrics,
        watches_loss=program.watches_loss,
        shared=shared,
        initial_weights=starting.stacked if starting else lambda seeds: None,
        source=source,
        evaluation=program.evaluation(transform),
        x64=program.x64,
        partitions=program.partitions,
        transform_model=functools.partial(to_learner, program) if program.has_model else None,
    )
    return with_shared_weights(learner, starting) if starting else learner


def trace(jitted: Any, *arguments: Any) -> Any:
    """The jaxpr of a jitted function of the user's, which must not have leaked a tracer."""
    jaxpr = jitted.trace(*arguments).jaxpr
    check_no_leak(jaxpr, arguments)
    return jaxpr


def check_no_leak(jaxpr: Any, arguments: Any) -> None:
    """Raises if the trace of a user's function on these arguments holds a tracer from elsewhere."""
    if has_leaked(jaxpr, arguments):
        raise TypeError("a traced value was kept between calls, as in a global or a cache")
