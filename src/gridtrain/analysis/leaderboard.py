"""The best configs and the compared values as rows of text, for a terminal or a page."""

import math
from dataclasses import dataclass

from gridtrain.analysis.axes import config_axes
from gridtrain.analysis.scores import digits_of, resampled_intervals, shown_statistics
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict.comparison import ArmResult, Comparison
from gridtrain.analysis.verdict.comparison.wording import optimum_text
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.search.winners import of_winners
from gridtrain.store.view import RunView
from gridtrain.text import count, label, number, printable

_MOST_RESULTS = 3


@dataclass(frozen=True)
class Leaderboard:
    """A table whose cells are printable text."""

    header: list[str]
    rows: list[list[str]]
    footer: str
    """Says how many configs were left out, if any were."""


def leaderboard(view: RunView, configs: RankedConfigs, most: int) -> Leaderboard:
    """The first `most` of the ranked `configs`, with the ranking column first among the results."""
    if view.lineage:
        view = of_winners(view)
        configs = standing(view)
    top, axes = configs[:most], config_axes(view)
    statistics = shown_statistics(configs)
    results = list(statistics)[:_MOST_RESULTS]
    with_status = any(config.status not in ("done", "diverged") for config in top)

    rows, digits, how = [], digits_of(configs), configs.ranking.aggregate
    bounds = None if how == "mean" else resampled_intervals(configs, len(top))
    for index, config in enumerate(top):
        row = [str(index + 1)]
        row += [label(config.settings[axis]) if axis in config.settings else "-" for axis in axes]
        for name in results:
            mean, std = (values[index] for values in statistics[name])
            ranked = name == configs.ranking.column
            text = number(mean, digits)
            if bounds is None and not math.isnan(std):
                text += f" ± {number(std, 2)}"
            elif bounds is not None and ranked:
                text = _with_interval(mean, bounds[index, 0], bounds[index, 1], digits)
            if name == STEPS_TO_TARGET:
                text = _steps(text, mean, config, ranked=ranked)
            row.append(text)
        row += [str(config.seeds), str(config.diverged)]
        rows.append([*row, config.status] if with_status else row)
    names = results if how == "mean" else [f"{name} ({how})" for name in results]
    if configs.ranking.until is not None:
        names = [f"{name}@{configs.ranking.until}" for name in names]
    header = ["rank", *axes, *names, "seeds", "diverged"]
    if with_status:
        header.append("status")
    more = len(configs) - len(top)
    footer = f"and {count(more, 'more config')}" if more else ""
    return Leaderboard([printable(name) for name in header], rows, footer)


def comparison_board(configs: RankedConfigs, comparison: Comparison, most: int) -> Leaderboard:
    """The first `most` compared values, without the columns that are empty for all of them."""
    arms, digits, ranking = comparison.arms[:most], digits_of(configs), configs.ranking

    def settings(axis: str) -> list[str]:
        shown = comparison.digits if axis in comparison.axes else 4
        return [label(arm.found[axis], shown) if axis in arm.found else "-" for arm in arms]

    how = "" if ranking.aggregate == "mean" else f" ({ranking.aggregate})"
    at = "" if ranking.until is None else f"@{ranking.until}"
    scores = [_with_interval(arm.score, arm.low, arm.high, digits) for arm in arms]
    gaps = [_with_interval(a.gap.size, a.gap.low, a.gap.high, digits - 1) for a in arms[1:]]
    columns = [
        ("rank", [str(place + 1) for place in range(len(arms))]),
        *((axis, settings(axis)) for axis in comparison.shown),
        (ranking.column + how + at, scores),
        ("behind by", ["", *gaps]),
        ("tied", ["", *(_tied(arm) for arm in arms[1:])]),
    ]
    if comparison.scalings:
        columns.append((f"best {comparison.rate}", [optimum_text(arm) for arm in arms]))
    columns.append(("edge", [arm.axes_at_an_end for arm in arms]))
    if any(arm.tuned for arm in arms):
        columns.append(("configs", [f"{len(arm.ranks):,}" for arm in arms]))
    columns.append(("status", ["" if arm.status == "done" else arm.status for arm in arms]))

    columns = [(name, cells) for name, cells in columns if any(cells)]
    header = [printable(name) for name, _ in columns]
    rows = [[printable(cells[row]) for _, cells in columns] for row in range(len(arms))]
    more = len(comparison.arms) - len(arms)
    return Leaderboard(header, rows, f"and {count(more, 'more value')}" if more else "")


def _with_interval(value: float, low: float, high: float, digits: int) -> str:
    """Such as `0.5 (0.4 to 0.6)`, or the value alone if an end is unknown."""
    if not (math.isfinite(low) and math.isfinite(high)):
        return number(value, digits)
    return f"{number(value, digits)} ({number(low, digits)} to {number(high, digits)})"


def _tied(arm: ArmResult) -> str:
    if not arm.tied:
        return "no"
    return "untested" if math.isnan(arm.gap.low) else "yes"


def _steps(text: str, mean: float, config: RankedConfig, *, ranked: bool) -> str:
    """Steps to the target, with the seeds that never reached it."""
    if config.status != "done":
        return text
    if math.isnan(mean):
        return "never"
    missed = config.seeds - config.results - config.diverged
    if ranked and missed:
        return f"{text} ({missed} never)"
    return text
