"""Training under `jax.disable_jit` or `jax.debug_nans`, where the user's code must run as Python.

Planning and fingerprints need traces, so both options are off for the run as a whole. They are on
only inside `init`, the step and the evaluation, which are called for one member at a time.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from gridtrain.engine.batching import without_is_real


class Debugging(NamedTuple):
    """The values that the user has given those options."""

    disable_jit: bool
    debug_nans: bool

    def program(self, function: Callable[..., Any]) -> "Uncompiled":
        """A function of one member, to call in place of its executable."""
        return Uncompiled(jax.jit(function), self)


@contextlib.contextmanager
def set_aside() -> Iterator[Debugging | None]:
    """Turns the options off. Gives what they were, or None if neither was on."""
    asked = Debugging(jax.config.jax_disable_jit, jax.debug_nans.value)  # type: ignore[attr-defined]
    with jax.disable_jit(False), jax.debug_nans(False):
        yield asked if any(asked) else None


class Uncompiled(NamedTuple):
    """Stands in for an executable."""

    jitted: Callable[..., Any]
    options: Debugging

    def __call__(self, *arguments: Any) -> Any:
        arguments = without_is_real(arguments)
        with jax.disable_jit(self.options.disable_jit), jax.debug_nans(self.options.debug_nans):
            return self.jitted(*jax.device_put(arguments))

    def memory_analysis(self) -> None:
        """Nothing is known of it."""
