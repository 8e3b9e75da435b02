"""The searches, on invented scores."""

import math
from fractions import Fraction

import numpy as np
import pytest
from descent import assert_exact, descend
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import member, view

from gridtrain.grid.options import Options
from gridtrain.runner import sweep
from gridtrain.search.base import Decision, full_grid
from gridtrain.search.halving import Halving
from gridtrain.search.ranking import Ranking
from gridtrain.search.stopping import Stopping
from gridtrain.store.history import History

RANKING = Ranking("val_loss", "val_loss", 1)


def decisions(search, scores):
    run = view([member({"name": name}, [score] * 100, every=1) for name, score in scores.items()])
    running, names = search(run), np.array(list(scores), object)
    made = [next(running)]
    while made[-1].until < 1:
        made.append(running.send(run))
    assert all(sorted([*each.train, *each.stop]) == list(range(len(names))) for each in made)
    return [("".join(names[each.train]), each.until) for each in made]


def test_the_grid_decides_nothing():
    assert decisions(full_grid, {"a": 1, "b": 2}) == [("ab", 1)]


def test_halving_by_hand():
    scores = dict(zip("abcdefg", [5, math.nan, 1, math.inf, 3, 2, 4], strict=True))
    assert decisions(Halving(RANKING, Fraction(1, 5), 2), scores) == [
        ("abcdefg", Fraction(1, 5)),
        ("cefg", Fraction(2, 5)),
        ("cf", Fraction(4, 5)),
        ("c", 1),
    ]


def test_halving_cuts_by_the_aggregate():
    table = {"steady": [2, 2, 2], "outlier": [1, 1, 9], "diverging": [0, 0, math.nan]}
    members = [
        member({"name": name, "seed": seed}, [score] * 2)
        for name, row in table.items()
        for seed, score in enumerate(row)
    ]
    for how, survivors in {"mean": [0, 1, 2], "median": [6, 7, 8]}.items():
        search = Halving(Ranking("val_loss", "val_loss", 1, aggregate=how), Fraction(1, 2), 3)
        next(running := search(view(members)))
        assert [*running.send(view(members)).train] == survivors


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.characters(), st.sampled_from([0, 1, 2, math.inf, math.nan]), min_size=1),
    st.integers(2, 5),
    st.integers(2, 50),
)
def test_survivors_are_the_best_whatever_the_order_of_the_grid(scores, factor, parts):
    search = Halving(RANKING, Fraction(1, parts), factor)
    made, backwards = decisions(search, scores), decisions(search, dict(reversed(scores.items())))
    assert [set(configs) for configs, _ in made] == [set(configs) for configs, _ in backwards]
    known = {config: math.inf if math.isnan(s) else s for config, s in scores.items()}
    for configs, _ in made:
        assert all(known[c] >= max(map(known.get, configs)) for c in set(scores) - set(configs))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([3, 2, 1], False),
        ([1, 2], False),
        ([1, 1, 1], True),
        ([1, np.nan, 2], True),
        ([np.nan, np.nan, np.nan], False),
    ],
)
def test_patience_is_the_same_wherever_a_run_resumes(scores, expected):
    def history(start, stop):
        steps, values = np.arange(start, stop), np.array(scores[start:stop], float)[:, None]
        return History(("val_loss",), np.array([len(steps)]), steps + 1, values)

    for cut in range(len(scores) + 1):
        stopping = Stopping(history(0, cut), RANKING, Options(patience=2))
        for index in range(cut, len(scores)):
            stopping.update(history(index, index + 1))
        assert bool(stopping.marks[0]) is expected


def test_a_search_adds_members_that_share_the_compiled_program(monkeypatch, caplog):
    def doubling(run):
        """Keeps trying twice the best rate."""
        run = yield Decision(run.grid.table.row)
        for _ in range(2):
            best = run.grid.table.settings_of(run.grid.history.last("loss").argmin())
            run = yield Decision(add=[best | {"lr": 2 * best["lr"]}])

    monkeypatch.setattr(sweep, "searches_for", lambda *_: [doubling])
    with caplog.at_level("DEBUG", "jax._src.dispatch"):
        results = descend([0.01, 0.02])
    assert list(results.members.lr) == [0.01, 0.02, 0.04, 0.08]
    assert_exact(results)
    assert caplog.text.count("Finished XLA compilation of jit(advance)") == 1
    assert descend([0.01, 0.02]).view.info["member_steps"] == 0
