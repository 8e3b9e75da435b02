"""The cores and devices of this machine. Nothing here starts a backend until it is called."""

import contextlib
import functools
import hashlib
import math
import os
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax

from gridtrain.errors import InputError


@functools.cache
def cores() -> int:
    """The cores that this process may use, by its affinity, its quota and its worker's share."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    with contextlib.suppress(KeyError, ValueError):
        count = min(count, max(1, int(os.environ["GRIDTRAIN_CORES"])))
    return count


def leave_accelerators() -> None:
    """Starts JAX on the CPU alone. One that has started stays as it is, as does the environment."""
    before = jax.config.jax_platforms  # type: ignore[attr-defined]
    jax.config.update("jax_platforms", "cpu")
    try:
        jax.devices()
    finally:
        jax.config.update("jax_platforms", before)
    _check_one_process()


def _check_one_process() -> None:
    """Each process would train the whole grid, and each save would wait for all of them."""
    processes = jax.process_count()
    if processes > 1:
        raise InputError(
            f"JAX is running as {processes} processes, and gridtrain runs in one. Start it once, "
            "without jax.distributed.initialize, and reach the other machines with executor=ray "
            "or a Hydra launcher."
        )


def on_cpu() -> bool:
    """Whether there is no accelerator, or the user has chosen the CPU."""
    chosen = _chosen()
    return (chosen.platform if chosen else jax.default_backend()) == "cpu"


def _chosen() -> jax.Device | None:
    """The user's `jax.default_device`, which may be given as the name of a platform."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def present() -> tuple[jax.Device, ...]:
    """The devices that a run takes unasked: the one that the user has chosen, or else all."""
    chosen = _chosen()
    return (chosen,) if chosen else tuple(jax.local_devices())


def _from_the_chosen_on() -> tuple[jax.Device, ...]:
    chosen = _chosen()
    others = jax.local_devices(backend=chosen.platform if chosen else None)
    first = others.index(chosen) if chosen else 0
    return (*others[first:], *others[:first])


def shared_by(settings: Mapping[str, Any]) -> int:
    """How many devices one member takes."""
    return settings.get("mesh.data", 1) * settings.get("mesh.model", 1)


def _host_devices(settings: Mapping[str, Any]) -> int:
    """How many devices the settings call for on CPU."""
    count, shared = settings.get("devices", "auto"), shared_by(settings)
    if count != "auto":
        return count
    if shared > 1:
        return max(1, cores() // shared) * shared
    return cores() if settings.get("layout") == "pmap" else 1


def provide(placements: Iterable[Mapping[str, Any]]) -> None:
    """Makes the host devices that these settings need, if JAX has not started yet."""
    placements = list(placements)
    count = max(map(_host_devices, placements))
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not chosen and count > jax.config.jax_num_cpu_devices:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # it has started: `select` says what is missing
            jax.config.update("jax_num_cpu_devices", count)
    _check_one_process()
    for settings in placements:
        select(settings)


def select(settings: Mapping[str, Any]) -> tuple[jax.Device, ...]:
    """The devices that a group's programs may span."""
    usable, shared = _from_the_chosen_on(), shared_by(settings)
    asked = settings.get("devices", "auto")
    count = asked
    if asked == "auto":
        count = min(len(usable), _host_devices(settings)) if on_cpu() else len(present())
        count = 1 if settings.get("layout") == "vmap" and shared == 1 else count
        count = max(shared, count - count % shared)
    mesh = " ".join(
        f"{k}={settings[k]}" for k in ("mesh.data", "mesh.model") if settings.get(k, 1) > 1
    )
    if count > len(usable):
        what = mesh if asked == "auto" else f"devices={asked}"
        fix = f"Use {len(usable)} or fewer."
        if on_cpu():
            fix = f"Set JAX_NUM_CPU_DEVICES={count} before JAX starts."
        raise InputError(f"{what}: this needs {count} devices, and JAX has {len(usable)}. {fix}")
    if count % shared:
        below = count - count % shared
        nearest = " or ".join(f"devices={n}" for n in (below, below + shared) if n)
        raise InputError(
            f"devices={count} {mesh}: each member takes {shared} devices, which does not divide "
            f"{count}. Use {nearest}."
        )
    if shared > 1 and settings.get("layout") == "pmap":
        raise InputError(f"layout=pmap {mesh}: pmap only spreads members. Use layout=auto.")
    return usable[:count]


def is_mesh(settings: Mapping[str, Any], layout: str, count: int) -> bool:
    """Whether a tile on `count` devices is sharded under `jit`, and not divided by `pmap`."""
    return shared_by(settings) > 1 or (layout == "vmap" and count > 1)


def name(device: jax.Device) -> str:
    """Such as `cpu:0`, or `gpu:1 (NVIDIA H100)`."""
    kind = "" if device.platform == "cpu" else f" ({device.device_kind})"
    return f"{device.platform}:{device.id}{kind}"


@functools.cache
def processor() -> str:
    """A digest of the CPU's model and features, which compiled programs and timings depend on."""
    lines = [platform.machine()]
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in iter(file.readline, "\n"):
            if not line:
                break
            if line.startswith(("model name", "flags", "Features", "CPU part")):
                lines.append(line)
    return hashlib.sha256("".join(lines).encode()).hexdigest()[:12]
