"""The searches, on invented scores."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtrain.search.searches import Halving, full_grid
from gridtrain.search.stopping import out_of_patience


def decisions(search, scores):
    running = search(list(scores))
    made = [next(running)]
    while made[-1].until < 1:
        made.append(running.send(scores))
    return [("".join(each.configs), each.until) for each in made]


def test_the_grid_decides_nothing():
    assert decisions(full_grid, {"a": 1, "b": 2}) == [("ab", 1)]


def test_halving_by_hand():
    scores = dict(zip("abcdefg", [5, math.nan, 1, math.inf, 3, 2, 4], strict=True))
    assert decisions(Halving(Fraction(1, 5), 2), scores) == [
        ("abcdefg", Fraction(1, 5)),
        ("cefg", Fraction(2, 5)),
        ("cf", Fraction(4, 5)),
        ("c", 1),
    ]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.characters(), st.sampled_from([0, 1, 2, math.inf, math.nan]), min_size=1),
    st.integers(2, 5),
    st.integers(2, 50),
)
def test_survivors_are_the_best_whatever_the_order_of_the_grid(scores, factor, parts):
    search = Halving(Fraction(1, parts), factor)
    made, backwards = decisions(search, scores), decisions(search, dict(reversed(scores.items())))
    assert [set(configs) for configs, _ in made] == [set(configs) for configs, _ in backwards]
    known = {config: math.inf if math.isnan(s) else s for config, s in scores.items()}
    for configs, _ in made:
        assert all(known[c] >= max(map(known.get, configs)) for c in set(scores) - set(configs))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([3, 2, 1], False), ([1, 2], False), ([1, 1, 1], True), ([1, np.nan, 2], True)],
)
def test_patience(scores, expected):
    assert out_of_patience(np.array(scores, float), 2) is expected
