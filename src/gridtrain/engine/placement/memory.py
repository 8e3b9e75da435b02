"""How much memory there is, and how many members fit in it."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

from gridtrain.engine import devices
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.cost import cost
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.layouts import TILED
from gridtrain.errors import InputError
from gridtrain.grid.rules import format_size
from gridtrain.task.contract import Learner

_SHARE_OF_FREE = 0.7
_COPIES = 5
"""Copies of each state in a chunk: on the device, in the last chunk's save, and in Orbax."""
CHUNK_BYTES = 256_000_000
_CHUNK_MEMBERS = 1024
"""Tiles gain nothing from a larger chunk than these, and a finished chunk is safe on disk."""
_SLIGHT_BYTES = 32_000_000
"""A chunk may have more members, up to this much state, or its save would be its cost."""


def budget(max_memory: int | None) -> int:
    """The bytes that training may use, on all devices together."""
    free = [psutil.virtual_memory().available, *container_free()]
    cards = accelerators_free()
    if cards:
        free.append(min(cards) * len(cards))
    return min(max_memory, *free) if max_memory else int(_SHARE_OF_FREE * min(free))


def on_devices(budget: int, count: int) -> int:
    """The part of a budget that a group can use if it spans only `count` devices."""
    cards = accelerators_free()
    if count >= len(cards):
        return budget
    return min(budget, int(_SHARE_OF_FREE * min(cards)) * count)


def accelerators_free() -> list[int]:
    """The bytes left on each device that has a memory of its own."""
    stats = (device.memory_stats() for device in jax.local_devices())
    return [s["bytes_limit"] - s["bytes_in_use"] for s in stats if s and "bytes_limit" in s]


def container_free(root: Path = Path("/")) -> Iterator[int]:
    """What is left under each cgroup limit, in either version. The page cache counts as free."""
    base, folders = root / "sys/fs/cgroup", []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(path.lstrip("/"))
                folders += [base / controllers / each for each in (own, *own.parents)]
    files = [
        ("memory.max", "memory.current", "inactive_file"),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ]
    for folder in folders:
        for limit, used, cached in files:
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                with contextlib.suppress(OSError):  # a sandbox may have the limit and no more
                    stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    left += int(stats.get(cached, 0))
                yield max(0, left)


def check_one_fits(learner: Learner, spec: GroupSpec, budget: int) -> None:
    """Refuses a group of which not even one member fits, from its trace alone."""
    state, shared, _, peak, *_ = cost(learner)
    budget = on_devices(budget, devices.shared_by(spec.settings))
    if 2 * state + peak + shared > budget:
        raise too_large(spec.label, state, peak, shared, budget)


def too_large(label: str, state: int, working: int, data: int, budget: int) -> InputError:
    """The error for a member that cannot fit."""
    return InputError(
        f"one member{f' with {label}' if label else ''} needs at least "
        f"{format_size(2 * state + working + data)}: {format_size(state)} of state, as much again "
        f"to save it, {format_size(working)} for a step and {format_size(data)} of data. There "
        f"is {format_size(budget)}. Raise max_memory, lower batch_size (accumulate keeps the "
        "effective size) or eval_batch_size, or use a smaller model."
    )


def needed(group: CompiledGroup, members: int) -> int:
    """The bytes to train and save a chunk of this many members, summed over its devices."""
    layout = group.layout
    lanes = min(layout.lanes, -(-members // layout.width))
    states = _COPIES * cost(group.learner).state_bytes * max(members, layout.width)
    return group.data_bytes + lanes * group.working_bytes() + states


def chunk_size(group: CompiledGroup, budget: int) -> int:
    """The most members in a chunk: whole tiles, and at least one."""
    layout = group.layout
    if layout.name not in TILED:
        return layout.width
    round_ = layout.width * layout.lanes
    spare = budget - needed(group, round_)
    if spare < 0:
        return layout.width * max(1, layout.lanes * budget // needed(group, round_))
    state = max(1, cost(group.learner).state_bytes)
    members = max(_CHUNK_MEMBERS, _SLIGHT_BYTES // max(1000, state))
    fits = min(round_ + spare // (_COPIES * state), CHUNK_BYTES // state) // round_
    return round_ * max(1, min(fits, math.ceil(members / round_)))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller chunk might succeed."""
    text = str(error)
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text
