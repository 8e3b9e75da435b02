"""The members that are in memory together, held as tiles on the devices."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from gridtrain.data.batches.sources import Reader
from gridtrain.data.splits import count_bytes
from gridtrain.engine import devices
from gridtrain.engine.compiled import TRACING, CompiledGroup
from gridtrain.engine.lanes import on_lanes, pacing
from gridtrain.engine.packing import Arrays
from gridtrain.engine.vectorize import (
    DIVERGED_AT,
    HEALTHY,
    LAST_FINITE,
    LAST_FINITE_AT,
    STEP_TOTALS,
)
from gridtrain.task.contract import HParams, Shared

T = TypeVar("T")
HostArrays = Mapping[str, np.ndarray]
"""States as a checkpoint has them: by name, each of shape [members, ...]."""

_SMALL_BYTES = 1_000_000
"""On CPU, a tile's arrays up to this size go with its calls, at less cost than by `device_put`."""
_REPACKING_STEPS = 16
"""To repack tiny members takes as long as this many steps. For larger ones it is fewer."""
_MANY_SPARE = 0.25
"""So where this share of the calls would go, they are repacked however few steps are left."""


def host_arrays(group: CompiledGroup, members: int) -> dict[str, np.ndarray]:
    """Room for some members' states. The system provides the memory only as it is written."""
    transposed = group.transposed
    return {
        name: np.zeros((members, *leaf.shape[:: -1 if name in transposed else 1]), leaf.dtype)
        for name, leaf in group.member_shapes.items()
        if name != DIVERGED_AT
    }


@dataclass
class _Tile:
    rows: np.ndarray
    """Its members' places in the chunk, without padding."""
    seeds: list[int]
    hparams: HParams
    carry: Arrays


class Chunk:
    """Members of one group at one step. They are known by their row, from 0."""

    def __init__(
        self,
        group: CompiledGroup,
        hparams: HParams,
        step: int = 0,
        stored: HostArrays | None = None,
        *,
        derived: Sequence[str] = (),
        reader: Reader | None = None,
        is_trial: bool = False,
    ) -> None:
        """Initialises the members, or restores them.

        Args:
            group: Their compiled programs.
            hparams: Their seeds and traced settings.
            step: The step that they stand at.
            stored: Their states at that step, unless it is 0.
            derived: The arrays to take from `init` in either case.
            reader: One that stands at `step`, to use in place of a new one.
            is_trial: Whether it only serves for a timing, so that no callback may run.
        """
        self._group, self._layout, self._hparams, self.step = group, group.layout, hparams, step
        self._size, self._derived, self._is_trial = len(hparams.seed), derived, is_trial
        self._shared = group.shared  # placed here, or each lane would place a copy at once
        self._tiles = self._make_tiles(np.arange(self._size), stored)
        seeds = len(np.unique(hparams.seed))
        self._reader = reader or group.learner.source.open(step, group.feed, seeds)

    def _each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return on_lanes(function, items, self._layout.lanes)

    def _make_tiles(self, rows: np.ndarray, stored: HostArrays | None) -> list[_Tile]:
        tiles = [rows[tile] for tile in self._layout.cut(self._hparams.seed[rows])]
        return self._each(functools.partial(self._make_tile, stored), tiles)

    def _make_tile(self, stored: HostArrays | None, rows: np.ndarray) -> _Tile:
        group, slots = self._group, self._layout.padded(rows)
        hparams = self._layout.tile_hparams(self._hparams, rows, not self._is_trial)
        seeds = hparams.seed.tolist()
        carry = self._filled(0, STEP_TOTALS, LAST_FINITE_AT) | self._filled(np.nan, LAST_FINITE)
        carry |= {DIVERGED_AT: np.full(len(slots), HEALTHY, np.int32)}
        carry |= {name: self._transpose(name, each[slots]) for name, each in (stored or {}).items()}
        if devices.on_cpu() and count_bytes((hparams, carry)) <= _SMALL_BYTES:
            hparams, carry = self._layout.to_tile_shape((hparams, carry))
        else:  # in one transfer, as each has a fixed cost
            shapes = (group.hparams_shapes, {name: group.carry_shapes[name] for name in carry})
            hparams, carry = self._layout.put((hparams, carry), shapes)
        if stored is None:
            carry |= group.init(hparams, seeds)
        elif self._derived:
            first = group.init(hparams, seeds)
            carry |= {name: first[name] for name in self._derived}
        return _Tile(rows, seeds, hparams, carry)

    def _filled(self, value: float, *names: str) -> Arrays:
        """For a tile, those of these arrays that its carry has."""
        shapes = {name: x for name, x in self._group.member_shapes.items() if name in names}
        width = self._layout.width
        return {name: np.full((width, *x.shape), value, x.dtype) for name, x in shapes.items()}

    def _transpose(self, name: str, array: np.ndarray) -> np.ndarray:
        """From the way that a tile holds an array to the way that it is stored, or back."""
        return array.swapaxes(-1, -2) if name in self._group.transposed else array

    @property
    def longest_round(self) -> int:
        """The most steps that `advance` should be asked for."""
        return self._reader.longest_round

    def advance(self, count: int, evaluate: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """Trains `count` more steps.

        Returns:
            [members]: the step at which each diverged, or `HEALTHY`.
            [members, 1, metrics]: the evaluation, if one was asked for.
        """
        group, blocks, start = self._group, self._reader.read(count), self.step
        evaluations = group.evaluations if evaluate else []

        def run(tile: _Tile) -> tuple[np.ndarray, Any]:
            step, pace = start, pacing(self._layout.lanes)
            for feed, steps in blocks(tile.seeds):
                tile.carry = pace(group.advance(tile.carry, tile.hparams, step, steps, feed))
                step += steps
            # Scored while its weights are in cache.
            scored = [pace(self._score(p, each.batch, tile)) for p, each in evaluations]
            total = self._total(tile, scored)
            return self._layout.get(tile.carry[DIVERGED_AT]).copy(), total

        diverged_at, sums = zip(*self._each(run, self._tiles), strict=True)
        self.step += count
        return self._by_row(diverged_at, HEALTHY), self._metrics(sums) if evaluate else None

    def advance_and_evaluate(self, evaluations: int, every: int) -> tuple[np.ndarray, np.ndarray]:
        """Like `advance`, but with several evaluations in one call for each tile."""
        group, get = self._group, self._layout.get
        starts = range(self.step, self.step + evaluations * every, every)
        blocks = self._reader.read(evaluations * every)

        def run(tile: _Tile) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
            ((feed, _),) = blocks(tile.seeds)
            tile.carry, scored = group.advance_and_evaluate(tile.carry, tile.hparams, starts, feed)
            total = self._total(tile, scored[0])
            return get(tile.carry[DIVERGED_AT]).copy(), total, jax.tree.map(get, scored[1])

        diverged_at, sums, totals = zip(*self._each(run, self._tiles), strict=True)
        self.step, counts = starts.stop, sum(each.counts for _, each in group.evaluations)
        metrics = self._means(self._by_row(sums, np.nan), counts, totals)
        return self._by_row(diverged_at, HEALTHY), metrics

    def run_whole(self, into: HostArrays) -> np.ndarray:
        """Where one step is a whole run: runs a tile on each lane, and then lets go of those.

        Args:
            into: Arrays from `host_arrays`, which get the states of the tiles' members.

        Returns:
            The rows of those members.
        """
        lanes, everyone = self._layout.lanes, np.ones(self._size, bool)
        tiles, self._tiles = self._tiles[:lanes], self._tiles[lanes:]

        def run(tile: _Tile) -> None:
            tile.carry = self._group.advance(tile.carry, tile.hparams, 0, 1, None)
            self._copy(everyone, into, "", tile)

        self._each(run, tiles)
        return np.concatenate([tile.rows for tile in tiles])

    def evaluate(self) -> np.ndarray:
        """[members, metrics]: an evaluation, without a step before it."""
        batches = self._group.evaluations

        def run(tile: _Tile) -> Any:
            pace = pacing(self._layout.lanes)
            return self._total(tile, [pace(self._score(p, b.batch, tile)) for p, b in batches])

        return self._metrics(self._each(run, self._tiles))[:, 0]

    def _score(self, program: Any, batch: Any, tile: _Tile) -> Any:
        return program(tile.carry, tile.hparams, self._shared, batch)

    def _total(self, tile: _Tile, scored: Sequence[Any]) -> Any:
        """[width, sums]: what `evaluate` gave for some batches, added up on the host."""
        host_sums, get = self._group.learner.evaluation.host_sums, self._layout.get
        if host_sums is None or not scored:
            return sum(get(sums).astype(np.float64) for sums in scored)
        sums, outputs = zip(*jax.tree.map(get, scored), strict=True)
        total = np.array(sums, np.float64).sum(0)
        for slot, row in enumerate(tile.rows):
            hparams = jax.tree.map(operator.itemgetter(row), self._hparams)
            with TRACING:
                total[slot] += host_sums(hparams, jax.tree.map(operator.itemgetter(slot), outputs))
        return total

    def _by_row(self, arrays: Sequence[np.ndarray], fill: Any) -> np.ndarray:
        """Each tile's [width, ...] as one [members, ...], with `fill` for members that left."""
        joined = np.full((self._size, *arrays[0].shape[1:]), fill, arrays[0].dtype)
        for tile, array in zip(self._tiles, arrays, strict=True):
            joined[tile.rows] = array[: len(tile.rows)]
        return joined

    def _metrics(self, sums: Sequence[np.ndarray]) -> np.ndarray:
        """Adds the streamed batches to each tile's sums, and takes the means of all metrics."""
        group, layout, learner = self._group, self._layout, self._group.learner
        total = self._by_row(sums, np.nan) if group.evaluations else np.zeros(())
        counts = sum(each.counts for _, each in group.evaluations)
        streamed = []
        read = learner.evaluation.streamed
        for batch, more, _ in read(group.eval_bytes) if read else ():
            program, batch = group.evaluate_for(batch).result(), layout.put_everywhere(batch)
            scored = self._each(functools.partial(self._score, program, batch), self._tiles)
            streamed.append(jax.device_get(scored))
            counts = counts + more
        if streamed:
            by_tile = zip(*streamed, strict=True)
            total = total + self._by_row([*map(self._total, self._tiles, by_tile)], np.nan)
        totals = []
        if learner.step_metrics:
            for tile in self._tiles:
                totals.append(layout.get(tile.carry[STEP_TOTALS])[:, None])
                shapes = {STEP_TOTALS: group.carry_shapes[STEP_TOTALS]}
                tile.carry |= layout.put(self._filled(0, STEP_TOTALS), shapes)
        return self._means(total[:, None], counts, totals)

    def _means(self, sums: np.ndarray, counts: Any, totals: Sequence[Any]) -> np.ndarray:
        """[members, evaluations, metrics], from such sums and from each tile's step totals."""
        learner, (members, evaluations, _) = self._group.learner, sums.shape
        with np.errstate(all="ignore"):
            means = learner.evaluation.from_means(
                (sums / np.maximum(counts, 1)).reshape(members * evaluations, -1)
            )
            means = means.reshape(members, evaluations, -1)
            if learner.step_metrics:
                steps = self._by_row(totals, np.nan)
                means = np.concatenate([steps[:, :, 0] / steps[:, :, 1], means], -1)
            return means.astype(jax.dtypes.canonicalize_dtype(float))

    def fetch(self, wanted: np.ndarray, into: HostArrays, prefix: str = "") -> None:
        """Copies the states of the members in the mask `wanted` to the arrays that `into` has."""
        tiles = [tile for tile in self._tiles if wanted[tile.rows].any()]
        self._each(functools.partial(self._copy, wanted, into, prefix), tiles)

    def _copy(self, wanted: np.ndarray, into: HostArrays, prefix: str, tile: _Tile) -> None:
        slots = np.flatnonzero(wanted[tile.rows])
        arrays = {name: leaf for name, leaf in tile.carry.items() if prefix + name in into}
        if len(slots) == len(tile.rows):
            found = {name: self._layout.get(leaf)[: len(slots)] for name, leaf in arrays.items()}
        elif devices.on_cpu():  # where the host reads a tile in place
            found = {name: self._layout.get(leaf)[slots] for name, leaf in arrays.items()}
        else:
            found = self._layout.get_some(arrays, slots)
        for name, host in found.items():
            into[prefix + name][tile.rows[slots]] = self._transpose(name, host)

    def retain(self, wanted: np.ndarray, room: HostArrays, steps_left: int = 0) -> None:
        """Stops work on the members outside the mask, and repacks the tiles if that repays.

        Repacking overwrites the wanted members' rows of `room`, which is from `host_arrays`.
        """
        self._tiles = [tile for tile in self._tiles if wanted[tile.rows].any()]
        lanes, needed = self._layout.lanes, len(self._layout.cut(self._hparams.seed[wanted]))
        calls = math.ceil(len(self._tiles) / lanes)
        spare = 1 - math.ceil(needed / lanes) / calls if calls else 0
        if spare >= _MANY_SPARE or spare * steps_left >= _REPACKING_STEPS:
            self.fetch(wanted, room)
            self._tiles = []
            self._tiles = self._make_tiles(np.flatnonzero(wanted), room)
        for tile in self._tiles:
            if not wanted[tile.rows].all():  # the others stay in their tile, as more padding
                is_real = np.zeros(self._layout.tile_shape, bool)
                is_real.flat[: len(tile.rows)] = wanted[tile.rows] & (not self._is_trial)
                tile.hparams = tile.hparams._replace(is_real=is_real)

    def close(self) -> None:
        """Frees the devices' memory and any loader."""
        self._tiles, self._shared = [], Shared()
        self._reader.close()
