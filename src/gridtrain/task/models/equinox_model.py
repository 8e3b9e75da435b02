"""Equinox modules, which take one example, as pure functions of a batch."""

import functools
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict

from gridtrain.errors import InputError
from gridtrain.jax_config import is_key
from gridtrain.task.binder import BoundFunction
from gridtrain.task.models.base import (
    Applied,
    Model,
    Settings,
    Use,
    Variables,
    always_in_evaluation,
    call_arguments,
    left_out,
    mode_flags,
)
from gridtrain.task.models.bound import Access, Bound, Calls, changed_names
from gridtrain.task.signatures import parameters
from gridtrain.task.trees import named_leaves, path_name

_Pair = tuple[Any, eqx.nn.State]
"""A module and its state, as from `eqx.nn.make_with_state`."""


class EquinoxModel(Model):
    """Its float arrays are `params`. `state` has its other arrays, and its `eqx.nn.State`."""

    def __init__(
        self, factory: BoundFunction, sizes: Mapping[str, int], settings: Settings, built: Any
    ) -> None:
        """`built` is the module of a factory without `key`. Every seed starts from its weights."""
        super().__init__(factory, sizes)
        self._built, self.takes_tracers = built, built is None
        # From concrete settings: a traced dropout rate would look like one more array to train.
        self._shapes = {
            train: eqx.filter_eval_shape(lambda t=train: self._pair(settings, jax.random.key(0), t))
            for train in (False, True)
        }
        self._arrays = {
            name: leaf
            for name, leaf in named_leaves(self._shapes[True][0]).items()
            if isinstance(leaf, jax.ShapeDtypeStruct)
        }

    def _pair(self, settings: Settings, key: jax.Array, train: bool) -> _Pair:
        built = self._built
        if built is None:
            with warnings.catch_warnings():
                if self.has_tracers(settings):  # the model is then traced with plain values
                    warnings.filterwarnings("error", "A JAX array is being set as static")
                built = self.build(settings, train, key=key)
        module, state = (
            built if isinstance(built, tuple) else eqx.nn.make_with_state(lambda: built)()
        )
        self.kind = type(module)
        return module if train else eqx.nn.inference_mode(module), state

    def _variables(self, pair: _Pair) -> Variables:
        leaves = named_leaves(pair[0])
        flat = {"layers": _numbered(pair[1])} if jax.tree.leaves(pair[1]) else {}
        variables: Variables = {"params": {}, "state": flat}
        for name, shape in self._arrays.items():
            array = leaves[name] if is_key(shape) else jnp.asarray(leaves[name], shape.dtype)
            if jnp.issubdtype(shape.dtype, jnp.inexact):
                variables["params"][name] = array
            else:
                variables["state"][f"buffers/{name}"] = array
        return {kind: unflatten_dict(arrays, sep="/") for kind, arrays in variables.items()}

    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        variables = self._variables(self._pair(settings, key, train=True))
        if self._built is None:
            return variables
        # Shapes only: the values are `initial_weights`, and so not compiled into the program.
        return jax.tree.map(lambda leaf: leaf if is_key(leaf) else jnp.zeros_like(leaf), variables)

    def initial_weights(self, seed: int) -> Variables | None:
        if self._built is None:
            return None
        variables = self._variables(self._pair({}, jax.random.key(seed), train=True))
        return jax.tree.map(lambda leaf: None if is_key(leaf) else leaf, variables)

    def own_names(self, names: Collection[str]) -> dict[str, str]:
        """The module's leaves by their paths, and those of its `State` as `state/0`, `state/1`."""
        return {
            name: f"state/{int(name.rpartition('/')[2])}"
            if name.startswith("state/layers/")
            else re.sub("^(params|state/buffers)/", "", name)
            for name in names
        }

    def _module(self, settings: Settings, variables: Variables, train: bool) -> Any:
        module = self._shapes[train][0]
        if self.has_tracers(settings):  # its fields must be this trace's. XLA drops the weights
            module = self._pair(settings, jax.random.key(0), train)[0]
        arrays = named_leaves(variables["params"])
        arrays |= named_leaves(variables.get("state", {}).get("buffers"))
        module = jax.tree.map_with_path(lambda path, x: arrays.get(path_name(path), x), module)
        return self._with_frozen_layers(module, ()) if train and self.frozen_layers else module

    def _frozen_parts(self, module: Any) -> list[Any]:
        parts = jax.tree.leaves_with_path(module, lambda x: isinstance(x, eqx.nn.StateIndex))
        return [part for path, part in parts if self.is_frozen([path_name(path)])]

    def _with_frozen_layers(self, node: Any, path: tuple[str, ...]) -> Any:
        """A copy of a part of the module, with the frozen layers in it in evaluation mode."""
        children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)
        if jax.tree_util.all_leaves([node]) or isinstance(node, eqx.nn.StateIndex):
            return node
        node = jax.tree.unflatten(
            structure, [self._with_frozen_layers(x, (*path, path_name(at))) for at, x in children]
        )
        if isinstance(node, eqx.Module) and self.is_frozen(path):
            node = eqx.nn.inference_mode(node)
            if callable(node):
                kind: Any = type(node)
                object.__setattr__(node, "__class__", always_in_evaluation(kind))
        return node

    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> Applied:
        module = self._module(settings, variables, train)
        args, kwargs = call_arguments(module.__call__, inputs, train, others=("key", "state"))
        access = Access(lambda module: module, args, kwargs)
        return *self._batched(module, variables.get("state", {}), access, key, train), 0.0

    def run(
        self, settings: Settings, variables: Variables, use: Use, key: jax.Array, train: bool
    ) -> Applied:
        """`use` gets the module itself or, if it has state, a stand-in that takes batches."""
        module, state = self._module(settings, variables, train), variables.get("state", {})
        if "layers" not in state:
            return use(module, variables["params"]), state, 0.0
        calls = Calls(self.factory.name, state, key, train)

        def perform(access: Access) -> Any:
            if access.args is None:
                return access.find(module)
            result, new = self._batched(module, calls.state, access, calls.next_key(), train)
            calls.record(new, changed_names(*map(named_leaves, (calls.state, new))))
            return result

        result = use(Bound(perform, eqx.Module), variables["params"])
        calls.check()
        return result, calls.state, 0.0

    def _batched(
        self, module: Any, state: Any, access: Access, key: jax.Array, train: bool
    ) -> tuple[Any, Any]:
        """Maps a call over the rows of its arrays, each with a key. Returns the new state too."""
        target: Callable[..., Any] = access.find(module)
        method = _method(target)
        names = left_out(method, access.args or (), access.kwargs)
        is_stateful = "layers" in state and "state" in [p.name for p in parameters(method)]
        structure = jax.tree.structure(self._shapes[train][1])
        rows, fixed = eqx.partition((access.args, access.kwargs), _has_rows)

        def one(row: Any, key: jax.Array) -> tuple[Any, Any]:
            args, kwargs = eqx.combine(row, fixed)
            kwargs = kwargs | mode_flags(names, train) | ({"key": key} if "key" in names else {})
            if not is_stateful:
                return target(*args, **kwargs), {}
            old = jax.tree.unflatten(structure, jax.tree.leaves(state["layers"]))
            held = old.substate(self._frozen_parts(module))
            outputs, new = target(*args, **kwargs, state=old)
            new = new.update(held)
            return outputs, {"layers": _numbered(new)}

        keys = jax.random.split(key, jax.tree.leaves(rows)[0].shape[0])
        outputs, new = jax.vmap(one, out_axes=(0, None), axis_name=self._axis(module))(rows, keys)
        return outputs, state | new

    def _axis(self, module: Any) -> Any:
        """The name under which the model's batch norms look for the batch."""
        layers = jax.tree.leaves(module, is_leaf=lambda node: isinstance(node, eqx.nn.BatchNorm))
        given = [each.axis_name for each in layers if isinstance(each, eqx.nn.BatchNorm)]
        names = {n for each in given for n in (each if isinstance(each, tuple | list) else [each])}
        if len(names) > 1 and "batch" not in names:
            raise InputError(
                f"{self.factory.name} normalises over the axes {sorted(map(str, names))}. Name "
                "the one that runs over examples 'batch'."
            )
        return names.pop() if len(names) == 1 else "batch"


def _method(target: Any) -> Callable[..., Any]:
    """A function with the signature of a module, or of a method, which is a module too."""
    if hasattr(target, "__func__"):
        return functools.partial(target.__func__, target.__self__)
    is_module: bool = isinstance(target, eqx.Module)
    return target.__call__ if is_module else target


def _has_rows(leaf: Any) -> bool:
    return eqx.is_array(leaf) and leaf.ndim > 0


def _numbered(state: eqx.nn.State) -> dict[str, jax.Array]:
    return {f"{index:04}": leaf for index, leaf in enumerate(jax.tree.leaves(state))}
