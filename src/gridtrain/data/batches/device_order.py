"""The shuffles of `order.py`, bit for bit, on a device, for more seeds than a host can serve.

A member must see the same rows wherever it trains, so this follows NumPy's `RandomState`: the
Mersenne Twister, seeded by an array, and a Fisher-Yates shuffle with masked rejection. One shuffle
is sequential. Those of all seeds, and of several epochs, advance together.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_WORDS, _SHIFT = 624, 397
_SHUFFLES_AT_ONCE = 65_536
"""More epochs add no turns to the loop, so one call makes about as many as a card has threads."""


class DeviceOrder:
    """An endless run of shuffled epochs for each seed.

    Args:
        rows: The rows in an epoch.
        epochs: How many to shuffle at once, from `epochs_at_once`.
        device: Where.
    """

    def __init__(self, rows: int, epochs: int, device: jax.Device) -> None:
        self._rows, self._epochs, self._device = rows, epochs, device
        self._seeds: Sequence[int] = ()
        self._first, self._table = 0, jnp.zeros((0, 0), np.int32)

    def read(self, seeds: Sequence[int], start: int, shape: tuple[int, ...]) -> jax.Array:
        """[seeds, *shape]: each seed's order from position `start`. It does not wait for them."""
        offset, count = start - self._first * self._rows, int(np.prod(shape))
        with jax.default_device(self._device):
            if seeds != self._seeds or not 0 <= offset <= self._table.shape[1] - count:
                self._seeds, (self._first, offset) = seeds, divmod(start, self._rows)
                epochs = np.arange(self._first, self._first + self._epochs, dtype=np.uint32)
                self._table = _shuffles(np.array(seeds, np.uint32), epochs, self._rows)
            return _window(self._table, np.int32(offset), shape)


def epochs_at_once(rows: int, seeds: int, longest: int, room: int) -> int:
    """For reads of up to `longest` positions in `room` bytes, or 0 if even one would not fit."""
    least = -(-longest // rows) + 1  # a read may start anywhere in an epoch
    fits = room // (3 * 4 * seeds * (rows + _WORDS))  # the old table, the new, and a loop's copy
    return min(fits, max(least, _SHUFFLES_AT_ONCE // seeds)) if fits >= least else 0


@functools.partial(jax.jit, static_argnums=2)
def _window(table: jax.Array, offset: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return lax.dynamic_slice_in_dim(table, offset, int(np.prod(shape)), 1).reshape(-1, *shape)


@functools.partial(jax.jit, static_argnums=2)
def _shuffles(seeds: jax.Array, epochs: jax.Array, rows: int) -> jax.Array:
    def of_seed(seed: jax.Array) -> jax.Array:
        return jax.vmap(lambda epoch: _permutation(jnp.stack([seed, epoch]), rows))(epochs).ravel()

    return jax.vmap(of_seed)(seeds)


def _permutation(key: jax.Array, rows: int) -> jax.Array:
    """`np.random.RandomState(key).permutation(rows)`."""

    def swap(carry: Any, word: jax.Array) -> Any:
        last, order = carry
        other = (word & (np.uint32(2**32 - 1) >> lax.clz(last).astype(np.uint32))).astype(np.int32)
        is_accepted = (other <= last) & (last > 0)
        places = jnp.stack([last, jnp.where(is_accepted, other, last)])
        return (last - is_accepted.astype(np.int32), order.at[places].set(order[places[::-1]])), ()

    def use_words(carry: Any) -> Any:
        state = _twisted(carry[0])
        return state, lax.scan(swap, carry[1], _tempered(state), unroll=2)[0]

    start = _seeded(key), (jnp.int32(rows - 1), jnp.arange(rows, dtype=np.int32))
    return lax.while_loop(lambda carry: carry[1][0] > 0, use_words, start)[1][1]


def _seeded(key: jax.Array) -> jax.Array:
    """The reference code's `init_by_array`. Each of its two passes wraps round to word 1."""

    def mixed(before: jax.Array, words: jax.Array, factor: int, terms: jax.Array) -> jax.Array:
        def mix(before: jax.Array, each: Any) -> Any:
            word = (each[0] ^ ((before ^ (before >> 30)) * np.uint32(factor))) + each[1]
            return word, word

        return lax.scan(mix, before, (words, terms), unroll=4)[1]

    unkeyed: Any = np.random.RandomState(19650218).get_state()
    plain = jnp.asarray(unkeyed[1])
    turns = np.arange(_WORDS, dtype=np.uint32) % len(key)
    terms = key[turns] + turns
    words = mixed(plain[0], plain[1:], 1664525, terms[:-1])
    first = mixed(words[-1], words[:1], 1664525, terms[-1:])
    places = np.roll(np.arange(1, _WORDS, dtype=np.uint32), -1)
    words = mixed(first[0], jnp.append(words[1:], first), 1566083941, jnp.negative(places))
    return jnp.append(np.uint32(2**31), jnp.roll(words, 1))


def _twisted(state: jax.Array) -> jax.Array:
    """The next 624 words. A word needs one from 227 places back, so that many are made at once."""
    for start in range(0, _WORDS, _WORDS - _SHIFT):
        at = np.arange(start, min(start + _WORDS - _SHIFT, _WORDS))
        word = (state[at] & np.uint32(2**31)) | (state[(at + 1) % _WORDS] & np.uint32(2**31 - 1))
        new = state[(at + _SHIFT) % _WORDS] ^ (word >> 1) ^ ((word & 1) * np.uint32(0x9908B0DF))
        state = lax.dynamic_update_slice_in_dim(state, new, start, 0)
    return state


def _tempered(words: jax.Array) -> jax.Array:
    words ^= words >> 11
    words ^= (words << 7) & np.uint32(0x9D2C5680)
    words ^= (words << 15) & np.uint32(0xEFC60000)
    return words ^ (words >> 18)
