"""`jax.vmap`, but for the kinds of operation that go wrong under it."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

from gridtrain import jaxprs
from gridtrain.engine import devices, padding
from gridtrain.task.contract import HParams

_LAPACK = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"),
    *("ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
}
_DRAWS = ("random_bits", "random_fold_in", "random_split")


def vmap(function: Callable[..., Any], in_axes: Any, **options: Any) -> Callable[..., Any]:
    """Maps a function over members, all at once where that is safe. No `in_axes` is one member.

    One of the arguments is the members' `HParams`. The function gets it without `is_real`.
    """

    def as_written(*arguments: Any) -> Any:
        return function(*without_is_real(arguments))

    one = jax.jit(as_written, inline=True)  # so that looking at it costs no second trace

    def member(*arguments: Any) -> Any:
        (hparams,) = filter(_is_hparams, arguments)
        jaxpr = one.trace(*arguments).jaxpr
        if not any(map(padding.is_seen_outside, jaxpr.eqns)):
            return one(*arguments)

        def silenced(is_real: Any, *arguments: Any) -> Any:
            return padding.silenced_unless(is_real, one)(*arguments)

        in_order = any(map(_is_ordered, jaxprs.equations(jaxpr)))
        call = jax.custom_batching.sequential_vmap(silenced) if in_order else silenced
        return call(hparams.is_real, *arguments)

    at_once = in_turn = member
    if in_axes is not None:
        at_once = jax.vmap(member, in_axes, **options)
        in_turn = jax.vmap(jax.custom_batching.sequential_vmap(member), in_axes, **options)
    jitted = jax.jit(at_once, inline=True)

    def mapped(*arguments: Any) -> Any:
        equations = [*jaxprs.equations(jitted.trace(*arguments).jaxpr, live_only=True)]
        if any(map(_mixes_keys, equations)):
            return in_turn(*arguments)
        if not (devices.on_cpu() and any(map(_can_deadlock, equations))):
            return jitted(*arguments)
        with contextlib.suppress(Exception):  # the edit needs JAX's internals
            from gridtrain.engine.matrices import one_at_a_time

            return one_at_a_time(jitted, _can_deadlock)(*arguments)
        return in_turn(*arguments)

    mapped.__name__ = getattr(function, "__name__", "mapped")  # for logs and profiles
    return mapped


def without_is_real(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A program's arguments as a learner takes them."""
    return tuple(x._replace(is_real=None) if _is_hparams(x) else x for x in arguments)


def _is_hparams(argument: Any) -> bool:
    return isinstance(argument, HParams)


def _is_ordered(equation: Any) -> bool:
    """JAX maps no loop or branch that holds an ordered `io_callback`."""
    return equation.primitive.name == "io_callback" and equation.params["ordered"]


def _can_deadlock(equation: Any) -> bool:
    """On CPU, LAPACK's kernels divide a batch between XLA's threads, and block one meanwhile.

    As many of them at once as there are cores, as in an orthogonal init, then wait for ever.
    """
    return equation.primitive.name in _LAPACK and any(x.aval.ndim > 2 for x in equation.invars)


def _mixes_keys(equation: Any) -> bool:
    """Under vmap, the rbg generators draw every member's bits from the first member's key."""
    if equation.primitive.name in _DRAWS:
        return "rbg" in str(equation.invars[0].aval.dtype) and equation.outvars[0].aval.ndim > 0
    return equation.primitive.name == "rng_bit_generator"
