"""Random bits and keys from one kernel each, with the very values that JAX gives.

On CPU, JAX computes their hash in a loop of five turns, with several kernels in each.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gridtrain.engine.cpu_rewrites import threefry
from gridtrain.jax_config import is_key
from gridtrain.jaxprs import editing

_hash = jax.jit(threefry.hash_words)  # so that it is traced once for each shape


def is_default_generator(equation: core.JaxprEqn) -> bool:
    """Whether any keys in the equation behave as those of threefry.py do."""
    atoms: list[Any] = [*equation.invars, *equation.outvars]
    keys = [atom for atom in atoms if is_key(atom.aval)]
    if any(isinstance(key, core.Literal) or key.aval.dtype != _key_type() for key in keys):
        return False
    with equation.ctx.manager:
        is_partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return not keys or (is_partitionable and equation.params.get("num_streams", 1) == 1)


@functools.cache
def _key_type() -> Any:
    return jax.eval_shape(functools.partial(jax.random.key, 0, impl="threefry2x32")).dtype


def unrolled(equation: core.JaxprEqn) -> Callable[..., jax.Array] | None:
    """For a draw, a function of its operands with no loop."""
    name, params = equation.primitive.name, equation.params
    if name not in ("random_bits", "random_fold_in", "random_split"):
        return None
    if not (editing.is_understood(equation) and is_default_generator(equation)):
        return None
    if name == "random_fold_in":
        return lambda keys, data: _keys(*_hash(*_words(keys), jnp.asarray(data, np.uint32)))
    if params.get("bit_width", 32) > 32 or math.prod(params["shape"]) >= 2**32:
        return None
    if name == "random_split":
        return lambda keys: _keys(*_hash_places(keys, params["shape"]))
    dtype = f"uint{params['bit_width']}"
    return lambda keys: jnp.bitwise_xor(*_hash_places(keys, params["shape"])).astype(dtype)


def _words(keys: jax.Array) -> tuple[jax.Array, ...]:
    return jnp.unstack(jax.random.key_data(keys), axis=-1)


def _keys(high: jax.Array, low: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(jnp.stack([high, low], -1), impl="threefry2x32")


def _hash_places(keys: jax.Array, shape: tuple[int, ...]) -> list[jax.Array]:
    places = jax.lax.iota(np.uint32, math.prod(shape))
    hashed = _hash(*(word[..., None] for word in _words(keys)), places)
    return [word.reshape((*keys.shape, *shape)) for word in hashed]
