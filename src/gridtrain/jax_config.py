"""The JAX options that change what a program computes, carried to other threads and processes.

`with jax.enable_x64():` and its like hold on one thread, and gridtrain trains on others.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

_OPTIONS = (
    jax.enable_x64,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
)


def current() -> dict[str, Any]:
    """The options as this thread has them, by name."""
    return {option.name: option.value for option in _OPTIONS}


def adopt(options: Mapping[str, Any]) -> None:
    """Sets what `current` returned elsewhere, for this whole process."""
    for name, value in options.items():
        jax.config.update(name, value)


def carried(function: Callable[..., T]) -> Callable[..., T]:
    """A function that runs with this thread's present options, on whichever thread calls it."""
    options = [(option, option.value) for option in (*_OPTIONS, jax.default_device)]

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> T:
        with contextlib.ExitStack() as stack:
            for option, value in options:
                if option.value != value:
                    stack.enter_context(option(value))
            return function(*args, **kwargs)

    return run


class ThreadPool(ThreadPoolExecutor):
    """Runs each call with the options of the thread that submitted it."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        return super().submit(carried(function), *args, **kwargs)


def x64_if(wanted: bool) -> contextlib.AbstractContextManager[Any]:
    """Turns on double precision for this thread, or leaves it as the caller has it."""
    return jax.enable_x64(True) if wanted else contextlib.nullcontext()


def traced_once(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for its cache of traces alone. A caller's trace gets the equations, and no call."""
    # From JAX 0.12, `inline=True` leaves the inlining to the compiler.
    inline: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
    return jax.jit(function, inline=inline, **options)


def seed_key(seed: Any) -> jax.Array:
    """`jax.random.key(seed)` with JAX's usual generator, whichever has been made the default."""
    return jax.random.key(seed, impl="threefry2x32")


def is_key(value: Any) -> bool:
    """Whether an array or its type is a typed PRNG key, which NumPy cannot hold."""
    dtype = getattr(value, "dtype", None)  # a token has none
    if dtype is None or isinstance(dtype, np.dtype):
        return False
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
