"""`overwrite=true`: the old run is set aside, and deleted only once the new one trains."""

import contextlib
import os
from pathlib import Path

from gridtrain.store.directory import FORMAT_VERSION, delete, read_raw_info
from gridtrain.store.files import PARTIAL, read_json, write_json

_STORED = tuple(
    f"store/{name}"
    for name in ("saves", "grid.json", "lineage.json", "programs", "proposals", "shared")
)
"""The saves go first and come back last, so that a crash never leaves them without the rest."""
_SHOWN = (
    "results.csv",
    "summary.csv",
    "history.csv",
    "schedule.csv",
    "comparison.csv",
    "report.html",
    "best.yaml",
)
_TRACKERS = ("tensorboard", "mlflow", "wandb")
_UNDO = f"{PARTIAL}undo.json"
"""While this exists, the old run is whole. It has its run.json, and the names that it lacked."""


class Overwritten:
    """What gridtrain wrote, and nothing else. After a crash, the next writer calls `recover`."""

    def __init__(self, run: Path) -> None:
        """The caller holds the folder."""
        self._run, self._info = run, read_raw_info(run)
        trackers = [n for n in _TRACKERS if n in self._info.get("trackers_used", [])]
        self._names = [*_STORED, *_SHOWN, *trackers]
        self.is_kept = False
        """Whether there is an old run that `restore` would bring back."""
        self.size = sum(p.stat().st_size for p in run.glob("store/*/**/*") if p.is_file())
        """The bytes that deleting it will free."""

    def set_aside(self) -> None:
        """Leaves the folder as a new run."""
        absent = [name for name in self._names if not os.path.lexists(self._run / name)]
        if _has_saves(self._run):
            write_json(self._run / _UNDO, {"info": self._info, "absent": absent})
            self.is_kept = True
        for name in self._names:
            if name not in absent:
                with _unless_held_open(name):
                    (self._run / name).rename(_aside(self._run / name))
        (self._run / "store" / "programs").mkdir()
        write_json(self._run / "run.json", {"format_version": FORMAT_VERSION})

    def discard(self) -> None:
        """Deletes the old run."""
        self.is_kept = False
        while self._names:
            with contextlib.suppress(OSError):
                delete(self._run / _UNDO)  # first, so that a part is never brought back
                delete(_aside(self._run / self._names[-1]))
            self._names.pop()

    def restore(self) -> None:
        """Puts the old run back in the place of the new one, unless it has been discarded."""
        if self.is_kept:
            with contextlib.suppress(OSError):  # the next writer tries again
                _undo(self._run)
        else:
            self.discard()


def recover(run: Path) -> None:
    """Brings back an old run whose successor was killed before it had trained."""
    if (run / _UNDO).exists() and not _has_saves(run):
        _undo(run)


def _undo(run: Path) -> None:
    """Brings the old run back. This may be cut short at any point, and done again."""
    undo = read_json(run / _UNDO)
    write_json(run / "run.json", undo["info"], indent=2)
    for name in reversed((*_STORED, *_SHOWN, *_TRACKERS)):
        path = run / name
        with _unless_held_open(name):
            if os.path.lexists(_aside(path)):
                delete(path)
                _aside(path).rename(path)
            elif name in undo["absent"]:
                delete(path)
    delete(run / _UNDO)


def _has_saves(run: Path) -> bool:
    return any(not path.name.startswith(".") for path in run.glob("store/saves/*"))


def _unless_held_open(name: str) -> contextlib.AbstractContextManager[None]:
    """A table that is held open is reported when it is written."""
    return contextlib.suppress(OSError) if name in _SHOWN else contextlib.nullcontext()


def _aside(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}old-{path.name}")
