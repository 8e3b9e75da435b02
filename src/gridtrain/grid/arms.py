"""A sampler's space, cut into an arm for each value of the axes that `compare` names."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator

from gridtrain.grid.blocks import Block, Factor, Point, rows
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import id_text, to_json
from gridtrain.grid.keys import ALIASES
from gridtrain.grid.space import Space


class Arm(Space):
    """The configs that have one `value` of the compared axes. Without any, that is all of them."""

    def __init__(self, value: Point, grid: Grid, whole: Space) -> None:
        self.value, self._whole = value, whole
        super().__init__(grid)

    def _named(self, point: Point) -> Point:
        # A function's name depends on its namesakes, which may be in other arms.
        return self._whole._named(point)


def arms_of(whole: Space, compare: Collection[str]) -> Iterator[Arm]:
    """The arms in the grid's order, leaving out those whose configs are all excluded."""

    def value_of(point: Point) -> Point:
        own = {ALIASES.get(key, key): value for key, value in whole._named(point).items()}
        return {key: to_json(own[key]) for key in sorted(compare) if key in own}

    found: dict[str, tuple[Point, list[Block]]] = {}
    for block in whole._grid._blocks:
        for factors in itertools.product(*(_cut(factor, value_of) for factor in block.factors)):
            axes = {key: axis for factor in factors for key, axis in factor.items()}
            value = value_of(block.settings | {key: axis[0] for key, axis in axes.items()})
            part = dataclasses.replace(block, settings=block.settings | axes, factors=factors)
            found.setdefault(value_text(value), (value, []))[1].append(part)
    for value, blocks in found.values():
        grid = whole._grid._with(blocks)
        if grid._sample(1):
            yield Arm(value, grid, whole)


def _cut(factor: Factor, value_of: Callable[[Point], Point]) -> list[Factor]:
    """A factor's rows, grouped by the compared value that they have."""
    if not value_of({key: axis[0] for key, axis in factor.items()}):
        return [factor]
    groups: dict[str, list[Point]] = {}
    for row in rows(factor):
        groups.setdefault(value_text(value_of(row)), []).append(row)
    return [{key: tuple(row[key] for row in group) for key in factor} for group in groups.values()]


def value_text(value: Point) -> str:
    """Equal for equal values, in any run."""
    return "".join(itertools.starmap(id_text, value.items()))
