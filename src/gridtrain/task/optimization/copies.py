"""The settings that an optimizer keeps in its own state, as `optax.inject_hyperparams` does.

A population changes a member's settings between two steps, and such copies have to follow.
"""

from typing import Any, NamedTuple

import jax
from jax.tree_util import GetAttrKey, KeyPath

from gridtrain import jaxprs


class Copies(NamedTuple):
    """How an optimizer treats its copies, by their paths in the state."""

    fixed: set[KeyPath]
    """Those that the settings alone decide, and that no update changes."""
    adjusted: set[KeyPath]
    """Any others that an update reads, as it does if it lowers its own rate."""

    @classmethod
    def of(cls, init: Any, update: Any, params: Any, state: Any) -> "Copies":
        """Reads the jaxprs of `init(params, values)` and `update(grads, state, params, loss)`."""
        paths = [path for path, _ in jax.tree.leaves_with_path(state)]
        count = len(jax.tree.leaves(params))
        labels = [*[None] * count, *paths]
        first, kept = jaxprs.sources(init, ["params"] * count), jaxprs.handed_back(update, labels)
        fixed = {
            path
            for path, made, same in zip(paths, first, kept[count:], strict=True)
            if same == path and "params" not in made
        }
        read = {path for each in jaxprs.sources(update, labels) for path in each}
        return cls(fixed, {*filter(is_copy, paths)} & (read - fixed))


def is_copy(path: KeyPath) -> bool:
    """Whether a leaf is of a factory's own `inject_hyperparams`, or is schedule-free's `b1`."""
    is_inner = path[:1] == (GetAttrKey("inner_state"),)
    return is_inner and (GetAttrKey("hyperparams") in path or path[-1] == GetAttrKey("b1"))
