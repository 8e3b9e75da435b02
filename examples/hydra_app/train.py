"""A Hydra app whose sweeps train together. Only its decorator is gridtrain's.

python examples/hydra_app/train.py -m optim=adam,sgd optim.lr=1e-3,1e-2,1e-1 seed=0,1,2
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from hydra.utils import instantiate

import gridtrain as gt


class MLP(nn.Module):
    hidden: list[int]
    classes: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x, train):
        for width in self.hidden:
            x = nn.Dropout(self.dropout, deterministic=not train)(nn.tanh(nn.Dense(width)(x)))
        return nn.Dense(self.classes)(x)


def spirals(rows, classes, noise, seed):
    random = np.random.default_rng(seed)
    labels, radius = random.integers(classes, size=rows), random.uniform(size=rows)
    angle = 2 * np.pi * labels / classes + 4 * radius + noise * random.normal(size=rows)
    return np.float32(radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]), labels


@gt.main(config_path="conf", config_name="config", execution_whitelist=["optax.*"])
def train(cfg):
    x, y = map(jnp.asarray, spirals(**cfg.data, seed=0))
    x_val, y_val = spirals(**cfg.data, seed=1)
    model = MLP(**cfg.model)
    optimizer = instantiate(cfg.optim.optimizer)

    def loss(params, x, y, key=None):
        rngs = {} if key is None else {"dropout": key}
        logits = model.apply(params, x, train=key is not None, rngs=rngs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def step(state, key):
        params, opt_state = state
        rows = jax.random.randint(key, (cfg.batch_size,), 0, len(x))
        value, grads = jax.value_and_grad(loss)(
            params, x[rows], y[rows], jax.random.fold_in(key, 1)
        )
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), value

    init_key, step_key = jax.random.split(jax.random.key(cfg.seed))
    params = model.init(init_key, x[:1], train=False)
    keys = jax.random.split(step_key, cfg.steps)
    (params, _), losses = jax.lax.scan(step, (params, optimizer.init(params)), keys)
    return params, {"train_loss": losses, "val_loss": loss(params, x_val, y_val)}


if __name__ == "__main__":
    train()
