"""A grid in its normal form: a join of blocks, each a plain product of factors."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gridtrain.errors import InputError
from gridtrain.grid.axes import Interval, as_axis, to_python

Point = dict[str, Any]
Derive = Callable[[Point], Point]
Factor = Mapping[str, Sequence[Any]]
"""One axis, or several of one length that are zipped."""


@dataclass(frozen=True)
class Block:
    """Every combination of the factors' rows, less the excluded ones."""

    settings: Point
    """Every key in the order given, with its constant, its axis or its interval."""
    factors: tuple[Factor, ...] = ()
    exclusions: tuple[Callable[[Point], Any], ...] = ()
    derive: Derive | None = None
    """Gives the settings that follow from a point's other settings."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], *, zipped: bool = False) -> "Block":
        """The block for flat settings as a user writes them."""
        values: Point = {}
        axes: dict[str, Sequence[Any]] = {}
        for key, value in settings.items():
            axis = as_axis(key, value)
            values[key] = to_python(value) if axis is None else axis
            if isinstance(axis, Sequence):
                axes[key] = axis
            elif axis and zipped:
                raise InputError(f"{key}={axis}: an interval cannot be zipped. List its values.")
        if not zipped or not axes:
            return cls(values, tuple({key: axis} for key, axis in axes.items()))
        if len({len(axis) for axis in axes.values()}) > 1:
            lengths = ", ".join(f"{key} has {len(axis):,}" for key, axis in axes.items())
            raise InputError(f"zipped axes need the same number of values, but {lengths}.")
        return cls(values, (axes,))

    @property
    def intervals(self) -> dict[str, Interval]:
        """The axes that can only be sampled."""
        return {key: value for key, value in self.settings.items() if isinstance(value, Interval)}

    @property
    def swept(self) -> set[str]:
        """The keys that are not constants."""
        return {key for factor in self.factors for key in factor} | self.intervals.keys()

    @property
    def size(self) -> int:
        """The number of combinations, before any is excluded."""
        return math.prod(map(length, self.factors))

    def __mul__(self, other: "Block") -> "Block":
        for key in self.settings:
            if key in other.settings:
                raise InputError(f"{key} is set on both sides of a product. Keep one of the two.")
        return Block(
            self.settings | other.settings,
            self.factors + other.factors,
            self.exclusions + other.exclusions,
            _both(self.derive, other.derive),
        )

    def points(self, fixed: Point | None = None) -> Iterator[Point]:
        """The points in product order. `fixed` holds some of the factors at one row."""
        base = self.settings | (fixed or {})
        free = (factor for factor in self.factors if not (fixed and factor.keys() & fixed.keys()))
        for combination in itertools.product(*map(rows, free)):
            point = base.copy()
            for row in combination:
                point.update(row)
            if self.derive:
                point.update(self.derive(point))
            if not (self.exclusions and any(excludes(point) for excludes in self.exclusions)):
                yield point


def _both(first: Derive | None, second: Derive | None) -> Derive | None:
    if first and second:
        return lambda point: first(point) | second(point)
    return first or second


def length(factor: Factor) -> int:
    """The number of rows in a factor."""
    return len(next(iter(factor.values())))


def rows(factor: Factor) -> Iterable[Point]:
    """A factor's rows, in order."""
    return (dict(zip(factor, row, strict=True)) for row in zip(*factor.values(), strict=True))


def same(a: Any, b: Any) -> bool:
    """Equality that is safe for any setting, arrays included."""
    try:
        return a is b or (a == b) is True
    except ValueError:  # arrays of different shapes, or arrays inside containers
        return False


@dataclass(frozen=True)
class Match:
    """True of a point that has one of the listed values under every key."""

    values: Mapping[str, Any]

    def __call__(self, point: Point) -> bool:
        return all(
            key in point and _among(point[key], wanted) for key, wanted in self.values.items()
        )

    def __repr__(self) -> str:
        return repr(dict(self.values))


def _among(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, Interval):
        return isinstance(value, int | float) and wanted.low <= value <= wanted.high
    if isinstance(wanted, range):
        return isinstance(value, int | float) and value % 1 == 0 and int(value) in wanted
    # hidden=[64, 64] may name one value or two, and the point's own value settles which.
    return same(value, wanted) or (
        isinstance(wanted, tuple) and any(same(value, item) for item in wanted)
    )
