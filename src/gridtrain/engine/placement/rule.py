"""The arithmetic of a layout and its width, which runs nothing. `Placement` applies it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax

from gridtrain import jaxprs
from gridtrain.engine import devices
from gridtrain.engine.budget import Budget, Need
from gridtrain.engine.cost import cost, own_cost, step_seconds
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.layouts import TILED, Layout, MeshLayout, PmapLayout, model_axis
from gridtrain.errors import InputError
from gridtrain.task.contract import Learner
from gridtrain.task.trees import named_leaves

_TILE_BYTES = 4_000_000
"""A tile is as wide as keeps its step's arrays, before fusion, within this."""
_SHARING_BYTES = 40_000_000
"""Up to this, a few members that read one batch are still faster together than in turn."""
_LONG_ROWS_BYTES = 100_000
"""A step with fewer bytes in all its arrays has only short rows."""
_WIDEST_TILE = 512
"""A tile of the tiniest members must be wide, or the calls cost as much as its steps."""
_NARROW_TILE = 8
"""Below this, small members lose speed."""
_ONE_SEED_GAIN = 1.07
"""How much padding is repaid by members that share their batch."""
_BUSY_STEP_SECONDS = 2e-4
"""A shorter step of a whole group is mostly kernel launches, which more devices do not shorten."""
_LONG_STEP_SECONDS = 5e-3
"""A tile's step of this length hides a wait for the host, and is slow to compile twice."""
_BRIEF_SECONDS = 1.5
_LONG_SECONDS = 10.0
_BLOCK_STEPS = 10
"""The steps in an inner loop. Ten divides the intervals between evaluations that people choose."""


def devices_for(
    learner: Learner, settings: Mapping[str, Any], members: int, group: int = 0
) -> tuple[jax.Device, ...]:
    """A group's devices. Groups that cannot use all accelerators take them in rotation."""
    present = devices.select(settings)
    is_auto = {settings.get("layout", "auto"), settings.get("devices", "auto")} == {"auto"}
    if devices.on_cpu() or not is_auto or devices.shared_by(settings) > 1:
        return present
    is_small = members * step_seconds(learner) < _BUSY_STEP_SECONDS
    count = 1 if is_small else min(members, len(present))
    first = group % (len(present) // count) * count
    return present[first : first + count]


def by_rule(
    learner: Learner,
    settings: Mapping[str, Any],
    seeds: Mapping[int, int],
    budget: Budget,
    group: int = 0,
) -> Layout:
    """The layout for a group with `seeds[s]` members of each seed, within `budget`."""
    chosen, cpu = devices_for(learner, settings, sum(seeds.values()), group), devices.on_cpu()
    data, model = settings.get("mesh.data", 1), settings.get("mesh.model", 1)
    name = settings.get("layout", "auto")
    # On CPU, XLA's convolution is several times slower inside a loop or a vmap.
    native = cpu and cost(learner).convolves
    tile = (
        1 if native else max(1, min(_TILE_BYTES // max(1, cost(learner).work_bytes), _WIDEST_TILE))
    )
    behind_backbone = _backbone_width(learner, seeds) if cpu and name in ("auto", "tiles") else 1
    shares_work, tile = behind_backbone > tile, max(behind_backbone, tile)
    if name == "auto" and cpu:
        tile = tile if native or shares_work else max(tile, _sharing_width(learner, seeds))
        name = "tiles" if tile > 1 else "loop"
    elif name == "auto":
        name = "pmap" if len(chosen) > 1 and data * model == 1 else "vmap"

    layout = Layout(name, 1, chosen, scan=not native)
    if devices.is_mesh(settings, name, len(chosen)):
        partitions = learner.partitions
        layout = MeshLayout(
            name, 1, chosen, scan=not native, data=data, model=model, partitions=partitions
        )
    elif name == "pmap" or len(chosen) > 1:
        layout = PmapLayout(name, 1, chosen, scan=not native)
    elif cpu and name != "vmap" and settings.get("devices", "auto") == "auto":
        layout = dataclasses.replace(layout, lanes=devices.cores(), shares_work=shares_work)

    is_small = name == "tiles" and jax.__version_info__ >= (0, 12)  # before that, neither wins
    is_small |= jaxprs.has_batched_products(learner.step_jaxpr)
    step = cost(learner)
    is_long = step.work_bytes >= _LONG_ROWS_BYTES
    layout = dataclasses.replace(layout, has_small_products=is_small, has_long_rows=is_long)

    member = Need(step.state_bytes, max(step.work_bytes // 4, step.peak_bytes))
    fits = max(1, budget.times(member) // layout.spread)
    each = {"loop": 1, "tiles": max(tile, 2)}.get(name, fits)
    per_seed, narrow = learner.source.per_seed, _NARROW_TILE * layout.spread
    layout = with_width(layout, each * layout.spread, seeds, per_seed)
    if not cpu and layout.width / layout.spread * step_seconds(learner) < _LONG_STEP_SECONDS:
        layout = dataclasses.replace(layout, block=_BLOCK_STEPS)
    if name == "tiles" and layout.width > narrow and not layout.shares_work:
        # On one batch, half the width is as fast or faster, and pads less when members stop.
        half = with_width(layout, max(layout.width // 2, narrow), seeds, per_seed)
        return half if half.one_seed or not per_seed else layout
    return layout


def is_brief(learner: Learner, member_steps: int) -> bool:
    """Whether a group's training is sure to cost less than its compile."""
    seconds = member_steps * (1e-6 + step_seconds(learner))
    return seconds < _BRIEF_SECONDS and not cost(learner).is_partial


def fills_the_cores(learner: Learner, spec: GroupSpec) -> bool:
    """Whether a group keeps every core of the CPU busy by itself, for a long time."""
    cores = devices.cores()
    seconds = spec.member_steps * (1e-5 + step_seconds(learner)) / cores
    return spec.size >= cores and seconds > _LONG_SECONDS


def _sharing_width(learner: Learner, seeds: Mapping[int, int]) -> int:
    """The widest of the small tiles whose members share a batch, with no padding or idle core."""
    counts = seeds.values() if learner.source.per_seed else ()
    for width in (8, 4, 2):
        fills = sum(seeds.values()) % (width * devices.cores()) == 0
        shares = all(count % width == 0 for count in counts)
        if fills and shares and width * cost(learner).work_bytes <= _SHARING_BYTES:
            return width
    return 1


def _backbone_width(learner: Learner, seeds: Mapping[int, int]) -> int:
    """How many members to run on one batch, if most of a step's arithmetic is then done once."""
    own, on_one_batch = own_cost(learner), max if learner.source.per_seed else sum
    if own.convolves or cost(learner).flops <= 2 * own.flops:
        return 1
    fit = _SHARING_BYTES // max(1, own.work_bytes)
    return min(on_one_batch(seeds.values()), fit, _WIDEST_TILE)


def with_width(layout: Layout, most: int, seeds: Mapping[int, int], per_seed: bool) -> Layout:
    """The widest tiles up to `most` that keep every lane busy with little padding."""
    size, spread = sum(seeds.values()), layout.spread
    most = max(spread, most - most % spread)

    def even(members: int, tiles: int) -> int:
        return math.ceil(members / tiles / spread) * spread

    if layout.shares_work:
        counts = list(seeds.values()) if per_seed else [size]
        width = even(max(counts), math.ceil(max(counts) / most))
        serial = 1 < layout.lanes <= sum(math.ceil(count / width) for count in counts)
        return dataclasses.replace(layout, width=width, one_seed=per_seed, serial=serial)
    lanes = min(layout.lanes, size)
    rounds = math.ceil(size / (most * lanes))
    width = even(size, rounds * lanes)
    layout = dataclasses.replace(
        layout, width=width, one_seed=False, serial=1 < layout.lanes <= size
    )
    if not per_seed:
        return layout
    largest = max(seeds.values())
    narrower = even(largest, math.ceil(largest / width))
    tiles = sum(math.ceil(count / narrower) for count in seeds.values())
    work = math.ceil(tiles / lanes) * narrower
    if 2 * narrower > width and work <= _ONE_SEED_GAIN * rounds * width and layout.name in TILED:
        return dataclasses.replace(layout, width=narrower, one_seed=True)
    return dataclasses.replace(layout, one_seed=len(seeds) == 1)


def check_divides(learner: Learner, parts: int) -> None:
    """Refuses a `mesh.model` that would leave the model whole on every device."""

    def divides(parts: int) -> bool:
        return parts == 1 or any(
            model_axis(name, leaf.shape, parts, learner.partitions) is not None
            for name, leaf in (
                named_leaves(learner.state_shape) | (learner.shared.weights or {})
            ).items()
        )

    if not divides(parts):
        below = next(n for n in range(parts - 1, 0, -1) if divides(n))
        above = [n for n in range(parts + 1, 4 * parts) if divides(n)][:1]
        nearest = " or ".join(f"mesh.model={n}" for n in (below, *above))
        raise InputError(f"mesh.model={parts}: this divides none of the weights. Use {nearest}.")
