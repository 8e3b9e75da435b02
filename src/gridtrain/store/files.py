"""Writes that a reader, a crash or a full disk never sees half done."""

import contextlib
import errno
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from gridtrain.errors import RunError

PARTIAL = ".gridtrain-partial-"
"""The prefix of anything still being written. The next writer deletes what a crash left."""


def partial_path(directory: Path) -> Path:
    """A fresh name in `directory` to write under before a rename."""
    return directory / f"{PARTIAL}{uuid.uuid4().hex[:12]}"


@contextlib.contextmanager
def replace_file(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Opens a text file that takes the place of `path` only once it is whole."""
    partial = partial_path(Path(path).parent)
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def stale_as_missing() -> Iterator[None]:
    """Raises `FileNotFoundError` for NFS's ESTALE, which is for what another machine deleted."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from error


def read_bytes(path: Path) -> bytes:
    """The content of a file that another machine may be replacing or deleting."""
    with contextlib.suppress(FileNotFoundError), stale_as_missing():
        return path.read_bytes()
    return path.read_bytes()  # NFS looks the name up again, and finds the new file or none


def read_json(path: Path) -> Any:
    """A file that gridtrain wrote, which an editor may since have given a byte-order mark."""
    return json.loads(read_bytes(path).decode("utf-8-sig"))


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    """Replaces a JSON file atomically."""
    with replace_file(path) as file:
        file.write(json.dumps(value, indent=indent, default=str) + "\n")


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names, where the system can."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Turns a failed write into an error for the user."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"{path} could not be written to: {error.strerror or error}. What was saved is still "
            "good. Mend this, and run the same command again."
        ) from error
