"""`sampler=` under `compare`, `replicates`, `aggregate` and `rank_at=mean`."""

import os
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import gridtrain as gt

optuna = pytest.importorskip("optuna")

LINE = gt.Grid(x=gt.interval(0, 1))
CENTRES = LINE * gt.Grid(centre=[0.2, 0.8])


def step(state, step, x, seed, centre=0.5, outlier=-1.0, drift=0.0):
    """A higher centre is worse wherever x is. The outlier seed prefers x = 1, by far."""
    loss = (x - centre - drift * step) ** 2 + 10 * centre + 100 * (seed == outlier) * (1 - x)
    return {"loss": loss}


PARABOLA = gt.Program(lambda key: {"loss": jnp.zeros(())}, step, lambda state: state)


def search(grid, **keys):
    usual = {"sampler": "tpe", "samples": 32, "round": 8, "steps": 10, "out": "run"}
    return gt.run(PARABOLA, grid, **usual | {"report": False, "keep": "none"} | keys)


def proposed(results, centre):
    return results.members.query("centre == @centre").x.tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: "tpe",
        pytest.param(lambda: "cmaes", marks=pytest.mark.slow),
        pytest.param(lambda: optuna.samplers.TPESampler(seed=1), marks=pytest.mark.slow),
    ],
)
def test_each_value_is_searched_as_it_would_be_alone(make, capsys):
    results = search(CENTRES, sampler=make(), samples=65, compare="centre")
    assert "1 of samples=65 go unused" in capsys.readouterr().err
    assert results.members.centre.value_counts().tolist() == [32, 32]
    alone = search(LINE * gt.Grid(centre=0.8), sampler=make(), out="alone")
    assert proposed(results, 0.8) == alone.members.x.tolist()
    for centre in (0.2, 0.8):
        study = results.to_optuna(centre=centre)
        assert [trial.params for trial in study.trials] == [
            {"x": x} for x in proposed(results, centre)
        ]
        assert study.best_params["x"] == pytest.approx(centre, abs=0.03)
    assert len(results.to_optuna().trials) == 64
    with pytest.raises(gt.InputError, match=r"no config has centre=0\.5"):
        results.to_optuna(centre=0.5)
    with pytest.raises(gt.InputError, match="Did you mean 'centre'"):
        results.to_optuna(center=0.2)


@pytest.mark.slow
def test_more_samples_and_another_value_keep_what_was_searched():
    def run(centres, samples, **keys):
        grid = LINE * gt.Grid(centre=centres)
        return search(grid, samples=samples, compare="centre", round=4, **keys)

    whole = run([0.2, 0.5, 0.8], 48, out="whole")
    run([0.2, 0.8], 16)
    assert run([0.2, 0.8], 24).view.info["member_steps"] == 8 * 10
    wider = run([0.8, 0.5, 0.2], 48)
    assert wider.view.info["member_steps"] == (4 + 16 + 4) * 10
    for centre in (0.2, 0.5, 0.8):
        assert proposed(wider, centre) == proposed(whole, centre)


@pytest.mark.slow
def test_the_values_of_zips_and_joins_share_the_samples_and_are_halved_apart(capsys):
    zipped = LINE * gt.Grid.zip(centre=[0.1, 0.1, 0.4, 0.6], drift=[0.0, 0.01, 0.0, 0.0])
    few = gt.Grid(centre=0.9, x=[0.1, 0.5, 0.9], drift=0.0)
    grid = (zipped + few).exclude(centre=0.6)
    members = search(grid, samples=48, compare="centre", search="halving", steps=20).members
    assert members.centre.value_counts().to_dict() == {0.1: 16, 0.4: 16, 0.9: 3}
    assert "centre=0.9 has only 3 configs" in capsys.readouterr().err
    assert set(members.query("centre == 0.1").drift) == {0, 0.01}
    finishers = members.query("steps == 20").centre.value_counts()
    assert finishers.to_dict() == {0.1: 2, 0.4: 2, 0.9: 1}  # one from each round


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axes", "keys", "best"),
    [
        ({"seed": range(4), "outlier": 3.0}, {"aggregate": "iqm"}, 0.5),  # by the mean, 1
        ({"centre": [0.1, 0.5]}, {"replicates": "centre"}, 0.3),
        ({"centre": 0.0, "drift": 0.1}, {"rank_at": "mean", "eval_every": 1}, 0.45),  # last: 0.9
    ],
)
def test_proposals_close_in_on_the_score_that_is_ranked(axes, keys, best):
    results = search(LINE * gt.Grid(axes), samples=48, **keys)
    study = results.to_optuna()
    assert len(study.trials) == len(results.summary) == 48
    assert study.best_params == results.best_config == pytest.approx({"x": best}, abs=0.03)
    late = [trial.params["x"] for trial in study.trials[24:]]
    assert np.median(np.abs(np.array(late) - best)) < 0.12


@pytest.mark.slow
def test_a_stored_config_informs_the_search_only_with_all_its_replicates(capsys):
    stored = gt.Grid(x=[0.3, 0.6], centre=[0.2, 0.8]) + gt.Grid(x=0.1, centre=0.2)
    gt.run(PARABOLA, stored, steps=10, out="run", report=False)
    search(CENTRES, samples=16, replicates="centre")
    assert "the sampler also knows 2 stored configs" in capsys.readouterr().err


class Locked(optuna.samplers.RandomSampler):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("grid", "keys", "message"),
    [
        (CENTRES, {"samples": 1}, "samples=1: these are shared by the 2 values of centre"),
        (CENTRES, {"compare": "x"}, "x is drawn from an interval"),
        (CENTRES, {"compare": "center"}, "does not sweep 'center'"),
        (CENTRES, {"sampler": Locked()}, "this one cannot be copied"),
        (LINE * gt.Grid(centre=range(300)), {"samples": 600}, "the limit is 256 values"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(grid, keys, message):
    with pytest.raises(gt.InputError, match=message):
        search(grid, **{"compare": "centre"} | keys)
    assert not os.listdir()
