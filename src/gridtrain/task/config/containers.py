"""Reads and copies the kinds of config that people have, and keeps the kind.

Those are dicts, OmegaConf's configs, dataclasses, namespaces and ml_collections' `ConfigDict`.
"""

import argparse
import copy
import dataclasses
import sys
import types
from collections.abc import Mapping
from typing import Any

import jax

from gridtrain.errors import InputError

Path = tuple[str, ...]
ABSENT = types.SimpleNamespace()
"""What `lookup` gives for a path that a config lacks."""


def is_omegaconf(node: Any) -> bool:
    """Whether it is a `DictConfig` or a `ListConfig`."""
    return "omegaconf" in sys.modules and sys.modules["omegaconf"].OmegaConf.is_config(node)


def is_config_dict(node: Any) -> bool:
    """Whether it is a `ConfigDict`, frozen or not."""
    module = sys.modules.get("ml_collections")
    return module is not None and isinstance(node, module.ConfigDict)


def has_attributes(node: Any) -> bool:
    """Whether it is a dataclass's instance or a namespace."""
    is_dataclass = dataclasses.is_dataclass(node) and not isinstance(node, type)
    return is_dataclass or isinstance(node, types.SimpleNamespace | argparse.Namespace)


def names(node: Any) -> list[Any] | None:
    """The keys of a section, in their order. None for anything else."""
    if isinstance(node, Mapping):
        return [*node]
    if is_config_dict(node):
        return [key for key, _ in node.items(preserve_field_references=True)]
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        added = [name for name in getattr(node, "__dict__", ()) if not hasattr(type(node), name)]
        return [*dict.fromkeys([*(field.name for field in dataclasses.fields(node)), *added])]
    return [*vars(node)] if has_attributes(node) and node is not ABSENT else None


def is_list(node: Any) -> bool:
    """Whether it is a list, a tuple or a `ListConfig`."""
    return isinstance(node, list | tuple) or (is_omegaconf(node) and names(node) is None)


def _key(node: Any, name: str) -> Any:
    """The key or the index that a part of a path stands for."""
    keys = range(len(node)) if is_list(node) else names(node) or ()
    return next((key for key in keys if str(key) == name), ABSENT)


def _child(node: Any, key: Any) -> Any:
    if is_omegaconf(node):
        from omegaconf.errors import OmegaConfBaseException

        try:
            return node[key]
        except OmegaConfBaseException:  # it is missing, or reads a value that is
            return node._get_node(key)._value()
    return getattr(node, key) if has_attributes(node) else node[key]


def lookup(config: Any, path: Path) -> Any:
    """The value at a path, or `ABSENT`."""
    for name in path:
        key = _key(config, name)
        if key is ABSENT:
            return ABSENT
        config = _child(config, key)
    return config


def as_plain_data(node: Any) -> Any:
    """A config as dicts and lists, with its interpolations resolved where they can be."""
    keys = names(node)
    if keys is not None:
        return {str(key): as_plain_data(_child(node, key)) for key in keys}
    if is_list(node):
        return [as_plain_data(_child(node, at)) for at in range(len(node))]
    return node


def as_written(config: Any) -> Any:
    """A config as dicts and lists, with its interpolations as they are."""
    if not is_omegaconf(config):
        return as_plain_data(config)
    from omegaconf import OmegaConf

    return OmegaConf.to_container(config, enum_to_str=True)


def interpolated(config: Any, text: str) -> Any:
    """What text such as `${train.steps}` stands for in a `DictConfig`."""
    from omegaconf import OmegaConf

    return as_plain_data(OmegaConf.create({"value": text}, parent=config).value)


def filled(config: Any, values: Mapping[Path, Any]) -> Any:
    """A copy with these values, which its receiver may change. Values may be tracers."""
    if is_omegaconf(config):
        config = copy.deepcopy(config)
        for path, value in values.items():
            set_in_omegaconf(config, path, value)
        return config
    if is_config_dict(config):
        return _filled_config_dict(config, values)
    keys = range(len(config)) if type(config) in (list, tuple) else names(config)
    if keys is None:
        return config
    children = {}
    for key in keys:
        own = {path[1:]: value for path, value in values.items() if path[0] == str(key)}
        child = _child(config, key)
        child = _like(child, own.pop(())) if () in own else child
        children[key] = filled(child, own)
    return _rebuilt(config, children, {path[0] for path in values})


def _rebuilt(node: Any, children: dict[Any, Any], changed: set[str]) -> Any:
    if is_list(node):
        return type(node)(children.values())
    if isinstance(node, dict):
        new = copy.copy(node)
        if getattr(node, "__dict__", None) is node:  # its items are its attributes
            new.__dict__ = new
        for key, child in children.items():
            new[key] = child
        return new
    if isinstance(node, Mapping):
        return type(node)(children)  # type: ignore[call-arg]
    if changed and dataclasses.is_dataclass(node):
        return _replaced(node, children, changed)
    node = copy.copy(node)
    for name, child in children.items():
        object.__setattr__(node, name, child)
    return node


def _replaced(node: Any, children: dict[str, Any], changed: set[str]) -> Any:
    """A dataclass's instance, made anew so that what its `__post_init__` derives follows."""
    name, fields = (
        type(node).__name__,
        [each.name for each in dataclasses.fields(node) if each.init],
    )
    try:
        again = dataclasses.replace(node)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{min(changed)} cannot be set, as a {name} cannot be made again from its fields "
            f"({error}). Pass the config as a dict."
        ) from None
    kept = {*changed} - {*fields}
    for key in children.keys() - changed:
        old, new = getattr(node, key), getattr(again, key, ABSENT)
        is_other = isinstance(old, int | float) and old == old and old != new
        if is_other and key in fields:
            raise InputError(
                f"{name}.__post_init__ changes {key} each time that it runs, from {old} to {new}, "
                "and it runs again for each member. Store the result under another name."
            )
        if is_other or new is ABSENT:  # it was set by hand
            kept.add(key)
    node = dataclasses.replace(node, **{key: children[key] for key in fields})
    for key in kept:
        object.__setattr__(node, key, children[key])
    return node


def _like(old: Any, value: Any) -> Any:
    """A grid holds lists as tuples. They are lists again, unless the config has a tuple there."""
    if type(value) is not tuple or isinstance(old, tuple):
        return value
    return [_like(None, item) for item in value]


def set_in_omegaconf(config: Any, path: Path, value: Any) -> None:
    """Sets a value in place as a Hydra override does, also where the config is read-only."""
    from omegaconf import AnyNode, OmegaConf, flag_override

    parent, is_tracer = lookup(config, path[:-1]), isinstance(value, jax.core.Tracer)
    key = _key(parent, path[-1])
    if is_tracer:  # a typed field would refuse it
        node = AnyNode(value, key, parent, flags={"allow_objects": True})
        vars(parent)["_content"][key] = node
        config._set_flag("allow_objects", True)
        return
    with flag_override(parent, ["readonly", "allow_objects"], [False, True]):
        OmegaConf.update(parent, path[-1], _like(None, value), merge=True)


def _filled_config_dict(config: Any, values: Mapping[Path, Any]) -> Any:
    if hasattr(type(config), "as_configdict"):
        return type(config)(_filled_config_dict(config.as_configdict(), values))
    config = copy.deepcopy(config)
    for path, value in values.items():
        depth = max(at for at in range(len(path)) if is_config_dict(lookup(config, path[:at])))
        parent, name, below = lookup(config, path[:depth]), path[depth], path[depth + 1 :]
        old = parent[name]
        value = filled(old, {below: value}) if below else _like(old, value)
        with parent.ignore_type():
            parent[name] = float(value) if type(old) is float and type(value) is int else value
    return config
