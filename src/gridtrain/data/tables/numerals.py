"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 40%, (3.50) and 5 mm."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from gridtrain.data.tables.cells import is_gap, tidy
from gridtrain.data.tables.table import Table, is_numeric

MARKS = {"point": ".", "comma": ","}

_CURRENCY = r"(?:[A-Z]{1,2})?[$€£¥₹₩₽₺₪¢]"
_UNIT = rf"{_CURRENCY}|[%‰℃℉]|(?!(?:st|nd|rd|th)$)°?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,5}})?\.?|°"
_VOTES = 25
_NAME_THE_MARK = (
    "could have a decimal mark or a thousands separator. Name the decimal mark: "
    "data.decimal=point or data.decimal=comma."
)


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    # Groups of two are India's 12,34,567.
    whole = rf"[1-9]\d{{0,2}}(?P<gap>[{grouping} '’])(?:\d{{2,3}}(?P=gap))*\d{{3}}|\d+"
    return re.compile(
        rf"(?P<sign>[-+–]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>-?)"
        rf"(?P<digits>(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?P<power>[eE][-+]?\d+)?"
        rf"(?P<trailing>-?) ?(?P<after>{_UNIT})?"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Numbers(NamedTuple):
    """A column read as numbers."""

    values: np.ndarray
    """NaN where the cell is empty or a stray."""
    strays: np.ndarray
    """Which cells hold something else."""
    unit: str = ""


def parse_number(cell: object, mark: str) -> tuple[float, str] | None:
    """The value (NaN for a gap) and the unit of one cell, or None if it is not a number."""
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return float(cell), ""
    text = tidy(cell)
    if is_gap(text):
        return math.nan, ""
    if text.casefold().lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf, ""
    bracketed = text[0] + text[-1] == "()"  # accountants' minus
    match = _PATTERNS[mark].fullmatch(text[1:-1] if bracketed else text)
    if not match:
        return None
    minuses = bracketed + sum(match[part] in ("-", "–") for part in ("sign", "inner", "trailing"))
    if minuses > 1 or (match["before"] and match["after"]):
        return None
    digits = match["digits"].replace(match["gap"] or " ", "").replace(mark, ".")
    value = float(digits + (match["power"] or ""))
    return -value if minuses else value, match["before"] or match["after"] or ""


def read_numbers(cells: np.ndarray, mark: str, unit: str | None = None) -> Numbers:
    """Reads a column whose numbers share one unit. A cell in another unit is a stray.

    Args:
        cells: The column.
        mark: The decimal mark.
        unit: The unit from training, which a cell may leave out. By default, the commonest one.
    """
    plain = _read_plain(cells, mark)
    if plain is not None:
        return Numbers(plain, np.zeros(len(cells), bool))
    texts = cells.tolist()
    distinct = {text: parse_number(text, mark) for text in set(map(_hashable, texts))}
    parsed = [distinct[_hashable(text)] for text in texts]
    bare_fits = unit is not None
    if unit is None:
        units = Counter(each[1] for each in parsed if each and not math.isnan(each[0]))
        # Money is often marked in some cells only. But 0.5 among percentages is anyone's guess.
        currencies = Counter(
            {each: n for each, n in units.items() if re.fullmatch(_CURRENCY, each)}
        )
        if currencies:
            units, bare_fits = currencies, True
        unit = units.most_common(1)[0][0] if units else ""

    def fits(value: float, written: str) -> bool:
        return written == unit or (not written and (bare_fits or not 0 < abs(value) < math.inf))

    values = [each[0] if each and fits(*each) else None for each in parsed]
    strays = np.array([value is None for value in values], bool)
    return Numbers(np.array(values, float), strays, unit)


def _hashable(cell: object) -> object:
    return cell if isinstance(cell, str | Real) else str(cell)


def _read_plain(cells: np.ndarray, mark: str) -> np.ndarray | None:
    """The fast path, for a column that NumPy can read."""
    if is_numeric(cells):
        return cells.astype(float)
    if cells.dtype == object or _has(cells, "_").any():  # float() takes 1_2 for 12
        return None
    if mark == ",":
        if _has(cells, ".").any():
            return None
        cells = np.strings.replace(cells, ",", ".")
    try:
        values, filled = np.full(len(cells), math.nan), cells != ""
        values[filled] = cells[filled].astype(float)
    except ValueError:
        return None
    return values


def _has(cells: np.ndarray, character: str) -> np.ndarray:
    return np.strings.find(cells, character) >= 0


def find_marks(
    table: Table, names: Iterable[str], trained: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The decimal mark of each column.

    Its own cells decide if they can, then the other columns, then the mark it had in training.
    """
    evidence = {name: _evidence(table.columns[name]) for name in names}
    shown = {name: mark for name, (mark, _) in evidence.items() if mark}
    if trained and shown and shown.items() <= trained.items():
        return dict(trained)  # the file is written as the training file was
    shared = next(iter(shown.values())) if len(set(shown.values())) == 1 else None
    marks = {}
    for name, (mark, doubtful) in evidence.items():
        if shared == "," and not (mark or trained) and doubtful is not None:
            _check_borrowed_comma(table, name, doubtful)
        marks[name] = (
            mark or shared or _likely_mark(table, name, doubtful, (trained or {}).get(name))
        )
    return marks


def _check_borrowed_comma(table: Table, name: str, doubtful: int) -> None:
    """Another column's 1,2 may be a list, so it settles a cell only if the file bears it out."""
    has_comma = "," in str(table.columns[name][doubtful])
    if table.separator != ";" and (table.separator == "," or not has_comma):
        raise table.refuse(name, doubtful, _NAME_THE_MARK)


def _likely_mark(table: Table, name: str, doubtful: int | None, trained: str | None) -> str:
    if doubtful is None:
        return trained or "."
    has_comma = "," in str(table.columns[name][doubtful])
    if table.separator == ",":  # where decimal commas are rare, and thousands points unheard of
        return trained if trained and has_comma else "."
    if not trained and (has_comma or table.separator == ";"):
        raise table.refuse(name, doubtful, _NAME_THE_MARK)
    return trained or "."


def _evidence(cells: np.ndarray) -> tuple[str | None, int | None]:
    """The mark that a column's cells show, and the first cell, like 1,234, that fits both."""
    if is_numeric(cells):
        return None, None
    marked = np.ones(len(cells)) if cells.dtype == object else _has(cells, ".") | _has(cells, ",")
    votes: Counter[str] = Counter()
    doubtful, words = None, 0
    for index in np.flatnonzero(marked).tolist():
        point, comma = parse_number(cells[index], "."), parse_number(cells[index], ",")
        if point and comma:
            if doubtful is None and abs(point[0] - comma[0]) > 0:
                doubtful = index
        elif point or comma:
            votes["." if point else ","] += 1
        else:
            words += 1
        if max(votes.total(), words) >= _VOTES:
            break
    if words >= _VOTES:
        return None, None
    return (votes.most_common(1)[0][0] if votes else None), doubtful
