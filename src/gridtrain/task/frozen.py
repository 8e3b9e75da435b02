"""Holds the weights that never change, and that all members start from, once for all of them."""

import dataclasses
from typing import Any

import jax

from gridtrain import jaxprs
from gridtrain.task.contract import HParams, Learner, Metrics, Shared, State
from gridtrain.task.models.starting import StartingWeights, Weights
from gridtrain.task.trees import named_leaves, path_name

_LEAST_BYTES = 10_000
"""Less than this stays with each member, as files of its own would save nothing."""


def with_shared_weights(learner: Learner, starting: StartingWeights) -> Learner:
    """The learner with those weights in `Shared`, which is not mapped, and out of its state."""
    weights = starting.set_apart(_unchanged(learner), _LEAST_BYTES)
    return _sharing(learner, weights) if weights else learner


def _unchanged(learner: Learner) -> set[str]:
    """The state's arrays that a step hands back untouched, however they came to be frozen."""
    jaxpr = jaxprs.opened(learner.step_jaxpr)
    found = zip(named_leaves(learner.state_shape), jaxpr.invars, jaxpr.outvars, strict=False)
    return {name for name, before, after in found if before is after}


def _sharing(learner: Learner, weights: Weights) -> Learner:
    def own(state: State) -> State:
        return jax.tree.map_with_path(lambda p, x: None if path_name(p) in weights else x, state)

    def whole(state: State, shared: Shared) -> State:
        arrays = named_leaves(state) | shared.weights
        return jax.tree.map_with_path(lambda path, _: arrays[path_name(path)], learner.state_shape)

    def init(hparams: HParams, shared: Shared, initial: Weights) -> State:
        return own(learner.init(hparams, _bare(shared), initial | shared.weights))

    def step(state: State, hparams: HParams, shared: Shared, *rest: Any) -> tuple[State, Metrics]:
        state, metrics = learner.step(whole(state, shared), hparams, _bare(shared), *rest)
        return own(state), metrics

    def evaluate(state: State, hparams: HParams, shared: Shared, batch: Any) -> Any:
        return learner.evaluate(whole(state, shared), hparams, _bare(shared), batch)

    return dataclasses.replace(
        learner,
        init=init,
        step=step,
        evaluate=evaluate,
        shared=learner.shared._replace(weights=weights),
        state_shape=own(learner.state_shape),
    )


def _bare(shared: Shared) -> Shared:
    """`shared` as the inner learner was traced with it, so that its trace is used again."""
    return shared._replace(weights=None)
