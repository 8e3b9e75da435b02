"""Takes the random bits and the constants out of an init, and has NumPy make them.

XLA:CPU compiles some ten kernels for each random draw and one for each shape of zeros, which is
most of a small model's init. Both are exact, so NumPy gives the very same values.
What turns bits into weights stays in the program, as does anything that is not in the table here.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from gridtrain import jaxprs
from gridtrain.data.splits import count_bytes
from gridtrain.engine.cpu_rewrites import draws, threefry
from gridtrain.engine.rewritten import Rewritten
from gridtrain.jax_config import is_key
from gridtrain.jaxprs import editing
from gridtrain.task.contract import HParams, Learner
from gridtrain.task.trees import leaves_by_name

_Pick = Callable[[HParams, Any], Any]

# Every array here has one more axis than in the trace: a first one, for the seeds.


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[:, *map(slice, start_indices, limit_indices, strides or [1] * x.ndim)]


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    x = x.transpose(0, *np.argsort(broadcast_dimensions) + 1)  # they can come in any order
    new = [axis + 1 for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), (len(x), *shape))


_EXACT: dict[str, Callable[..., Any]] = {
    "random_seed": lambda seed, **_: seed.astype(np.uint32).astype(np.uint64),
    "random_fold_in": lambda key, data, **_: threefry.fold_in(key, data),
    "random_split": lambda key, shape, **_: threefry.split(key, tuple(shape)),
    "random_bits": lambda key, shape, bit_width, **_: threefry.bits(key, tuple(shape)).astype(
        f"uint{bit_width}", copy=False
    ),
    "random_wrap": lambda data, **_: threefry.join(data[..., 0], data[..., 1]),
    "random_unwrap": lambda key, **_: np.stack(threefry.words(key), -1),
    "add": lambda a, b, **_: a + b,
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype, copy=False),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "squeeze": lambda x, dimensions, **_: x.squeeze(tuple(axis + 1 for axis in dimensions)),
    "transpose": lambda x, permutation, **_: x.transpose(0, *(axis + 1 for axis in permutation)),
    "unstack": lambda x, axis, **_: list(np.moveaxis(x, axis + 1, 0)),
}


def _in_numpy(equation: core.JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
    result = _EXACT[equation.primitive.name](*operands, **equation.params)
    return result if isinstance(result, list) else [result]


def _literal(atom: Any) -> np.ndarray:
    return np.asarray(atom.val, atom.aval.dtype)[None]


def _is_exact(equation: core.JaxprEqn) -> bool:
    name, params = equation.primitive.name, equation.params
    if name not in _EXACT or not editing.is_understood(equation):
        return False
    if not draws.is_default_generator(equation):
        return False
    shapes = [*map(editing.shape_of, [*equation.invars, *equation.outvars])]
    if name == "random_bits":
        return params["bit_width"] <= 32
    if name == "random_seed":
        return shapes[0].dtype.itemsize == 4
    if name in ("add", "random_fold_in") and len({shape.shape for shape in shapes}) > 1:
        return False  # the axis of the seeds would upset broadcasting
    if name == "add" or (name == "convert_element_type" and shapes[0].dtype != shapes[1].dtype):
        return all(not is_key(shape) and shape.dtype.kind in "iu" for shape in shapes)
    return True


def _from_the_seed(jaxpr: Any) -> list[core.JaxprEqn]:
    """The equations that NumPy can run, given the first input."""
    known, exact = {jaxpr.invars[0]}, []
    for equation in jaxprs.live(jaxpr):  # given weights replace some draws
        if known.issuperset(editing.variables(equation.invars)) and _is_exact(equation):
            known.update(equation.outvars)
            exact.append(equation)
    return exact


def _worth_handing(exact: Sequence[core.JaxprEqn], jaxpr: Any) -> list[Any]:
    """Bits and whole outputs. XLA fuses any other constant into the kernel that reads it."""
    outputs = set(editing.variables(jaxpr.outvars))
    return [
        var
        for equation in exact
        if equation.primitive.name == "random_bits" or outputs.issuperset(equation.outvars)
        for var in equation.outvars
    ]


def with_bits_from_numpy(learner: Learner, seed: int, most_bytes: int) -> Learner:
    """The learner with those values among its initial weights, if they fit in `most_bytes`."""
    initial = jax.tree.map(lambda leaf: leaf[0], learner.initial_weights([seed]))
    trace = jax.make_jaxpr(learner.init, return_shape=True)
    traced, state = trace(learner.hparams_shape, learner.shared, initial)
    closed = editing.inlined(traced)
    whole, exact = closed.jaxpr, _from_the_seed(closed.jaxpr)
    handed = _worth_handing(exact, whole)
    if not 0 < count_bytes([*map(editing.shape_of, handed)]) <= most_bytes:
        return learner
    known = set(handed)
    on_host = editing.assembled(closed, whole.invars[:1], exact, handed)
    left = [equation for equation in whole.eqns if known.isdisjoint(equation.outvars)]
    rest = core.jaxpr_as_fun(editing.assembled(closed, [*whole.invars, *handed], left))

    @functools.lru_cache(1)  # a seed's tiles come one after another
    def compute(*seeds: int) -> list[np.ndarray]:
        inputs = [np.array(seeds, np.uint32)]
        found = jaxprs.interpret(on_host, on_host.consts, inputs, rule=_in_numpy, literal=_literal)
        return [np.broadcast_to(each, (len(seeds), *each.shape[1:])) for each in found]

    def initial_weights(seeds: Sequence[int]) -> tuple[Any, list[np.ndarray]]:
        distinct, rows = np.unique(seeds, return_inverse=True)
        return learner.initial_weights(seeds), [each[rows] for each in compute(*distinct.tolist())]

    def init(*arguments: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(state), rest(*jax.tree.leaves(arguments)))

    ready = _ready(whole, handed, sorted(learner.hparams_shape.values))
    outputs = zip(leaves_by_name(state), whole.outvars, strict=True)
    picks = {name: pick for name, var in outputs if (pick := ready(var))}
    return Rewritten.of(learner, init=init, initial_weights=initial_weights, ready_arrays=picks)


def _ready(init: Any, handed: Sequence[Any], keys: Sequence[str]) -> Callable[[Any], _Pick | None]:
    """Maps a result of the init to where the host has it, if that needs no program."""
    places = {var: place for place, var in enumerate(handed) if not is_key(var.aval)}
    settings = dict(zip(init.invars[1:], keys, strict=False))
    copied = {
        each.outvars[0]: each.invars[0]
        for each in init.eqns
        if each.primitive.name in ("broadcast_in_dim", "convert_element_type", "copy")
        if editing.shape_of(each.outvars[0]) == editing.shape_of(each.invars[0])
        if not each.outvars[0].aval.shape
    }

    def pick(var: Any) -> _Pick | None:
        if isinstance(var, core.Literal):
            value = _literal(var)[0]
            return lambda hparams, _: np.full(hparams.seed.shape + value.shape, value)
        if var in places:
            return lambda _, initial: initial[1][places[var]]
        if var in settings:  # a copy, as the step uses up its state
            return lambda hparams, _: np.array(hparams.values[settings[var]])
        return pick(copied[var]) if var in copied else None

    return pick
