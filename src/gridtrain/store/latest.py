"""Which save is each member's latest."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from gridtrain.grid.table import rows_by
from gridtrain.store.save import Save

_ENTRY = np.dtype([("version", np.int64), ("row", np.int64), ("number", np.int64), ("save", "O")])
"""A member's highest version, its row in the save that has it, and that save with its number."""


class Found(NamedTuple):
    """A save that is the latest of some of the members that were asked for."""

    save: Save
    rows: np.ndarray
    """Their rows in the save."""
    places: np.ndarray
    """Their places among the ids that were asked for."""


class Latest:
    """An index of saves by member. It is an array, as a run may have a million members."""

    def __init__(self, saves: Iterable[Save]) -> None:
        self._slots: dict[str, int] = {}
        """By id, from 1. Entry 0 has version 0, and stands for any member that is not stored."""
        self._entries, self._numbers = np.zeros(1, _ENTRY), itertools.count(1)
        for save in saves:
            self.add(save)

    @property
    def ids(self) -> Collection[str]:
        """Those of all the stored members."""
        return self._slots.keys()

    def add(self, save: Save) -> None:
        """Makes it the latest of those of its members whose versions are higher than any so far."""
        new = itertools.filterfalse(self._slots.__contains__, save.ids)
        self._slots.update(zip(new, itertools.count(len(self._slots) + 1)))
        if len(self._slots) >= len(self._entries):
            self._entries = np.append(self._entries, np.zeros(len(self._slots), _ENTRY))
        slots, versions = self._slots_of(save.ids), save.records.version
        rows = np.flatnonzero(versions > self._entries["version"][slots])
        entries, own = self._entries, slots[rows]
        entries["version"][own], entries["row"][own] = versions[rows], rows
        entries["number"][own], entries["save"][own] = next(self._numbers), save

    def _slots_of(self, ids: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self._slots.get, ids, itertools.repeat(0)), np.int64)

    def versions(self, ids: Iterable[str]) -> np.ndarray:
        """Each member's highest version, or 0 if it is not stored."""
        return self._entries["version"][self._slots_of(ids)]

    def of(self, id_: str) -> tuple[Save, int]:
        """A stored member's latest save, and its row there."""
        entry = self._entries[self._slots[id_]]
        return entry["save"], int(entry["row"])

    def find(self, ids: Iterable[str]) -> list[Found]:
        """Each save that is the latest of some of these members."""
        slots, entries = self._slots_of(ids), self._entries
        return [
            Found(entries["save"][slots[places[0]]], entries["row"][slots[places]], places)
            for places in rows_by(entries["number"][slots])
            if slots[places[0]]
        ]
