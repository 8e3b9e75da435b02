"""The grid: axes, and the ways to combine them."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gridtrain.errors import InputError, suggest
from gridtrain.grid import rules
from gridtrain.grid.axes import MAX_MEMBERS, too_many
from gridtrain.grid.blocks import Block, Match, Point, same
from gridtrain.grid.dict_configs import block_of, refuse_config
from gridtrain.grid.keys import ALIASES, REPLICATES, flatten
from gridtrain.grid.sampling import sample


class Grid:
    """Every combination of some axes.

    A list, tuple, range, 1-d array or interval is an axis, and anything else is a constant.
    Dotted keys go in the mapping, or are written as nested dicts.

    Examples:
        >>> len(Grid(lr=[1e-3, 1e-2], seed=range(3)))
        6
        >>> sgd = Grid(optimizer="sgd", momentum=[0, 0.9])
        >>> [*((sgd + Grid(optimizer="adam")) * Grid(lr=0.1)).exclude(momentum=0)]
        [{'optimizer': 'sgd', 'momentum': 0.9, 'lr': 0.1}, {'optimizer': 'adam', 'lr': 0.1}]
    """

    labels: frozenset[str] = frozenset()
    """Keys that no factory has to take."""
    aliases: Mapping[str, str] = ALIASES
    """Other spellings of gridtrain's keys."""
    _axes: tuple[str, ...] | None = None
    _averaged: tuple[str, ...] = REPLICATES

    def __init__(self, mapping: Mapping[str, Any] | None = None, /, **axes: Any) -> None:
        self._blocks: tuple[Block, ...] = (block_of(_settings(mapping, axes), mapping),)

    @staticmethod
    def zip(mapping: Mapping[str, Any] | None = None, /, **axes: Any) -> "Grid":
        """Axes of one length that move together.

        >>> list(Grid.zip(lr=[0.1, 0.2], batch_size=[32, 64]))
        [{'lr': 0.1, 'batch_size': 32}, {'lr': 0.2, 'batch_size': 64}]
        """
        return assemble([Block.of(_settings(mapping, axes), zipped=True)])

    def __add__(self, other: "Grid") -> "Grid":
        """The members of both."""
        if not isinstance(other, Grid):
            return NotImplemented
        return self._with(self._blocks + other._blocks, other)

    def __mul__(self, other: "Grid") -> "Grid":
        """Each member of one with each member of the other."""
        if not isinstance(other, Grid):
            return NotImplemented
        return self._with((a * b for a in self._blocks for b in other._blocks), other)

    def exclude(
        self, where: Mapping[str, Any] | Callable[[Point], Any] | None = None, /, **values: Any
    ) -> "Grid":
        """Without the members that have all of `values`, or for which `where(settings)` is true.

        A list stands for any of its values.
        """
        if callable(where):
            if values:
                raise InputError("exclude takes a function or values. Call it once for each.")
            rule = where
        else:
            rule = Match(Block.of(_settings(where, values)).settings)
            if not rule.values:
                raise InputError("exclude needs values, as in exclude(lr=0.1), or a function.")
            for key in rule.values:
                if key not in self._keys():
                    raise InputError(
                        f"cannot exclude by {key!r}, which the grid does not set. "
                        + suggest(key, self._keys())
                    )
        return self._with(
            dataclasses.replace(block, exclusions=(*block.exclusions, rule))
            for block in self._blocks
        )

    @property
    def axes(self) -> tuple[str, ...]:
        """The keys that are swept, or that differ between joined grids, in the order given."""
        if self._axes is not None:
            return self._axes
        swept = set().union(*(block.swept for block in self._blocks))
        first, *others = (block.settings for block in self._blocks)
        return tuple(
            key
            for key in self._keys()
            if key in swept
            or key not in first
            or not all(key in other and same(first[key], other[key]) for other in others)
        )

    @property
    def intervals(self) -> dict[str, dict[str, Any]]:
        """The `low`, `high` and `log` of each interval; over joined grids, the whole span."""
        spans: dict[str, dict[str, Any]] = {}
        for block in self._blocks:
            for key, axis in block.intervals.items():
                span = spans.setdefault(key, {"low": axis.low, "high": axis.high, "log": True})
                span["low"], span["high"] = min(span["low"], axis.low), max(span["high"], axis.high)
                span["log"] &= axis.log
        return spans

    def points(self, samples: int | None = None) -> list[Point]:
        """Each member's settings, in product order, with repeats left in and values unchecked.

        With `samples`, that many quasi-random configs, each with all its seeds.
        """
        return list(self.iter_points(samples))

    def iter_points(self, samples: int | None) -> Iterator[Point]:
        """`points` one at a time, as a million dicts would take more memory than the rest."""
        points = iter(self if samples is None else self._sample(samples))
        first = next(points, None)
        if first is None:
            raise InputError("the exclusions leave the grid with no members. Remove one of them.")
        return itertools.chain([first], points)

    def __iter__(self) -> Iterator[Point]:
        self._size()
        return (point for block in self._blocks for point in block.points())

    def __len__(self) -> int:
        size = self._size()
        return sum(1 for _ in self) if any(block.exclusions for block in self._blocks) else size

    def __bool__(self) -> bool:
        return True  # or Python would ask for the length, which a grid with intervals lacks

    def __repr__(self) -> str:
        return " + ".join(map(_show_block, self._blocks))

    def _keys(self) -> list[str]:
        return list(dict.fromkeys(key for block in self._blocks for key in block.settings))

    def _size(self) -> int:
        for block in self._blocks:
            for key, axis in block.intervals.items():
                raise InputError(
                    f"{key}={axis}: an interval has no list of values. Add samples=N to draw N "
                    "configs from it, or list the values with logspace or linspace."
                )
        size = sum(block.size for block in self._blocks)
        if size > MAX_MEMBERS:
            raise too_many(f"the grid has {size:,} members")
        return size

    def _sample(self, samples: int) -> list[Point]:
        for key in self._averaged:
            if key in self.intervals:
                raise InputError(
                    f"{key} cannot be an interval: every config is run with each of its values. "
                    "List them, as in range(3)."
                )
        return sample(self._blocks, int(rules.whole(1)("samples", samples)), self._averaged)

    def _with(self, blocks: Iterable[Block], *others: "Grid") -> "Grid":
        sources = (self, *others)
        axes = None
        if any(grid._axes is not None for grid in sources):
            axes = dict.fromkeys(key for grid in sources for key in grid.axes)
        joined = assemble(blocks, axes, (key for grid in sources for key in grid.labels))
        joined._averaged = self._averaged
        return joined


def with_replicates(grid: Grid, axes: Iterable[str]) -> Grid:
    """The grid, in which each sampled config has all values of these axes, as it has all seeds."""
    grid = copy.copy(grid)
    grid._averaged = (*REPLICATES, *axes)
    return grid


def with_default(grid: Grid, key: str, default: Callable[[], Any]) -> Grid:
    """The grid, with `default()` wherever it has no value for the key, unless that gives None."""
    if all(block.settings.get(key) is not None for block in grid._blocks):
        return grid
    value = default()
    if value is None:
        return grid
    return grid._with(
        dataclasses.replace(block, settings=block.settings | {key: value})
        if block.settings.get(key) is None
        else block
        for block in grid._blocks
    )


def without_aliases(grid: Grid) -> Grid:
    """The grid, in which a key such as `optimizer.lr` stands for itself."""
    grid = copy.copy(grid)
    grid.aliases = {}
    return grid


def renamed(grid: Grid, name: Callable[[str], str]) -> Grid:
    """The grid with other keys. Its exclusions still see the old ones."""
    old = {name(key): key for key in grid._keys()}

    def new(settings: Mapping[str, Any]) -> Point:
        return {name(key): value for key, value in settings.items()}

    def excluding(rule: Callable[[Point], Any]) -> Callable[[Point], Any]:
        return lambda point: rule({old[key]: value for key, value in point.items() if key in old})

    if len(old) < len(grid._keys()):
        twice = [key for key in grid._keys() if old[name(key)] != key]
        raise InputError(f"{twice[0]} and {old[name(twice[0])]} set the same thing. Keep one.")
    if any(block.derive for block in grid._blocks):
        raise InputError("an interpolation in the grid follows an axis. Move it into the config.")
    return assemble(
        Block(new(each.settings), (*map(new, each.factors),), (*map(excluding, each.exclusions),))
        for each in grid._blocks
    )


def deriving(grid: Grid, derive: Callable[[Point], Point]) -> Grid:
    """The grid, whose points also get the settings that follow from their others."""
    return grid._with(dataclasses.replace(block, derive=derive) for block in grid._blocks)


def as_grid(grid: Grid | Mapping[str, Any] | None) -> Grid:
    """The grid that a user passed, which may be a dict of axes, or None for one member."""
    if not isinstance(grid, Grid | Mapping | None):
        raise InputError(f"the grid is a {type(grid).__name__}. Pass a gt.Grid or a dict of axes.")
    return grid if isinstance(grid, Grid) else Grid(grid)


def assemble(
    blocks: Iterable[Block], axes: Iterable[str] | None = None, labels: Iterable[str] = ()
) -> Grid:
    """The join of `blocks`. `axes` names the swept keys, where comparing would find too many."""
    grid = Grid()
    grid._blocks = tuple(blocks)
    grid._axes = None if axes is None else tuple(axes)
    grid.labels = frozenset(labels)
    return grid


def _settings(mapping: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Point:
    if not isinstance(mapping, Mapping | None):
        raise InputError(
            f"a grid is made from a dict or from keywords, as in Grid(lr=[0.1, 0.01]), "
            f"and not from a {type(mapping).__name__}."
        )
    settings: Point = {}
    for name, value in (*(mapping or {}).items(), *keywords.items()):
        refuse_config(name, value)
        for key, leaf in flatten({name: value}).items():
            if key in settings:
                raise InputError(f"{key} is given twice. Keep one of the two.")
            settings[key] = leaf
    return settings


def _show_block(block: Block) -> str:
    zipped = [factor for factor in block.factors if len(factor) > 1]
    rest = {k: v for k, v in block.settings.items() if not any(k in factor for factor in zipped)}
    axes = block.swept
    terms = [f"Grid.zip({_show_arguments(factor, axes)})" for factor in zipped]
    if rest or not terms:
        terms.insert(0, f"Grid({_show_arguments(rest, axes)})")
    text = " * ".join(terms)
    if block.exclusions and len(terms) > 1:
        text = f"({text})"
    return text + "".join(f".exclude({_show(rule)})" for rule in block.exclusions)


def _show_arguments(settings: Mapping[str, Any], axes: set[str]) -> str:
    shown = {key: _show(value, axis=key in axes) for key, value in settings.items()}
    if all(key.isidentifier() for key in shown):
        return ", ".join(f"{key}={value}" for key, value in shown.items())
    return "{" + ", ".join(f"{key!r}: {value}" for key, value in shown.items()) + "}"


def _show(value: Any, *, axis: bool = False) -> str:
    if not (axis and isinstance(value, tuple)):
        return getattr(value, "__name__", None) or repr(value)
    if len(value) > 10:
        return f"[{', '.join(map(_show, value[:3]))}, ..., {_show(value[-1])}]"
    return f"[{', '.join(map(_show, value))}]"
