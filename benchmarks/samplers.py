"""TPE in rounds: its result against Sobol's, and its time against Optuna's own loop.

    python benchmarks/samplers.py [--only quality|time] [--tasks ...] [--trials 128] [--seeds 1]

A search chooses on validation rows. Its choice is then trained on eight other seeds and scored on
other rows. Each repeat has its own split, seeds and Sobol sequence.
"""

import argparse
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
from scipy import stats

import gridtrain as gt
from gridtrain.grid import sampling

Pair = tuple[np.ndarray, np.ndarray]
ROWS, STEPS, BATCH, FRESH_SEEDS = 4000, 1000, 64, 8
SPACE = {
    "lr": gt.interval(1e-4, 0.3, log=True),
    "weight_decay": gt.interval(1e-4, 1, log=True),
    "b1": gt.interval(0.5, 0.99),
    "b2": gt.interval(0.9, 0.9999),
    "scale": gt.interval(0.01, 10, log=True),
}
KEYS = {"steps": STEPS, "eval_every": STEPS, "batch_size": BATCH, "keep": "none", "quiet": True}
KEYS |= {"out": False}


class Net(nn.Module):
    outputs: int
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def init(key: jax.Array, shape: tuple[int, int], dtype: Any) -> jax.Array:
            return self.scale * nn.initializers.lecun_normal()(key, shape, dtype)

        return nn.Dense(self.outputs)(nn.relu(nn.Dense(32, kernel_init=init)(x)))


@functools.cache
def mnist_1d() -> Pair:
    """Generated here. The package's `get_dataset` would download a copy."""
    from mnist1d.data import get_dataset_args, make_dataset

    arguments = get_dataset_args()
    arguments.num_samples, arguments.train_split = 3 * ROWS, 1.0
    made = make_dataset(arguments)
    return made["x"].astype(np.float32), made["y"].astype(np.int32)


@functools.cache
def friedman() -> Pair:
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(3 * ROWS, noise=1.0, random_state=0)
    x, y = stats.zscore(x), stats.zscore(y)[:, None]
    return x.astype(np.float32), y.astype(np.float32)


TASKS = {
    "MNIST-1D": (mnist_1d, 10, optax.softmax_cross_entropy_with_integer_labels),
    "Friedman": (friedman, 1, optax.squared_error),
}


def splits(name: str, repeat: int) -> list[Pair]:
    """The rows to train on, to choose on, and to judge on."""
    x, y = TASKS[name][0]()
    return [(x[r], y[r]) for r in np.split(np.random.default_rng(repeat).permutation(len(y)), 3)]


def task(name: str, train: Pair, val: Pair) -> gt.Task:
    _, outputs, loss = TASKS[name]
    model = functools.partial(Net, outputs)
    return gt.Task(model=model, optimizer=optax.adamw, loss=loss, train=train, val=val)


def config_losses(results: gt.Results) -> pd.Series:
    """Each config's mean over its seeds, in the order in which they were drawn."""
    return results.members.groupby(list(SPACE), sort=False).val_loss.mean(skipna=False)


def judged(name: str, repeat: int, trials: int, seeds: int) -> list[list[float]]:
    """The loss of what TPE chose, and Sobol with as many configs and twice as many.

    The first list is on fresh seeds and rows, and the second on those that made the choice.
    """
    train, val, held_out = splits(name, repeat)
    space = SPACE | {"seed": [repeat + 100_000 * index for index in range(seeds)]}
    search = functools.partial(gt.run, task(name, train, val), space, **KEYS)
    with mock.patch.object(sampling, "_SEED", repeat):
        drawn = search(samples=trials, sampler="tpe"), search(samples=2 * trials)
    tpe, sobol = map(config_losses, drawn)
    searches = tpe, sobol.iloc[:trials], sobol
    chosen = [losses.idxmin() for losses in searches]
    grid = gt.Grid.zip({key: [float(each[i]) for each in chosen] for i, key in enumerate(SPACE)})
    fresh = gt.Grid(seed=range(1000 * (repeat + 1), 1000 * (repeat + 1) + FRESH_SEEDS))
    retrained = config_losses(gt.run(task(name, train, held_out), grid * fresh, **KEYS))
    return [retrained.loc[chosen].tolist(), [losses.min() for losses in searches]]


def quality(
    names: list[str], repeats: int, trials: int, seeds: int
) -> Iterator[tuple[bool | None, str]]:
    for name in names:
        losses = np.array([judged(name, repeat, trials, seeds) for repeat in range(repeats)])
        for is_fresh, (tpe, *sobols) in zip((True, False), losses.transpose(1, 2, 0), strict=True):
            for times, sobol in enumerate(sobols, 1):
                gain = stats.ttest_rel(sobol, tpe).confidence_interval()
                yield (
                    tpe.mean() <= sobol.mean() if is_fresh and times == 2 else None,
                    f"{name}, {'fresh' if is_fresh else 'as chosen'}: {tpe.mean():.4f} from "
                    f"{trials} of TPE, {sobol.mean():.4f} from {times * trials} of Sobol. "
                    f"TPE gains {gain.low:.4f} to {gain.high:.4f} (95%), "
                    f"and is better in {(tpe < sobol).sum()} of {repeats}",
                )


def in_rounds(train: Pair, val: Pair, trials: int) -> float:
    keys = KEYS | {"samples": trials, "sampler": "tpe", "compile_cache": False}
    return gt.run(task("MNIST-1D", train, val), SPACE, **keys).members.val_loss.min()


def one_by_one(train: Pair, val: Pair, trials: int, *, compiles_once: bool = False) -> float:
    """Optuna's loop around an ordinary script, which jits its step for its own settings.

    With `compiles_once`, around an expert's: one scan, with the settings as its arguments.
    """
    import optuna

    _, outputs, loss = TASKS["MNIST-1D"]
    train, val = jax.device_put((train, val))
    epochs = [np.random.default_rng(e).permutation(ROWS) for e in range(STEPS * BATCH // ROWS + 1)]
    batches = np.concatenate(epochs)[: STEPS * BATCH].reshape(STEPS, BATCH).astype(np.int32)

    def run(train: Pair, val: Pair, lr: Any, scale: Any, **adam: Any) -> jax.Array:
        model, optimizer = Net(outputs, scale), optax.adamw(lr, **adam)

        def step(state: Any, rows: Any, x: Any, y: Any) -> Any:
            grads = jax.grad(lambda p: loss(model.apply(p, x[rows]), y[rows]).mean())(state[0])
            updates, moments = optimizer.update(grads, state[1], state[0])
            return optax.apply_updates(state[0], updates), moments

        params = model.init(jax.random.key(0), train[0][:1])
        state = params, optimizer.init(params)
        if compiles_once:
            state, _ = jax.lax.scan(lambda s, rows: (step(s, rows, *train), None), state, batches)
        else:
            jitted = jax.jit(step)
            for rows in batches:
                state = jitted(state, rows, *train)
        return loss(model.apply(state[0], val[0]), val[1]).mean()

    script = jax.jit(run) if compiles_once else run

    def objective(trial: optuna.Trial) -> float:
        settings = {k: trial.suggest_float(k, a.low, a.high, log=a.log) for k, a in SPACE.items()}
        return float(script(train, val, **settings))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, trials)
    return study.best_value


def timed(search: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """The seconds and the best loss. They include compiling, and leave out importing JAX."""
    started = time.perf_counter()
    best = search(*arguments)
    return time.perf_counter() - started, best


def speed(trials: int) -> Iterator[tuple[bool | None, str]]:
    def in_fresh_process(search: Callable[..., float]) -> tuple[float, float]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(timed, (search, *splits("MNIST-1D", 0)[:2], trials))

    ours, best = in_fresh_process(in_rounds)
    yield None, f"{trials} configs in rounds: {ours:.1f} s, best {best:.4f}"
    for name, once in {"a scan compiled once": True, "an ordinary script": False}.items():
        theirs, best = in_fresh_process(functools.partial(one_by_one, compiles_once=once))
        yield (
            None if once else 20 * ours <= theirs,
            f"Optuna on {name}: {theirs:.1f} s, {theirs / ours:.1f} times as long, best {best:.4f}",
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["quality", "time"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--trials", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=1, help="for each config of a search")
    flags = parser.parse_args()
    parts = {
        "quality": quality(flags.tasks, flags.repeats, flags.trials, flags.seeds),
        "time": speed(flags.trials),
    }
    missed = False
    for part in [flags.only] if flags.only else parts:
        for passed, text in parts[part]:
            print(
                f"{'    ' if passed is None else 'pass' if passed else 'MISS'}  {text}", flush=True
            )
            missed |= passed is not None and not passed
    return missed


if __name__ == "__main__":
    sys.exit(main())
