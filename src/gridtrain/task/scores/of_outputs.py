"""Scores a model's outputs with a loss and metrics, each in the cheapest way that is exact.

If every score takes its rows one by one, all splits share padded batches of any size. Otherwise a
batch is the rows that the scores see together, and the model works through it in pieces.
"""

import copy
import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain import jaxprs
from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.jax_config import traced_once
from gridtrain.jaxprs.rows import FEW, MANY, Dependence, by_column, follows_batches
from gridtrain.task import metrics
from gridtrain.task.blame import blaming
from gridtrain.task.contract import Transform
from gridtrain.task.info import Part
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.models.heads import Head, reads_logits
from gridtrain.task.scores import batching, host, libraries, named, padding
from gridtrain.task.scores.evaluator import ScoredRows, Scorer, joined_columns
from gridtrain.task.scores.function import ScoreFunction
from gridtrain.task.scores.model_outputs import Forward, ModelOutputs
from gridtrain.task.scores.reading import Reading, Stated
from gridtrain.task.scores.values import Tally, Value, batch_loss, first, per_row, tally

_PIECE_BYTES = 64_000_000
"""About what the model may use at once, inside a batch whose size the scores have set."""
_REHEARSED_BYTES = 16_000_000


class OutputScorer(Scorer):
    """The loss and the metrics of one group. `study` traces them."""

    def __init__(
        self,
        scores: Mapping[str, ScoreFunction],
        data: Prepared,
        model: ModelOutputs,
        member: Member,
        head: Head | None,
        stated: Stated,
    ) -> None:
        """
        Args:
            scores: The loss, unless the task has an objective, and then the metrics.
            data: The splits to score.
            model: The model, in evaluation mode.
            member: The shapes to trace with. Its state is the model's variables.
            head: What the model ends in, in evaluation, if that is known.
            stated: The keys that say how to read the outputs and the targets.
        """
        self._scores, self._data, self._model, self._member = dict(scores), data, model, member
        self.outputs, self.head = model.shapes, head
        self._stated, self._is_strict = stated, "loss" in scores and scores["loss"].is_strict
        self.reading = Reading(data, self.outputs, stated, strict=self._is_strict)
        self.needs_fixed_batches = model.mixes_rows or not all(model.has_rows)
        self.fits = None if model.runs_whole else self._fits
        self.tallies = {}
        self.dependent: list[str] = []
        self.notes: list[str] = []
        self.rules: set[str] = set()
        self._totals: set[str] = set()
        self._row_by_row: set[ScoreFunction] = set()
        self._traced_values = traced_once(self._values_at, static_argnums=(0, 1))

    def with_model(self, forward: Forward) -> "OutputScorer":
        """The same scores, for another model whose trace is equal."""
        scorer = copy.copy(self)
        scorer._model = self._model.with_forward(forward)
        return scorer

    def with_outputs(self, make: Callable[[tuple[int, ...]], jax.Array]) -> "OutputScorer":
        """The same scores, for outputs that are made from the shape of the model's alone."""
        forward = self._model.forward
        return self.with_model(lambda member, inputs: make(forward(member, inputs).shape))

    def functions(self, settings: Mapping[str, Any]) -> Hashable:
        """The scores' functions with the settings that they read."""
        return self._stated, *(
            (column, id(score.function), repr([settings[key] for key in sorted(score.keys_read)]))
            for column, score in self._scores.items()
        )

    def forward_jaxpr(self, transform: Transform | None) -> Any:
        return self._model.jaxpr(transform)

    def study(self) -> None:
        """Traces the scores, and rehearses those that run on the host."""
        for score in list(self._scores.values()):
            self._add(score)
        if "loss" in self._scores and self._is_classifier() and "accuracy" not in self.tallies:
            self._add(ScoreFunction("metrics.accuracy", named.accuracy, ()))
        if self._model.mixes_rows:
            self.dependent = list(self.tallies)
        on_host = [score for score in self._scores.values() if score.on_host]
        if on_host and not self._model.has_rows_first:
            raise InputError(
                f"{on_host[0].name} runs on the host, which gathers outputs by their first axis, "
                "and the model has one whose rows are on another. Move them to the first with "
                "jnp.moveaxis, or write the metric with jax.numpy."
            )
        if on_host:
            row_bytes = splits.count_bytes(self._model.with_targets("train", FEW)) // FEW
            self.on_host = host.HostScores(on_host, self._member.settings.static, row_bytes)
        self._check_padding()
        self._note_positive()

    def _check_padding(self) -> None:
        """Asks for `ignore_label` where the metrics may count positions that training does not."""
        reading = self.reading
        columns = [c for c, score in self._scores.items() if score.reads in ("classes", "positive")]
        is_settled = self._is_strict or self._stated.ignore_label is not None
        if is_settled or not columns or not reading.is_sequence:
            return
        if "loss" not in self._scores:
            if not reading.has_padding:
                raise padding.unknown_to(columns)
            return

        def loss(outputs: Any, targets: Any) -> jax.Array:
            blank = self._blank()
            settings = MemberSettings(blank.settings.static, blank.settings.hparams, is_plain=True)
            member = blank.replace(settings=settings)
            return batch_loss(self.loss(member, Head.LOGITS, outputs, targets))

        with blaming(self._scores["loss"].name):
            padding.check_loss(loss, self.outputs, self._data.pairs["train"][1], reading.real)

    def _note_positive(self) -> None:
        columns = [column for column, score in self._scores.items() if score.reads == "positive"]
        positive = self.reading.positive if columns or self._stated.positive is not None else None
        if positive and columns:
            self.notes.append(
                f"The positive class of {', '.join(columns)} is {positive.label} (data.positive)."
            )
            if positive.index == 0:
                self.rules.add("positive class")
        correlates = any(libraries.is_correlation(each.function) for each in self._scores.values())
        if columns or correlates or "r2" in self._scores:
            targets = jax.tree.leaves([pair[1] for pair in self._data.pairs.values()])
            if any((each == each[:1]).all(0).any() for each in targets):
                self.rules.add("undefined scores")

    def _is_classifier(self) -> bool:
        if not (
            self._data.has_labels and hasattr(self.outputs, "shape") and self._model.has_rows_first
        ):
            return False
        logits, labels = self.outputs.shape, self._data.example[1].shape
        if logits[:-1] == labels and logits[-1] > 1:
            return True
        # Only the loss can tell a binary logit, or a column of labels, from a count.
        is_column = labels == (*logits[:-1], 1) or metrics.is_single(self.outputs)
        return is_column and self._scores["loss"].function is metrics.cross_entropy

    def _note_second_head(self, score: ScoreFunction, pair: Any) -> None:
        def values(pair: Any, member: Any) -> Any:
            return self._values(score, member, *pair)

        head = self.head
        if head in (Head.LOGITS, None) or not hasattr(self.outputs, "shape"):
            return
        if head and reads_logits(jax.make_jaxpr(values)(pair, self._member)):
            self.notes.append(
                f"note: the model ends in a {head.value}, and {score.name} takes its outputs for "
                f"logits. Remove the {head.value} from the model, or use cross_entropy."
            )

    def _add(self, score: ScoreFunction) -> None:
        self._scores[score.column] = score
        with blaming(score.name):
            if score.on_host:
                self._rehearse(score)
                found = {score.column: _unknown(FEW)}
            else:
                found = self._study(score)
        self.tallies = joined_columns(self.tallies, found)

    def _study(self, score: ScoreFunction) -> dict[str, Tally]:
        """Notes how each of the function's columns depends on the batch."""
        values, pair = (
            functools.partial(self._values, score),
            self._model.with_targets("train", FEW),
        )
        if not score.is_built_in:
            score.check_shapes(lambda *pair: values(self._blank(), *pair), *pair)
            self._note_second_head(score, pair)
            few, shapes = jax.make_jaxpr(values, return_shape=True)(self._member, *pair)
            more = self._model.with_targets("train", MANY)
            many, grown = jax.make_jaxpr(values, return_shape=True)(self._member, *more)
            for column, parts in by_column(few, many, shapes).items():
                small, large = (jax.tree.leaves(each[column])[0].shape for each in (shapes, grown))
                self._note(score, column, small, large, parts)
        found: dict[str, Tally] = {}

        def trace(*arguments: Any) -> Any:
            found.update(self._tallies_of(score, *arguments))  # a traced dict comes back sorted
            return found

        shapes = jax.eval_shape(trace, self._member, *pair)
        tallies = {column: shapes[column] for column in found}
        return per_row(tallies) if score.part == "loss" else tallies

    def _note(
        self, score: ScoreFunction, column: str, shape: Any, grown: Any, parts: list[Dependence]
    ) -> None:
        """`shape` and `grown` are the result's in the two traces. A weighted one has two parts."""
        is_weighted, has_rows = len(parts) > 1, shape[:1] != grown[:1]
        if shape and shape == grown and not is_weighted:
            raise score.misfit(
                f"gave shape {shape} for 2 examples", self._model.with_targets("train", FEW)
            )
        is_number = not shape and not is_weighted
        follows = follows_batches(*parts)
        if follows or not (has_rows or is_number) or not all(each.is_separable for each in parts):
            self.needs_fixed_batches = True
            if follows or not is_weighted:
                self.dependent.append(column)
        if is_number:
            self._row_by_row.add(score)
        if is_number and parts[0].is_total:
            self._totals.add(column)

    def _blank(self) -> Member:
        """A member whose arrays are all zeros."""
        return jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), self._member)

    def _rehearse(self, score: ScoreFunction) -> None:
        split = "val" if "val" in self._data.names else "train"
        arrays, row_bytes = self._data.pairs[split], splits.count_bytes(self.outputs)
        rows = min(splits.count_rows(arrays), max(FEW, _REHEARSED_BYTES // row_bytes))
        targets = splits.take_rows(arrays[1], slice(rows))

        @jax.jit
        def read(outputs: Any, targets: Any) -> Any:
            return self.reading(score, self.head, outputs, targets)

        outputs, settings = self._model.with_targets(split, rows)[0], self._member.settings.static
        host.rehearse(score, settings, lambda outputs: read(outputs, targets), outputs)

    def _fits(self, split: str, rows: int) -> bool:
        pair = self._model.with_targets(split, rows)
        sizes = [splits.count_bytes(leaf) for leaf in jax.tree.leaves(pair)]
        for score in self._scores.values():
            if not score.is_built_in and not score.on_host:
                with blaming(f"{score.name} on {rows:,} rows"):
                    values = functools.partial(self._values, score)
                    sizes += jaxprs.array_sizes(jax.make_jaxpr(values)(self._member, *pair))
        return max(sizes) <= batching.LARGEST_ARRAY

    def loss(self, member: Member, head: Head | None, outputs: Any, targets: Any) -> Value:
        """The loss of a training batch. `head` is what the model ends in, in that mode."""
        return self._values_at(head, self._scores["loss"], member, outputs, targets)["loss"]

    def _values(
        self, score: ScoreFunction, member: Member, outputs: Any, targets: Any
    ) -> dict[str, Value]:
        return self._values_at(self.head, score, member, outputs, targets)

    def _values_at(
        self, head: Head | None, score: ScoreFunction, member: Member, outputs: Any, targets: Any
    ) -> dict[str, Value]:
        if member.is_variant:  # those that share this scorer give its functions the same settings
            own = self._member.settings.rebind(member).replace(is_variant=False)
            return self._traced_values(head, score, own, outputs, targets)

        def values(outputs: Any, targets: Any) -> dict[str, Value]:
            read = self.reading(score, head, outputs, targets)
            return score.values(member.settings, member.state["params"], *read)

        takes_labels = score.reads == "outputs" and score.is_strict and self._data.has_labels
        # A loss for amounts, with an output for each target, may meet negative ones.
        if (
            takes_labels
            and (score.takes_logits or _size(outputs) != _size(targets))
            and self.reading.has_padding
        ):
            return padding.over_real_positions(values, outputs, targets, self.reading.real(targets))
        return values(outputs, targets)

    def _tallies_of(
        self, score: ScoreFunction, member: Member, outputs: Any, targets: Any
    ) -> dict[str, Tally]:
        values = functools.partial(self._values, score, member)
        rows = splits.count_rows(targets)
        if score not in self._row_by_row or self.needs_fixed_batches:
            found = values(outputs, targets).items()
            return {c: tally(value, rows, is_total=c in self._totals) for c, value in found}

        # A mean or a sum. Scoring each row alone keeps padding and other splits out of it.
        def alone(*pair: Any) -> list[Value]:
            columns.update(values(*jax.tree.map(lambda leaf: leaf[None], pair)))
            return [*columns.values()]

        columns: dict[str, Value] = {}
        each = jax.vmap(alone)(outputs, targets)
        return {
            column: replace(tally(value, rows), is_total=column in self._totals)
            for column, value in zip(columns, each, strict=True)
        }

    def score(self, member: Member, rows: ScoredRows) -> tuple[dict[str, Tally], dict[str, Any]]:
        # Beside an objective, the batch is in whatever form that takes.
        inputs, targets = rows.batch if "loss" in self._scores else self._data.as_pair(rows.batch)
        if self.needs_fixed_batches and not self._model.runs_whole:
            outputs = self._model.in_pieces(member, inputs, rows.rows_in(_PIECE_BYTES))
        else:
            outputs = self._model.forward(member, inputs)
        tallies: dict[str, Tally] = {}
        gathered: dict[str, Any] = {}
        for score in self._scores.values():
            if score.on_host:
                gathered[score.reads] = self.reading(score, self.head, outputs, targets)
                tallies[score.column] = Tally(jnp.zeros(len(rows.split)), first)
            else:
                tallies |= self._tallies_of(score, member, outputs, targets)
        return tallies, gathered

    def parts(self) -> dict[str, Part]:
        """The loss and each metric, as parts of the fingerprint."""
        found = {}
        for column, score in self._scores.items():
            function = functools.partial(self._values, score)
            arguments = (self._member, *self._model.with_targets("train", FEW))
            found["loss" if column == "loss" else f"metric {column}"] = (
                host.describe(score, self._member.settings.static)
                if score.on_host
                else Part(function=function, arguments=arguments, written_as=[score.function])
            )
        return found


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _unknown(rows: int) -> Tally:
    return Tally(jax.ShapeDtypeStruct((rows,), np.float32), first)  # type: ignore[arg-type]
