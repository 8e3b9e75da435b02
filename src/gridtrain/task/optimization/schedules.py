"""Schedules of height 1. They scale each member's rate, so that all rates share one program."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import optax

from gridtrain.errors import InputError

FLOOR, WARMUP = "schedule.floor", "schedule.warmup_steps"


def unit_schedules(own_keys: Mapping[str, Any], steps: int) -> dict[str, optax.Schedule]:
    """What `height` needs at each step, by name. Nothing if the height would stay at 1."""
    name, warmup_steps = own_keys["schedule"], own_keys[WARMUP]
    unit = _unit_schedule(name, warmup_steps, steps)
    if unit is None:
        return {}
    found = {"schedule": unit}
    if own_keys[FLOOR] is not None:
        found["fallen"] = lambda count: jnp.where(count < warmup_steps, 0, 1 - unit(count))
    if own_keys["precision"] == "float64":  # JAX divides Optax's int32 count in float32
        return {name: _on_floats(schedule) for name, schedule in found.items()}
    return found


def height(values: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """The share of its rate that a member applies, from the values of `unit_schedules`."""
    if "fallen" in values:
        return values["schedule"] + settings[FLOOR] * values["fallen"]
    return values["schedule"]


def _on_floats(schedule: optax.Schedule) -> optax.Schedule:
    return lambda count: schedule(jnp.asarray(count, float))


def _unit_schedule(name: str, warmup_steps: int, steps: int) -> optax.Schedule | None:
    if name != "constant" and warmup_steps >= steps:
        raise InputError(
            f"schedule.warmup_steps={warmup_steps}: a {name} schedule needs steps after the "
            f"warmup, and the run has {steps}. Shorten the warmup."
        )
    if name == "cosine":
        after = optax.cosine_decay_schedule(1.0, steps - warmup_steps)
    elif name == "linear":
        after = optax.linear_schedule(1.0, 0.0, steps - warmup_steps)
    elif warmup_steps:
        after = optax.constant_schedule(1.0)
    else:
        return None
    if not warmup_steps:
        return after
    warmup = optax.linear_schedule(0.0, 1.0, warmup_steps)
    return optax.join_schedules([warmup, after], [warmup_steps])
