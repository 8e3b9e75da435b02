"""Whether an array's axis runs over time, so that its last entry is where a run ended.

It does if a `scan` with a carry wrote it, step by step. An axis that `vmap` or `jnp.stack` made may
instead hold a sample, such as the returns of several episodes, whose last entry means nothing.
"""

import enum
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gridtrain.jaxprs.control_flow import scan_operands
from gridtrain.jaxprs.interpreter import called, interpret, opened


class Axis(enum.IntEnum):
    """What is known of one axis. Where arrays are combined, the highest holds."""

    PLAIN = 0
    """Its entries are all equal, or follow from their index alone."""
    UNKNOWN = 1
    TIME = 2


Axes = tuple[Axis, ...]
_REDUCING = ("reduce_", "argm")


def time_axes(jaxpr: Any) -> list[Axes]:
    """What is known of each axis of each of a closed jaxpr's results.

    Examples:
        >>> def run(x):
        ...     return jax.lax.scan(lambda w, _: (w / 2, w), x, length=5)[1]
        >>> [axis.name for axis in time_axes(jax.make_jaxpr(run)(np.ones(3)))[0]]
        ['TIME', 'UNKNOWN']
    """
    return _follow(jaxpr, [_unknown(var) for var in opened(jaxpr).invars])


def _follow(jaxpr: Any, inputs: Sequence[Axes]) -> list[Axes]:
    consts = [*map(_constant, getattr(jaxpr, "consts", ()))]
    consts = consts or [*map(_unknown, opened(jaxpr).constvars)]
    return interpret(jaxpr, consts, inputs, rule=_rule, literal=lambda atom: _constant(atom.val))


def _shape(var: Any) -> tuple[int, ...]:
    return getattr(var.aval, "shape", ())


def _unknown(var: Any) -> Axes:
    return tuple(Axis.PLAIN if size == 1 else Axis.UNKNOWN for size in _shape(var))


def _constant(value: Any) -> Axes:
    is_vector = np.ndim(value) == 1 and jax.dtypes.issubdtype(value.dtype, np.number)
    if is_vector and np.allclose(np.diff(np.asarray(value, complex), 2), 0, atol=1e-6):
        return (Axis.PLAIN,)
    return (Axis.UNKNOWN,) * np.ndim(value)


def _highest(arrays: Sequence[Axes], rank: int) -> Axes:
    alike = [each for each in arrays if len(each) == rank]
    return tuple(max((each[at] for each in alike), default=Axis.PLAIN) for at in range(rank))


def _rule(equation: Any, operands: list[Axes]) -> list[Axes]:
    name, params = equation.primitive.name, equation.params
    if called(equation) is not None:
        return _follow(called(equation), operands)
    if name == "scan":
        return _through_scan(equation, operands)
    if name == "while":
        body = params["body_jaxpr"]
        return _follow(body, operands[len(operands) - len(opened(body).invars) :])
    if name == "cond":
        branches = zip(*(_follow(each, operands[1:]) for each in params["branches"]), strict=True)
        return [_highest(each, len(each[0])) for each in branches]
    return [_result(equation, operands, var) for var in equation.outvars]


def _through_scan(equation: Any, operands: list[Axes]) -> list[Axes]:
    consts, carry, xs = scan_operands(equation, operands)
    results = _follow(equation.params["jaxpr"], [*consts, *carry, *(each[1:] for each in xs)])
    # A carry of keys and counters alone is no state that learns, so that scan only maps.
    states = equation.outvars[: len(carry)]
    learns = any(jax.dtypes.issubdtype(var.aval.dtype, np.inexact) for var in states)
    steps = Axis.TIME if learns else max([Axis.UNKNOWN, *(each[0] for each in xs)])
    return [*results[: len(carry)], *((steps, *each) for each in results[len(carry) :])]


def _result(equation: Any, operands: list[Axes], result: Any) -> Axes:
    name, params, shape = equation.primitive.name, equation.params, _shape(result)
    if name == "iota":
        return (Axis.PLAIN,) * len(shape)
    if not operands or name.startswith(("random_", "threefry")) or name in ("sort", "top_k"):
        return _unknown(result)
    first, before = operands[0], _shape(equation.invars[0])
    if name == "broadcast_in_dim":
        kept = dict(zip(params["broadcast_dimensions"], first, strict=True))
        return tuple(kept.get(axis, Axis.PLAIN) for axis in range(len(shape)))
    if name == "transpose":
        return tuple(first[axis] for axis in params["permutation"])
    if name == "squeeze" or (name.startswith(_REDUCING) and "axes" in params):
        gone = params["dimensions" if name == "squeeze" else "axes"]
        return tuple(each for axis, each in enumerate(first) if axis not in gone)
    if name == "reshape":  # the slowest axis stays the slowest
        rest = _unknown(result)
        source = next((each for each, size in zip(first, before, strict=True) if size > 1), None)
        at = next((axis for axis, size in enumerate(shape) if size > 1), None)
        return rest if at is None or source is None else (*rest[:at], source, *rest[at + 1 :])
    if name == "dot_general":
        (left, right), (batch, other_batch) = params["dimension_numbers"]
        free = [each for axis, each in enumerate(first) if axis not in (*left, *batch)]
        free += [
            each for axis, each in enumerate(operands[1]) if axis not in (*right, *other_batch)
        ]
        return (*(first[axis] for axis in batch), *free)
    if name in ("dynamic_update_slice", "scatter"):  # a log that is filled in, entry by entry
        update = _shape(equation.invars[1 if name == "dynamic_update_slice" else 2])
        if len(shape) == 1 and update in ((), (1,)):
            return (Axis.TIME,)
    if name == "concatenate" and all(len(each) == len(shape) for each in operands):
        axes = [*_highest(operands, len(shape))]
        axes[params["dimension"]] = max(axes[params["dimension"]], Axis.UNKNOWN)
        return tuple(axes)
    if name == "gather":
        return first if len(first) == len(shape) else _unknown(result)
    if name != "stack" and {*map(len, operands)} - {0} == {len(shape)}:
        return _highest(operands, len(shape))
    return _unknown(result)
