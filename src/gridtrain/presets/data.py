"""The built-in data sets, by name."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.data.arrays import gather, split_arrays
from gridtrain.data.dataset import Dataset
from gridtrain.data.splitting import USUAL, Scheme, Splitting
from gridtrain.data.targets import Targets, task_rule
from gridtrain.errors import suggest
from gridtrain.grid import rules

__all__ = ["DATA", "digits", "file", "modular", "split_arrays"]

# Two-hot inputs take 8p³ bytes, which is 1 GB at the limit.
_MAX_MODULUS = 512
_MAX_TOKEN_MODULUS = 4096


def digits(
    *,
    train_fraction: float = 0.8,
    label_noise: float = 0.0,
    seed: int = 0,
    test_fraction: float = 0.0,
    folds: int | None = None,
    fold: int = 0,
    scheme: Scheme = USUAL,
) -> Dataset:
    """The 1,797 UCI handwritten digits: 8×8 pixels in 0–1, and 10 classes."""
    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold, scheme)
    table = np.load(Path(__file__).with_name("digits.npy"))
    x = table[:, :-1].reshape(-1, 8, 8).astype(np.float32) / 16
    y = table[:, -1].astype(np.int32)
    return gather(x, Targets(y, 10), splitting.rows(len(y), y), splitting, "digits")


def modular(
    *,
    p: int = 97,
    tokens: bool = False,
    train_fraction: float = 0.8,
    label_noise: float = 0.0,
    seed: int = 0,
    test_fraction: float = 0.0,
    folds: int | None = None,
    fold: int = 0,
    scheme: Scheme = USUAL,
) -> Dataset:
    """Every pair (a, b) with the class (a + b) mod p, as two one-hot vectors or two token ids."""
    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold, scheme)
    tokens = rules.flag("data.tokens", tokens)
    p = rules.whole(2, _MAX_TOKEN_MODULUS if tokens else _MAX_MODULUS)("data.p", p)
    pair = np.arange(p * p, dtype=np.int32)
    a, b = np.divmod(pair, p)
    if tokens:
        x = np.stack([a, b], axis=1)
    else:
        x = np.zeros((p * p, 2 * p), np.float32)
        x[pair, a] = x[pair, p + b] = 1
    # Not stratified: the published results draw the training pairs at random.
    return gather(x, Targets((a + b) % p, p), splitting.rows(p * p), splitting, "modular")


def file(
    *,
    path: str,
    target: str | Sequence[str] | None = None,
    task: str = "auto",
    scale_target: bool = False,
    val_path: str | None = None,
    test_path: str | None = None,
    categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool = True,
    quotes: bool | None = None,
    day_first: bool | None = None,
    tokens: bool = False,
    train_fraction: float = 0.8,
    label_noise: float = 0.0,
    seed: int = 0,
    test_fraction: float = 0.0,
    folds: int | None = None,
    fold: int = 0,
    scheme: Scheme = USUAL,
) -> Dataset:
    """A CSV, TSV, Parquet or .npz file, or a folder of IDX files. docs/data.md has the keys."""
    keys = {**locals()}
    from gridtrain.data import amounts
    from gridtrain.data.files.array_files import holds_arrays, load_arrays
    from gridtrain.data.files.table_files import load_table
    from gridtrain.data.tables.options import table_options

    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold, scheme)
    task = task_rule("data.task", task)
    tokens = rules.flag("data.tokens", tokens)
    finish = amounts.scaled if rules.flag("data.scale_target", scale_target) else amounts.unscaled
    options = table_options(keys)
    paths = {"train": _existing("data.path", path)}
    is_arrays = holds_arrays(paths["train"])
    for split, other in (("val", val_path), ("test", test_path)):
        if other is not None:
            paths[split] = _existing(f"data.{split}_path", other)
            if holds_arrays(paths[split]) != is_arrays:
                kind = "arrays" if is_arrays else "a table"
                raise rules.refuse(f"data.{split}_path", other, f"it must hold {kind}, like {path}")

    if not is_arrays:
        if tokens:
            raise rules.refuse("data.tokens", "true", "this is for .npz files, not for tables")
        return finish(load_table(paths, splitting, task, options))
    for key, value in options.changed().items():
        if (key, value) != ("target", "y"):
            raise rules.refuse(f"data.{key}", value, f"this is for tables, but {path} holds arrays")
    return finish(load_arrays(paths, splitting, task, tokens))


def _existing(key: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise rules.refuse(key, value, "this must be the path of a file")
    if "://" in str(value):
        raise rules.refuse(key, value, "this must be a local file. Download it first")
    path = Path(os.path.expanduser(value))
    # os.path, as Path's own tests raise on a name that is too long or a folder that is closed.
    if os.path.isfile(path) or os.path.isdir(path):
        return path
    if os.path.exists(path):
        raise rules.refuse(key, value, "this must be a regular file, which can be read again")
    hint = suggest(path.name, glob.glob("*", root_dir=path.parent), "")
    raise rules.refuse(
        key, value, f"there is no such file in {path.absolute().parent}. {hint}".strip()
    )


DATA: dict[str, Callable[..., Dataset]] = {"digits": digits, "modular": modular, "file": file}
