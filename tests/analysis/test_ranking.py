import math

import numpy as np
import pytest
from simulated import METRICS, member, view

from gridtrain.errors import InputError
from gridtrain.search.direction import sign_by_name
from gridtrain.search.ranked_configs import rank_configs
from gridtrain.search.ranking import Ranking

NAN = math.nan
RACE = {"rank_by": "steps_to_target", "target.metric": "val_accuracy", "target.value": 0.95}


def ranking(keys, metrics=METRICS):
    return Ranking.of_view(view([], metrics, keys))


def order(members, options=None, metrics=("val_loss",)):
    return [config.settings["name"] for config in rank_configs(view(members, metrics, options))]


def score(rule, one, metric, until=None):
    return rule.scores(view([one], [metric]).grid, until and np.array([until])).item()


def seeds(name, *histories, **state):
    return [member({"name": name, "seed": i}, h, **state) for i, h in enumerate(histories)]


@pytest.mark.parametrize(
    ("sign", "names"),
    [
        (1, "val_loss val_RMSE reward_error val_cross_entropy top1_error brier_score"),
        (-1, "val_accuracy return eval/episode_reward val_f1_score r2 acc_top5"),
        (None, "val_gloss entropy accumulated neg_log_likelihood"),
        (None, "val_score anomaly_score d2_log_loss_score loss_scale std_reward time_to_success"),
    ],
)
def test_the_direction_follows_the_name(sign, names):
    assert {name: sign_by_name(name) for name in names.split()} == dict.fromkeys(
        names.split(), sign
    )


@pytest.mark.parametrize(
    ("keys", "metrics", "expected"),
    [
        ({}, METRICS, ("val_loss", "val_loss", 1, False)),
        ({}, ["train_accuracy", "train_loss"], ("train_loss", "train_loss", 1, False)),
        ({}, ["test_loss", "return"], ("return", "return", -1, False)),
        ({"rank_at": "best"}, METRICS, ("best_val_loss", "val_loss", 1, True)),
        ({"rank_by": "best_return"}, ["return"], ("best_return", "return", -1, True)),
        ({"rank_by": "best_return"}, ["return", "best_return"], (*["best_return"] * 2, -1, False)),
        ({"rank_direction": "max"}, ["height"], ("height", "height", -1, False)),
        (RACE | {"rank_direction": "min"}, METRICS, ("steps_to_target", "val_accuracy", -1, False)),
    ],
)
def test_the_ranking_column(keys, metrics, expected):
    found = ranking(keys, metrics)
    assert (found.column, found.metric, found.sign, found.at_best) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rank_by": "val_acuracy"}, "Did you mean 'val_accuracy'"),
        ({"rank_by": "test_loss"}, "never used to choose"),
        ({"rank_by": "best_test_loss"}, "never used to choose"),
        ({"rank_by": "height"}, "rank_direction=min"),
        ({"rank_by": "steps_to_target"}, "needs a target"),
        ({"target.metric": "val_los", "target.value": 1}, "Did you mean 'val_loss'"),
        ({"target.metric": "test_loss", "target.value": 1}, "never used to choose"),
        ({"target.metric": "height", "target.value": 1}, "above or below"),
    ],
)
def test_bad_ranking_keys_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        ranking(keys, (*METRICS, "test_loss", "height"))


def test_configs_rank_by_their_mean_and_not_their_luckiest_seed():
    first, second = rank_configs(view([*seeds("lucky", 0, 4, 5), *seeds("steady", 1, 2, 3)]))
    assert (first.settings["name"], first.mean, first.std) == ("steady", 2, 1)
    assert (second.mean, second.std) == (3, pytest.approx(math.sqrt(7)))


@pytest.mark.parametrize("direction", ["min", "max"])
@pytest.mark.parametrize("bad", [NAN, math.inf, -math.inf])
def test_a_value_that_is_not_finite_never_wins(bad, direction):
    members = [*seeds("bad", [1, bad]), *seeds("fine", [5, 5])]
    assert order(members, {"rank_direction": direction}) == ["fine", "bad"]


def test_a_metric_that_comes_and_goes_is_ranked_on_its_last_value():
    members = [*seeds("gone", [1, NAN]), *seeds("steady", [5, 5]), *seeds("gaps", [NAN, 3, 4, NAN])]
    configs = rank_configs(view(members, ["error"]))
    assert [(c.settings["name"], c.mean) for c in configs[:2]] == [("gaps", 4), ("steady", 5)]
    assert order(members, metrics=["val_error"])[0] == "steady"  # 4 is not the last weights' score
    assert score(ranking({}), members[2], "val_loss", until=10) == math.inf


def test_a_target_has_the_precision_of_the_history():
    def reaches(value, goal):
        rule = ranking({"target.metric": "val_accuracy", "target.value": goal})
        return rule.reached(np.array([value], np.float64)).item()

    assert reaches(np.float32(19 / 20), 0.95)
    assert not reaches(0.95 - 1e-12, 0.95)
    assert not reaches(1, 1 + 1e-12)


def test_finishers_come_first_then_those_that_went_furthest():
    members = [
        *seeds("all diverged", [0], status="diverged"),
        *seeds("not started", [], status="pending"),
        *seeds("first rung", [0.1], stopped_by="halving"),
        *seeds("second rung", [1, 0.2], stopped_by="halving"),
        *seeds("running", [1, 1, 0.3], status="pending"),
        *seeds("one diverged", [0], status="diverged"),
        member({"name": "one diverged", "seed": 1}, [0.4] * 4),
        *seeds("done", [9] * 4),
        *seeds("patience", [8], stopped_by="patience"),
        *seeds("target", [7], stopped_by="target"),
    ]
    assert order(members) == [
        *("target", "patience", "done", "one diverged"),
        *("running", "second rung", "first rung", "not started", "all diverged"),
    ]


def test_ranking_at_the_best_step():
    members = [*seeds("overfits", [3, 1, 4]), *seeds("steady", [3, 2, 2])]
    assert order(members) == ["steady", "overfits"]
    assert order(members, {"rank_at": "best"}) == ["overfits", "steady"]


def test_never_reaching_the_target_comes_last_among_finishers():
    members = [
        *seeds("halved", [0.99], stopped_by="halving"),
        *seeds("far", [0.1, 0.2]),
        *seeds("near", [0.1, 0.9]),
        *seeds("sometimes", [0.99, 0.99], [0.1, 0.1]),
        *seeds("slow", [0.1, 0.99]),
        *seeds("fast", [19 / 20, 0.1]),
    ]
    expected = ["fast", "slow", "sometimes", "near", "far", "halved"]
    assert order(members, RACE, ["val_accuracy"]) == expected


def test_a_score_until_a_step_ignores_what_came_later():
    diverged = member({}, [3, 1, 2], "diverged", steps=35)
    last, best = ranking({}), ranking({"rank_at": "best"})
    steps = (5, 10, 30, 35, None)
    inf = math.inf
    assert [score(last, diverged, "val_loss", step) for step in steps] == [inf, 3, 2, inf, inf]
    assert [score(best, diverged, "val_loss", step) for step in steps] == [inf, 3, 1, inf, inf]


def test_members_short_of_the_target_are_scored_by_how_near_they_are():
    race, curves = ranking(RACE), ([0.96, 0.1], [0.1, 0.96], [0.1, 0.9, 1], [0.1, 0.5], [0.1, NAN])
    scores = [score(race, member({}, curve), "val_accuracy", until=20) for curve in curves]
    assert 10 == scores[0] < 20 == scores[1] < scores[2] < scores[3] < scores[4] == math.inf
    assert score(race, member({}, [0.1, 0.9]), "val_accuracy") == math.inf


@pytest.mark.parametrize("keys", [{}, {"rank_at": "best"}, RACE])
def test_scores_agree_with_the_table(keys):
    rng, metrics = np.random.default_rng(0), ["val_accuracy"]
    members = [
        member({"name": i}, rng.choice([0.1, 0.5, 0.97, NAN], rng.integers(5)), status)
        for i, status in enumerate(["done", "done", "diverged"] * 30)
    ]
    rule, run = ranking(keys, metrics), view(members, metrics, keys)
    column = np.where(
        run.grid.diverged, NAN, rule.column_sign * rule.columns(run.grid)[rule.column]
    )
    np.testing.assert_array_equal(
        rule.scores(run.grid), np.nan_to_num(column, nan=math.inf, posinf=math.inf)
    )


def test_the_arrays_agree_with_the_objects():
    members = [*seeds("lost", [0], status="diverged"), *seeds("b", 3, 4), *seeds("a", 1, NAN)]
    configs = rank_configs(view(members))
    for name in ("config", "status", "mean", "std", "results", "has_result", "complete"):
        np.testing.assert_equal(
            getattr(configs, name).tolist(), [getattr(c, name) for c in configs]
        )
    assert configs.rank_of_member.tolist() == [2, 0, 0, 1, 1]
    assert configs[-1] is configs[2] is configs[1:][1]


def test_a_built_in_metric_that_the_run_lacks_is_offered():
    with pytest.raises(InputError, match=r"metrics\.f1=f1 .* metrics=\{'f1': 'f1'\}"):
        ranking({"rank_by": "val_f1"})
