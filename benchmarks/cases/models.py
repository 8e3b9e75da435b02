"""The models and data that runners/workloads.py lacks."""

import functools
import gzip
import os
from pathlib import Path
from pydoc_data.topics import topics

import flax.linen as nn
import jax
import numpy as np
from runners.workloads import MLP, Pair

Splits = tuple[Pair, Pair]


class LanguageModel(nn.Module):
    """A causal transformer over bytes."""

    hidden: int
    classes: int
    depth: int = 2
    dropout: float = 0.0

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool = False) -> jax.Array:
        drop = nn.Dropout(self.dropout, deterministic=not train)
        x = nn.Embed(self.classes, self.hidden)(tokens)
        x = x + self.param("position", nn.initializers.normal(0.02), x.shape[1:])
        causal = np.tri(tokens.shape[1], dtype=bool)
        for _ in range(self.depth):
            x = x + drop(nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x), mask=causal))
            x = x + drop(
                nn.Dense(self.hidden)(nn.gelu(nn.Dense(4 * self.hidden)(nn.LayerNorm()(x))))
            )
        return nn.Dense(self.classes)(nn.LayerNorm()(x))


class Backbone(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(256)(x))
        return nn.relu(nn.Dense(256)(x))


class Headed(nn.Module):
    """A small MLP on a backbone, which is named `body`."""

    hidden: int
    classes: int

    def setup(self) -> None:
        self.body, self.head = Backbone(), MLP(self.hidden, self.classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.head(self.body(x))


def backbone_weights() -> dict[str, dict[str, np.ndarray]]:
    """Random, as what a backbone has learnt does not change its cost."""
    random = np.random.default_rng(0)
    return {
        f"Dense_{index}": {
            "kernel": random.normal(0, (2 / inputs) ** 0.5, (inputs, 256)).astype(np.float32),
            "bias": np.zeros(256, np.float32),
        }
        for index, inputs in enumerate((784, 256))
    }


def normal_rows(rows: int) -> Splits:
    """Shaped as the digits are. The label is the largest of the first ten features."""
    x = np.random.default_rng(0).standard_normal((rows, 64), np.float32)
    y = x[:, :10].argmax(1).astype(np.int32)
    return (x, y), (x[:360], y[:360])


def text(rows: int, length: int) -> Splits:
    """Python's own manual, as windows of bytes and the bytes that follow each."""
    manual = "".join(topics[name] for name in sorted(topics)).encode("ascii", "ignore")
    tokens = np.frombuffer(manual, np.uint8).astype(np.int32)[: 9 * rows // 8 * (length + 1)]
    windows = np.random.default_rng(0).permutation(tokens.reshape(-1, length + 1))
    return tuple((each[:, :-1], each[:, 1:]) for each in np.split(windows, [rows]))


@functools.cache
def fashion_mnist() -> Splits:
    """All 60,000 and 10,000 images, from the folder that sweeps.py names."""

    def read(name: str, header: int) -> np.ndarray:
        path = Path(os.environ["FASHION_MNIST"], f"{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return tuple(
        (
            read(f"{split}-images-idx3", 16).reshape(-1, 784) / np.float32(255),
            read(f"{split}-labels-idx1", 8).astype(np.int32),
        )
        for split in ("train", "t10k")
    )
