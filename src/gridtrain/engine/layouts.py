"""The shape of a tile's arrays, and where they lie on the devices.

A *tile* is the members in one call of a compiled program. Every layout is a choice of tile:

| Layout  | A tile is                                        |
|---------|--------------------------------------------------|
| `vmap`  | the whole chunk                                  |
| `pmap`  | the whole chunk, as a pmap of vmaps              |
| `tiles` | a few members, which stay in cache over a call   |
| `loop`  | one member, with no vmap                         |
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from gridtrain.engine.debugging import Debugging
from gridtrain.task.contract import HParams, Shared

MEMBERS = "members"
TILED = ("tiles", "loop")
"""The layouts in which a chunk has many tiles."""


@dataclass(frozen=True)
class Layout:
    """Tiles on one device: `jit(vmap(f))`."""

    name: str
    width: int
    """The members in a tile."""
    devices: tuple[jax.Device, ...]
    lanes: int = 1
    """The tiles in flight at once. On CPU each has a thread, and they share one executable."""
    scan: bool = True
    """Whether a call runs many steps in a device loop."""
    block: int = 1
    """The steps in an inner loop of constant length, if it is above 1."""
    one_seed: bool = False
    """Whether a tile's members have one seed, so that they read the same batch."""
    shares_work: bool = False
    """Whether most of a step is done once for a batch, so that a tile never mixes seeds."""
    serial: bool = False
    """Whether a call stays on one core, as other lanes keep the rest busy."""
    is_brief: bool = False
    """Whether compiling takes longer than the training will."""
    has_small_products: bool = False
    """Whether a step's matrix products are many and small, which suits other kernels on CPU."""
    has_long_rows: bool = False
    """Whether a member's arrays are large enough to fill a CPU's widest vectors."""
    debugging: Debugging | None = None
    """If it is set, nothing is compiled ahead, and a call takes one member one step further."""

    @property
    def spread(self) -> int:
        """How many places a tile's members are divided between."""
        return 1

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The leading axes of a tile's arrays on the device."""
        return (self.width,) if self.width > 1 else ()

    @functools.cached_property
    def _everywhere(self) -> jax.sharding.Sharding:
        return jax.sharding.make_single_device_sharding(self.devices[0])

    def _sharding(self, name: str | None, shape: tuple[int, ...]) -> jax.sharding.Sharding:
        """Where one member's array goes. `name` is its path if it is part of the state."""
        return self._everywhere

    def cut(self, seeds: np.ndarray) -> list[np.ndarray]:
        """Members, as indices, in tiles. Those of a seed stay together, to share their batches."""
        order = np.argsort(seeds, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(seeds[order])) + 1 if self.one_seed else [])
        return [run[at : at + self.width] for run in runs for at in range(0, len(run), self.width)]

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """A short tile is filled with copies of its last member, whose results are ignored."""
        return rows[np.minimum(np.arange(self.width), len(rows) - 1)]

    def hparams_shapes(self, hparams: HParams) -> HParams:
        """`shapes` for one member's `HParams`, with the flag that `tile_hparams` adds."""
        return self.shapes(hparams._replace(is_real=np.True_), True)

    def tile_hparams(self, hparams: HParams, rows: np.ndarray, is_real: Any = True) -> HParams:
        """The `HParams` of a tile that has these members, on the host."""
        tile = jax.tree.map(lambda leaf: leaf[self.padded(rows)], hparams)
        return tile._replace(is_real=(np.arange(self.width) < len(rows)) & is_real)

    def shard_batch(self, batch: Any, axis: int) -> Any:
        """Divides a member's examples between the devices that share it."""
        return batch

    def shapes(self, tree: Any, mapped: bool, name: str | None = None) -> Any:
        """One member's arrays as a tile's: [*tile_shape, ...] if `mapped`, with their sharding."""
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                (*self.tile_shape, *leaf.shape) if mapped else leaf.shape,
                leaf.dtype,
                sharding=self._sharding(name, leaf.shape) if mapped else self._everywhere,
            ),
            tree,
        )

    def state_shapes(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """`shapes` for a state, whose names say how a mesh divides it."""
        return {name: self.shapes(array, True, name) for name, array in arrays.items()}

    def shared_shapes(self, shared: Shared) -> Shared:
        """`shapes` for what all members read."""
        return self.shapes(shared, False)

    def to_tile_shape(self, tree: Any) -> Any:
        """Host arrays of shape [members, ...] as [*tile_shape, ...]."""
        return jax.tree.map(lambda leaf: leaf.reshape((*self.tile_shape, *leaf.shape[1:])), tree)

    def put(self, tree: Any, shapes: Any) -> Any:
        """Copies host arrays of shape [members, ...] to the devices, as `shapes` has them."""
        shardings = jax.tree.map(lambda shape: shape.sharding, shapes)
        return jax.device_put(self.to_tile_shape(tree), shardings)

    def put_everywhere(self, tree: Any) -> Any:
        """Arrays that all members share, on the devices."""
        return jax.device_put(tree, self._everywhere)

    def get(self, leaf: jax.Array) -> np.ndarray:
        """A tile's array on the host, with shape [members, ...]."""
        return np.asarray(leaf).reshape((self.width, *leaf.shape[len(self.tile_shape) :]))

    def get_some(self, arrays: Mapping[str, Any], slots: np.ndarray) -> dict[str, np.ndarray]:
        """Some members of a tile's arrays on the host. They are picked out on the devices."""
        size = 1 << (len(slots) - 1).bit_length()  # so that few sizes are compiled
        if size >= self.width:
            return {name: self.get(leaf)[slots] for name, leaf in arrays.items()}
        places = np.unravel_index(np.resize(slots, size), self.tile_shape)
        picked = jax.device_get(_pick(arrays, places))
        return {name: leaf[: len(slots)] for name, leaf in picked.items()}


@jax.jit
def _pick(arrays: Any, places: tuple[Any, ...]) -> Any:
    return jax.tree.map(lambda leaf: leaf[places], arrays)


@dataclass(frozen=True)
class PmapLayout(Layout):
    """Tiles divided between devices: `pmap(vmap(f))`."""

    @property
    def spread(self) -> int:
        return len(self.devices)

    @property
    def tile_shape(self) -> tuple[int, ...]:
        each = self.width // self.spread
        return (self.spread, each) if each > 1 else (self.spread,)

    @functools.cached_property
    def _everywhere(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), (MEMBERS,)), P())

    def _sharding(self, name: str | None, shape: tuple[int, ...]) -> NamedSharding:
        return self._everywhere.update(spec=P(MEMBERS))


@dataclass(frozen=True)
class MeshLayout(Layout):
    """Tiles on a members × data × model mesh: `jit(vmap(f))` over sharded arrays.

    The step is written for the whole batch and the whole model, and XLA's partitioner adds the
    collectives. So gradients and batch statistics are those of one device, whatever the mesh.
    """

    data: int = 1
    model: int = 1
    partitions: Mapping[str, tuple[Any, ...]] | None = None
    """Flax's annotations, by parameter path."""

    @property
    def spread(self) -> int:
        return len(self.devices) // (self.data * self.model)

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return (self.width,)

    @functools.cached_property
    def _everywhere(self) -> NamedSharding:
        grid = np.array(self.devices).reshape(self.spread, self.data, self.model)
        return NamedSharding(Mesh(grid, (MEMBERS, "data", "model")), P())

    def _sharding(self, name: str | None, shape: tuple[int, ...]) -> NamedSharding:
        axis = None if name is None else model_axis(name, shape, self.model, self.partitions or {})
        spec = ("model" if index == axis else None for index in range(len(shape)))
        return self._everywhere.update(spec=P(MEMBERS, *spec))

    def shared_shapes(self, shared: Shared) -> Shared:
        def divided(name: str, leaf: Any) -> jax.ShapeDtypeStruct:
            sharding = self._sharding(name, leaf.shape)
            unmapped = sharding.update(spec=P(*sharding.spec[1:]))
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=unmapped)

        weights = shared.weights and {n: divided(n, leaf) for n, leaf in shared.weights.items()}
        return self.shapes(shared, False)._replace(weights=weights)

    def shard_batch(self, batch: Any, axis: int) -> Any:
        if self.data == 1:
            return batch
        # XLA pads and masks a size that does not divide, so the result stays exact.
        sharding = self._everywhere.update(spec=P(*[None] * axis, "data"))
        return jax.tree.map(
            lambda x: jax.lax.with_sharding_constraint(x, sharding) if x.ndim > axis else x, batch
        )


def model_axis(
    name: str, shape: tuple[int, ...], parts: int, partitions: Mapping[str, tuple[Any, ...]]
) -> int | None:
    """The axis of a state array that `mesh.model` divides, or None to keep it whole.

    An optimizer's moments end in their parameter's path, and so follow its annotation.
    """
    if parts == 1:
        return None
    for path, names in partitions.items():
        if name.endswith(f"/{path}") and len(names) == len(shape):
            marked = [axis for axis, each in enumerate(names) if each is not None]
            axes = [axis for axis in marked if names[axis] == "model"] or marked[::-1]
            return next((axis for axis in axes if shape[axis] % parts == 0), None)
    axes = [axis for axis, size in enumerate(shape) if size % parts == 0 and len(shape) > 1]
    return max(reversed(axes), key=lambda axis: shape[axis], default=None)
