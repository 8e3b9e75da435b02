"""Differentiates a function once, for all of its traces that differ only in constants.

To trace a gradient takes three times as long as to trace the function. So the function alone is
traced, and its constants become arguments of a gradient that is kept:

>>> def scaled(scale):
...     return SharedGradient(lambda x: (scale * x**2, ()))
>>> small, large = scaled(1.0), scaled(10.0)
>>> [float(jax.jit(each)(3.0)[1]) for each in (small, large)]
[6.0, 60.0]
>>> small.used == large.used
True
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax

from gridtrain.jaxprs.alike import Alike
from gridtrain.jaxprs.control_flow import bind
from gridtrain.jaxprs.dependence import live
from gridtrain.jaxprs.equivalence import are_equivalent
from gridtrain.jaxprs.interpreter import has_leaked, is_literal, jaxprs_in, opened
from gridtrain.jaxprs.lifting import outline, run_with

_CUSTOM = ("custom_jvp_call", "custom_vjp_call")
_GRADIENTS: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


class SharedGradient:
    """Like `jax.value_and_grad(function, has_aux=True)`, for use inside a trace.

    A call raises where a custom derivative cannot be traced apart from its function, as when it
    closes over a tracer or `reads_plain_values`. `jax.value_and_grad` itself may work there.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.used: set[Any] = set()
        """The gradients that it has called. Each is kept for as long as a user of it is."""

    def __call__(self, first: Any, *rest: Any) -> Any:
        closed, shapes = jax.make_jaxpr(self._function, return_shape=True)(first, *rest)
        if reads_plain_values(closed):
            raise NotImplementedError("a rule would get a tracer in place of a plain value")
        (leaves, tree), others = jax.tree.flatten(first), jax.tree.leaves(rest)
        structure, constants, outer = outline(closed)
        # Those in a call, a loop or a custom derivative stay there, and so must be equal.
        inner: dict[int, Any] = dict(enumerate(constants))
        numbers = [inner.pop(position).array for position in outer]
        key = structure, len(leaves), *inner.values(), *_derivatives(closed)
        gradient = _GRADIENTS.setdefault(key, _gradient(closed, outer))
        self.used.add(gradient)
        grads, results = gradient(leaves, others, numbers)
        # What the function hands back untouched is still the same array, as frozen state must be.
        given = dict(zip(map(id, closed.jaxpr.invars), leaves + others, strict=True))
        pairs = zip(closed.jaxpr.outvars, results, strict=True)
        results = [given.get(id(var), result) for var, result in pairs]
        value = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return value, jax.tree.unflatten(tree, grads)


def reads_plain_values(jaxpr: Any) -> bool:
    """Whether a custom derivative that is in no call, loop or branch has a constant as an operand.

    `jax.grad` hands such a rule the Python number or the array itself, and once the function has
    been traced, a tracer. That can change its result: `2 ** -k` is 0 for a traced integer.
    """
    constants = set(opened(jaxpr).constvars)
    return any(
        is_literal(atom) or atom in constants
        for equation in live(jaxpr)
        if equation.primitive.name in _CUSTOM
        for atom in equation.invars[equation.params["num_consts"] :]
    )


def is_same_once_traced(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether `jax.grad(jax.jit(function))` is proved to be `jax.grad(function)`."""
    direct = jax.make_jaxpr(jax.grad(function))(*arguments)
    try:
        later = jax.make_jaxpr(jax.grad(jax.jit(function)))(*arguments)
    except Exception:  # a rule needs its plain value
        return False
    return are_equivalent(direct, later, {})


def _gradient(jaxpr: Any, positions: Sequence[int]) -> Callable[..., Any]:
    def function(first: list[Any], rest: list[Any], constants: list[Any]) -> Any:
        results = run_with(jaxpr, first + rest, dict(zip(positions, constants, strict=True)))
        return results[0], results

    return jax.jit(jax.grad(function, has_aux=True))


def _derivatives(jaxpr: Any) -> Iterator[Hashable]:
    """What differentiation reads in a jaxpr, and its outline leaves out."""
    for equation in live(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name in _CUSTOM:
            yield _rule(equation)
            continue
        if name == "remat2":
            yield Alike(params["policy"])
        for body in jaxprs_in([*params.values()]):
            yield from _derivatives(body)


def _rule(equation: Any) -> Hashable:
    """The outline of one custom derivative, in the direction that it was written for."""
    function, is_forward = functools.partial(bind, equation), "jvp" in equation.primitive.name

    def derivative(operands: list[Any], tangents: list[Any]) -> Any:
        if is_forward:
            return jax.jvp(function, [operands], [tangents])
        results, backward = jax.vjp(function, operands)
        return results, backward(tangents)

    if equation.params["symbolic_zeros"]:
        raise NotImplementedError("the rule depends on which operands are differentiated")
    seeded = equation.invars if is_forward else equation.outvars
    arguments = [x.aval for x in equation.invars], [x.aval.to_tangent_aval() for x in seeded]
    jaxpr = jax.make_jaxpr(derivative)(*arguments)
    if has_leaked(jaxpr, arguments):
        raise NotImplementedError("the rule closes over a tracer")
    return outline(jaxpr)
