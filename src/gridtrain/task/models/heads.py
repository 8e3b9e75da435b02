"""Whether a model returns logits or probabilities, as the last operations of its trace prove.

The trace shows it for any framework and any weights, where sample outputs could only suggest it.
Outputs that end in a softmax or a sigmoid are probabilities. Those that the weights or the inputs
can make negative are not. Of any others, nothing is known.
"""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain import jaxprs
from gridtrain.jaxprs.bounds import ANY, Bounds, bounds_of, hull, result_bounds
from gridtrain.jaxprs.control_flow import scan_operands, while_operands
from gridtrain.task.metrics import is_single

_MOVES = {
    *("broadcast_in_dim", "convert_element_type", "copy", "dynamic_slice", "gather", "name"),
    *("reshape", "rev", "sharding_constraint", "slice", "squeeze", "stop_gradient", "transpose"),
}
"""Operations whose results are elements of their first operand."""
_GUARD = 1e-3
"""A constant up to this size is added to a probability to keep its logarithm finite."""


class Head(enum.Enum):
    """What a model's outputs are."""

    LOGITS = "logits"
    """Or log-probabilities, which a second log-softmax leaves as they are. Or amounts."""
    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"
    LOG_SIGMOID = "log_sigmoid"

    def logits(self, outputs: jax.Array) -> jax.Array:
        """Logits that give the same probabilities. A single output is that of class 1."""
        if self is Head.LOGITS:
            return outputs
        outputs = jnp.asarray(outputs, jnp.promote_types(outputs.dtype, jnp.float32))
        limits = jnp.finfo(outputs.dtype)
        if self is Head.LOG_SIGMOID:
            return outputs - jnp.log(-jnp.expm1(jnp.minimum(outputs, -limits.tiny)))
        logs = jnp.log(jnp.maximum(outputs, limits.tiny))
        if self is Head.SOFTMAX and not is_single(outputs):
            return logs
        return logs - jnp.log1p(-jnp.minimum(outputs, 1 - limits.epsneg))


@dataclass(eq=False, repr=False, slots=True)
class _Value:
    """An array as the operation that made it. Moves are left out, and calls are inlined."""

    operation: str = "input"
    operands: Sequence["_Value"] = ()
    number: float = math.nan
    """A constant's value, or how many elements a sum adds up."""
    bounds: Bounds = ANY
    is_signed: bool = False
    """Whether the weights or the inputs can make it negative, which wide bounds do not show."""


def head_of(jaxpr: Any) -> Head | None:
    """The head of a traced function's first result, or None if that is not proved."""
    result = _results(jaxpr, [])[0]
    head, scale = _scaled_head(result)
    if math.isclose(scale, 1, rel_tol=1e-2):
        return head
    least, most = result.bounds
    # A difference of probabilities, as an ordinal model takes, is only known to be above -1.
    is_free = result.is_signed and not -1 <= least <= most <= 1
    return Head.LOGITS if is_free or least < most <= 0 else None


def as_stated(proved: Sequence[Head | None], outputs: str | None) -> list[Head | None]:
    """The heads of a model's modes, with the user's word, the key `outputs`, where it has room.

    Probabilities are given as `SOFTMAX`, also where the targets will show them to be sigmoids.
    """
    stated = {"logits": Head.LOGITS, "probabilities": Head.SOFTMAX}.get(outputs or "")
    if stated and set(proved) == {Head.LOGITS}:  # as in a linear fit to one-hot vectors
        return [stated] * len(proved)
    return [head or stated for head in proved]


def reads_logits(jaxpr: Any) -> bool:
    """Whether a traced function puts its first argument through a softmax or a sigmoid."""
    argument = _Value()
    waiting, seen = _results(jaxpr, [argument]), set()
    while waiting:
        value = waiting.pop()
        if value.operation in ("exp", "logistic", "log_sigmoid"):
            operand = value.operands[0]
            if (operand.operands[0] if operand.operation == "sub" else operand) is argument:
                return True
        waiting += [each for each in value.operands if id(each) not in seen]
        seen |= {*map(id, value.operands)}
    return False


def _results(jaxpr: Any, first: Sequence[_Value]) -> list[_Value]:
    """A jaxpr's results as expressions. Its inputs are `first`, and then unknown arrays."""
    known = map(bounds_of, getattr(jaxpr, "consts", ()))
    consts = [_Value(bounds=each, is_signed=each[0] < 0) for each in known]
    jaxpr = jaxprs.opened(jaxpr)
    consts = consts or [_Value(is_signed=True) for _ in jaxpr.constvars]
    inputs = [*first, *(_Value(is_signed=True) for _ in jaxpr.invars[len(first) :])]
    return jaxprs.interpret(jaxpr, consts, inputs, rule=_expression, literal=_literal)


def _literal(atom: Any) -> _Value:
    if atom.aval.shape or not jnp.isdtype(atom.aval.dtype, ("integral", "real floating")):
        return _Value(bounds=bounds_of(atom.val))
    return _Value("constant", number=float(atom.val), bounds=bounds_of(atom.val))


def _expression(equation: Any, operands: list[_Value]) -> list[_Value]:
    name, params, body = equation.primitive.name, equation.params, jaxprs.called(equation)
    if params.get("name") == "softplus":  # its bounds would be lost in the branch for NaN
        return [_Value("softplus", operands, bounds=(0.0, math.inf))]
    if body is not None and params.get("name") != "log_sigmoid":
        return _results(body, operands)
    if name == "scan":
        consts, carry, xs = scan_operands(equation, operands)
        return _results(params["jaxpr"], [*consts, *(_Value() for _ in carry), *xs])
    if name == "while":
        _, consts, carry = while_operands(equation, operands)
        return _results(params["body_jaxpr"], [*consts, *(_Value() for _ in carry)])
    if name == "cond":
        branches = zip(*(_results(each, operands[1:]) for each in params["branches"]), strict=True)
        return [
            _Value(
                "stack", own, math.nan, hull(v.bounds for v in own), all(v.is_signed for v in own)
            )
            for own in branches
        ]
    bounds = result_bounds(equation, [each.bounds for each in operands])
    is_signed = bounds[0] < 0 and _is_signed(name, operands)
    if body is not None:
        first = _Value("log_sigmoid", operands, math.nan, (-math.inf, 0.0), is_signed=True)
    elif name in _MOVES:
        first = operands[0]
    elif name == "reduce_sum":
        count = math.prod(equation.invars[0].aval.shape[axis] for axis in params["axes"])
        first = _Value(name, operands, count, bounds, is_signed)
    else:
        first = _Value(name, operands, math.nan, bounds, is_signed)
    others = [_Value(bounds=bounds, is_signed=is_signed) for _ in equation.outvars[1:]]
    return [first, *others][: len(equation.outvars)]


def _is_signed(operation: str, operands: Sequence[_Value]) -> bool:
    """For a result whose bounds let it be negative: whether it follows a signed operand there."""
    if operation == "select_n":  # as in an ELU, one branch may be there to take the other's place
        branches = [each for each in operands[1:] if each.operands or each.is_signed]
        is_masked = any(each.number < 0 for each in operands[1:])
        return is_masked or (bool(branches) and all(each.is_signed for each in branches))
    return operation == "log" or (operation != "expm1" and any(x.is_signed for x in operands))


def _unmasked(value: _Value) -> _Value:
    """What is left without `where`, `clip` and a small added constant."""
    operands = value.operands[value.operation == "select_n" :]
    varying = [each for each in operands if each.operation != "constant"]
    largest = {"select_n": 1, "max": 1, "min": 1, "clamp": 1, "add": _GUARD}.get(value.operation)
    constants = [each.number for each in operands if each.operation == "constant"]
    if largest and len(varying) == 1 and all(0 <= each <= largest for each in constants):
        return _unmasked(varying[0])
    return value


def _is_log_of_summed_exponentials(value: _Value) -> bool:
    if value.operation == "add":  # the largest logit, which was taken out for stability
        value = value.operands[0]
    found: list[str] = []
    while value.operands and len(found) < 3:
        if value.operation != "abs":
            found.append(value.operation)
        value = _unmasked(value.operands[0])
    return found == ["log", "reduce_sum", "exp"]


def _scaled_head(value: _Value, depth: int = 0) -> tuple[Head, float]:
    """A head and the factor that it is multiplied by, which is 1 again in a mean of heads."""
    none = Head.LOGITS, math.nan

    def of(operand: Any) -> tuple[Head, float]:
        return _scaled_head(operand, depth + 1) if depth < 64 else none

    def times(operand: Any, factor: float) -> tuple[Head, float]:
        head, scale = of(operand)
        return head, scale * factor

    value = _unmasked(value)
    operands: list[Any] = [*map(_unmasked, value.operands)]
    match [value.operation, *operands]:
        case "log_sigmoid", _:
            return (Head.LOG_SIGMOID, 1) if depth == 0 else none
        case "logistic", _:
            return Head.SIGMOID, 1
        case "div", _Value(number=1), _Value("add", [_Value(number=1), _Value("exp")]):
            return Head.SIGMOID, 1
        case "div", _Value("exp") as top, _Value("reduce_sum", [each]) if _unmasked(each) is top:
            return Head.SOFTMAX, 1
        case "exp", _Value("sub", [_, norm]) if _is_log_of_summed_exponentials(norm):
            return Head.SOFTMAX, 1
        case "div", top, _Value("constant", _, number) if number:
            return times(top, 1 / number)
        case "mul", _Value("constant", _, number), other:
            return times(other, number)
        case "mul", other, _Value("constant", _, number):
            return times(other, number)
        case "reduce_sum", _Value("mul", [left, right]) if (
            of(left) == of(right) == (Head.SOFTMAX, 1)
        ):
            return Head.SOFTMAX, 1  # a mixture, weighted by a gate
        case "reduce_sum", each:
            return times(each, value.number)
        case "add", left, right:
            head, scale = of(left)
            if head is not Head.LOGITS:
                other_head, other_scale = of(right)
                return (head, scale + other_scale) if other_head is head else none
        case "concatenate" | "stack", first, *rest:
            found = of(first)
            if found[0] is not Head.LOGITS and all(of(each) == found for each in rest):
                return found
    return none
