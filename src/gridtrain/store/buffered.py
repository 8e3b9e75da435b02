"""Saves that stay in memory, for a search that comes back to every member after a few steps."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.grid.table import MemberTable
from gridtrain.store.lineage import Lineage
from gridtrain.store.save import Arrays, Save
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress


class BufferedSaves(Saves):
    """Goes to disk now and then, and on a full `flush`.

    A group's members go in one save, so that a kill never leaves them in different rounds.
    """

    def __init__(self, run: Path, seconds: float, size: int) -> None:
        """Writes at most every `seconds`. All the members' states together have `size` bytes."""
        self._held: dict[str, None] = {}
        super().__init__(run)
        self._recent_bytes += size
        self._interval, self._written_at = seconds, time.monotonic()
        self._on_disk: dict[Any, list[Save]] = defaultdict(list)
        self._writing = threading.RLock()

    def write(
        self, progress: Progress, program: Any, arrays: Arrays | None, replaces: Iterable[Save] = ()
    ) -> Save:
        """The save is known only as its members' latest, so the next one frees its memory."""
        with self._writing:
            with self._lock:
                save = self._new(progress, program, arrays)
                self._latest.add(save)
            save.written = True  # for its maker, who has no disk to wait for
            self._held |= dict.fromkeys(progress.table.id)
            is_idle = all(future.done() for future, _ in self._pending)
            if is_idle and time.monotonic() - self._written_at >= self._interval:
                self._write_held()
        return save

    def set_lineage(self, lineage: Lineage) -> None:
        """Replaces the lineage in memory. It goes to disk before the next saves do."""
        self.lineage = lineage

    def end_round(self) -> None:
        """Nothing else reads the disk, and each write replaces what it has to."""

    def flush(self, leave: float = -1) -> None:
        if leave < 0 and self._held:
            self._write_held()
        super().flush(leave)

    def _write_held(self) -> None:
        with self._writing:
            held, self._held = [*self._held], {}
            self.write_lineage()
            parts: dict[Any, list[tuple[Save, np.ndarray]]] = defaultdict(list)
            for save, rows, _ in self._find(held):
                parts[save.records.progress.table.group[0], bool(save.names)].append((save, rows))
            for kind, saves in parts.items():
                self._write_together(saves, self._on_disk[kind])
            self._written_at = time.monotonic()

    def _write_together(self, parts: list[tuple[Save, np.ndarray]], before: list[Save]) -> None:
        table = MemberTable.join([save.records.progress.table.take(rows) for save, rows in parts])
        metrics = (name for save, _ in parts for name in save.records.progress.history.metrics)
        programs = np.concatenate([save.records.program[rows] for save, rows in parts])
        states = [(save.arrays or {}, rows) for save, rows in parts]
        arrays = {
            name: np.concatenate([state[name][rows] for state, rows in states])
            for name, array in states[0][0].items()
            if array.size
        }
        progress = self.progress(table, tuple(dict.fromkeys(metrics)))
        # The one before stays, in case this one is damaged.
        replaced = [save for save in before[:-1] if {*save.ids} <= {*table.id}]
        before[:] = [*before[-1:], super().write(progress, programs, arrays, replaced)]
