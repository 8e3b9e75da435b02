"""The weights at which a member is evaluated, where they are not those that it trains.

They are found by the names of a state's arrays, so that a checkpoint is read without the code
that wrote it, and in the same way as a state on the device.
"""

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import optax

from gridtrain.task.contract import State
from gridtrain.task.trees import named_leaves, path_name

_EMA = "ema/params/"
STATISTICS = "averaged_state"
"""In a state: by name, the model's statistics for the weights that it is evaluated at."""


def start_ema(params: Any) -> State:
    """An exponential average of nothing yet. `mass` is the sum of its terms' shares."""
    return {"params": params, "mass": jnp.zeros((), optax.tree.dtype(params, "highest"))}


def update_ema(ema: State, params: Any, decay: Any) -> State:
    """The average with one more term, as `optax.ema` debiases it, also if `decay` has changed."""
    mass = jnp.asarray(decay * ema["mass"] + (1 - decay), ema["mass"].dtype)
    average = optax.incremental_update(params, ema["params"], (1 - decay) / mass)
    return {"params": optax.tree.cast_like(average, params), "mass": mass}


def for_evaluation(state: State) -> State:
    """A `Task`'s state, with the `params` and the statistics that it is scored at."""
    found = evaluation_weights(named_leaves(state))
    return jax.tree.map_with_path(lambda path, leaf: found.get(path_name(path), leaf), state)


def evaluation_weights(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The values to evaluate at, for each array of `params` and `state` that has other ones."""
    own = [name for name in arrays if name.startswith(f"{STATISTICS}/")]
    statistics = {name.removeprefix(f"{STATISTICS}/"): arrays[name] for name in own}
    return statistics | (_as_params(arrays, _EMA) or _from_optimizer(arrays))


def _from_optimizer(arrays: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for stem in _schedule_free(arrays):
        state = SimpleNamespace(b1=arrays[f"{stem}b1"], z=_as_params(arrays, f"{stem}z/"))
        trained = {name: arrays[name] for name in state.z}
        found |= optax.contrib.schedule_free_eval_params(state, trained)
    for stem in _sam(arrays):  # between its real steps, SAM stands at an adversarial point
        is_away = arrays[f"{stem}steps_since_sync"] > 0
        cached = _as_params(arrays, f"{stem}cache/").items()
        found |= {name: is_away * each + ~is_away * arrays[name] for name, each in cached}
    return {name: array.astype(arrays[name].dtype) for name, array in found.items()}


def weight_prefixes(names: Collection[str]) -> tuple[str, ...]:
    """How the names start of the arrays that are needed to use a member with this state."""
    always = "params/", "state/", f"{STATISTICS}/"
    if any(name.startswith(_EMA) for name in names):
        return *always, _EMA
    return (
        *always,
        *(stem + each for stem in _schedule_free(names) for each in ("b1", "weight_sum", "z/")),
        *(stem + each for stem in _sam(names) for each in ("steps_since_sync", "cache/")),
    )


def is_displaced(names: Collection[str]) -> bool:
    """Whether a state with these arrays is evaluated at other weights than its `params`."""
    return weight_prefixes(names) != weight_prefixes(())


def _schedule_free(names: Collection[str]) -> list[str]:
    return [stem for stem in _stems(names, "weight_sum") if f"{stem}b1" in names]


def _sam(names: Collection[str]) -> list[str]:
    stems = _stems(names, "steps_since_sync")
    return [stem for stem in stems if any(name.startswith(f"{stem}cache/") for name in names)]


def _stems(names: Collection[str], field: str) -> list[str]:
    """The path of each part of the optimizer's state that has this field."""
    found = (name for name in names if name.startswith("optimizer/") and name.endswith(f"/{field}"))
    return [name.removesuffix(field) for name in found]


def _as_params(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {f"params/{name.removeprefix(prefix)}": arrays[name] for name in names}
