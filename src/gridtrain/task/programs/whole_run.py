"""One function of a key and settings as a program of one step, for `gt.run` and for `gt.map`."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from gridtrain.errors import InputError
from gridtrain.jax_config import is_key, seed_key
from gridtrain.jaxprs.operations import equations
from gridtrain.jaxprs.time_axes import Axis, time_axes
from gridtrain.task.blame import blaming, summary
from gridtrain.task.contract import Evaluation
from gridtrain.task.info import Part, TaskInfo
from gridtrain.task.member import Member, MemberSettings
from gridtrain.task.program import BoundProgram, trace
from gridtrain.task.programs.functions import KeyedFunction
from gridtrain.task.trees import is_number, leaves_by_name

_STATE = ("params", "weights", "state")
"""A dict whose name ends in one of these holds no metrics."""
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_TAKE_A_KEY = "If this is set-up code, give the function an argument named key, and train from it."
_USE_A_PROGRAM = "Write a Python loop over steps with lax.scan, or give its step to a gt.Program."
_MANY_OPERATIONS = 5_000
_HELD_OUT = re.compile(r"(^|/)val[_/]")


def one_step(
    function: Callable[[MemberSettings], Any],
    code: KeyedFunction,
    settings: MemberSettings,
) -> BoundProgram:
    """A program whose state starts as zeros, and is the output of `function` after one step.

    That calls the user's `code`. Its set-up may look at arrays, as in `assert jnp.all(radii > 0)`,
    which works in a script and not in a trace. Whatever does not depend on the key or on a traced
    setting is then computed at once, as in the script.
    """

    def staged(settings: MemberSettings) -> Any:
        return jax.tree.map(jnp.asarray, function(settings))

    def folded(settings: MemberSettings) -> Any:
        with jax.ensure_compile_time_eval():
            outputs = function(settings)
        return jax.tree.map(jnp.asarray, outputs)

    def untraceable(error: Exception, *fixes: str) -> InputError:
        rule = "The whole function is traced, so it cannot look at what it trains."
        advice = " ".join([rule, _USE_A_PROGRAM, *fixes])
        return InputError(f"{code.name} failed. {summary(error)}\n{advice}")

    jitted = jax.jit(staged, inline=True)
    with blaming(code.name):
        try:
            trace(jitted, settings)
        except _NEEDS_A_VALUE as error:
            if not code.takes_key:  # all of its training would run here, one member at a time
                raise untraceable(error, _TAKE_A_KEY) from error
            jitted = jax.jit(folded, inline=True)
            try:
                trace(jitted, settings)
            except _NEEDS_A_VALUE as again:
                raise untraceable(again) from again
    outputs = jitted.eval_shape(settings)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), outputs)
    return BoundProgram(
        member=Member(shapes, settings),
        init=lambda settings, initial_weights: jax.tree.map(jnp.zeros_like, shapes),
        step=lambda member, index, batch: (jitted(member.settings), {}),
        evaluation=lambda transform: Evaluation(),
    )


class WholeRun:
    """The state is the function's output, as named arrays. Making this traces the function.

    The scalars and 1-d arrays at the top of that output are its metrics. So are those in nested
    dicts, where an array must be proved a curve, as it could be a layer's bias. The rest is only
    stored.
    """

    def __init__(self, function: KeyedFunction, settings: MemberSettings) -> None:
        self._function = function
        self._program = one_step(self._call, function, settings)
        self._curves |= {
            name: size
            for name, size in self._nested.items()
            if size == 1 or self._axes[name] == (Axis.TIME,)
        }
        if not self._curves:
            raise InputError(
                f"{function.name} must return a number, or a dict with a number or a 1-d curve, "
                "as in {'return': returns.mean(axis=1)}. For other outputs, use gt.map."
            )

    def _call(self, settings: MemberSettings) -> dict[str, Any]:
        returned = self._function.run(settings.as_dict(), seed_key(settings["seed"]))
        output = _as_dict(returned)
        self._curves = {
            name: jnp.size(value) for name, value in output.items() if _is_metric(value)
        }
        if isinstance(returned, tuple):
            self._curves.pop("state", None)
        self._nested = {
            f"{name}/{path}": jnp.size(value)
            for name, section in output.items()
            if isinstance(section, Mapping) and not str(name).endswith(_STATE)
            for path, value in _in_dicts(section)
            if _is_metric(value)
        }
        leaves = leaves_by_name(output)
        if not leaves.keys() >= self._curves.keys():
            raise InputError(
                f"{self._function.name} returns two arrays that would be stored under one name, "
                "as those of {'a/b': x, 'a': {'b': y}} would. Rename one."
            )
        self._structure = jax.tree.structure(output)
        self._others = {name: None if is_number(leaf) else leaf for name, leaf in leaves.items()}
        return {name: leaf for name, leaf in leaves.items() if is_number(leaf)}

    def program(self) -> BoundProgram:
        """The function as a program."""
        evaluation = Evaluation(metrics=tuple(self._curves), curves=self._curves)
        held_out = [name for name in self._curves if _HELD_OUT.search(name)]
        rank_by = held_out[0] if held_out and "val_loss" not in held_out else None

        def describe() -> TaskInfo:
            unread = [name for name in self._program.member.state if name not in self._curves]
            return TaskInfo(
                parts=self._fingerprint_parts,
                rank_by=rank_by,
                unproved_curves=self._unproved_curves(),
                unread=[name for name in unread if not name.split("/")[0].endswith(_STATE)],
                notes=tuple(self._notes(unread)),
            )

        return dataclasses.replace(
            self._program, evaluation=lambda transform: evaluation, describe=describe
        )

    def _notes(self, unread: Collection[str]) -> Iterator[str]:
        if unread:
            tops = ", ".join(sorted({name.partition("/")[0] for name in unread}))
            yield f"stored with each member, and not as metrics: {tops}"
        if (count := sum(1 for _ in equations(self._jaxpr))) > _MANY_OPERATIONS:
            yield (
                f"{self._function.name} traces to {count:,} operations, which can take minutes to "
                f"compile. {_USE_A_PROGRAM}"
            )

    def _outputs(self, settings: MemberSettings) -> Any:
        return self._program.step(Member({}, settings), None, None)  # type: ignore[arg-type]

    @functools.cached_property
    def _jaxpr(self) -> Any:
        return jax.make_jaxpr(self._outputs)(self._program.member.settings)

    @functools.cached_property
    def _axes(self) -> dict[str, tuple[Axis, ...]]:
        return dict(zip(sorted(self._program.member.state), time_axes(self._jaxpr), strict=True))

    def _unproved_curves(self) -> set[str]:
        long = [name for name, size in self._curves.items() if size > 1]
        return {name for name in long if self._axes[name] == (Axis.UNKNOWN,)}

    def _fingerprint_parts(self, seeds: Collection[int]) -> dict[str, Part]:
        settings = self._program.member.settings
        return {
            "list of metrics": Part(str(sorted(self._curves.items()))),
            "function": Part(None, self._outputs, [settings], [self._function.function]),
        }

    def restore(self, fill: Callable[[Any], Any]) -> Any:
        """One member's output. `fill` turns shapes into its stored arrays."""
        leaves = self._others | fill(self._program.member.state)
        return jax.tree.unflatten(self._structure, leaves.values())


def _as_dict(output: Any) -> dict[str, Any]:
    """A function may also return one number, or a pair of its state and its metrics."""
    if is_number(output) and jnp.ndim(output) == 0:
        return {"result": output}
    if type(output) is tuple and len(output) == 2:
        state, metrics = output
        metrics = {"result": metrics} if is_number(metrics) else _as_dict(metrics)
        return {} if "state" in metrics else {"state": state} | metrics
    items = output.items() if isinstance(output, Mapping) else ()
    return {str(name): value for name, value in items}


def _in_dicts(section: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if not isinstance(value, Mapping):
            yield str(name), value
        elif not str(name).endswith(_STATE):
            yield from ((f"{name}/{path}", leaf) for path, leaf in _in_dicts(value))


def _is_metric(value: Any) -> bool:
    if not is_number(value):
        return False
    shape = jax.typeof(value)
    is_real = not is_key(shape) and not jnp.issubdtype(shape.dtype, jnp.complexfloating)
    is_raw_key = shape.dtype == jnp.uint32 and shape.shape == (2,)
    return is_real and not is_raw_key and shape.ndim < 2 and shape.size > 0
