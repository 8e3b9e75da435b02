"""Reinforcement learning as a Program: an actor and two vmapped critics steer a point to 0."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

import gridtrain as gt


class Critic(nn.Module):
    @nn.compact
    def __call__(self, position, action):
        x = jnp.concatenate([position, action], -1)
        return nn.Dense(1)(nn.relu(nn.Dense(32)(x)))


Twins = nn.vmap(Critic, {"params": 0}, {"params": True}, in_axes=None, axis_size=2)
actor, critics = nn.Sequential([nn.Dense(1), nn.tanh]), Twins()


@struct.dataclass
class State:
    params: dict
    optimizer: optax.OptState
    position: jax.Array  # of 64 environments


def move(position, action):
    position = jnp.clip(position + 0.5 * action, -1, 1)
    return position, -jnp.abs(position)


def init(key, lr):
    one, two = jax.random.split(key)
    zeros = jnp.zeros((64, 1))
    params = {"actor": actor.init(one, zeros), "critics": critics.init(two, zeros, zeros)}
    return State(params, optax.adam(lr).init(params), zeros)


def step(state, key, lr, discount):
    noise, resets, starts = jax.random.uniform(key, (3, 64, 1), minval=-1)
    position, fixed = jnp.where(resets > 0, starts, state.position), state.params

    def value(params, position):
        action = actor.apply(params["actor"], position)
        return critics.apply(fixed["critics"], position, action).min(0)

    action = jnp.clip(actor.apply(fixed["actor"], position) + noise, -1, 1)
    following, reward = move(position, action)
    target = reward + discount * value(fixed, following)

    def loss(params):
        errors = critics.apply(params["critics"], position, action) - target
        return jnp.mean(errors**2) - value(params, position).mean()

    updates, optimizer = optax.adam(lr).update(jax.grad(loss)(fixed), state.optimizer)
    return State(optax.apply_updates(fixed, updates), optimizer, following)


def evaluate(state):
    def act(position, _):
        return move(position, actor.apply(state.params["actor"], position))

    _, rewards = jax.lax.scan(act, jnp.linspace(-1, 1, 20)[:, None], length=10)
    return {"return": rewards.sum(0).mean()}  # -5.3 for standing still, and -0.15 at best


grid = gt.Grid(lr=[1e-4, 1e-2], discount=[0.5, 0.9], seed=range(2))
results = gt.run(gt.Program(init, step, evaluate), grid, steps=500, rank_by="return")

print(results)
