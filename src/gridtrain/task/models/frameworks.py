"""Tells which library a model is from, and picks its adapter."""

import sys
from collections.abc import Mapping
from typing import Any

import jax

from gridtrain.errors import InputError
from gridtrain.task.binder import BoundFunction
from gridtrain.task.models.base import Model, Settings
from gridtrain.task.models.linen_model import LinenModel

_BASES = {"flax.linen": "Module", "flax.nnx": "Module", "keras": "Layer", "equinox": "Module"}


def is_module(value: Any) -> bool:
    """Whether it is a built model, rather than a function that returns one."""
    return _framework(value) is not None


def _framework(value: Any) -> str | None:
    # All but linen are slow to import or optional, and a model of theirs has already done so.
    for name, base in _BASES.items():
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], base)):
            return name
    return None


def adapt(
    factory: BoundFunction, settings: Settings, sizes: Mapping[str, int], example: Any
) -> Model:
    """The adapter for whatever kind of model the factory returns.

    `example` is a batch of inputs, or None for a model that `init_by` will initialise.
    """
    if "rngs" in factory.parameters:
        from gridtrain.task.models.nnx_model import NnxModel

        return NnxModel(factory, sizes, None)
    linen, built = LinenModel(factory, sizes), []
    takes_key = "key" in factory.parameters and "key" not in factory.routes
    if takes_key and factory.requires("key"):  # without making its weights
        jax.eval_shape(lambda: built.append(linen.build(settings, key=jax.random.key(0))))
    module = built[0] if built else linen.build(settings)
    # `eqx.nn.make_with_state` gives a pair.
    if _framework(module[0] if isinstance(module, tuple) and module else module) == "equinox":
        from gridtrain.task.models.equinox_model import EquinoxModel

        return EquinoxModel(factory, sizes, settings, None if takes_key else module)
    framework = _framework(module)
    if framework and built:
        raise InputError(
            f"{factory.name} needs the argument 'key', which only an Equinox model is given. "
            "An NNX model takes rngs, and linen and Keras need neither."
        )
    if framework == "flax.linen":
        return linen
    if framework == "flax.nnx":
        from gridtrain.task.models.nnx_model import NnxModel

        return NnxModel(factory, sizes, module)
    if framework == "keras":
        from gridtrain.task.models.keras_model import KerasModel

        return KerasModel(factory, sizes, settings, example)
    raise InputError(
        f"{factory.name} returned a {type(module).__name__}. It must return a Flax linen module, "
        "an NNX module, a Keras model or an Equinox module. For anything else, write a gt.Program."
    )
