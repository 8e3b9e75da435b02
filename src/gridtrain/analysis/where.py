"""`where`: picks members by their settings."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gridtrain.analysis.axes import having, is_number
from gridtrain.errors import InputError, suggest
from gridtrain.grid.axes import to_python
from gridtrain.grid.keys import flatten
from gridtrain.grid.table import MemberTable
from gridtrain.text import spell

Where = Mapping[str, Any] | Callable[[dict[str, Any]], Any] | str

_TERM = re.compile(r"\s*([^\s<>=!]+)\s*(!=|<=|>=|==?|<|>)\s*((?:,\s*|\S)+)\s*")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def picked(table: MemberTable, where: Where, keys: set[str]) -> np.ndarray:
    """[members]: which pass. `keys` are all the settings that any folder has."""
    if callable(where):
        return np.array([bool(where(table.settings_of(row))) for row in range(len(table))], bool)
    passes = np.ones(len(table), bool)
    if isinstance(where, Mapping):
        for key, value in flatten(where).items():
            values = value if isinstance(value, list | range) else [value]
            found = [having(table, {_known(key, keys): to_python(each)}) for each in values]
            passes &= np.any(found, axis=0)
        return passes
    if not isinstance(where, str) or _TERM.sub("", where):
        raise InputError(f"where={where}: write comparisons, as in 'lr>=0.01 optimizer=sgd,adam'.")
    for key, sign, text in _TERM.findall(where):
        passes &= table.column(_known(key, keys)).map(_test(sign, text), sign == "!=", bool)
    return passes


def _known(key: str, keys: set[str]) -> str:
    if key not in keys:
        raise InputError(f"where: no member has the setting {key!r}. {suggest(key, keys)}")
    return key


def _test(sign: str, text: str) -> Callable[[Any], bool]:
    if sign in _ORDERS:
        bound = _number(text)
        if bound is None:
            raise InputError(f"where: {text!r} is not a number, which {sign} needs.")
        return lambda value: is_number(value) and _ORDERS[sign](value, bound)
    texts = [each.replace(" ", "") for each in re.split(r",(?![^[]*\])", text)]
    numbers = [*map(_number, texts)]
    return lambda value: (
        (sign == "!=") != (value in numbers if is_number(value) else spell(value) in texts)
    )


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
