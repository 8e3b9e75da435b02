import itertools
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridtrain.data.dataset import Dataset
from gridtrain.data.prepared import TRAIN_ROWS_SCORED, Prepared
from gridtrain.errors import InputError


def numbered(first, count):
    rows = np.arange(first, first + count)
    return rows[:, None].astype(np.float32), rows


def rows_by_split(scored):
    pairs = [pair for (_, rows), split in scored for pair in zip(rows, split, strict=True)]
    return [sorted(row for row, split in pairs if split == index) for index in range(3)]


sizes = st.integers(1, 30)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(sizes, sizes, st.lists(sizes, min_size=1, max_size=4), sizes, st.booleans())
def test_each_row_is_scored_once_in_bounded_batches(train, val, test, most, apart):
    ends = np.cumsum([200, *test])
    stream = [numbered(first, count) for first, count in zip(ends, test, strict=False)]
    data = Prepared(Dataset(numbered(0, train), numbered(100, val), stream))
    apart = dict.fromkeys(data.names, most) if apart else None
    resident = data.scored_arrays(most, apart)
    scored = [*resident, *data.scored_streams(most, apart, lambda batch, name: None)]
    expected = [range(train), range(100, 100 + val), range(200, ends[-1])]
    assert rows_by_split(scored) == [list(rows) for rows in expected]
    assert max(len(split) for _, split in scored) <= most
    if apart:
        assert all(len(set(split)) == 1 for _, split in scored)
        streamed = [len(split) for _, split in scored if split[0] == 2]
        assert set(streamed[:-1]) <= {most}
    else:
        assert len({len(split) for _, split in resident}) == 1


def test_a_large_training_set_is_sampled_and_a_large_validation_set_is_not():
    data = Prepared(Dataset(numbered(0, 12_000), numbered(0, 11_000)))
    train, val, _ = rows_by_split(data.scored_arrays(5000))
    assert (len(set(train)), len(val)) == (TRAIN_ROWS_SCORED, 11_000)


@pytest.mark.parametrize(
    ("epochs", "batch_size", "accumulate", "steps"),
    [
        (1, 10, 1, 10),
        (1, 32, 1, 4),
        (0.3, 10, 1, 3),
        (2, 10, 4, 5),
        (7, "full", 1, 7),
        (7, 500, 2, 7),
    ],
)
def test_epochs_in_steps(epochs, batch_size, accumulate, steps):
    assert Prepared(Dataset(numbered(0, 100))).steps_in(epochs, batch_size, accumulate) == steps


def test_an_empty_stream_is_refused():
    with pytest.raises(InputError, match="val gave no batches"):
        Prepared(Dataset(numbered(0, 5), []))


class Loader:
    """Notes the threads that iterate it."""

    def __init__(self, length=3):
        self.length, self.threads = length, []

    def __len__(self):
        return self.length

    def __iter__(self):
        self.threads.append(threading.current_thread())
        return (numbered(0, 4) for _ in range(3))


def test_validation_batches_are_read_on_a_thread_that_may_fork_and_that_ends():
    data = Prepared(Dataset(numbered(0, 5), val := Loader()))
    scored = data.scored_streams(4, None, lambda batch, name: None)
    next(scored)
    scored.close()
    assert val.threads[-1] is not threading.current_thread()
    assert not val.threads[-1].is_alive()


def test_an_endless_stream_has_no_epochs_and_cannot_validate():
    endless = Loader(sys.maxsize // 32)  # as Grain's repeat().batch(32)
    with pytest.raises(InputError, match="set steps if train repeats"):
        Prepared(Dataset(endless)).steps_in(1, 32, 1)
    with pytest.raises(InputError, match="val has no end"):
        Prepared(Dataset(Loader(), endless))

    class Forever:
        def __iter__(self):
            return itertools.repeat(numbered(0, 4))

    class Understated(Forever):
        def __len__(self):
            return 3

    with pytest.raises(InputError, match=r"train has not ended.*Set steps"):
        Prepared(Dataset(Forever())).steps_in(1, 32, 1)
    for val in (Forever(), Understated()):
        with pytest.raises(InputError, match=r"^val .*Set eval_batches"):
            _ = Prepared(Dataset(numbered(0, 4), val)).surveys
    with pytest.raises(InputError, match="eval_batches=2 has no effect"):
        Prepared(Dataset(Forever(), numbered(0, 4)), eval_batches=2)


def test_one_loader_trains_and_validates_only_if_its_passes_are_independent():
    class Persistent:
        only = iter([numbered(0, 4)])

        def __iter__(self):
            return self.only

    Prepared(Dataset(*[Loader()] * 2))
    with pytest.raises(InputError, match="val is the same loader as train"):
        Prepared(Dataset(*[Persistent()] * 2))
