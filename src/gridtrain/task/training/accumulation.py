"""The loss of a step's several batches, equal to that of the one batch that they would make."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.errors import InputError
from gridtrain.jaxprs.rows import FEW, MANY, dependences, follows_batches
from gridtrain.task.models.base import Applied
from gridtrain.task.scores.values import Value, Weighted, batch_loss

LossOf = Callable[[Any, Any, Any], Applied]
"""`(model state, batch, the batch's index in the step)` to the loss, the state and the penalty."""


@dataclass(frozen=True)
class Accumulation:
    """A sum over the rows adds up over the batches, and any other value is averaged."""

    loss_is_total: bool = False
    penalty_is_total: bool = False
    is_weighted: bool = False

    @classmethod
    def of(
        cls, loss: Callable[[int], tuple[Any, Value]], penalty: Callable[[int], Any], batches: int
    ) -> "Accumulation":
        """Reads from their traces how they depend on the rows.

        Args:
            loss: Maps a number of rows to the loss's jaxpr and shape.
            penalty: Maps it to the jaxpr of what the model adds to the loss.
            batches: The batches in a step.

        Raises:
            InputError: If the large batch's loss does not follow from those of its parts.
        """
        (few, shape), (many, _) = loss(FEW), loss(MANY)
        parts, is_weighted = dependences(few, many), isinstance(shape, Weighted)
        is_stated = isinstance(shape, Weighted) and not shape.values.ndim
        if follows_batches(*parts) and not is_stated:
            raise InputError(
                f"accumulate={batches}: the loss is not a mean or a sum over its rows, so that of "
                "several batches is not that of one large batch. Write a masked or weighted mean "
                "as gt.weighted(values, weights). If the rows do depend on each other, use a "
                "larger batch_size, or return gt.weighted(loss, 1.0) for the mean over the batches."
            )
        first = penalty(FEW)
        (added,) = dependences(first, penalty(MANY) if first.eqns else first)
        if added.is_total and "offset" in added.doubts:
            raise InputError(
                f"accumulate={batches}: the model's own losses add a sum over the rows to a term "
                "that is not one, so several batches are not one large batch. Make that sum a mean."
            )
        return cls(not is_weighted and parts[0].is_total, added.is_total, is_weighted)

    def __call__(self, loss_of: LossOf, state: Any, stacks: list[Any]) -> tuple[jax.Array, Any]:
        """The loss and the model's new state. The batches are in memory one at a time."""
        shapes = stack_shapes(stacks)
        if [count for count, _ in shapes] == [1]:
            loss, state, penalty = loss_of(state, jax.tree.map(lambda x: x[0], stacks[0]), 0)
            return batch_loss(loss) + penalty, state

        @jax.checkpoint
        def add(state: Any, item: tuple[Any, jax.Array]) -> tuple[Any, Any]:
            loss, new, penalty = loss_of(state, *item)
            kept.append(jax.tree.map(operator.is_, new, state))
            rows = len(jax.tree.leaves(item[0])[0])
            return new, (*_as_fraction(loss, rows, self.loss_is_total), penalty)

        total, weight, penalty, first = 0.0, 0.0, 0.0, 0
        every_row = sum(count * rows for count, rows in shapes)
        kept: list[Any] = []
        for stack, (count, rows) in zip(stacks, shapes, strict=True):
            after, found = jax.lax.scan(add, state, (stack, first + jnp.arange(count)))
            # What the model leaves alone stays the same array, and so is seen to be frozen.
            state = jax.tree.map(
                lambda same, old, new: old if same else new, kept[-1], state, after
            )
            total, weight, first = total + found[0].sum(), weight + found[1].sum(), first + count
            penalty += found[2].sum() * (1 if self.penalty_is_total else rows / every_row)
        return total / jnp.where(weight == 0, 1, weight) + penalty, state


def stack_shapes(stacks: list[Any]) -> list[tuple[int, int]]:
    """The number of batches in each of a step's stacks, and their rows."""
    return [jax.tree.leaves(stack)[0].shape[:2] for stack in stacks]


def _as_fraction(loss: Value, rows: int, is_total: bool) -> tuple[Any, Any]:
    """A batch's shares of the numerator and the denominator. A total has none of the latter."""
    if isinstance(loss, Weighted):
        return loss.products.sum(), loss.weights.sum()
    return (batch_loss(loss), 0.0) if is_total else (rows * batch_loss(loss), float(rows))
