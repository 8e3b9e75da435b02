from collections import Counter

import pytest

import gridtrain as gt
from gridtrain import Grid
from gridtrain.grid.axes import interval

LR = interval(1e-4, 1, log=True)


def as_set(points):
    return {frozenset(point.items()) for point in points}


@pytest.mark.core
def test_the_sequence_never_changes():
    """Stored runs are extended by drawing it again."""
    assert [point["lr"] for point in Grid(lr=LR).points(3)] == [0.004363, 0.07721, 0.4164]


def test_samples_fill_the_space_evenly():
    points = Grid(lr=LR, depth=interval(1, 4, integer=True), act=["a", "b"]).points(64)
    assert [sum(point["lr"] < edge for point in points) for edge in (1e-3, 1e-2, 0.1)] == [
        16,
        32,
        48,
    ]
    assert Counter(point["depth"] for point in points) == {1: 16, 2: 16, 3: 16, 4: 16}
    assert Counter(point["act"] for point in points) == {"a": 32, "b": 32}
    assert all(float(f"{point['lr']:.4g}") == point["lr"] for point in points)


@pytest.mark.parametrize(
    "grid",
    [
        Grid(lr=LR, a=[1, 2, 3]),
        Grid(a=range(5), b=range(7)),
        Grid(a=range(6), b=range(6)).exclude(a=0, b=0),
        Grid(lr=LR, opt="adam") + Grid(opt="sgd", lr=[1, 2]),
        Grid.zip(a=[1, 2], b=[3, 4]) * Grid(c=range(10**12)),
    ],
    ids=repr,
)
def test_more_samples_keep_the_earlier_ones(grid):
    most = grid.points(35)
    assert len(as_set(most)) == 35
    for count in (1, 7, 34):
        assert grid.points(count) == most[:count]


def test_order_seeds_and_constants_do_not_move_the_points():
    a, b = Grid(lr=LR, x=[1, 2], opt="a"), Grid(opt="b", y=interval(0, 1), lr=LR)
    swapped = Grid(lr=LR, y=interval(0, 1), opt="b") + Grid(x=[1, 2], opt="a", lr=LR)
    points = (a + b).points(8)
    assert swapped.points(8) == points
    assert Counter(point["opt"] for point in points) == {"a": 4, "b": 4}

    extra = Grid({"data.fold": [0, 1]}, steps=9) * (Grid(seed=0) + Grid(seed=[1, 2]))
    assert as_set(((a + b) * extra).points(8)) == as_set(p | e for p in points for e in extra)


def test_a_finite_grid_is_drawn_in_full():
    grid = Grid(a=range(9), b=range(11), seed=[0, 1]).exclude(a=3) + Grid(a=0, b=0, seed=2)
    points = grid.points(10**9)
    assert len(points) == len(grid)
    assert as_set(points) == as_set(grid)
    assert Grid(a=1).points(5) == [{"a": 1}]


def test_a_rare_survivor_is_found():
    assert Grid(a=range(20_000)).exclude(lambda p: p["a"] != 12_345).points(1) == [{"a": 12_345}]


def test_intervals_span_a_join():
    grid = Grid(lr=LR, seed=0) + Grid(lr=interval(0.5, 2, log=True))
    assert grid.intervals == {"lr": {"low": 1e-4, "high": 2, "log": True}}


@pytest.mark.parametrize(
    ("grid", "samples", "message"),
    [
        (Grid(lr=LR), 0, "samples=0"),
        (Grid(lr=LR, seed=range(10**12)), 2, "limit is 1,000,000"),
        (Grid(lr=LR), 10**7, "limit is 1,000,000"),
        (Grid(seed=interval(0, 9)), 2, "cannot be an interval"),
        (Grid(lr=LR).exclude(lr=LR), 2, "no members"),
    ],
)
def test_bad_sampling_is_refused(grid, samples, message):
    with pytest.raises(gt.InputError, match=message):
        grid.points(samples)
