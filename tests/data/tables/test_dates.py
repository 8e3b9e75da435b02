import pytest

from gridtrain.data.tables.dates import parse_date

JANUARY_31 = 54 * 365 + 13 + 30  # of 2024: 54 years, 13 leap days and 30 days after 1970


@pytest.mark.parametrize(
    ("cell", "day_first", "hours"),
    [
        ("2024-01-31", True, 0),
        ("2024/1/31", True, 0),
        ("31.01.2024", False, 0),
        ("31/01/24", True, 0),
        ("1/31/2024 6:00 PM", False, 18),
        ("1/31/2024 12:00 AM", False, 0),
        ("31-Jan-2024", True, 0),
        ("January 31, 2024", True, 0),
        ("2024-01-31 06:00:00", True, 6),
        ("2024-01-31T06:00:00+03:00", True, 3),
    ],
)
def test_dates_as_people_write_them(cell, day_first, hours):
    assert parse_date(cell, day_first) == JANUARY_31 + hours / 24


@pytest.mark.parametrize("cell", ["2023-02-29", "13/13/2024", "1.2.10", "3 cats 2024", "soon"])
def test_what_is_not_a_date(cell):
    assert parse_date(cell, True) is None
