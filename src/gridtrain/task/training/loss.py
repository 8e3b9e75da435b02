"""The objective of a `Task` whose loss is a function of the model's outputs and the targets."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.jax_config import seed_key
from gridtrain.task.info import Part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.base import Variables
from gridtrain.task.models.sizes import check_labels
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import Scorer
from gridtrain.task.training.objective import Objective


class LossOnOutputs(Objective):
    """A batch is `(inputs, targets)`, and gridtrain calls the model on the inputs."""

    def init(self, settings: MemberSettings) -> Variables:
        inputs = jax.tree.map(jnp.zeros_like, self._data.example[0])
        return self.network.model.init(settings, seed_key(settings["seed"]), inputs)

    def trace_scorers(self, member: Member, reuse: Reuse) -> list[Scorer]:
        self._scorer = self._output_scorer(member, reuse, self.network.model.factory.name)
        return [self._scorer]

    def _check_outputs(self, outputs: Any) -> None:
        for name, arrays in self._data.arrays.items():
            check_labels(outputs, self._scores["loss"], arrays, name)

    def loss(self, member: Member, batch: Any, step: Any, count: Any) -> tuple[jax.Array, Any]:
        outputs, state, penalty = self.network.apply(member, batch[0], count, train=True)
        return self._scorer.loss(member, outputs, batch[1]) + penalty, state

    def parts(self, member: Member) -> dict[str, Part]:
        return self._scorer.parts()

    def defining_keys(self, column: str) -> Collection[str]:
        loss = self._scores["loss"]
        if column == "loss" or column in loss.terms:
            return {"loss", *loss.routes.values()}
        return {f"metrics.{column}"}  # which another group may set

    def model_calls(self, member: Member, inputs: Any) -> Any:
        model, key = self.network.model, seed_key(member.settings["seed"])
        return [model.apply(member.settings, member.state, inputs, key, t) for t in (True, False)]

    def check(self, batch: Any, name: str) -> None:
        check_labels(self._scorer.outputs, self._scores["loss"], batch, name)
