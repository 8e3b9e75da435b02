from pathlib import Path

import jax
import numpy as np
import pytest
from descent import assert_exact, descend
from processes import edit_records, saves, trained, with_weights

import gridtrain as gt


def with_state(results):
    kept = [member for member in results.view.members if member.id in with_weights("run")]
    return [(member.settings["lr"], member.settings["seed"]) for member in kept]


def test_keep_best_follows_the_best_config_through_an_extension():
    results = descend([0.01, 0.03, 0.02], seed=[0, 1], keep="best")
    assert with_state(results) == [(0.03, 0), (0.03, 1)]
    np.testing.assert_allclose(results.load(results.best).params["w"], 0.97**10, 1e-6)
    with pytest.raises(gt.InputError, match="keep=best"):
        results.load(results.members.member[0])

    results = descend([0.01, 0.03, 0.04], seed=[0, 1], keep="best")
    assert trained("run") == 20
    assert_exact(results)
    assert with_state(results) == [(0.04, 0), (0.04, 1)]
    assert len(list(Path("run").glob("store/saves/*/state"))) == 1


def test_keep_none_stores_results_alone_and_more_steps_start_again(capsys):
    assert_exact(descend(keep="none"))
    assert not list(Path("run").glob("store/saves/*/state"))
    descend(keep="none")
    assert trained("run") == 0
    assert_exact(descend(keep="none", steps=20))
    assert trained("run") == 40
    assert "2 members kept no state" in capsys.readouterr().err


def test_another_ranking_trains_its_winner_again_and_keeps_the_former_one(capsys):
    rates = [0.01, 0.02, 0.03]
    first = descend(rates, keep="best")
    for steps in (10, 0):
        results = descend(rates, keep="best", rank_direction="max")
        assert trained("run") == steps
        assert with_state(results) == [(0.01, 0), (0.03, 0)]
    np.testing.assert_allclose(results.load(results.best).params["w"], 0.99**10, 1e-6)
    np.testing.assert_allclose(first.load(first.best).params["w"], 0.97**10, 1e-6)
    assert "will delete" not in capsys.readouterr().err

    assert with_state(descend(rates, keep="none")) == []
    assert "keep=none will delete the stored weights of 2 members." in capsys.readouterr().err


def test_the_best_weights_stay_while_a_better_config_has_none(monkeypatch):
    def fails(*arguments):
        raise OSError("no device")

    descend([0.03], keep="none")
    descend([0.01, 0.02])
    monkeypatch.setattr(jax.stages.Lowered, "compile", fails)
    assert with_state(descend([0.01, 0.02, 0.03], keep="best")) == [(0.02, 0)]


def test_the_former_best_is_spared_whatever_the_previous_keep(capsys):
    descend(keep="best")
    descend()
    assert with_state(descend(keep="best", rank_direction="max")) == [(0.01, 0), (0.02, 0)]
    assert "1 member that an earlier ranking or search put first" in capsys.readouterr().err


def test_weights_that_lose_to_a_config_without_any_are_announced(capsys):
    descend([0.02], keep="none")
    descend([0.01])
    assert with_state(descend(keep="best")) == [(0.02, 0)]
    assert "keep=best will delete the stored weights of 1 member," in capsys.readouterr().err


def test_the_note_counts_confirmations_and_members_that_halving_stopped(capsys):
    keys = {"lr": [0.01, 0.02, 0.03], "search": "halving", "confirm": 2}
    assert list(descend(**keys).members.status) == ["stopped", "stopped", "done"]
    descend(**keys, keep="none")
    said = capsys.readouterr().err
    assert "keep=none will delete the stored weights of 3 members." in said
    assert "keep=none will delete the stored weights of 2 members that confirmed" in said
    assert not list(Path("run").glob("store/saves/*/state"))


def test_leaders_with_stale_scores_are_trained_again_until_one_has_weights():
    def flatter_the_losers(header, history):
        owners = np.repeat(header["id"], header["evaluations"])
        history[owners != winner] /= 10

    rates = [0.01, 0.02, 0.03]
    winner = descend(rates, keep="best").best
    for save in saves("run"):
        edit_records(save, flatter_the_losers)
    results = descend(rates, keep="best")
    assert_exact(results)
    assert (trained("run"), with_state(results)) == (20, [(0.03, 0)])
