"""Splits by group, by time and by the user's splitter, against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as sk
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine

import gridtrain as gt
from gridtrain.presets.data import file

random = np.random.default_rng(0)
ROWS = 120
TABLE = pd.DataFrame(
    {
        "mark": np.arange(ROWS) + 0.5,
        "ward": random.integers(0, 30, ROWS) * 7,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.permutation(ROWS), "D"),
        "label": random.choice(["a", "b"], ROWS, p=[0.8, 0.2]),
        "amount": random.normal(size=ROWS),
    }
)
X, Y, GROUPS = TABLE[["mark"]].to_numpy(), (TABLE.label == "b").to_numpy(int), TABLE.ward


def saved(table, name="t.csv"):
    table.to_csv(name, index=False)
    return name


def rows_of(dataset):
    """Each split's row numbers, read back from the first input, which is `mark`."""
    feature = dataset.encoder.features[0]
    parts = (dataset.train, dataset.val, dataset.test)
    return [
        [] if part is None else sorted((part[0][:, 0] * feature.scale + feature.mean).astype(int))
        for part in parts
    ]


def split(table=TABLE, target="label", **keys):
    return rows_of(file(path=saved(table), target=target, **keys))


def lists(pairs):
    return [[sorted(train), sorted(val)] for train, val in pairs]


@pytest.mark.parametrize(
    ("target", "kind"), [("label", sk.StratifiedGroupKFold), ("amount", sk.GroupKFold)]
)
def test_folds_by_group_are_scikit_learns(target, kind):
    found = [split(target=target, group="ward", folds=4, fold=k, seed=3)[:2] for k in range(4)]
    assert found == lists(kind(4, shuffle=True, random_state=3).split(X, Y, GROUPS))


@pytest.mark.parametrize("keys", [{}, {"train_fraction": 0.65}, {"folds": 3, "fold": 1}])
def test_no_group_crosses_a_split(keys):
    parts = split(group="ward", test_fraction=0.3, **keys)
    assert sorted(np.concatenate(parts)) == list(range(ROWS))
    assert sum(GROUPS[rows].nunique() for rows in parts) == GROUPS.nunique()
    assert len(parts[2]) == pytest.approx(0.3 * ROWS, abs=6) and all(
        Y[rows].any() for rows in parts
    )
    assert parts[2] == split(group="ward", test_fraction=0.3)[2]


def test_the_group_is_no_input():
    encoder = file(path=saved(TABLE), target="label", group="ward").encoder
    assert [feature.name for feature in encoder.features] == ["mark", "day", "amount"]


def test_folds_by_time_are_scikit_learns_and_the_test_rows_come_last():
    order = TABLE.day.argsort().to_numpy()
    found = [split(time="day", folds=3, fold=k, test_fraction=0.25) for k in range(3)]
    expected = sk.TimeSeriesSplit(3).split(order[:90])
    assert [each[:2] for each in found] == lists((order[a], order[b]) for a, b in expected)
    assert all(each[2] == sorted(order[90:]) for each in found)


@pytest.mark.parametrize("keys", [{}, {"folds": 2}])
def test_rows_of_one_moment_stay_together(keys):
    table = TABLE.assign(month=TABLE.day.dt.month)
    train, val, test = split(table, time="month", test_fraction=0.2, **keys)
    assert table.month[train].max() < table.month[val].min() <= table.month[val].max()
    assert table.month[val].max() < table.month[test].min()


def test_by_group_and_time_the_held_out_rows_are_later_and_new():
    table = TABLE.assign(ward=TABLE.day.dt.day_of_year // 7)
    train, val, _ = split(table, time="day", group="ward")
    assert len(train) == 96 and table.day[train].max() < table.day[val].min()
    assert {*table.ward[train]}.isdisjoint(table.ward[val]) and len(val) == 23
    with pytest.raises(gt.InputError, match=r"every later row belongs to a group"):
        split(TABLE.assign(ward=np.arange(ROWS) % 2), time="day", group="ward")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"group": "wardd"}, "Did you mean 'ward'"),
        ({"group": "label"}, "that column is the target"),
        ({"group": "ward", "folds": 40}, "only 30 groups"),
        ({"group": "holes"}, "row 3, column 'holes'.*needs a group"),
        ({"time": "holes"}, "row 3, column 'holes'.*needs a time"),
        ({"time": "label", "target": "amount"}, "no date and no number"),
        ({"group": "ward", "val_path": "t.csv"}, "group .* in the validation data too"),
        ({"time": "day", "test_path": "t.csv"}, "the test data has rows that are no later"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(gt.InputError, match=message):
        split(TABLE.assign(holes=[1, None, *range(2, ROWS)]), **keys)


def validated(results):
    """Each fold's validation rows, which the metrics of `marked` have summed up."""
    return results.members[["val_rows", "val_marks"]].to_numpy().round().tolist()


def marked(rows, **given):
    """A task whose targets are the rows' numbers, and whose metrics tell which were scored."""
    metrics = {"rows": lambda _, y: (0 * y + 1).sum(), "marks": lambda _, y: (y**2).sum()}
    return gt.Task(train=(rows, np.arange(ROWS, dtype=float)), metrics=metrics, **given)


def summed(pairs):
    return [[len(val), np.square(val).sum()] for _, val in pairs]


QUICK = {"steps": 1, "quiet": True, "keep": "none", "model": {"hidden": 1}}


@pytest.mark.parametrize(
    ("inputs", "cv", "groups"),
    [
        (X, sk.GroupKFold(2), GROUPS.to_numpy()),
        (TABLE[["ward", "label"]], sk.GroupShuffleSplit(2, random_state=1), "ward"),
        (TABLE[["ward", "label"]], sk.GroupKFold(2), GROUPS),
        (X, [(np.arange(50), np.arange(60, 70))], None),
    ],
)
def test_a_task_follows_its_splitter(inputs, cv, groups):
    results = gt.run(marked(inputs, cv=cv, groups=groups), **QUICK)
    assert validated(results) == summed(cv if isinstance(cv, list) else cv.split(X, Y, GROUPS))


@pytest.mark.slow
def test_a_splitter_without_a_seed_gives_the_same_folds_again():
    task = marked(X, cv=sk.KFold(2, shuffle=True))
    results = gt.run(task, out="run", report=False, **QUICK)
    assert validated(results) == summed(sk.KFold(2, shuffle=True, random_state=0).split(X))
    assert gt.run(task, out="run", report=False, **QUICK).view.info["member_steps"] == 0


@pytest.mark.slow
def test_a_dataframe_is_encoded_as_its_file_is():
    table = TABLE.assign(kind=["x", None, "Y ", "y"] * 30, gap=[1.5, None, 2] * 40)
    keys = {"target": "label", "group": "ward", "test_fraction": 0.2}
    run = lambda task, **data: gt.run(task, data=keys | data, steps=3, quiet=True)  # noqa: E731
    of_frame, of_file = run(gt.Task(data=table)), run(gt.Task(data="file"), path=saved(table))
    scores = [each.members.filter(like="loss").to_numpy() for each in (of_frame, of_file)]
    np.testing.assert_array_equal(*scores)
    assert of_frame.load(of_frame.best).classes.tolist() == ["a", "b"]


@pytest.mark.slow
def test_repeated_splits_are_corrected_by_their_own_sizes():
    """Nadeau and Bengio's correction takes the validation rows for each training row."""
    from scipy import stats

    cv = sk.ShuffleSplit(4, test_size=0.5, random_state=0)
    data = X / ROWS, TABLE.amount.to_numpy()
    task = gt.Task(train=data, cv=cv, metrics={"signed_error": lambda out, y: out[:, 0] - y})
    results = gt.run(task, rank_by="val_signed_error", rank_direction="min", **QUICK)
    scores = results.members.val_signed_error
    half = stats.t.ppf(0.975, 3) * scores.std() * np.sqrt(1 / 4 + 1)
    assert np.ptp(results.verdict.interval) >= 2 * half * 0.999


@pytest.mark.parametrize(
    ("given", "keys", "message"),
    [
        ({"cv": sk.KFold(2), "groups": GROUPS}, {}, "the group .* of cv's split 0 too"),
        ({"cv": [([0, 1], [1, 2])]}, {}, "Row 1 is in both"),
        ({"cv": [([0, 1], [ROWS])]}, {}, "row numbers below 120"),
        ({"cv": "folds"}, {}, "Pass a scikit-learn splitter"),
        ({"cv": sk.KFold(2)}, {"folds": 3}, "cv gives 2 splits"),
        ({"cv": sk.TimeSeriesSplit(2)}, {"test_fraction": 0.2}, "only cv knows"),
        ({"groups": [1, 2]}, {}, "one value for each of the 120"),
        ({}, {"group": "ward"}, "Give the task groups="),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_refusals_of_a_task(given, keys, message):
    with pytest.raises(gt.InputError, match=message):
        gt.run(marked(X, **given), **QUICK, **({"data": keys} if keys else {}))


def inputs_of(table, **keys):
    return [each.name for each in file(path=saved(table), **keys).encoder.features]


SORTED = pd.DataFrame({"noise": random.normal(size=150), "label": np.repeat(["a", "b", "c"], 50)})


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(1, 151),
        np.sort(random.choice(400, 150, replace=False)),
        random.permutation(150) + 10_000,
        np.arange(150, 0, -1) * 3,
        np.r_[1, np.arange(1, 150)],
    ],
)
def test_a_column_that_numbers_the_rows_is_no_input(numbers):
    assert inputs_of(SORTED.assign(ticket=numbers)) == ["noise"]
    assert inputs_of(SORTED.assign(ticket=numbers), keep=["ticket"]) == ["noise", "ticket"]


OWNERS = np.repeat(random.permutation(50), 3)


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("patient_id", OWNERS, SORTED.label),
        ("customerID", [f"c{each}" for each in OWNERS], random.integers(0, 2, 150)),
        ("Subject", OWNERS % 10, random.normal(size=150)),
        ("kase", OWNERS, random.integers(0, 2, 50)[OWNERS]),
    ],
)
def test_a_repeating_id_stops_the_run_with_the_choices(name, values, labels):
    table = SORTED.assign(**{name: values}, label=labels)
    choices = rf"data.group={name}.*data.categorical=\[{name}\].*data.drop=\[{name}\]"
    with pytest.raises(gt.InputError, match=choices):
        inputs_of(table)
    assert inputs_of(table, group=name) == inputs_of(table, drop=[name]) == ["noise"]
    assert inputs_of(table, categorical=[name]) == ["noise", name]


def test_ordinary_columns_are_not_taken_for_ids():
    age = random.integers(20, 60, 150)
    ordinary = {
        "age": age,
        "year": np.arange(1870, 2020),
        "people": np.sort(random.integers(10_000, 10**8, 150)),
        "weekday": np.arange(150) % 7,
        "subject": ["maths", "art", "music"] * 50,
        "patient_age": age,
        "paid": random.integers(0, 50, 150),
        "sex_id": [1, 2] * 75,
    }
    assert inputs_of(pd.DataFrame(ordinary).assign(label=age > 40)) == [*ordinary]
    for load in (load_iris, load_wine, load_breast_cancer, load_diabetes, load_digits):
        table = load(as_frame=True, **({"scaled": False} if load is load_diabetes else {})).frame
        notes = " ".join(file(path=saved(table)).notes)
        assert "an id" not in notes and "the rows" not in notes


@pytest.mark.slow
def test_folds_of_unequal_lengths_are_one_config():
    task = gt.Task(train=(X, Y), cv=sk.TimeSeriesSplit(2))
    grid = {"lr": [0.01, 0.1], "schedule": "cosine", "epochs": [1, 2]}
    results = gt.run(task, grid, quiet=True, report=False)
    assert results.members.steps.nunique() > 2 and results.summary.seeds.tolist() == [2] * 4


def test_with_cv_the_test_rows_are_checked_against_the_groups():
    parts = {name: (TABLE[["mark", "ward"]], Y) for name in ("train", "test")}
    with pytest.raises(gt.InputError, match="rows in the test data too"):
        gt.run(gt.Task(**parts, groups="ward", cv=sk.GroupKFold(2)), steps=1)


@pytest.mark.slow
def test_a_splitter_that_counts_its_splits_from_later_data_asks_for_their_number():
    task = gt.Task(data=lambda: (X[:3], X[:3, 0]), cv=sk.LeaveOneOut())
    with pytest.raises(gt.InputError, match=r"Add data\.folds"):
        gt.run(task, steps=1)
    assert len(gt.run(task, steps=1, data={"folds": 3}, quiet=True, report=False).members) == 3


@pytest.mark.parametrize("keys", [{}, {"cv": 2}])
def test_row_numbers_in_a_frame_that_is_not_encoded_stop_the_run(keys):
    frame = TABLE[["amount"]].assign(ticket=np.arange(ROWS))
    with pytest.raises(gt.InputError, match="'ticket' only numbers the rows"):
        gt.run(gt.Task(train=(frame, Y), **keys), steps=1)


def test_several_rankings_are_inputs():
    ranks = {name: random.permutation(150) + 1 for name in ("wealth", "trade", "crime")}
    assert inputs_of(SORTED.assign(ticket=np.arange(150), **ranks)) == ["noise", *ranks]
