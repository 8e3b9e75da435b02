import csv

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from simulated import lifelike, member, product, scored, view

from gridtrain.analysis.tables import (
    history_columns,
    member_columns,
    summary_columns,
    to_frame,
    write_tables,
)
from gridtrain.analysis.verdict import verdict
from gridtrain.cli.command import parse


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_files_by_hand(tmp_path):
    base = {"hidden": [8, 8], "weight_decay": 0.0, "lr": 0.1}
    members = [
        member(base | {"lr": 1.0, "seed": 0}, [9], "diverged", steps=13),
        member(base | {"seed": 0}, [0.5, 0.1, 0.25]),
        member(base | {"seed": 1}, [0.9, 0.75], stopped_by="patience"),
    ]
    options = {"target.metric": "val_loss", "target.value": 0.3}
    write_tables(view(members, options=options, axes=["hidden", "lr", "seed"]), tmp_path)

    a, b, c = (m.id for m in members)
    assert (tmp_path / "results.csv").read_text().splitlines() == [
        "member,lr,weight_decay,seed,hidden,status,steps,stopped_by,"
        "val_loss,best_val_loss,best_val_loss_step,steps_to_target",
        f'{a},1.0,0.0,0,"[8,8]",diverged,13,,,9.0,10,',
        f'{b},0.1,0.0,0,"[8,8]",done,30,,0.25,0.1,20,20',
        f'{c},0.1,0.0,1,"[8,8]",stopped,20,patience,0.75,0.75,20,',
    ]
    assert (tmp_path / "summary.csv").read_text().splitlines() == [
        "rank,hidden,lr,seeds,diverged,status,val_loss_mean,val_loss_std,best_val_loss_mean,"
        "best_val_loss_std,steps_to_target_mean,steps_to_target_std,reached",
        '1,"[8,8]",0.1,2,0,done,0.5,0.35355338,0.425,0.4596194,20.0,,1',
        '2,"[8,8]",1.0,1,1,diverged,,,,,,,0',
    ]
    history = (tmp_path / "history.csv").read_text().splitlines()
    assert history[:3] == ["member,step,val_loss", f"{a},10,9.0", f"{b},10,0.5"]
    assert len(history) == 7


def test_files_match_the_columns_and_the_summary_matches_pandas(tmp_path, monkeypatch):
    monkeypatch.setattr("gridtrain.analysis.tables._ROWS_AT_ONCE", 4)
    run = lifelike(product({"lr": [1e-3, 1e-2, 1.0], "seed": range(3)}))
    write_tables(run, tmp_path)
    tables = {"results": member_columns, "summary": summary_columns, "history": history_columns}
    frames = {name: pd.read_csv(tmp_path / f"{name}.csv") for name in tables}
    for name, columns in tables.items():
        pd.testing.assert_frame_equal(frames[name], to_frame(columns(run)), check_dtype=False)
    expected = frames["results"].groupby("lr").val_loss.agg(["mean", "std"]).sort_values("mean")
    found = frames["summary"][["val_loss_mean", "val_loss_std"]]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_double_precision_is_kept(tmp_path):
    values = [1 + 3e-12, 1 + 1e-12, 1e300]
    run = view([member({"k": k}, value, dtype=np.float64) for k, value in enumerate(values)])
    write_tables(run, tmp_path)
    for name in ("results.csv", "history.csv"):
        assert [float(row["val_loss"]) for row in rows(tmp_path / name)] == values
    assert [float(row["val_loss_mean"]) for row in rows(tmp_path / "summary.csv")] == sorted(values)
    judged = verdict(run)
    assert "k=1, with val_loss 1.000000000001 " in str(judged)


def test_users_names_give_way_to_fixed_columns():
    run = scored({"steps": [5, 7], "rank": [1, 2]}, lambda s: [[1, 2]], metrics=["loss", "step"])
    assert list(member_columns(run))[:5] == ["member", "axis.steps", "rank", "status", "steps"]
    assert list(summary_columns(run))[:3] == ["rank", "steps", "axis.rank"]
    assert list(history_columns(run)) == ["member", "step", "loss", "metric.step"]


def test_a_joined_grid_leaves_empty_cells(tmp_path):
    write_tables(view([member({"k": True, "momentum": 0.9}, 1), member({"k": 1}, 2)]), tmp_path)
    cells = [(row["k"], row["momentum"]) for row in rows(tmp_path / "results.csv")]
    assert cells == [("True", "0.9"), ("1", "")]


def test_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    harmless = ['a,"b"\nc', "é", -1.5]
    write_tables(scored({"=axis": formulas + harmless}, lambda s: -2), tmp_path)
    for name in ("results.csv", "summary.csv"):
        cells = [row["'=axis"] for row in rows(tmp_path / name)]
        assert cells == [*(f"'{text}" for text in formulas), *map(str, harmless)]
    assert rows(tmp_path / "results.csv")[0]["val_loss"] == "-2.0"


def test_best_yaml_holds_the_best_config_with_its_seeds(tmp_path):
    axes = {"lr": [1e-5, 0.1], "seed": [3, 4], "data.fold": [0, 1], "optimizer": ["adamw"]}
    write_tables(scored(axes, lambda s: s["lr"]), tmp_path)
    saved = OmegaConf.load(tmp_path / "best.yaml")
    assert saved == {"lr": 1e-5, "seed": [3, 4], "optimizer": "adamw"}


def test_best_yaml_stops_and_ranks_as_the_run_did_on_the_same_folds(tmp_path):
    keys = {"rank_by": "val_loss", "rank_at": "best", "rank_direction": "max", "patience": 2}
    keys |= {"target.metric": "val_loss", "target.value": 1e-5, "target.stop": True}
    axes = {"lr": [0.1, 0.2], "data.folds": [5], "data.fold": [1, 3]}
    write_tables(scored(axes, lambda s: s["lr"], keys), tmp_path)
    command = parse([f"sweep={tmp_path}/best.yaml"])
    assert keys.items() <= command.options.to_keys().items()
    assert [(p["lr"], p["data.fold"]) for p in command.grid.points(None)] == [(0.2, 1), (0.2, 3)]


def test_best_yaml_parses_back_to_the_same_settings(tmp_path):
    texts = ["a,b", "range(3)", "${lr}", "\\${x}", "1e3", "true", "'é\"\x85\n", "# no: [1]", ""]
    settings = {f"text{index}": text for index, text in enumerate(texts)}
    settings |= {"model": "my.Net", "sizes": [64, 1e-5], "model.off": None, "lr": 1e-7}
    write_tables(view([member(settings | {"seed": seed}, 1) for seed in (3, 5)]), tmp_path)

    points = list(parse([f"sweep={tmp_path}/best.yaml"]).grid.points(None))

    assert [point["seed"] for point in points] == [3, 5]
    assert {key: points[0][key] for key in settings} == settings | {"sizes": (64, 1e-5)}


@pytest.mark.parametrize("run", [scored({"lr": [1.0]}, lambda s: None), view([], metrics=())])
def test_a_run_without_a_result_leaves_no_stale_best(run, tmp_path):
    (tmp_path / "best.yaml").write_text("lr: 0.1")
    write_tables(run, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "results.csv",
        "summary.csv",
        "history.csv",
    }
