"""Sweep the rate and width of your own Flax linen model."""

import flax.linen as nn
import numpy as np
import optax

import gridtrain as gt


class MLP(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.relu(nn.Dense(self.hidden)(x)))


x = np.random.default_rng(0).normal(size=(1000, 2))
y = (x[:, 0] * x[:, 1] > 0).astype(int)

task = gt.Task(
    model=MLP,
    optimizer=lambda lr: optax.adam(lr),
    loss=optax.softmax_cross_entropy_with_integer_labels,
    train=(x[:800], y[:800]),
    val=(x[800:], y[800:]),
)
grid = gt.Grid(lr=gt.logspace(1e-4, 1e-1, 4), hidden=[2, 32], seed=range(2))
results = gt.run(task, grid, steps=300)

print(results)
print(results.ensemble().classify([[1.0, 1.0], [1.0, -1.0]]))
