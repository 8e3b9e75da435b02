"""Hydra's override grammar, plus logspace and linspace."""

import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.errors import HydraException

from gridtrain.cli.hydra_internals import unquote
from gridtrain.errors import InputError
from gridtrain.grid import axes
from gridtrain.grid.keys import MEMBER_KEYS, RUN_KEYS

_PATH_KEYS = ("out", "data.path")


@dataclass(frozen=True)
class WrittenAxis:
    """Values that were written as an axis. A bare list is not one, as its key may take a list."""

    values: Sequence[Any] | axes.Interval | types.Glob
    call: str | None = None
    """The text that made the values, which is shorter to show than they are."""


def parse_value(key: str, text: str, *, closed_range: bool = False) -> Any:
    """What follows `key=` on a command line: a value or a WrittenAxis.

    With `closed_range`, a range has its second argument among its values.
    """
    text = text.strip()
    if text == "None" and key in MEMBER_KEYS:  # now, so that epochs=None displaces no steps
        return None
    try:
        value = _parser().parse_override(f"key={text}").value()
    except HydraException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(f"{key}={error.__cause__}") from None
        return _beyond_the_grammar(key, text, error)
    if closed_range and isinstance(value, types.RangeSweep):
        _close(value)
    if isinstance(value, types.Sweep | types.Glob):
        is_listed = isinstance(value, types.ChoiceSweep) and value.simple_form
        return WrittenAxis(_sweep_values(key, text, value), None if is_listed else text)
    if key in _PATH_KEYS and type(value) in (int, float):
        return text  # or the folder 2025_01 would become 202501
    return value


def parse_yaml_value(key: str, value: Any, *, commas: bool = True) -> Any:
    """A value from a file, where text is parsed only if it is meant as on a command line."""
    if not isinstance(value, str) or key in RUN_KEYS or value == "???":
        return value
    if key in MEMBER_KEYS or _is_call(value):
        return parse_value(key, value)
    is_name = key == "data.target" or os.path.exists(value)  # of a column or a file
    if commas and "," in value and not is_name:
        try:
            return parse_value(key, value)
        except InputError:
            pass  # a sentence, or a pattern
    return value


@functools.cache
def _parser() -> OverridesParser:
    def as_sweep(space: Callable[..., list[Any]]) -> Callable[..., types.ChoiceSweep]:
        def sweep(first: Any, last: Any, count: Any) -> types.ChoiceSweep:
            return types.ChoiceSweep(list=space(first, last, count))

        return sweep

    functions = create_functions()
    functions.register("logspace", as_sweep(axes.logspace))
    functions.register("linspace", as_sweep(axes.linspace))
    return OverridesParser(functions)


def _is_call(text: str) -> bool:
    name, parenthesis, _ = text.partition("(")
    return bool(parenthesis) and name.strip() in _parser().functions.definitions


def _beyond_the_grammar(key: str, text: str, error: HydraException) -> Any:
    """Takes text that Hydra reads only in quotes, such as résumé.csv, ~/runs or price (usd)."""
    if text.startswith("${") and text.endswith("}"):  # nested; OmegaConf will judge it
        return text
    parts = [part.strip() for part in text.split(",")]
    is_syntax = re.search(r"""^\w+\(|(^|,)\s*['"[{]|\$\{""", text)
    if all(parts) and not is_syntax and key not in MEMBER_KEYS:
        return WrittenAxis(parts) if len(parts) > 1 else text
    reason = " ".join(str(error).split())
    if not re.search("while evaluating", reason):
        reason = "this cannot be read"
    raise InputError(
        f"{key}={text}: {reason.split(': ', 1)[-1].rstrip('.')}. Write a value, a list such as "
        "1,2,3, or a call such as range(3) or logspace(1e-4,1e-1,4). Put other text in quotes."
    )


def _sweep_values(key: str, text: str, sweep: Any) -> Sequence[Any] | axes.Interval | types.Glob:
    if isinstance(sweep, types.Glob):
        return sweep
    if isinstance(sweep, types.ChoiceSweep):
        return [unquote(value) for value in sweep.list]
    try:
        if isinstance(sweep, types.RangeSweep):
            return _range(sweep.start, sweep.stop, sweep.step)
        if sweep.tags - {"log"}:
            raise InputError("the one tag that an interval takes is log.")
        is_whole = isinstance(sweep.start, int)
        return axes.interval(sweep.start, sweep.end, "log" in sweep.tags, integer=is_whole)
    except InputError as error:
        raise InputError(f"{key}={text}: {str(error).split('): ')[-1]}") from None


def _close(sweep: Any) -> None:
    is_whole = all(isinstance(each, int) for each in (sweep.start, sweep.stop, sweep.step))
    sweep.stop += (1 if sweep.step > 0 else -1) if is_whole else sweep.step * 1e-6


def _range(start: Any, stop: Any, step: Any) -> Sequence[Any]:
    if not step or not all(abs(number) < 1e300 for number in (start, stop, step)):
        raise InputError("a range needs finite ends and a step that is not 0.")
    if (stop - start) * step <= 0:
        raise InputError("this range holds no values. It stops short of its second argument.")
    if all(isinstance(number, int) for number in (start, stop, step)):
        return range(start, stop, step)
    # Hydra adds up binary fractions, and so gives 0.30000000000000004, or one value too many.
    count = round((stop - start) / step, 9)
    if count > axes.MAX_MEMBERS:
        raise axes.too_many(f"this range has {count:,.0f} values")
    count = max(math.ceil(count), 1)
    return axes.linspace(start, start + (count - 1) * step, count)
