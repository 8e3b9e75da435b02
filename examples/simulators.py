"""Run different simulators, each a different number of times. Each compiles once."""

import jax
import jax.numpy as jnp
import numpy as np

import gridtrain as gt


def darts(key):
    """An estimate of pi."""
    points = jax.random.uniform(key, (1000, 2))
    return 4 * jnp.mean(jnp.sum(points**2, -1) < 1)


def walk(key, drift):
    """Where a random walk stands after 100 steps."""
    return jnp.sum(drift + jax.random.normal(key, (100,)))


def simulate(key, simulator, **settings):
    return simulator(key, **settings)


grid = gt.Grid(simulator=darts, seed=range(20))
grid += gt.Grid(simulator=walk, drift=[0.0, 0.5], seed=range(200))
outputs = np.array(gt.map(simulate, grid))

pi, (still, drifting) = outputs[:20].mean(), outputs[20:].reshape(2, 200).mean(1)
print(f"pi is about {pi:.2f}; the walks end near {still:.1f} and {drifting:.1f}")
