"""A batched factorisation can hang on CPU, so none may reach the compiler."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import TRAIN, assert_close

import gridtrain as gt
from gridtrain.engine import matrices

pytestmark = pytest.mark.cpu
ORTHOGONAL = nn.initializers.orthogonal()
BASE = np.float32([[2, 1, 0], [1, 3, 1], [0, 1, 4]])


def lapack_ranks(programs):
    shapes = re.findall(r"custom_call @lapack.* : \(tensor<([^>]*)>", "\n".join(programs))
    return {shape.count("x") for shape in shapes}


def algebra(shift):
    matrix = BASE + shift * jnp.eye(3)

    def solve(x, _):
        return jax.lax.cond(x[0] > 0, lambda: jnp.linalg.solve(matrix, x), lambda: -x), None

    pair = jnp.linalg.cholesky(jnp.stack([matrix, 2 * matrix]))
    return jax.lax.scan(solve, jnp.ones(3), length=3)[0], pair, jnp.linalg.eigvalsh(matrix @ matrix)


@pytest.mark.core
@pytest.mark.parametrize("layout", ["vmap", "loop"])
def test_factorisations_at_any_depth_are_taken_singly_and_the_rest_at_once(programs, layout):
    shifts = [0.0, 0.5, 1.0, 1.5, 2.0]
    outputs = gt.map(algebra, {"shift": shifts}, layout=layout, devices=1)
    assert lapack_ranks(programs) == {2}
    assert layout == "loop" or re.search(r"dot_general.*tensor<5x3x3xf32>", programs[0])
    assert_close(outputs, [*map(jax.jit(algebra), shifts)])


def test_members_go_in_turn_if_the_edit_fails(programs, monkeypatch):
    monkeypatch.delattr(matrices, "core")
    grid = {"shift": [0.0, 1.0]}
    outputs = gt.map(lambda shift: jnp.linalg.inv(BASE + shift), grid, layout="vmap", devices=1)
    assert lapack_ranks(programs) == {2}
    assert_close(outputs, [*np.linalg.inv([BASE, BASE + 1])])


@pytest.mark.slow
@pytest.mark.parametrize("place", [{"layout": "pmap", "devices": 2}, {"mesh": {"data": 2}}])
def test_an_orthogonal_init_in_a_task(programs, place):
    task = gt.Task(model=nn.Dense(3, kernel_init=ORTHOGONAL), train=TRAIN)
    grid = {"lr": 0.0, "seed": range(4)}
    results = gt.run(task, grid, steps=1, quiet=True, **{"devices": 2} | place)
    assert lapack_ranks(programs) == {2}
    expected = task.model.init(jax.random.key(3), TRAIN[0])["params"]
    assert_close(results.load(results.members.member[3]).params, expected)
