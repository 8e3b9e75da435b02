import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt
from gridtrain.grid.axes import interval, linspace, logspace

ends = st.floats(1e-12, 1e12)


def test_computed_values_equal_typed_ones():
    assert logspace(1e-4, 1e-1, 4) == [1e-4, 1e-3, 1e-2, 1e-1]
    assert logspace(512, 8, 4) == [512, 128, 32, 8]
    assert linspace(0, 0.3, 4) == [0, 0.1, 0.2, 0.3]
    assert linspace(-0.1, 0.2, 4) == [-0.1, 0, 0.1, 0.2]
    assert linspace(2, 5, 1) == logspace(2, 5, 1.0) == [2]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(ends, ends, st.integers(1, 20))
def test_spaces_match_numpy(first, last, count):
    np.testing.assert_allclose(
        logspace(first, last, count), np.geomspace(first, last, count), 1e-10
    )
    np.testing.assert_allclose(linspace(first, last, count), np.linspace(first, last, count), 1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: logspace(-4, -1, 4), "not their exponents"),
        (lambda: logspace(1e-4, 1, 1e9), "1,000,000"),
        (lambda: linspace(0, 1, 0), "whole number from 1"),
        (lambda: linspace(0, 1, 2.5), "whole number from 1"),
        (lambda: linspace("a", 1, 2), "finite numbers"),
        (lambda: linspace(0, float("nan"), 2), "finite numbers"),
        (lambda: interval(1, 1), "below the second"),
        (lambda: interval(0, 1, log=True), "above 0"),
        (lambda: interval(0.5, 3, integer=True), "whole numbers"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(gt.InputError, match=message):
        make()


def test_interval_values():
    assert interval(1e-4, 1, log=True).at(0.5) == 0.01
    assert interval(0, 1).at(1 / 3) == 0.3333
    assert interval(0.9999, 0.99999).at(0.5) == 0.999945
    assert interval(0.123456, 1).at(0.99999999) == 1
    assert [interval(1, 3, integer=True).at(x) for x in (0, 0.33, 0.34, 0.99)] == [1, 1, 2, 3]
