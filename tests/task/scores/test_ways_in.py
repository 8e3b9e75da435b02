"""A score means the same from a loss, an objective and a Program's evaluate."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import TRAIN, VAL, Net, X, Y, assert_close, cross_entropy, fixed, net_params, run, task

import gridtrain as gt

pytestmark = pytest.mark.slow

EVEN = X[40:60], Y[40:60]


def logits(x):
    return Net().apply({"params": net_params()}, x)


def as_loss(score):
    return task(loss=score, val=EVEN)


def as_objective(score):
    return task(objective=lambda model, batch: score(model(batch[0]), batch[1]), val=EVEN)


def as_program(score):
    def evaluate(state, x, y):
        loss, terms = score(logits(x), y)
        return {"loss": loss} | terms

    return gt.Program(lambda: 0.0, lambda state, batch, lr: state, evaluate, train=TRAIN, val=EVEN)


def sum_and_mean(outputs, labels):
    return cross_entropy(outputs, labels).sum() + 0.1 * abs(outputs).mean()


def shared_penalty(outputs, labels):
    return cross_entropy(outputs, labels).mean() + 3 / len(labels)


def hinge(outputs, labels):
    pairs = outputs[:, 0].reshape(-1, 2)
    return jnp.maximum(0, 1 - pairs[:, 0] + pairs[:, 1])


@pytest.mark.parametrize("way_in", [as_loss, as_objective, as_program])
@pytest.mark.parametrize(
    "scores",
    [(sum_and_mean, shared_penalty), (hinge, lambda *pair: hinge(*pair).mean())],
    ids=["row count", "pairs"],
)
def test_what_follows_its_batches_gets_those_asked_for_and_a_caveat(way_in, scores):
    def both(outputs, labels):
        return scores[0](outputs, labels), {"term": scores[1](outputs, labels)}

    results = run(way_in(both), lr=0.0, batch_size=2, eval_batch_size=8)
    batches = [(logits(EVEN[0][at : at + 8]), EVEN[1][at : at + 8]) for at in (0, 8, 16)]
    for column, score in zip(("val_loss", "val_term"), scores, strict=True):
        expected = np.average([score(*batch).mean() for batch in batches], weights=[8, 8, 4])
        assert_close(results.members[column][0], expected)
    assert "val_loss, val_term: these are means over batches of 8 rows" in str(results.verdict)


@pytest.mark.parametrize("way_in", [as_objective, as_program])
def test_a_sum_is_over_all_rows_whatever_is_behind_it(way_in):
    def sums(outputs, labels):
        smooth = jax.lax.conv(outputs[:, None], jnp.ones((1, 1, 2)), (1,), "SAME")[:, 0]
        return cross_entropy(smooth, labels).sum(), {"by_class": abs(outputs).sum(0)}

    row = run(way_in(sums), lr=0.0, batch_size=2).members.iloc[0]
    loss, terms = sums(logits(EVEN[0]), EVEN[1])
    rows = 20 if way_in is as_objective else 1  # a Task's loss is for each row
    assert_close([row.val_loss, row.val_by_class], [loss / rows, terms["by_class"].mean() / rows])


@pytest.mark.parametrize("padding", [0, -1])
def test_padding_that_only_an_objective_knows_of_is_asked_for(padding):
    def objective(model, batch):
        outputs, labels = model(batch[0]), batch[1]
        hits = gt.weighted(outputs.argmax(-1) == labels, labels > 0)
        return gt.weighted(cross_entropy(outputs, labels), labels > 0), {"hits": hits}

    train, val = (
        (x[:20].reshape(4, 5, 4), np.where(y > 0, y, padding)[:20].reshape(4, 5))
        for x, y in (TRAIN, VAL)
    )
    model, metrics = nn.Dense(3, kernel_init=fixed), ["accuracy", "perplexity"]
    own = task(model=model, objective=objective, metrics=metrics, train=train, val=val)
    if padding == 0:
        with pytest.raises(gt.InputError, match="accuracy, perplexity cannot tell"):
            run(own, lr=0.0, batch_size=2)
    results = run(own, lr=0.0, batch_size=2, **({} if padding else {"ignore_label": 0}))
    hits, row = (val[0] @ fixed(None, (4, 3))).argmax(-1) == val[1], results.members.iloc[0]
    real = hits[val[1] > 0].mean()
    assert_close([row.val_hits, row.val_accuracy], [real, real])
