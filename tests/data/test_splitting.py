import re

import numpy as np
import pytest

from gridtrain.data.splitting import Splitting
from gridtrain.errors import InputError

LABELS = np.repeat([0, 1, 2], [140, 50, 10])


def test_a_seed_gives_these_rows_on_every_numpy():
    # This is RandomState(0).permutation(10), a stream that NumPy has frozen.
    rows = Splitting().rows(10)
    assert (rows.train.tolist(), rows.val.tolist()) == ([2, 8, 4, 9, 1, 6, 7, 3], [0, 5])
    assert Splitting(seed=1).rows(10).val.tolist() != [0, 5]


@pytest.mark.parametrize("seed", range(3))
def test_every_split_has_the_classes_in_proportion(seed):
    rows = Splitting(train_fraction=0.75, test_fraction=0.2, seed=seed).rows(200, LABELS)
    counts = [np.bincount(LABELS[part]).tolist() for part in rows[:3]]
    assert counts == [[84, 30, 6], [28, 10, 2], [28, 10, 2]]
    assert sorted(np.concatenate(rows[:3])) == list(range(200))


def test_a_class_of_one_row_is_trained_on():
    labels = np.array([0] * 99 + [1])
    assert 99 in Splitting(train_fraction=0.1).rows(100, labels).train


def test_a_share_is_not_lost_to_rounding():
    assert len(Splitting(train_fraction=0.29).rows(100).train) == 29


def test_more_training_rows_add_to_fewer():
    few, many = (Splitting(train_fraction=f).rows(200, LABELS).train for f in (0.3, 0.6))
    assert set(few) < set(many)


def test_folds_validate_each_row_once_and_share_the_test_rows():
    folds = [Splitting(folds=4, fold=i, test_fraction=0.2).rows(200, LABELS) for i in range(4)]
    assert sorted(np.concatenate([folds[0].test, *(f.val for f in folds)])) == list(range(200))
    for rows in folds:
        assert np.bincount(LABELS[rows.val]).tolist() == [28, 10, 2]
        assert sorted(np.concatenate(rows[:3])) == list(range(200))
        assert np.array_equal(rows.test, folds[0].test)


def test_given_rows_keep_their_split():
    rows = Splitting().rows(3, val_count=2, test_count=1)
    assert [part.tolist() for part in rows[:3]] == [[0, 1, 2], [3, 4], [5]]


def test_with_folds_a_given_validation_set_is_the_test_set():
    rows = Splitting(folds=2).rows(4, val_count=2)
    assert sorted([*rows.train, *rows.val]) == [0, 1, 2, 3]
    assert rows.test.tolist() == [4, 5]


def test_noise_redraws_a_share_uniformly_over_all_classes():
    clean = np.zeros(40_000, np.int32)
    less, more = (Splitting(label_noise=share).with_noise(clean, 4) for share in (0.2, 0.4))
    assert np.bincount(more) / len(more) == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.005)
    assert np.array_equal(more[less > 0], less[less > 0])
    assert not clean.any()


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"train_fraction": 0}, {}, "data.train_fraction=0:"),
        ({"train_fraction": 80}, {}, "data.train_fraction=80:"),
        ({"train_fraction": "half"}, {}, "data.train_fraction=half:"),
        ({"train_fraction": 0.01}, {}, "none of the 10 rows"),
        ({"label_noise": float("nan")}, {}, "data.label_noise=nan:"),
        ({"test_fraction": 1}, {}, "data.test_fraction=1:"),
        ({"seed": -1}, {}, "data.seed=-1:"),
        ({"folds": 1}, {}, "data.folds=1:"),
        ({"folds": 11}, {}, "only 10 rows"),
        ({"folds": 3, "fold": 3}, {}, "numbered 0 to 2"),
        ({"fold": 1}, {}, "set data.folds"),
        ({"folds": 3, "train_fraction": 0.5}, {}, "one of the two"),
        ({"train_fraction": 0.5}, {"val_count": 2}, "own validation set"),
        ({"test_fraction": 0.5}, {"test_count": 2}, "own test set"),
        ({"folds": 2}, {"val_count": 2, "test_count": 2}, "a test set already"),
    ],
)
def test_bad_settings_are_refused(settings, given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Splitting(**settings).rows(10, **given)
