import flax.linen as nn
import jax
import numpy as np
import pytest
from by_hand import QUICK, X, assert_close, dry_run, final_params, quick_jit, run

import gridtrain as gt
from gridtrain.presets.models import MLP, Dropout


def test_mlp_computes_what_its_arguments_say():
    model = MLP(3, hidden=(200,), activation="square", bias=False, init_std=0.05)
    variables = quick_jit(model.init)(jax.random.key(0), X)
    first, second = jax.device_get(jax.tree.leaves(variables))
    assert first.std() == pytest.approx(0.05, rel=0.1)
    assert_close(quick_jit(model.apply)(variables, X), (X @ first) ** 2 @ second)


def test_dropout_at_a_traced_rate_has_the_masks_of_flax():
    rngs = {"dropout": jax.random.key(1)}
    ours = quick_jit(lambda rate: Dropout(rate).apply({}, X, True, rngs=rngs))(0.25)
    assert_close(ours, quick_jit(lambda: nn.Dropout(0.25).apply({}, X, False, rngs=rngs))())


@pytest.mark.parametrize(
    ("axes", "count"),
    [
        ({"model.hidden": 8, "model.norm": "layer"}, 65 * 8 + 16 + 9 * 10),
        pytest.param({"model": "cnn"}, 10 * 8 + 73 * 16 + 65 * 10, marks=pytest.mark.slow),
    ],
)
def test_sizes_follow_the_data(axes, count):
    (params,) = final_params(run(gt.Task(), **axes))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == count


@pytest.mark.parametrize(("keys", "count"), [({}, 65 * 32 + 33 * 10), ({"hidden": ()}, 65 * 10)])
def test_the_mlp_has_one_hidden_layer_by_default_and_may_have_none(keys, count):
    shapes = jax.eval_shape(MLP(10, **keys).init, jax.random.key(0), np.zeros((1, 8, 8)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


def test_floats_share_one_program():
    results = run(gt.Task(), **{"model.dropout": [0, 0.5], "model.init_std": [0.1, 0.2]})
    assert results.view.info["groups"] == 1


@pytest.mark.slow
def test_the_transformer_learns_from_tokens():
    tokens = np.random.default_rng(0).integers(6, size=(120, 3))
    task = gt.Task(model="transformer", data=lambda: (tokens, tokens[:, 1] % 2))
    members = gt.run(task, model={"width": 8}, lr=0.02, steps=150, **QUICK).members
    assert members.val_accuracy[0] > 0.9


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"model": "cnn", "data": "modular", "data.p": 5}, "model=cnn needs images"),
        ({"model": "transformer", "model.width": 9}, "multiple of model.heads"),
        ({"model.activation": "rellu"}, "Did you mean 'relu'"),
        ({"model.dropout": 1}, "not including, 1"),
        ({"model.hidden": [(8, 0)]}, "whole number from 1"),
    ],
)
def test_mistakes(axes, message):
    with pytest.raises(gt.InputError, match=message):
        dry_run(gt.Task(), **axes)
