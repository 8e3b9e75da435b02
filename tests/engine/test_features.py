"""Training on the stored outputs of frozen layers, against running the model as it was written."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import seams
from by_hand import TRAIN, VAL, assert_close, batches, cross_entropy, final_params, fixed, task

import gridtrain as gt
from gridtrain.engine.cpu_rewrites import features

pytestmark = [pytest.mark.core, pytest.mark.cpu]
WIDTH = 60
_random = np.random.default_rng(5)
BODY = {
    "first": {"kernel": _random.normal(size=(4, WIDTH)).astype("f")},
    "second": {"kernel": _random.normal(size=(WIDTH, WIDTH)).astype("f") / 8},
}
# 40 rows are no multiple of 7, and 14 steps pass over them more than twice.
KEYS = {"batch_size": 7, "steps": 14, "eval_every": 7, "quiet": True, "report": False}
GRID = {"lr": [0.05, 0.1], "seed": [0, 1]}


class Headed(nn.Module):
    between: object = lambda module, x, train: x

    @nn.compact
    def __call__(self, x, train=False):
        hidden = nn.tanh(nn.Dense(WIDTH, use_bias=False, name="first")(x))
        hidden = nn.Dense(WIDTH, use_bias=False, name="second")(self.between(self, hidden, train))
        return nn.Dense(3, kernel_init=fixed, name="head")(jnp.hstack([nn.tanh(hidden), x]))


def tuning(between=None):
    return task(
        model=lambda: Headed(between) if between else Headed(), weights=BODY, freeze=[*BODY]
    )


@pytest.fixture
def stored(monkeypatch):
    """The arrays that each group trains on. Any gain counts, as these jobs are tiny."""
    found, shared = [], seams.find(seams.SHARED_ON_DEVICE)

    def spy(group):
        found.append([leaf.shape for leaf in jax.tree.leaves(shared(group).data)])
        return shared(group)

    monkeypatch.setattr(features, "_LEAST_GAIN_SECONDS", 0)
    monkeypatch.setattr(seams.SHARED_ON_DEVICE, spy)
    return found


def floats_in_a_row(stored):
    """Beside the label."""
    return sorted(int(np.prod(shape[1:])) for shape in stored[-1])[1:]


def assert_as_written(task, grid=GRID, **keys):
    theirs, ours = (gt.run(task, grid, rewrites=each, **KEYS | keys) for each in (False, True))
    assert_close(final_params(ours), final_params(theirs), 1e-4)
    assert_close(
        *(each.history.select_dtypes("number").to_numpy() for each in (ours, theirs)), 1e-4
    )


def test_a_head_learns_what_it_does_in_a_plain_loop(stored):
    @jax.jit
    def step(head, x, y):
        def loss(head):
            return cross_entropy(Headed().apply({"params": BODY | {"head": head}}, x), y).mean()

        return optax.apply_updates(head, optax.tree.scale(-0.1, jax.grad(loss)(head)))

    head = {"kernel": fixed(None, (WIDTH + 4, 3)), "bias": np.zeros(3, "f")}
    for _, batch in zip(range(14), batches(TRAIN, 1, 7), strict=False):
        head = step(head, *batch)
    results = gt.run(tuning(), GRID, **KEYS)
    assert floats_in_a_row(stored) == [WIDTH + 4]
    assert_close(final_params(results)[3], BODY | {"head": head})
    outputs = Headed().apply({"params": BODY | {"head": head}}, VAL[0])
    assert_close(results.members.val_loss[3], cross_entropy(outputs, VAL[1]).mean())


@pytest.mark.parametrize(
    "between",
    [
        lambda module, x, train: nn.Dropout(0.3, deterministic=not train, parent=module)(x),
        lambda module, x, train: nn.BatchNorm(not train, parent=module)(x),
        lambda module, x, train: x / len(x),
    ],
    ids=["dropout", "batch norm", "by count"],
)
def test_the_layers_past_a_draw_or_a_use_of_the_batch_run_as_written(between, stored):
    assert_as_written(tuning(between), {"lr": [0.05, 0.1]})
    assert {*floats_in_a_row(stored)} == {4, WIDTH}  # the inputs, and the first layer's outputs


@pytest.mark.parametrize(
    "between",
    [
        lambda module, x, train: x - x.mean(0),
        lambda module, x, train: x + jnp.roll(x, 1, 0),
        lambda module, x, train: x * jnp.arange(len(x))[:, None] / 9,
        lambda module, x, train: nn.avg_pool(x[None], (2,), padding="SAME")[0],
        lambda module, x, train: jnp.pad(x, [(1, 0), (0, 0)])[:-1],
    ],
    ids=["centred", "rolled", "by place", "pooled", "shifted"],
)
def test_nothing_is_stored_past_a_layer_that_sees_other_rows(between, stored):
    gt.run(tuning(between), {"lr": [0.05, 0.1]}, keep="none", **KEYS)
    assert {*floats_in_a_row(stored)} == {4, WIDTH}


@pytest.mark.parametrize(
    ("convolve", "is_by_row"),
    [
        (lambda x: jax.lax.conv(x[:, None], jnp.ones((2, 1, 3)), (1,), "SAME"), True),
        (lambda x: jax.lax.conv(x.T[:, None], jnp.ones((2, 1, 3)), (1,), "SAME"), False),
        (lambda x: jax.lax.conv(x[:, None], x[:1, None], (1,), "SAME"), False),
    ],
)
def test_a_convolution_keeps_rows_apart_only_as_its_examples(convolve, is_by_row):
    found = seams.dependence(convolve, np.ones((2, 4), "f"))
    assert (found.kind == "rows" and found.is_separable) == is_by_row


@pytest.mark.parametrize(
    "keys", [{"batch_order": "sampled"}, {"batch_size": "full"}, {"layout": "pmap", "devices": 2}]
)
def test_other_orders_and_layouts(keys, stored):
    assert_as_written(tuning(), **keys)
    assert floats_in_a_row(stored) == [WIDTH + 4]


def test_evaluations_inside_the_device_loop(stored, monkeypatch):
    monkeypatch.setattr(seams.FEWEST_EVALUATIONS_ON_DEVICE, 1)
    means = seams.spy(monkeypatch, seams.EVALUATION_MEANS)
    assert_as_written(tuning(), steps=260, eval_every=3)
    assert floats_in_a_row(stored) == [WIDTH + 4]
    assert [sums.shape[1] for _, sums, *_ in means].count(85) >= 2


def test_convolutions_and_sequences_of_tokens(stored):
    class Patches(nn.Module):
        @nn.compact
        def __call__(self, x):
            image = (x[:, :, None] * x[:, None])[..., None]
            image = nn.max_pool(nn.Conv(300, (3, 3), use_bias=False)(image), (2, 2), (2, 2))
            tokens = image.reshape(len(x), 4, 300)[..., :5].reshape(-1, 5).T
            return (self.param("head", fixed, (3, 5)) @ tokens).T.reshape(len(x), 4, 3).mean(1)

    weights = {"Conv_0": {"kernel": _random.normal(size=(3, 3, 1, 300)).astype("f") / 9}}
    assert_as_written(task(model=Patches, weights=weights, freeze="Conv_0"))
    assert floats_in_a_row(stored) == [20]


@pytest.mark.parametrize("keys", [{"steps": 2}, {"accumulate": 2}])
def test_the_rows_stay_where_features_would_not_repay(keys, stored):
    gt.run(tuning(), GRID, keep="none", **KEYS | keys)
    assert floats_in_a_row(stored) == [4]


def test_features_take_at_most_an_eighth_of_the_memory(stored):
    many = tuple(np.concatenate([each] * 200) for each in TRAIN)
    large = task(model=Headed, weights=BODY, freeze=[*BODY], train=many)
    for memory, floats in (("12MB", [4]), ("24MB", [WIDTH + 4])):
        gt.run(large, lr=0.1, max_memory=memory, **KEYS | {"batch_size": 1000})
        assert floats_in_a_row(stored) == floats


def test_a_model_that_takes_one_batch_size_runs_without_a_note(stored, capsys):
    def only_small(module, x, train):
        assert not train or len(x) < 10
        return x

    assert_as_written(tuning(only_small))
    assert floats_in_a_row(stored) == [4] and "note" not in capsys.readouterr().err
