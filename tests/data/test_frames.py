"""DataFrames are matched by column name, in every form of split and in `predict`."""

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from by_hand import X, Y, assert_close, dry_run, fixed, run, task

import gridtrain as gt

FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "wet": X[:, 1] > 0,
        "legs": pd.array(Y + 2, "Int64"),
        7: X[:, 3].astype(float),
    }
)
ARRAY = np.stack([X[:, 0], X[:, 1] > 0, Y + 2, X[:, 3]], 1).astype(np.float32)
SHUFFLED = FRAME[[7, "legs", "size", "wet"]].assign(comment="left out")
FORMS = {
    "arrays": lambda one, other: {"train": (one[:40], Y[:40]), "val": (other[40:], Y[40:])},
    "streams": lambda one, other: {
        "train": [(one[:20], Y[:20]), (other[20:40], Y[20:40])],
        "val": [(other[40:], Y[40:])],
    },
    "data function": lambda one, other: {
        "data": lambda: {"train": (one[:40], Y[:40]), "val": (other[40:], Y[40:])}
    },
}


@pytest.mark.parametrize(
    "form",
    [
        "arrays",
        pytest.param("streams", marks=pytest.mark.slow),
        pytest.param("data function", marks=pytest.mark.slow),
    ],
)
def test_reordered_columns_of_mixed_types_train_and_predict_as_the_array_does(form):
    axes = {"lr": 0.1} | ({"data.label_noise": 0.0} if form == "data function" else {})
    named = task(**FORMS[form](FRAME, SHUFFLED))
    found = gt.run(named, axes, steps=4, out="run", quiet=True, report=False)
    expected = run(task(**FORMS[form](ARRAY, ARRAY)), 4, **axes)
    assert found.members.val_loss[0] == expected.members.val_loss[0]
    member = gt.open("run", task=named).load(found.best)
    for inputs in (SHUFFLED, ARRAY, pd.DataFrame(ARRAY)):
        assert_close(member.predict(inputs), expected.load(expected.best).predict(ARRAY))
    with pytest.raises(gt.InputError, match="the input has no column 'wet'"):
        member.predict(FRAME.rename(columns={"wet": "dry"}))


def test_frames_among_several_inputs_and_as_targets():
    class Two(nn.Module):
        @nn.compact
        def __call__(self, first, second):
            return nn.Dense(4, kernel_init=fixed)(first + 2 * second)

    def loss_with(val):
        pairs = {
            name: ({"first": frame, "second": frame}, frame)
            for name, frame in (("train", FRAME), ("val", val))
        }
        return run(task(model=Two, **pairs), lr=0.01).members.iloc[0]

    row = loss_with(SHUFFLED)
    assert row.val_loss == pytest.approx(row.train_loss)


@pytest.mark.parametrize(
    ("val", "message"),
    [
        (FRAME.drop(columns="legs"), "the validation data has no column 'legs'"),
        (pd.concat([SHUFFLED, FRAME[["wet"]]], axis=1), "'wet' names two columns"),
        (FRAME.assign(legs="four"), "the column 'legs' of the validation data holds"),
        (FRAME.assign(legs=FRAME.legs.where(FRAME.index != 5)), "nan in row 5"),
    ],
)
def test_refusals(val, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(task(train=(FRAME, Y), val=(val, Y)), lr=0.1)
