"""A model that user code may call many times, with the state and the losses that add up."""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from gridtrain.errors import InputError

LOSSES = "losses"
"""Stands beside the names of state among the things that a call produced."""


@dataclass(frozen=True)
class Access:
    """A call of a part of the model or, without `args`, a look at one."""

    find: Callable[[Any], Any]
    """From the whole module to the part."""
    args: tuple[Any, ...] | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def without_values(self) -> "Access":
        """The access with shapes in place of tracers, so that it can outlive their trace."""
        return self._map(jax.core.Tracer, lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype))

    def with_zeros(self) -> "Access":
        """The access with zeros in place of the shapes that `without_values` left."""
        return self._map(jax.ShapeDtypeStruct, lambda leaf: jnp.zeros(leaf.shape, leaf.dtype))

    def _map(self, kind: type, convert: Callable[[Any], Any]) -> "Access":
        arguments = jax.tree.map(
            lambda leaf: convert(leaf) if isinstance(leaf, kind) else leaf, (self.args, self.kwargs)
        )
        return Access(self.find, *arguments)


class Bound:
    """Stands for a model, or for a method or layer of it. Each call is a pure one of its own.

    So it works inside `jax.grad`, `jax.vmap` and `lax.scan`, where a stateful object would not.
    """

    def __init__(
        self,
        perform: Callable[[Access], Any],
        module_type: type,
        find: Callable[[Any], Any] = lambda module: module,
    ) -> None:
        self.__perform, self.__module_type, self.__find = perform, module_type, find

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__perform(Access(self.__find, args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # JAX and functools probe functions for these
            raise AttributeError(name)
        return self.__part(self.__find, operator.attrgetter(name))

    def __part(self, parent: Callable[[Any], Any], get: Callable[[Any], Any]) -> Any:
        def find(module: Any) -> Any:
            return get(parent(module))

        value = self.__perform(Access(find))
        if callable(value) or isinstance(value, self.__module_type):
            return Bound(self.__perform, self.__module_type, find)
        if isinstance(value, Mapping):
            return {key: self.__part(find, operator.itemgetter(key)) for key in value}
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            parts = [self.__part(find, operator.itemgetter(at)) for at in range(len(value))]
            return tuple(parts) if isinstance(value, tuple) else parts
        return value


class Calls:
    """The calls that user code makes in one step: a key for each, and what they leave behind.

    Nothing can leave a JAX transformation but its result. So a call inside one, such as the
    second call that a gradient penalty makes, updates no state and adds no loss.
    """

    def __init__(self, name: str, state: Any, key: jax.Array, train: bool) -> None:
        self.state, self.penalty = state, 0.0
        self._name, self._key, self._train, self._count = name, key, train, 0
        self._trace = get_opaque_trace_state()
        self._kept: set[str] = set()
        self._lost: set[str] = set()

    @property
    def are_nested(self) -> bool:
        """Whether the code that is running is inside a transformation of the user's."""
        return get_opaque_trace_state() != self._trace

    def next_key(self) -> jax.Array:
        """The first call gets the step's key, as a model under a plain loss does."""
        self._count += 1
        return self._key if self._count == 1 else jax.random.fold_in(self._key, self._count)

    def record(self, state: Any, changed: Collection[str], losses: Any = ()) -> None:
        """Takes a call's new state, the names of the arrays that changed, and its losses."""
        produced = set(changed)
        if jax.tree.leaves(losses):
            produced.add(LOSSES)
        if self.are_nested:
            self._lost |= produced
        else:
            self._kept |= produced
            self.state, self.penalty = state, self.penalty + total(losses)

    def check(self) -> None:
        """Refuses code under which some state would never be updated, or a loss never added."""
        lost = self._lost - self._kept
        if self._train and lost:
            what = "adds a loss" if LOSSES in lost else f"updates {min(lost)}"
            raise InputError(
                f"{self._name} {what}, but only inside a JAX transformation such as jax.vmap or "
                "jax.grad, which that cannot leave. Call it on the batch outside of one as well."
            )


def changed_names(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The named arrays that a call replaced."""
    return [name for name, array in old.items() if new[name] is not array]


def total(losses: Any) -> Any:
    """The sum of every element of a pytree."""
    return sum(map(jnp.sum, jax.tree.leaves(losses)), 0.0)


def host_zeros(tree: Any) -> Any:
    """Zeros of the same shapes, which belong to no trace and take no memory."""
    return jax.tree.map(lambda leaf: np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape), tree)
