"""All of a `Task` but its optimizer: the model, the gradient of its objective, and its scores."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.jax_config import traced_once
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models import weights
from gridtrain.task.models.base import Variables
from gridtrain.task.models.frameworks import adapt
from gridtrain.task.models.sizes import model_sizes
from gridtrain.task.models.starting import StartingWeights, WeightsFunction
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import Evaluator
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.training.loss import LossOnOutputs
from gridtrain.task.training.network import Network
from gridtrain.task.training.objective import Objective
from gridtrain.task.training.own_objective import ObjectiveFunction, OwnObjective
from gridtrain.task.trees import cast

_MOST_ROWS_ASSUMED = 256
"""A forward pass over a training batch, up to this size, needs less memory than a step does."""

LossOf = Callable[[Any, Any, Any], tuple[jax.Array, Any]]
"""`(model state, batch, the batch's index in the step)` to the loss and the new state."""


@dataclass(frozen=True)
class Components:
    """A `Task`'s functions, bound to their settings, and its loaded data."""

    model: BoundFunction
    optimizer: BoundFunction
    objective: ObjectiveFunction | None
    scores: dict[str, ScoreFunction]
    """The loss, unless there is an objective, and then the metrics."""
    data: Prepared
    weights: WeightsFunction | None
    l2: bool
    """Whether weight decay is gridtrain's to apply, as the optimizer has none."""

    @property
    def trainee_keys(self) -> set[str]:
        """The settings that reach a `Trainee`'s traces."""
        functions = (self.model, self.objective, *self.scores.values())
        return {key for each in functions if each for key in each.routes.values()}


class Trainee:
    """Its functions are jitted, so variants that differ only in the optimizer share its traces."""

    def __init__(
        self, parts: Components, settings: MemberSettings, own: Mapping[str, Any], reuse: Reuse
    ) -> None:
        """Traces the model and the scores. `own` has gridtrain's own keys."""
        self._parts, self._settings, self._own, data = parts, settings, own, parts.data
        self._fresh = traced_once(self._fresh_variables)
        self._gradient = traced_once(jax.value_and_grad(self._loss, has_aux=True))
        self.sizes = model_sizes(data)
        with blaming(parts.model.name):
            self.objective = self._make_objective()
            variables = self._fresh.eval_shape(settings)
            if not jax.tree.leaves(variables["params"]):
                raise InputError(f"{parts.model.name} has no parameters to train.")
        self.model, self.untrained = self.objective.network.model, Member(variables, settings)
        self.scorers, check = (
            self.objective.trace_scorers(self.untrained, reuse),
            self.objective.check,
        )
        self.source = data.source(own["batch_size"], own["accumulate"], own["batch_order"], check)
        batch_rows = jax.tree.leaves(self.source.batch_shape())[0].shape[1]
        self.evaluator = Evaluator(
            data,
            self.scorers,
            own["eval_batch_size"],
            least_rows=min(batch_rows, _MOST_ROWS_ASSUMED),
            check=check,
        )
        self._scores = traced_once(self.evaluator.__call__)
        self.frozen = weights.frozen_flags(variables["params"], own["freeze"])
        self.starting = StartingWeights(self.model, parts.weights, settings.static, variables)
        self._check_other_splits()

    def fresh(self, settings: MemberSettings) -> Variables:
        """A member's variables, before any given weights replace them."""
        return self._fresh(self._settings.with_hparams(settings.hparams))

    def loss(self, trained: Any, member: Member, step: Any, stacks: Any) -> tuple[jax.Array, Any]:
        """A step's loss at the `trained` parameters, and the model's new state."""
        return self._loss(trained, self._own_part(member), step, stacks)

    def loss_and_gradient(self, trained: Any, member: Member, step: Any, stacks: Any) -> Any:
        """`jax.value_and_grad` of `loss`."""
        return self._gradient(trained, self._own_part(member), step, stacks)

    def evaluate(self, member: Member, batch: Any) -> Any:
        """The evaluator's sums."""
        return self._scores(self._own_part(member), batch)

    def _own_part(self, member: Member) -> Member:
        """The member without what may differ between the variants that share these traces."""
        state = {
            name: member.state[name] for name in member.state.keys() & {"params", "state", "step"}
        }
        return self._settings.rebind(member.replace(state=state))

    def _loss(self, trained: Any, member: Member, step: Any, stacks: Any) -> tuple[jax.Array, Any]:
        params = weights.with_frozen(self.frozen, trained, member.state["params"])

        def loss_of(state: Any, batch: Any, index: Any) -> tuple[jax.Array, Any]:
            at = member.replace(state={"params": params, "state": state})
            return self.objective.loss(at, batch, step, step * self._own["accumulate"] + index)

        return _accumulate(loss_of, member.state["state"], stacks)

    def _make_objective(self) -> Objective:
        parts, data, settings = self._parts, self._parts.data, self._settings
        example = None if parts.objective else data.example[0]
        model = adapt(parts.model, settings.static, self.sizes, example)
        if not model.takes_tracers and any(map(settings.is_tracer, parts.model.routes.values())):
            raise TypeError("a model that is built on the host needs plain values")
        network = Network(model, self._own["precision"])
        if parts.objective:
            return OwnObjective(parts.objective, network, parts.scores, data)
        return LossOnOutputs(network, parts.scores, data)

    def _fresh_variables(self, settings: MemberSettings) -> Variables:
        variables = self.objective.init(settings)
        return cast(variables, jnp.float64) if self._own["precision"] == "float64" else variables

    def _check_other_splits(self) -> None:
        """Traces the evaluation of any split whose rows have another shape than those of train."""
        data = self._parts.data
        for name, arrays in data.arrays.items():
            if splits.signature(arrays, 1) != splits.signature(data.example, 1):
                scored = (splits.take_rows(arrays, [0, 0]), np.zeros(2, np.int32))
                with blaming(f"evaluation on {name}"):
                    jax.eval_shape(
                        self.evaluate, self.untrained, self.evaluator.batch(scored).batch
                    )


def _accumulate(loss_of: LossOf, state: Any, stacks: list[Any]) -> tuple[Any, Any]:
    """The mean loss over a step's batches, which are in memory one at a time."""
    shapes = [jax.tree.leaves(stack)[0].shape[:2] for stack in stacks]
    if [count for count, _ in shapes] == [1]:
        return loss_of(state, jax.tree.map(lambda leaf: leaf[0], stacks[0]), 0)

    @jax.checkpoint
    def add(state: Any, item: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        loss, new = loss_of(state, *item)
        kept.append(jax.tree.map(operator.is_, new, state))
        return new, loss

    total, first = 0.0, 0
    kept: list[Any] = []
    for stack, (count, rows) in zip(stacks, shapes, strict=True):
        after, losses = jax.lax.scan(add, state, (stack, first + jnp.arange(count)))
        # What the model leaves alone stays the same array, and so is seen to be frozen.
        state = jax.tree.map(lambda same, old, new: old if same else new, kept[-1], state, after)
        total, first = total + rows * losses.sum(), first + count
    return total / sum(count * rows for count, rows in shapes), state
