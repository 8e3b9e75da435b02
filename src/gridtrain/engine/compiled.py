"""A group's three programs, compiled for one layout: init, advance and evaluate."""

import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import jax
import numpy as np

from gridtrain.data.batches.feeds import FeedSpec
from gridtrain.data.splits import count_bytes, signature
from gridtrain.engine import devices
from gridtrain.engine.budget import Budget
from gridtrain.engine.cost import cost
from gridtrain.engine.layouts import TILED, Layout
from gridtrain.engine.packing import Arrays, Packing
from gridtrain.engine.rewritten import Rewritten
from gridtrain.engine.vectorize import (
    DIVERGED_AT,
    LAST_FINITE,
    LAST_FINITE_AT,
    STEP_TOTALS,
    OneMember,
    vectorize,
)
from gridtrain.engine.xla_options import compile_for, generate_product_kernels
from gridtrain.jax_config import ThreadPool
from gridtrain.task.contract import EvalBatch, HParams, Learner, Shared

TRACING = threading.RLock()
"""Held while the user's code runs, as that code need not be thread-safe."""

_MOST_STEPS_PER_CALL = 256
_FEED_BYTES = 8_000_000
_CARD_FEED_BYTES = 128_000_000
"""For a feed that is made on the card, and so is not copied to it."""
_MANY_SEEDS = 256
# With more threads than cores, the step's compile would share its core, and it ends last.
_COMPILER = ThreadPool(max(2, devices.cores()), "gridtrain-compile")


def _feed_spec(learner: Learner, layout: Layout, seeds: int, budget: Budget) -> FeedSpec:
    """The smallest form of feed for the layout's tiles, and the most steps in one call."""
    differs = learner.source.per_seed and not layout.one_seed
    # Every device is sent a whole table, but only its own members' part of a mapped feed.
    table = seeds if differs and 2 * seeds <= layout.width // layout.spread else 0
    step_bytes = learner.source.feed_bytes * (table or layout.width if differs else 1)
    # One core shuffles for a few hundred seeds in the time that a card takes to train them.
    is_for_card = differs and seeds >= _MANY_SEEDS and layout.name not in TILED
    card = layout.devices[0] if is_for_card and not devices.on_cpu() else None
    room = (budget.device // len(layout.devices) if card else budget.host) // 8
    size = min(_CARD_FEED_BYTES if card else _FEED_BYTES, min(room, budget.device // 8) // 4)
    most = max(1, min(_MOST_STEPS_PER_CALL, size // max(1, step_bytes))) if layout.scan else 1
    if most > layout.block:  # steps outside a whole block would wait for the host
        most -= most % layout.block
    return FeedSpec(most, room, differs and not table, table, card)


class CompiledGroup:
    """Starts compiling when it is made. A call waits for its own program only."""

    def __init__(
        self, learner: Learner, layout: Layout, seeds: Mapping[int, int], budget: Budget
    ) -> None:
        """The group has `seeds[s]` members of each seed, and may use `budget`."""
        self.learner, self.layout, self.members = learner, layout, sum(seeds.values())
        rewritten, packing = Rewritten.of(learner), Packing(learner.state_shape)
        self.transposed, self._load_data = rewritten.transposed, rewritten.load_data
        self._ready_arrays = rewritten.ready_arrays
        self._member = OneMember(learner, packing, layout)
        self.feed = _feed_spec(learner, layout, len(seeds), budget)
        room = min(16_000_000 if devices.on_cpu() else 1_000_000_000, budget.device // 8)
        self.eval_bytes = room * layout.spread // layout.width
        self.compile_seconds = 0.0

        self.member_shapes = packing.shapes | {DIVERGED_AT: jax.ShapeDtypeStruct((), np.int32)}
        """The shapes of one member's carry."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        if learner.step_metrics:
            totals = jax.ShapeDtypeStruct((2, len(learner.step_metrics)), dtype)
            self.member_shapes[STEP_TOTALS] = totals
        if learner.last_finite:
            last = jax.ShapeDtypeStruct((len(learner.last_finite),), dtype)
            self.member_shapes[LAST_FINITE] = last
            self.member_shapes[LAST_FINITE_AT] = self.member_shapes[DIVERGED_AT]
        self.carry_shapes = layout.state_shapes(self.member_shapes)
        self.hparams_shapes = layout.hparams_shapes(learner.hparams_shape)
        self._common = [(self.hparams_shapes, True), (layout.shared_shapes(learner.shared), False)]
        self._programs: dict[Any, Future[Any]] = {}
        # The step takes the longest to compile, so it starts first.
        self._advance = self._advance_for(self.feed.shapes(learner.source.example_feed()))

        with TRACING:
            initial = jax.tree.map(lambda leaf: leaf[0], learner.initial_weights([min(seeds)]))
        # An optimizer's state comes ready from the host. Without it, groups that differ only in
        # their optimizer have one init, which the cache then compiles once.
        made = {name: x for name, x in packing.shapes.items() if name not in self._ready_arrays}

        def init(*arguments: Any) -> Arrays:
            return {name: x for name, x in self._member.init(*arguments).items() if name in made}

        arguments = [*self._common, (layout.shapes(initial, True), True)]
        self._init = self._compile(init, arguments, layout.state_shapes(made), runs_once=True)
        self._unplaced = learner.evaluation.batches(self.eval_bytes)
        """Kept only until they are first put on the devices, as they are a copy of the data."""
        batches = [each.batch for each in self._unplaced]
        self._evaluations = [self.evaluate_for(batch) for batch in batches]
        uses_eigen = layout.has_small_products and devices.on_cpu() and not layout.is_brief
        self._kernels = [_COMPILER.submit(generate_product_kernels)] if uses_eigen else []
        others = [batch for batch in batches if batch is not learner.shared.data]
        copies = 1 if devices.on_cpu() else len(layout.devices)
        whole_copies = max(1, copies // getattr(layout, "model", 1))  # a mesh divides the weights
        weights = whole_copies * count_bytes(learner.shared.weights)
        data = (learner.shared.data, learner.shared.constants, others)
        self.data_bytes = copies * count_bytes(data) + weights
        """What stays on the devices while the group trains."""

    def _compile(
        self,
        function: Callable[..., Any],
        arguments: Any,
        outputs: Any,
        *,
        donate: bool = False,
        runs_once: bool = False,
        key: Any = None,
    ) -> "Future[Any]":
        def compile_it() -> Any:
            program = compile_for(self.layout, lowered, quickly=runs_once)
            self.compile_seconds = max(self.compile_seconds, time.perf_counter() - started)
            return program

        key = key or (function, signature(arguments[-1][0]))
        with TRACING:
            if key not in self._programs and self.layout.debugging:
                self._programs[key] = _COMPILER.submit(self.layout.debugging.program, function)
            if key not in self._programs:
                started = time.perf_counter()
                lowered = vectorize(function, self.layout, arguments, outputs, donate=donate)
                self._programs[key] = _COMPILER.submit(compile_it)
            return self._programs[key]

    def _advance_for(self, feed: Any) -> "Future[Any]":
        shapes, is_mapped = self.layout.shapes, self.feed.is_mapped
        rest = [(shapes(np.zeros(2, np.int32), False), False), (shapes(feed, is_mapped), is_mapped)]
        arguments = [(self.carry_shapes, True), *self._common, *rest]
        return self._compile(self._member.advance, arguments, self.carry_shapes, donate=True)

    def evaluate_for(self, batch: Any) -> "Future[Any]":
        """The program `(carry, hparams, shared, batch)` for batches of this shape."""
        shapes = self.layout.shapes
        arguments = [(self.carry_shapes, True), *self._common, (shapes(batch, False), False)]
        # A scalar's sharding suits every result, whatever its shape.
        return self._compile(self._member.evaluate, arguments, shapes(np.float32(0), True))

    @functools.cached_property
    def shared(self) -> Shared:
        """The learner's shared arrays, on the devices."""
        shared, load_data = self.learner.shared, self._load_data
        shapes = self.layout.shared_shapes(shared)
        shared = shared._replace(data=load_data()) if load_data else shared
        return jax.device_put(shared, jax.tree.map(lambda s: s.sharding, shapes))

    @functools.cached_property
    def evaluations(self) -> list[tuple[Any, EvalBatch]]:
        """Each evaluation batch, on the devices, with its program."""

        def loaded(each: EvalBatch) -> Any:
            if each.batch is self.learner.shared.data:
                return self.shared.data
            return jax.block_until_ready(each.load()) if each.load else each.batch

        batches = self._unplaced or self.learner.evaluation.batches(self.eval_bytes)
        self._unplaced = []
        with ThreadPool(devices.cores()) as pool:  # in one transfer, as each has a fixed cost
            placed = self.layout.put_everywhere([*pool.map(loaded, batches)])
        return [
            (program.result(), EvalBatch(batch, each.counts))
            for program, batch, each in zip(self._evaluations, placed, batches, strict=True)
        ]

    def release(self) -> None:
        """Takes the data off the devices until it is next needed. The programs stay."""
        for name in ("shared", "evaluations"):
            vars(self).pop(name, None)

    def init(self, hparams: HParams, seeds: Sequence[int]) -> Arrays:
        """The first state of a tile whose members have these seeds."""
        with TRACING:
            initial = self.layout.to_tile_shape(self.learner.initial_weights(seeds))
        ready = {name: pick(hparams, initial) for name, pick in self._ready_arrays.items()}
        return self._init.result()(hparams, self.shared, initial) | ready

    def advance(self, carry: Arrays, hparams: HParams, start: int, count: int, feed: Any) -> Arrays:
        """A tile's carry after `count` more steps. The one passed in is used up."""
        # Members that come later, as those of `confirm` do, may have more seeds than the table.
        is_new = self.learner.source.ragged or (
            self.feed.table and len(feed.seeds) > self.feed.table
        )
        program = self._advance_for(feed) if is_new else self._advance
        feed = self.layout.to_tile_shape(feed) if self.feed.is_mapped else feed
        span = np.array([start, count], np.int32)
        return program.result()(carry, hparams, self.shared, span, feed)

    def advance_and_evaluate(
        self, carry: Arrays, hparams: HParams, starts: range, feed: Any
    ) -> tuple[Arrays, Any]:
        """`OneMember.advance_and_evaluate` for a tile. It is compiled when it is first needed."""
        shapes, is_mapped = self.layout.shapes, self.feed.is_mapped
        steps, batches = np.array(starts, np.int32), [each.batch for _, each in self.evaluations]
        key = (starts.step, signature((steps, feed)))
        if key not in self._programs:
            one = jax.tree.map(lambda leaf: leaf[0], feed) if is_mapped else feed
            rest = [(steps, False), (one, is_mapped), (batches, False)]
            arguments = [(self.carry_shapes, True), *self._common]
            arguments += [(shapes(tree, mapped), mapped) for tree, mapped in rest]
            function = functools.partial(self._member.advance_and_evaluate, every=starts.step)
            outputs = (self.carry_shapes, shapes(np.float32(0), True))
            self._compile(function, arguments, outputs, donate=True, key=key)
        feed = self.layout.to_tile_shape(feed) if is_mapped else feed
        return self._programs[key].result()(carry, hparams, self.shared, steps, feed, batches)

    def working_bytes(self) -> int:
        """What one call needs on top of its arguments. Waits for the programs."""
        # Here it is outside the lock that Python 3.11's cached properties share.
        wait([self._init, self._advance, *self._evaluations, *self._kernels])
        return self._working_bytes

    @functools.cached_property
    def _working_bytes(self) -> int:  # XLA takes milliseconds to say, and every job asks
        programs = (self._advance, *dict.fromkeys(self._evaluations), self._init)
        analyses = (program.result().memory_analysis() for program in programs)
        needs = [stats.temp_size_in_bytes for stats in analyses if stats is not None]
        step = cost(self.learner)
        # A convolution's scratch space is missing from the analysis on CPU.
        factor = 3 if step.convolves and devices.on_cpu() else 1.25
        need = factor * max(needs, default=step.work_bytes * self.layout.width)
        gathered = self.learner.evaluation.gathered_bytes * self.layout.width
        return int(need) * len(self.layout.devices) + gathered  # the analysis is of one device
