"""What a trace cannot prove is asked for, and a score that is not defined is missing."""

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics as sk
from by_hand import TRAIN, VAL, Net, X, Y, assert_close, cross_entropy, dry_run, run, task

import gridtrain as gt


def ending_in(ending):
    class Ended(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return ending(Net()(x), train)

    return Ended


def test_each_mode_has_its_own_head():
    model = ending_in(lambda z, train: z if train else nn.softmax(z))
    found, plain = (run(own, 2, lr=0.5).members for own in (task(model=model), task()))
    assert_close(found.val_loss[0], plain.val_loss[0])


def test_outputs_that_may_be_probabilities_are_asked_about():
    own = task(model=ending_in(lambda z, train: 0.97 * nn.softmax(z) + 0.01))
    with pytest.raises(gt.InputError, match="Set outputs=logits or outputs=probabilities"):
        dry_run(own, lr=0.1)
    results = run(own, lr=0.1, outputs="probabilities")
    predicted = results.load(results.best).predict(VAL[0])
    assert_close(results.members.val_loss[0], sk.log_loss(VAL[1], predicted))


def test_a_metric_is_reported_as_it_is_returned():
    def share(outputs, labels):
        return (outputs.argmax(1) == labels).sum() / len(VAL[1])

    def loss(outputs, labels):
        return cross_entropy(outputs, labels)

    row = run(task(loss=loss, metrics={"share": share}), lr=0.1, outputs="logits").members.iloc[0]
    assert row.val_accuracy > 0
    assert_close(row.val_share, row.val_accuracy)


@pytest.mark.parametrize("stated", [None, pytest.param("legit", marks=pytest.mark.slow)])
def test_binary_metrics_are_about_the_rarer_class_unless_another_is_named(stated, capsys):
    table = pd.DataFrame(X, columns=list("abcd")).assign(label=np.where(Y, "legit", "fraud"))
    table.to_csv("rows.csv", index=False)
    metrics = {"f1": "f1", "recall": sk.recall_score}
    keys = {"data.path": "rows.csv", "data.val_path": "rows.csv", "data.positive": stated}
    results = gt.run(gt.Task(data="file", metrics=metrics), keys, lr=0.003, steps=5)
    positive, predicted = stated or "fraud", results.load(results.best).classify(table)
    scores = [f(table.label, predicted, pos_label=positive) for f in (sk.f1_score, sk.recall_score)]
    assert_close([results.members.val_f1[0], results.members.val_recall[0]], scores)
    assert 0 < scores[0] < 1
    assert positive in capsys.readouterr().err
    with pytest.raises(gt.InputError, match=r"no such class. Choose fraud or legit"):
        dry_run(gt.Task(data="file", metrics=metrics), **keys | {"data.positive": "spam"})


def test_a_score_without_a_positive_row_is_missing():
    train, val = (TRAIN[0], np.int32(TRAIN[1] == 1)), (VAL[0], 0 * VAL[1])
    metrics = {"f1": "f1", "ap": sk.average_precision_score}
    row = run(task(model=nn.Dense(2), metrics=metrics, train=train, val=val), lr=0.1).members.iloc[
        0
    ]
    assert np.isnan([row.val_f1, row.val_ap]).all()
    assert np.isfinite([row.train_f1, row.train_ap, row.val_loss]).all()
