"""A grid as a sampler sees it: a choice of part, and then a value along each dimension."""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gridtrain.grid.axes import Interval
from gridtrain.grid.blocks import Factor, Point, rows
from gridtrain.grid.closures import told_apart
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import id_text, to_json
from gridtrain.grid.keys import ALIASES, UNSTORED
from gridtrain.grid.sampling import GridPart, config_of, parts_of

Proposal = tuple[Any, ...]
"""One config: the index of its part, and then a number for each of that part's dimensions."""


@dataclass(frozen=True)
class Span:
    """An interval or a range. A proposal holds the value itself."""

    name: str
    values: Interval | range

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def size(self) -> float:
        values = self.values
        if isinstance(values, range):
            return len(values)
        return values.high - values.low + 1 if values.integer else math.inf

    def at(self, value: float) -> Point:
        return {self.name: value}

    def find(self, settings: Mapping[str, Any]) -> float | None:
        value, values = _setting(settings, self.name), self.values
        if type(value) not in (int, float):
            return None
        if isinstance(values, Interval) and not values.integer:
            return float(value) if values.low <= value <= values.high else None
        whole = (
            values if isinstance(values, range) else range(int(values.low), int(values.high) + 1)
        )
        return int(value) if value % 1 == 0 and int(value) in whole else None


class Listed:
    """A list of values, or several that are zipped. A proposal holds the index of a row."""

    def __init__(self, factor: Factor, named: Callable[[Point], Point]) -> None:
        self.keys, self.name = tuple(sorted(factor)), ", ".join(sorted(factor))
        self._rows = [*{self._text(named(row)): row for row in rows(factor)}.values()]
        self.is_numeric = all(type(row[self.keys[0]]) in (int, float) for row in self._rows)
        if self.is_numeric:
            self._rows.sort(key=lambda row: row[self.keys[0]])
        self._index = {self._text(named(row)): at for at, row in enumerate(self._rows)}
        self.labels = tuple(label([named(row)[key] for key in self.keys]) for row in self._rows)
        self.size = len(self._rows)

    def _text(self, settings: Mapping[str, Any]) -> str:
        return "".join(id_text(key, to_json(_setting(settings, key))) for key in self.keys)

    def at(self, index: int) -> Point:
        return self._rows[index]

    def find(self, settings: Mapping[str, Any]) -> int | None:
        return self._index.get(self._text(settings))


Dimension = Span | Listed


def _setting(settings: Mapping[str, Any], key: str) -> Any:
    return settings.get(key, settings.get(ALIASES.get(key, key)))


def label(values: list[Any]) -> Any:
    """Some values as one choice of the kinds that Optuna stores: None, a number or text."""
    first, *others = values = to_json(values)
    return ", ".join(map(str, values)) if others or isinstance(first, list | dict) else first


class Space:
    """Turns proposals into points, and settings back into proposals."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._parts = grid, parts_of(grid._blocks, grid._averaged)
        self._renamed = _renamed_functions(self._parts)
        self.dimensions: list[list[Dimension]] = [[*self._of(part)] for part in self._parts]
        """The dimensions of each part of a joined grid."""
        self.keys = {key for each in self.dimensions for one in each for key in one.keys}
        """The axes in which proposals can differ."""
        constants = [self._constants(part) for part in self._parts]
        self.part_keys = [
            key
            for key in sorted(set().union(*constants))
            if len({id_text(key, each.get(key)) for each in constants}) > 1
        ]
        """The constants that tell the parts apart."""
        self.keys.update(self.part_keys)
        self._shown = constants
        self.replicates = max(part.replicates for part in self._parts)

    def _of(self, part: GridPart) -> Iterator[Dimension]:
        yield from (Span(key, part.intervals[key]) for key in sorted(part.intervals))
        for name, factor in part.factors.items():
            values = factor[name] if len(factor) == 1 else None
            if isinstance(values, range):
                yield Span(name, values if values.step > 0 else values[::-1])
            else:
                yield Listed(factor, self._named)

    def _constants(self, part: GridPart) -> Point:
        block, drawn = part.blocks[0], {key for f in part.factors.values() for key in f}
        single = {key: axis[0] for factor in block.factors for key, axis in factor.items()}
        settings = self._named(block.settings | single)
        skipped = {*drawn, *part.intervals, *part.averaged}
        return {key: to_json(value) for key, value in settings.items() if key not in skipped}

    def _named(self, point: Point) -> Point:
        return {key: self._renamed.get((key, id(value)), value) for key, value in point.items()}

    def part_labels(self, keys: Collection[str]) -> list[Any]:
        """Each part's values of these constants."""
        return [label([each.get(key) for key in keys]) for each in self._shown]

    @functools.cached_property
    def description(self) -> str:
        """Equal for grids in which a proposal is the same config, whatever its seeds or length."""
        free = {*UNSTORED} - self.keys
        return repr(
            [
                sorted(id_text(key, value) for key, value in constants.items() if key not in free)
                + [(d.name, d.values if isinstance(d, Span) else d.labels) for d in dimensions]
                for constants, dimensions in zip(self._shown, self.dimensions, strict=True)
            ]
        )

    def combinations(self, keys: Collection[str]) -> float:
        """How many different values these axes can have together. Exclusions are not counted."""
        sizes = [math.prod(d.size for d in ds if {*d.keys} & {*keys}) for ds in self.dimensions]
        return sum(sizes) if {*keys} & {*self.part_keys} else max(sizes)

    def points(self, proposals: Iterable[Proposal]) -> list[Point]:
        """The members of these configs. One that is excluded has none."""
        points = []
        for part, *values in proposals:
            pairs = zip(self.dimensions[part], values, strict=True)
            choice = {key: v for dimension, at in pairs for key, v in dimension.at(at).items()}
            points += [point for b in self._parts[part].blocks for point in b.points(choice)]
        return [*map(self._named, points)] if self._renamed else points

    def candidates(self, settings: Mapping[str, Any]) -> Iterator[Proposal]:
        """For each part that has them, the proposal with these values. Constants are ignored."""
        for part, dimensions in enumerate(self.dimensions):
            values = [dimension.find(settings) for dimension in dimensions]
            if None not in values:
                yield (part, *values)

    def sobol(self, count: int) -> list[Proposal]:
        """The configs that `samples=count` draws without a sampler."""
        points = {config_of(point): point for point in map(self._named, self._grid.points(count))}
        return [*dict.fromkeys(self._proposal(config, point) for config, point in points.items())]

    def _proposal(self, config: tuple[Any, ...], point: Point) -> Proposal:
        found = [*self.candidates(point)]
        matches = (each for each in found if config in map(config_of, self.points([each])))
        return found[0] if len(found) == 1 else next(matches, found[0])


def _renamed_functions(parts: Iterable[GridPart]) -> dict[tuple[str, int], Any]:
    """Names by key and `id`. A function's name must not depend on which others are in its round."""
    found: dict[str, dict[int, Any]] = {}
    for block in (block for part in parts for block in part.blocks):
        for key, value in block.settings.items():
            values = value if key in block.swept and isinstance(value, tuple) else [value]
            found.setdefault(key, {}).update((id(v), v) for v in values if inspect.isfunction(v))
    return {
        (key, id_): renamed
        for key, functions in found.items()
        for id_, renamed in zip(functions, told_apart([*functions.values()]), strict=True)
    }
