"""Flax linen modules as pure functions."""

import functools
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import flax.errors
import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from gridtrain.errors import InputError
from gridtrain.task.binder import BoundFunction
from gridtrain.task.models.base import (
    LOSS_COLLECTIONS,
    Applied,
    Model,
    Settings,
    Use,
    Variables,
    call_arguments,
    in_evaluation,
    left_out,
    mode_flags,
    updates_in_evaluation,
)
from gridtrain.task.models.bound import Access, Bound, Calls, changed_names, host_zeros, total
from gridtrain.task.signatures import parameters
from gridtrain.task.trees import named_leaves, path_name

_SPLITTING = ("scan(", "vmap(", "while_loop(")
"""How a scope's path shows the lifted transformations that take `split_rngs`."""


class LinenModel(Model):
    """A `flax.linen` module. It is built anew in each trace, so its fields can be tracers."""

    needs_inputs = True

    def __init__(self, factory: BoundFunction, sizes: Mapping[str, int]) -> None:
        super().__init__(factory, sizes)
        self._streams: set[str] = set()
        """The random streams that need a key of their own. Linen serves any other from `params`."""
        self._sown: set[tuple[str, str]] = set()
        """The collection and the name of each value that the module sows."""

    def _module(self, settings: Settings, train: bool) -> nn.Module:
        module = self.build(settings, train)
        flags = mode_flags(_fields(module, bool | None), train)
        in_call = mode_flags([p.name for p in parameters(_method(module))], train)
        flags = {name: value for name, value in flags.items() if name not in in_call}
        return module.clone(**flags) if flags else module

    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        module = self._module(settings, train=True)
        return self._variables(self._init(module, key, _whole_call(module, inputs, True))[1])

    def init_by(self, settings: Settings, key: jax.Array, use: Use) -> Variables:
        module, accesses = self._module(settings, train=True), []
        params: dict[str, Any] = {}

        def perform(access: Access) -> Any:
            result, made = self._init(module, key, access)  # raises for a name that JAX probes
            accesses.append(access.without_values())
            zeros = flatten_dict(host_zeros(self._variables(made)["params"]))
            params.update(unflatten_dict(flatten_dict(params) | zeros))
            return result

        # Variables made inside the user's `lax.scan` could not leave it, so they are made after.
        jax.eval_shape(lambda: use(Bound(perform, nn.Module), params) is None)
        flat: dict[Any, Any] = {}
        for access in accesses:
            flat |= flatten_dict(self._init(module, key, access.with_zeros())[1])
        return self._variables(unflatten_dict(flat))

    def own_names(self, names: Collection[str]) -> dict[str, str]:
        return {name: name.removeprefix("state/") for name in names}

    def _init(self, module: nn.Module, key: jax.Array, access: Access) -> tuple[Any, Any]:
        method, rngs = _performing(access, True), {"params": key, "dropout": key}
        return self._watched(
            lambda rngs: module.init_with_output(rngs, method=method), rngs, train=True
        )

    def _variables(self, variables: Mapping[str, Any]) -> Variables:
        boxes = jax.tree.leaves_with_path(variables.get("params"), is_leaf=_is_box)
        self.partitions = {path_name(path): box.names for path, box in boxes if _is_box(box)}
        state = jax.tree.map(lambda x: x.value if _is_box(x) else x, {**variables}, is_leaf=_is_box)
        params = state.pop("params", {})
        # What `sow` collects grows with every call, so it cannot be state.
        kept = {
            path: value
            for path, value in flatten_dict(state).items()
            if path[0] not in LOSS_COLLECTIONS
            and not ((path[0], path[-1]) in self._sown and isinstance(value, tuple))
        }
        return {"params": params, "state": unflatten_dict(kept)}

    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> Applied:
        module = self._module(settings, train)
        access = _whole_call(module, inputs, train)
        outputs, state, losses = self._apply(module, variables, access, key, train)
        return outputs, state, total(losses)

    def run(
        self, settings: Settings, variables: Variables, use: Use, key: jax.Array, train: bool
    ) -> Applied:
        module = self._module(settings, train)
        calls = Calls(self.factory.name, variables.get("state", {}), key, train)

        def perform(access: Access) -> Any:
            current = {"params": variables["params"], "state": calls.state}
            if access.args is None:
                return self._apply(module, current, access, key, train)[0]
            result, state, losses = self._apply(module, current, access, calls.next_key(), train)
            calls.record(state, changed_names(*map(named_leaves, (calls.state, state))), losses)
            return result

        result = use(Bound(perform, nn.Module), variables["params"])
        calls.check()
        return result, calls.state, calls.penalty

    def _apply(
        self, module: nn.Module, variables: Variables, access: Access, key: jax.Array, train: bool
    ) -> tuple[Any, Any, Any]:
        """The result, the new state, and the sown losses."""
        state, method = variables.get("state", {}), _performing(access, train)
        given = {"params": variables["params"], **state}
        mutable = [*state, *LOSS_COLLECTIONS] if train else []
        try:
            result, new = self._watched(
                lambda rngs: module.apply(given, rngs=rngs, mutable=mutable, method=method),
                {"dropout": key, "params": jax.random.fold_in(key, 1)},
                train,
            )
        except flax.errors.ModifyScopeVariableError as error:
            if train:
                raise
            raise updates_in_evaluation(self.factory.name, "a variable") from error
        if not train:
            return result, state, []
        updated = flatten_dict(new)
        kept = {
            path: old if self.is_frozen(path[1:]) else updated[path]
            for path, old in flatten_dict(state).items()
        }
        return result, unflatten_dict(kept), [new.get(k) for k in LOSS_COLLECTIONS]

    def _watched(self, call: Callable[[Any], Any], rngs: dict[str, Any], train: bool) -> Any:
        """`call(rngs)`, seeing what each submodule draws and sows. Linen has no list of either."""

        def watch(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            module = context.module
            is_frozen = train and module.scope is not None and self.is_frozen(module.scope.path)
            if is_frozen:
                vars(module).update(mode_flags(_fields(module, bool), train=False))
                args, kwargs = in_evaluation(context.orig_method, args, kwargs, module)
            self._watch(module, train and not is_frozen)
            return method(*args, **kwargs)

        while True:
            known = sorted(self._streams - rngs.keys())
            own = {s: jax.random.fold_in(rngs["params"], zlib.crc32(s.encode())) for s in known}
            with nn.intercept_methods(watch):
                result = call(rngs | own)
            if self._streams <= {*rngs, *own}:
                return result

    def _watch(self, module: Any, train: bool) -> None:
        def make_rng(name: str = "params") -> jax.Array:
            if any(part.startswith(_SPLITTING) for part in module.scope.debug_path):
                self._streams.add(name)  # `params` is seldom split there
            return type(module).make_rng(module, name)

        def has_rng(name: str) -> bool:
            return train or name == "params"  # a model that asks makes its noise optional

        def is_mutable_collection(col: str) -> bool:
            if not train and not module.is_initializing():
                self.asks_what_is_mutable = True
                return False
            return type(module).is_mutable_collection(module, col)

        def sow(col: str, name: str, *args: Any, **kwargs: Any) -> bool:
            stored = type(module).sow(module, col, name, *args, **kwargs)
            self._sown.add((col, name))
            if train and col in LOSS_COLLECTIONS and not stored and not module.is_initializing():
                raise InputError(
                    f"{self.factory.name} sows {name!r} inside a lifted transformation that "
                    f"drops it. Give the nn.scan or nn.vmap variable_axes={{{col!r}: 0}}."
                )
            self.note_sown(col, name)
            return stored

        vars(module).update(
            make_rng=make_rng, has_rng=has_rng, is_mutable_collection=is_mutable_collection, sow=sow
        )
        if module.scope is not None:
            vars(module.scope).update(param=functools.partial(_param, module.scope))


def _param(scope: Any, name: str, init: Any, *args: Any, **kwargs: Any) -> Any:
    """`Scope.param`, without tracing the initializer to check a shape that is there to be read.

    That is a third of the time that it takes to trace a model.
    """
    value = scope.get_variable("params", name)
    if args and isinstance(args[0], tuple) and args[0] == getattr(value, "shape", None):
        scope.reserve(name, "params")
        return value
    return type(scope).param(scope, name, init, *args, **kwargs)


def _method(target: Any) -> Any:
    """What a call of a module or a function runs. A module may have only other methods."""
    return target.__call__ if isinstance(target, nn.Module) and callable(target) else target


def _whole_call(module: nn.Module, inputs: Any, train: bool) -> Access:
    return Access(lambda module: module, *call_arguments(module.__call__, inputs, train))


def _performing(access: Access, train: bool) -> Callable[[nn.Module], Any]:
    """The access as a method of the module. It passes the mode wherever the caller did not."""

    def method(module: nn.Module) -> Any:
        target = access.find(module)
        if access.args is None:
            return target
        names = left_out(_method(target), access.args, access.kwargs)
        # `nn.Dropout` and its like refuse a flag that they have as a field too.
        flags = mode_flags([name for name in names if getattr(target, name, None) is None], train)
        return target(*access.args, **access.kwargs, **flags)

    return method


def _is_box(node: Any) -> bool:
    return isinstance(node, nn.Partitioned)


def _fields(module: nn.Module, kind: Any) -> list[str]:
    return [name for name, value in vars(module).items() if isinstance(value, kind)]
