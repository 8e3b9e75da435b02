"""The program that a `Task` builds: one member's first state, its step and its evaluation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Metrics, State
from gridtrain.task.info import Part, TaskInfo, data_part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models import weights
from gridtrain.task.models.base import Variables
from gridtrain.task.models.frameworks import adapt
from gridtrain.task.models.sizes import model_sizes
from gridtrain.task.models.starting import StartingWeights, WeightsFunction
from gridtrain.task.optimization import averaging
from gridtrain.task.optimization.optimizer import Optimizer
from gridtrain.task.optimization.update import Update
from gridtrain.task.program import BoundProgram
from gridtrain.task.remedies import BuiltOnHostError
from gridtrain.task.scores.evaluator import Evaluator
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.training.loss import LossOnOutputs
from gridtrain.task.training.network import Network
from gridtrain.task.training.objective import Objective
from gridtrain.task.training.own_objective import ObjectiveFunction, OwnObjective
from gridtrain.task.trees import cast, named_leaves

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


class Training:
    """A member's state is a dict of `params`, the model's other `state`, and what `Update` adds."""

    def __init__(self, parts: Components, settings: MemberSettings, own: Mapping[str, Any]) -> None:
        """Traces the model, the scores and the optimizer. `own` has gridtrain's own keys."""
        self._parts, self._own, data = parts, own, parts.data
        self._sizes = model_sizes(data)
        with blaming(parts.model.name):
            self._objective = self._make_objective(settings)
            # Under jit it is traced once, however often it is used.
            self._fresh = jax.jit(self._fresh_variables, inline=True)
            variables = self._fresh.eval_shape(settings)
            if not jax.tree.leaves(variables["params"]):
                raise InputError(f"{parts.model.name} has no parameters to train.")
        self._model, self._untrained = self._objective.network.model, Member(variables, settings)
        self._scorers, check = self._objective.trace_scorers(self._untrained), self._objective.check
        self._source = data.source(own["batch_size"], own["accumulate"], own["batch_order"], check)
        batch_rows = jax.tree.leaves(self._source.batch_shape())[0].shape[1]
        self._evaluator = Evaluator(
            data,
            self._scorers,
            own["eval_batch_size"],
            least_rows=min(batch_rows, _MOST_ROWS_ASSUMED),
            check=check,
        )
        self._frozen = weights.frozen_flags(variables["params"], own["freeze"])
        dtype = jnp.result_type(np.float32, *jax.tree.leaves(variables["params"]))
        traced = tuple(settings.hparams.values)
        self._optimizer = Optimizer(
            parts.optimizer, settings.static, own, traced, self._frozen, dtype
        )
        self._update = Update(self._optimizer, own, self._frozen, parts.l2, self._model.constrain)
        with blaming(parts.optimizer.name):
            self._member = Member(jax.eval_shape(self._start, variables, settings), settings)
        self._starting = StartingWeights(self._model, parts.weights, settings.static, variables)
        self._check_other_splits()

    def program(self) -> BoundProgram:
        """The task as a program."""
        return BoundProgram(
            member=self._member,
            init=self.init,
            step=self.step,
            evaluate=self.evaluate,
            evaluation=self._evaluator.evaluation,
            describe=self._describe,
            source=self._source,
            step_metrics=self._update.diagnostics(self._member.state),
            starting=self._starting,
            partitions=self._model.partitions,
            x64=self._own["precision"] == "float64",
            has_model=True,
        )

    def init(self, settings: MemberSettings, initial_weights: Any) -> State:
        """The first state. The optimizer gets this member's values here, inside the vmap."""
        return self._start(weights.overlay(self._fresh(settings), initial_weights), settings)

    def step(self, member: Member, step: jax.Array, batch: Any) -> tuple[State, Metrics]:
        """One update of the optimizer."""

        def loss_of(params: Any, state: Any, batch: Any, index: Any) -> tuple[jax.Array, Any]:
            at = member.replace(state={"params": params, "state": state})
            return self._objective.loss(at, batch, step, step * self._own["accumulate"] + index)

        state, metrics = self._update(member.state, loss_of, batch, member.settings)
        return state | ({"step": step + 1} if self._objective.counts_steps else {}), metrics

    def evaluate(self, member: Member, batch: Any) -> Any:
        """Scores the averaged weights, if the member has any."""
        return self._evaluator(member.replace(state=averaging.for_evaluation(member.state)), batch)

    def _make_objective(self, settings: MemberSettings) -> Objective:
        parts, data = self._parts, self._parts.data
        example = None if parts.objective else data.example[0]
        model = adapt(parts.model, settings.static, self._sizes, example)
        if not model.takes_tracers and settings.hparams.values.keys() & parts.model.routes.values():
            raise BuiltOnHostError("the model is built on the host")
        network = Network(model, self._own["precision"])
        if parts.objective:
            return OwnObjective(parts.objective, network, parts.scores, data)
        return LossOnOutputs(network, parts.scores, data)

    def _fresh_variables(self, settings: MemberSettings) -> Variables:
        variables = self._objective.init(settings)
        return cast(variables, jnp.float64) if self._own["precision"] == "float64" else variables

    def _start(self, variables: Variables, settings: MemberSettings) -> State:
        state = variables | self._update.init(variables["params"], settings)
        return state | ({"step": jnp.int32(0)} if self._objective.counts_steps else {})

    def _check_other_splits(self) -> None:
        """Traces the evaluation of any split whose rows have another shape than those of train."""
        data = self._parts.data
        for name, arrays in data.arrays.items():
            if splits.signature(arrays, 1) != splits.signature(data.example, 1):
                scored = (splits.take_rows(arrays, [0, 0]), np.zeros(2, np.int32))
                with blaming(f"evaluation on {name}"):
                    jax.eval_shape(self.evaluate, self._member, self._evaluator.batch(scored).batch)

    def _describe(self) -> TaskInfo:
        data, state, evaluator = self._parts.data, self._member.state, self._evaluator
        metrics = (*self._update.diagnostics(state), *evaluator.metrics)
        return TaskInfo(
            parts=self._fingerprint_parts,
            manifest={
                "sizes": self._sizes,
                "encoder": data.dataset.encoder and data.dataset.encoder.to_json(),
                "has_labels": data.has_labels,
                "routes": self._parts.model.routes,
            },
            weight_prefixes=averaging.weight_prefixes(named_leaves(state)),
            defining_keys={metric: self._defining_keys(metric) for metric in metrics},
            rows_together=evaluator.rows_together,
            notes=(
                *data.dataset.notes,
                *sorted(self._model.notes),
                *(note for scorer in self._scorers for note in scorer.notes),
                *self._update.notes(state),
            ),
            caveats=evaluator.caveats,
        )

    def _defining_keys(self, metric: str) -> Collection[str]:
        column = metric.partition("_")[2]  # after the split
        score = self._parts.scores.get(column)
        if score and column != "loss":
            return {score.part, *score.routes.values()}
        return self._objective.defining_keys(column)

    def _fingerprint_parts(self, seeds: Collection[int]) -> dict[str, Part]:
        parts, member, params = self._parts, self._untrained, self._untrained.state["params"]

        def model(member: Member, inputs: Any) -> Any:
            return self._fresh(member.settings), self._objective.model_calls(member, inputs)

        def optimizer(params: Any, settings: MemberSettings, loss: jax.Array) -> Any:
            state = self._optimizer.init(params, settings)
            return self._optimizer.update(params, state, params, loss, lambda _: loss)

        found = {
            "data": data_part(parts.data),
            "model": Part(
                str({name: leaf.shape for name, leaf in named_leaves(params).items()}),
                model,
                (member, parts.data.example[0]),
                (parts.model.function, self._model.kind),
                drawn=self._model.initial_weights(0),
            ),
            "optimizer": Part(
                function=optimizer,
                arguments=(params, member.settings, np.float32(0)),
                written_as=[parts.optimizer.function],
            ),
            "frozen parts": Part(str(jax.tree.leaves(self._frozen))),
            "list of metrics": Part(str(sorted(self._evaluator.metrics))),
        }
        if self._starting.depends_on_seed:
            for seed in seeds:
                own = self._starting.of_seed(seed)
                found[f"weights of seed {seed}"] = Part(splits.hash_arrays(own), drawn=own)
            found["set of starting weights"] = Part("one for each seed")
        else:
            initial = self._starting.of_seed(0) if parts.weights else None
            found["set of starting weights"] = Part(splits.hash_arrays(initial))
        return found | self._objective.parts(member)
