"""Runs a traced step or evaluation again, with its products and draws in their fastest forms.

A product leaves its result transposed. Whatever works on each element, or along an axis, takes it
as it lies, so that from the first layer to the optimizer's update next to nothing is transposed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.engine.cpu_rewrites import argmax, draws, products, scatters
from gridtrain.engine.cpu_rewrites.held import Held
from gridtrain.engine.packing import Arrays, Packing
from gridtrain.engine.rewritten import Rewritten
from gridtrain.jaxprs import editing
from gridtrain.jaxprs.control_flow import bind, in_context
from gridtrain.task.contract import Learner, Metrics

_ELEMENTWISE = {
    *("abs", "add", "add_any", "and", "convert_element_type", "copy", "cos", "div", "eq", "erf"),
    *("erfc", "exp", "expm1", "ge", "gt", "integer_pow", "is_finite", "le", "log", "log1p"),
    *("logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rsqrt", "select_n"),
    *("sign", "sin", "sqrt", "square", "stop_gradient", "sub", "tanh"),
}
_REDUCTIONS = {"argmax", "argmin", "reduce_max", "reduce_min", "reduce_sum"}


def with_fast_steps(learner: Learner) -> Learner:
    """The learner on its state's named arrays, some of which it holds transposed."""
    packing, shapes = Packing(learner.state_shape), products.weight_shapes(learner.step_jaxpr)
    transposed = frozenset(name for name, leaf in packing.shapes.items() if leaf.shape in shapes)

    def transpose(arrays: Arrays) -> Arrays:
        return {name: array.T if name in transposed else array for name, array in arrays.items()}

    def step(arrays: Arrays, *rest: Any) -> tuple[Arrays, Metrics]:
        state, metrics = learner.step(packing.unpack(transpose(arrays)), *rest)
        return transpose(packing.pack(state)), metrics

    def evaluate(arrays: Arrays, *rest: Any) -> Any:
        return learner.evaluate(packing.unpack(transpose(arrays)), *rest)

    return Rewritten.of(
        learner,
        init=lambda *arguments: transpose(packing.pack(learner.init(*arguments))),
        step=rewritten(step),
        evaluate=rewritten(evaluate),
        state_shape=jax.eval_shape(transpose, packing.shapes),
        transposed=transposed,
    )


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with equal outputs up to rounding. It must not be differentiated."""
    return editing.interpreted(function, _call)


def _call(closed: core.ClosedJaxpr, *arrays: Any) -> list[Any]:
    return [each.ordered() for each in _run(closed, [*map(Held.plain, arrays)])]


def _run(closed: core.ClosedJaxpr, operands: Sequence[Held]) -> list[Held]:
    return jaxprs.interpret(
        closed,
        map(Held.plain, closed.consts),
        operands,
        rule=_apply_in_context,
        literal=lambda atom: Held.plain(atom.val),
        equations=jaxprs.live(closed),
    )


def _apply_in_context(equation: core.JaxprEqn, operands: Sequence[Held]) -> list[Held]:
    with in_context(equation):
        return _apply(equation, operands)


def _apply(equation: core.JaxprEqn, operands: Sequence[Held]) -> list[Held]:
    name, params, body = equation.primitive.name, equation.params, jaxprs.called(equation)
    # The step has been differentiated, so custom derivatives have done their work. A checkpoint
    # has not: inlining it would let XLA keep what it should compute again.
    if body is not None and name != "remat2":
        return _run(body, operands)
    if name == "transpose":
        ((array, axes),) = operands
        return [Held(array, tuple(map(params["permutation"].index, axes)))]
    if name in _ELEMENTWISE:
        axes = max(operands, key=lambda each: (each.moves_for(sorted(each.axes)), each.axes)).axes
        arrays = [each.ordered(axes) if each.axes else each.array for each in operands]
        return [Held(each, axes) for each in bind(equation, arrays)]
    if name in _REDUCTIONS:
        ((array, axes),) = operands
        along = tuple(sorted(map(axes.index, params["axes"])))
        if name == "argmax" and argmax.is_slow(array, along):
            result = argmax.of_last_axis(array).astype(params["index_dtype"])
        else:
            (result,) = bind(equation, [array], axes=along)
        left = [axis for axis in axes if axis not in params["axes"]]
        return [Held(result, tuple(map(sorted(left).index, left)))]
    product = products.product(equation, *operands) if name == "dot_general" else None
    if product:
        return [product]
    arrays = [each.ordered() for each in operands]
    if scatters.adds_one_to_each_row(equation):
        return [Held.plain(scatters.add_to_rows(*arrays))]
    draw = draws.unrolled(equation)
    if draw:
        return [Held.plain(draw(*arrays))]
    if name == "scan" and _would_gain(params["jaxpr"]):
        body = params["jaxpr"]
        body = jax.make_jaxpr(functools.partial(_call, body))(*body.in_avals)
        return [*map(Held.plain, bind(equation, arrays, jaxpr=body))]
    return [*map(Held.plain, bind(equation, arrays))]


def _would_gain(body: core.ClosedJaxpr) -> bool:
    """A loop that only runs layers forward would transpose its carry at each turn."""
    found = (products.is_weight_gradient(e) or draws.unrolled(e) for e in jaxprs.equations(body))
    return not body.effects and any(found)
