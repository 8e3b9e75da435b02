import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.dtypes import StringDType

from gridtrain.data.tables.numerals import parse_number, read_numbers


@pytest.mark.parametrize(
    ("cell", "mark", "expected"),
    [
        ("1,234.5", ".", (1234.5, "")),
        ("1.234,5", ",", (1234.5, "")),
        ("1\u202f234,5", ",", (1234.5, "")),
        ("1'234.5", ".", (1234.5, "")),
        ("12,34,567", ".", (1234567, "")),
        ("1,5E-3", ",", (0.0015, "")),
        ("−６.５", ".", (-6.5, "")),
        ("($3.50)", ".", (-3.5, "$")),
        ("-$3", ".", (-3, "$")),
        ("3,5-", ",", (-3.5, "")),
        ("12 €", ",", (12, "€")),
        ("40%", ".", (40, "%")),
        ("5 km/h", ".", (5, "km/h")),
    ],
)
def test_numbers_as_people_write_them(cell, mark, expected):
    assert parse_number(cell, mark) == expected


@pytest.mark.parametrize("cell", ["1,5", "0,123", "1.2.3", "1_000", "3-4", "<5", "2nd", "(-3)"])
def test_what_is_not_a_number(cell):
    assert parse_number(cell, ".") is None


@pytest.mark.parametrize(
    ("cells", "strays"),
    [
        (["1", "1_2"], [1]),
        (["1", "2", "10²"], [2]),
        (["1", "2", "5k"], [2]),
        (["5%", "6%", "0.5", "0", ""], [2]),
        (["$5", "6", "7", "$1", "€8"], [4]),
        (["1", "n/a", "#DIV/0!", "-"], []),
    ],
)
def test_strays(cells, strays):
    assert (
        np.flatnonzero(read_numbers(np.array(cells, StringDType()), ".").strays).tolist() == strays
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.floats(-1e12, 1e12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_are_read_back(value, marks):
    text = f"{value:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1]) == (float(f"{value:.2f}"), "")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("0123456789.,-+e_ ", max_size=6), st.sampled_from(".,"))
def test_the_fast_path_agrees_with_the_parser(text, mark):
    value, unit = parse_number(text, mark) or (math.nan, "")
    read = read_numbers(np.array([text], StringDType()), mark)
    np.testing.assert_equal((read.values[0], read.unit), (value, unit))
