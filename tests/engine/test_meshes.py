"""Members × data × model meshes, under SGD because Adam hides a wrong gradient scale."""

import functools

import flax.linen as nn
import numpy as np
import pytest
import seams
from by_hand import assert_close, fixed, task
from jax.sharding import PartitionSpec as P

import gridtrain as gt

pytestmark = pytest.mark.cpu
GRID = gt.Grid(lr=[0.03, 0.1, 0.2], **{"optimizer.momentum": 0.5})


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(8, kernel_init=fixed)(x))
        return nn.Dense(3, kernel_init=fixed)(nn.tanh(x))


@functools.cache
def run(precision, batch_size, devices=1, data=1, model=1):
    keys = {"steps": 12, "batch_size": batch_size, "precision": precision, "quiet": True}
    mesh = {"data": data, "model": model}
    return gt.run(task(model=Normalised), GRID, devices=devices, mesh=mesh, **keys)


@pytest.mark.parametrize(
    ("precision", "batch_size", "data", "model"),
    [
        pytest.param("float32", 10, 2, 2, marks=pytest.mark.core),
        ("float32", 10, 4, 1),  # the batch does not divide
        ("float32", 10, 1, 4),
        pytest.param("float16", 8, 2, 2, marks=pytest.mark.core),
    ],
)
def test_a_mesh_matches_one_device(precision, batch_size, data, model):
    one, many = run(precision, batch_size), run(precision, batch_size, 8, data, model)
    tolerance = 1e-5 if precision == "float32" else 3e-3
    assert len(many.view.info["devices"]) == 8
    assert set(many.members.status) == {"done"}
    losses = one.history.groupby("member").train_loss
    assert (losses.last() < 0.9 * losses.first()).all()  # steps were taken, and not skipped
    np.testing.assert_allclose(many.history.val_loss, one.history.val_loss, atol=tolerance)
    for member in one.members.member:
        found, expected = many.load(member), one.load(member)
        assert_close((found.params, found.state), (expected.params, expected.state), tolerance)


class Annotated(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(16, kernel_init=nn.with_partitioning(fixed, ("model", None)))(x)
        return nn.Dense(3, kernel_init=fixed)(nn.Dense(32, kernel_init=fixed)(x))


def test_annotations_are_followed_and_the_longest_axis_is_the_default():
    keys = {"devices": 8, "mesh.model": 2}
    specs = seams.state_partitions(task(model=Annotated, optimizer="adam"), **keys)
    for ending, count, expected in [
        ("Dense_0/kernel", 3, P("members", "model", None)),  # the parameter and two moments
        ("Dense_2/kernel", 3, P("members", None, "model")),
        ("Dense_0/bias", 3, P("members", None)),
    ]:
        assert [spec for name, spec in specs.items() if name.endswith(ending)] == [expected] * count


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"devices": 8, "mesh": {"data": 3}}, "Use devices=6 or devices=9"),
        ({"devices": 7, "mesh": {"model": 7}}, "Use mesh.model=4 or mesh.model=8"),
        ({"devices": 9}, "needs 9 devices, and JAX has 8"),
        ({"layout": "pmap", "mesh": {"data": 2}}, "pmap only spreads members"),
    ],
)
def test_refusals_name_what_works(keys, message, tmp_path):
    with pytest.raises(gt.InputError, match=message):
        gt.run(task(model=Normalised), GRID, out="run", **keys)
    assert not list(tmp_path.iterdir())
