"""The axes along which configs differ, and columns of settings as NumPy arrays."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gridtrain.grid.ids import id_text, to_json
from gridtrain.grid.keys import REPLICATES
from gridtrain.grid.table import ABSENT, Column, MemberTable, factorize
from gridtrain.store.view import RunView
from gridtrain.text import spell


def config_axes(view: RunView) -> list[str]:
    """The swept keys that tell configs apart, which are all but seeds, folds and `replicates`."""
    averaged = (*REPLICATES, *(view.info["options"]["replicates"] or ()))
    return [axis for axis in view.axes if axis not in averaged]


def replicate_noun(view: RunView) -> str:
    """What to call one of a config's members: `seed`, `fold` or `run`."""
    averaged = set(view.axes) - set(config_axes(view))
    if averaged <= {"seed"}:
        return "seed"
    return "fold" if averaged == {"data.fold"} else "run"


def defining_axes(view: RunView, metric: str) -> list[str]:
    """The axes that vary in this run and change how a metric is computed."""
    taken = (view.info["incomparable"]).get(metric, ())
    axes = [axis for axis in config_axes(view) if axis in taken]
    return [axis for axis in axes if np.ptp(levels(view.grid.table.column(axis)))]


def having(table: MemberTable, settings: Mapping[str, Any]) -> np.ndarray:
    """[members]: which have all of these settings."""
    matches = np.ones(len(table), bool)
    for key, value in settings.items():
        text_of = functools.partial(id_text, key)
        matches &= table.column(key).map(text_of) == text_of(to_json(value))
    return matches


def is_number(value: Any) -> bool:
    """Whether a setting is an int or a float. True and False count as choices."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def levels(column: Column) -> np.ndarray:
    """A number for each row, equal where the values are. `ABSENT` where the row lacks one."""
    return np.append(factorize(map(_level, column.values)), ABSENT)[column.codes]


def numbers(column: Column) -> np.ndarray:
    """Each row's value as a float. NaN where it is not a number."""
    return column.map(lambda value: value if is_number(value) else np.nan, np.nan, float)


def distinct(column: Column, rows: Any = slice(None)) -> list[Any]:
    """The different values that these rows have, in order of first appearance."""
    codes = column.codes[rows]
    firsts = codes[np.sort(np.unique(codes, return_index=True)[1])]
    values = [column.values[code] for code in firsts[firsts != ABSENT].tolist()]
    return list(dict(zip(map(_level, values), values, strict=True)).values())


def combined(keys: list[np.ndarray], rows: int) -> np.ndarray:
    """A number from 0 for each row, equal where the rows agree in all of these `levels`."""
    codes = np.zeros(rows, np.int64)
    for key in keys:
        codes = np.unique(codes * (key.max(initial=0) + 2) + key, return_inverse=True)[1]
    return codes


def _level(value: Any) -> Hashable:
    """A key under which 1 and 1.0 are the same value, and True is another."""
    return value if type(value) in (int, float, str) else (spell(value),)
