"""Student's t distribution against SciPy's."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtrain.analysis import student


def test_the_tail_over_a_wide_table():
    sizes = np.geomspace(1e-6, 1e6, 200)
    t = np.concatenate([sizes, -sizes, np.linspace(1, 3, 100), [0, np.inf, -np.inf]])[:, None]
    freedom = np.concatenate([np.arange(1, 30), np.geomspace(1.1, 1e6, 40)])
    expected = scipy.stats.t.sf(t, freedom)
    np.testing.assert_allclose(student.upper_tail(t, freedom), expected, rtol=1e-7, atol=1e-300)


def test_what_is_not_a_number_spoils_no_other_entry():
    found = student.upper_tail([np.nan, 1, 1, 1], [3, np.nan, 0, 1])
    np.testing.assert_allclose(found, [np.nan, np.nan, np.nan, 0.25])


@settings(derandomize=True, deadline=None, database=None)
@given(chance=st.floats(1e-4, 0.4), freedom=st.integers(1, 40) | st.integers(1, 10**6))
def test_the_critical_value(chance, freedom):
    expected = scipy.stats.t.isf(chance, freedom)
    assert student.critical_value(chance, freedom) == pytest.approx(expected, rel=1e-7)
