"""Takes the constants out of a trace, and runs it with others in their place.

Code that needs a plain number leaves it in its trace as a constant. Two traces with the same
`structure` are one function of their `constants`:

>>> import math
>>> import jax
>>> def trace(gamma):
...     return jax.make_jaxpr(lambda x: x * math.log(gamma) + 1)(2.0)
>>> outline(trace(0.9)).structure == outline(trace(0.5)).structure
True
>>> [float(each.array) for each in outline(trace(1.0)).constants]
[0.0, 1.0]
>>> float(run_with(trace(1.0), [2.0], {0: np.float32(10)})[0])
21.0

Both functions take a custom derivative for a plain call. Where its rule was used, the trace already
holds the rule's equations. gradients.py is for a trace that is still to be differentiated.
"""

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.data.splits import hash_arrays
from gridtrain.jax_config import is_key
from gridtrain.jaxprs.alike import Alike
from gridtrain.jaxprs.control_flow import bind, bind_with_bodies, bodies, in_context
from gridtrain.jaxprs.dependence import live
from gridtrain.jaxprs.dividing import Divisors
from gridtrain.jaxprs.interpreter import interpret, jaxprs_in

MOST_ELEMENTS = 4096
"""A larger constant is part of the structure, as each member would need a copy of it."""
CALLBACKS = ("debug_callback", "io_callback", "pure_callback")
_SPENT = {"bwd", "fwd_jaxpr_thunk", "jvp_jaxpr_fun", "name", "out_trees", "policy"}
"""The parameters of calls that matter only to differentiation, or to messages."""


class Numbers(NamedTuple):
    """A scalar or a small array, or a random key's data. Two are equal if all their bits are."""

    dtype: np.dtype
    shape: tuple[int, ...]
    data: bytes

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


Constant = Numbers | Callable[..., Any]
"""The function that a callback runs on the host is a constant too, as it can hold settings."""


class Outline(NamedTuple):
    """All that decides what a trace computes."""

    structure: Hashable
    """Its operations, with their wiring, types and parameters, and its large constants."""
    constants: tuple[Constant, ...]
    """One for each use of a constant. Its index here is its *position*."""
    outer: tuple[int, ...]
    """The positions of the numbers that are in no call, loop or branch."""


class Choice(NamedTuple):
    """In place of a callback's function: the one of `functions` that a traced `index` names."""

    index: Any
    functions: Callable[[int], Callable[..., Any]]


class Large:
    """A constant that stays in the program. It is hashed only to compare it with another array."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @functools.cached_property
    def digest(self) -> str:
        return hash_arrays(self.value) if hasattr(self.value, "__array__") else f"@{id(self.value)}"

    def __hash__(self) -> int:
        return hash(getattr(self.value, "shape", ()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Large) and (self._is(other) or self.digest == other.digest)

    def _is(self, other: "Large") -> bool:
        # Each trace wraps a NumPy array in a view of its own.
        places = [getattr(x.value, "__array_interface__", id(x.value)) for x in (self, other)]
        return places[0] == places[1]


class _Operand(NamedTuple):
    """A literal, or one of a jaxpr's `consts`, on its way to an equation."""

    value: Any
    aval: Any


def constant_of(value: Any, aval: Any) -> Numbers | Large:
    """A literal, or one of a jaxpr's `consts`, in a form that can be compared."""
    if is_key(aval) and isinstance(value, jax.Array):
        with jax.ensure_compile_time_eval():
            value = jax.random.key_data(value)
        aval = jax.typeof(value)
    is_small = holds_numbers(aval) and math.prod(aval.shape) <= MOST_ELEMENTS
    if is_small and (hasattr(value, "__array__") or np.isscalar(value)):
        return Numbers(aval.dtype, aval.shape, np.asarray(value, aval.dtype).tobytes())
    return Large(value)


def holds_numbers(aval: Any) -> bool:
    """False for random keys, tokens and the tangents of integers."""
    return hasattr(aval, "dtype") and _is_numeric(aval.dtype)


@functools.cache
def _is_numeric(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or jnp.issubdtype(dtype, jnp.bool_)


def _walk(
    jaxpr: Any,
    inputs: Sequence[Any],
    constant: Callable[[_Operand], Any],
    rule: Callable[[Any, list[Any]], Sequence[Any]],
) -> list[Any]:
    """Interprets the live equations, and calls `constant` in the order of the positions."""

    def read(values: Sequence[Any]) -> list[Any]:
        return [constant(each) if type(each) is _Operand else each for each in values]

    values, variables = getattr(jaxpr, "consts", ()), jaxpr.constvars
    consts: list[Any] = [_Operand(x, var.aval) for x, var in zip(values, variables, strict=False)]
    # A library's own primitive may hold an open jaxpr, and supply its constants as operands.
    consts += [(at, var.aval) for at, var in enumerate(variables)][len(consts) :]
    return read(
        interpret(
            jaxpr,
            consts,
            inputs,
            rule=lambda equation, operands: rule(equation, read(operands)),
            literal=lambda atom: _Operand(atom.val, atom.aval),
            equations=live(jaxpr),
        )
    )


_KNOWN: weakref.WeakKeyDictionary[Any, Outline] = weakref.WeakKeyDictionary()
"""JAX hands out one jaxpr for all calls of a jitted function, such as those of `jax.numpy`."""


def outline(jaxpr: Any) -> Outline:
    """The structure and the constants of a jaxpr, with those of its calls, loops and branches."""
    if jaxpr not in _KNOWN:
        _KNOWN[jaxpr] = _outline(jaxpr)
    return _KNOWN[jaxpr]


def _outline(jaxpr: Any) -> Outline:
    structure: list[Hashable] = [tuple(var.aval for var in jaxpr.invars)]
    constants: list[Constant] = []
    outer: list[int] = []
    numbers = itertools.count()

    def constant(operand: _Operand) -> Hashable:
        found = constant_of(*operand)
        if isinstance(found, Large):
            return found
        outer.append(len(constants))
        constants.append(found)
        return operand.aval.dtype, operand.aval.shape

    def rule(equation: Any, operands: list[Any]) -> list[int]:
        if equation.primitive.name in CALLBACKS:
            constants.append(equation.params["callback"])
        results = tuple([var.aval for var in equation.outvars])
        parts = [equation.primitive, parameters(equation), results, equation.ctx, *operands]
        for body in map(outline, bodies(equation)):
            constants.extend(body.constants)
            parts.append(body.structure)
        structure.append(tuple(parts))
        return [next(numbers) for _ in results]

    structure.append(tuple(_walk(jaxpr, [next(numbers) for _ in jaxpr.invars], constant, rule)))
    return Outline(tuple(structure), tuple(constants), tuple(outer))


def parameters(equation: Any) -> Hashable:
    """An equation's parameters, without its `bodies` and any callback's function."""
    params = equation.params
    if not params:
        return ()
    if bodies(equation):
        params = {k: v for k, v in params.items() if k not in _SPENT and not [*jaxprs_in(v)]}
    elif equation.primitive.name in CALLBACKS:
        params = {name: value for name, value in params.items() if name != "callback"}
    return tuple((name, _comparable(params[name])) for name in sorted(params))


def _comparable(parameter: Any) -> Hashable:
    """A jaxpr that cannot be entered, such as a scatter's, must be equal in its constants too."""
    if hasattr(parameter, "eqns"):
        return outline(parameter)
    if isinstance(parameter, tuple | list):
        return tuple(map(_comparable, parameter))
    goes_by_identity = type(parameter).__hash__ is object.__hash__ and parameter is not None
    return Alike(parameter) if goes_by_identity or callable(parameter) else parameter


def run_with(
    jaxpr: Any, inputs: Sequence[Any], new: Mapping[int, Any], divisors: Divisors | None = None
) -> list[Any]:
    """Runs a jaxpr with `new` constants, by their positions in its `outline`. They may be tracers.

    The new value of a callback's function is a `Choice`. With `divisors`, a division by a new
    constant rounds as it would with a literal, and the result must not be differentiated.
    """
    positions = itertools.count()

    def constant(operand: _Operand) -> Any:
        if isinstance(constant_of(*operand), Large):
            return operand.value
        value = new.get(next(positions), operand.value)
        if value is not operand.value and is_key(operand.aval):
            return jax.random.wrap_key_data(value, impl=jax.random.key_impl(operand.value))
        if value is not operand.value and divisors:
            divisors.add(value)
        return value

    def within(body: Any) -> dict[int, Any]:
        own = enumerate(itertools.islice(positions, len(outline(body).constants)))
        return {inside: new[outside] for inside, outside in own if outside in new}

    def apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
        choice = new.get(next(positions)) if equation.primitive.name in CALLBACKS else None
        inner = bodies(equation)
        changes = [*map(within, inner)]

        def run_body(index: int, inputs: Sequence[Any], is_reached: Any) -> list[Any]:
            return run_with(inner[index], inputs, changes[index], divisors)

        if any(changes) or (divisors and divisors.reach_into(equation, operands)):
            return bind_with_bodies(equation, operands, run_body)
        with in_context(equation):
            quotient = divisors.quotient(equation, operands) if divisors else None
            if quotient is not None:
                return [quotient]
            return _call_back(equation, operands, choice) if choice else bind(equation, operands)

    def rule(equation: Any, operands: list[Any]) -> Sequence[Any]:
        results = apply(equation, operands)
        if divisors:
            divisors.note(equation, operands, results)
        return results

    return _walk(jaxpr, inputs, constant, rule)


def _call_back(equation: Any, operands: Sequence[Any], choice: Choice) -> Sequence[Any]:
    functions = choice.functions  # the callback must not hold the tracer

    def callback(index: Any, *arguments: Any) -> Any:
        return functions(int(index))(*arguments)

    one_by_one = {"vmap_method": "sequential"} if "vmap_method" in equation.params else {}
    return bind(equation, [choice.index, *operands], callback=callback, **one_by_one)
