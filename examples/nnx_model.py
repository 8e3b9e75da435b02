"""Sweep a Flax NNX model. Each member has its own batch statistics and dropout masks."""

import numpy as np
from flax import nnx

import gridtrain as gt


class Net(nnx.Module):
    def __init__(self, dropout: float, rngs: nnx.Rngs):
        self.hidden = nnx.Linear(2, 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.head = nnx.Linear(32, 2, rngs=rngs)

    def __call__(self, x):
        return self.head(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


x = np.random.default_rng(0).normal(size=(1000, 2))
y = (np.hypot(x[:, 0], x[:, 1]) > 1.2).astype(int)

task = gt.Task(model=Net, train=(x[:800], y[:800]), val=(x[800:], y[800:]))
results = gt.run(task, gt.Grid(lr=[1e-3, 1e-2], dropout=[0.1, 0.5]), steps=300)

print(results)
