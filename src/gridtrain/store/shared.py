"""store/shared/: the frozen arrays that members have in common, each in a file named by its digest.

A fingerprint lists those of its members. Equal arrays are one file, whichever groups use them.
"""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from gridtrain.data.splits import hash_arrays
from gridtrain.errors import RunError
from gridtrain.store.directory import read_program
from gridtrain.store.files import partial_path, sync
from gridtrain.store.save import Arrays

Listing = Mapping[str, Mapping[str, str]]
"""By an array's name in a state, its `digest` and its `dtype`, which a .npy may not know."""


def _file(run: Path, digest: str) -> Path:
    return run / "store" / "shared" / f"{digest}.npy"


def write(run: Path, arrays: Arrays) -> Listing:
    """Stores the arrays that the run does not have yet."""
    listing = {n: {"digest": hash_arrays(a), "dtype": a.dtype.name} for n, a in arrays.items()}
    for name, entry in listing.items():
        path = _file(run, entry["digest"])
        if path.exists():
            continue
        path.parent.mkdir(exist_ok=True)
        partial = partial_path(run / "store")
        try:
            with partial.open("wb") as file:
                np.save(file, arrays[name], allow_pickle=False)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    sync(run / "store" / "shared")
    return listing


def _intact(run: Path, digest: str, dtype: str) -> np.ndarray | None:
    # NumPy raises many kinds on a bad header. A disk's own errors are no sign of damage.
    try:
        array = np.load(_file(run, digest), allow_pickle=False).view(dtype)
    except Exception as error:
        if isinstance(error, MemoryError | OSError) and not isinstance(error, FileNotFoundError):
            raise
        return None
    return array if hash_arrays(array) == digest else None


def read(run: Path, listing: Listing, known: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays by name. `known` has those already read, by digest, and gains the rest."""
    for entry in listing.values():
        digest = entry["digest"]
        if digest not in known:
            array = _intact(run, digest, entry["dtype"])
            if array is None:
                raise RunError(
                    f"the frozen weights {_file(run, digest)} are missing or damaged. Run the "
                    "sweep again, which writes them anew."
                )
            known[digest] = array
    return {name: known[entry["digest"]] for name, entry in listing.items()}


def _used_by(run: Path, programs: Collection[str]) -> dict[str, str]:
    listings = (read_program(run, id_).get("shared", {}) for id_ in programs)
    return {entry["digest"]: entry["dtype"] for each in listings for entry in each.values()}


def remove_damaged(run: Path, programs: Collection[str]) -> list[Path]:
    """Deletes the files of these fingerprints that cannot be used, so that `write` makes them."""
    used = _used_by(run, programs).items()
    damaged = [_file(run, digest) for digest, dtype in used if _intact(run, digest, dtype) is None]
    for path in damaged:
        path.unlink(missing_ok=True)
    return damaged


def prune(run: Path, programs: Collection[str]) -> None:
    """Deletes the arrays that none of these fingerprints lists."""
    files = list((run / "store" / "shared").glob("*.npy"))
    if files:
        used = _used_by(run, programs)
        for path in files:
            if path.stem not in used:
                with contextlib.suppress(PermissionError):  # on Windows, while it is being read
                    path.unlink()
