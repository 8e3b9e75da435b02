"""`Task(objective=...)`: a function that calls the model itself, on a batch of any form."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.grid.config_keys import ARGUMENTS, CONFIG
from gridtrain.jax_config import seed_key
from gridtrain.jaxprs.rows import resized
from gridtrain.task.binder import BoundFunction
from gridtrain.task.blame import blaming
from gridtrain.task.info import Part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.base import Applied, Variables
from gridtrain.task.reuse import Reuse
from gridtrain.task.scores.evaluator import ScoredRows, Scorer
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.of_batches import BatchScorer
from gridtrain.task.scores.of_outputs import OutputScorer
from gridtrain.task.scores.reading import Stated
from gridtrain.task.scores.values import Value, batch_loss, loss_and_terms
from gridtrain.task.signatures import parameters
from gridtrain.task.training.network import Network
from gridtrain.task.training.objective import Objective

_SUPPLIED = ("key", "rng", "step", "train", "params")
_LAST = np.uint32(2**32 - 1)
"""No step has this number or the one before, so folding them in starts a stream of its own."""


class ObjectiveFunction(BoundFunction):
    """A function of `(model, batch, ...)`. One that draws its own points may take no batch."""

    def __init__(self, function: Any, keys: Collection[str], shares: Collection[str]) -> None:
        leading = [p for p in parameters(function)[:2] if p.kind < p.KEYWORD_ONLY]
        if not callable(function) or not leading:
            raise InputError(f"objective={function!r}: this must be a function of (model, batch).")
        filled = {*keys, *ARGUMENTS} if CONFIG in keys else keys
        self.takes_batch = leading[0].kind is leading[0].VAR_POSITIONAL or any(
            p.name not in (*_SUPPLIED, *filled) and (p.default is p.empty or p.name == "batch")
            for p in leading[1:]
        )
        skip = 2 if self.takes_batch else 1
        super().__init__("objective", function, skip=skip, supplied=_SUPPLIED, shares=shares)
        self.is_watched = True


class OwnObjective(Objective):
    """The user's objective gives the loss and its terms. Any metrics score the model's outputs."""

    def __init__(
        self,
        function: ObjectiveFunction,
        network: Network,
        scores: Mapping[str, ScoreFunction],
        data: Prepared,
        stated: Stated,
    ) -> None:
        super().__init__(network, scores, data, stated)
        self._function, self.counts_steps = function, "step" in function.parameters
        self._metrics: OutputScorer | None = None
        self._columns: dict[str, None] = {}
        """The objective's columns in its own order, which a traced dict loses."""

    def _call(
        self, settings: MemberSettings, model: Any, batch: Any, key: jax.Array, **supplied: Any
    ) -> dict[str, Value]:
        leading = (model, batch) if self._function.takes_batch else (model,)
        with blaming(self._function.name):
            result = self._function(settings, *leading, key=key, rng=key, **supplied)
        values = loss_and_terms(result, self._function.name)
        self._columns |= dict.fromkeys(values)
        return values

    def init(self, settings: MemberSettings) -> Variables:
        def use(model: Any, params: Any) -> Any:
            batch = jax.tree.map(jnp.zeros_like, self._data.example[0])
            supplied = {"step": jnp.int32(0), "train": True, "params": params}
            return self._call(settings, model, batch, seed_key(0), **supplied)

        return self.network.model.init_by(settings, seed_key(settings["seed"]), use)

    def _run(
        self, member: Member, batch: Any, model_key: Any, key: Any, step: Any, train: bool
    ) -> Applied:
        """The objective's columns, the model's new state, and the penalty that it adds."""

        def call(model: Any, params: Any, batch: Any, key: jax.Array, step: Any) -> Any:
            supplied = {"step": step, "train": train, "params": params}
            return self._call(member.settings, model, batch, key, **supplied)

        return self.network.run(member, call, model_key, batch, key, step, train=train)

    def loss(
        self, member: Member, batch: Any, step: Any, count: Any, train: bool = True
    ) -> Applied:
        root = seed_key(member.settings["seed"])
        model_key = jax.random.fold_in(root, count)
        key = jax.random.fold_in(jax.random.fold_in(root, _LAST - 1), count)
        values, state, penalty = self._run(member, batch[0], model_key, key, step, train)
        return values["loss"], state, penalty

    def loss_on_rows(self, member: Member, rows: int, has_statistics: bool) -> tuple[Any, Value]:
        def loss(member: Member, batch: Any, step: jax.Array) -> Value:
            return self.loss(member, batch, step, step, train=not has_statistics)[0]

        batch = resized(self._data.example, rows)
        return jax.make_jaxpr(loss, return_shape=True)(member, batch, np.int32(0))

    def _values(self, member: Member, batch: Any, key: jax.Array) -> dict[str, Value]:
        """The objective's columns in evaluation mode."""
        model_key, step = jax.random.fold_in(key, _LAST), member.state.get("step", 0)
        values = self._run(member, batch, model_key, key, step, False)[0]
        return {column: values[column] for column in self._columns if column in values}

    def trace_scorers(self, member: Member, reuse: Reuse, batch_rows: int) -> list[Scorer]:
        counting = member.replace(state=member.state | {"step": np.int32(0)})
        with blaming(self._function.name):
            self._scorer = BatchScorer(
                self._values,
                _evaluation_key,
                counting,
                self._data.example[0],
                takes_any_size=True,
                is_loss=True,
            )
        self._traced_keys = self._scorer.traced_keys_behind()
        self._static_keys = self._function.keys_read - {*member.settings.hparams.values}
        if not self._scores:
            return [self._scorer]
        if not jax.tree.leaves(self._data.pairs["train"][1]):
            raise InputError(
                "metrics take (outputs, targets), and these batches are not (inputs, targets). "
                "Return them from the objective instead, as in (loss, {'name': value})."
            )
        calling = f"calling {self.network.model.factory.name} for the metrics"
        self._metrics = self._output_scorer(member, reuse, batch_rows, calling)
        return [self._scorer, self._metrics]

    def defining_keys(self, column: str) -> Collection[str]:
        """A static setting may change any column, and a traced one those that it flows into."""
        if column not in self._traced_keys:
            return ()
        return self._static_keys | (self._traced_keys[column] & self._function.keys_read)

    def parts(self, member: Member) -> dict[str, Part]:
        def both_modes(member: Member, batch: Any, step: Any) -> Any:
            counting = member.replace(state=member.state | {"step": step})
            scored = self._values(counting, batch[0], seed_key(0))
            loss, state, penalty = self.loss(member, batch, step, step)
            return (batch_loss(loss) + penalty, state), scored

        model = self.network.model
        written_as = [self._function.function, model.factory.function, model.kind]
        own = Part(None, both_modes, (member, self._data.example, np.int32(0)), written_as)
        return {"objective or model": own} | (self._metrics.parts() if self._metrics else {})


def _evaluation_key(member: Member, rows: ScoredRows) -> jax.Array:
    """A batch's key. All members and evaluations share it, so that noise is no part of a gap."""
    return jax.random.fold_in(jax.random.fold_in(seed_key(_LAST), rows.split[0]), rows.number)
