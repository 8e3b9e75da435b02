"""Which inputs of a traced function each of its results depends on, and through which equations."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gridtrain.jaxprs.control_flow import scan_operands
from gridtrain.jaxprs.interpreter import called, interpret, opened

_COPYING = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}


Sources = frozenset[Any]
"""The labels of the inputs that flow into one array."""


def sources(jaxpr: Any, labels: Sequence[Any]) -> list[Sources]:
    """The sources of each result. The flow is followed into calls, scans and conds.

    Args:
        jaxpr: An open or a closed jaxpr.
        labels: A label for each of its first inputs. Labels may repeat, and any further inputs
            are labelled None.

    Examples:
        >>> import jax
        >>> jaxpr = jax.make_jaxpr(lambda x, y: (x, x * y))(1.0, 2.0)
        >>> [sorted(each) for each in sources(jaxpr, ["x", "y"])]
        [['x'], ['x', 'y']]
    """
    unlabelled = [None] * (len(opened(jaxpr).invars) - len(labels))
    return _follow(jaxpr, [Sources([label]) for label in [*labels, *unlabelled]])


def _follow(jaxpr: Any, inputs: Sequence[Sources]) -> list[Sources]:
    consts = [Sources()] * len(opened(jaxpr).constvars)
    return interpret(jaxpr, consts, inputs, rule=_flow, literal=lambda atom: Sources())


def _flow(equation: Any, operands: list[Sources]) -> list[Sources]:
    name, body = equation.primitive.name, called(equation)
    if body is not None:
        return _follow(body, operands)
    if name == "scan":
        return _through_scan(equation, operands)
    if name == "cond":
        branches = [_follow(branch, operands[1:]) for branch in equation.params["branches"]]
        return [_merged([operands[0], *results]) for results in zip(*branches, strict=True)]
    return [_merged(operands)] * len(equation.outvars)


def _through_scan(equation: Any, operands: list[Sources]) -> list[Sources]:
    """Runs the body until its carry has gathered everything that can reach it."""
    body, (consts, carry, xs) = equation.params["jaxpr"], scan_operands(equation, operands)
    count = len(carry)
    while True:
        results = _follow(body, [*consts, *carry, *xs])
        grown = [_merged(pair) for pair in zip(carry, results[:count], strict=True)]
        if grown == carry:
            return [*carry, *results[count:]]
        carry = grown


def _merged(parts: Sequence[Sources]) -> Sources:
    return Sources().union(*parts)


def handed_back(jaxpr: Any, labels: Sequence[Any]) -> list[Any]:
    """For each result, the label of the input that it always is, or None. Labels must differ.

    Examples:
        >>> import jax
        >>> def skipping(x, y):
        ...     return jax.numpy.where(y > 0, x, x), jax.numpy.where(x > 0, y + 1, y)
        >>> handed_back(jax.make_jaxpr(skipping)(1.0, 2.0), ["x", "y"])
        ['x', None]
    """

    def common(choices: Sequence[Any]) -> Any:
        return choices[0] if len(set(choices)) == 1 else None

    def rule(equation: Any, operands: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        unknown = [None] * len(equation.outvars)
        if called(equation) is not None:
            return handed_back(called(equation), operands)
        if name == "cond":
            branches = [handed_back(branch, operands[1:]) for branch in params["branches"]]
            return [*map(common, zip(*branches, strict=True))]
        if name == "scan":
            consts, carry, _ = scan_operands(equation, operands)
            after = handed_back(params["jaxpr"], [*[None] * len(consts), *range(len(carry))])
            kept = [label if after[at] == at else None for at, label in enumerate(carry)]
            return kept + unknown[len(kept) :]
        if name == "select_n":
            return [common(operands[1:])]
        return operands[:1] if name in _COPYING else unknown

    inputs = [*labels, *[None] * (len(opened(jaxpr).invars) - len(labels))]
    consts = [None] * len(opened(jaxpr).constvars)
    return interpret(jaxpr, consts, inputs, rule=rule, literal=lambda atom: None)


def downstream(jaxpr: Any, inputs: Iterable[Any]) -> list[Any]:
    """The equations that depend on these input variables. A call counts as one equation."""
    jaxpr, wanted, found = opened(jaxpr), set(inputs), []

    def rule(equation: Any, are_reached: list[bool]) -> list[bool]:
        if any(are_reached):
            found.append(equation)
        return [any(are_reached)] * len(equation.outvars)

    consts, flags = [False] * len(jaxpr.constvars), [var in wanted for var in jaxpr.invars]
    interpret(jaxpr, consts, flags, rule=rule, literal=lambda atom: False)
    return found


def needed(equations: Sequence[Any], outputs: Iterable[Any]) -> list[Any]:
    """The equations that these variables depend on, and all that have effects."""
    wanted, kept = set(map(id, outputs)), []
    for equation in reversed(equations):
        if equation.effects or not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


def live(jaxpr: Any) -> list[Any]:
    """The equations that are `needed` for a jaxpr's own outputs."""
    return needed(jaxpr.eqns, opened(jaxpr).outvars)


def pruned(closed: Any) -> Any:
    """A closed jaxpr with only its `live` equations."""
    return closed.replace(jaxpr=closed.jaxpr.replace(eqns=live(closed)))


def first_result(closed: Any) -> Any:
    """A closed jaxpr that computes only the first result of this one."""
    jaxpr = closed.jaxpr
    outvars = jaxpr.outvars[:1]
    return closed.replace(jaxpr=jaxpr.replace(outvars=outvars, eqns=needed(jaxpr.eqns, outvars)))


def are_zeros(jaxpr: Any) -> list[bool]:
    """Whether each result is a constant 0, as `jax.grad` makes for what it cannot reach."""
    jaxpr = opened(jaxpr)

    def rule(equation: Any, operands: list[bool]) -> list[bool]:
        if equation.primitive.name == "jit":
            return are_zeros(called(equation))
        return [equation.primitive.name in _COPYING and operands[0]] * len(equation.outvars)

    unknown = [False] * len(jaxpr.constvars), [False] * len(jaxpr.invars)
    return interpret(jaxpr, *unknown, rule=rule, literal=lambda atom: not np.any(atom.val))
