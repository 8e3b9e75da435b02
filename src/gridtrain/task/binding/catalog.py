"""From a name or an import path to the function that it stands for."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gridtrain.errors import InputError, suggest
from gridtrain.grid import rules
from gridtrain.presets.data import DATA
from gridtrain.presets.models import ACTIVATIONS, MODELS
from gridtrain.task import metrics
from gridtrain.task.blame import blaming
from gridtrain.task.import_paths import locate
from gridtrain.task.models.frameworks import is_module
from gridtrain.task.models.weights import read_weights
from gridtrain.task.optimization import optax_names
from gridtrain.task.optimization.optax_names import is_from_optax
from gridtrain.task.scores.named import NAMED
from gridtrain.task.signatures import allows, annotated_types, parameters

_OBJECTIVES = {"cross_entropy": metrics.cross_entropy, "mse": metrics.mse, "mae": metrics.mae}
_WEIGHT_FILES = (".npz", ".msgpack", ".safetensors")


BUILT_IN: dict[str, Mapping[str, Callable[..., Any]]] = {
    "model": MODELS,
    "data": DATA,
    "optimizer": optax_names.OPTIMIZERS,
    "loss": _OBJECTIVES,
    "metrics": _OBJECTIVES | NAMED,
    "weights": {},
}


def resolve(part: str, value: Any) -> Callable[..., Any]:
    """The function for a part, given as a function, a name, an import path or a finished object."""
    kind = part.partition(".")[0]
    is_file = isinstance(value, str) and (value.endswith(_WEIGHT_FILES) or os.path.isfile(value))
    if kind == "weights" and (is_file or isinstance(value, os.PathLike)):
        value = read_weights(value)
    elif isinstance(value, str):
        if value in BUILT_IN[kind]:
            return BUILT_IN[kind][value]
        if kind == "optimizer":
            optax_names.check_name(value)
        if "." not in value or value.startswith("contrib."):
            names = [name for name in BUILT_IN[kind] if ("." in name) == ("." in value)]
            raise InputError(f"{part}={value}: unknown {kind}. {suggest(value, names)}")
        with blaming(f"importing {value}"):
            value = locate(value, part)
    if callable(value) and not is_module(value):
        return value
    if kind in ("loss", "metrics") or isinstance(value, int | float | None):
        raise InputError(f"{part}={value}: this must be a function, a name or an import path.")
    return lambda: value


def is_built_in(function: Callable[..., Any]) -> bool:
    """Whether it is one of Optax's optimizers, or a model, data set or score of gridtrain's."""
    known = (each for functions in BUILT_IN.values() for each in functions.values())
    return any(each is function for each in known)


def takes_list(part: str, factory_name: str, argument: str) -> bool:
    """Whether a list is one value of this argument, rather than an axis."""
    function = resolve(part, factory_name)
    for parameter in parameters(function):
        if parameter.name == argument:
            found = annotated_types(function, parameter) | {type(parameter.default)}
            if allows(found - {str, bytes}, Sequence):
                return True
            if allows(found, int, float, str):
                return False
    return "." in factory_name and not is_from_optax(function)


def _widths(key: str, value: Any) -> tuple[int, ...]:
    widths = value if isinstance(value, list | tuple) else [value]
    return tuple(rules.whole(1)(key, width) for width in widths)


def _optional(rule: rules.Rule) -> rules.Rule:
    return lambda key, value: None if value in (None, "none") else rule(key, value)


_MODEL_RULES: dict[str, rules.Rule] = {
    "hidden": _widths,
    "channels": _widths,
    "activation": rules.one_of(*ACTIVATIONS),
    "bias": rules.flag,
    "init_std": _optional(rules.number(least=0)),
    "dropout": rules.fraction,
    "norm": _optional(rules.one_of("batch", "layer")),
    **dict.fromkeys(("kernel", "width", "depth", "heads", "outputs"), rules.whole(1)),
}


def rule_for(function: Callable[..., Any], argument: str) -> rules.Rule | None:
    """The rule for an argument of a built-in, where a wrong value would otherwise train."""
    if function in MODELS.values():
        return _MODEL_RULES.get(argument)
    if function is metrics.cross_entropy:
        return rules.fraction
    if not is_from_optax(function):
        return None
    default = next((p.default for p in parameters(function) if p.name == argument), None)
    if isinstance(default, bool):
        return rules.flag
    if "schedule_free" in getattr(function, "func", function).__name__:
        if argument == "b1":  # Optax divides by it
            return lambda key, value: rules.fraction(key, rules.number(positive=True)(key, value))
        if argument == "warmup_steps":  # after a warmup of 0 steps, Optax's rate stays at 0
            return _optional(rules.whole(1))
    if argument in ("b1", "b2", "b3", "momentum"):
        return _optional(rules.fraction) if default is None else rules.fraction
    if isinstance(default, float):
        return _optional(rules.number(least=0 if argument.startswith("eps") else None))
    return None
