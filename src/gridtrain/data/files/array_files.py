"""Data that is stored as arrays: .npz files, and folders of IDX files."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from gridtrain.data import disk
from gridtrain.data.arrays import Pair, gather, join_splits, split_notes
from gridtrain.data.dataset import Dataset
from gridtrain.data.encoding import Encoder
from gridtrain.data.phrases import listed
from gridtrain.data.splitting import Splitting
from gridtrain.data.targets import infer_targets
from gridtrain.errors import InputError
from gridtrain.grid import rules

_NPZ_NAME = re.compile(r"(?:(train|val|valid|test)_)?([xy])(?:_(train|val|valid|test))?")
_IDX_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?")
_IDX_TYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def holds_arrays(path: Path) -> bool:
    """Whether a path is for this module, and not a table."""
    if path.is_dir() or path.suffix.lower() in (".npz", ".npy"):
        return True
    return bool(_IDX_NAME.fullmatch(path.name.lower()))


def load_arrays(paths: dict[str, Path], splitting: Splitting, task: str, tokens: bool) -> Dataset:
    """The Dataset in `paths["train"]`, with any other split from the path under its name."""
    source = paths["train"].absolute().name
    splits = dict(_read(paths["train"]))
    for split in ("val", "test"):
        if split in paths:
            if split in splits:
                raise rules.refuse(f"data.{split}_path", paths[split], f"{source} has that split")
            splits[split] = _read(paths[split])["train"]
    x, y, counts = join_splits(splits["train"], splits.get("val"), splits.get("test"), source)

    notes = []
    if y.shape[1:] == (1,):
        y = y[:, 0]
    if task != "regression" and _is_one_hot(y):
        y = y.argmax(axis=1)
        task = "classification"
        notes.append("Read the one-hot rows of y as classes.")
    targets = infer_targets(y, task, "y", typed=y.dtype.kind in "iu")

    is_pixels = x.dtype == np.uint8 and x.ndim >= 3 and x.max() > 1 and not tokens
    if tokens:
        if x.dtype.kind not in "iu" or x.min() < 0 or x.max() >= 2**31:
            raise rules.refuse("data.tokens", "true", f"x in {source} must hold integers from 0 up")
        x, encoder = x.astype(np.int32), Encoder(targets.labels)
    else:
        x = x[:, None] if x.ndim == 1 else x
        encoder = Encoder(targets.labels, shape=x.shape[1:], divisor=255 if is_pixels else 1)
        x = np.divide(x, encoder.divisor, dtype=np.float32)
    if is_pixels:
        notes.append("Scaled the pixels from 0–255 to 0–1.")

    rows = splitting.rows(counts[0], targets.strata, val_count=counts[1], test_count=counts[2])
    notes += split_notes(rows, targets, splitting, counts[1])
    needed = is_pixels or targets.labels
    dataset = gather(x, targets, rows, splitting, source, notes, encoder if needed else None)
    if paths["train"].is_dir() and "val" not in paths and np.isin(counts[0], rows.val):
        name = f"the official test set of {source}"
        note = f"The validation rows are {name}. With data.folds, it stays a test set."
        return dataclasses.replace(dataset, notes=(*dataset.notes, note), official_test=name)
    return dataset


def _is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.dtype.kind not in "biuf":
        return False
    return bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())


def _read(path: Path) -> dict[str, Pair]:
    if path.is_dir():
        return _read_idx_folder(_idx_files(path))
    if _IDX_NAME.fullmatch(path.name.lower()):
        raise InputError(f"{path.name} is one IDX file. Name the folder that holds them all.")
    return _read_npz(disk.Stamp.of(path))


@functools.lru_cache(maxsize=3)
def _read_npz(stamp: disk.Stamp) -> dict[str, Pair]:
    name, how = stamp.path.name, "Save it with np.savez(path, x=x, y=y)."
    if not disk.first_bytes(stamp.path).startswith(b"PK"):
        raise InputError(f"{name} is not an .npz archive. {how}")
    found: dict[str, dict[str, np.ndarray]] = {}
    try:
        with stamp.path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            keys = archive.files
            for key in keys:
                match = _NPZ_NAME.fullmatch(key.lower())
                if match:
                    split = (match[1] or match[3] or "train").replace("valid", "val")
                    if match[2] in found.setdefault(split, {}):
                        raise InputError(f"{name} has two arrays that could be {key}. Keep one.")
                    found[split][match[2]] = archive[key]
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{name}: {key} holds Python objects, and reading a pickle could run code. "
                "Save it as numbers or text, as with .astype(float) or .astype(str)."
            ) from None
        raise InputError(f"{name} is damaged or cut short ({error}). Copy it again.") from None
    for split in ("train", *found):
        absent = {"x", "y"} - set(found.get(split, ()))
        if absent:
            missing = min(absent) if split == "train" else f"{min(absent)}_{split}"
            held = listed(keys) or "nothing"
            raise InputError(f"{name} has no array {missing!r}: it holds {held}. {how}")
    return {split: (parts["x"], parts["y"]) for split, parts in found.items()}


def _idx_files(folder: Path) -> tuple[disk.Stamp, ...]:
    """The training images and labels, then those for validation if there are any."""
    files: dict[tuple[bool, str], Path] = {}
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
    for path in paths:
        match = _IDX_NAME.fullmatch(path.name.lower())
        if match and path.is_file() and not path.name.startswith("."):
            first = files.setdefault((match[1] == "train", match[2]), path)
            # torchvision keeps each file both packed and unpacked.
            if first.name != path.name.removesuffix(".gz") and first != path:
                raise InputError(
                    f"{folder} holds both {first.name} and {path.name}. "
                    "Give each data set its own folder."
                )
    stamps = []
    has_val = any(not is_train for is_train, _ in files)
    for is_train in (True, False) if has_val else (True,):
        for part, dimensions in (("images", 3), ("labels", 1)):
            if (is_train, part) not in files:
                name = f"{'train' if is_train else 't10k'}-{part}-idx{dimensions}-ubyte"
                raise InputError(
                    f"{folder} has no {name}. "
                    "data.path must be a file, or a folder of IDX files as MNIST comes."
                )
            stamps.append(disk.Stamp.of(files[is_train, part]))
    return tuple(stamps)


@functools.lru_cache(maxsize=2)
def _read_idx_folder(stamps: tuple[disk.Stamp, ...]) -> dict[str, Pair]:
    arrays = [_read_idx(stamp.path) for stamp in stamps]
    return dict(zip(("train", "val"), zip(arrays[::2], arrays[1::2], strict=True), strict=False))


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file holds two zero bytes, the type, the rank, the shape, and then the values."""
    data = disk.read_bytes(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES or not 0 < data[3] <= 8:
        raise InputError(f"{path.name} is not an IDX file. Download it again.")
    dtype, start = np.dtype(_IDX_TYPES[data[2]]), 4 + 4 * data[3]
    shape = struct.unpack(f">{data[3]}I", data[4:start].ljust(start - 4, b"\0"))
    size = start + math.prod(shape) * dtype.itemsize
    if len(data) != size:
        raise InputError(
            f"{path.name} has {len(data):,} bytes, but its header promises {size:,}. "
            "Download it again."
        )
    return np.frombuffer(data, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))
