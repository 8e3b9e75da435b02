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
from gridtrain.analysis.scores import over_seeds, resampled_intervals
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict.comparison import Comparison, compare_arms
from gridtrain.garbage import collecting_rarely
from gridtrain.grid.table import ABSENT, Column, columns_of
from gridtrain.search.aggregate import aggregate
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import STEPS_TO_TARGET, Ranking
from gridtrain.search.winners import of_winners
from gridtrain.store.files import replace_file
from gridtrain.store.view import MARKS, RunView
from gridtrain.text import spell

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray | Column]
"""Each column under its name. Users' settings stay coded, so that each is formatted once."""

_ALWAYS_SHOWN = ("lr", "weight_decay", "seed")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_ROWS_AT_ONCE = 50_000


def member_columns(view: RunView) -> Columns:
    """results.csv: a row per member, in grid order."""
    grid, table = view.grid, view.grid.table
    state: Columns = {"status": grid.status, "steps": grid.step}
    stopped = grid.status == "stopped"
    if stopped.any():
        state["stopped_by"] = Column(list(MARKS), np.where(stopped, grid.mark, ABSENT))
    ids: Columns = {"member": table.id}
    measured = renamed({**Ranking.of_view(view).columns(grid)}, "metric", [*ids, *state])
    keys = [key for key in _ALWAYS_SHOWN if (table.column(key).codes != ABSENT).any()]
    axes: Columns = {key: table.column(key) for key in (*keys, *view.axes)}
    scored_at = grid.history.last_step
    if (grid.marked("", "failed") & (scored_at > 0)).any():  # `steps` may be further on
        state["evaluated_at"] = np.where(scored_at > 0, scored_at, np.nan)
    costs = {name: x for name, x in _costs(view).items() if name not in (*measured, *axes)}
    return ids | renamed(axes, "axis", [*ids, *state, *measured]) | state | measured | costs


def _costs(view: RunView) -> dict[str, np.ndarray]:
    """[members]: the count of each one's parameters, and of the examples that it has seen."""
    sizes, groups = view.info["sizes"], view.grid.table.group
    if len(sizes) <= groups.max(initial=0):
        return {}
    parameters, rates = (
        np.array([size[name] for size in sizes], float)[groups]
        for name in ("parameters", "examples_per_step")
    )
    found = {"parameters": parameters, "examples": np.rint(rates * view.grid.step)}
    return {name: values for name, values in found.items() if not np.isnan(values).all()}


def summary_columns(view: RunView) -> Columns:
    """summary.csv: a row per config, best first."""
    winners = of_winners(view)
    return _summary(winners, standing(winners))


def history_columns(view: RunView) -> Columns:
    """history.csv: a row per evaluation."""
    history = view.grid.history
    place: Columns = {"member": view.grid.table.id[history.owners], "step": history.steps}
    return place | renamed({name: history.column(name) for name in view.metrics}, "metric", place)


def comparison_columns(view: RunView, comparison: Comparison) -> Columns:
    """comparison.csv: a row per compared value, best first."""
    arms, dtype = comparison.arms, view.grid.history.values.dtype
    places = np.arange(len(arms))

    def measured(values: list[float]) -> np.ndarray:
        return np.where(np.isfinite(values), values, np.nan).astype(dtype)

    results: Columns = {
        "score": measured([arm.score for arm in arms]),
        "low": measured([arm.low for arm in arms]),
        "high": measured([arm.high for arm in arms]),
        "tied": np.array([arm.tied for arm in arms]),
        "edge": Column([arm.axes_at_an_end for arm in arms], places),
        "gap": measured([arm.gap.size for arm in arms]),
        "gap_low": measured([arm.gap.low for arm in arms]),
        "gap_high": measured([arm.gap.high for arm in arms]),
        "configs": np.array([len(arm.ranks) for arm in arms]),
        "seeds": np.array([arm.seeds for arm in arms]),
        "status": np.array([arm.status for arm in arms], object),
    }
    if comparison.rate is not None:
        parts = {"optimum": "value", "optimum_low": "low", "optimum_high": "high"}
        for name, part in parts.items():
            results[name] = np.array([getattr(arm.optimum, part, np.nan) for arm in arms])
    settings = columns_of([arm.found for arm in arms])
    absent = Column([], np.full_like(places, ABSENT))
    axes: Columns = {axis: settings.get(axis, absent) for axis in comparison.shown}
    return {"rank": places + 1} | renamed(axes, "axis", ["rank", *results]) | results


def to_frame(columns: Columns) -> "pd.DataFrame":
    """The columns as a DataFrame. Lists become text, so that it can group and pivot by them."""
    with collecting_rarely():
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
    directory, winners = Path(directory), of_winners(view)
    configs = standing(winners)
    tables = {
        "results.csv": member_columns(view),
        "summary.csv": _summary(winners, configs),
        "history.csv": history_columns(view),
    }
    if view.lineage:
        tables["schedule.csv"] = schedule_columns(view)
    for name, columns in tables.items():
        with guard(name):
            write_csv(directory / name, columns)
    with guard("comparison.csv"):
        if configs and configs.ranking.compare:
            columns = comparison_columns(view, compare_arms(view, configs))
            write_csv(directory / "comparison.csv", columns)
        else:
            (directory / "comparison.csv").unlink(missing_ok=True)
    with guard("best.yaml"):
        write_best_yaml(view, configs, directory / "best.yaml")


def _summary(view: RunView, configs: RankedConfigs) -> Columns:
    rank: Columns = {"rank": np.arange(1, len(configs) + 1)}
    results: Columns = {name: getattr(configs, name) for name in ("seeds", "diverged", "status")}
    dtype = view.grid.history.values.dtype
    ranking = configs.ranking
    if ranking.aggregate != "mean":
        bounds = resampled_intervals(configs)
        low, high = np.where(np.isfinite(bounds), bounds, np.nan).T
        for name, values in {ranking.aggregate: configs.score, "low": low, "high": high}.items():
            results[f"{ranking.column}_{name}"] = values.astype(dtype)
    for name, (mean, std) in over_seeds(configs).items():
        results[f"{name}_mean"] = mean.astype(dtype)  # the metrics have no more digits
        results[f"{name}_std"] = std.astype(dtype)
    if f"{STEPS_TO_TARGET}_mean" in results:
        steps = configs.ranking.columns(view.grid)[STEPS_TO_TARGET]
        results["reached"] = configs.tally(~view.grid.diverged & ~np.isnan(steps))
    axes: Columns = {axis: configs.column(axis) for axis in config_axes(view)}
    for name, values in _costs(view).items():
        if name not in axes:
            results[name] = aggregate(values, configs.rank_of_member, "mean")
    if ranking.until is not None:
        results["compared_at"] = np.full(len(configs), ranking.until)
    return rank | renamed(axes, "axis", [*rank, *results]) | results


def _flat(setting: Any) -> Any:
    return spell(setting) if isinstance(setting, list | tuple | dict) else setting


def renamed(columns: Columns, prefix: str, taken: Collection[str]) -> Columns:
    """The columns, with `prefix` before any name that is `taken`: `steps` becomes `axis.steps`."""
    return {f"{prefix}.{name}" if name in taken else name: v for name, v in columns.items()}


def write_csv(path: Path, columns: Columns) -> None:
    """Writes the columns as a CSV file, replacing any that is there."""
    # Formatting each distinct value once is far faster than a csv.writer for each row.
    arrays = [c.map(_cell, "") if isinstance(c, Column) else c for c in columns.values()]
    with replace_file(path) as file:
        file.write(",".join(map(_cell, columns)) + "\r\n")
        for start in range(0, len(arrays[0]), _ROWS_AT_ONCE):
            block = [_cells(values[start : start + _ROWS_AT_ONCE]) for values in arrays]
            file.write("\r\n".join(map(",".join, zip(*block, strict=True))) + "\r\n")


def _cells(values: np.ndarray) -> list[str]:
    """A column as text. A number gets the shortest digits that read back, and NaN gets none."""
    if values.dtype == object:
        return values.tolist()
    unique, codes = np.unique(values, return_inverse=True)
    # As a Python float, a float32 would be printed with digits that it does not have.
    numbers = unique if values.dtype == np.float32 else unique.tolist()
    texts = [str(number) for number in numbers]
    if values.dtype == np.float64:  # steps are held as floats, so that they can be NaN
        texts = [text.removesuffix(".0") for text in texts]
    return np.where(np.isnan(unique), "", np.array(texts, object))[codes].tolist()


def _cell(setting: Any) -> str:
    """A setting as a CSV cell. An apostrophe stops a spreadsheet from running it as a formula."""
    if setting is None or isinstance(setting, int | float):
        return "" if setting is None else str(setting)
    text = f"'{setting}" if _FORMULA.match(spell(setting)) else spell(setting)
    line = io.StringIO()
    csv.writer(line).writerow([text, ""])  # alone in its row, an empty cell would be quoted
    return line.getvalue().removesuffix(",\r\n")
