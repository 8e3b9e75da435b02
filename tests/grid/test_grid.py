import numpy as np
import pytest
from omegaconf import OmegaConf

import gridtrain as gt
from gridtrain import Grid
from gridtrain.grid.axes import interval


def test_product_order_and_constants():
    built = Grid({"model.hidden": [[8], [8, 8]]}, act=abs, data={"p": (5, 7), "name": "modular"})
    assert built.points() == [
        {"model.hidden": hidden, "act": abs, "data.p": p, "data.name": "modular"}
        for hidden in [(8,), (8, 8)]
        for p in (5, 7)
    ]
    assert built.axes == ("model.hidden", "data.p")
    assert len(built) == 4
    assert Grid().points() == [{}]


def test_array_values_become_python_ones():
    matrix = np.eye(2)
    (point,) = Grid(a=np.float32([0.1]), b=np.int64(3), c=[[np.bool_(1)]], d=matrix, e=np.ndarray)
    assert point.pop("d") is matrix
    assert point.pop("e") is np.ndarray
    assert repr(point) == "{'a': 0.1, 'b': 3, 'c': (True,)}"


def test_joined_constants_that_differ_are_axes():
    joined = Grid(opt="sgd", momentum=0.9, lr=1, w=np.eye(2)) + Grid(opt="adam", lr=1, w=np.eye(3))
    assert joined.axes == ("opt", "momentum", "w")


def test_uneven_seeds():
    built = (Grid(a=1, seed=range(1)) + Grid(a=2, seed=range(2))) * Grid.zip(b=[3], c=[4], d=5)
    assert [tuple(point.values()) for point in built] == [
        (1, 0, 3, 4, 5),
        (2, 0, 3, 4, 5),
        (2, 1, 3, 4, 5),
    ]


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (lambda g: g.exclude(a=1, h=[8, 8]), [(1, (8,)), (2, (8,)), (2, (8, 8))]),
        (lambda g: g.exclude({"a": [1, 2]}, h=[[8]]), [(1, (8, 8)), (2, (8, 8))]),
        (lambda g: g.exclude(a=range(2)), [(2, (8,)), (2, (8, 8))]),
        (lambda g: g.exclude(a=interval(1.5, 9)), [(1, (8,)), (1, (8, 8))]),
        (lambda g: g.exclude(lambda p: p["a"] == len(p["h"])), [(1, (8, 8)), (2, (8,))]),
    ],
)
def test_exclude(exclude, left):
    whole = Grid(a=[1, 2], h=[[8], [8, 8]])
    assert [(point["a"], point["h"]) for point in exclude(whole)] == left
    assert (len(exclude(whole)), len(whole)) == (len(left), 4)


def test_an_exclusion_stays_with_its_side_of_a_join():
    assert list(Grid(a=[1, 2]).exclude(a=1) + Grid(a=1)) == [{"a": 2}, {"a": 1}]


def test_repr_rebuilds_the_grid():
    built = (Grid({"m.h": [[1], [2]]}) * Grid.zip(a=[1, 2], b="xy")).exclude(a=1) + Grid(s=range(2))
    built += (Grid(c=0) * Grid.zip(a=[1, 2], b=[3, 4])).exclude(b=4)
    assert list(eval(repr(built))) == list(built)
    assert repr(Grid(a=list(range(99)), f=abs)) == "Grid(a=[0, 1, 2, ..., 98], f=abs)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Grid(lr=[]), "at least one value"),
        (lambda: Grid(lr={1, 2}), "as a list"),
        (lambda: Grid(lr=(x for x in [1])), "as a list"),
        (lambda: Grid([1, 2]), "from a dict or from keywords"),
        (lambda: Grid({"a.b": 1}, a={"b": 2}), "a.b is given twice"),
        (lambda: Grid(a=1) * Grid(a=2), "both sides"),
        (lambda: Grid.zip(a=[1, 2], b=[1]), "a has 2, b has 1"),
        (lambda: Grid.zip(a=interval(0, 1)), "cannot be zipped"),
        (lambda: Grid(seed=[1]).exclude(sead=1), "Did you mean 'seed'"),
        (lambda: Grid(seed=[1]).exclude(), "needs values"),
        (lambda: Grid(seed=[1]).exclude(seed=1), "no members"),
        (lambda: Grid(lr=interval(0, 1)), "samples=N"),
        (lambda: Grid(seed=range(10**12)), "1,000,000,000,000 members"),
        (lambda: Grid(seed=range(10**30)), "limit is 1,000,000"),
        (lambda: Grid(a=range(1000), b=range(1000)) + Grid(a=0), "1,000,001 members"),
    ],
)
def test_bad_grids_are_refused(make, message):
    with pytest.raises(gt.InputError, match=message):
        make().points()


def test_omegaconf_containers_mean_what_lists_and_dicts_do():
    plain = {"lr": [0.1, 0.2], "model": {"hidden": [[4], [4, 4]]}, "block": [{"sizes": [1]}]}
    config = OmegaConf.create(plain | {"base": 0.2, "lr": [0.1, "${base}"]})
    expected = list(Grid(plain, base=0.2))
    assert len(expected) == 4
    assert list(Grid(config)) == list(Grid(**config)) == expected
    assert [type(point["block"]["sizes"]) for point in Grid(config)] == [list] * 4
    assert len(Grid.zip(lr=config.lr, hidden=config.model.hidden)) == 2
    assert len(Grid(lr=[0.1, 0.2, 0.3]).exclude(lr=config.lr)) == 1
