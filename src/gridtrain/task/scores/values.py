"""What a loss or a metric may return, and the sums over rows that its score is made of."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gridtrain.errors import InputError


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Weighted:
    """What `weighted` returns. The two arrays have the same shape."""

    values: jax.Array
    weights: jax.Array

    @property
    def products(self) -> jax.Array:
        return jnp.where(self.weights == 0, 0, self.values) * self.weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tally:
    """A score that is a function of a few means, and so is exact in batches of any size."""

    terms: jax.Array
    """[rows], or [terms, rows]"""
    finish: Callable[[np.ndarray], np.ndarray] = field(metadata={"static": True})
    """From the terms' means over a split, [terms, ...], to the score, [...]."""
    is_total: bool = field(default=False, metadata={"static": True})
    """Whether `finish` gets the terms' sums instead."""


Value = jax.Array | Weighted | Tally


@dataclass(frozen=True)
class OnHost:
    """What `on_host` returns: a function that is marked to run outside any trace."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def weighted(values: ArrayLike, weights: ArrayLike) -> Weighted:
    """A weighted mean, for a loss or a metric to return: sum(values * weights) / sum(weights).

    Training takes it over a batch, and evaluation over the whole split, at any size. The weights
    are broadcast to the values' shape. A value of weight 0 is left out, even if it is NaN.

    Args:
        values: A value for each example, or for each position of each example.
        weights: Their weights, such as a mask that is 0 on padding.

    Returns:
        Both arrays, in a form that gridtrain averages exactly.

    Examples:
        >>> def loss(outputs, targets):
        ...     return weighted((outputs - targets) ** 2, targets >= 0)
        >>> loss(jnp.array([1.0, 5.0]), jnp.array([3.0, -1.0])).products.tolist()
        [4.0, 0.0]
    """
    values = jnp.asarray(values, float)
    return Weighted(values, jnp.broadcast_to(jnp.asarray(weights, float), values.shape))


def on_host(function: Callable[..., Any]) -> OnHost:
    """Marks a metric that JAX must not trace.

    Args:
        function: Gets `(outputs, targets)` of a whole split as NumPy arrays, and returns one
            number or a value for each example.

    Returns:
        The function, ready for a `Task`'s `metrics`.

    Examples:
        >>> median_error = on_host(lambda outputs, targets: np.median(abs(outputs - targets)))
        >>> float(median_error(np.array([1.0, 2.0, 9.0]), np.zeros(3)))
        2.0
    """
    if not callable(function):
        raise InputError(f"gt.on_host({function!r}): this must be a function.")
    return OnHost(function)


def as_value(result: Any) -> Value:
    """One result in floats: float32, or float64 where that is on."""
    return result if isinstance(result, Weighted | Tally) else jnp.asarray(result, float)


def loss_and_terms(result: Any, name: str) -> dict[str, Value]:
    """A loss, or `(loss, terms)`, by the names of their columns."""
    if not isinstance(result, tuple | list | Mapping) and result is not None:
        return {"loss": as_value(result)}
    if isinstance(result, tuple | list) and len(result) == 2:
        loss, terms = result
        if isinstance(terms, Weighted) or getattr(terms, "ndim", 2) < 2:
            terms = {"aux": terms}
        if isinstance(terms, Mapping) and all(map(_is_value, (loss, *terms.values()))):
            if terms.get("loss", loss) is not loss:
                raise InputError(f"{name} has a term named loss that is not the loss. Rename it.")
            return {"loss": as_value(loss)} | {str(k): as_value(v) for k, v in terms.items()}
    shapes = jax.tree.map(lambda leaf: [*jnp.shape(leaf)], result)
    raise InputError(
        f"{name} returned {shapes} (as shapes). It must return the loss, or (loss, terms) with a "
        "flat dict of numbers to record, as in (loss, {'kl': kl})."
    )


def _is_value(result: Any) -> bool:
    return isinstance(result, Weighted | jax.Array | np.ndarray | np.generic | int | float)


def batch_loss(value: Value) -> jax.Array:
    """The number that a training step differentiates."""
    if isinstance(value, Weighted):
        total = value.weights.sum()
        return value.products.sum() / jnp.where(total == 0, 1, total)  # a batch may be all padding
    assert not isinstance(value, Tally)
    return value.mean()


def tally(value: Value, rows: int, *, is_total: bool = False) -> Tally:
    """Any value, as terms for each of `rows` rows. A single number is spread over them.

    Args:
        is_total: Whether a plain value is a sum over the rows, so that its batches add up.
    """
    if isinstance(value, Tally):
        return value
    spread = functools.partial(_by_row, rows=rows)
    if isinstance(value, Weighted):
        terms = jnp.stack([spread(value.products), spread(value.weights)])
        # Each batch's mean is scaled back to its sum, as batches may differ in their length.
        return Tally(terms * (value.values.size / rows), ratio)
    return Tally(spread(value / rows if is_total else value), first, is_total)


def per_row(tallies: Mapping[str, Tally]) -> dict[str, Tally]:
    """A loss and its terms with any sum as a mean, so that splits of any size can be compared."""
    return {column: replace(each, is_total=False) for column, each in tallies.items()}


def _by_row(array: jax.Array, rows: int) -> jax.Array:
    if array.ndim and len(array) % rows == 0:
        return array.reshape(rows, -1).mean(-1)
    return jnp.full(rows, array.mean())


def first(means: np.ndarray) -> np.ndarray:
    """Finishes a plain mean."""
    return means[0]


def ratio(means: np.ndarray) -> np.ndarray:
    """Finishes a weighted mean."""
    return means[0] / means[1]
