import re
from collections import namedtuple

import numpy as np
import pytest

from gridtrain.data.arrays import split_arrays
from gridtrain.errors import InputError

X = np.arange(20.0)[:, None] * 100
Y = np.arange(20) % 2


def test_rows_stay_paired_and_unscaled_in_a_tree():
    point = namedtuple("point", "a b")
    data = split_arrays({"x": X, "more": point(np.arange(20), -X)}, Y)
    assert (data.classes, data.encoder, data.test) == (2, None, None)
    for (x, y), size in ((data.train, 16), (data.val, 4)):
        assert (x["x"].dtype, y.dtype, len(y)) == (np.float32, np.int32, size)
        assert np.array_equal(x["x"][:, 0], x["more"].a * 100)
        assert np.array_equal(x["more"].b, -x["x"])
        assert np.array_equal(x["more"].a % 2, y)


@pytest.mark.parametrize(
    ("y", "task", "classes", "labels", "first"),
    [
        (Y * 4 + 1, "auto", 6, None, [1, 5]),
        (Y[:, None], "auto", 2, None, [0, 1]),
        (np.stack([Y, Y + 1], 1), "auto", 3, None, [[0, 1], [1, 2]]),
        (Y * 2 - 1, "auto", 2, (-1, 1), [0, 1]),
        (Y == 0, "auto", 2, (False, True), [1, 0]),
        (["dog", "cat"] * 10, "auto", 2, ("cat", "dog"), [1, 0]),
        (np.array([b"dog", b"cat"] * 10), "auto", 2, ("cat", "dog"), [1, 0]),
        (Y * 1.0, "auto", None, None, [0, 1]),
        (Y * 1.0, "classification", 2, None, [0, 1]),
        (Y * 7, "regression", None, None, [0, 7]),
        (Y == 0, "regression", None, None, [1, 0]),
    ],
)
def test_targets(y, task, classes, labels, first):
    data = split_arrays(X, y, val=(X[:2], y[:2]), task=task)
    assert data.classes == classes
    assert (data.encoder and data.encoder.labels) == labels
    assert data.val[1].tolist() == first
    assert data.val[1].dtype == (np.int32 if classes else np.float32)


def test_targets_may_be_a_tree():
    data = split_arrays(X, {"class": Y, "size": X})
    assert data.classes is None
    assert np.array_equal(data.val[1]["size"], data.val[0])


def test_a_class_that_only_validation_has_is_counted_and_told():
    data = split_arrays(X, Y, val=(X[:1], [2]), test=(X[:3], Y[:3]))
    assert (data.classes, len(data.train[1]), len(data.test[1])) == (3, 20, 3)
    assert "No training row has the class '2'." in data.notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[:19]}, "they have 20 and 19"),
        ({"x": np.where(X == 300, np.nan, X)}, "x[3, 0] is nan"),
        ({"x": X * 1e37}, "x[1, 0] is 1e+39"),
        ({"x": [[1], [1, 2]] * 10}, "rows of one shape"),
        ({"x": ["a"] * 20}, "must hold real numbers"),
        ({"x": X[:0], "y": Y[:0]}, "holds no examples"),
        ({"y": np.array(["a", None] * 10)}, "of one type"),
        ({"y": Y * 10**6}, "data.task=regression"),
        ({"y": X, "label_noise": 0.1}, "not classes"),
        ({"y": ["a", "b"] * 10, "task": "regression"}, "holds text"),
        ({"val": (np.ones((2, 3)), Y[:2])}, "the same form"),
        ({"val": X}, "val must be a pair"),
        ({"task": "regresion"}, "Did you mean 'regression'?"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        split_arrays(**{"x": X, "y": Y} | arguments)
