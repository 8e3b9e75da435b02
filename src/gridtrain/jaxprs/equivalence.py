"""Whether code did the same with a tracer as with the plain number that it stands for.

The two traces are never equal to the letter. Python has done the arithmetic on the plain number,
and a loop gets the tracer as an operand where it has the number inside. So each result is written
as an expression of the inputs, with calls opened, and the parts that are constant are evaluated.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.jaxprs.alike import Alike
from gridtrain.jaxprs.control_flow import bind, bodies, scan_operands, while_operands
from gridtrain.jaxprs.dependence import live
from gridtrain.jaxprs.interpreter import called, interpret
from gridtrain.jaxprs.lifting import (
    CALLBACKS,
    constant_of,
    holds_numbers,
    parameters,
)

_ROUNDING = 1e-3
"""How far float32 arithmetic on a setting may be from Python's. `1 - 0.9999` is within it."""
_MOST_EVALUATED = 2**24
"""A constant with more elements is compared only as an expression."""
_COMPARING = ("eq", "ge", "gt", "le", "lt", "ne")
_ROUNDING_OFF = ("ceil", "floor", "rem", "round", "sign")
_COPYING = ("broadcast_in_dim", "reshape", "squeeze")
_SCRAMBLING = {
    *("conv_general_dilated", "dot_general", "scan", "while", "cond"),
    *("exp", "log", "log1p", "logistic", "tanh"),
}
"""On weights or data, their results fall on a round number only by chance."""
_IN_NUMPY = {"add": np.add, "mul": np.multiply, "neg": np.negative, "sub": np.subtract}
"""The usual arithmetic on a setting. JAX would compile each operation first."""


@dataclasses.dataclass(eq=False)
class _Term:
    """An expression. Equal ones are one object."""

    operation: tuple[Hashable, ...]
    """Its name, and then any parameters."""
    operands: tuple["_Term", ...]
    compute: Callable[..., Any] | None = None
    """If it is a constant, its value from those of its operands."""
    is_setting: bool = False
    is_rounded: bool = False
    """Whether its last bits may differ with a plain setting, on which Python uses float64."""
    is_measured: bool = False
    """Whether it follows from an array of floats or a random draw, and not from counts alone."""
    is_scrambled: bool = False
    """Whether it is a random float, or a measured one that has been through `_SCRAMBLING`."""

    @functools.cached_property
    def value(self) -> np.ndarray:
        assert self.compute
        return np.asarray(self.compute(*(each.value for each in self.operands)))


def are_equivalent(one: Any, other: Any, values: Mapping[int, Any]) -> bool:
    """Whether two jaxprs give the same results and effects, if some inputs have these values.

    True is a proof, up to the rounding of constants. False only means that none was found.

    Examples:
        >>> traced = jax.make_jaxpr(lambda x, rate: x * (1 - rate))(1.0, 0.25)
        >>> plain = jax.make_jaxpr(lambda x, rate: x * 0.75)(1.0, 0.25)
        >>> are_equivalent(traced, plain, {1: 0.25}), are_equivalent(traced, plain, {1: 0.5})
        (True, False)
    """
    if [var.aval for var in one.invars] != [var.aval for var in other.invars]:
        return False
    terms = _Terms()
    inputs = [
        terms.setting(values[at], var.aval) if at in values else terms.unknown(("input", at), var)
        for at, var in enumerate(one.invars)
    ]
    pending, seen = [(terms.whole(one, inputs, 0), terms.whole(other, inputs, 0))], set()
    if terms.may_jump:
        return False
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if a.compute and b.compute:
            if not _are_close(a.value, b.value):
                return False
        elif (a.operation, len(a.operands)) != (b.operation, len(b.operands)):
            return False
        else:
            pending += zip(a.operands, b.operands, strict=True)
    return True


class _Terms:
    """Makes the expressions of two jaxprs."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Term] = {}
        self.may_jump = False
        """Whether the rounding of a constant could change a result by more than rounding."""

    def of(
        self,
        operation: tuple[Hashable, ...],
        operands: Sequence[_Term] = (),
        compute: Callable[..., Any] | None = None,
    ) -> _Term:
        key = operation, *operands
        if key not in self._known:
            self._known[key] = _Term(operation, tuple(operands), compute)
        return self._known[key]

    def constant(self, value: Any, aval: Any) -> _Term:
        compute = functools.partial(np.asarray, value, aval.dtype) if _is_small(aval) else None
        return self.of(("constant", constant_of(value, aval), holds_numbers(aval)), (), compute)

    def unknown(self, operation: tuple[Hashable, ...], var: Any) -> _Term:
        """An input, or a variable of a loop."""
        is_measured = _is_float(var) and math.prod(var.aval.shape) > 1
        term = self.of((*operation, is_measured))
        term.is_measured = is_measured
        return term

    def setting(self, value: Any, aval: Any) -> _Term:
        term = self.of(("setting",), [self.constant(value, aval)], lambda constant: constant)
        term.is_setting = True
        return term

    def whole(self, jaxpr: Any, inputs: Sequence[_Term], depth: int) -> _Term:
        """One term for all results and effects. `depth` is the number of loops around it."""
        effects: list[_Term] = []
        return self.of(("all",), [*self._results(jaxpr, inputs, depth, effects), *effects])

    def _results(
        self, jaxpr: Any, inputs: Sequence[_Term], depth: int, effects: list[_Term]
    ) -> list[_Term]:
        def rule(equation: Any, operands: list[_Term]) -> list[_Term]:
            if called(equation) is not None:
                return self._results(called(equation), operands, depth, effects)
            if equation.primitive.name == "copy" or _changes_only_weak_type(equation):
                return operands
            if _adds_nothing(equation, operands):
                return operands[:1]
            whole = self._apply(equation, operands, depth)
            if equation.effects:
                effects.append(whole)
            if not equation.primitive.multiple_results:
                _follow_floats(whole, equation, operands, equation.outvars[0])
                return [whole]
            results = [self._result(whole, index) for index in range(len(equation.outvars))]
            for result, var in zip(results, equation.outvars, strict=True):
                _follow_floats(result, equation, operands, var)
            return results

        consts = zip(getattr(jaxpr, "consts", ()), jaxpr.constvars, strict=True)
        return interpret(
            jaxpr,
            [self.constant(value, var.aval) for value, var in consts],
            inputs,
            rule=rule,
            literal=lambda atom: self.constant(atom.val, atom.aval),
            equations=live(jaxpr),
        )

    def _result(self, whole: _Term, index: int) -> _Term:
        return self.of(("result", index), [whole], whole.compute and (lambda each: each[index]))

    def _apply(self, equation: Any, operands: list[_Term], depth: int) -> _Term:
        name, params, inner = equation.primitive.name, equation.params, bodies(equation)

        def variables(count: int) -> list[_Term]:
            last = equation.invars[len(operands) - count :]
            return [self.unknown(("variable", depth, at), var) for at, var in enumerate(last)]

        if name == "scan":
            consts, carry, xs = scan_operands(equation, operands)
            body = self.whole(inner[0], consts + variables(len(carry + xs)), depth + 1)
            return self.of(
                (name, params["length"], params["reverse"], len(carry)), [body, *carry, *xs]
            )
        if name == "while":
            *consts_of_each, carry = while_operands(equation, operands)
            pairs = zip(inner, consts_of_each, strict=True)
            both = [self.whole(body, own + variables(len(carry)), depth + 1) for body, own in pairs]
            return self.of((name,), [*both, *carry])
        if inner:
            index, *inputs = operands
            return self.of((name,), [index, *(self.whole(each, inputs, depth) for each in inner)])
        # Whether the result of a cast is weakly typed shows in the types of later results.
        is_cast = name == "convert_element_type"
        own = params["new_dtype"] if is_cast else parameters(equation)
        operation = name, own, equation.primitive  # two primitives can have one name
        if name in CALLBACKS:
            return self.of((*operation, Alike(params["callback"])), operands)
        avals = [var.aval for var in equation.outvars]
        is_constant = all(each.compute for each in operands) and not equation.effects
        is_constant &= all(map(_is_small, avals)) and len({aval.shape for aval in avals}) == 1
        term = self.of(operation, operands, _computing(equation) if is_constant else None)
        if is_constant and any(each.is_setting or each.is_rounded for each in operands):
            term.is_setting = name in _COPYING and operands[0].is_setting
            term.is_rounded = not term.is_setting
        self.may_jump |= _may_jump(equation, operands)
        return term


def _follow_floats(term: _Term, equation: Any, operands: Sequence[_Term], var: Any) -> None:
    """Notes what one result of an equation follows from, if it is a float and no constant."""
    name = equation.primitive.name
    if term.compute or not _is_float(var) or name in _ROUNDING_OFF:
        return
    is_random = name == "bitcast_convert_type"  # which is how random bits become floats
    term.is_measured = is_random or any(each.is_measured for each in operands)
    term.is_scrambled = is_random or any(each.is_scrambled for each in operands)
    term.is_scrambled |= term.is_measured and name in _SCRAMBLING
    # XLA multiplies by the reciprocal of a literal, and divides by a tracer.
    divides = name == "div" and operands[1].is_setting
    term.is_rounded = not term.is_measured and (divides or any(x.is_rounded for x in operands))


def _may_jump(equation: Any, operands: Sequence[_Term]) -> bool:
    """Whether it rounds off or compares a float whose last bits could decide the result.

    `0.15 * 100` is 15.0 in Python and 15.000001 in float32, and no other value would show that.
    """
    name = equation.primitive.name
    if not any(each.is_rounded for each in operands) or not _is_float(equation.invars[0]):
        return False
    if any(each.is_scrambled for each in operands):
        return False
    if name == "convert_element_type":
        return not _is_float(equation.outvars[0])
    return name in _ROUNDING_OFF or (name in _COMPARING and not _asks_if_finite(*operands))


def _asks_if_finite(left: _Term, right: _Term) -> bool:
    """Whether a comparison of these is one of `isnan` or `isinf`."""
    return left is right or (right.compute is not None and not np.isfinite(right.value).any())


def _is_float(var: Any) -> bool:
    return holds_numbers(var.aval) and jnp.issubdtype(var.aval.dtype, jnp.inexact)


def _changes_only_weak_type(equation: Any) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and equation.params["new_dtype"] == equation.invars[0].aval.dtype


def _adds_nothing(equation: Any, operands: Sequence[_Term]) -> bool:
    """Whether it is `x + 0 * weights`, which code such as a weight decay skips for a plain 0.

    That is exact while the state is finite. An array that was computed from it need not be finite.
    """
    if equation.primitive.name != "add" or operands[1].operation[0] != "mul":
        return False
    factor, array = operands[1].operands
    is_state = array.operation[0] in ("input", "variable")
    keeps_shape = equation.invars[0].aval.shape == equation.outvars[0].aval.shape
    return is_state and keeps_shape and factor.compute is not None and not factor.value.any()


def _is_small(aval: Any) -> bool:
    return holds_numbers(aval) and math.prod(aval.shape) <= _MOST_EVALUATED


def _computing(equation: Any) -> Callable[..., Any]:
    if equation.primitive.name in _IN_NUMPY and _is_float(equation.outvars[0]):
        return np.errstate(all="ignore")(_IN_NUMPY[equation.primitive.name])

    def compute(*values: np.ndarray) -> Any:
        with jax.ensure_compile_time_eval():  # the caller may be inside a trace
            results = bind(equation, values)
        return results if equation.primitive.multiple_results else results[0]

    return compute


def _are_close(a: np.ndarray, b: np.ndarray) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.kind in "biu":
        return np.array_equal(a, b)
    wide = complex if a.dtype.kind == "c" else float
    return np.allclose(a.astype(wide), b.astype(wide), _ROUNDING, 0, equal_nan=True)
