"""One save on disk: a folder with records.npz and, in state/, an Orbax checkpoint."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridtrain.errors import RunError
from gridtrain.store import checkpoint
from gridtrain.store.files import partial_path, stale_as_missing, sync
from gridtrain.store.records import Records, read_records, write_records

Arrays = Mapping[str, np.ndarray]


@dataclass(eq=False)
class Save:
    """Some members' records and, unless it has been dropped, their state."""

    path: Path
    records: Records
    names: list[str]
    """The names of the arrays in its state. Empty if it has none."""
    checksums: dict[str, int]
    arrays: Arrays | None = None
    """The state, while it is still in memory."""
    written: bool = False

    @property
    def ids(self) -> np.ndarray:
        return self.records.progress.table.id

    @classmethod
    def read(cls, path: Path) -> "Save":
        """The save at `path`, without its state."""
        records, header = read_records(path / "records.npz")
        return cls(path, records, header["names"], header["checksums"], written=True)

    def write(self) -> None:
        """Puts it on disk whole, or not at all."""
        partial = partial_path(self.path.parent)
        try:
            partial.mkdir(parents=True)
            if self.arrays:
                self.names = checkpoint.write(partial / "state", self.arrays)
                self.checksums = checkpoint.checksums(partial / "state")
            header = {"names": self.names, "checksums": self.checksums}
            write_records(partial / "records.npz", self.records, header)
            # The save before this one may be deleted next, so this one must outlast a power cut.
            for path in [*partial.rglob("*"), partial]:
                sync(path)
            partial.rename(self.path)
            sync(self.path.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.written = True

    def is_intact(self) -> bool:
        """Whether its state's files are as they were written."""
        with contextlib.suppress(FileNotFoundError), stale_as_missing():
            found = checkpoint.checksums(self.path / "state") if self.names else self.checksums
            return self.checksums.items() <= found.items()
        return False

    def state(self) -> Arrays:
        """Its arrays, with a row for each member."""
        arrays = self.arrays
        if arrays is not None:
            return arrays
        try:
            if self.is_intact():
                return checkpoint.read(self.path / "state", self.names)
        except (OSError, ValueError):
            if not self._is_gone():
                raise
        if self._is_gone():
            raise RunError(f"a running sweep has just replaced {self.path}. Try again.")
        raise RunError(f"the checkpoint {self.path} is damaged. Run the sweep again.")

    def _is_gone(self) -> bool:
        with contextlib.suppress(FileNotFoundError), stale_as_missing():
            return "dropped" in os.listdir(self.path)
        return True

    def drop_state(self) -> None:
        """Deletes the state. The mark comes first, so that a crash does not look like damage."""
        (self.path / "dropped").touch()
        self.names, self.arrays = [], None
        remove(self.path / "state")


def remove(path: Path) -> None:
    """Renames first, so that a crash or a reader never meets a half-deleted folder."""
    with contextlib.suppress(FileNotFoundError), stale_as_missing():
        shutil.rmtree(path.rename(partial_path(path.parent)), ignore_errors=True)
