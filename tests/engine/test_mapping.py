import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gridtrain as gt


@pytest.mark.core
@pytest.mark.parity
def test_uneven_simulators_compile_once_each_and_come_back_in_grid_order(programs):
    def scalar(key, lr):
        return lr * jax.random.uniform(key)

    def path(key, steps):
        return {"path": jax.random.uniform(key, (steps,)).cumsum(), "key": key}

    grid = gt.Grid(sim=scalar, lr=[2.0, 1.0, 2.0], seed=[5, 0, 3])
    grid += gt.Grid(sim=path, steps=3, seed=range(2))
    grid += gt.Grid(sim=scalar, lr=7.0, seed=1)
    outputs = gt.map(lambda key, sim, **settings: sim(key, **settings), grid)
    assert len(programs) == 2
    assert len(outputs) == 12
    for output, point in zip(outputs, grid, strict=True):
        expected = point.pop("sim")(jax.random.key(point.pop("seed")), **point)
        if isinstance(expected, dict):
            assert output["key"] == expected["key"]
            output, expected = output["path"], expected["path"]
        np.testing.assert_allclose(output, expected, rtol=1e-6)


def test_gridtrains_own_words_are_ordinary_arguments():
    def function(key, steps=5, epochs=1, data=10, step=0.5):
        return jnp.float32(steps + 100 * epochs + data + step)

    grid = gt.Grid(epochs=[1, 2]) + gt.Grid(steps=0, step=[1.0, 2.0])
    assert gt.map(function, grid) == [115.5, 215.5, 111, 112]


def test_a_float_that_sets_a_shape_gets_a_program_of_its_own():
    outputs = gt.map(
        lambda size, fill: jnp.full(int(size), fill), {"size": [1.0, 2.0], "fill": 0.5}
    )
    assert [output.tolist() for output in outputs] == [[0.5], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("grid", "keys", "message"),
    [
        ({"steps": 1, "sigma": 1}, {}, "unknown key 'sigma'"),
        ({}, {}, "needs the argument 'steps'"),
        ({"steps": 1}, {"out": "x"}, "unknown key 'out'"),
        ({"steps": ["a", "b"]}, {}, r"(?s)test_mapping.py.*with steps=a"),
    ],
)
def test_mistakes(grid, keys, message):
    with pytest.raises(gt.InputError, match=message):
        gt.map(lambda key, steps: steps + 1, grid, **keys)


def test_a_key_for_each_member_even_if_it_is_a_repeat():
    grid, root = (
        gt.Grid(shift=[0.0, 1.0, 1.0], seed=[4, 7]) + gt.Grid(shift=None),
        jax.random.key(3),
    )
    outputs = gt.map(lambda key, shift, seed: (key, seed), grid, key=root)
    assert [key for key, _ in outputs] == [jax.random.fold_in(root, place) for place in range(7)]
    assert [seed for _, seed in outputs] == [4, 7, 4, 7, 4, 7, 0]
    with pytest.raises(gt.InputError, match="key=3: this must be one key"):
        gt.map(lambda key: key, {}, key=3)


@pytest.mark.parametrize("axis", ["model", "simulate"])
def test_functions_of_one_name_each_give_their_own_output(axis):
    def adding(amount):
        return lambda: amount

    functions = [lambda: 1, lambda: 2, adding(3), adding(4), adding(3), lambda: 5]
    outputs = gt.map(lambda **settings: settings[axis](), {axis: functions})
    assert outputs == [1, 2, 3, 4, 3, 5]
