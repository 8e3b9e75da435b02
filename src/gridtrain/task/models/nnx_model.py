"""Flax NNX modules as pure functions."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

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
    is_loss_collection,
    left_out,
    mode_flags,
)
from gridtrain.task.models.bound import Calls, total
from gridtrain.task.models.nnx_intercept import intercepting, keep_sown
from gridtrain.task.signatures import parameters

_FLAG_ATTRIBUTES = ("training", "is_training", "is_train", "inference")

_Path = tuple[Any, ...]


class NnxModel(Model):
    """The module's own random streams are part of its state, as in a plain NNX loop."""

    def __init__(
        self, factory: BoundFunction, sizes: Mapping[str, int], built: nnx.Module | None
    ) -> None:
        """`built` is the module of a factory without `rngs`. Every seed starts from its weights."""
        super().__init__(factory, sizes)
        self._built, self.takes_tracers = built, built is None
        self._graph: Any = None

    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        if self._built is None:
            # The engine shards the state, so annotations must not ask for a mesh of their own.
            with nnx.use_eager_sharding(False):
                return self._split(self.build(settings, rngs=nnx.Rngs(key)))
        # Shapes only: the values are `initial_weights`, and so not compiled into the program.
        self.kind = type(self._built)
        return _from_key(self._split(self._built), key)

    def initial_weights(self, seed: int) -> Variables | None:
        if self._built is None:
            return None
        return jax.tree.map(lambda leaf: None if is_key(leaf) else leaf, self._split(self._built))

    def _split(self, module: nnx.Module) -> Variables:
        parts: Any = nnx.split(module, nnx.Param, ...)
        self._graph, params, state = parts
        self.tied = [
            ["/".join(map(str, p)) for p in paths] for paths in nnx.find_duplicates(module)
        ]
        for path, variable in nnx.to_flat_state(params):
            metadata = variable.get_metadata()
            names = metadata.get("out_sharding") or metadata.get("sharding_names")
            if names:
                self.partitions["/".join(map(str, path))] = tuple(names)
        return {"params": nnx.to_pure_dict(params), "state": nnx.to_pure_dict(state)}

    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> Applied:
        module = self._module(settings, variables, train)
        before = _arrays(module)
        args, kwargs = call_arguments(module.__call__, inputs, train)
        if any(parameter.name == "rngs" for parameter in parameters(module.__call__)):
            kwargs["rngs"] = nnx.Rngs(key)
        outputs = module(*args, **kwargs)
        state, losses = self._left_behind(module, before)
        return outputs, state, total(losses)

    def run(
        self, settings: Settings, variables: Variables, use: Use, key: jax.Array, train: bool
    ) -> Applied:
        """`use` gets a true module, as `nnx.vmap`, `nnx.jit` and `nnx.state` need one."""
        module = self._module(settings, variables, train)
        calls, before = Calls(self.factory.name, None, key, train), _arrays(module)
        paths = {id(part): path for path, part in nnx.iter_modules(module)}
        if not train:
            _restart_streams(module, key)

        def perform(part: nnx.Module, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            names, key = left_out(method, (part, *args), kwargs), calls.next_key()
            kwargs |= mode_flags(names, train)
            if "rngs" in names:
                kwargs["rngs"] = nnx.Rngs(key)
            if id(part) not in paths or not calls.are_nested:
                return method(part, *args, **kwargs)
            # NNX lets no module change inside a plain JAX transformation, so a copy does.
            copy = nnx.clone(part)
            _restart_streams(copy, jax.random.fold_in(key, 1))
            prefix = paths[id(part)]
            old = {path: x for path, x in _arrays(copy).items() if (*prefix, *path) in before}
            result = method(copy, *args, **kwargs)
            state, losses = self._left_behind(copy, old, prefix)
            calls.record(state, _changed(copy, old, prefix), losses)
            return result

        with intercepting(module, perform):
            result = use(module, variables["params"])
        state, losses = self._left_behind(module, before)
        calls.record(state, _changed(module, before, ()), losses)
        calls.check()
        return result, calls.state, calls.penalty

    def _module(self, settings: Settings, variables: Variables, train: bool) -> Any:
        with nnx.use_eager_sharding(False):
            graph = self._graph
            if self.has_tracers(settings):
                # The graph holds attributes, and these must be this trace's. XLA drops the weights.
                graph = nnx.graphdef(self.build(settings, rngs=nnx.Rngs(0)))
            module = nnx.merge(graph, variables["params"], variables["state"], copy=True)
        set_mode(module, train)
        for path, layer in list(nnx.iter_modules(module)) if train else ():
            if self.is_frozen(path):
                set_mode(layer, train=False)
                if callable(layer):
                    object.__setattr__(layer, "__class__", always_in_evaluation(type(layer)))
        keep_sown(module)
        return module

    def _left_behind(
        self, module: nnx.Module, before: Mapping[_Path, Any], prefix: _Path = ()
    ) -> tuple[Any, list[Any]]:
        """The module's state, and the losses among the variables that it has gained."""
        state, losses = [], []
        for path, variable in nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.Param))):
            collection = type(variable).__name__
            if path in before:
                if self.is_frozen((*prefix, *path)) and _is_statistic(variable):
                    variable.set_raw_value(before[path])
                state.append((path, variable))
                if is_loss_collection(collection):
                    self.notes.add(
                        f"note: {self.factory.name} keeps {path[-1]!r} as state. To add it to "
                        "the training loss, sow it, and leave it out of __init__."
                    )
                continue
            self.note_sown(collection, str(path[-1]))
            if is_loss_collection(collection):
                losses.append(variable.get_value())
        return nnx.to_pure_dict(nnx.from_flat_state(state)), losses


def set_mode(module: nnx.Module, train: bool) -> None:
    """`module.train()` or `module.eval()`, and the mode flags that those leave alone."""
    module.train() if train else module.eval()
    module.set_attributes(**mode_flags(_FLAG_ATTRIBUTES, train), raise_if_not_found=False)


def _is_statistic(variable: Any) -> bool:
    return isinstance(variable, nnx.Variable) and not isinstance(variable, nnx.RngState)


def _arrays(module: nnx.Module, kind: Any = ...) -> dict[_Path, Any]:
    """What the module's variables hold now, by path."""
    flat = nnx.to_flat_state(nnx.state(module, kind))
    return {path: v.get_raw_value() if isinstance(v, nnx.Variable) else v for path, v in flat}


def _changed(module: nnx.Module, before: Mapping[_Path, Any], prefix: _Path) -> list[str]:
    """The names of the state that has been replaced, apart from random streams."""
    now = _arrays(module, nnx.Not(nnx.Any(nnx.Param, nnx.RngState)))
    paths = [path for path, array in now.items() if before.get(path, array) is not array]
    return ["/".join(map(str, (*prefix, *path))) for path in paths]


def _restart_streams(module: nnx.Module, key: jax.Array) -> None:
    nnx.update(module, _from_key(nnx.state(module, nnx.RngState), key))


def _from_key(tree: Any, key: jax.Array) -> Any:
    """New keys in place of a pytree's keys, and zeros in place of its other arrays."""

    def fresh(index: int, leaf: jax.Array) -> jax.Array:
        if not is_key(leaf):
            return jnp.zeros_like(leaf)
        own = jax.random.fold_in(key, index)
        return jax.random.split(own, leaf.shape) if leaf.shape else own

    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [fresh(*each) for each in enumerate(leaves)])
