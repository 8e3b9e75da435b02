"""A loss or a metric, in whatever form it came, as one value for each example."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.errors import InputError
from gridtrain.task.binding import Factory, parameters


class Objective(Factory):
    """`(outputs, targets, **settings)`, or a factory or class that returns such a function."""

    def __init__(self, part: str, function: Callable[..., Any], keys: Collection[str]) -> None:
        every = parameters(function)
        leading = [p.name for p in every[:2] if p.kind < p.KEYWORD_ONLY]
        takes_pair = len(leading) == 2 or any(p.kind is p.VAR_POSITIONAL for p in every)
        names_setting = any(name in keys or f"{part}.{name}" in keys for name in leading)
        self._is_factory = inspect.isclass(function) or names_setting or not takes_pair
        skip = 0 if self._is_factory else 2
        super().__init__(part, function, skip=skip, supplied=("params",), shares=("weight_decay",))

    def apply(
        self, settings: Mapping[str, Any], params: Any, outputs: Any, targets: Any
    ) -> jax.Array:
        """The function's own result, as float32."""
        if self._is_factory:
            return jnp.asarray(self(settings, params=params)(outputs, targets), jnp.float32)
        return jnp.asarray(self(settings, outputs, targets, params=params), jnp.float32)

    def per_example(
        self, settings: Mapping[str, Any], params: Any, outputs: Any, targets: Any, rows: int
    ) -> jax.Array:
        """One value for each of the `rows` examples."""
        apply = functools.partial(self.apply, settings, params)
        values = apply(outputs, targets)
        if values.ndim == 0:
            # It averaged over the batch. Scoring each row alone keeps padding out of the mean.
            return _each_alone(apply, outputs, targets, rows)
        shapes = [leaf.shape for leaf in jax.tree.leaves((outputs, targets))]
        crossed = rows > 1 and values.shape[:2] == (rows, rows)
        if len(values) != rows or (crossed and not any(rows in shape[1:] for shape in shapes)):
            raise InputError(
                f"{self.name} gave shape {values.shape} for {rows} examples, from outputs and "
                f"targets of shapes {', '.join(map(str, shapes))}. It must give one value for "
                "each example: check that the shapes match without broadcasting."
            )
        return values.reshape(rows, -1).mean(-1)


def _each_alone(
    apply: Callable[..., jax.Array], outputs: Any, targets: Any, rows: int
) -> jax.Array:
    def score(row: jax.Array) -> jax.Array:
        def pick(leaf: jax.Array) -> jax.Array:
            return leaf[row][None] if leaf.shape[:1] == (rows,) else leaf

        return apply(*jax.tree.map(pick, (outputs, targets)))

    return jax.vmap(score)(jnp.arange(rows))
