"""The saves of a run. Each is a folder that appears whole, by a rename, and never changes.

So several workers can write at once, a reader needs no lock, and a job is safe to run twice.
"""

import contextlib
import dataclasses
import os
import shutil
import threading
import time
import uuid
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridtrain.errors import RunError
from gridtrain.store import checkpoint
from gridtrain.store.files import PARTIAL, partial_path
from gridtrain.store.records import Record, read_records, write_records

Arrays = Mapping[str, np.ndarray]

_RECENT_BYTES = 32_000_000
"""Small saves stay in memory, so that the next rung of a search need not read them back."""


@dataclass(eq=False)
class Save:
    """Some members' records and, unless it has been dropped, their state."""

    path: Path
    records: list[Record]
    names: list[str]
    """Of the arrays in its state. Empty if it has none."""
    checksums: dict[str, int]
    arrays: Arrays | None = None
    """The state, while it is still in memory."""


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
        listed = os.listdir(self.folder) if self.folder.is_dir() else []
        paths = sorted(self.folder / name for name in listed if not name.startswith("."))
        self._saves = {path: self._saves[path] for path in paths if path in self._saves}
        for path in paths:
            try:
                if path not in self._saves:
                    records, header = read_records(path / "records.npz")
                    self._saves[path] = Save(path, records, header["names"], header["checksums"])
            except (
                OSError,
                ValueError,
                KeyError,
                EOFError,
                RuntimeError,
                zipfile.BadZipFile,
            ) as error:
                if not path.exists():
                    return False
                if isinstance(error, PermissionError):
                    raise RunError(f"{path} cannot be read: {error.strerror}.") from error
                self.damaged[path] = "its records cannot be read"
                continue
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
        return id_ in self._latest and bool(self._latest[id_][0].names)

    def states(self, ids: Sequence[str]) -> list[dict[str, np.ndarray]]:
        """Each member's arrays by name. Only one save is in memory at a time."""
        with self._lock:
            places = [self._latest[id_] for id_ in ids]
        found: list[dict[str, np.ndarray]] = [{} for _ in ids]
        for save in dict.fromkeys(save for save, _ in places):
            if (arrays := save.arrays) is None:
                if not self._intact(save):
                    raise RunError(f"the checkpoint {save.path} is damaged. Run the sweep again.")
                arrays = checkpoint.read(save.path / "state", save.names)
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
        started, partial = time.perf_counter(), partial_path(self.folder)
        try:
            partial.mkdir(parents=True)
            if save.arrays:
                save.names = checkpoint.write(partial / "state", save.arrays)
                save.checksums = checkpoint.checksums(partial / "state", sync=True)
            header = {"names": save.names, "checksums": save.checksums}
            write_records(partial / "records.npz", save.records, header)
            with (partial / "records.npz").open("rb") as file:
                os.fsync(file.fileno())
            partial.rename(save.path)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            shutil.rmtree(partial, ignore_errors=True)
            reason = getattr(error, "strerror", None) or str(error).partition(" [source")[0]
            raise RunError(
                f"a checkpoint could not be written to {self.folder}: {reason}. The last one is "
                "still good. Free some space or set keep=best, and run the same command again."
            ) from error
        with self._lock:
            if all(each.path.exists() for each in replaces):
                self._delete(replaces)
            room = _RECENT_BYTES
            for each in reversed(self._saves.values()):
                room -= sum(array.nbytes for array in (each.arrays or {}).values())
                if room < 0 and each.path.exists():
                    each.arrays = None
        self.seconds += time.perf_counter() - started

    def flush(self, leave: int = -1) -> None:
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
            _remove(save.path)

    def _current(self, save: Save) -> list[Record]:
        return [record for record in save.records if self._latest[record.id][0] is save]

    def _intact(self, save: Save) -> bool:
        with contextlib.suppress(FileNotFoundError):
            found = checkpoint.checksums(save.path / "state") if save.names else save.checksums
            return save.checksums.items() <= found.items()
        return False

    def repair(self, ids: Collection[str]) -> list[str]:
        """Removes damaged saves, so that `ids` fall back to earlier ones. Returns what it found."""
        checked: set[Save] = set()
        while unchecked := {self._latest[i][0] for i in ids if i in self._latest} - checked:
            checked |= unchecked
            for save in [save for save in unchecked if not self._intact(save)]:
                self.damaged[save.path] = "its files have changed"
                if others := [record for record in self._current(save) if record.id not in ids]:
                    self.write(others, None)  # their results are sound, and are not to be lost
                    self.flush()
                self._delete([save])
                self._reindex()
        for path in self.damaged:
            _remove(path)
        found, self.damaged = self.damaged, {}
        return [f"the checkpoint {path} is damaged: {why}" for path, why in found.items()]

    def drop_states(self, ids: Collection[str], *, rewrite: bool = True) -> None:
        """Frees the disk of these members' states, and keeps their records.

        A save that holds other members too is rewritten, or left as it is without `rewrite`.
        """
        self.flush()
        for save in [save for save in list(self._saves.values()) if save.names]:
            current = self._current(save)
            kept = [record for record in current if record.id not in ids]
            if len(kept) == len(current) or (kept and not rewrite):
                continue
            if kept:
                states = self.states([record.id for record in kept])
                self.write(kept, {name: np.stack([s[name] for s in states]) for name in states[0]})
                self.flush()
            (save.path / "dropped").touch()
            save.names, save.arrays = [], None
            _remove(save.path / "state")

    def tidy(self, *, superseded: bool) -> None:
        """Deletes what a crash left half written and, if asked, saves that nobody is at."""
        self.flush()
        for leftover in [*self.folder.glob(f"{PARTIAL}*"), *self.folder.glob(f"*/{PARTIAL}*")]:
            shutil.rmtree(leftover, ignore_errors=True)
        if superseded:
            self._delete(save for save in self._saves.values() if not self._current(save))


def _remove(path: Path) -> None:
    """Renames first, so that a crash or a reader never meets a half-deleted folder."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path.rename(partial_path(path.parent)), ignore_errors=True)
