"""Keras 3 models as pure functions, through its stateless calls."""

import contextlib
import functools
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from gridtrain.errors import InputError
from gridtrain.task.binder import BoundFunction
from gridtrain.task.models.base import (
    Applied,
    Model,
    Settings,
    Use,
    Variables,
    in_evaluation,
    left_out,
    mode_flags,
)
from gridtrain.task.models.bound import Access, Bound, Calls, changed_names, total
from gridtrain.task.trees import named_leaves

_POLICIES = {"bfloat16": "mixed_bfloat16", "float16": "mixed_float16", "float64": "float64"}
"""Keras's policy for each `precision`. A layer casts its inputs to the type that this names."""
_UNNAMED = re.compile(r"variable(_\d+)?")
_SEED_STATE = "seed_generator_state"


class KerasModel(Model):
    """Keras makes its weights eagerly, so each seed's are made on the host and passed in."""

    takes_tracers = False

    def __init__(
        self, factory: BoundFunction, sizes: Mapping[str, int], settings: Settings, example: Any
    ) -> None:
        if keras.backend.backend() != "jax":
            raise InputError(
                f"Keras is on its {keras.backend.backend()} backend, and gridtrain needs jax. "
                "Set KERAS_BACKEND=jax before Keras is imported."
            )
        super().__init__(factory, sizes)
        self._settings, self._example = settings, example
        self._accesses: list[Access] = []
        """The calls that give weights to the layers that the factory leaves without."""
        self._model = self._build(0)
        self._note_what_is_ignored()

    def _build(self, seed: int) -> keras.Model:
        generators, policy = (random.getstate(), np.random.get_state()), keras.config.dtype_policy()
        try:
            keras.utils.set_random_seed(seed)
            keras.config.set_dtype_policy(
                _POLICIES.get(self._settings.get("precision", ""), policy)
            )
            model = self.build(self._settings)
            if not model.built and self._example is not None:
                model(self._example)
            for access in self._accesses:
                _perform(model, access.with_zeros(), train=False)
            return model
        finally:
            random.setstate(generators[0])
            np.random.set_state(generators[1])
            keras.config.set_dtype_policy(policy)

    def _note_what_is_ignored(self) -> None:
        name, precision = self.factory.name, self._settings.get("precision", "float32")
        types = {layer.compute_dtype for layer in _layers(self._model)}
        if precision in _POLICIES and precision not in types:
            self.notes.add(
                f"note: precision={precision} does not reach the layers of {name}, whose dtype "
                "policy is fixed. Pass a function that builds them, with no dtype."
            )
        if "float16" in types and precision != "float16":
            self.notes.add(
                f"note: {name} computes in float16, and its loss is not scaled. Set "
                "precision=float16 to scale it."
            )
        for method in ("train_step", "compute_loss"):
            own = getattr(type(self._model), method, None)
            if own and not own.__module__.startswith("keras."):
                self.trains_itself = method
                self.notes.add(f"note: the task's loss takes the place of the {method} of {name}.")

    def initial_weights(self, seed: int) -> Variables:
        return jax.tree.map(np.asarray, _values(self._build(seed)))

    def aliases(self) -> dict[str, set[str]]:
        """Each weight's path in Keras, from any of the layers that hold it."""
        found = {}
        for name, path in self.own_names(()).items():
            parts = path.split("/")
            ends = {"/".join(parts[at:]) for at in range(len(parts) - 1)}
            found[name.removeprefix("params/")] = ends
        return found

    def own_names(self, names: Collection[str]) -> dict[str, str]:
        """The paths of `model.weights`, in that order."""
        # Keras numbers its layers for each thread, so a new one gives the names of a first build.
        with ThreadPoolExecutor(1) as thread:
            model = thread.submit(self._build, 0).result()
        variables = {id(v): name for name, v in named_leaves(_variables(model)).items()}
        paths = [weight.path for weight in model.weights]
        return {
            variables[id(weight)]: path if paths.count(path) == 1 else f"{path}/{at}"
            for at, (weight, path) in enumerate(zip(model.weights, paths, strict=True))
        }

    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        zeros = jax.tree.map(lambda v: jnp.zeros(v.shape, v.dtype), _values(self._model))
        # `initial_weights` replace these. Constraining them puts the constraints in the trace,
        # by which a stored run knows whether the model has changed.
        return zeros | {"params": self.constrain(zeros["params"])}

    def init_by(self, settings: Settings, key: jax.Array, use: Use) -> Variables:
        params = _values(self._model)["params"]

        def perform(access: Access) -> Any:
            if access.args is not None and not all(each.built for each in _layers(self._model)):
                self._accesses.append(access.without_values())
                with jax.ensure_compile_time_eval():
                    self._model = self._build(0)
                params.clear()
                params.update(_values(self._model)["params"])
            return self._call(_values(self._model), access, train=True)[0]

        if not self._accesses:
            jax.eval_shape(lambda: use(Bound(perform, keras.Layer), params) is None)
        return self.init(settings, key, None)

    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> Applied:
        params, state = (_in_order(variables.get(name, {})) for name in ("params", "state"))
        with _without_cudnn(self._model), self._holding_frozen_layers():
            outputs, new, penalties = self._model.stateless_call(
                params, state, inputs, training=train, return_losses=True
            )
        names = sorted(variables.get("state", {}))
        return _widened(outputs), dict(zip(names, new, strict=True)), sum(map(jnp.sum, penalties))

    def run(
        self, settings: Settings, variables: Variables, use: Use, key: jax.Array, train: bool
    ) -> Applied:
        calls = Calls(self.factory.name, variables.get("state", {}), key, train)

        def perform(access: Access) -> Any:
            old = calls.state
            if access.args is None:
                return self._call(variables | {"state": old}, access, train)[0]
            if calls.are_nested or not train:  # its own streams would stand still, or differ
                old = _with_seeds_from(calls.next_key(), old)
            result, new, losses = self._call(variables | {"state": old}, access, train)
            changed = [name for name in changed_names(old, new) if not name.endswith(_SEED_STATE)]
            calls.record(new, changed, losses)
            return _widened(result)

        result = use(Bound(perform, keras.Layer), variables["params"])
        calls.check()
        regularizers = self._call(variables, Access(lambda model: model.losses), train)[0]
        return result, calls.state, calls.penalty + total(regularizers)

    def _call(self, values: Variables, access: Access, train: bool) -> tuple[Any, Any, list[Any]]:
        """The result, the new state, and what the layers gave to `add_loss`."""
        own = _variables(self._model)
        pairs = [(v, values[kind][name]) for kind in own for name, v in own[kind].items()]
        with (
            keras.StatelessScope(pairs, collect_losses=True) as scope,
            _without_cudnn(self._model),
            self._holding_frozen_layers(),
        ):
            result = _perform(self._model, access, train)
        return (
            result,
            {k: scope.get_current_value(v) for k, v in own["state"].items()},
            scope.losses,
        )

    def freeze(self, names: Mapping[str, bool]) -> None:
        """Keras's weights are numbered, so a layer's path is its place among all the layers."""
        frozen = {id(v) for name, v in _variables(self._model)["params"].items() if names[name]}
        layers = _layers(self._model)
        held = {
            id(inner)
            for layer in layers
            if layer.trainable_variables and frozen >= {*map(id, layer.trainable_variables)}
            for inner in _layers(layer)
        }
        self.frozen_layers = {str(at) for at, layer in enumerate(layers) if id(layer) in held}

    @contextlib.contextmanager
    def _holding_frozen_layers(self) -> Iterator[None]:
        """Has them called with `training=False`, under which Keras's layers change no state."""

        def in_evaluation_mode(call: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(call)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                args, kwargs = in_evaluation(call, args, kwargs, None)
                return call(*args, **kwargs)

            return wrapper

        held = [each for at, each in enumerate(_layers(self._model)) if self.is_frozen([at])]
        try:
            for layer in held:
                vars(layer)["call"] = in_evaluation_mode(layer.call)
            yield
        finally:
            for layer in held:
                del vars(layer)["call"]

    def constrain(self, params: Any) -> Any:
        own = _variables(self._model)["params"]
        return {
            name: own[name].constraint(value)
            if own[name].constraint and value is not None
            else value
            for name, value in params.items()
        }


class _InMode(keras.Layer):
    """Runs a function. Keras passes `training` from a layer to every layer called inside it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(dtype="float32", name="gridtrain")
        self.function, self.built = function, True

    def call(self, unused: Any, training: bool | None = None) -> Any:
        return self.function()


def _perform(model: keras.Model, access: Access, train: bool) -> Any:
    target, args, kwargs = access.find(model), access.args, access.kwargs
    if args is None:
        return target.value if isinstance(target, keras.Variable) else target
    flags = mode_flags(left_out(target, args, kwargs), train)
    return _InMode(lambda: target(*args, **kwargs, **flags))(
        np.zeros(1, np.float32), training=train
    )


def _layers(model: keras.Model) -> list[keras.Layer]:
    return list(model._flatten_layers())  # only a Model lists its layers in public


@contextlib.contextmanager
def _without_cudnn(model: keras.Model) -> Iterator[None]:
    """Keeps recurrent and attention layers from cuDNN's kernels, which `vmap` cannot map."""
    # Keras turns the public `flash_attention=False` into None, which means to use it.
    switches = ("use_cudnn", "_flash_attention")
    chosen = [(x, n, getattr(x, n)) for x in _layers(model) for n in switches if hasattr(x, n)]
    try:
        for layer, name, _ in chosen:
            setattr(layer, name, False)
        yield
    finally:
        for layer, name, choice in chosen:
            setattr(layer, name, choice)


def _widened(outputs: Any) -> Any:
    """Half-precision outputs as float32, in which Keras too would take the loss."""

    def widen(leaf: Any) -> Any:
        is_half = isinstance(leaf, jax.Array) and leaf.dtype in (jnp.bfloat16, jnp.float16)
        return leaf.astype(jnp.float32) if is_half else leaf

    return jax.tree.map(widen, outputs)


def _with_seeds_from(key: jax.Array, state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: jax.random.bits(jax.random.fold_in(key, index), value.shape, value.dtype)
        if name.endswith(_SEED_STATE)
        else value
        for index, (name, value) in enumerate(sorted(state.items()))
    }


def _variables(model: keras.Model) -> dict[str, dict[str, keras.Variable]]:
    # By position: Keras numbers its layers and unnamed weights anew each time a model is built.
    def name(index: int, variable: keras.Variable) -> str:
        return f"{index:04}_" + ("variable" if _UNNAMED.fullmatch(variable.name) else variable.name)

    kinds = {"params": model.trainable_variables, "state": model.non_trainable_variables}
    return {
        kind: {name(index, variable): variable for index, variable in enumerate(variables)}
        for kind, variables in kinds.items()
    }


def _values(model: keras.Model) -> Variables:
    return {
        kind: {name: variable.value for name, variable in variables.items()}
        for kind, variables in _variables(model).items()
    }


def _in_order(variables: Mapping[str, Any]) -> list[Any]:
    return [variables[name] for name in sorted(variables)]
