"""Reported scores against scikit-learn, Keras and NumPy on the loaded member's predictions."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import seams
from by_hand import TRAIN, VAL, Net, X, Y, cross_entropy, dry_run, fixed, task
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import gridtrain as gt

COSTS = np.float32([1, 50, 4])


class Wide(nn.Module):
    outputs: int
    width: int = 4

    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(self.width, kernel_init=fixed)(x))
        return (
            x[..., : self.outputs] + nn.Dense(self.outputs, kernel_init=fixed)(hidden) / self.width
        )


def costly(logits, labels):
    weights = jnp.asarray(COSTS)[labels]
    return (weights * cross_entropy(logits, labels)).sum() / weights.sum()


def recall(logits, labels):
    return jnp.sum((logits.argmax(-1) == 1) & (labels == 1)) / jnp.sum(labels == 1)


def entropies(logits, labels):
    logs = scipy.special.log_softmax(np.float64(logits), -1)
    return -np.take_along_axis(logs, labels[..., None], -1)[..., 0]


ANY_BATCH = {
    **{name: name for name in ("auc", "f1", "perplexity")},
    "weighted": lambda o, t: gt.weighted(cross_entropy(o, t), jnp.asarray(COSTS)[t]),
    "total": lambda o, t: cross_entropy(o, t).sum(),
    "kappa": sk.cohen_kappa_score,
    "log": sk.log_loss,
    "worst": gt.on_host(lambda o, t: entropies(o, t).max()),
}
TOGETHER = {"recall": recall, "median": lambda o, t: jnp.median(cross_entropy(o, t))}


def true_scores(logits, y):
    chosen, each = logits.argmax(-1), entropies(logits, y)
    chances, is_binary = scipy.special.softmax(np.float64(logits), -1), logits.shape[1] == 2
    return {
        "accuracy": sk.accuracy_score(y, chosen),
        "auc": sk.roc_auc_score(y, chances[:, 1] if is_binary else chances, multi_class="ovr"),
        "f1": sk.f1_score(y, chosen, average="binary" if is_binary else "macro"),
        "perplexity": np.exp(each.mean()),
        "weighted": np.average(each, weights=COSTS[y]),
        "total": each.sum(),
        "kappa": sk.cohen_kappa_score(y, chosen),
        "log": each.mean(),
        "worst": each.max(),
        "recall": sk.recall_score(y == 1, chosen == 1),
        "median": np.median(each),
    }


def assert_scores(results, inputs, truth, split="val"):
    assert set(results.members.status) == {"done"}
    for _, row in results.members.iterrows():
        expected = truth(results.load(row.member).predict(inputs))
        found = {name: row[f"{split}_{name}"] for name in expected}
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)


def in_batches(x, y, size):
    return [(x[at : at + size], y[at : at + size]) for at in range(0, len(y), size)]


@pytest.mark.cpu
@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=2, phases=[*Phase][:3])
@given(
    classes=st.sampled_from([2, 3]),
    rare=st.sampled_from([0.02, 0.3]),
    order=st.sampled_from(["shuffled", "sorted", "loader"]),
    rows=st.integers(7, 6000),
    width=st.sampled_from([2, 600]),
    layout=st.sampled_from(["vmap", "tiles", "loop", "pmap"]),
    memory=st.sampled_from([None, "40MB"]),
    together=st.booleans(),
)
@example(2, 0.02, "sorted", 9001, 600, "pmap", None, True)
@example(3, 0.02, "loader", 1003, 600, "mesh", "40MB", False)
@example(3, 0.3, "loader", 301, 2, "tiles", None, True)
def test_scores_are_those_of_the_whole_split(
    classes, rare, order, rows, width, layout, memory, together
):
    random = np.random.default_rng(rows)
    y = np.where(random.random(rows + 90) < rare, random.integers(1, classes, rows + 90), 0)
    y[:3] = y[90:93] = np.arange(3) % classes
    y[90:] = np.sort(y[90:]) if order == "sorted" else y[90:]
    x = np.float32(random.normal(size=(len(y), 3)) + 2 * np.eye(3)[y])
    val = in_batches(x[90:], y[90:], rows // 3 + 1) if order == "loader" else (x[90:], y[90:])
    metrics = ANY_BATCH | (TOGETHER if together else {})
    loss = costly if together else metrics["weighted"]
    own = gt.Task(
        model=Wide, optimizer="sgd", loss=loss, metrics=metrics, train=(x[:90], y[:90]), val=val
    )
    keys = {"mesh": {"data": 2}, "devices": 4} if layout == "mesh" else {"layout": layout}
    keys |= {"max_memory": memory, "steps": 3, "eval_every": 3, "quiet": True}
    results = gt.run(own, {"lr": [1e-4, 1e-3, 3e-3], "width": width}, **keys)

    def truth(logits, y):
        scores = true_scores(logits, y)
        return {name: scores[name] for name in (*metrics, "accuracy")} | {
            "loss": scores["weighted"]
        }

    assert_scores(results, x[90:], functools.partial(truth, y=y[90:]))
    assert_scores(results, x[:90], functools.partial(truth, y=y[:90]), "train")
    assert not results.view.info["caveats"]


def test_a_regression_in_time_order_and_in_its_own_units():
    x = np.float32(np.sort(np.random.default_rng(0).normal(size=(5060, 2)), axis=0))
    t = 1000 + x * np.float32([30, 5]) + np.float32(np.sin(np.arange(5060)))[:, None]
    metrics = {"r2": "r2", "rmse": "rmse", "median": sk.median_absolute_error}
    np.savez("data.npz", x_train=x[::90], y_train=t[::90], x_val=x[60:], y_val=t[60:])
    own = gt.Task(model=Wide, metrics=metrics, data="file")
    results = gt.run(own, {"data.path": "data.npz", "data.scale_target": True}, steps=1, quiet=True)
    functions = sk.r2_score, sk.root_mean_squared_error, sk.median_absolute_error
    assert_scores(
        results,
        x[60:],
        lambda o: {n: f(t[60:], o) for n, f in zip(metrics, functions, strict=True)},
    )


def test_sets_of_labels_and_a_member_that_diverges():
    flags = np.float32(X[:, :3] > 0.3)
    metrics = {"auc": "auc", "f1": "f1", "accuracy": gt.accuracy}
    metrics["micro"] = functools.partial(sk.f1_score, average="micro")
    own = task(loss="mse", metrics=metrics, train=(X, flags), val=None)
    results = gt.run(own, {"lr": [0.1, 1e30]}, steps=4, layout="vmap", quiet=True)
    assert list(results.members.status) == ["done", "diverged"]
    logits, row = results.load(results.best).predict(X), results.members.iloc[0]
    expected = [sk.roc_auc_score(flags, logits), sk.f1_score(flags, logits > 0, average="macro")]
    expected += [sk.accuracy_score(flags, logits > 0), metrics["micro"](flags, logits > 0)]
    assert [row[f"train_{name}"] for name in metrics] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("padding", [-100, 0])
def test_padding_is_left_out_whichever_label_marks_it(padding):
    random = np.random.default_rng(0)
    x, y = np.float32(random.normal(size=(30, 6, 4))), random.integers(1, 3, (30, 6))
    real = np.arange(6) < random.integers(0, 7, (30, 1))
    y = np.where(real, y, padding)

    def loss(logits, labels):
        each = cross_entropy(logits, jnp.maximum(labels, 0))
        if padding:
            return gt.weighted(each.ravel(), labels.ravel() != padding)
        return (each * (labels != 0)).sum() / (labels != 0).sum()

    # The loader's batches have two lengths.
    val = [(x[:9], y[:9]), (x[9:, :4], y[9:, :4])] if padding else (x, y)
    real[9:, 4:] &= not padding
    own = task(loss=loss, metrics=["perplexity", "auc"], train=(x, y), val=val)

    def truth(logits):
        each, logs = entropies(logits[real], y[real]), scipy.special.log_softmax(logits[real], -1)
        return {
            "loss": each.mean(),
            "perplexity": np.exp(each.mean()),
            "accuracy": np.mean(logits[real].argmax(-1) == y[real]),
            "auc": np.mean([sk.roc_auc_score(y[real] == c, logs[:, c]) for c in (1, 2)]),
        }

    keys = {"steps": 2, "batch_size": 8, "quiet": True}
    if not padding:  # 0 is a class like any other, until the user says that it is not
        with pytest.raises(gt.InputError, match=r"seems to ignore .* Set ignore_label=0"):
            gt.run(own, {"lr": 0.1}, **keys)
        keys["ignore_label"] = 0
    assert_scores(gt.run(own, {"lr": 0.1}, **keys), x, truth)


def contrastive(outputs, _):
    return cross_entropy(outputs @ outputs.T, jnp.arange(len(outputs)))


def mean_over_batches(outputs, size):
    blocks = [outputs[at : at + size] for at in range(0, len(outputs), size)]
    return np.concatenate([entropies(b @ b.T, np.arange(len(b))) for b in blocks]).mean()


@pytest.mark.slow
def test_a_batch_dependent_score_has_the_same_batches_at_any_width(monkeypatch):
    monkeypatch.setattr(seams.SCORED_PIECE_BYTES, 50_000)
    own = task(model=Wide, loss=contrastive, val=(X, Y), train=(X, Y))
    results = gt.run(own, {"width": [2, 500]}, steps=1, batch_size=8, quiet=True)
    assert_scores(results, X, lambda outputs: {"loss": mean_over_batches(outputs, len(X))})


@pytest.mark.slow
def test_past_the_limit_the_verdict_says_so(monkeypatch):
    monkeypatch.setattr(seams.LARGEST_SCORED_ARRAY, 4 * 50**2)
    own = task(loss=contrastive, val=(X, Y))
    results = gt.run(own, steps=1, quiet=True)
    assert_scores(results, X, lambda outputs: {"loss": mean_over_batches(outputs, 32)})
    assert_scores(
        results, X[:40], lambda outputs: {"loss": mean_over_batches(outputs, 40)}, "train"
    )
    (caveat,) = results.view.info["caveats"]
    assert caveat.startswith("val_loss: this is a mean over batches of 32 rows")

    def embedding(size):
        return nn.Dense(size)

    with pytest.raises(gt.InputError, match=r"could not be compared. Set eval_batch_size="):
        dry_run(task(model=embedding, loss=contrastive), size=[3, 100])


@pytest.mark.slow
def test_outputs_that_depend_on_the_batch_or_have_no_rows():
    class Odd(Net):
        centred: bool = False

        @nn.compact
        def __call__(self, x):
            logits = nn.Dense(3, kernel_init=fixed)(x)
            return logits - self.centred * logits.mean(0) if self.centred else logits, jnp.ones(2)

    own = task(model=Odd, loss=lambda out, y: cross_entropy(out[0] * out[1].sum(), y).mean())
    results = gt.run(own, {"centred": [False, True]}, steps=1, quiet=True)
    assert_scores(results, VAL[0], lambda out: {"loss": entropies(2 * out[0], VAL[1]).mean()})


@pytest.mark.slow
def test_keras_functions_get_their_own_argument_order():
    keras = pytest.importorskip("keras")
    metrics = {
        "top": functools.partial(keras.metrics.sparse_top_k_categorical_accuracy, k=2),
        "stateful": keras.metrics.SparseCategoricalAccuracy(),
        "own": lambda y_true, y_pred: y_pred[:, 0] - y_true,
    }
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    results, y = gt.run(task(loss=loss, metrics=metrics), steps=1, quiet=True), VAL[1]

    def truth(logits):
        return {
            "loss": entropies(logits, y).mean(),
            "top": sk.top_k_accuracy_score(y, logits, k=2),
            "stateful": sk.accuracy_score(y, logits.argmax(-1)),
            "own": np.mean(logits[:, 0] - y),
        }

    assert_scores(results, VAL[0], truth)


def test_a_loss_may_return_terms_and_a_host_metric_may_take_settings():
    def loss(logits, labels):
        return cross_entropy(logits, labels).mean(), {"size": jnp.abs(logits).sum(-1)}

    above = gt.on_host(lambda outputs, targets, level: np.mean(outputs > level))
    own = task(loss=loss, metrics={"above": above})
    results = gt.run(own, {"level": [-0.1, 0.1]}, steps=1, quiet=True)
    logits = results.load(results.best).predict(VAL[0])
    assert_scores(results, VAL[0], lambda o: {"size": abs(o).sum(-1).mean()})
    assert list(results.members.val_above) == pytest.approx(
        [np.mean(logits > x) for x in (-0.1, 0.1)]
    )
    assert [*results.view.metrics[1::2]] == ["val_loss", "val_size", "val_above", "val_accuracy"]


def test_a_changed_host_metric_is_noticed():
    def with_level(level):
        return task(metrics={"above": gt.on_host(lambda o, t: np.mean(o > level))})

    for _ in range(2):
        gt.run(with_level(0.1), steps=1, out="run", quiet=True, report=False)
    with pytest.raises(gt.InputError, match="another metric above"):
        gt.run(with_level(0.2), steps=1, out="run")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"loss": lambda o, t, key: o}, "asks for 'key'.*objective="),
        ({"loss": lambda model, batch: 0.0}, "takes the model.*objective="),
        ({"loss": lambda o, t: (o.mean(), o)}, r"\(loss, terms\) with a flat dict"),
        ({"loss": sk.log_loss}, "has no gradient"),
        ({"metrics": {"f1": sk.f1_score}}, "f1_score.* failed.*multiclass"),
        ({"metrics": {"each": lambda o, t: o.mean(0)}}, r"gave shape \(3,\)"),
        ({"metrics": ["rmse"]}, "do not fit targets"),
        ({"metrics": ["auc"], "model": nn.Dense(1), "loss": "mse"}, "use r2 or rmse"),
        ({"metrics": ["f2"]}, "unknown metrics"),
    ],
)
def test_mistakes_are_refused_before_training(parts, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(task(**parts, train=TRAIN))
