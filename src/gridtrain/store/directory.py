"""The run directory as its one writer sees it."""

import contextlib
import errno
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from gridtrain.errors import InputError
from gridtrain.store import migrate
from gridtrain.store.files import PARTIAL, read_json, write_json

FORMAT_VERSION = 3
"""The format that is written. Every earlier one is read."""

_HARMLESS = (".DS_Store", "Thumbs.db", ".ipynb_checkpoints", "lost+found")
_LOCKS = {"lock", "lease"}
_LEASE_SECONDS = 20.0


def read_raw_info(path: Path) -> dict[str, Any]:
    """The content of run.json as it is stored, if this version can read the run."""
    try:
        info = read_json(path / "run.json")
        version = info["format_version"] + 0
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} is not a gridtrain run: it has no run.json.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path / 'run.json'} is damaged, or is not gridtrain's ({error}). Choose a new "
            f'out=. If this is a run, put {{"format_version": {FORMAT_VERSION}}} in that file and '
            "run its command again."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this gridtrain reads up to "
            f"{FORMAT_VERSION}. Upgrade gridtrain, or choose a new out=."
        )
    return info


def is_run(path: Path) -> bool:
    """True for a run, False for a folder that may become one. Anything else is refused."""
    if path.exists() and not path.is_dir():
        raise InputError(f"out={path}: this is a file. Choose a folder.")
    names = set(os.listdir(path)) if path.exists() else set()
    if "store" in names and (path / "store").is_dir() and {*os.listdir(path / "store")} <= _LOCKS:
        names.remove("store")  # its first writer has got no further
    if (path / "run.json").exists():  # asked last, as that writer may be at work
        read_raw_info(path)
        return True
    others = sorted(n for n in names if n not in _HARMLESS and not n.startswith(PARTIAL))
    if others:
        raise InputError(
            f"out={path}: this folder is not a gridtrain run, and is not empty (it has "
            f"{others[0]}). Choose a new or empty folder."
        )
    return False


def new_default_folder() -> Path:
    """A folder under outputs/ that no other run has, even one started in the same second."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in itertools.count(1):
        path = Path("outputs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        path.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Makes the folder a run if it is not one, and holds it against a second writer."""
    is_run(path)
    (path / "store").mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquired(path / "store")
    except filelock.Timeout:
        raise InputError(
            f"out={path}: another gridtrain is writing to this folder. Wait for it to finish, "
            "or choose a new out=."
        ) from None
    try:
        if not is_run(path):  # under the lock, or the loser of a race could replace run.json
            write_json(path / "run.json", {"format_version": FORMAT_VERSION})
        (path / "store" / "programs").mkdir(exist_ok=True)
        yield
    finally:
        lock.release()


def _acquired(store: Path) -> filelock.BaseFileLock:
    """A lock that does not outlive its holder, so that a crash leaves nothing to clean."""
    lock: filelock.BaseFileLock = filelock.FileLock(store / "lock", fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        # There is no flock, as on some Lustre mounts. A lease ends once nobody renews it.
        lock = filelock.SoftFileLease(store / "lease", lease_duration=_LEASE_SECONDS)
        lock.acquire(timeout=1.5 * _LEASE_SECONDS)
    return lock


def delete_leftovers(run: Path) -> None:
    """Removes what a crash left half written. The caller holds the folder."""
    for folder in (run, run / "store", run / "store" / "programs"):
        for leftover in folder.glob(f"{PARTIAL}*"):
            delete(leftover)


def delete(path: Path) -> None:
    """Removes a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_program(run: Path, id_: str, program: dict[str, Any]) -> None:
    """Stores a group's fingerprint, with what is needed to load its members."""
    write_json(run / "store" / "programs" / f"{id_}.json", program)


def program_ids(run: Path) -> list[str]:
    """The ids of every fingerprint that a command has stored."""
    return sorted(path.stem for path in (run / "store" / "programs").glob("*.json"))


def read_program(run: Path, id_: str) -> dict[str, Any]:
    """What `write_program` stored."""
    path = run / "store" / "programs" / f"{id_}.json"
    try:
        return migrate.fingerprint(read_json(path))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is missing or damaged, so there is no telling what these members were "
            "trained on. Choose a new out=, or add overwrite=true."
        ) from None
