"""The one evaluator: it cuts the splits into batches, and sums each row's terms into scores.

A `Scorer` gives the terms. There are two kinds: `of_outputs.py` scores a model's outputs against
the targets, and `of_batches.py` calls a function that takes a whole batch.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain import jaxprs
from gridtrain.data.batches.sources import Check
from gridtrain.data.prepared import Prepared, Scored
from gridtrain.errors import InputError
from gridtrain.jaxprs.rows import FEW
from gridtrain.task.contract import EvalBatch, Evaluation, HParams, Transform
from gridtrain.task.member import Member
from gridtrain.task.scores import batching
from gridtrain.task.scores.host import Gathered, HostScores
from gridtrain.task.scores.values import Tally


class ScoredRows(NamedTuple):
    """One batch of an evaluation."""

    batch: Any
    split: jax.Array
    """[rows]: each row's split, as an index into `Prepared.names`. Padding has -1."""
    number: Any
    """The batch's number in its split, or None if splits share their batches."""
    rows_in: Callable[[int], int]
    """How many rows the model can evaluate in this many bytes."""


class Scorer(ABC):
    """Some columns of the history, and what they need of their batches."""

    tallies: dict[str, Tally]
    """The shapes of each column's terms, in the order of the history."""
    dependent: Sequence[str]
    """The columns whose values may depend on the batches."""
    needs_fixed_batches: bool
    """Whether the batches must be the same for all members, whatever memory each one needs."""
    needs_whole_batches = False
    """Whether a batch must come from one split, with no padding, even if its size is free."""
    fits: Callable[[str, int], bool] | None = None
    """Whether the scores can take this many rows of a split. See `batching.rows_together`."""
    on_host: HostScores | None = None
    notes: Sequence[str] = ()
    rules: Collection[str] = ()
    """See `TaskInfo.rules`."""

    @abstractmethod
    def score(self, member: Member, rows: ScoredRows) -> tuple[dict[str, Tally], dict[str, Any]]:
        """One batch's terms by column, and the arrays of it that the scores on the host read."""

    @abstractmethod
    def forward_jaxpr(self, transform: Transform | None) -> Any:
        """The trace of its costly part on `FEW` rows, which shows the memory that a row needs."""


def accept_any(batch: Any, name: str) -> None:
    """The `Check` of a task that can take any batch."""


class Evaluator:
    """Scores a member on the splits. Sums are [terms, splits], and metrics [columns, splits]."""

    def __init__(
        self,
        data: Prepared,
        scorers: Sequence[Scorer],
        eval_batch_size: int | None,
        *,
        least_rows: int = 1,
        check: Check = accept_any,
    ) -> None:
        """
        Args:
            data: The splits to score.
            scorers: The first is the one that runs the model.
            eval_batch_size: The value of that key.
            least_rows: A batch of this size is known to fit in memory.
            check: Refuses a batch from a loader that the scorers cannot take.
        """
        self._data, self._scorers, self._least_rows, self._check = data, scorers, least_rows, check
        self._tallies: dict[str, Tally] = {}
        for scorer in scorers:
            self._tallies = joined_columns(self._tallies, scorer.tallies)
        self._places = _places(self._tallies)
        self._terms = max(place.stop for place in self._places.values())
        self._is_mean = np.ones(self._terms, bool)
        for column, each in self._tallies.items():
            self._is_mean[self._places[column]] = not each.is_total
        self._on_host = next((each.on_host for each in scorers if each.on_host), None)
        self._is_numbered = any(each.needs_whole_batches for each in scorers)
        self._together: Mapping[str, int] = {}
        if any(each.needs_fixed_batches for each in scorers):
            self._together = batching.rows_together(data, eval_batch_size, scorers[0].fits)
        self._row_bytes = functools.cache(self._measure_row)

        self.metrics = tuple(f"{name}_{column}" for column in self._tallies for name in data.names)
        self.rows_together = {(id(data), name): size for name, size in self._together.items()}
        dependent = [c for c in self._tallies if any(c in each.dependent for each in scorers)]
        self.caveats = tuple(batching.caveats(data, self._together, dependent))
        self.rules = {rule for each in scorers for rule in each.rules}
        if not self._is_mean.all():
            self.rules.add("sums as returned")

    def __call__(self, member: Member, batch: Any) -> Any:
        """A learner's `evaluate`: the sums over one of the batches of `evaluation`."""
        rows_in = functools.partial(self._rows_in, member.transform)
        if self._is_numbered:
            (whole, _), split, number = batch
            rows = ScoredRows(whole, split, number, rows_in)
        else:
            rows = ScoredRows(batch[0], batch[1], None, rows_in)
        tallies: dict[str, Tally] = {}
        gathered: dict[str, Any] = {}
        for scorer in self._scorers:
            own_tallies, own_gathered = scorer.score(member, rows)
            tallies, gathered = tallies | own_tallies, gathered | own_gathered
        terms = jnp.vstack([tallies[column].terms for column in self._tallies])
        belongs = rows.split == jnp.arange(len(self._data.names))[:, None]
        sums = jnp.where(belongs, terms[:, None], 0).sum(-1).ravel()
        if not self._on_host:
            return sums
        by_row = jax.tree.map(functools.partial(_for_each_row, len(rows.split)), gathered)
        return sums, (by_row, rows.split)

    def evaluation(self, transform: Transform | None) -> Evaluation:
        """The batches to call the evaluator on, for a model that is transformed in this way."""
        data = self._data

        def sizes(most_bytes: int) -> tuple[int, Mapping[str, int] | None]:
            """The most rows in a batch, and each split's own size if they cannot share batches."""
            if self._together:
                return 0, self._together
            rows = self._rows_in(transform, most_bytes)
            if not self._is_numbered:
                return rows, None
            return rows, {name: 0 if data.is_streamed(name) else rows for name in data.names}

        def resident(most_bytes: int) -> list[EvalBatch]:
            return list(self._batches(data.scored_arrays(*sizes(most_bytes))))

        def streamed(most_bytes: int) -> Iterator[EvalBatch]:
            return self._batches(data.scored_streams(*sizes(most_bytes), self._check))

        gathered_bytes = 0
        if self._on_host:
            rows = sum(data.scored_rows(name) or 0 for name in data.names)
            gathered_bytes = rows * self._on_host.row_bytes
        return Evaluation(
            metrics=self.metrics,
            batches=resident,
            streamed=streamed if data.streams else None,
            later_batches=lambda most_bytes: map(self.batch, data.scored_forms(*sizes(most_bytes))),
            from_means=self._from_means,
            totals=tuple(column for column, each in self._tallies.items() if each.is_total),
            host_sums=self._host_sums if self._on_host else None,
            gathered_bytes=gathered_bytes,
            cut=lambda most_bytes: repr(sizes(most_bytes)),
        )

    def batch(self, scored: Scored, number: int = 0) -> EvalBatch:
        """Some rows with their splits, as the evaluator takes them."""
        rows = np.bincount(scored[1] + 1, minlength=len(self._data.names) + 1)[1:]
        batch = (*scored, np.int32(number)) if self._is_numbered else scored
        return EvalBatch(batch, np.outer(self._is_mean, rows).ravel())

    def _batches(self, scored: Iterable[Scored]) -> Iterator[EvalBatch]:
        for _, of_one_split in itertools.groupby(scored, lambda each: each[1][0]):
            yield from map(self.batch, of_one_split, itertools.count())

    def _measure_row(self, transform: Transform | None) -> int:
        return max(1, sum(jaxprs.array_sizes(self._scorers[0].forward_jaxpr(transform))) // FEW)

    def _rows_in(self, transform: Transform | None, most_bytes: int) -> int:
        return max(self._least_rows, most_bytes // self._row_bytes(transform))

    def _host_sums(self, hparams: HParams, batches: Sequence[Gathered]) -> np.ndarray:
        assert self._on_host
        sums = np.zeros((self._terms, len(self._data.names)))
        places = [self._places[score.column].start for score in self._on_host.scores]
        sums[places] = self._on_host.sums(self._data.names, hparams, batches)
        return sums.ravel()

    def _from_means(self, means: np.ndarray) -> np.ndarray:
        terms = means.reshape(len(means), self._terms, -1).swapaxes(0, 1)
        return np.hstack([each.finish(terms[self._places[c]]) for c, each in self._tallies.items()])


def joined_columns(first: Mapping[str, Tally], second: Mapping[str, Tally]) -> dict[str, Tally]:
    """The columns of both, which must have different names."""
    clashes = first.keys() & second.keys()
    if clashes:
        raise InputError(
            f"a metric and a term of the loss are both named {min(clashes)}. Rename one."
        )
    return {**first, **second}


def _places(tallies: Mapping[str, Tally]) -> dict[str, slice]:
    """Where each column's terms lie among all the terms."""
    counts = [each.terms.size // each.terms.shape[-1] for each in tallies.values()]
    ends = np.cumsum(counts).tolist()
    return dict(zip(tallies, map(slice, [0, *ends], ends), strict=False))


def _for_each_row(rows: int, leaf: jax.Array) -> jax.Array:
    """Repeats an output that is one value for the whole batch, so that rows can be picked."""
    return leaf if leaf.shape[:1] == (rows,) else jnp.broadcast_to(leaf, (rows, *leaf.shape))
