"""The whole idea: write the training of one member, map it over many, and compile that once.

A member's rate and seed are not constants of the program. They are arguments that `vmap` maps, so
one executable trains any values. The optimizer is built once, outside the vmap:

>>> import optax
>>> optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=0.0)

Each member's values are set inside the vmapped `init`:

>>> def init(seed, lr):
...     params = jax.random.normal(jax.random.key(seed), (3,))
...     opt_state = optimizer.init(params)
...     return params, opt_state._replace(hyperparams={"learning_rate": lr})

The step is written for one member, and knows nothing of the sweep:

>>> def loss(params, batch):
...     return jnp.mean((params - batch) ** 2)
>>> def step(state, batch):
...     params, opt_state = state
...     updates, opt_state = optimizer.update(jax.grad(loss)(params, batch), opt_state)
...     return optax.apply_updates(params, updates), opt_state

Two rates on two seeds are four members. They share the batch, so it is not mapped:

>>> seeds, rates, batch = jnp.array([0, 1, 0, 1]), jnp.array([0.01, 0.01, 1.0, 1.0]), jnp.ones(3)
>>> states = jax.jit(jax.vmap(init))(seeds, rates)
>>> step_all = jax.jit(jax.vmap(step, in_axes=(0, None)))
>>> for _ in range(10):
...     states = step_all(states, batch)
>>> (jax.vmap(loss, in_axes=(0, None))(states[0], batch) < 1e-6).tolist()
[False, False, True, True]

Below, `OneMember` has the `init`, `advance` and `evaluate` of one member, and `vectorize` maps
them. The seeds and rates are `HParams`, and a `Task`'s optimizer is in task/optimization.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import fori_loop

from gridtrain.data.batches.feeds import by_step
from gridtrain.engine.batching import vmap
from gridtrain.engine.layouts import MEMBERS, Layout, MeshLayout, PmapLayout
from gridtrain.engine.packing import Arrays, Packing
from gridtrain.task.contract import DIVERGENCE, HParams, Learner, Shared

DIVERGED_AT = "@diverged_at"
"""In a carry: the first step whose loss was not finite, or `HEALTHY`."""
HEALTHY = np.iinfo(np.int32).max
STEP_TOTALS = "@step_totals"
"""In a carry: [2, step metrics], the sums and the counts since the last evaluation."""
LAST_FINITE, LAST_FINITE_AT = "@last_finite", "@last_finite_at"
"""In a carry: `Learner.last_finite` from the last step that lost none of them, and its number."""


@dataclass(frozen=True)
class OneMember:
    """A learner's functions on a *carry*: its state as named arrays, and those above."""

    learner: Learner
    packing: Packing
    layout: Layout

    def init(self, hparams: HParams, shared: Shared, initial_weights: Any) -> Arrays:
        return self.packing.pack(self.learner.init(hparams, shared, initial_weights))

    def advance(
        self, carry: Arrays, hparams: HParams, shared: Shared, span: jax.Array, feed: Any
    ) -> Arrays:
        """Takes `span[1]` steps from step `span[0]`. `feed[i]` has step i's batch, or its rows."""
        step = self._step(hparams, shared, span[0], feed)
        if not self.layout.scan:
            return step(0, carry)
        # The count is an argument, so that one program serves any length of run. An accelerator
        # waits for the host at each turn of such a loop, so there a turn is a block of steps.
        block = self.layout.block
        if block == 1:
            return fori_loop(0, span[1], step, carry)
        blocks = span[1] // block
        carry = fori_loop(0, blocks, lambda b, c: _repeat(step, b * block, block, c), carry)
        return fori_loop(blocks * block, span[1], step, carry)

    def _step(
        self, hparams: HParams, shared: Shared, start: jax.Array, feed: Any
    ) -> Callable[[Any, Arrays], Arrays]:
        learner, layout, shares = self.learner, self.layout, by_step(feed, hparams.seed)

        def step(offset: Any, carry: Arrays) -> Arrays:
            index, share = start + offset, shares(offset)
            batch = layout.shard_batch(
                learner.source.take(shared.data, share, hparams.seed, index), 1
            )
            state, metrics = learner.step(self.packing.unpack(carry), hparams, shared, index, batch)
            failed = jnp.where(jnp.isfinite(metrics.get(DIVERGENCE, 0.0)), HEALTHY, index + 1)
            new = self.packing.pack(state) | {DIVERGED_AT: jnp.minimum(carry[DIVERGED_AT], failed)}
            if learner.step_metrics:
                totals = carry[STEP_TOTALS]
                values = jnp.array([metrics[name] for name in learner.step_metrics], totals.dtype)
                known = ~jnp.isnan(values)  # a NaN is a gap, as before an episode has ended
                new[STEP_TOTALS] = totals + jnp.stack([jnp.where(known, values, 0), known])
            if learner.last_finite:
                last = carry[LAST_FINITE]
                values = jnp.array([metrics[name] for name in learner.last_finite], last.dtype)
                is_gap = jnp.isnan(values) & jnp.isnan(last)
                is_sound = (jnp.isfinite(values) | is_gap).all() & (new[DIVERGED_AT] == HEALTHY)
                new[LAST_FINITE] = jnp.where(is_sound, values, last)
                new[LAST_FINITE_AT] = jnp.where(is_sound, index + 1, carry[LAST_FINITE_AT])
            return new

        # `vmap` goes through a loop's body twice, but through a jitted function only once.
        return jax.jit(step) if layout.scan else step

    def evaluate(self, carry: Arrays, hparams: HParams, shared: Shared, batch: Any) -> Any:
        batch = self.layout.shard_batch(batch, 0)
        return self.learner.evaluate(self.packing.unpack(carry), hparams, shared, batch)

    def advance_and_evaluate(
        self,
        carry: Arrays,
        hparams: HParams,
        shared: Shared,
        starts: jax.Array,
        feed: Any,
        batches: Sequence[Any],
        *,
        every: int,
    ) -> tuple[Arrays, Any]:
        """From each of `starts`, takes `every` steps and evaluates, with no return to the host.

        Beside the carry it gives each batch's sums and the step totals, as [starts, ...].
        """
        step = self._step(hparams, shared, starts[0], feed)

        def stretch(carry: Arrays, offset: jax.Array) -> tuple[Arrays, Any]:
            carry = _repeat(step, offset, every, carry)
            sums = [self.evaluate(carry, hparams, shared, batch) for batch in batches]
            totals = carry.get(STEP_TOTALS)
            if totals is not None:
                carry = carry | {STEP_TOTALS: jnp.zeros_like(totals)}
            return carry, (sums, totals)

        return jax.lax.scan(stretch, carry, starts - starts[0])


def _repeat(step: Callable[[Any, Arrays], Arrays], first: Any, count: int, carry: Arrays) -> Arrays:
    """A loop whose length the compiler knows."""
    return fori_loop(0, count, lambda offset, each: step(first + offset, each), carry)


def vectorize(
    function: Callable[..., Any],
    layout: Layout,
    arguments: Sequence[tuple[Any, bool]],
    outputs: Any,
    *,
    donate: bool = False,
) -> jax.stages.Lowered:
    """A function of one member as a program for a tile of members, ready to compile.

    Args:
        function: A function of one member.
        layout: The shape of the tile, and its devices.
        arguments: The shapes of each, from `layout.shapes`, and whether members differ in it.
        outputs: The shapes of the results, from `layout.shapes`.
        donate: Whether the first argument's buffers may be reused.
    """
    shapes = [shape for shape, _ in arguments]
    in_axes = tuple(0 if is_mapped else None for _, is_mapped in arguments)
    donated = (0,) if donate else ()
    program: Any
    if isinstance(layout, PmapLayout):  # arrays of [devices, members on each, ...]
        function = vmap(function, in_axes if len(layout.tile_shape) > 1 else None)
        # pmap gives an argument's axis to the wrong leaf if there are as many leaves as arguments.
        by_leaf = tuple(jax.tree.map(lambda _: 0, s) if mapped else None for s, mapped in arguments)
        program = jax.pmap(
            function, MEMBERS, in_axes=by_leaf, devices=layout.devices, donate_argnums=donated
        )
    elif isinstance(layout, MeshLayout):  # sharded arrays, for which XLA adds the collectives
        function = vmap(function, in_axes, spmd_axis_name=MEMBERS)
        shardings = jax.tree.map(lambda shape: shape.sharding, outputs)
        program = jax.jit(function, donate_argnums=donated, out_shardings=shardings)
    else:  # arrays of [members, ...] on one device. A tile of one member needs no vmap
        if layout.one_seed and layout.tile_shape:
            function = _on_one_seed(function, in_axes, shapes)
        else:
            function = vmap(function, in_axes if layout.tile_shape else None)
        program = jax.jit(function, donate_argnums=donated)
    return program.lower(*shapes)


def _on_one_seed(
    function: Callable[..., Any], in_axes: Sequence[Any], shapes: Sequence[Any]
) -> Callable[..., Any]:
    """`vmap` without the seed, so that noise such as dropout's is drawn once for a whole tile."""
    (at,) = (index for index, shape in enumerate(shapes) if isinstance(shape, HParams))
    mapped = vmap(function, (*in_axes[:at], HParams(None, 0, 0, 0), *in_axes[at + 1 :]))  # type: ignore[arg-type]

    @functools.wraps(mapped)
    def call(*arguments: Any) -> Any:
        hparams = arguments[at]._replace(seed=arguments[at].seed[0])
        return mapped(*arguments[:at], hparams, *arguments[at + 1 :])

    return call
