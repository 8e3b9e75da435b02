"""Runs frozen layers once for each row, and then trains and evaluates on their outputs.

Training batches never repeat, so a feature that is stored for them must be proved to depend on its
own row only.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.data import splits
from gridtrain.engine import devices
from gridtrain.engine.cost import cost, own_cost, seconds_for
from gridtrain.engine.cpu_rewrites.cutting import Cut, Trace
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.layouts import Layout
from gridtrain.engine.rewritten import Rewritten
from gridtrain.engine.xla_options import compile_for
from gridtrain.jax_config import ThreadPool
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.rows import FEW, MANY, Dependence, dependences, outline, row_axes
from gridtrain.task.contract import EvalBatch, HParams, Learner, Shared, State

_LEAST_GAIN_SECONDS = 1.0
"""About what the three more traces and the two more programs cost."""
_ALIGNMENT = 64


def with_features(learner: Learner, as_written: Learner, spec: GroupSpec, room: int) -> Learner:
    """The learner on features, if they fit in `room` bytes and save enough.

    `as_written` is the same without its convolutions rewritten, in which rows can be followed.
    """
    data, weights = learner.shared.data, learner.shared.weights
    if not weights or data is None or learner.streams:
        return learner
    (stack,), rows = learner.source.batch_shape(), splits.count_rows(data)
    accumulate, size = jax.tree.leaves(stack)[0].shape[:2]
    # Members that read one batch would share its features in any case.
    orders = len(spec.seeds) if learner.source.per_seed else 1
    spared = orders * spec.member_steps / spec.size - rows / size

    def repays(flops: int) -> bool:
        return seconds_for(flops) * spared > _LEAST_GAIN_SECONDS

    whole = cost(as_written).flops
    if accumulate > 1 or not repays(whole - own_cost(as_written).flops):
        return learner
    try:
        cut, axes = _cut_step(as_written, stack)
    except Exception:  # the user's code need not work for other numbers of rows
        return learner
    by_row = functools.partial(_by_row, size, axes)
    shapes = jax.eval_shape(by_row, [*map(editing.shape_of, cut.handed)])
    shapes = [jax.ShapeDtypeStruct((rows, *each.shape[1:]), each.dtype) for each in shapes]
    is_slow = jaxprs.uses(cut.after, "conv_general_dilated")  # which would not be rewritten
    if is_slow or splits.count_bytes(shapes) > room or not repays(whole - jaxprs.flops(cut.after)):
        return learner
    run = _compiled(cut.before, by_row)

    def load_data() -> list[np.ndarray]:
        arrays = [*map(_aligned, shapes)]
        on_device = jax.device_put(weights)

        def fill(start: int) -> None:
            start = min(start, rows - size)
            block = slice(start, start + size)
            found = run(on_device, splits.take_rows(data, (None, block)))
            for array, values in zip(arrays, found, strict=True):
                array[block] = values

        with ThreadPool(devices.cores()) as pool:
            list(pool.map(fill, range(0, rows - size + 1, size)))
        fill(rows)  # the last rows, in a block that overlaps the one before
        return arrays

    def step(state: State, hparams: HParams, shared: Shared, index: Any, batch: Any) -> Any:
        handed = [
            jnp.moveaxis(leaf[0], 0, axis).reshape(editing.shape_of(var).shape)
            for leaf, axis, var in zip(batch[0], axes, cut.handed, strict=True)
        ]
        return cut.finish(handed, state, hparams, shared, index)

    return Rewritten.of(
        _evaluated_on_features(learner),
        step=step,
        step_jaxpr=cut.after,
        shared=learner.shared._replace(data=shapes),
        load_data=load_data,
    )


def _cut_step(learner: Learner, stack: Any) -> tuple[Cut, list[int]]:
    """The step, cut at the features of single rows, and the handed arrays' axes over the rows."""

    def trace(learner: Learner, rows: int) -> Trace:
        batch = jax.tree.map(lambda x: x.update(shape=(1, rows, *x.shape[2:])), stack)
        return Trace(learner, learner.step, np.int32(0), [batch])

    # No feature depends on a lifted constant, so one variant shows how they all follow the rows.
    example = learner.lifted.first if learner.lifted else learner
    few, many = trace(example, FEW), trace(example, MANY)
    real = trace(learner, jax.tree.leaves(stack)[0].shape[1])
    whole, small, large = (each.before(each.features) for each in (real, few, many))
    is_alike = outline(whole) == outline(large) and len(real.features) == len(many.features)
    found = dependences(small, large) if is_alike else []
    kept = [at for at, each in enumerate(found) if each == Dependence("rows")]
    axes = {real.features[at]: row_axes(few.features[at], many.features[at])[0] for at in kept}
    cut = real.cut(axes)
    return cut, [axes.get(var, 1) for var in cut.handed]


def _by_row(rows: int, axes: Sequence[int], arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Each with the rows first. An axis over the rows may have several entries for each."""
    return [
        jnp.moveaxis(x.reshape(*x.shape[:axis], rows, -1, *x.shape[axis + 1 :]), axis, 0)
        for x, axis in zip(arrays, axes, strict=True)
    ]


def _aligned(shape: jax.ShapeDtypeStruct) -> np.ndarray:
    """An empty array that XLA:CPU takes over as it is. It copies one that is not aligned."""
    size = splits.count_bytes(shape)
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(shape.dtype).reshape(shape.shape)


def _compiled(before: core.ClosedJaxpr, then: Callable[..., Any] = list) -> Callable[..., Any]:
    """A function of the frozen weights and a batch."""
    function = jax.jit(lambda *leaves: then(core.jaxpr_as_fun(before)(*leaves)))
    on_one_core = Layout("loop", 1, devices.present()[:1], serial=True)
    program = compile_for(on_one_core, function.lower(*map(editing.shape_of, before.jaxpr.invars)))
    return lambda weights, batch: program(*jax.tree.leaves((weights, batch)))


def _evaluated_on_features(learner: Learner) -> Learner:
    """An evaluation's batches do repeat, so their features may depend on all of their rows."""
    known: dict[Any, tuple[Cut, Callable[..., Any]]] = {}

    def on_features(each: EvalBatch, weights: Callable[[], Any]) -> EvalBatch:
        key = splits.signature(each.batch)
        if key not in known:
            trace = Trace(learner, learner.evaluate, each.batch)
            cut = trace.cut(trace.features)
            known[key] = cut, _compiled(cut.before)
        cut, run = known[key]
        # A batch brings the rest of its own trace with it, as batches can differ in shape.
        bound = functools.partial(jax.tree_util.Partial, cut.finish)
        shapes = bound([*map(editing.shape_of, cut.handed)])
        return EvalBatch(shapes, each.counts, lambda: bound(run(weights(), each.batch)))

    def eval_batches(most_bytes: int) -> list[EvalBatch]:
        weights = functools.cache(lambda: jax.device_put(learner.shared.weights))
        return [on_features(each, weights) for each in learner.evaluation.batches(most_bytes)]

    return dataclasses.replace(
        learner,
        evaluate=lambda state, hparams, shared, batch: batch(state, hparams, shared),
        evaluation=dataclasses.replace(learner.evaluation, batches=eval_batches),
    )
