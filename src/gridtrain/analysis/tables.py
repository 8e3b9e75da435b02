"""The result tables, as columns and as CSV files."""

import csv
import io
import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gridtrain.analysis.axes import config_axes
from gridtrain.analysis.best_yaml import write_best_yaml
from gridtrain.analysis.schedule import schedule_columns
from gridtrain.grid.table import ABSENT, Column
from gridtrain.search.aggregate import aggregate, moments
from gridtrain.search.ranked_configs import RankedConfigs, rank_configs
from gridtrain.search.ranking import STEPS_TO_TARGET, Ranking
from gridtrain.search.winners import of_winners
from gridtrain.store.files import replace_file
from gridtrain.store.view import MARKS, RunView
from gridtrain.text import spell

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray | Column]
"""Each column under its name. Users' settings stay coded, so that each is formatted once."""

Statistics = dict[str, tuple[np.ndarray, np.ndarray]]
"""Under each result's name, its aggregate and sample deviation over seeds. Both are [configs]."""

_ALWAYS_SHOWN = ("lr", "weight_decay", "seed")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_ROWS_AT_ONCE = 50_000


def member_columns(view: RunView) -> Columns:
    """results.csv: a row per member, in grid order."""
    grid, table = view.grid, view.grid.table
    state: Columns = {"status": grid.status, "steps": grid.step}
    if (stopped := grid.status == "stopped").any():
        state["stopped_by"] = Column(list(MARKS), np.where(stopped, grid.mark, ABSENT))
    ids: Columns = {"member": table.id}
    measured = renamed({**Ranking.of_view(view).columns(grid)}, "metric", [*ids, *state])
    keys = [key for key in _ALWAYS_SHOWN if (table.column(key).codes != ABSENT).any()]
    axes: Columns = {key: table.column(key) for key in (*keys, *view.axes)}
    return ids | renamed(axes, "axis", [*ids, *state, *measured]) | state | measured


def summary_columns(view: RunView) -> Columns:
    """summary.csv: a row per config, best first."""
    return _summary(judged := of_winners(view), rank_configs(judged))


def history_columns(view: RunView) -> Columns:
    """history.csv: a row per evaluation."""
    history = view.grid.history
    place: Columns = {"member": view.grid.table.id[history.owners], "step": history.steps}
    return place | renamed({name: history.column(name) for name in view.metrics}, "metric", place)


def to_frame(columns: Columns) -> "pd.DataFrame":
    """Lists become text, so that the DataFrame can group and pivot by them."""
    import pandas as pd

    def cells(values: np.ndarray | Column) -> Any:
        return values.map(_flat).tolist() if isinstance(values, Column) else values

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})


def write_tables(
    view: RunView,
    directory: str | Path,
    guard: Callable[[str], AbstractContextManager[Any]] = nullcontext,
) -> None:
    """Writes the CSV files and best.yaml, each within `guard(name)`."""
    directory, configs = Path(directory), rank_configs(judged := of_winners(view))
    tables = {
        "results.csv": member_columns(view),
        "summary.csv": _summary(judged, configs),
        "history.csv": history_columns(view),
    }
    if view.lineage:
        tables["schedule.csv"] = schedule_columns(view)
    for name, columns in tables.items():
        with guard(name):
            write_csv(directory / name, columns)
    with guard("comparison.csv"):
        if configs and configs.ranking.compare:
            from gridtrain.analysis.verdict.comparison.table import write_comparison  # imports this

            write_comparison(view, configs, directory / "comparison.csv")
        else:
            (directory / "comparison.csv").unlink(missing_ok=True)
    with guard("best.yaml"):
        write_best_yaml(view, configs, directory / "best.yaml")


def shown_statistics(configs: RankedConfigs) -> Statistics:
    """The results that a leaderboard shows: the ranking column, and then validation metrics."""
    statistics = _statistics(configs, configs.ranking.aggregate)
    metrics = configs.progress.history.metrics
    others = sorted(metrics, key=lambda name: not name.startswith("val_"))
    names = [configs.ranking.column, STEPS_TO_TARGET, *others]
    if configs.ranking.aggregate != "mean" and names[0] in statistics:
        statistics[names[0]] = configs.score, configs.std
    return {name: statistics[name] for name in names if name in statistics}


def _statistics(configs: RankedConfigs, how: str = "mean") -> Statistics:
    """Over the seeds that did not diverge."""
    progress, owners, statistics = configs.progress, configs.rank_of_member, {}
    for name, column in configs.ranking.columns(progress).items():
        if not name.endswith("_step") or name in (
            *progress.history.metrics,
            configs.ranking.column,
        ):
            values = np.where(progress.diverged, np.nan, column)
            _, mean, std = moments(values, owners)
            statistics[name] = mean if how == "mean" else aggregate(values, owners, how), std
    return statistics


def _summary(view: RunView, configs: RankedConfigs) -> Columns:
    rank: Columns = {"rank": np.arange(1, len(configs) + 1)}
    results: Columns = {name: getattr(configs, name) for name in ("seeds", "diverged", "status")}
    dtype = view.grid.history.values.dtype
    if (ranking := configs.ranking).aggregate != "mean":
        from gridtrain.analysis.verdict.interval import resampled_intervals  # which imports this

        bounds = resampled_intervals(configs)
        low, high = np.where(np.isfinite(bounds), bounds, np.nan).T
        for name, values in {ranking.aggregate: configs.score, "low": low, "high": high}.items():
            results[f"{ranking.column}_{name}"] = values.astype(dtype)
    for name, (mean, std) in _statistics(configs).items():
        results[f"{name}_mean"] = mean.astype(dtype)  # the metrics have no more digits
        results[f"{name}_std"] = std.astype(dtype)
    if f"{STEPS_TO_TARGET}_mean" in results:
        steps = configs.ranking.columns(view.grid)[STEPS_TO_TARGET]
        results["reached"] = configs.tally(~view.grid.diverged & ~np.isnan(steps))
    axes: Columns = {axis: configs.column(axis) for axis in config_axes(view)}
    return rank | renamed(axes, "axis", [*rank, *results]) | results


def _flat(setting: Any) -> Any:
    return spell(setting) if isinstance(setting, list | tuple | dict) else setting


def renamed(columns: Columns, prefix: str, taken: Collection[str]) -> Columns:
    """A user's name gives way to a fixed column: the axis `steps` becomes `axis.steps`."""
    return {f"{prefix}.{name}" if name in taken else name: v for name, v in columns.items()}


def write_csv(path: Path, columns: Columns) -> None:
    """Formats each distinct value once, which is far faster than a `csv.writer` for each row."""
    arrays = [c.map(_cell, "") if isinstance(c, Column) else c for c in columns.values()]
    with replace_file(path) as file:
        file.write(",".join(map(_cell, columns)) + "\r\n")
        for start in range(0, len(arrays[0]), _ROWS_AT_ONCE):
            block = [_cells(values[start : start + _ROWS_AT_ONCE]) for values in arrays]
            file.write("\r\n".join(map(",".join, zip(*block, strict=True))) + "\r\n")


def _cells(values: np.ndarray) -> list[str]:
    """A number gets the shortest digits that read back the same, and NaN an empty cell."""
    if values.dtype == object:
        return values.tolist()
    unique, codes = np.unique(values, return_inverse=True)
    texts = [*map(str, unique if values.dtype == np.float32 else unique.tolist())]
    if values.dtype == np.float64:  # steps are held as these, for the sake of NaN
        texts = [text.removesuffix(".0") for text in texts]
    return np.where(np.isnan(unique), "", np.array(texts, object))[codes].tolist()


def _cell(setting: Any) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    if setting is None or isinstance(setting, int | float):
        return "" if setting is None else str(setting)
    text = f"'{setting}" if _FORMULA.match(spell(setting)) else spell(setting)
    csv.writer(line := io.StringIO()).writerow([text, ""])
    return line.getvalue().removesuffix(",\r\n")
