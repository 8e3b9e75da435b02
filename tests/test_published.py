"""The examples of docs/published.md, run small, against a plain loop and a closed form."""

import itertools
import runpy
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from by_hand import assert_close, batches, cross_entropy

pytestmark = [pytest.mark.slow, pytest.mark.parity, pytest.mark.optimized]


def run(monkeypatch, command):
    name, *flags = command.split()
    monkeypatch.setattr("sys.argv", [name, *flags])
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def test_double_descent_trains_as_a_plain_loop_does(monkeypatch):
    pytest.importorskip("mnist1d")
    names = run(monkeypatch, "double_descent.py --widths 2 16 --seeds 1 --epochs 5")
    results, data, noisy = names["results"], names["data"], names["noisy"]
    assert (len(noisy), len(data["y_test"])) == (4000, 12_000)
    assert np.mean(noisy != data["y"]) == pytest.approx(0.15 * 0.9, abs=0.015)

    model = names["MLP"](16)
    params = jax.jit(model.init)(jax.random.key(0), data["x"][:1])
    first = params["params"]["Dense_0"]["kernel"]
    assert 0.95 < np.abs(first).max() * 40**0.5 <= 1

    @jax.jit
    def step(params, velocity, x, y):
        grads = jax.grad(lambda p: cross_entropy(model.apply(p, x), y).mean())(params)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
        return jax.tree.map(lambda p, v: p - 0.01 * v, params, velocity), velocity

    velocity = optax.tree.zeros_like(params)
    for batch in itertools.islice(batches((data["x"], noisy), 0, 100), 5 * 40):
        params, velocity = step(params, velocity, *batch)
    member = results.members.iloc[1]
    assert_close(results.load(member.member).params, params["params"], 1e-3)
    error = np.mean(model.apply(params, data["x_test"]).argmax(-1) != data["y_test"])
    assert member.val_error == pytest.approx(float(error), abs=1e-3)


def test_mup_takes_the_step_of_the_closed_form_and_nears_its_limit(monkeypatch):
    names = run(monkeypatch, "mup.py --widths 16 256 --seeds 4")
    members, x, y = names["members"], names["x"], names["y"]

    params = jax.jit(names["DeepLinear"](16).init)(jax.random.key(0), x)["params"]
    order = ["input", "hidden_0", "hidden_1", "hidden_2", "readout"]
    u, a, b, c, v = (np.asarray(params[name]["kernel"], float) for name in order)
    # The network is x times a slope, whose gradient in a layer is an outer product.
    pull = np.mean((x * (u @ a @ b @ c @ v) - y) * x)
    sides = [(u, b @ c @ v), (u @ a, c @ v), (u @ a @ b, v)]
    grads = [pull * np.outer(before, after) for before, after in sides]
    for row in members.query("width == 16 and seed == 0").itertuples():
        stepped = [w - row.lr * g for w, g in zip((a, b, c), grads, strict=True)]
        slope = np.linalg.multi_dot([u, *stepped, v])
        assert row.train_loss == pytest.approx(np.mean((x * slope - y) ** 2) / 2, rel=1e-6)

    best = names["results"].comparison.set_index("width").lr
    assert best[256] == pytest.approx(1 / (3 * np.mean(x**2)), rel=0.2)
