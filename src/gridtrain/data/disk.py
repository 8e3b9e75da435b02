"""A data file's bytes, and when they last changed."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gridtrain.errors import InputError
from gridtrain.grid.rules import format_size

MAX_BYTES = 10**9

_OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


class Stamp(NamedTuple):
    """A cache key that changes when its file does."""

    path: Path
    modified: int
    size: int

    @classmethod
    def of(cls, path: Path) -> Stamp:
        status = path.stat()
        return cls(path.absolute(), status.st_mtime_ns, status.st_size)


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format, which its extension often does not."""
    try:
        with path.open("rb") as file:
            return file.read(16)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_bytes(path: Path) -> bytes:
    """The whole file, decompressed if it is gzip, bzip2 or xz."""
    start = first_bytes(path)
    opener = next((each for magic, each in _OPENERS.items() if re.match(magic, start)), open)
    too_large = InputError(
        f"{path.name} holds more than {format_size(MAX_BYTES)}, the limit for text and IDX files. "
        "Save it as Parquet or .npz, or stream it from a data function of your own."
    )
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    blocks, size = [], 0
    try:
        with opener(path, "rb") as file:
            while block := file.read(2**24):
                size += len(block)
                if size > MAX_BYTES:
                    raise too_large
                blocks.append(block)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy it again.") from None
    return b"".join(blocks)
