"""Differentiates a function once, for all of its traces that differ only in constants.

To trace a gradient takes three times as long as to trace the function. So the function alone is
traced, and its constants become arguments of a gradient that is kept:

>>> kept = {}
>>> def gradient(scale):
...     def loss(x):
...         return scale * x**2, ()
...     shared = value_and_grad(loss, lambda key, new: kept.setdefault(key, new))
...     return float(jax.jit(shared)(3.0)[1])
>>> gradient(1.0), gradient(10.0), len(kept)
(6.0, 60.0, 1)
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax

from gridtrain.jaxprs.alike import Alike
from gridtrain.jaxprs.control_flow import bind
from gridtrain.jaxprs.dependence import live
from gridtrain.jaxprs.interpreter import has_leaked, jaxprs_in
from gridtrain.jaxprs.lifting import Numbers, outline, run_with

Keep = Callable[[Hashable, Any], Any]
"""`dict.setdefault`: what has been kept under a key, or else the new value, which is then kept."""


def value_and_grad(function: Callable[..., Any], keep: Keep) -> Callable[..., Any]:
    """Like `jax.value_and_grad(function, has_aux=True)`, for use inside a trace.

    The result raises where a custom derivative cannot be traced apart from its function, as when
    it closes over a tracer. `jax.value_and_grad` itself may work there.
    """

    def call(first: Any, *rest: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(first, *rest)
        structure, constants, outer = outline(jaxpr)
        # Those in a loop, a checkpoint or a custom derivative stay there, and so must be equal.
        inner = dict(enumerate(constants))
        given = [inner.pop(position) for position in outer]
        leaves, tree = jax.tree.flatten(first)
        key = structure, len(leaves), *inner.values(), *_derivatives(jaxpr)
        gradient = keep(key, _gradient(jaxpr, outer))
        inputs = jax.tree.leaves(rest)
        results, grads = gradient(
            leaves, inputs, [c.array for c in given if isinstance(c, Numbers)]
        )
        # What the function hands back untouched is still the same array, as frozen state must be.
        same = dict(zip(map(id, jaxpr.jaxpr.invars), [*leaves, *inputs], strict=True))
        results = [
            same.get(id(var), x) for var, x in zip(jaxpr.jaxpr.outvars, results, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(shapes), results), jax.tree.unflatten(
            tree, grads
        )

    return call


def _gradient(jaxpr: Any, positions: Sequence[int]) -> Callable[..., Any]:
    def function(first: list[Any], rest: list[Any], constants: list[Any]) -> Any:
        results = run_with(jaxpr, first + rest, dict(zip(positions, constants, strict=True)))
        return results[0], results

    @jax.jit
    def gradient(*arguments: Any) -> Any:
        return jax.grad(function, has_aux=True)(*arguments)[::-1]

    return gradient


def _derivatives(jaxpr: Any) -> Iterator[Hashable]:
    """What differentiation reads in a jaxpr, and its outline leaves out."""
    for equation in live(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name in ("custom_jvp_call", "custom_vjp_call"):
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
