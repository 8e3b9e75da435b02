"""The models, data and grids that every runner trains. Nothing here imports gridtrain."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

Pair = tuple[np.ndarray, np.ndarray]
LOSS = optax.softmax_cross_entropy_with_integer_labels


class MLP(nn.Module):
    hidden: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(self.hidden)(x))
        return nn.Dense(self.classes)(x)


class DropoutMLP(nn.Module):
    hidden: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        for _ in range(2):
            x = nn.Dropout(0.1, deterministic=not train)(nn.relu(nn.Dense(self.hidden)(x)))
        return nn.Dense(self.classes)(x)


class CNN(nn.Module):
    hidden: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(-1, 28, 28, 1)
        for channels in (self.hidden, 2 * self.hidden):
            x = nn.max_pool(nn.relu(nn.Conv(channels, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(self.classes)(x.reshape(len(x), -1))


class Transformer(nn.Module):
    hidden: int
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dense(self.hidden)(x.reshape(-1, 8, 8))
        x = x + self.param("position", nn.initializers.normal(0.02), x.shape[1:])
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        x = x + nn.Dense(self.hidden)(nn.gelu(nn.Dense(4 * self.hidden)(nn.LayerNorm()(x))))
        return nn.Dense(self.classes)(nn.LayerNorm()(x).mean(1))


def _split(x: np.ndarray, y: np.ndarray, train_rows: int) -> tuple[Pair, Pair]:
    order = np.random.RandomState(0).permutation(len(y))
    x, y = x[order].astype(np.float32), y[order].astype(np.int32)
    return (x[:train_rows], y[:train_rows]), (x[train_rows:], y[train_rows:])


@functools.cache
def digits() -> tuple[Pair, Pair]:
    package = Path(importlib.util.find_spec("gridtrain").origin).parent
    table = np.load(package / "presets" / "digits.npy")
    return _split(table[:, :-1] / 16, table[:, -1], 1437)


@functools.cache
def large_digits() -> tuple[Pair, Pair]:
    """The digits, scaled up to 28×28."""
    pixels = np.arange(28) * 8 // 28
    return tuple(
        (x.reshape(-1, 8, 8)[:, pixels][:, :, pixels].reshape(-1, 784), y) for x, y in digits()
    )


@functools.cache
def modular() -> tuple[Pair, Pair]:
    a, b = np.divmod(np.arange(97 * 97), 97)
    return _split(np.hstack([np.eye(97)[a], np.eye(97)[b]]), (a + b) % 97, 4704)


def optimizer(kind: str, lr: Any, weight_decay: Any) -> optax.GradientTransformation:
    if kind == "adamw":
        return optax.adamw(lr, weight_decay=weight_decay)
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(lr, momentum=0.9))


@dataclass(frozen=True, eq=False)
class Workload:
    """A grid, in the order hidden × kind × lr × weight_decay × seed."""

    architecture: Callable[[int, int], nn.Module]
    data: Callable[[], tuple[Pair, Pair]]
    hidden: Sequence[int]
    batch_size: int
    steps: int
    rates: int
    decays: Sequence[float] = (0.0, 0.01)
    seeds: int = 2
    kinds: Sequence[str] = ("adamw",)
    evaluations: int = 2
    shared_batches: bool = False

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {
            "hidden": list(self.hidden),
            "kind": list(self.kinds),
            # Higher rates amplify rounding, and then two correct runs need not agree.
            "lr": [float(f"{rate:.4g}") for rate in np.geomspace(1e-4, 2e-3, self.rates)],
            "weight_decay": list(self.decays),
            "seed": list(range(self.seeds)),
        }

    @property
    def members(self) -> list[dict[str, Any]]:
        axes = self.axes
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]

    @property
    def eval_every(self) -> int:
        return self.steps // self.evaluations

    def model(self, hidden: int) -> nn.Module:
        return self.architecture(hidden, int(self.data()[0][1].max()) + 1)

    def batches(self, seed: int) -> np.ndarray:
        """The rows of each step's batch: shuffled epochs, one after another."""
        rows, needed = len(self.data()[0][1]), self.steps * self.batch_size
        seed = 0 if self.shared_batches else seed
        epochs = [
            np.random.RandomState([seed, e]).permutation(rows) for e in range(-(-needed // rows))
        ]
        return np.concatenate(epochs)[:needed].reshape(self.steps, -1).astype(np.int32)


_DECAYS = (0.0, 1e-3, 1e-2, 0.1)
_TINY = Workload(MLP, digits, [32], 32, 1000, 16, _DECAYS, seeds=4)

WORKLOADS = {
    "tiny": replace(_TINY, steps=400),
    "tiny-shared": replace(_TINY, steps=400, shared_batches=True),
    "mid": Workload(MLP, large_digits, [128], 128, 80, 8),
    "wide": Workload(MLP, modular, [1000], 512, 50, 2),
    "cnn": Workload(CNN, large_digits, [8], 32, 100, 2),
    "transformer": Workload(Transformer, digits, [32], 32, 120, 4),
    "dropout": Workload(DropoutMLP, digits, [64], 32, 400, 16),
    "mixed": Workload(MLP, digits, [16, 32, 64, 128], 32, 1000, 2, kinds=("adamw", "sgd")),
    "digits-64": replace(_TINY, rates=4, evaluations=10),
    "digits-256": replace(_TINY, evaluations=10),
}
