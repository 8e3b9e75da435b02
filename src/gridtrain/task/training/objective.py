"""What a `Task` minimises. A loss on the model's outputs is one objective, in `loss.py`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import jax

from gridtrain.data.prepared import Prepared
from gridtrain.jaxprs.lifting import outline
from gridtrain.jaxprs.rows import resized
from gridtrain.presets.models import MODELS
from gridtrain.task.blame import blaming
from gridtrain.task.info import Part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.base import Applied, Variables
from gridtrain.task.models.heads import Head, as_stated, head_of
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import Scorer
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.model_outputs import ModelOutputs
from gridtrain.task.scores.of_outputs import OutputScorer
from gridtrain.task.scores.reading import Stated
from gridtrain.task.scores.values import Value
from gridtrain.task.training.network import Network


class Objective(ABC):
    """The model and the loss of one group. A member's state here is the model's variables."""

    counts_steps = False
    """Whether the state needs a count of the steps, under `step`, for evaluation to read."""

    def __init__(
        self, network: Network, scores: Mapping[str, ScoreFunction], data: Prepared, stated: Stated
    ) -> None:
        """`scores` are the task's loss, if it has one, and its metrics."""
        self.network, self._scores, self._data = network, scores, data
        self._stated = stated
        self.rules: set[str] = set()
        """See `TaskInfo.rules`."""

    @abstractmethod
    def init(self, settings: MemberSettings) -> Variables:
        """A member's variables, before any given weights replace them."""

    @abstractmethod
    def trace_scorers(self, member: Member, reuse: Reuse, batch_rows: int) -> list[Scorer]:
        """Finds how to evaluate. Call it once, before any of the methods below."""

    @abstractmethod
    def loss(
        self, member: Member, batch: Any, step: Any, count: Any, train: bool = True
    ) -> Applied:
        """The loss of the run's batch number `count`, as it was returned."""

    @abstractmethod
    def loss_on_rows(self, member: Member, rows: int, has_statistics: bool) -> tuple[Any, Value]:
        """The jaxpr and the shape of the loss, for a batch of this many rows.

        It leaves out, as far as it can, how a model with batch statistics mixes its rows.
        """

    @abstractmethod
    def parts(self, member: Member) -> dict[str, Part]:
        """The loss and the metrics, as parts of the fingerprint."""

    @abstractmethod
    def defining_keys(self, column: str) -> Collection[str]:
        """The settings that change how a column other than the task's `metrics` is computed."""

    def model_calls(self, member: Member, inputs: Any) -> Any:
        """The model's results, for the fingerprint, where `parts` does not already hold them."""
        return None

    def check(self, batch: Any, name: str) -> None:  # noqa: B027
        """Refuses a batch, from the split with this name, that the loss cannot take."""

    def _output_scorer(
        self, member: Member, reuse: Reuse, batch_rows: int, calling: str
    ) -> OutputScorer:
        """The scores of the model's outputs. `calling` is who to blame if the model fails."""
        network, inputs = self.network, self._data.pairs["train"][0]
        is_built_in = network.model.factory.function in MODELS.values()
        with blaming(calling):
            evaluated = network.trace(member, resized(inputs, reuse.evaluated_rows), train=False)
            in_training = []
            if not is_built_in and "loss" in self._scores and self._scores["loss"].takes_logits:
                trained = network.trace(member, resized(inputs, batch_rows), train=True)
                in_training.append(head_of(trained.jaxpr))

        def studied() -> tuple[OutputScorer, Head | None, bool]:
            with blaming(calling):
                model = ModelOutputs(
                    network.outputs, member, self._data, keeps_rows_apart=is_built_in
                )
                proved = [head_of(model.jaxpr()), *in_training]
                heads = as_stated(proved, self._stated.outputs)
                scorer = OutputScorer(
                    self._scores, self._data, model, member, heads[0], self._stated
                )
            self._check_outputs(scorer)
            scorer.study()
            return scorer, heads[-1], proved[0] is not proved[-1]

        # Variants that differ in dropout, say, are one model in evaluation.
        keys = [key for score in self._scores.values() for key in score.routes.values()]
        facts = (
            outline(evaluated.jaxpr),
            jax.tree.structure((member.state, evaluated.out_info)),
            *in_training,
        )
        scorer, self._training_head, by_mode = reuse(
            "scores", studied, member.settings, keys, *facts
        )
        if by_mode:
            self.rules.add("outputs by mode")
        return scorer.with_model(network.outputs)

    def _check_outputs(self, scorer: OutputScorer) -> None:  # noqa: B027
        """Refuses data that the loss cannot take beside the scorer's outputs."""
