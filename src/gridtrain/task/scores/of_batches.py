"""Scores from a function that takes a whole batch: an objective, or a `Program`'s `evaluate`."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from gridtrain import jaxprs
from gridtrain.data import splits
from gridtrain.jax_config import seed_key
from gridtrain.jaxprs.rows import FEW, MANY, by_column, follows_batches, resized
from gridtrain.task.contract import Transform
from gridtrain.task.member import Member, traced_keys_behind
from gridtrain.task.scores.evaluator import ScoredRows, Scorer
from gridtrain.task.scores.values import Tally, Value, per_row, tally

Values = Callable[[Member, Any, jax.Array], Mapping[str, Value]]
"""Maps a member, a batch and a random key to a value for each column."""


class BatchScorer(Scorer):
    """The function holds the model, so its batches are never padded. Making this traces it."""

    needs_whole_batches = True

    def __init__(
        self,
        function: Values,
        key_for: Callable[[Member, ScoredRows], jax.Array],
        member: Member,
        example: Any,
        *,
        takes_any_size: bool,
        is_loss: bool = False,
    ) -> None:
        """
        Args:
            function: What to score a batch with.
            key_for: Gives the random key of each batch.
            member: The shapes to trace with.
            example: A batch that the function is known to take, or its shapes.
            takes_any_size: Whether the function has to work for any number of rows. If not, its
                batches are always of a fixed size, and a column counts as depending on them
                wherever that cannot be ruled out.
            is_loss: Whether the columns are a loss and its terms.
        """
        self._function, self._key_for = function, key_for
        self._member, self._example, self._takes_any_size = member, example, takes_any_size
        self._trace = functools.cache(self._trace_on)
        self._totals: set[str] = set()
        rows = splits.count_rows(example)
        values = self._trace(rows, None)[1]
        self.dependent, self.needs_fixed_batches = list(values), True
        if takes_any_size:
            self._study()
        else:
            with contextlib.suppress(Exception):
                self._study()
        shapes = jax.eval_shape(functools.partial(self._tallies_of, rows=rows), values)
        tallies = {column: shapes[column] for column in values}
        self.tallies = per_row(tallies) if is_loss else tallies

    def _trace_on(self, rows: int, transform: Transform | None) -> tuple[Any, dict[str, Value]]:
        """The function's jaxpr, and the shapes of its values in the order that it returns them."""
        order: list[str] = []

        def function(*arguments: Any) -> dict[str, Value]:
            values = dict(self._function(*arguments))
            order.extend(values)  # a traced dict comes back sorted
            return values

        member, key = self._member.replace(transform=transform), jax.eval_shape(seed_key, 0)
        trace = jax.make_jaxpr(function, return_shape=True)
        jaxpr, shapes = trace(member, resized(self._example, rows), key)
        return jaxpr, {column: shapes[column] for column in order}

    def _study(self) -> None:
        """Finds the columns that are sums over the rows, and those that depend on their batch."""
        (few, shapes), (many, _) = self._trace(FEW, None), self._trace(MANY, None)
        dependent = []
        for column, (value, *weights) in by_column(few, many, shapes).items():
            is_in_doubt = value.doubts and not weights and not self._takes_any_size
            if is_in_doubt or follows_batches(value, *weights):
                dependent.append(column)
            if value.is_total:
                self._totals.add(column)
        self.dependent = dependent
        if self._takes_any_size:
            # Noise follows the batches too, so only without it may the memory choose their size.
            live = jaxprs.equations(few, live_only=True)
            is_noisy = any(each.primitive.name == "random_bits" for each in live)
            self.needs_fixed_batches = bool(dependent) or is_noisy

    def traced_keys_behind(self) -> dict[str, set[str]]:
        """For each column, the traced settings that flow into it."""
        jaxpr, shapes = self._trace(FEW, None)
        results = iter(traced_keys_behind(jaxpr, self._member))
        return {
            column: set().union(*(next(results) for _ in jax.tree.leaves(shapes[column])))
            for column in sorted(shapes)
        }

    def forward_jaxpr(self, transform: Transform | None) -> Any:
        return self._trace(FEW, transform)[0]

    def _tallies_of(self, values: Mapping[str, Value], rows: int) -> dict[str, Tally]:
        return {c: tally(value, rows, is_total=c in self._totals) for c, value in values.items()}

    def score(self, member: Member, rows: ScoredRows) -> tuple[dict[str, Tally], dict[str, Any]]:
        values = self._function(member, rows.batch, self._key_for(member, rows))
        return self._tallies_of(values, len(rows.split)), {}
