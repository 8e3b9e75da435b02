"""Every number in the tables, against scikit-learn's score of the loaded member's predictions."""

import flax.linen as nn
import numpy as np
import pytest
import scipy.special
import sklearn.metrics as sk
from by_hand import X, Y, assert_close, fixed
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import gridtrain as gt

SPLITS = {"train": (X[:24], Y[:24]), "val": (X[24:43] + 1, Y[24:43]), "test": (X[43:], Y[43:])}


class Normed(nn.Module):
    normed: bool

    @nn.compact
    def __call__(self, x, train):
        for name in ("body", "neck"):
            x = nn.Dense(4, kernel_init=fixed, name=name)(x)
            if self.normed:
                x = nn.BatchNorm(not train, momentum=0.5, name=f"{name}_norm")(x)
        return nn.Dense(3, kernel_init=fixed)(nn.tanh(x))


def as_loader(split):
    return [tuple(each[at : at + 8] for each in split) for at in range(0, len(split[1]), 8)]


def scores(trained, x, y):
    probabilities = scipy.special.softmax(np.float64(trained.predict(x)), -1)
    labels = trained.classify(x)
    return {
        "loss": sk.log_loss(y, probabilities),
        "accuracy": sk.accuracy_score(y, labels),
        "f1": sk.f1_score(y, labels, average="macro"),
    }


@pytest.mark.slow
@settings(max_examples=6, derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate])
@given(
    rank_at=st.sampled_from(["last", "best"]),
    ema=st.sampled_from([None, 0.5]),
    accumulate=st.sampled_from([1, 3]),
    freeze=st.sampled_from([None, "body*"]),
    normed=st.booleans(),
    loaders=st.booleans(),
)
@example(rank_at="best", ema=0.5, accumulate=3, freeze="body*", normed=True, loaders=True)
@example(rank_at="best", ema=0.5, accumulate=1, freeze=None, normed=True, loaders=False)
def test_every_reported_number_is_the_loaded_members(freeze, normed, loaders, **keys):
    data = {name: as_loader(split) if loaders else split for name, split in SPLITS.items()}
    task = gt.Task(model=Normed(normed), freeze=freeze, metrics=["f1"], **data)
    keys |= {"steps": 8, "eval_every": 1, "quiet": True, "report": False, "out": False}
    results = gt.run(
        task, {"lr": [0.01, 0.3, 1.0]}, **keys, **({} if loaders else {"batch_size": 8})
    )
    steps = set()
    for row in results.members.to_dict("records"):
        trained = results.load(row["member"])
        steps.add(trained.step)
        for name, split in SPLITS.items():
            for metric, value in scores(trained, *split).items():
                assert_close(row[f"{name}_{metric}"], value, 1e-4)
    assert (min(steps) < 8) == (keys["rank_at"] == "best")
