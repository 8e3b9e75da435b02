"""The member table: a row for each member, held as columns so that a million of them are cheap."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridtrain.grid.ids import Settings, to_hashable

ABSENT = -1
"""The code of a member that lacks the setting, as one part of a joined grid may."""


@dataclass(frozen=True)
class Column:
    """One setting. Each value is held once, and a member has its code: its index in `values`."""

    values: list[Any]
    """As JSON. Equal values can have several codes."""
    codes: np.ndarray
    objects: Mapping[int, Any] = field(default_factory=dict)
    """By code, the real values that JSON holds only by name, such as functions."""

    def real(self, code: int) -> Any:
        """A value as the user's functions receive it."""
        return self.objects[code] if code in self.objects else to_hashable(self.values[code])

    def map(
        self, function: Callable[[Any], Any], absent: Any = None, dtype: Any = object
    ) -> np.ndarray:
        """`function` of each member's value. It is called once for each code."""
        results = [*map(function, self.values), absent]
        return np.fromiter(results, dtype, len(results))[self.codes]

    def levels(self, function: Callable[[Any], Any] = repr) -> np.ndarray:
        """A number for each member, equal where `function` of its value is. `ABSENT` stays."""
        return np.append(factorize(map(function, self.values)), ABSENT)[self.codes]

    def take(self, rows: Any) -> "Column":
        """Some members' settings, without the values that none of them has."""
        used, codes = np.unique(np.append(self.codes[rows], ABSENT), return_inverse=True)
        kept = used[1:].tolist()
        objects = {new: self.objects[old] for new, old in enumerate(kept) if old in self.objects}
        return Column([self.values[code] for code in kept], codes[:-1] - 1, objects)

    @staticmethod
    def join(columns: Sequence["Column"]) -> "Column":
        """The columns end to end."""
        values: list[Any] = []
        objects: dict[int, Any] = {}
        codes = []
        for column in columns:
            codes.append(np.where(column.codes == ABSENT, ABSENT, column.codes + len(values)))
            objects |= {code + len(values): real for code, real in column.objects.items()}
            values += column.values
        return Column(values, np.concatenate(codes), objects)


def factorize(items: Iterable[Any]) -> np.ndarray:
    """A number for each item, equal where they are, in order of first appearance."""
    codes = defaultdict[Any, int](itertools.count().__next__)
    return np.fromiter(map(codes.__getitem__, items), np.int64)


def rows_by(*keys: np.ndarray) -> list[np.ndarray]:
    """The rows that agree in all of these integer arrays, in order of first appearance."""
    order = np.lexsort(keys)
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    parts = np.split(order, np.flatnonzero(changes) + 1) if len(order) else []
    return sorted(parts, key=lambda rows: rows[0])


@dataclass(frozen=True)
class MemberTable:
    """A run's members. It only grows, by `join`. Each array has shape [members]."""

    settings: Mapping[str, Column]
    id: np.ndarray
    config: np.ndarray
    """The id without the seed and the fold."""
    steps: np.ndarray
    eval_every: np.ndarray
    group: np.ndarray
    """An index into the plan's groups."""
    row: np.ndarray
    """The place in the run's whole table, which a part made by `take` remembers."""

    @classmethod
    def of(
        cls, settings: Mapping[str, Column], ids: Sequence[str], configs: Sequence[str], steps: Any
    ) -> "MemberTable":
        """Members that have not been planned: they have no evaluations set, and no group."""
        zeros = np.zeros(len(ids), np.int64)
        names = np.array(ids, object), np.array(configs, object)
        return cls(settings, *names, zeros + steps, zeros, zeros, np.arange(len(ids)))

    def __len__(self) -> int:
        return len(self.id)

    def column(self, key: str) -> Column:
        """One setting, which no member need have."""
        return self.settings.get(key) or Column([], np.full(len(self), ABSENT))

    @functools.cached_property
    def seed(self) -> np.ndarray:
        return self.column("seed").map(int, 0, np.uint32)

    @functools.cached_property
    def config_index(self) -> np.ndarray:
        """Each member's config as a number from 0, in order of first appearance."""
        return factorize(self.config.tolist())

    def settings_of(self, row: int) -> Settings:
        """One member's settings, as JSON."""
        columns = self.settings.items()
        return {key: c.values[code] for key, c in columns if (code := c.codes[row]) != ABSENT}

    def arguments_of(self, row: int) -> Settings:
        """One member's settings, as the user's functions receive them."""
        columns = self.settings.items()
        return {key: c.real(code) for key, c in columns if (code := c.codes[row]) != ABSENT}

    def take(self, rows: Any) -> "MemberTable":
        """The members that an index array, a mask or a slice picks."""
        settings = {key: column.take(rows) for key, column in self.settings.items()}
        return MemberTable(settings, *(getattr(self, name)[rows] for name in _ARRAYS))

    def with_values(self, values: Mapping[str, np.ndarray]) -> "MemberTable":
        """The table with new floats, of shape [members], for some settings. NaN is no change."""
        settings = {**self.settings}
        for key, new in values.items():
            old = self.column(key)
            codes = np.where(np.isnan(new), old.codes, len(old.values) + np.arange(len(new)))
            settings[key] = Column([*old.values, *new.tolist()], codes).take(slice(None))
        return dataclasses.replace(self, settings=settings)

    def without_objects(self) -> "MemberTable":
        """The table as plain data, for another process."""
        settings = {key: Column(c.values, c.codes) for key, c in self.settings.items()}
        return dataclasses.replace(self, settings=settings)

    @staticmethod
    def join(tables: Sequence["MemberTable"]) -> "MemberTable":
        """The tables end to end."""
        keys = dict.fromkeys(key for table in tables for key in table.settings)
        settings = {key: Column.join([table.column(key) for table in tables]) for key in keys}
        arrays = (np.concatenate([getattr(table, name) for table in tables]) for name in _ARRAYS)
        return MemberTable(settings, *arrays)


_ARRAYS = [each.name for each in dataclasses.fields(MemberTable)[1:]]


def alike_in(members: MemberTable, keys: Sequence[str]) -> list[np.ndarray]:
    """The rows that agree in these keys."""
    return rows_by(np.zeros(len(members), int), *(members.column(key).levels() for key in keys))


def columns_of(own: Sequence[Settings], shared: Settings | None = None) -> dict[str, Column]:
    """Columns from a dict of JSON for each member, and from the settings that all have."""
    columns = {k: Column([v], np.zeros(len(own), np.int64)) for k, v in (shared or {}).items()}
    for key in dict.fromkeys(key for each in own for key in each):
        rows = [row for row, each in enumerate(own) if key in each]
        codes = np.full(len(own), ABSENT)
        codes[rows] = factorize(repr(own[row][key]) for row in rows)
        firsts = np.unique(codes[rows], return_index=True)[1]
        columns[key] = Column([own[rows[first]][key] for first in firsts.tolist()], codes)
    return columns
