"""A `Program`'s state: the user's own types outside, and named arrays for the engine."""

import copy
import sys
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.errors import InputError
from gridtrain.jax_config import is_key
from gridtrain.task.member import MemberSettings
from gridtrain.task.trees import is_number, leaves_by_name, named_leaves

Arrays = dict[str, Any]

_EXEMPT = "@exempt"
"""[floats]: which arrays began with a NaN or an infinity, as a buffer may."""


class ProgramState:
    """Only a state's numbers are carried from step to step.

    The rest can hold a member's traced settings, as the optimizer in a `TrainState` holds its
    rate. So each trace calls `init` again and puts the numbers into what that returns. The
    arrays that it makes go unused, and are never compiled.
    """

    def __init__(self, init: Callable[[MemberSettings], Any], settings: MemberSettings) -> None:
        self._init, self._settings = init, settings
        self._leaves = jax.jit(self._first_leaves, inline=True)
        found = self._leaves.eval_shape(settings)
        self._weak = {name for name, leaf in found.items() if leaf.weak_type}
        self.numbers = {name: jax.ShapeDtypeStruct(s.shape, s.dtype) for name, s in found.items()}

    def _first_leaves(self, settings: MemberSettings) -> Arrays:
        state = self._init(settings)
        leaves, self._structure = jax.tree.flatten(state)
        self._names = [*leaves_by_name(state)]
        pairs = zip(self._names, leaves, _in_equinox_module(state), strict=True)
        self._python = {
            name for name, leaf, is_field in pairs if is_field and type(leaf) in (bool, int, float)
        }
        """The numbers that stay Python's own, as under `equinox.filter_jit`."""
        self.is_plain = all(map(is_number, leaves)) and _is_builtin(self._structure)
        """Whether it is only numbers in dicts, lists and tuples, and so needs no second `init`."""
        return {name: jnp.asarray(x) for name, x in self._named(state).items() if is_number(x)}

    @property
    def types(self) -> Hashable:
        """Equal for two states that a step would see alike, but for what it takes from `init`."""
        structure = self._structure if self.is_plain else None
        return structure, *self.numbers.items(), frozenset(self._weak), frozenset(self._python)

    def like(self, other: "ProgramState") -> "ProgramState":
        """A copy with the other's types, which a step may have widened, and may widen again."""
        new = copy.copy(self)
        new.numbers, new._weak, new._python = {**other.numbers}, {*other._weak}, {*other._python}
        return new

    def _named(self, state: Any) -> dict[str, Any]:
        return dict(zip(self._names, jax.tree.leaves(state), strict=True))

    @property
    def _floats(self) -> list[str]:
        return [n for n, leaf in self.numbers.items() if jnp.issubdtype(leaf.dtype, jnp.inexact)]

    @property
    def shapes(self) -> Arrays:
        """The shapes of the arrays that the engine carries."""
        return self.numbers | {_EXEMPT: jax.ShapeDtypeStruct((len(self._floats),), bool)}

    def first(self, settings: MemberSettings) -> Arrays:
        """The arrays of the state that `init` returns."""
        leaves = self._leaves(self._settings.with_hparams(settings.hparams))
        arrays = {name: self._cast(name, leaf) for name, leaf in leaves.items()}
        return arrays | {_EXEMPT: ~jnp.isfinite(self._largest(arrays))}

    def _cast(self, name: str, leaf: Any) -> jax.Array:
        shape = self.numbers[name]
        return leaf if is_key(shape) else jnp.asarray(leaf, shape.dtype)

    def _largest(self, arrays: Arrays) -> jax.Array:
        """[floats]: each one's largest magnitude, which is NaN if it holds one."""
        return jnp.array([jnp.abs(arrays[name]).max(initial=0) for name in self._floats], float)

    def has_diverged(self, arrays: Arrays, is_blank: jax.Array) -> jax.Array:
        """Whether an array that began finite has a NaN.

        While no metric has a value, which `is_blank` says, an infinity in one counts too, and so
        does a state whose floats are all NaN.
        """
        largest = jnp.where(arrays[_EXEMPT], 0, self._largest(arrays))
        lost = [jnp.isnan(arrays[name]).all() for name in self._floats]
        is_lost = jnp.array(lost or [False]).all()
        return jnp.isnan(largest).any() | (is_blank & (jnp.isinf(largest).any() | is_lost))

    def unpack(self, arrays: Arrays, settings: MemberSettings) -> Any:
        """The state as the user's functions take it, with weak types where `init` gave them."""
        weak = {name: _weakened(arrays[name]) for name in self._weak}
        return self._filled(arrays | weak, settings, self._python)

    def restore(self, arrays: Arrays, settings: MemberSettings) -> Any:
        """The user's state from a checkpoint, whose types may be wider than the first state's."""
        fresh = self._named(self._init(settings)) if self._python else {}
        return self._filled(arrays, settings, {n for n in self._python if arrays[n] == fresh[n]})

    def _filled(self, arrays: Arrays, settings: MemberSettings, kept: Collection[str]) -> Any:
        if self.is_plain:
            return jax.tree.unflatten(self._structure, [arrays[name] for name in self._names])
        fresh = self._init(settings)
        leaves = [
            arrays[name] if name in self.numbers and name not in kept else leaf
            for name, leaf in self._named(fresh).items()
        ]
        return jax.tree.unflatten(jax.tree.structure(fresh), leaves)

    def pack(self, state: Any, given: Any, arrays: Arrays) -> Arrays:
        """`arrays` after a step, which turned the state `given` into `state`.

        Raises:
            Widened: If a Python number in the first state has to take another type.
        """
        if jax.tree.structure(state) != jax.tree.structure(given):  # type: ignore[operator]
            raise InputError(_restructured(given, state))
        before, after, widened = self._named(given), self._named(state), False
        for name, old in before.items():
            new = after[name]
            if new is old or (not hasattr(new, "dtype") and type(new) is type(old) and new == old):
                continue
            if name not in self.numbers or not is_number(new):
                raise InputError(_changed(name, old, new))
            widened |= name in self._python
            self._python.discard(name)
            shape, new = self.numbers[name], jax.typeof(new)
            if new.shape == shape.shape and new.dtype == shape.dtype:
                continue
            if new.shape != shape.shape or name not in self._weak or not _promotes(shape, new):
                raise InputError(_changed(name, shape, new))
            self.numbers[name], widened = shape.update(dtype=new.dtype), True
            if not new.weak_type:
                self._weak.remove(name)
        if widened:
            raise Widened
        return arrays | {name: self._cast(name, after[name]) for name in self.numbers}


class Widened(Exception):
    """The state's types have changed as `lax.scan` would change them, so trace the step again."""


def looks_like_state_and_metrics(value: Any) -> bool:
    """Whether a step that returned this would be taken to report metrics beside its state."""
    return type(value) is tuple and len(value) == 2 and isinstance(value[1], Mapping | None)


def is_state_and_loss(value: Any, structure: Any) -> bool:
    """Whether it is a state of this structure, and then a number."""
    is_pair = type(value) is tuple and len(value) == 2
    return is_pair and is_number(value[1]) and jax.tree.structure(value[0]) == structure


def _changed(name: str, old: Any, new: Any) -> str:
    """The message for a step that returns another kind of state."""

    def spell(leaf: Any) -> str:
        return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "dtype") else f"{leaf}"

    return (
        "the Program's step must return a state like the one it was given, alone or with a dict "
        f"of metrics, as in `return state, {{'loss': loss}}`. {name or 'The state'} was "
        f"{spell(old)} and became {spell(new)}."
    )


def _restructured(old: Any, new: Any) -> str:
    """The message for a step that returns a state of another structure."""
    if looks_like_state_and_metrics(old) and jax.tree.structure(new) == jax.tree.structure(old[0]):  # type: ignore[operator]
        return (
            "the Program's state is a pair that ends in a dict or None, so a step that returns it "
            "alone seems to return (state, metrics). Write `return state, {}`."
        )
    before, after = named_leaves(old), named_leaves(new)
    for name in [*before, *after]:
        if (name in before) != (name in after):
            return _changed(name, before.get(name, "absent"), after.get(name, "absent"))
    return _changed("", jax.tree.structure(old), jax.tree.structure(new))


def _weakened(array: jax.Array) -> jax.Array:
    return jnp.vectorize(lambda x: jax.lax.full_like(np.zeros((), x.dtype).item(), x))(array)


def _promotes(weak: Any, other: Any) -> bool:
    if is_key(other):
        return False
    python = np.zeros((), weak.dtype).item()
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(python, other.dtype) == other.dtype


def _is_builtin(structure: Any) -> bool:
    kind = (structure.node_data() or [tuple])[0]
    is_own = kind in (dict, list, type(None)) or issubclass(kind, tuple)
    return is_own and all(map(_is_builtin, structure.children()))


def _in_equinox_module(state: Any) -> list[bool]:
    """For each leaf of a state, whether it is a field of an Equinox module."""
    module = getattr(sys.modules.get("equinox"), "Module", ())
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, module))
    return [isinstance(node, module) for node in nodes for _ in jax.tree.leaves(node)]
