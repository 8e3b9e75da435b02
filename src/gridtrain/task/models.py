"""Linen, NNX and Keras models behind one pair of pure functions."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import flax.linen as nn
import jax

from gridtrain.errors import InputError
from gridtrain.task.binding import Factory, parameters
from gridtrain.task.learner import path_name

_TRUE_IN_TRAINING = ("train", "training", "is_training", "is_train")
_FALSE_IN_TRAINING = ("deterministic", "use_running_average", "inference", "eval")
OUTPUT_ARGUMENTS = ("outputs", "num_outputs", "num_classes", "n_classes", "out_features")
INPUT_ARGUMENTS = ("inputs", "num_inputs", "in_features")
SUPPLIED = (
    "rngs",
    "vocabulary",
    *_TRUE_IN_TRAINING,
    *_FALSE_IN_TRAINING,
    *OUTPUT_ARGUMENTS,
    *INPUT_ARGUMENTS,
)

Settings = Mapping[str, Any]
Variables = dict[str, Any]
"""`params`, and `state` for all that changes without a gradient, such as batch statistics."""


class Model(ABC):
    """A model as pure functions. `settings` may hold tracers."""

    takes_tracers = True

    def __init__(self, factory: Factory, sizes: Mapping[str, int]) -> None:
        self.factory, self._sizes = factory, sizes
        self.partitions: dict[str, tuple[Any, ...]] = {}
        """Partitioning annotations by parameter path, known once `init` has been traced."""
        self.kind: type | None = None
        """The class of the module, likewise."""

    def build(self, settings: Settings, train: bool = True, **supplied: Any) -> Any:
        """Calls the factory. The data's sizes go to arguments that have no other value."""
        sizes = dict.fromkeys(OUTPUT_ARGUMENTS, self._sizes["outputs"])
        sizes |= dict.fromkeys(INPUT_ARGUMENTS, self._sizes["inputs"])
        flags = mode_flags(self.factory.parameters, train)
        offered = {**self._sizes} | sizes | flags
        needed = {name: value for name, value in offered.items() if self.factory.requires(name)}
        if not inspect.isclass(getattr(self.factory.function, "func", self.factory.function)):
            needed |= flags  # a class's optional flag may be meant for `__call__` instead
        module = self.factory(settings, **needed, **supplied)
        self.kind = type(module)
        return module

    @abstractmethod
    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        """Fresh variables."""

    @abstractmethod
    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> tuple[Any, Any, Any]:
        """The outputs, the new `state`, and any penalty that the model adds to the loss."""

    def given(self, seed: int) -> Variables | None:
        """First values that can only be made on the host."""
        return None


def mode_flags(names: Collection[str], train: bool) -> dict[str, bool]:
    """Values for those of `names` that tell training from evaluation."""
    flags = dict.fromkeys(_TRUE_IN_TRAINING, train) | dict.fromkeys(_FALSE_IN_TRAINING, not train)
    return {name: value for name, value in flags.items() if name in names}


def call_arguments(
    method: Callable[..., Any], inputs: Any, train: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spreads a tuple or dict of inputs over `__call__` if it has an argument for each."""
    every = parameters(method)
    flags = mode_flags([p.name for p in every], train)
    slots = [p for p in every if p.name not in (*flags, "self", "rngs")]
    if isinstance(inputs, Mapping) and inputs.keys() <= {p.name for p in slots}:
        return (), {**inputs, **flags}
    slots = [p for p in slots if p.kind <= p.POSITIONAL_OR_KEYWORD]
    slots = [p for p in slots if p.default is p.empty or p.default is None]
    if isinstance(inputs, tuple | list) and 1 < len(inputs) <= len(slots):
        if every[: len(inputs)] == slots[: len(inputs)]:
            return tuple(inputs), flags
        return (), {p.name: each for p, each in zip(slots, inputs, strict=False)} | flags
    return (inputs,), flags


class LinenModel(Model):
    """A `flax.linen` module. It is built anew in each trace, so its fields can be tracers."""

    def _module(self, settings: Settings, train: bool) -> nn.Module:
        module = self.build(settings, train)
        fields = [name for name in vars(module) if isinstance(getattr(module, name), bool | None)]
        flags = mode_flags(fields, train)
        in_call = mode_flags([p.name for p in parameters(module.__call__)], train)
        flags = {name: value for name, value in flags.items() if name not in in_call}
        return module.clone(**flags) if flags else module

    def init(self, settings: Settings, key: jax.Array, inputs: Any) -> Variables:
        module = self._module(settings, train=True)
        args, kwargs = call_arguments(module.__call__, inputs, train=True)
        variables = dict(module.init({"params": key, "dropout": key}, *args, **kwargs))
        boxes = jax.tree.leaves_with_path(variables.get("params"), is_leaf=_is_box)
        self.partitions = {path_name(path): box.names for path, box in boxes if _is_box(box)}
        variables = jax.tree.map(lambda x: x.value if _is_box(x) else x, variables, is_leaf=_is_box)
        params = variables.pop("params", {})
        # What `sow` collects grows with every call, so it cannot be state.
        return {"params": params, "state": {k: v for k, v in variables.items() if not _is_sown(v)}}

    def apply(
        self, settings: Settings, variables: Variables, inputs: Any, key: jax.Array, train: bool
    ) -> tuple[Any, Any, Any]:
        module = self._module(settings, train)
        args, kwargs = call_arguments(module.__call__, inputs, train)
        state = variables.get("state", {})
        # Linen falls back to the `params` stream for any other stream that a module asks for.
        rngs = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        outputs, state = module.apply(
            {"params": variables["params"], **state}, *args, rngs=rngs, mutable=[*state], **kwargs
        )
        return outputs, dict(state), 0.0


def _is_box(node: Any) -> bool:
    return isinstance(node, nn.Partitioned)


def _is_sown(collection: Any) -> bool:
    leaves = jax.tree.leaves(collection, is_leaf=lambda node: isinstance(node, tuple))
    return all(isinstance(leaf, tuple) for leaf in leaves)


def is_module(value: Any) -> bool:
    """Whether it is a built model, rather than a function that returns one."""
    return _framework(value) is not None


def _framework(value: Any) -> str | None:
    # NNX and Keras are slow to import, and a model of theirs has already done so.
    for name, base in (("flax.linen", "Module"), ("flax.nnx", "Module"), ("keras", "Layer")):
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], base)):
            return name
    return None


def adapt(factory: Factory, settings: Settings, sizes: Mapping[str, int], example: Any) -> Model:
    """The adapter for whatever kind of model the factory returns."""
    linen = LinenModel(factory, sizes)
    module = None if "rngs" in factory.parameters else linen.build(settings)
    framework = "flax.nnx" if "rngs" in factory.parameters else _framework(module)
    if framework == "flax.linen":
        return linen
    if framework == "flax.nnx":
        from gridtrain.task.nnx_model import NnxModel

        return NnxModel(factory, sizes, module)
    if framework == "keras":
        from gridtrain.task.keras_model import KerasModel

        return KerasModel(factory, sizes, settings, example)
    raise InputError(
        f"{factory.name} returned a {type(module).__name__}. It must return a Flax linen module, "
        "an NNX module or a Keras model. For anything else, write a gt.Program."
    )
