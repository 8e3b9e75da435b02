"""On CPU each core runs tiles of its own. A *lane* is the thread that makes their calls."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any, TypeVar

import jax

from gridtrain.engine import devices
from gridtrain.jax_config import ThreadPool

T = TypeVar("T")

# One pool for all groups, so that small groups run side by side and never oversubscribe the cores.
_LANES = ThreadPool(devices.cores(), "gridtrain-lane")
_CALLS_IN_FLIGHT = 32
"""XLA:CPU takes no more for a device, and a further call waits until one of those has ended."""


def on_lanes(function: Callable[[Any], T], items: Sequence[Any], lanes: int) -> list[T]:
    """The function of each item. With one lane, this thread makes the calls."""
    if lanes == 1:
        return [function(item) for item in items]
    futures = [_LANES.submit(function, item) for item in items]
    wait(futures)  # even after an error, so that no call outlives its caller
    return [future.result() for future in futures]


def pacing(lanes: int) -> Callable[[Any], Any]:
    """A function for a lane to pass each call's result through. Now and then it waits for one.

    That keeps the lane to its share of the calls in flight. Otherwise the evaluation batches that
    queue behind one tile's steps take them all, and the other cores stand idle until it is done.
    """
    calls, share = itertools.count(1), max(1, _CALLS_IN_FLIGHT // lanes)

    def pace(result: Any) -> Any:
        has_used_share = lanes > 1 and next(calls) % share == 0
        return jax.block_until_ready(result) if has_used_share else result

    return pace
