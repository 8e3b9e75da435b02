"""The saves of a run. Each is a folder that appears whole, by a rename, and never changes.

So several workers can write at once, a reader needs no lock, and a job is safe to run twice.
"""

import dataclasses
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Set
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.errors import RunError
from gridtrain.grid.table import MemberTable
from gridtrain.store.files import PARTIAL, stale_as_missing
from gridtrain.store.history import History
from gridtrain.store.latest import Found, Latest
from gridtrain.store.lineage import Lineage, write_lineage
from gridtrain.store.records import Records
from gridtrain.store.save import Arrays, Save, remove
from gridtrain.store.view import Progress

_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_NO_ROOM = re.compile("no space|not enough space|quota", re.IGNORECASE)
_RECENT_BYTES = 32_000_000
"""Small saves stay in memory, so that the next rung of a search need not read them back."""


class Saves:
    """An index of the saves, which finds each member's latest."""

    def __init__(self, run: Path) -> None:
        self.run, self.folder = run, run / "store" / "saves"
        self.lineage: Lineage | None = None
        """Who has taken whose state, if the writer's search copies any."""
        self.damaged: dict[Path, str] = {}
        self.seconds = 0.0
        """Spent writing, mostly behind the training."""
        self._saves: dict[Path, Save] = {}
        self._latest = Latest(())
        self._lock = threading.RLock()
        self._writer = ThreadPoolExecutor(1, "gridtrain-save")
        self._pending: list[tuple[Future[None], int]] = []
        self._recent_bytes = _RECENT_BYTES
        self.refresh()

    def refresh(self) -> None:
        """Takes in what other processes have written or deleted."""
        self.flush()
        with self._lock:
            while not self._scan():
                pass
            self._reindex()

    def _scan(self) -> bool:
        """False if a save was replaced while it was being read."""
        unwritten = {path: save for path, save in self._saves.items() if not save.written}
        listed = os.listdir(self.folder) if self.folder.is_dir() else []
        paths = sorted(self.folder / name for name in listed if _NAME.fullmatch(name))
        self._saves = {path: self._saves[path] for path in paths if path in self._saves} | unwritten
        self.damaged = {}
        for path in paths:
            try:
                with stale_as_missing():
                    if path not in self._saves:
                        self._saves[path] = Save.read(path)
                    if (path / "dropped").exists():
                        self._saves[path].names = []
            except (FileNotFoundError, ValueError):
                if path.name not in os.listdir(self.folder):  # NFS may still answer for the name
                    return False
                self.damaged[path] = "its records cannot be read"
            except OSError as error:  # such as a network's hiccup, which must not cost the save
                raise RunError(f"{path} cannot be read: {error.strerror}.") from error
        return True

    def _reindex(self) -> None:
        with self._lock:
            self._latest = Latest(self._saves.values())

    def _find(self, ids: Iterable[str]) -> list[Found]:
        with self._lock:
            return self._latest.find(ids)

    def count(self) -> int:
        """How many members are stored."""
        return len(self._latest.ids)

    def progress(self, table: MemberTable, metrics: tuple[str, ...]) -> Progress:
        """Where the table's members stand on disk. One that was never saved is at step 0."""
        new = Progress.new(table, metrics)
        owners, histories = [new.history.owners], [new.history]
        for save, rows, places in self._find(table.id):
            saved = save.records.progress
            new.step[places], new.diverged[places] = saved.step[rows], saved.diverged[rows]
            histories.append(saved.history.take(rows).with_metrics(metrics))
            owners.append(places[histories[-1].owners])
        joined = History.join(histories)
        history = new.history.extended(np.concatenate(owners), joined.steps, joined.values)
        return dataclasses.replace(new, history=history)

    def current(self) -> list[Records]:
        """Every stored member's latest record, by save."""
        with self._lock:
            return [_take(save.records, rows) for save, rows, _ in self._find(self._latest.ids)]

    def program(self, id_: str) -> str:
        """The id of the fingerprint that a stored member was trained under."""
        save, row = self._latest.of(id_)
        return save.records.program[row]

    def settings(self, id_: str) -> dict[str, Any]:
        """The settings that a stored member last trained with, which a copy may have changed."""
        save, row = self._latest.of(id_)
        return save.records.progress.table.settings_of(row)

    def programs_with_state(self) -> set[str]:
        """The ids of the fingerprints under which any state is stored."""
        with self._lock:
            return {id_ for s in self._saves.values() if s.names for id_ in s.records.program}

    def has_state(self, ids: Collection[str], needed: Collection[str] = ()) -> np.ndarray:
        """Which members can be loaded or continued, and have all the `needed` arrays."""
        has = np.zeros(len(ids), bool)
        for save, _, places in self._find(ids):
            has[places] = bool(save.names) and set(needed) <= set(save.names)
        return has

    def states(self, ids: Collection[str]) -> list[dict[str, np.ndarray]]:
        """Each member's arrays by name. Only one save is in memory at a time."""
        found: list[dict[str, np.ndarray]] = [{} for _ in ids]
        for save, rows, places in self._find(ids):
            arrays = save.state()
            for row, place in zip(rows, places, strict=True):
                found[place] = {name: array[row, ...].copy() for name, array in arrays.items()}
        return found

    def read_into(self, ids: Collection[str], into: Arrays) -> None:
        """Fills arrays of shape [ids, ...] with the stored ones of the same names."""
        for save, rows, places in self._find(ids):
            for name, array in save.state().items():
                if name in into:
                    into[name][places] = array[rows]

    def write(
        self, progress: Progress, program: Any, arrays: Arrays | None, replaces: Iterable[Save] = ()
    ) -> Save:
        """Saves in the background, and then deletes `replaces`. A later call raises any failure.

        `program` is the id of the members' fingerprint, or an array with one for each.
        """
        size = sum(array.nbytes for array in (arrays or {}).values())
        self.flush(leave=self._recent_bytes - size)
        with self._lock:
            save = self._new(progress, program, arrays)
            self._saves[save.path] = save
            self._latest.add(save)
            self._pending.append((self._writer.submit(self._write, save, list(replaces)), size))
        return save

    def _new(self, progress: Progress, program: Any, arrays: Arrays | None) -> Save:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        versions = self._latest.versions(progress.table.id) + 1
        programs = np.broadcast_to(np.array(program, object), len(progress))
        records = Records(progress, programs, versions)
        return Save(self.folder / name, records, list(arrays or ()), {}, arrays)

    def set_lineage(self, lineage: Lineage) -> None:
        """Replaces the lineage. It reaches the disk before any save that is written after it."""
        self.lineage = lineage
        self.write_lineage()

    def write_lineage(self) -> None:
        """Puts the lineage on disk now, if there is one."""
        if self.lineage:
            write_lineage(self.run, self.lineage)

    def end_round(self) -> None:
        """Waits for the disk, which workers read, and keeps only each member's last two saves."""
        self.tidy(superseded=False)

    def forget(self, table: MemberTable, metrics: tuple[str, ...]) -> None:
        """Sends stored members back to step 0, so that they train again."""
        self.write(Progress.new(table, metrics), [*map(self.program, table.id)], None)
        self.flush()

    def _write(self, save: Save, replaces: list[Save]) -> None:
        started = time.perf_counter()
        try:
            save.write()
        except RunError:
            raise
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            reason = getattr(error, "strerror", None) or str(error).partition(" [source")[0]
            fix = "Free some space or set keep=best" if _NO_ROOM.search(reason) else "Mend this"
            raise RunError(
                f"a checkpoint could not be written to {self.folder}: {reason}. The last one is "
                f"still good. {fix}, and run the same command again."
            ) from error
        with self._lock:
            if all(each.written for each in replaces):
                self._delete(replaces)
            room = self._recent_bytes
            for each in reversed(self._saves.values()):
                room -= sum(array.nbytes for array in (each.arrays or {}).values())
                if room < 0 and each.written:
                    each.arrays = None
        self.seconds += time.perf_counter() - started

    def flush(self, leave: float = -1) -> None:
        """Waits until at most `leave` bytes are still to be written, or until nothing is."""
        while True:
            with self._lock:
                if not self._pending:
                    return
                future = self._pending[0][0]
                if not future.done() and sum(size for _, size in self._pending) <= leave:
                    return
            future.result()  # a failure stays in the queue, so every later write fails too
            with self._lock:
                self._pending = [each for each in self._pending if each[0] is not future]

    def _delete(self, saves: Iterable[Save]) -> None:
        for save in list(saves):
            self._saves.pop(save.path, None)
            remove(save.path)

    def _is_current(self, save: Save) -> np.ndarray:
        """Which of the save's members have no later one."""
        is_current = np.zeros(len(save.ids), bool)
        for each in self._find(save.ids):
            is_current[each.places] = each.save is save
        return is_current

    def _write_again(self, save: Save, wanted: np.ndarray, *, state: bool) -> None:
        arrays = {name: array[wanted] for name, array in save.state().items()} if state else None
        progress, program, _ = _take(save.records, wanted)
        self.write(progress, program, arrays)
        self.flush()

    def repair(self, ids: Collection[str]) -> list[str]:
        """Removes damaged saves, so that `ids` fall back to earlier ones. Returns what it found."""
        checked: set[Save] = set()
        while unchecked := {save for save, _, _ in self._find(ids)} - checked:
            checked |= unchecked
            for save in [save for save in unchecked if not save.is_intact()]:
                self.damaged[save.path] = "its files have changed"
                others = self._is_current(save) & ~_among(save.ids, set(ids))
                if others.any():
                    self._write_again(save, others, state=False)  # their results are sound
                self._delete([save])
                self._reindex()
        for path in self.damaged:
            remove(path)
        found, self.damaged = self.damaged, {}
        return [f"the checkpoint {path} is damaged: {why}" for path, why in found.items()]

    def drop_states(self, ids: Set[str], *, rewrite: bool = True) -> None:
        """Frees the disk of these members' states, and keeps their records.

        A save that holds other members too is rewritten, or left as it is without `rewrite`.
        """
        self.flush()
        for save in [save for save in list(self._saves.values()) if save.names and save.written]:
            current = self._is_current(save)
            kept = current & ~_among(save.ids, ids)
            if kept.sum() == current.sum() or (kept.any() and not rewrite):
                continue
            if kept.any():
                self._write_again(save, kept, state=True)
            save.drop_state()

    def tidy(self, *, superseded: bool) -> None:
        """Deletes what a crash left, and saves that are not among any member's latest two.

        With `superseded`, the one to fall back on goes too.
        """
        self.flush()
        for leftover in [*self.folder.glob(f"{PARTIAL}*"), *self.folder.glob(f"*/{PARTIAL}*")]:
            shutil.rmtree(leftover, ignore_errors=True)
        for mark in self.folder.glob("*/dropped"):
            remove(mark.parent / "state")
        needed = {each.save for each in self._find(self._latest.ids)}
        earlier: dict[str, tuple[int, Save]] = {}
        for save in () if superseded else self._saves.values():
            is_past = ~self._is_current(save)
            for id_, version in zip(save.ids[is_past], save.records.version[is_past], strict=True):
                if version > earlier.get(id_, (0,))[0]:
                    earlier[id_] = (version, save)
        needed |= {save for _, save in earlier.values()}
        self._delete(save for save in self._saves.values() if save not in needed)


def _take(records: Records, rows: np.ndarray) -> Records:
    return Records(records.progress.take(rows), records.program[rows], records.version[rows])


def _among(ids: np.ndarray, wanted: Set[str]) -> np.ndarray:
    return np.array([id_ in wanted for id_ in ids], bool)
