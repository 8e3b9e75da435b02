"""A state as plain arrays by name, which are quick to dispatch and are what a checkpoint holds."""

from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.jax_config import is_key
from gridtrain.task.contract import State
from gridtrain.task.trees import leaves_by_name

Arrays = dict[str, Any]


class Packing:
    """Converts one member's state. A PRNG key is held as its key data."""

    def __init__(self, state_shape: State) -> None:
        self._leaves, self._structure = leaves_by_name(state_shape), jax.tree.structure(state_shape)
        self.shapes: Arrays = jax.eval_shape(self.pack, state_shape)

    def pack(self, state: State) -> Arrays:
        return {
            name: jax.random.key_data(leaf) if is_key(shape) else jnp.asarray(leaf, shape.dtype)
            for (name, shape), leaf in zip(
                self._leaves.items(), jax.tree.leaves(state), strict=True
            )
        }

    def unpack(self, arrays: Arrays) -> State:
        """The inverse of `pack`. Arrays of other names are ignored."""
        leaves = (
            jax.random.wrap_key_data(arrays[name], dtype=shape.dtype)
            if is_key(shape)
            else arrays[name]
            for name, shape in self._leaves.items()
        )
        return jax.tree.unflatten(self._structure, leaves)
