from collections import UserDict

import numpy as np
import pandas as pd
import pytest

from gridtrain.data import splits
from gridtrain.errors import InputError

X, Y = np.ones((3, 2)), np.arange(3)


def generate():
    yield X, Y


@pytest.mark.parametrize(
    ("split", "form"),
    [
        ((X, Y), "arrays"),
        ([X, Y], "arrays"),
        (UserDict(x=X, y=Y), "arrays"),
        ([(X, Y)], "stream"),
        (generate, "stream"),
        (lambda key: (X, Y), "sampler"),
    ],
)
def test_forms(split, form):
    assert splits.form(split, "train") == form


@pytest.mark.parametrize(
    "batch",
    [
        (X.tolist(), Y.tolist()),
        (pd.DataFrame(X), pd.Series(Y)),
        {"image": X, "label": Y},
        UserDict(x=X, y=Y),
    ],
)
def test_batches_become_32_bit_arrays(batch):
    x, y = splits.read_batch(batch, "train")
    assert (x.tolist(), y.tolist()) == (X.tolist(), Y.tolist())
    assert (x.dtype, y.dtype) == (np.float32, np.int32)


def test_a_dicts_other_entries_are_its_inputs():
    x, _ = splits.read_batch({"ids": X, "mask": X, "labels": Y}, "train")
    assert set(x) == {"ids", "mask"}


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((X, Y, Y), "must be a pair"),
        ((X, np.array(["a", "b", "c"])), "a model needs numbers"),
        ({"x": X, "file": ["a", "b", "c"], "y": Y}, r"field \['file'\].*Drop that field"),
        ((X, Y + 2**40), "too large for int32"),
        (({"a": X * 1e300}, Y), r"inf in row 0 of its inputs\['a'\]"),
        ((X, np.array([0, 1, np.nan])), "nan in row 2 of its targets"),
        ((X[0], Y[0]), "single examples, batch them"),
        ((X[:0], Y[:0]), "at least one"),
    ],
)
def test_bad_batches(batch, message):
    with pytest.raises(InputError, match=message):
        splits.read_batch(batch, "train")


def test_a_digest_sees_values_shapes_and_names():
    trees = [{"a": X}, {"b": X}, {"a": X.T}, {"a": X + 1}, {"a": X.copy()}]
    assert len(set(map(splits.hash_arrays, trees))) == 4
