"""JAX's default random bits, in NumPy. A key is one uint64, so that keys index like any array.

The hash is Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw, "Parallel random numbers:
as easy as 1, 2, 3", SC 2011. The counters are those of `jax_threefry_partitionable`.
"""

import math
from typing import Any

import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def fold_in(keys: np.ndarray, data: np.ndarray) -> np.ndarray:
    """`jax.random.fold_in` of each key."""
    return join(*hash_words(*words(keys), data))


def split(keys: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`jax.random.split` of each key."""
    return join(*_hash_places(keys, shape))


def bits(keys: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`jax.random.bits` of each key, as uint32. Narrower bits are the low ones of these."""
    return np.bitwise_xor(*_hash_places(keys, shape))


def join(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Keys from the two words of their `jax.random.key_data`."""
    return high.astype(np.uint64) << np.uint64(32) | low


def words(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `join`."""
    return (keys >> np.uint64(32)).astype(np.uint32), keys.astype(np.uint32)


def _hash_places(keys: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    hashed = hash_words(*words(keys[..., None]), np.arange(math.prod(shape), dtype=np.uint32))
    return [word.reshape(keys.shape + shape) for word in hashed]


def hash_words(high: Any, low: Any, counters: Any) -> tuple[Any, Any]:
    """The two words of each counter's hash, for NumPy's arrays or JAX's, which broadcast."""
    schedule = (high, low, high ^ low ^ _PARITY)
    x, y = high, counters + low
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            x, spill = x + y, y >> np.uint32(32 - rotation)
            y <<= np.uint32(rotation)
            y |= spill
            y ^= x
        x += schedule[block % 3]
        y += schedule[(block + 1) % 3] + np.uint32(block)
    return x, y
