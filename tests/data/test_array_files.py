import gzip
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from gridtrain.errors import InputError
from gridtrain.presets.data import file

X = np.arange(40).reshape(20, 2)
Y = np.arange(20) % 2
IMAGES = np.arange(0, 240, 4, dtype=np.uint8).reshape(10, 2, 3)
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def npz(tmp_path):
    def save(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save


@pytest.fixture
def idx(tmp_path):
    for prefix, count in (("train", 10), ("t10k", 4)):
        images = struct.pack(">4I", 2051, count, 2, 3) + IMAGES[:count].tobytes()
        labels = struct.pack(">2I", 2049, count) + bytes(Y[:count].tolist())
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{prefix}-labels.idx1-ubyte").write_bytes(labels)
    return tmp_path


def test_npz_is_split_and_not_scaled(npz):
    data = file(path=npz(x=X, y=Y))
    x, y = data.train
    assert (x.shape, x.dtype, y.dtype) == ((16, 2), np.float32, np.int32)
    assert np.array_equal(x[:, 0] / 2 % 2, y)
    assert (data.classes, data.encoder, data.source) == (2, None, "data.npz")


def test_npz_brings_its_own_splits(npz):
    path = npz(X_train=X, y_train=Y, x_val=X[:3], y_val=Y[:3])
    data = file(path=path, test_path=npz("test.npz", x=X[5:7], y=Y[5:7]))
    for split, rows in ((data.train, X), (data.val, X[:3]), (data.test, X[5:7])):
        assert np.array_equal(split[0], rows)
    data = file(path=npz("other.npz", x=X, y=Y, x_test=X[:3], y_test=Y[:3]))
    assert [len(split[1]) for split in (data.train, data.val, data.test)] == [16, 4, 3]


@pytest.mark.parametrize(
    ("y", "classes", "shape"),
    [
        (Y * 1.0, 2, (16,)),
        (np.eye(2)[Y], 2, (16,)),
        (Y + 0.5, None, (16,)),
        (X[:, :1] * 1000, None, (16,)),
        (X / 3, None, (16, 2)),
    ],
)
def test_npz_task_is_inferred(npz, y, classes, shape):
    data = file(path=npz(x=X, y=y))
    assert (data.classes, data.train[1].shape) == (classes, shape)
    assert data.notes[0].startswith("Classification" if classes else "Regression")


def test_token_ids_stay_integers(npz):
    assert file(path=npz(x=X, y=Y), tokens=True).train[0].dtype == np.int32


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, {}, "no array 'x': it holds 'arr_0', 'arr_1'"),
        ({"x": X, "y": Y, "x_val": X}, {}, "no array 'y_val'"),
        ({"x": X, "x_train": X, "y": Y}, {}, "two arrays"),
        ({"x": X, "y": Y.astype(object)}, {}, "y holds Python objects"),
        ({"x": X, "y": np.where(Y, np.inf, 0)}, {}, "data.npz: y[1] is inf"),
        ({"x": X, "y": Y * 0}, {}, "nothing to learn"),
        ({"x": X / 2, "y": Y}, {"tokens": True}, "must hold integers"),
        ({"x": X, "y": Y}, {"drop": ["a"]}, "data.drop=a: this is for tables"),
    ],
)
def test_bad_npz_is_refused(npz, arrays, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        file(path=npz(**arrays), **options)


@pytest.mark.parametrize(("size", "message"), [(0, "not an .npz"), (300, "cut short")])
def test_npz_cut_short_is_refused(npz, size, message):
    path = npz(x=X, y=Y)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=message):
        file(path=path)


def test_idx_pixels_are_scaled_and_t10k_validates(idx):
    data = file(path=idx)
    np.testing.assert_allclose(data.train[0], IMAGES / 255, rtol=1e-6)
    assert (data.val[1].tolist(), data.test) == ([0, 1, 0, 1], None)
    for raw in (IMAGES[:1], IMAGES[0], IMAGES[:1].reshape(1, 6).tolist()):
        assert np.array_equal(data.encoder.transform(raw), data.train[0][:1])
    with pytest.raises(InputError, match="already"):
        data.encoder.transform(data.train[0])
    with pytest.raises(InputError, match=re.escape("one example is (2, 3)")):
        data.encoder.transform(np.ones((4, 4)))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("t10k-labels.idx1-ubyte", None, "no t10k-labels-idx1-ubyte"),
        ("train-labels.idx1-ubyte", lambda data: data[:-1], "17 bytes, but its header promises 18"),
        ("train-labels.idx1-ubyte", lambda data: b"<html>", "not an IDX file"),
        ("train-images-idx3-ubyte.gz", lambda data: data[:-9], "cut short"),
    ],
)
def test_bad_idx_is_refused(idx, name, change, message):
    if change:
        (idx / name).write_bytes(change((idx / name).read_bytes()))
    else:
        (idx / name).unlink()
    with pytest.raises(InputError, match=message):
        file(path=idx)


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_has_its_known_statistics():
    data = file(path=FASHION)
    assert data.train[0].shape == (60_000, 28, 28)
    assert data.train[0].mean() == pytest.approx(0.2860, abs=1e-4)
    assert np.bincount(data.val[1]).tolist() == [1000] * 10
