"""store/lineage.json: a run's populations, and who has taken whose state."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.table import MemberTable
from gridtrain.store.files import read_json, write_json, writing

NO_PARENT = -1


@dataclass(frozen=True)
class Changes:
    """From `step` on, `member` trains from the state of `parent` with `values`. By step.

    Each array has shape [changes], and members are known by their rows in the grid.
    """

    member: np.ndarray
    step: np.ndarray
    parent: np.ndarray
    values: np.ndarray
    """[changes, keys], with NaN for a key that the member's group does not trace."""

    @classmethod
    def none(cls, keys: int) -> "Changes":
        rows = np.zeros(0, np.int64)
        return cls(rows, rows, rows, np.zeros((0, keys)))

    @staticmethod
    def join(parts: Sequence["Changes"]) -> "Changes":
        joined = Changes(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))
        return joined.take(np.lexsort((joined.member, joined.step)))

    def __len__(self) -> int:
        return len(self.step)

    def take(self, rows: Any) -> "Changes":
        return Changes(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Lineage:
    """The copies of a run, and three more columns of its grid: `id`, `population` and `setup`."""

    rules: Mapping[str, Any]
    """The keys that the search decided by, which a later command must repeat."""
    steps: int
    keys: tuple[str, ...]
    """The traced settings that a copy takes along, whether or not they are perturbed."""
    id: np.ndarray
    population: np.ndarray
    """Members with the same number can take each other's states."""
    setup: np.ndarray
    """An id that the populations which differ only in seed and fold share."""
    changes: Changes

    def starts(self, table: MemberTable) -> Changes:
        """A change at step 0 for each member, to its own settings."""
        columns = [table.column(key).map(_number, np.nan, float) for key in self.keys]
        rows = np.arange(len(table))
        return Changes(rows, 0 * rows, 0 * rows + NO_PARENT, np.stack(columns, axis=1))

    def values(self, table: MemberTable, step: np.ndarray | int) -> np.ndarray:
        """[members, keys]: what the grid's members have on their way to a step, or to one each."""
        changes, steps = self.changes, np.broadcast_to(step, len(table))
        earlier = np.flatnonzero(changes.step < steps[changes.member])
        latest = np.full(len(table), -1)
        np.maximum.at(latest, changes.member[earlier], earlier)
        values = self.starts(table).values
        values[latest >= 0] = changes.values[latest[latest >= 0]]
        return values

    def by_key(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of an array of shape [..., keys]."""
        return dict(zip(self.keys, values.T, strict=True))

    def with_changes(self, changes: Changes) -> "Lineage":
        return dataclasses.replace(self, changes=changes)

    def changes_among(self, ids: np.ndarray) -> Changes:
        """The changes of these members, who are whole populations, by their rows in `ids`."""
        rows = _places(self.id, ids)
        changes = self.changes.take(rows[self.changes.member] >= 0)
        return Changes(rows[changes.member], changes.step, rows[changes.parent], changes.values)

    def of(self, ids: np.ndarray) -> "Lineage":
        """The lineage of a grid with these members, all of which it knows."""
        rows = _places(ids, self.id)
        population = np.unique(self.population[rows], return_inverse=True)[1]
        own = (ids, population, self.setup[rows], self.changes_among(ids))
        return Lineage(self.rules, self.steps, self.keys, *own)


def _number(value: Any) -> float:
    return value if type(value) in (int, float) else np.nan


def _places(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    places = {id_: place for place, id_ in enumerate(among)}
    return np.array([places.get(id_, -1) for id_ in ids], np.int64)


def lineage_path(run: Path) -> Path:
    return run / "store" / "lineage.json"


def write_lineage(run: Path, lineage: Lineage) -> None:
    """Call it before saving any state that has trained on from one of its changes."""
    changes = {name: column.tolist() for name, column in vars(lineage.changes).items()}
    values = lineage.changes.values
    changes["values"] = np.where(np.isnan(values), np.array(None), values).tolist()
    members = {name: getattr(lineage, name).tolist() for name in ("id", "population", "setup")}
    with writing(run):
        write_json(lineage_path(run), vars(lineage) | members | {"changes": changes})


def read_lineage(run: Path) -> Lineage | None:
    """The folder's lineage, or None if it has none."""
    path = lineage_path(run)
    try:
        stored = read_json(path)
        keys, changes = tuple(stored["keys"]), stored["changes"]
        member, step, parent = np.array([changes[k] for k in ("member", "step", "parent")], int)
        values = np.array(changes["values"], float).reshape(len(step), len(keys))
        ids, setups = np.array([stored["id"], stored["setup"]], object)
        members = (ids, np.array(stored["population"], np.int64), setups)
        copies = Changes(member, step, parent, values)
        return Lineage(stored["rules"], stored["steps"], keys, *members, copies)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged, so there is no telling which values the members trained with. "
            "Choose a new out=, or add overwrite=true."
        ) from None
