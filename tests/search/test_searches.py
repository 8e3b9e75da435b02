"""Halving and patience, on invented scores."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridtrain as gt

NAN, INF = math.nan, math.inf


def scripted(scores):
    """A program whose loss is always `scores[row][seed]`. A NaN there is a divergence."""
    return gt.Program(
        lambda key: 0.0,
        lambda state, data, row, seed: data[jnp.int32(row), seed],
        lambda state: {"loss": state},
        data=np.float32(scores).reshape(len(scores), -1),
    )


def halved(scores, first, factor, order=1, **keys):
    """The steps that each row was trained for, of 20."""
    grid = {"row": np.arange(len(scores), dtype=float)[::order], "seed": range(np.size(scores[0]))}
    keys |= {"search": "halving", "halving": {"first_step": first, "factor": factor}}
    results = gt.run(scripted(scores), grid, steps=20, keep="none", quiet=True, **keys)
    return results.members.groupby("row").steps.max().tolist()


@pytest.mark.parametrize("order", [1, -1])
def test_halving_by_hand(order):
    # Four of seven go on, then two, then one. The two that diverge do so at their first evaluation.
    assert halved([5, NAN, 1, INF, 3, 2, 4], 4, 2, order, eval_every=4) == [4, 4, 20, 4, 8, 16, 8]


@pytest.mark.parametrize(("aggregate", "steps"), [("mean", [20, 10, 10]), ("median", [10, 10, 20])])
def test_halving_cuts_by_the_aggregate(aggregate, steps):
    steady, outlier, diverging = [2, 2, 2], [1, 1, 9], [0, 0, NAN]
    assert halved([steady, outlier, diverging], 10, 3, aggregate=aggregate) == steps


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=10)
@given(
    st.lists(st.sampled_from([0, 1, 2, INF, NAN]), min_size=9, max_size=9),
    st.integers(2, 5),
    st.integers(1, 10),
)
def test_survivors_are_the_best_whatever_the_order_of_the_grid(scores, factor, first):
    steps = halved(scores, first, factor)
    assert steps == halved(scores, first, factor, order=-1)
    finite = [pair for pair in zip(scores, steps, strict=True) if math.isfinite(pair[0])]
    for score, trained in finite:
        assert all(trained >= others for worse, others in finite if worse > score)
    if finite:
        assert steps.count(20) >= 1 and (min(finite)[0], 20) in finite


@pytest.mark.slow
def test_patience_is_the_same_wherever_a_run_resumes():
    curves = np.float32([[4, 3, 2, 1, 0], [1, 2, 0, 1, 0], [1, 1, 1, 0, 0], [2, 1, 3, 2, 0]])
    curves = np.concatenate([curves, np.full((1, 5), NAN, np.float32)])  # never a value to beat
    program = gt.Program(
        lambda key: -1,
        lambda index: index + 1,
        lambda index, data, row: {"loss": data[jnp.int32(row), index]},
        data=curves,
    )
    keys = {"patience": 2, "eval_every": 1, "quiet": True, "report": False}
    grid = {"row": np.arange(5.0)}
    assert list(gt.run(program, grid, steps=5, **keys).members.steps) == [5, 5, 3, 4, 5]
    for steps in range(1, 6):
        members = gt.run(program, grid, steps=steps, out="run", **keys).members
        assert list(members.steps) == list(np.minimum([5, 5, 3, 4, 5], steps))
    assert list(members.stopped_by.fillna("")) == ["", "", "patience", "patience", ""]
