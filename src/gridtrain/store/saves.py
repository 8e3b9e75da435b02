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
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gridtrain.errors import RunError
from gridtrain.store.files import PARTIAL
from gridtrain.store.records import Record
from gridtrain.store.save import Arrays, Save, remove

_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_RECENT_BYTES = 32_000_000
"""Small saves stay in memory, so that the next rung of a search need not read them back."""


class Saves:
    """An index of the saves, which finds each member's latest."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "store" / "saves"
        self.damaged: dict[Path, str] = {}
        self.seconds = 0.0
        """Spent writing, mostly behind the training."""
        self._saves: dict[Path, Save] = {}
        self._latest: dict[str, tuple[Save, int]] = {}
        self._lock = threading.RLock()
        self._writer = ThreadPoolExecutor(1, "gridtrain-save")
        self._pending: list[tuple[Future[None], int]] = []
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
                if path not in self._saves:
                    self._saves[path] = Save.read(path)
            except (FileNotFoundError, ValueError):
                if not os.path.lexists(path):
                    return False
                self.damaged[path] = "its records cannot be read"
                continue
            except OSError as error:  # such as a network's hiccup, which must not cost the save
                raise RunError(f"{path} cannot be read: {error.strerror}.") from error
            if (path / "dropped").exists():
                self._saves[path].names = []
        return True

    def _reindex(self) -> None:
        self._latest = {}
        for save in self._saves.values():
            self._index(save)

    def _index(self, save: Save) -> None:
        for row, record in enumerate(save.records):
            known = self.record(record.id)
            if known is None or record.version > known.version:
                self._latest[record.id] = (save, row)

    def record(self, id_: str) -> Record | None:
        """The member's latest record."""
        save, row = self._latest.get(id_, (None, 0))
        return save.records[row] if save else None

    def records(self) -> dict[str, Record]:
        """Every stored member's latest record."""
        with self._lock:
            return {id_: save.records[row] for id_, (save, row) in self._latest.items()}

    def has_state(self, id_: str) -> bool:
        """Whether the member can be loaded or continued."""
        return bool(self.names(id_))

    def names(self, id_: str) -> list[str]:
        """Of the arrays in the member's stored state. Empty if it has none."""
        return self._latest[id_][0].names if id_ in self._latest else []

    def states(self, ids: Sequence[str]) -> list[dict[str, np.ndarray]]:
        """Each member's arrays by name. Only one save is in memory at a time."""
        with self._lock:
            places = [self._latest[id_] for id_ in ids]
        found: list[dict[str, np.ndarray]] = [{} for _ in ids]
        for save in dict.fromkeys(save for save, _ in places):
            arrays = save.state()
            for state, (holder, row) in zip(found, places, strict=True):
                if holder is save:
                    state |= {name: array[row, ...].copy() for name, array in arrays.items()}
        return found

    def write(
        self, records: Sequence[Record], arrays: Arrays | None, replaces: Iterable[Save] = ()
    ) -> Save:
        """Saves in the background, and then deletes `replaces`. A later call raises any failure."""
        size = sum(array.nbytes for array in (arrays or {}).values())
        self.flush(leave=_RECENT_BYTES - size)
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        with self._lock:
            known = [self.record(record.id) or record for record in records]
            records = [
                dataclasses.replace(record, version=max(record.version, old.version) + 1)
                for record, old in zip(records, known, strict=True)
            ]
            save = Save(self.folder / name, records, list(arrays or ()), {}, arrays)
            self._saves[save.path] = save
            self._index(save)
            self._pending.append((self._writer.submit(self._write, save, list(replaces)), size))
        return save

    def _write(self, save: Save, replaces: list[Save]) -> None:
        started = time.perf_counter()
        try:
            save.write()
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            reason = getattr(error, "strerror", None) or str(error).partition(" [source")[0]
            raise RunError(
                f"a checkpoint could not be written to {self.folder}: {reason}. The last one is "
                "still good. Free some space or set keep=best, and run the same command again."
            ) from error
        with self._lock:
            if all(each.written for each in replaces):
                self._delete(replaces)
            room = _RECENT_BYTES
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

    def _current(self, save: Save) -> list[Record]:
        return [record for record in save.records if self._latest[record.id][0] is save]

    def repair(self, ids: Collection[str]) -> list[str]:
        """Removes damaged saves, so that `ids` fall back to earlier ones. Returns what it found."""
        checked: set[Save] = set()
        while unchecked := {self._latest[i][0] for i in ids if i in self._latest} - checked:
            checked |= unchecked
            for save in [save for save in unchecked if not save.is_intact()]:
                self.damaged[save.path] = "its files have changed"
                if others := [record for record in self._current(save) if record.id not in ids]:
                    self.write(others, None)  # their results are sound, and are not to be lost
                    self.flush()
                self._delete([save])
                self._reindex()
        for path in self.damaged:
            remove(path)
        found, self.damaged = self.damaged, {}
        return [f"the checkpoint {path} is damaged: {why}" for path, why in found.items()]

    def drop_states(self, ids: Collection[str], *, rewrite: bool = True) -> None:
        """Frees the disk of these members' states, and keeps their records.

        A save that holds other members too is rewritten, or left as it is without `rewrite`.
        """
        self.flush()
        for save in [save for save in list(self._saves.values()) if save.names and save.written]:
            current = self._current(save)
            kept = [record for record in current if record.id not in ids]
            if len(kept) == len(current) or (kept and not rewrite):
                continue
            if kept:
                states = self.states([record.id for record in kept])
                self.write(kept, {name: np.stack([s[name] for s in states]) for name in states[0]})
                self.flush()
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
        needed = {save for save, _ in self._latest.values()}
        earlier: dict[str, tuple[int, Save]] = {}
        for save in () if superseded else self._saves.values():
            for record in save.records:
                is_later = record.version > earlier.get(record.id, (0,))[0]
                if is_later and self._latest[record.id][0] is not save:
                    earlier[record.id] = (record.version, save)
        needed |= {save for _, save in earlier.values()}
        self._delete(save for save in self._saves.values() if save not in needed)
