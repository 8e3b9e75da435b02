"""Evaluations inside the device loop give what one call for each does."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import seams
from by_hand import QUICK, task
from descent import descend, evaluate, init

import gridtrain as gt

pytestmark = [pytest.mark.core, pytest.mark.parity]


@pytest.fixture
def calls(monkeypatch):
    """The evaluations that each return to the host brought."""
    made, real = [], seams.find(seams.EVALUATION_MEANS)

    def counted(chunk, sums, *rest):
        made.append(sums.shape[1])
        return real(chunk, sums, *rest)

    monkeypatch.setattr(seams.EVALUATION_MEANS, counted)
    return made


def test_thousands_of_evaluations_take_a_few_calls_and_continue(calls):
    keys = {"lr": [1e-4, 2e-4, 3e-4], "eval_every": 1, "out": "run"}
    first = descend(steps=1030, **keys)
    assert calls == [256] * 4 + [1] * 6
    longer = descend(steps=1536, **keys)
    assert calls[10:] == [1] * 250 + [256]
    for results, steps in [(first, 1030), (longer, 1536)]:
        for member in results.view.members:
            assert member.eval_steps.tolist() == [*range(1, steps + 1)]
            factors = np.full(steps, 1 - np.float32(member.settings["lr"]))
            np.testing.assert_allclose(member.history[:, 0], factors.cumprod(), 1e-5)


def test_a_member_diverges_between_two_returns_to_the_host(calls):
    def step(state, lr, step):
        return {"w": jnp.where((step == 300) & (lr > 0.015), jnp.inf, state["w"] * (1 - lr))}

    results = descend(program=gt.Program(init, step, evaluate), steps=2048, eval_every=2)
    sound, broken = results.view.members
    assert set(calls) == {128}
    assert (sound.status, len(sound.eval_steps)) == ("done", 1024)
    assert (broken.status, broken.steps, broken.eval_steps[-1]) == ("diverged", 302, 300)


def test_patience_sees_every_evaluation(calls):
    results = descend([0.0], steps=2000, eval_every=1, patience=3)
    assert (results.view.members[0].steps, calls) == (4, [1] * 4)


@pytest.mark.parametrize("layout", ["auto", pytest.param("pmap", marks=pytest.mark.cpu)])
def test_a_task_with_several_seeds_and_step_metrics_scores_the_same(layout, calls, monkeypatch):
    def history():
        grid = gt.Grid(lr=[0.01, 0.03], seed=range(3))
        keys = {"steps": 260, "eval_every": 3, "batch_size": 8, "layout": layout}
        return gt.run(task(), grid, **keys, **QUICK).history.select_dtypes("number")

    one_by_one = history()
    monkeypatch.setattr(seams.FEWEST_EVALUATIONS_ON_DEVICE, 1)
    np.testing.assert_allclose(history(), one_by_one, rtol=1e-5)
    assert [size for size, _ in itertools.groupby(calls)] == [1, 85, 1]
