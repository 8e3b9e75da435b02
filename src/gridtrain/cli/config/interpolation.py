"""`${...}` for each member, resolved once for each combination of the axes that it reads."""

import re
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.branches import NAMED
from gridtrain.cli.config.composer import hydra_errors
from gridtrain.cli.config.text_values import TextReader
from gridtrain.cli.hydra_internals import register_resolver
from gridtrain.errors import InputError
from gridtrain.grid.axes import to_python
from gridtrain.grid.blocks import Point
from gridtrain.grid.keys import flatten

MAX_LOOKUPS = 10_000

_reading: ContextVar[tuple[Point, set[str]]] = ContextVar("reading")


def _read(key: str) -> Any:
    point, read = _reading.get()
    read.add(key)
    return OmegaConf.create(point[key]) if isinstance(point[key], list | tuple) else point[key]


def is_interpolated(value: Any) -> bool:
    """Whether the value holds a `${...}`, at any depth."""
    return isinstance(value, str | list | tuple | dict) and "${" in str(value)


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as a config holds them. A key with keys below it moves to `name`."""
    parents = {key[:at] for key in flat for at, letter in enumerate(key) if letter == "."}
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        if key in parents and value in (None, {}):
            continue
        is_name = key in parents or (key in NAMED and key not in ("loss", "weights"))
        *path, leaf = f"{key}.name".split(".") if is_name else key.split(".")
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        node[leaf] = value
    return tree


def _check_nesting(written: Mapping[str, Any]) -> None:
    """OmegaConf resolves a key afresh at each mention, so a few nested ones can take hours."""
    counts: dict[str, int] = {}

    def lookups(key: str) -> int:
        if key not in counts:
            counts[key] = 0  # OmegaConf names a cycle itself
            mentioned = re.findall(r"\$\{([\w.]+)\}", str(written.get(key)))
            counts[key] = sum(1 + lookups(other) for other in mentioned)
        return counts[key]

    for key in written:
        if lookups(key) > MAX_LOOKUPS:
            raise InputError(
                f"{key}: its interpolations look up {counts[key]:,} values, and the limit is "
                f"{MAX_LOOKUPS:,}. Nest them less deeply."
            )


class Interpolator:
    """Resolves the interpolations of one variant.

    Each watched key is replaced by a resolver that reads it from the member at hand. That shows
    exactly what a value depends on, through relative paths, nesting and custom resolvers alike.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        watched: Collection[str],
        hydra: DictConfig,
        reader: TextReader,
    ) -> None:
        register_resolver("gridtrain.member", _read, replace=True)
        self._reader = reader
        self._written = {
            key: value
            for key, value in values.items()
            if key not in watched and is_interpolated(value)
        }
        self._copies = {
            key: k for key, text in self._written.items() for k in watched if text == f"${{{k}}}"
        }
        self.reads: dict[str, set[str]] = {key: set() for key in self._written}
        """For each interpolated key, the watched keys that it has read so far."""
        self._known: dict[tuple[str, ...], Point] = {}
        self._hydra = None
        if not self._written:
            return
        _check_nesting(self._written)
        stand_ins = {key: f"${{gridtrain.member:'{key}'}}" for key in watched}
        with hydra_errors():
            self._config = OmegaConf.create(nest({**values, **stand_ins}))
        if "hydra" in str(self._written):  # the node is slow to copy
            self._config.hydra = hydra
            HydraConfig.instance().set_config(self._config)
            self._hydra = HydraConfig.instance().cfg

    def resolve(self, key: str, point: Point) -> Point:
        """The flat settings that `key` stands for in the member `point`."""
        reads = self.reads[key]
        source = self._copies.get(key)
        if source:
            reads.add(source)
            return {key: self._reader.read(key, point[source], interpolated=True)}
        known = self._known.get(self._name(key, point))
        if known is not None:
            return known
        _reading.set((point, reads))
        if self._hydra is not None:
            HydraConfig.instance().cfg = self._hydra
        with hydra_errors(f"{key}={self._written[key]}: "):
            value = OmegaConf.select(self._config, key, throw_on_missing=True)
            if key in NAMED and OmegaConf.is_dict(value):
                value = value.get("name", value)
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        settings = {
            name: to_python(self._reader.read(name, leaf, interpolated=True))
            for name, leaf in flatten({key: value}).items()
        }
        self._known[self._name(key, point)] = settings
        return settings

    def _name(self, key: str, point: Point) -> tuple[str, ...]:
        return (key, *(f"{read}={point[read]!r}" for read in self.reads[key]))
