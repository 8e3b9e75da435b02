"""How much memory there is, and how many members fit in it."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from gridtrain.engine import devices
from gridtrain.engine.budget import Budget, Need
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.cost import cost
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.layouts import TILED
from gridtrain.errors import InputError
from gridtrain.grid.rules import format_size
from gridtrain.task.contract import Learner

_SHARE_OF_FREE = 0.7
CHUNK_BYTES = 256_000_000
_CHUNK_MEMBERS = 1024
"""Tiles gain nothing from a larger chunk than these, and a finished chunk is safe on disk."""
_SLIGHT_BYTES = 32_000_000
"""A chunk may have more members, up to this much state, or its save would be its cost."""


def budget(max_memory: int | None) -> Budget:
    """What training may use. `max_memory` limits the host, and all cards together."""

    def allowed(free: int) -> int:
        return min(max_memory, free) if max_memory else int(_SHARE_OF_FREE * free)

    host, cards = min([psutil.virtual_memory().available, *container_free()]), accelerators_free()
    return Budget(allowed(host), allowed(min(cards) * len(cards)) if cards else None)


def on_devices(budget: Budget, count: int) -> Budget:
    """The part of a budget that a group can use if it spans only `count` devices."""
    cards = accelerators_free()
    if count >= len(cards):
        return budget
    return budget._replace(cards=min(budget.device, int(_SHARE_OF_FREE * min(cards)) * count))


def accelerators_free() -> list[int]:
    """The bytes left on each device that has a memory of its own."""
    stats = (device.memory_stats() for device in devices.present())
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


def check_one_fits(learner: Learner, spec: GroupSpec, budget: Budget) -> None:
    """Refuses a group of which not even one member fits, from its trace alone."""
    state, shared, _, peak, *_ = cost(learner)
    budget = on_devices(budget, devices.shared_by(spec.settings))
    check_least(spec.label, state, peak, shared, budget)


def check_least(label: str, state: int, working: int, data: int, budget: Budget) -> None:
    """Refuses a member that cannot fit, with these bytes of state, for a step and of data."""
    member = f"one member{f' with {label}' if label else ''}"
    if budget.cards is not None and state > budget.host:
        raise InputError(
            f"{member} has {format_size(state)} of state, which is saved through the host's "
            f"memory. There is {format_size(budget.host)} of that. Ask for more, as with a "
            "launcher's mem_gb, or raise max_memory."
        )
    if 2 * state + working + data > budget.device:
        where = "" if budget.cards is None else " on the device"
        raise InputError(
            f"{member} needs at least {format_size(2 * state + working + data)}: "
            f"{format_size(state)} of state, as much again to save it, {format_size(working)} for "
            f"a step and {format_size(data)} of data. There is {format_size(budget.device)}"
            f"{where}. Raise max_memory, lower batch_size (accumulate keeps the effective size) "
            "or eval_batch_size, or use a smaller model."
        )


def needed(group: CompiledGroup, members: int) -> Need:
    """What it takes to train a chunk of this many members, summed over its devices."""
    layout = group.layout
    lanes = min(layout.lanes, -(-members // layout.width))
    states = cost(group.learner).state_bytes * max(members, layout.width)
    return Need(states, group.data_bytes + lanes * group.working_bytes())


def chunk_size(group: CompiledGroup, budget: Budget) -> int:
    """The most members in a chunk: whole tiles, and at least one."""
    layout = group.layout
    if layout.name not in TILED:
        return layout.width
    round_ = layout.width * layout.lanes
    least = needed(group, round_)
    if budget.times(least) < 1:
        return layout.width * max(1, int(layout.lanes * budget.times(least)))
    state = max(1, cost(group.learner).state_bytes)
    members = max(_CHUNK_MEMBERS, _SLIGHT_BYTES // max(1000, state))
    more = int(budget.after(least).times(Need(state)))
    fits = min(round_ + more, CHUNK_BYTES // state) // round_
    return round_ * max(1, min(fits, math.ceil(members / round_)))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller chunk might succeed."""
    text = str(error)
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text
