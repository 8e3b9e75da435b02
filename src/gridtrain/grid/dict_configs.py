"""A `DictConfig` as a grid. Its lists are axes, and its interpolations follow them."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any

from gridtrain.errors import InputError
from gridtrain.grid.axes import to_python
from gridtrain.grid.blocks import Block, Point, same
from gridtrain.grid.config_keys import ARGUMENTS
from gridtrain.grid.keys import flatten


def block_of(settings: Point, source: Any) -> Block:
    """The block for some flat settings, which may have been read from a `DictConfig`."""
    block = Block.of(settings)
    written = dict(_written(source))
    texts = [key for key, value in written.items() if isinstance(value, str) and "${" in value]
    axes = [key for key in block.swept if key in written]
    if not texts or not axes:
        return block
    root, path = copy.deepcopy(source._get_root()), source._get_full_key(None)
    config = _at(root, path)

    def resolved(point: Point, keys: list[str]) -> Point:
        for key, value in point.items():
            parent, _, last = key.rpartition(".")
            _at(config, parent)[last] = value
        return flatten({key: to_python(_at(config, key)) for key in keys})

    # An interpolation that gives a list is an axis itself, unless an axis before it changes it.
    following: list[str] = []
    before = {key: resolved({}, [key]) for key in texts}
    for axis in sorted(axes, key=lambda key: (key in texts, [*written].index(key))):
        if axis not in following:
            resolved({axis: block.settings[axis][0]}, [])
            others = (key for key in texts if key != axis and key not in following)
            following += [key for key in others if not same(resolved({}, [key]), before[key])]
            before[axis] = resolved({}, [axis])
    below = tuple(f"{key}." for key in following)
    kept = {k: v for k, v in settings.items() if k not in following and not k.startswith(below)}
    free = [key for key in axes if key in kept]

    def derive(point: Point) -> Point:
        return resolved({key: point[key] for key in free}, following)

    return dataclasses.replace(Block.of(kept), derive=derive if following else None)


def refuse_config(name: str, value: Any) -> None:
    """Refuses a whole config under `cfg`, if any of its lists may be meant as one value."""
    for key, written in _written(value) if name in ARGUMENTS else ():
        if type(written).__name__ == "ListConfig":
            raise InputError(
                f"{name}.{key} may be one value, and in a grid each list is an axis. Pass the "
                "config apart from the axes, as in gt.run(task, {'optim.lr': [0.1, 0.01]}, "
                "config=cfg)."
            )


def _written(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a `DictConfig` with their interpolations unresolved, and of nothing else."""
    for key, value in node.items_ex(resolve=False) if type(node).__name__ == "DictConfig" else ():
        if type(value).__name__ == "DictConfig":
            yield from _written(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _at(config: Any, path: str) -> Any:
    return functools.reduce(operator.getitem, filter(None, path.split(".")), config)
