"""The shapes of a model's outputs in evaluation, and how they follow the rows of its input."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.data import splits
from gridtrain.data.prepared import Prepared
from gridtrain.jaxprs.rows import FEW, MANY, Dependence, dependences, resized
from gridtrain.task.contract import Transform
from gridtrain.task.member import Member

Forward = Callable[[Member, Any], Any]
"""Maps a member and some inputs to the model's outputs, in evaluation mode."""


class ModelOutputs:
    """Traces the model for a few rows and, unless it `keeps_rows_apart`, for more."""

    def __init__(
        self, forward: Forward, member: Member, data: Prepared, *, keeps_rows_apart: bool
    ) -> None:
        """`member` has the shapes to trace with. Its state is the model's variables."""
        self.forward, self._member, self._data = forward, member, data
        # As a variant, so that the network keeps this trace for the next to ask.
        few, self.shapes = self._trace(member.replace(is_variant=True), "train", FEW)
        self._traces = {("train", FEW): (few, self.shapes)}
        leaves = [Dependence("rows")] * len(jax.tree.leaves(self.shapes))
        self.has_rows_first = True
        if not keeps_rows_apart:
            many, grown = self._traced("train", MANY)
            leaves = dependences(few, many)
            self.has_rows_first = all(
                large.shape in (small.shape, (MANY, *small.shape[1:]))
                for small, large in zip(*map(jax.tree.leaves, (self.shapes, grown)), strict=True)
            )
        self.mixes_rows = any(
            each.kind in ("sum", "mixed") or each.power != 0 or "random_bits" in each.doubts
            for each in leaves
        )
        self.has_rows = [each.kind == "rows" and self.has_rows_first for each in leaves]
        """Whether each output's first axis is the rows. A learned temperature has none."""
        self.runs_whole = self.mixes_rows or not self.has_rows_first
        """Whether the model must get a batch in one piece."""

    def with_forward(self, forward: Forward) -> "ModelOutputs":
        """The same, for another model whose trace is equal."""
        other = copy.copy(self)
        other.forward = forward
        return other

    def _trace(self, member: Member, split: str, rows: int) -> tuple[Any, Any]:
        inputs = resized(self._data.pairs[split][0], rows)
        return jax.make_jaxpr(self.forward, return_shape=True)(member, inputs)

    def _traced(self, split: str, rows: int) -> tuple[Any, Any]:
        if (split, rows) not in self._traces:
            self._traces[split, rows] = self._trace(self._member, split, rows)
        return self._traces[split, rows]

    def jaxpr(self, transform: Transform | None = None) -> Any:
        """The model's jaxpr for `FEW` training rows."""
        if transform is None:
            return self._traced("train", FEW)[0]
        return self._trace(self._member.replace(transform=transform), "train", FEW)[0]

    def with_targets(self, split: str, rows: int) -> tuple[Any, Any]:
        """The shapes of the outputs and of the targets, for this many rows of a split."""
        arrays = self._data.pairs[split]
        if not all(self.has_rows):
            return self._traced(split, rows)[1], resized(arrays[1], rows)
        is_alike = splits.signature(arrays, 1) == splits.signature(self._data.pairs["train"], 1)
        return resized((self.shapes if is_alike else self._traced(split, FEW)[1], arrays[1]), rows)

    def in_pieces(self, member: Member, inputs: Any, most_rows: int) -> Any:
        """The outputs of all rows, with only one piece's activations in memory at a time."""
        rows = splits.count_rows(inputs)
        if rows <= most_rows:
            return self.forward(member, inputs)
        count = -(-rows // most_rows)
        picks = jnp.minimum(jnp.arange(count * -(-rows // count)), rows - 1).reshape(count, -1)
        pieces = jax.lax.map(lambda own: self.forward(member, splits.take_rows(inputs, own)), picks)
        leaves, structure = jax.tree.flatten(pieces)
        joined = [
            leaf.reshape(-1, *leaf.shape[2:])[:rows] if own else leaf[0]
            for leaf, own in zip(leaves, self.has_rows, strict=True)
        ]
        return jax.tree.unflatten(structure, joined)
