"""Makes a copy of a config report which of its paths are read.

A `DictConfig` and a `ConfigDict` keep their type. A dict or a dataclass becomes a subclass.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from gridtrain.task.config import containers
from gridtrain.task.config.containers import Path

KEYS = "*"
"""Ends the path of a section of which only the keys were read."""
Note = Callable[[Path], None]


def watched(node: Any, note: Note, path: Path = ()) -> Any:
    """The config, which is changed in place as far as its type allows."""
    if not _is_watchable(node):
        if not path:
            note(path)
        return node
    if isinstance(node, dict):
        return _Dict(node, note, path)
    if containers.has_attributes(node):
        return _with_watched_attributes(node, note, path)
    name = "_content" if containers.is_omegaconf(node) else "_fields"
    vars(node)[name] = _Dict(vars(node)[name], note, path)
    return node


def _is_watchable(node: Any) -> bool:
    if containers.is_omegaconf(node):
        return isinstance(vars(node)["_content"], dict)
    is_open = containers.is_config_dict(node) and not hasattr(type(node), "as_configdict")
    return is_open or type(node) in (dict, _Dict) or containers.has_attributes(node)


class _Dict(dict[Any, Any]):
    def __init__(self, content: dict[Any, Any], note: Note, path: Path) -> None:
        super().__init__()
        self._note, self._path, self._report_themselves = note, path, set()
        for key, value in content.items():
            own = (*path, str(key))
            is_node = type(value).__module__ == "omegaconf.nodes"
            if is_node:
                _watch_value_node(value, functools.partial(note, own))
            if _is_watchable(value) or is_node:
                self._report_themselves.add(key)
            super().__setitem__(key, watched(value, note, own))

    def _read(self, key: Any) -> None:
        own = (*self._path, str(key))
        self._note((*own, KEYS) if key in self._report_themselves else own)


def _report_in(method: str, scope: str) -> None:
    def reporting(self: _Dict, *arguments: Any, **keywords: Any) -> Any:
        if scope != "key":
            self._note((*self._path, KEYS))
        for key in {"key": arguments[:1], "keys": (), "all": [*dict.keys(self)]}[scope]:
            self._read(key)
        if method == "__reduce_ex__":  # a copy or a pickle is a plain dict
            return dict, (dict(dict.items(self)),)
        return getattr(dict, method)(self, *arguments, **keywords)

    setattr(_Dict, method, reporting)


for _scope, _methods in {
    "key": "__getitem__ __contains__ get pop setdefault",
    "keys": "__iter__ __reversed__ __len__ keys",
    "all": "items values copy popitem __eq__ __ne__ __or__ __ror__ __repr__ __reduce_ex__",
}.items():
    for _method in _methods.split():
        _report_in(_method, _scope)


jax.tree_util.register_pytree_with_keys(  # as the dict that it stands for
    _Dict,
    lambda node: (
        [(jax.tree_util.DictKey(key), node[key]) for key in sorted(node)],
        (*sorted(node),),
    ),
    lambda keys, values: cast(_Dict, dict(zip(keys, values, strict=True))),
)


def _watch_value_node(node: Any, report: Callable[[], None]) -> None:
    """One of OmegaConf's leaves reports by itself, as `instantiate` may copy a whole config."""
    kind: Any = type(node)
    node.__class__, node._report = _watching_class(kind), report


@functools.cache
def _watching_class(kind: Any) -> Any:
    class Watched(kind):
        @property
        def _val(self) -> Any:
            self._report()
            return vars(self)["_val"]

        @_val.setter
        def _val(self, value: Any) -> None:
            self.__dict__["_val"] = value

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            node = super().__deepcopy__(memo)
            _watch_value_node(node, self._report)
            return node

        def __reduce_ex__(self, protocol: Any) -> Any:
            self._report()
            return copy.copy, (super().__deepcopy__({}),)

    return Watched


def _with_watched_attributes(node: Any, note: Note, path: Path) -> Any:
    plain, keys = containers.filled(node, {}), containers.names(node) or []
    keys = [*dict.fromkeys([*keys, *getattr(node, "__dict__", ())])]
    fields = _Dict({key: getattr(node, key) for key in keys}, note, path)

    class Watched(type(node)):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            if name == "__dict__":
                fields.items()
            elif name in keys:
                fields.get(name)
            return super().__getattribute__(name)

        def __reduce_ex__(self, protocol: Any) -> Any:
            note(path)
            return copy.copy, (plain,)

    Watched.__name__, Watched.__qualname__ = type(node).__name__, type(node).__qualname__
    # `dataclasses.replace` would otherwise make more of these.
    Watched.__new__ = lambda _, *given, **named: type(plain)(*given, **named)  # type: ignore[method-assign]
    if type(node).__module__ == "types":  # a built-in class's instance cannot change its class
        node = plain.__new__(Watched)
    else:
        object.__setattr__(node, "__class__", Watched)
    for key, value in dict.items(fields):
        object.__setattr__(node, key, value)
    return node
