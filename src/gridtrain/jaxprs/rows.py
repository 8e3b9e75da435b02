"""How a function's results depend on the rows of its batch, as read from its traces.

The function is traced for two numbers of rows. An axis whose length differs between the traces runs
over the rows, and a constant that differs is the row count, as in a mean. No value is computed, so
the answer holds for any data. What cannot be proved is reported as a doubt.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gridtrain.jaxprs.interpreter import called, interpret, is_literal, opened

FEW, MANY = 2, 1024
"""The rows of the two traces. Even, for functions that take their rows in pairs."""

_LINEAR = {
    *("add", "add_any", "broadcast_in_dim", "convert_element_type", "copy", "neg", "reduce_sum"),
    *("reshape", "squeeze", "stop_gradient", "sub", "transpose"),
}
_ROW_BY_ROW = _LINEAR | {
    *("abs", "and", "argmax", "argmin", "atan2", "ceil", "clamp", "cos", "cosh", "digamma", "div"),
    *("dot_general", "eq", "erf", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "imag"),
    *("integer_pow", "is_finite", "le", "lgamma", "log", "log1p", "logistic", "lt", "max", "min"),
    *("mul", "ne", "not", "or", "pow", "real", "reduce_and", "reduce_max", "reduce_min", "rem"),
    *("reduce_or", "reduce_prod", "round", "rsqrt", "select_n", "sign", "sin", "sinh", "sqrt"),
    *("square", "tan", "tanh", "xor", "concatenate", "slice", "split", "stack", "unstack"),
}
"""These keep rows apart, as long as their result has as many rows as their operands."""
_ALONG = {"cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "iota", "rev", "sort", "top_k"}
"""These work along the axes that their parameters name."""


class Dependence(NamedTuple):
    """How one array depends on the rows of the batch."""

    kind: Literal["fixed", "rows", "sum", "mixed"]
    """It is independent of them, has an axis over them, is a sum over them, or is anything else."""
    power: int | None = 0
    """It grows as the row count to this power: 1 for a sum, and 0 for a mean. None if unknown."""
    doubts: frozenset[str] = frozenset()
    """The operations behind it that may let one row affect another."""

    @property
    def is_total(self) -> bool:
        """Whether it adds up its rows, and does not divide by their number."""
        return self.kind == "sum" and self.power == 1

    @property
    def is_separable(self) -> bool:
        """Whether each row's share can be computed from that row alone."""
        return self.kind != "mixed" and not self.doubts and (self.power == 0 or self.is_total)


_MIXED = Dependence("mixed", None)


def follows_batches(value: Dependence, weights: Dependence | None = None) -> bool:
    """Whether a score is known to change with the way that its split is cut into batches."""
    if weights is not None:
        return "mixed" in (value.kind, weights.kind) or value.power != 0
    is_mean_or_total = value.power == 0 or value.is_total
    return value.kind == "mixed" or "offset" in value.doubts or not is_mean_or_total


def resized(batch: Any, rows: int) -> Any:
    """The shapes of a batch with another number of rows."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), batch)


def by_column(few: Any, many: Any, shapes: Mapping[str, Any]) -> dict[str, list[Dependence]]:
    """`dependences` by name, for a function that returns a dict. A weighted value has two."""
    found = iter(dependences(few, many))
    return {name: [next(found) for _ in jax.tree.leaves(shapes[name])] for name in sorted(shapes)}


def dependences(few: Any, many: Any) -> list[Dependence]:
    """How each result depends on the rows, from a function's jaxprs for `FEW` and `MANY` rows."""
    inputs = zip(few.jaxpr.invars, many.jaxpr.invars, strict=True)
    return _walk(few, many, [_by_shape(*pair) for pair in inputs])


def _by_shape(small: Any, large: Any) -> Dependence:
    axes = row_axes(small, large)
    lengths = [(small.aval.shape[axis], large.aval.shape[axis]) for axis in axes]
    # Each row must have whole entries of its own, which it has not if there is one for each pair.
    if len(axes) > 1 or any(many * FEW != few * MANY or many % MANY for few, many in lengths):
        return _MIXED
    return Dependence("rows" if axes else "fixed")


def row_axes(small: Any, large: Any) -> list[int]:
    """The axes of a variable that run over the rows, from its counterparts in the two traces."""
    shapes = (getattr(var.aval, "shape", ()) for var in (small, large))
    return [axis for axis, (a, b) in enumerate(zip(*shapes, strict=False)) if a != b]


def _constant(small: Any, large: Any) -> Dependence:
    if np.shape(small) != np.shape(large):
        return Dependence("rows", 0, frozenset({"constant"}))
    if small is large or not jnp.issubdtype(jax.typeof(small).dtype, jnp.number):
        return Dependence("fixed")
    small, large = np.asarray(small), np.asarray(large)
    for power in (0, 1, -1):
        if np.array_equal(small * (MANY / FEW) ** power if power else small, large, equal_nan=True):
            return Dependence("fixed", power)
    return Dependence("fixed", None)


def _walk(few: Any, many: Any, inputs: Sequence[Dependence]) -> list[Dependence]:
    """Interprets the larger trace, with each equation beside its twin in the smaller."""
    consts = map(_constant, getattr(few, "consts", ()), getattr(many, "consts", ()))
    few, many = opened(few), opened(many)
    if outline(few) != outline(many):
        return [_MIXED] * len(many.outvars)
    twins = iter(few.eqns)

    def rule(large: Any, operands: list[Dependence]) -> list[Dependence]:
        small = next(twins)
        operands = _with_literals(small.invars, large.invars, operands)
        if called(large) is not None:
            return _walk(called(small), called(large), operands)
        return [_result(small, large, operands, at) for at in range(len(large.outvars))]

    results = interpret(many, consts, inputs, rule=rule, literal=lambda atom: _MIXED)
    return _with_literals(few.outvars, many.outvars, results)


def _with_literals(
    few: Sequence[Any], many: Sequence[Any], found: Sequence[Dependence]
) -> list[Dependence]:
    """Fills in the literals among some operands, which can only be judged beside their twins."""
    return [
        _constant(small.val, large.val) if is_literal(large) else each
        for small, large, each in zip(few, many, found, strict=True)
    ]


def outline(jaxpr: Any) -> list[tuple[str, int, int]]:
    """The operations in order. Two traces differ here if Python branched on the row count."""
    return [(each.primitive.name, len(each.invars), len(each.outvars)) for each in jaxpr.eqns]


def _result(small: Any, large: Any, operands: Sequence[Dependence], index: int) -> Dependence:
    name, kinds = large.primitive.name, {each.kind for each in operands}
    shaped = _by_shape(small.outvars[index], large.outvars[index]).kind
    if "mixed" in (shaped, *kinds) or ("sum" in kinds and "rows" in (shaped, *kinds)):
        return _MIXED
    power = _power(name, operands)
    doubts = frozenset[str]().union(*(each.doubts for each in operands))
    if "sum" in kinds:
        if not _keeps_a_sum(large, operands):
            return _MIXED
        adds_zero = any(is_literal(atom) and not np.any(atom.val) for atom in large.invars)
        if name in _LINEAR and "fixed" in kinds and power and not adds_zero:
            doubts |= {"offset"}  # which each row alone would add once more
        return Dependence("sum", power, doubts)
    if shaped == "rows":
        apart = _keeps_rows_apart(small, large, index)
        if apart is False:
            return _MIXED
        return Dependence("rows", power, doubts if apart and power is not None else doubts | {name})
    if "rows" not in kinds:
        return Dependence("fixed", power, doubts)
    adds_up = name in ("reduce_sum", "dot_general") and power is not None
    return Dependence("sum", (power or 0) + 1, doubts) if adds_up else _MIXED


def _power(name: str, operands: Sequence[Dependence]) -> int | None:
    powers = [each.power for each in operands]
    if name in ("add", "add_any", "sub") and any(each.kind == "sum" for each in operands):
        powers = [each.power for each in operands if each != Dependence("fixed")]
    if name == "gather":
        return powers[0]
    known = [power for power in powers if power is not None]
    if len(known) < len(powers):
        return None
    if name in ("mul", "dot_general", "div"):
        return known[0] + known[1] * (-1 if name == "div" else 1)
    if name in _LINEAR and len(set(known)) == 1:
        return known[0]
    return None if any(known) else 0


def _keeps_a_sum(equation: Any, operands: Sequence[Dependence]) -> bool:
    name, kinds = equation.primitive.name, [each.kind for each in operands]
    is_float = jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)
    if name in ("mul", "dot_general"):
        return "fixed" in kinds
    if name in ("div", "convert_element_type"):
        return is_float and "sum" not in kinds[1:]
    return name in _LINEAR


def _keeps_rows_apart(small: Any, large: Any, index: int) -> bool | None:
    """Whether each row of a result comes from that row alone. None if that is not known."""
    name, params = large.primitive.name, large.params
    (axis,) = row_axes(small.outvars[index], large.outvars[index])
    shape = large.outvars[index].aval.shape
    sources = [
        (var.aval.shape, each)
        for other, var in zip(small.invars, large.invars, strict=True)
        for each in row_axes(other, var)
    ]
    if name in _ALONG:
        along = params.get("axis", params.get("dimension", params.get("dimensions")))
        return axis not in _listed(along) or (None if name == "iota" else False)
    if name == "reshape":
        ((before, source),) = sources
        return math.prod(before[:source]) == math.prod(shape[:axis]) or None
    if name == "gather":
        indexed = params["dimension_numbers"].start_index_map
        return set(indexed).isdisjoint(row_axes(small.invars[0], large.invars[0])) or None
    is_known = name in _ROW_BY_ROW or (
        [at for _, at in sources] == [_example_axis(large, axis)]
        and bool(row_axes(small.invars[0], large.invars[0]))
    )
    return (is_known and all(own[at] == shape[axis] for own, at in sources)) or None


def _example_axis(equation: Any, axis: int) -> int | None:
    """The axis of a windowed operation's input that becomes `axis`, entry by entry."""
    name, params = equation.primitive.name, equation.params
    if name == "conv_general_dilated":
        inputs, _, outputs = params["dimension_numbers"]
        return inputs[0] if axis == outputs[0] and params["batch_group_count"] == 1 else None
    if name in ("reduce_window_max", "reduce_window_min", "reduce_window_sum"):
        is_whole = params["window_dimensions"][axis] == params["window_strides"][axis] == 1
        return axis if is_whole and not any(params["padding"][axis]) else None
    return axis if name == "pad" and not any(params["padding_config"][axis]) else None


def _listed(axes: int | Iterable[int]) -> list[int]:
    return [*axes] if isinstance(axes, Iterable) else [axes]
