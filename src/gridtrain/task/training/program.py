"""The program that a `Task` builds: one member's first state, its step and its evaluation."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data import splits
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Evaluation, Metrics, State, Transform
from gridtrain.task.info import Part, TaskInfo, data_part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models import weights
from gridtrain.task.models.base import Variables
from gridtrain.task.optimization import averaging, schedules
from gridtrain.task.optimization.optimizer import Optimizer
from gridtrain.task.optimization.update import Update
from gridtrain.task.program import BoundProgram
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.constant import ConstantPredictor
from gridtrain.task.scores.of_outputs import OutputScorer
from gridtrain.task.training.trainee import Components, Trainee
from gridtrain.task.trees import described, named_leaves, path_name


class Training:
    """A member's state is a dict of `params`, the model's other `state`, and what `Update` adds."""

    def __init__(
        self, parts: Components, settings: MemberSettings, own: Mapping[str, Any], reuse: Reuse
    ) -> None:
        """Traces the model, the scores and the optimizer. `own` has gridtrain's own keys."""
        self._parts, self._own = parts, own
        make = functools.partial(Trainee, parts, settings, own, reuse)
        self._trainee = trainee = reuse("model", make, settings, parts.trainee_keys)
        variables, frozen = trainee.untrained.state, trainee.frozen
        dtype = jnp.result_type(np.float32, *jax.tree.leaves(variables["params"]))
        self._optimizer = reuse(
            "optimizer",
            functools.partial(Optimizer, parts.optimizer, settings, own, frozen, dtype),
            settings,
            [*parts.optimizer.routes.values(), schedules.WARMUP, schedules.FLOOR],
            str(frozen),
            dtype,
        )
        self._update = Update(self._optimizer, own, frozen, parts.l2, trainee.model.constrain)
        with blaming(parts.optimizer.name):
            self._member = Member(jax.eval_shape(self._start, variables, settings), settings)

    def program(self) -> BoundProgram:
        """The task as a program."""
        return BoundProgram(
            member=self._member,
            init=self.init,
            step=self.step,
            evaluate=self.evaluate,
            evaluation=self._evaluation,
            describe=self._describe,
            source=self._trainee.source,
            step_metrics=self._update.diagnostics(self._member.state),
            watches_loss=self._own["precision"] != "float16",
            starting=self._trainee.starting,
            partitions=self._trainee.model.partitions,
            x64=self._own["precision"] == "float64",
            has_model=True,
        )

    def _evaluation(self, transform: Transform | None) -> Evaluation:
        evaluation = self._trainee.evaluator.evaluation(transform)
        return dataclasses.replace(evaluation, skips=self._optimizer.skips)

    def init(self, settings: MemberSettings, initial_weights: Any) -> State:
        """The first state. The optimizer gets this member's values here, inside the vmap."""
        variables = weights.overlay(self._trainee.fresh(settings), initial_weights)
        return self._start(variables, settings)

    def step(self, member: Member, step: jax.Array, batch: Any) -> tuple[State, Metrics]:
        """One update of the optimizer."""
        trainee = self._trainee
        state, metrics = self._update(
            member.state,
            lambda trained: trainee.loss(trained, member, step, batch),
            lambda trained: trainee.loss_and_gradient(trained, member, step, batch),
            member.settings,
            trainee.without_gradient(member),
        )
        if averaging.STATISTICS in member.state:
            state[averaging.STATISTICS] = self._averaged_statistics(member, state, step, batch)
        return state | ({"step": step + 1} if trainee.objective.counts_steps else {}), metrics

    def _averaged_statistics(self, member: Member, new: State, step: Any, batch: Any) -> Any:
        """The running statistics of the averaged weights, after one more pass in training mode.

        Those that training keeps describe the activations of other weights.
        """
        old = member.state[averaging.STATISTICS]
        params = averaging.for_evaluation(new)["params"]
        state = weights.overlay(member.state, old) | {"params": params}
        trained = weights.trained_part(self._trainee.frozen, params)
        after = self._trainee.loss(trained, member.replace(state=state), step, batch)[1]
        averaged, own = named_leaves({"state": after}), named_leaves(new)
        is_same = False
        if "ema" in new and not averaging.is_displaced(
            own.keys() - named_leaves({"ema": new["ema"]})
        ):
            is_same = member.settings["ema"] == 0
        return {name: jnp.where(is_same, own[name], averaged[name]) for name in old}

    def evaluate(self, member: Member, batch: Any) -> Any:
        """Scores the averaged weights, if the member has any."""
        state = averaging.for_evaluation(member.state)
        return self._trainee.evaluate(member.replace(state=state), batch)

    def _start(self, variables: Variables, settings: MemberSettings) -> State:
        state = variables | self._update.init(variables["params"], settings)
        arrays = named_leaves(state)
        if averaging.is_displaced(arrays) and self._trainee.statistics:
            state[averaging.STATISTICS] = {name: arrays[name] for name in self._trainee.statistics}
        return state | ({"step": jnp.int32(0)} if self._trainee.objective.counts_steps else {})

    def _describe(self) -> TaskInfo:
        data, state, evaluator = self._parts.data, self._member.state, self._trainee.evaluator
        metrics = (*self._update.diagnostics(state), *evaluator.metrics)
        of_outputs = [each for each in self._trainee.scorers if isinstance(each, OutputScorer)]
        constant, loss, caveats = None, self._parts.scores.get("loss"), evaluator.caveats
        if loss and ConstantPredictor.fits(of_outputs[0], data):
            member, rows = self._trainee.untrained, self._own["eval_batch_size"]
            constant = ConstantPredictor(of_outputs[0], loss, data, member, rows)
        classes = None
        if loss and loss.takes_logits and not data.has_labels:  # as with one-hot targets
            shape = getattr(of_outputs[0].outputs, "shape", ())
            classes = max([2, *shape[1:][-1:]]) if shape else None
        if data.dataset.official_test:
            name = data.dataset.official_test
            caveats += (
                f"The validation rows are {name}, which has so had a part in the choice. For a "
                "test score, add data.folds=5.",
            )
        return TaskInfo(
            parts=self._fingerprint_parts,
            manifest={
                "sizes": self._trainee.sizes,
                "encoder": data.dataset.encoder and data.dataset.encoder.to_json(),
                "has_labels": data.has_labels,
                "classes": classes,
                "multilabel": bool(of_outputs) and of_outputs[0].reading.is_multilabel,
                "routes": self._parts.model.routes,
                "inputs": described(data.pairs["train"][0]) if of_outputs else None,
            },
            weight_prefixes=averaging.weight_prefixes(named_leaves(state)),
            defining_keys={metric: self._defining_keys(metric) for metric in metrics},
            adjusted=[f"optimizer/{path_name(path)}" for path in self._optimizer.adjusted],
            rules=self._rules(),
            rows_together=evaluator.rows_together,
            notes=(
                *data.dataset.notes,
                *sorted(self._trainee.model.notes),
                *(note for scorer in self._trainee.scorers for note in scorer.notes),
                *self._update.notes(state),
            ),
            caveats=caveats,
            overlap=data.dataset.overlap,
            constant=constant,
        )

    def _rules(self) -> set[str]:
        holds = {
            "adjusted copies": bool(self._optimizer.adjusted and self._optimizer.is_scheduled),
            "averaged statistics": averaging.STATISTICS in self._member.state,
            "no decay without a gradient": bool(self._trainee.without_gradient(self._member)),
            "skipped steps": self._optimizer.skips,
        }
        return self._trainee.rules | {rule for rule, does in holds.items() if does}

    def _defining_keys(self, metric: str) -> Collection[str]:
        column = metric.partition("_")[2]  # after the split
        score = self._parts.scores.get(column)
        stated = {"outputs", "ignore_label"}
        if score and column != "loss":
            stated |= {"data.positive"} if score.reads == "positive" else set()
            return {score.part, *score.keys_read, *stated}
        return {*self._trainee.objective.defining_keys(column), *stated}

    def _fingerprint_parts(self, seeds: Collection[int]) -> dict[str, Part]:
        parts, trainee, member = self._parts, self._trainee, self._trainee.untrained
        params = member.state["params"]

        def model(member: Member, inputs: Any) -> Any:
            return trainee.fresh(member.settings), trainee.objective.model_calls(member, inputs)

        def optimizer(params: Any, settings: MemberSettings, loss: jax.Array) -> Any:
            state = self._optimizer.init(params, settings)
            return self._optimizer.update(params, state, params, loss, lambda _: loss)

        found = {
            "data": data_part(parts.data),
            "model": Part(
                str({name: leaf.shape for name, leaf in named_leaves(params).items()}),
                model,
                (member, parts.data.example[0]),
                (parts.model.function, trainee.model.kind),
                drawn=trainee.model.initial_weights(0),
            ),
            "optimizer": Part(
                function=optimizer,
                arguments=(params, self._member.settings, np.float32(0)),
                written_as=[parts.optimizer.function],
            ),
            "frozen parts": Part(str(jax.tree.leaves(trainee.frozen))),
            "list of metrics": Part(str(sorted(trainee.evaluator.metrics))),
        }
        if trainee.starting.depends_on_seed:
            for seed in seeds:
                own = trainee.starting.of_seed(seed)
                found[f"weights of seed {seed}"] = Part(splits.hash_arrays(own), drawn=own)
            found["set of starting weights"] = Part("one for each seed")
        else:
            initial = trainee.starting.of_seed(0) if parts.weights else None
            found["set of starting weights"] = Part(splits.hash_arrays(initial))
        return found | trainee.objective.parts(member)
