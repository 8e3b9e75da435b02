"""The objective of a `Task` whose loss is a function of the model's outputs and the targets."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.jax_config import seed_key
from gridtrain.jaxprs.rows import resized
from gridtrain.task.info import Part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.base import Applied, Variables
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import Scorer
from gridtrain.task.scores.labels import check_labels
from gridtrain.task.scores.of_outputs import OutputScorer
from gridtrain.task.scores.values import Value
from gridtrain.task.training.objective import Objective


class LossOnOutputs(Objective):
    """A batch is `(inputs, targets)`, and gridtrain calls the model on the inputs."""

    def init(self, settings: MemberSettings) -> Variables:
        inputs = jax.tree.map(jnp.zeros_like, self._data.example[0])
        return self.network.model.init(settings, seed_key(settings["seed"]), inputs)

    def trace_scorers(self, member: Member, reuse: Reuse, batch_rows: int) -> list[Scorer]:
        calling = self.network.model.factory.name
        self._scorer = self._output_scorer(member, reuse, batch_rows, calling)
        return [self._scorer]

    def _check_outputs(self, scorer: OutputScorer) -> None:
        for name, arrays in self._data.arrays.items():
            self._check_labels(scorer, arrays, name)

    def loss(
        self, member: Member, batch: Any, step: Any, count: Any, train: bool = True
    ) -> Applied:
        outputs, state, penalty = self.network.apply(member, batch[0], count, train=train)
        return self._scorer.loss(member, self._training_head, outputs, batch[1]), state, penalty

    def loss_on_rows(self, member: Member, rows: int, has_statistics: bool) -> tuple[Any, Value]:
        def loss(member: Member, outputs: Any, targets: Any) -> Value:
            return self._scorer.loss(member, self._training_head, outputs, targets)

        inputs, targets = resized(self._data.example, rows)
        outputs = jax.eval_shape(
            functools.partial(self.network.outputs, train=True), member, inputs
        )
        return jax.make_jaxpr(loss, return_shape=True)(member, outputs, targets)

    def parts(self, member: Member) -> dict[str, Part]:
        return self._scorer.parts()

    def defining_keys(self, column: str) -> Collection[str]:
        loss = self._scores["loss"]
        if column == "loss" or column in loss.terms:
            return {"loss", *loss.keys_read}
        return {f"metrics.{column}"}  # which another group may set

    def model_calls(self, member: Member, inputs: Any) -> Any:
        model, key = self.network.model, seed_key(member.settings["seed"])
        return [model.apply(member.settings, member.state, inputs, key, t) for t in (True, False)]

    def check(self, batch: Any, name: str) -> None:
        self._check_labels(self._scorer, batch, name)

    def _check_labels(self, scorer: OutputScorer, batch: Any, name: str) -> None:
        real = scorer.reading.real if self._data.has_labels and scorer.reading.has_padding else None
        check_labels(scorer.outputs, self._scores["loss"], batch, name, real)
