"""Random searches over code that takes no tracer: Flax's `Dropout`, and Optax's warmup schedule.

`ordinary.py OUT CASE RUNNER CONFIGS [STEPS]` runs one in this process, and writes JSON to OUT.
"""

import functools
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from cases import models

LOSS = optax.softmax_cross_entropy_with_integer_labels


class DroppingMLP(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(nn.Dense(32)(x)))
        return nn.Dense(10)(x)


def _normal_rows() -> models.Splits:
    x = np.random.default_rng(0).normal(size=(1800, 64)).astype(np.float32)
    y = x[:, :10].argmax(1)
    return (x[:1400], y[:1400]), (x[1400:], y[1400:])


@dataclass(frozen=True)
class RandomSearch:
    """Over the rate, the decay, the dropout and the warmup."""

    model: Callable[[float], nn.Module]
    data: Callable[[], models.Splits]
    steps: int
    batch_size: int
    rates: tuple[float, float]
    evaluations: int

    def optimizer(self, lr: float, weight_decay: float, warmup: int) -> Any:
        schedule = optax.warmup_cosine_decay_schedule(0.0, lr, warmup, self.steps)
        return optax.adamw(schedule, weight_decay=weight_decay)

    @property
    def warmups(self) -> tuple[int, int]:
        return max(1, self.steps // 100), 3 * self.steps // 10

    def gridtrain(self, configs: int, **keys: Any) -> list[float]:
        import gridtrain as gt

        grid = gt.Grid(
            lr=gt.interval(*self.rates, log=True),
            weight_decay=gt.interval(1e-4, 1e-1, log=True),
            dropout=gt.interval(0.01, 0.5),
            warmup=gt.interval(*self.warmups, integer=True),
        )
        train, val = self.data()
        task = gt.Task(model=self.model, optimizer=self.optimizer, loss=LOSS, train=train, val=val)
        keys |= {"steps": self.steps, "eval_every": self.steps // self.evaluations}
        with tempfile.TemporaryDirectory() as out:
            results = gt.run(
                task, grid, samples=configs, batch_size=self.batch_size, out=out, quiet=True, **keys
            )
            return results.members.val_loss.tolist()

    def optuna(self, configs: int) -> list[float]:
        """An ordinary script for each trial, on every core. It scores only at the end."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        study.optimize(functools.partial(self._trial, *self.data()), n_trials=configs, n_jobs=-1)
        return [trial.value for trial in study.trials]

    def _trial(self, train: Any, val: Any, trial: Any) -> float:
        model = self.model(trial.suggest_float("dropout", 0.01, 0.5))
        optimizer = self.optimizer(
            trial.suggest_float("lr", *self.rates, log=True),
            trial.suggest_float("weight_decay", 1e-4, 1e-1, log=True),
            trial.suggest_int("warmup", *self.warmups),
        )

        def loss(params: Any, x: Any, y: Any, train: bool, **rngs: Any) -> jax.Array:
            return LOSS(model.apply(params, x, train, rngs=rngs), y).mean()

        @jax.jit
        def step(params: Any, moments: Any, x: Any, y: Any, index: int) -> Any:
            key = jax.random.fold_in(jax.random.key(0), index)
            grads = jax.grad(loss)(params, x, y, True, dropout=key)
            updates, moments = optimizer.update(grads, moments, params)
            return optax.apply_updates(params, updates), moments

        (x, y), shape = train, (self.steps, self.batch_size)
        params = model.init(jax.random.key(0), x[:1], False)
        state = params, optimizer.init(params)
        for index, rows in enumerate(np.random.default_rng(0).integers(0, len(x), shape)):
            state = step(*state, x[rows], y[rows], index)
        return float(loss(state[0], *val, False))


CASES = {
    "mlp": RandomSearch(DroppingMLP, _normal_rows, 1000, 32, (1e-4, 1e-1), evaluations=10),
    "language": RandomSearch(
        lambda dropout: models.LanguageModel(64, 128, dropout=dropout),
        functools.partial(models.text, rows=1024, length=32),
        steps=80,
        batch_size=16,
        rates=(1e-4, 1e-2),
        evaluations=1,
    ),
}


def main(out: str, name: str, runner: str, configs: str, steps: str | None = None) -> None:
    case, compiles = CASES[name], []
    case = replace(case, steps=int(steps)) if steps else case

    def listen(event: str, seconds: float, fun_name: str = "", **_: Any) -> None:
        is_step = fun_name in ("jit(advance)", "jit(step)")
        if is_step and event.endswith("jaxpr_to_mlir_module_duration"):
            compiles.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    if runner == "optuna":
        scores = case.optuna(int(configs))
    else:
        scores = case.gridtrain(int(configs), sampler=runner)
    Path(out).write_text(json.dumps({"scores": scores, "compiles": len(compiles)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
