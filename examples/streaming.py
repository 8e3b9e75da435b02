"""Train on data that is never in memory at once. A PyTorch or Grain loader fits the same place."""

import tempfile
from pathlib import Path

import numpy as np

import gridtrain as gt


class Batches:
    """Anything that can be iterated again and again will do. A last batch may be short."""

    def __init__(self, files, size=64):
        self.files, self.size = files, size

    def __iter__(self):
        for file in self.files:
            with np.load(file) as shard:
                x, y = shard["x"], shard["y"]
            for start in range(0, len(x), self.size):
                yield x[start : start + self.size], y[start : start + self.size]


with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder, f"{index}.npz") for index in range(5)]
    for index, file in enumerate(files):
        x = np.random.default_rng(index).normal(size=(300, 2))
        np.savez(file, x=x, y=(x[:, 0] * x[:, 1] > 0).astype(int))

    task = gt.Task(model="mlp", train=Batches(files[:4]), val=Batches(files[4:]))
    results = gt.run(task, gt.Grid(lr=[1e-4, 1e-3, 1e-2]), epochs=10)

print(results)
