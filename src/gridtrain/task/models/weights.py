"""Weights to start from, and the parameters that do not train."""

import fnmatch
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.serialization
import jax
import numpy as np
import safetensors.numpy

from gridtrain.errors import InputError, suggest
from gridtrain.jax_config import is_key
from gridtrain.task.models.base import Model, Variables
from gridtrain.task.models.frameworks import is_module
from gridtrain.task.trees import named_leaves, path_name

_PREFIXES = ("", "params/", "state/", "state/buffers/")


def read_weights(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Arrays with names like `Dense_0/kernel`, from safetensors, an .npz or Flax's msgpack."""
    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.numpy.load_file(path)
        if Path(path).suffix == ".npz":
            with np.load(path, allow_pickle=False) as file:
                return dict(file)
        return flax.serialization.msgpack_restore(Path(path).read_bytes())
    except Exception as error:
        raise InputError(
            f"weights={path}: this cannot be read as safetensors, .npz or Flax's msgpack ({error})."
        ) from error


def match(weights: Any, shapes: Variables, model: Model) -> dict[str, np.ndarray]:
    """Given weights by their name in the variables. Any that are not given stay as initialised.

    They can be parameters alone, linen's variables, an NNX module or its state, or an
    Equinox module.
    """
    if is_module(weights) and hasattr(weights, "train"):
        from flax import nnx

        weights = nnx.state(weights)
    elif is_module(weights) and named_leaves(weights).keys() != {""}:  # Equinox's is a pytree
        weights = {n: leaf for n, leaf in named_leaves(weights).items() if hasattr(leaf, "shape")}
    wanted = named_leaves(shapes)
    stored_as = {own: name for name, own in model.own_names(wanted).items()}
    matched = {}
    for name, value in named_leaves(weights).items():
        if hasattr(value, "dtype") and is_key(value):
            continue
        name = name.removesuffix("/value")  # NNX variables and linen's boxes
        spellings = [
            prefix + each for each in (name, name.replace(".", "/")) for prefix in _PREFIXES
        ]
        known = [each for each in (*spellings, stored_as.get(name, "")) if each in wanted]
        if not known:
            choices = [n.removeprefix("params/") for n in wanted]
            raise InputError(
                f"weights has {name!r}, and the model does not. {suggest(name, choices)}"
            )
        shape = wanted[known[0]]
        if np.shape(value) != shape.shape:
            raise InputError(
                f"weights has {name!r} of shape {np.shape(value)}, and the model's is "
                f"{shape.shape}. Leave it out of the weights to start it afresh."
            )
        matched[known[0]] = np.asarray(value, shape.dtype)
        if np.isnan(matched[known[0]]).any():
            raise InputError(f"weights has NaN in {name!r}. Start from weights that are finite.")
    return matched


def overlay(variables: Variables, given: Mapping[str, Any]) -> Variables:
    """The variables, with given values in place of the fresh ones."""
    return jax.tree.map_with_path(lambda path, leaf: given.get(path_name(path), leaf), variables)


def freeze(model: Model, params: Any, patterns: Sequence[str]) -> Any:
    """Freezes each parameter that a pattern names or lies above, under any of its names.

    A pattern that starts with a minus is an exception. With only those, all the rest is frozen.

    Returns:
        A pytree of flags like the parameters, or None without patterns.
    """
    if not patterns:
        return None
    aliases = model.aliases()
    every = [_names_of(n, model.tied) | aliases.get(n, set()) for n in named_leaves(params)]
    names = [name for own in every for name in own]

    def covers(pattern: str, name: str) -> bool:
        pattern = pattern.removeprefix("-")
        return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")

    for pattern in patterns:
        if not any(covers(pattern, name) for name in names):
            choices = {*names, *(name.partition("/")[0] for name in names)}
            raise InputError(f"freeze={pattern}: no parameter matches. {suggest(pattern, choices)}")
    exceptions = [pattern for pattern in patterns if pattern.startswith("-")]
    chosen = [pattern for pattern in patterns if pattern not in exceptions] or ["*"]
    flags = [
        any(covers(pattern, name) for pattern in chosen for name in own)
        and not any(covers(pattern, name) for pattern in exceptions for name in own)
        for own in every
    ]
    if not any(flags):
        raise InputError(f"freeze={list(patterns)}: the exceptions leave nothing frozen.")
    if all(flags):
        raise InputError(f"freeze={list(patterns)}: this leaves nothing to train. Freeze less.")
    model.freeze({name: flag for own, flag in zip(every, flags, strict=True) for name in own})
    return jax.tree.unflatten(jax.tree.structure(params), flags)


def _names_of(name: str, tied: Sequence[Sequence[str]]) -> set[str]:
    """Every path to a parameter. `tied` has the paths of each part that is held more than once."""
    names = {name}
    for first, *others in [*tied, *tied]:  # twice, as a tied weight can lie in a tied layer
        rests = [each.removeprefix(first) for each in names if f"{each}/".startswith(f"{first}/")]
        names |= {other + rest for other in others for rest in rests}
    return names


def trained_part(frozen: Any, params: Any) -> Any:
    """The parameters without the frozen ones, which so get no gradient, moment or average."""
    if frozen is None:
        return params
    return jax.tree.map(lambda is_frozen, leaf: None if is_frozen else leaf, frozen, params)


def with_frozen(frozen: Any, trained: Any, params: Any) -> Any:
    """The inverse of `trained_part`. The frozen parameters come from `params`."""
    if frozen is None:
        return trained
    return jax.tree.map(
        lambda is_frozen, new, old: old if is_frozen else new, frozen, trained, params
    )
