"""How launched jobs and their driver talk: through a folder, which is all that they share."""

import contextlib
import os
import pickle
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridtrain.store.files import partial_path, stale_as_missing


@dataclass(frozen=True)
class Mailbox:
    """A folder in the store that lasts for one command.

    It is named as a partial write, so the next command deletes it if this one is killed. That is
    how jobs learn that their driver has been replaced.
    """

    path: Path

    @classmethod
    def create(cls, run: Path) -> "Mailbox":
        path = partial_path(run / "store")
        path.mkdir(0o700)  # it holds pickles
        (path / "mail").mkdir()
        return cls(path)

    def put(self, name: str, value: Any) -> None:
        partial = partial_path(self.path)
        with partial.open("wb") as file:
            pickle.dump(value, file, protocol=5)
        partial.replace(self.path / name)

    def get(self, name: str) -> Any:
        with (self.path / name).open("rb") as file:
            return pickle.load(file)

    def send(self, job: int, serial: int, messages: list[Any]) -> None:
        """A job's batches are received in the order of `serial`."""
        self.put(f"mail/{serial:024}-{job}", (job, messages))

    def receive(self) -> Iterator[tuple[int, Any]]:
        """Takes out the waiting messages, each with its job's number."""
        for name in sorted(os.listdir(self.path / "mail")):
            if not name.startswith("."):  # NFS leaves such names behind
                job, messages = self.get(f"mail/{name}")
                (self.path / "mail" / name).unlink()
                yield from ((job, message) for message in messages)

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / "stop").touch()

    def state(self) -> str:
        """`open`, `stop` if jobs are to save and end, or `gone`."""
        try:  # a listing, since NFS remembers for a while that a name was missing
            with stale_as_missing():
                return "stop" if "stop" in os.listdir(self.path) else "open"
        except FileNotFoundError:
            return "gone"

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
