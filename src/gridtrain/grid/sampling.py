"""Quasi-random configs from a grid."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gridtrain.grid.axes import MAX_MEMBERS, too_many
from gridtrain.grid.blocks import Block, Factor, Point, length, rows
from gridtrain.grid.keys import REPLICATES

_SEED = 0  # with the order of the dimensions, this decides which stored members a rerun finds
_BATCH = 256
_PATIENCE = 4096  # this many fruitless draws in a row mean that little is left to find


@dataclass
class GridPart:
    """The blocks that hold the same configs, and so differ only in seeds or exclusions."""

    blocks: list[Block]
    averaged: Collection[str] = REPLICATES
    """The axes that are not drawn: each config has all of their values."""

    def __post_init__(self) -> None:
        self.intervals = self.blocks[0].intervals
        drawn = (factor for factor in self.blocks[0].factors if factor.keys() - {*self.averaged})
        self.factors: dict[str, Factor] = dict(
            sorted((min(factor), factor) for factor in drawn if length(factor) > 1)
        )
        self.size = math.prod(map(length, self.factors.values()))
        self.replicates = max(block.size for block in self.blocks) // self.size

    def draw(self, fractions: dict[str, float]) -> Point:
        choice = {key: axis.at(fractions[key]) for key, axis in self.intervals.items()}
        for name, factor in self.factors.items():
            row = int(fractions[name] * length(factor))
            choice |= {key: axis[row] for key, axis in factor.items()}
        return choice

    def everything(self) -> Iterator[Point]:
        for combination in itertools.product(*map(rows, self.factors.values())):
            yield {key: value for row in combination for key, value in row.items()}


def parts_of(blocks: Sequence[Block], averaged: Collection[str] = REPLICATES) -> list[GridPart]:
    """The parts of a joined grid, in an order that does not depend on how it was written."""
    by_configs: dict[str, list[Block]] = {}
    for block in blocks:
        by_configs.setdefault(_describe(block, averaged), []).append(block)
    return [GridPart(by_configs[name], averaged) for name in sorted(by_configs)]


def sample(blocks: Sequence[Block], count: int, averaged: Collection[str]) -> list[Point]:
    """The members of the first `count` distinct configs along one scrambled Sobol sequence.

    Nothing but the place to stop depends on `count`, so a larger one keeps the earlier points.
    """
    spaces = parts_of(blocks, averaged)
    capacity = sum(math.inf if space.intervals else space.size for space in spaces)
    at_least = int(min(count, capacity)) * min(space.replicates for space in spaces)
    if at_least > MAX_MEMBERS:
        raise too_many(f"samples={count} makes {at_least:,} members")

    points: list[Point] = []
    configs: set[tuple[Any, ...]] = set()
    tried: set[tuple[Any, ...]] = set()

    def add(space: GridPart, choice: Point) -> bool:
        name = (id(space), *(_hashable(choice[key]) for key in sorted(choice)))
        if name in tried:
            return False
        tried.add(name)
        members = [point for block in space.blocks for point in block.points(choice)]
        if len(points) + len(members) > MAX_MEMBERS:
            raise too_many(f"samples={count} makes too many members")
        if members:
            points.extend(members)
            configs.add(config_of(members[0]))
        return bool(members)

    misses = 0
    for space, choice in _draws(spaces):
        misses = 0 if add(space, choice) else misses + 1
        if len(configs) == count:
            return points
        if misses == _PATIENCE:
            break
    # Drawing is a slow way to find the last few configs of a finite grid.
    for space in spaces:
        if not space.intervals and space.size <= MAX_MEMBERS:
            for choice in space.everything():
                if add(space, choice) and len(configs) == count:
                    return points
    return points


def _draws(spaces: list[GridPart]) -> Iterator[tuple[GridPart, Point]]:
    from scipy.stats import qmc

    names = sorted({name for space in spaces for name in (*space.factors, *space.intervals)})
    sobol = qmc.Sobol(len(names) + 1, scramble=True, rng=_SEED)
    while True:
        for *fractions, which in sobol.random(_BATCH).tolist():
            space = spaces[int(which * len(spaces))]
            yield space, space.draw(dict(zip(names, fractions, strict=True)))


def _describe(block: Block, averaged: Collection[str]) -> str:
    """Sorts alike however the keys were ordered. A part's constants are averaged over with it."""
    followers = {k for k in block.settings.keys() - block.swept if k.partition(".")[0] in averaged}
    keys = sorted(block.settings.keys() - {*averaged, *followers})
    return repr([(key, block.settings[key]) for key in keys])


def config_of(point: Point) -> tuple[Any, ...]:
    """Equal for points that differ only in their seed or fold."""
    return tuple((key, _hashable(point[key])) for key in sorted(point) if key not in REPLICATES)


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value
