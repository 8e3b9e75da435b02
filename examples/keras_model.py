"""Sweep a Keras 3 model. It needs the `keras` extra."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras
import numpy as np

import gridtrain as gt


def model(hidden=32):
    layers = keras.layers
    return keras.Sequential([layers.Dense(hidden, "relu"), layers.Dropout(0.1), layers.Dense(2)])


x = np.random.default_rng(0).normal(size=(1000, 2))
y = (x[:, 0] * x[:, 1] > 0).astype(int)

task = gt.Task(model=model, train=(x[:800], y[:800]), val=(x[800:], y[800:]))
results = gt.run(task, gt.Grid(lr=[1e-4, 1e-2], seed=range(2)), steps=300)

print(results)
