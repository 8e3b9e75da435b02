"""All of a `Task` but its optimizer: the model, the gradient of its objective, and its scores."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain import jaxprs
from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.jax_config import traced_once
from gridtrain.jaxprs.gradients import SharedGradient, is_same_once_traced, reads_plain_values
from gridtrain.jaxprs.rows import FEW, resized
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models import weights
from gridtrain.task.models.base import Applied, Variables, updates_in_evaluation
from gridtrain.task.models.frameworks import adapt
from gridtrain.task.models.sizes import model_sizes
from gridtrain.task.models.starting import StartingWeights, WeightsFunction
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import Evaluator
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.reading import Stated
from gridtrain.task.scores.values import batch_loss
from gridtrain.task.training.accumulation import Accumulation, stack_shapes
from gridtrain.task.training.loss import LossOnOutputs
from gridtrain.task.training.network import Network
from gridtrain.task.training.objective import Objective
from gridtrain.task.training.own_objective import ObjectiveFunction, OwnObjective
from gridtrain.task.trees import cast, is_float, named_leaves

_MOST_ROWS_ASSUMED = 256
"""A forward pass over a training batch, up to this size, needs less memory than a step does."""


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
    is_loss_given: bool
    """False if the loss is the default one for the data."""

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
        self._gradient = traced_once(self._value_and_grad)
        self._shared_gradient, self._reuse = SharedGradient(self._loss), reuse
        self._stated = _stated(own, data)
        self.sizes = model_sizes(data, self._stated.ignore_label)
        with blaming(parts.model.name):
            self.objective = self._make_objective()
            variables = self._fresh.eval_shape(settings)
            if not jax.tree.leaves(variables["params"]):
                raise InputError(f"{parts.model.name} has no parameters to train.")
        self.model, self.untrained = self.objective.network.model, Member(variables, settings)
        self.frozen = weights.freeze(self.model, variables["params"], own["freeze"])
        check = self.objective.check
        batching = own["batch_size"], own["accumulate"], own["batch_order"]
        make = functools.partial(data.source, *batching, check)
        is_stream = data.train_form == "stream"  # only a stream keeps this model's `check`
        self.source = make() if is_stream else reuse("source", make, settings, (), data, *batching)
        batch_rows = jax.tree.leaves(self.source.batch_shape())[0].shape[1]
        self.scorers = self.objective.trace_scorers(self.untrained, reuse, batch_rows)
        self.evaluator = Evaluator(
            data,
            self.scorers,
            own["eval_batch_size"],
            least_rows=min(batch_rows, _MOST_ROWS_ASSUMED),
            check=check,
        )
        self._scores = traced_once(self.evaluator.__call__)
        self.starting = StartingWeights(self.model, parts.weights, settings.static, variables)
        self._check_other_splits()
        self._check_evaluation_is_plain()
        self._accumulation = self._find_accumulation()
        if self.frozen is not None and parts.weights:
            frozen = [name for name, flag in named_leaves({"params": self.frozen}).items() if flag]
            self.starting.check_given([*frozen, *self._frozen_statistics])

    @property
    def rules(self) -> set[str]:
        """See `TaskInfo.rules`."""
        holds = {
            "accumulation": self._accumulation != Accumulation(),
            "plain apply": self.model.asks_what_is_mutable,
            "frozen layers": bool(self.model.frozen_layers) and self._freezing_changes_the_model(),
        }
        own = {rule for rule, does in holds.items() if does}
        return own | self.objective.rules | self.evaluator.rules

    @functools.cached_property
    def statistics(self) -> set[str]:
        """The names of the floats in the model's state that training updates."""
        return self._updated(train=True)

    @functools.cached_property
    def _frozen_statistics(self) -> set[str]:
        if not self.model.frozen_layers:
            return set()
        with self.model.thawed():
            updated = self._updated(train=True)
        return updated - self.statistics

    def _freezing_changes_the_model(self) -> bool:
        with self.model.thawed():
            thawed = self._trace_loss(FEW, train=True)[0]
        return jaxprs.digest(thawed) != jaxprs.digest(self._trace_loss(FEW, train=True)[0])

    def _trace_loss(self, rows: int, train: bool) -> tuple[Any, set[str]]:
        """The objective's jaxpr, and the names of the floats in the state that it replaces."""
        updated: set[str] = set()

        def loss(member: Member, batch: Any, step: jax.Array) -> Any:
            loss, state, penalty = self.objective.loss(member, batch, step, step, train)
            old, new = (named_leaves({"state": each}) for each in (member.state["state"], state))
            updated.update(n for n in old if new[n] is not old[n] and is_float(old[n]))
            return penalty, loss, state

        batch = resized(self._parts.data.example, rows)
        with blaming(self._parts.model.name):
            return jax.make_jaxpr(loss)(self.untrained, batch, np.int32(0)), updated

    def _updated(self, train: bool) -> set[str]:
        has_floats = any(map(is_float, jax.tree.leaves(self.untrained.state["state"])))
        return self._trace_loss(FEW, train)[1] if has_floats else set()

    def _check_evaluation_is_plain(self) -> None:
        """Refuses a model that takes statistics from the rows that it is scored on."""
        if any(scorer.dependent for scorer in self.scorers):
            updated = self._updated(train=False)
            if updated:
                name = min(updated).removeprefix("state/")
                raise updates_in_evaluation(self._parts.model.name, name)

    @functools.cached_property
    def _can_trace_first(self) -> bool:
        """Whether the loss keeps its gradient if it is traced before it is differentiated."""

        def loss(trained: Any, member: Member, step: jax.Array, batch: Any) -> jax.Array:
            params = weights.with_frozen(self.frozen, trained, member.state["params"])
            at = member.replace(state={"params": params, "state": member.state["state"]})
            value, _, penalty = self.objective.loss(at, batch, step, step)
            return batch_loss(value) + penalty

        member, stack = self.untrained, self.source.batch_shape()[0]
        trained = weights.trained_part(self.frozen, member.state["params"])
        rest = np.int32(0), jax.tree.map(lambda x: x.update(shape=x.shape[1:]), stack)
        with blaming("the training step"):
            jaxpr = jax.make_jaxpr(loss)(trained, member.replace(is_variant=True), *rest)
            return not reads_plain_values(jaxpr) or is_same_once_traced(
                loss, trained, member, *rest
            )

    def _find_accumulation(self) -> Accumulation:
        batches = sum(count for count, _ in stack_shapes(self.source.batch_shape()))
        if batches == 1:
            return Accumulation()
        if not self._can_trace_first:
            raise InputError(
                f"accumulate={batches}: a custom derivative computes something else when its "
                "argument is a tracer and not a plain value, as it is in the loop over the "
                "batches. Pass that argument through nondiff_argnums, or use a larger batch_size."
            )

        def loss(rows: int) -> tuple[Any, Any]:
            return self.objective.loss_on_rows(self.untrained, rows, bool(self.statistics))

        def penalty(rows: int) -> Any:
            return jaxprs.first_result(self._trace_loss(rows, train=True)[0])

        with blaming("the training step"):
            return Accumulation.of(loss, penalty, batches)

    def without_gradient(self, member: Member) -> set[str]:
        """The names of the trained parameters that no gradient can reach."""
        trained = weights.trained_part(self.frozen, member.state["params"])
        arguments = trained, self._own_part(member), np.int32(0), self.source.batch_shape()
        with blaming("the training step"):
            are_zero = jaxprs.are_zeros(self._gradient.trace(*arguments).jaxpr)
        names = [*named_leaves(trained)]
        return {
            name for name, is_zero in zip(names, are_zero[-len(names) :], strict=True) if is_zero
        }

    def fresh(self, settings: MemberSettings) -> Variables:
        """A member's variables, before any given weights replace them."""
        return self._fresh(self._settings.with_hparams(settings.hparams))

    def loss(self, trained: Any, member: Member, step: Any, stacks: Any) -> tuple[jax.Array, Any]:
        """A step's loss at the `trained` parameters, and the model's new state."""
        return self._loss(trained, self._own_part(member).replace(is_variant=False), step, stacks)

    def loss_and_gradient(self, trained: Any, member: Member, step: Any, stacks: Any) -> Any:
        """`jax.value_and_grad` of `loss`."""
        return self._gradient(trained, self._own_part(member), step, stacks)

    def evaluate(self, member: Member, batch: Any) -> Any:
        """The evaluator's sums."""
        self._reuse.evaluated_rows = len(jax.tree.leaves(batch)[0])
        return self._scores(self._own_part(member), batch)

    def _own_part(self, member: Member) -> Member:
        """The member without what may differ between the variants that share these traces."""
        state = {
            name: member.state[name] for name in member.state.keys() & {"params", "state", "step"}
        }
        transform = member.transform if member.transform and self._can_trace_first else None
        return self._settings.rebind(member.replace(state=state, transform=transform))

    def _value_and_grad(self, trained: Any, member: Member, *rest: Any) -> Any:
        if member.is_variant:
            # Not every custom derivative can be shared. A mistake of the user's raises again below.
            with contextlib.suppress(Exception):
                return self._shared_gradient(trained, member, *rest)
        differentiate = jax.value_and_grad(self._loss, has_aux=True)
        return differentiate(trained, member.replace(is_variant=False), *rest)

    def _loss(self, trained: Any, member: Member, step: Any, stacks: Any) -> tuple[jax.Array, Any]:
        params = weights.with_frozen(self.frozen, trained, member.state["params"])

        def loss_of(state: Any, batch: Any, index: Any) -> Applied:
            at = member.replace(state={"params": params, "state": state})
            return self.objective.loss(at, batch, step, step * self._own["accumulate"] + index)

        return self._accumulation(loss_of, member.state["state"], stacks)

    def _make_objective(self) -> Objective:
        parts, data, settings = self._parts, self._parts.data, self._settings
        example = None if parts.objective else data.example[0]
        model = adapt(parts.model, settings.static, self.sizes, example)
        if not model.takes_tracers and any(map(settings.is_tracer, parts.model.routes.values())):
            raise TypeError("a model that is built on the host needs plain values")
        if model.trains_itself and not parts.is_loss_given:
            raise InputError(
                f"{parts.model.name} has a {model.trains_itself} of its own, which gridtrain "
                "cannot run. Give its loss to the task as loss= or objective=."
            )
        network = Network(model, self._own["precision"])
        if parts.objective:
            return OwnObjective(parts.objective, network, parts.scores, data, self._stated)
        return LossOnOutputs(network, parts.scores, data, self._stated)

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


def _stated(own: Mapping[str, Any], data: Prepared) -> Stated:
    """The keys on outputs and targets, with `ignore_label` as the model gets that label."""
    label, encoder = own["ignore_label"], data.dataset.encoder
    if encoder and encoder.labels and label is not None:
        label = encoder.labels.index(label) if label in encoder.labels else -1
    return Stated(own["outputs"], label, own["data.positive"])
