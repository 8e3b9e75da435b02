"""A row for each arm: as columns, as comparison.csv, and as text for a terminal or a page."""

import functools
import math
from pathlib import Path

import numpy as np

from gridtrain.analysis.leaderboard import Leaderboard, digits_of
from gridtrain.analysis.tables import Columns, renamed, write_csv
from gridtrain.analysis.verdict.comparison.arms import Arm, Comparison, compare_arms
from gridtrain.grid.table import ABSENT, Column, columns_of
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import count, label, number, printable


def comparison_columns(view: RunView, comparison: Comparison) -> Columns:
    """comparison.csv: a row per arm, best first."""
    arms, dtype = comparison.arms, view.grid.history.values.dtype
    places = np.arange(len(arms))

    def measured(*values: float) -> np.ndarray:
        return np.where(np.isfinite(values), values, np.nan).astype(dtype)

    results: Columns = {
        "score": measured(*(arm.score for arm in arms)),
        "low": measured(*(arm.low for arm in arms)),
        "high": measured(*(arm.high for arm in arms)),
        "tied": np.array([arm.tied for arm in arms]),
        "edge": Column([*map(_ends, arms)], places),
        "gap": measured(*(arm.gap.size for arm in arms)),
        "gap_low": measured(*(arm.gap.low for arm in arms)),
        "gap_high": measured(*(arm.gap.high for arm in arms)),
        "configs": np.array([len(arm.ranks) for arm in arms]),
        "seeds": np.array([arm.seeds for arm in arms]),
        "status": np.array([arm.status for arm in arms], object),
    }
    if comparison.rate is not None:
        parts = {"optimum": "value", "optimum_low": "low", "optimum_high": "high"}
        for name, part in parts.items():
            results[name] = np.array([getattr(arm.optimum, part, np.nan) for arm in arms])
    settings, absent = columns_of([arm.found for arm in arms]), Column([], 0 * places + ABSENT)
    axes: Columns = {axis: settings.get(axis, absent) for axis in comparison.shown}
    return {"rank": places + 1} | renamed(axes, "axis", ["rank", *results]) | results


def write_comparison(view: RunView, configs: RankedConfigs, path: Path) -> None:
    """Writes comparison.csv, for a run that has `compare`."""
    write_csv(path, comparison_columns(view, compare_arms(view, configs)))


def comparison_board(
    view: RunView, configs: RankedConfigs, comparison: Comparison, most: int
) -> Leaderboard:
    """The first `most` arms, without the columns that are empty for all of them."""
    arms, digits = comparison.arms[:most], digits_of(configs)
    ranking, rate = configs.ranking, comparison.rate

    def ranged(value: float, low: float, high: float, digits: int) -> str:
        ends = f" ({number(low, digits)} to {number(high, digits)})"
        return number(value, digits) + ends * math.isfinite(high - low)

    def settings(axis: str) -> list[str]:
        spelt = (
            functools.partial(label, digits=comparison.digits) if axis in comparison.axes else label
        )
        return [spelt(arm.found[axis]) if axis in arm.found else "-" for arm in arms]

    how = "" if ranking.aggregate == "mean" else f" ({ranking.aggregate})"
    gaps = [ranged(arm.gap.size, arm.gap.low, arm.gap.high, digits - 1) for arm in arms[1:]]
    columns = [
        ("rank", [str(place + 1) for place in range(len(arms))]),
        *((axis, settings(axis)) for axis in comparison.shown),
        (ranking.column + how, [ranged(arm.score, arm.low, arm.high, digits) for arm in arms]),
        ("behind by", ["", *gaps]),
        ("tied", ["", *(_tied(arm) for arm in arms[1:])]),
        (f"best {rate}", [optimum_text(arm) * bool(comparison.scalings) for arm in arms]),
        ("edge", [*map(_ends, arms)]),
        ("configs", [f"{len(arm.ranks):,}" * any(a.tuned for a in arms) for arm in arms]),
        ("status", [arm.status * (arm.status != "done") for arm in arms]),
    ]
    header, cells = zip(*(column for column in columns if any(column[1])), strict=True)
    more = len(comparison.arms) - len(arms)
    return Leaderboard(
        [*map(printable, header)],
        [[*map(printable, row)] for row in zip(*cells, strict=True)],
        f"and {count(more, 'more value')}" if more else "",
    )


def optimum_text(arm: Arm) -> str:
    """An arm's best rate, and the range that holds it."""
    if (best := arm.optimum) is None:
        return ""
    value, low, high = (label(each, 3) for each in (best.value, best.low, best.high))
    match best.low > 0, best.high < math.inf:
        case True, True:
            return f"{value} ({low} to {high})"
        case True, False:
            return f"{value} (over {low})"
        case False, True:
            return f"{value} (under {high})"
    return f"{value} (or any other)" if best.is_unbounded else value


def _tied(arm: Arm) -> str:
    return "no" if not arm.tied else "untested" if math.isnan(arm.gap.low) else "yes"


def _ends(arm: Arm) -> str:
    return ",".join(edge.axis for edge in arm.edges if edge.kind != "divergence")
