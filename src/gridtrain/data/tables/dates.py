"""Dates and times as people write them, to days since 1970."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime, timedelta

import numpy as np

from gridtrain.data.tables.cells import is_gap, tidy
from gridtrain.data.tables.numerals import Numbers
from gridtrain.data.tables.table import Table

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = (
    r"(?:,? (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
# Not strptime, whose month names follow the locale.
_FORMS = [
    re.compile(date + _TIME)
    for date in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        rf"(?P<first>\d\d?)([-/])(?P<other>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)[- ](?P<month>[a-z]{{3,9}})[- ]{_YEAR}",
        rf"(?P<month>[a-z]{{3,9}})\.? (?P<day>\d\d?),? {_YEAR}",
    )
]


def parse_date(cell: object, day_first: bool) -> float | None:
    """Days since 1970 (NaN for a gap), or None for any other text. Times without a zone are UTC."""
    text = tidy(cell)
    if is_gap(text):
        return math.nan
    matches = (form.fullmatch(text.lower()) for form in _FORMS)
    match = next(filter(None, matches), None)
    try:
        if match:
            moment = _moment(match.groupdict(), day_first)
        elif re.match(r"\d{4}-\d\d-\d\d[T ]", text):
            moment = datetime.fromisoformat(text)
        else:
            return None
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


def _moment(parts: dict[str, str], day_first: bool) -> datetime:
    if "first" in parts and day_first:
        day, month = parts["first"], parts["other"]
    elif "first" in parts:
        day, month = parts["other"], parts["first"]
    else:
        day, month = parts["day"], parts["month"]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    start = datetime(year, number, int(day), hour, int(parts["minute"] or 0))
    return start + timedelta(seconds=float(parts["second"] or 0))


def read_dates(cells: np.ndarray, day_first: bool) -> Numbers:
    """A column as days since 1970."""
    texts = list(map(str, cells.tolist()))
    days = {text: parse_date(text, day_first) for text in set(texts)}
    values = [days[text] for text in texts]
    return Numbers(np.array(values, float), np.array([value is None for value in values], bool))


def find_dates(table: Table, name: str, day_first: bool | None) -> tuple[Numbers, bool] | None:
    """A column's days and whether the day comes first, or None if it is not mostly dates."""
    cells = table.columns[name]
    sample = cells[cells != ""][:200]
    orders = [True, False] if day_first is None else [day_first]
    if not any(_mostly_read(read_dates(sample, order)) for order in orders):
        return None
    readings = [(read_dates(cells, order), order) for order in orders]
    readings.sort(key=lambda reading: reading[0].strays.sum())
    best, other = readings[0][0], readings[-1][0]
    differing = np.flatnonzero(abs(best.values - other.values) > 0)
    if len(differing) and best.strays.sum() == other.strays.sum():
        raise table.refuse(
            name,
            differing[0],
            "could have the day or the month first. Add data.day_first=true or "
            "data.day_first=false.",
        )
    return readings[0]


def _mostly_read(dates: Numbers) -> bool:
    return np.isfinite(dates.values).sum() >= max(1, dates.strays.sum())
