"""The built-in data sets, by name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gridtrain.data.dataset import Dataset
from gridtrain.data.splitting import Rows, Splitting
from gridtrain.grid import rules

# Two-hot inputs take 8p³ bytes and token ids 8p², so each limit is about 1 GB.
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
) -> Dataset:
    """The 1,797 UCI handwritten digits: 8×8 pixels in 0–1, and 10 classes."""
    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold)
    table = np.load(Path(__file__).with_name("digits.npy"))
    x = table[:, :-1].reshape(-1, 8, 8).astype(np.float32) / 16
    y = table[:, -1].astype(np.int32)
    return _dataset("digits", x, y, 10, splitting, splitting.rows(len(y), y))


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
) -> Dataset:
    """Every pair (a, b) with the class (a + b) mod p, as two one-hot vectors or two token ids."""
    splitting = Splitting(train_fraction, label_noise, seed, test_fraction, folds, fold)
    tokens = rules.flag("data.tokens", tokens)
    p = rules.whole(2, _MAX_TOKEN_MODULUS if tokens else _MAX_MODULUS)("data.p", p)
    pair = np.arange(p * p, dtype=np.int32)
    a, b = np.divmod(pair, p)
    if tokens:
        x = np.stack([a, b], axis=1)
    else:
        x = np.zeros((p * p, 2 * p), np.float32)
        x[pair, a] = x[pair, p + b] = 1
    return _dataset("modular", x, (a + b) % p, p, splitting, splitting.rows(p * p))


def _dataset(name, x, y, classes, splitting, rows: Rows) -> Dataset:
    train, val, test = ((x[part], y[part]) if len(part) else None for part in rows)
    train = train[0], splitting.with_noise(train[1], classes)
    return Dataset(train, val, test, classes, source=name)


DATA: dict[str, Callable[..., Dataset]] = {"digits": digits, "modular": modular}
