"""The built-in models. `outputs` and `vocabulary` come from the data."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from gridtrain.errors import InputError

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "silu": nn.silu,
    "elu": nn.elu,
    "leaky_relu": nn.leaky_relu,
    "tanh": nn.tanh,
    "sigmoid": nn.sigmoid,
    "square": jnp.square,
    "identity": lambda x: x,
}


class Dropout(nn.Module):
    """`nn.Dropout`, with the same masks, for a rate that may be traced."""

    rate: Any

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if not train or (isinstance(self.rate, int | float) and self.rate == 0):
            return x
        keep = jax.random.bernoulli(self.make_rng("dropout"), 1.0 - self.rate, x.shape)
        return jnp.where(keep, x / (1.0 - self.rate), 0).astype(x.dtype)


def _normalise(x: jax.Array, norm: str | None, train: bool) -> jax.Array:
    if norm == "batch":
        return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
    return nn.LayerNorm()(x) if norm == "layer" else x


def _floats(x: jax.Array) -> jax.Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(jnp.float32)


class MLP(nn.Module):
    """Dense layers over the flattened input."""

    outputs: int
    hidden: Sequence[int] = (32,)
    activation: str = "relu"
    bias: bool = True
    init_std: float | None = None
    dropout: float = 0.0
    norm: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        init = nn.initializers.lecun_normal() if self.init_std is None else self._normal
        x = _floats(x).reshape(len(x), -1)
        for width in self.hidden:
            x = _normalise(nn.Dense(width, self.bias, kernel_init=init)(x), self.norm, train)
            x = Dropout(self.dropout)(ACTIVATIONS[self.activation](x), train)
        return nn.Dense(self.outputs, self.bias, kernel_init=init)(x)

    @nn.nowrap
    def _normal(self, key: jax.Array, shape: Sequence[int], dtype: Any) -> jax.Array:
        return jax.random.normal(key, shape, dtype) * cast(float, self.init_std)


class CNN(nn.Module):
    """Convolutions, each followed by 2×2 max pooling, and one dense layer."""

    outputs: int
    channels: Sequence[int] = (8, 16)
    kernel: int = 3
    activation: str = "relu"
    dropout: float = 0.0
    norm: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if x.ndim not in (3, 4):
            raise InputError(
                f"model=cnn needs images, [height, width] or [height, width, channels], and each "
                f"example has shape {list(x.shape[1:])}. Use model=mlp."
            )
        x = _floats(x if x.ndim == 4 else x[..., None])
        for channels in self.channels:
            x = _normalise(nn.Conv(channels, (self.kernel, self.kernel))(x), self.norm, train)
            x = ACTIVATIONS[self.activation](x)
            if min(x.shape[1:3]) >= 2:
                x = nn.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(self.outputs)(Dropout(self.dropout)(x.reshape(len(x), -1), train))


class Transformer(nn.Module):
    """A pre-norm encoder with mean pooling.

    Integer inputs are token ids. Otherwise each row of an image is a token, and a flat vector is
    cut into two.
    """

    outputs: int
    vocabulary: int
    width: int = 32
    depth: int = 1
    heads: int = 2
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        if self.width % self.heads:
            raise InputError(
                f"model.width={self.width}: the width must be a multiple of model.heads "
                f"({self.heads}). Try {-(-self.width // self.heads) * self.heads}."
            )
        x = self._tokens(x)
        x = x + self.param("position", nn.initializers.normal(0.02), x.shape[1:])
        for _ in range(self.depth):
            attended = nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x))
            x = x + Dropout(self.dropout)(attended, train)
            hidden = nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x)))
            x = x + Dropout(self.dropout)(nn.Dense(self.width)(hidden), train)
        return nn.Dense(self.outputs)(nn.LayerNorm()(x).mean(1))

    @nn.nowrap
    def _tokens(self, x: jax.Array) -> jax.Array:
        if jnp.issubdtype(x.dtype, jnp.integer):
            return nn.Embed(self.vocabulary, self.width)(x.reshape(len(x), -1))
        if x.ndim <= 2:
            x = x.reshape(len(x), -1)
            x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2))).reshape(len(x), 2, -1)
        return nn.Dense(self.width)(x.reshape(*x.shape[:2], -1))


MODELS = {"mlp": MLP, "cnn": CNN, "transformer": Transformer}
