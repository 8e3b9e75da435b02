"""The top of the ranking as rows of text, for a terminal or a notebook."""

import math
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import config_axes
from gridtrain.analysis.tables import shown_statistics
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs, rank_configs
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.search.winners import of_winners
from gridtrain.store.view import RunView
from gridtrain.text import count, label, number, printable

_MOST_RESULTS = 3
_LEADERS = 3


@dataclass(frozen=True)
class Leaderboard:
    """Every cell is printable text."""

    header: list[str]
    rows: list[list[str]]
    footer: str
    """Says how many configs were left out, if any were."""


def leaderboard(view: RunView, configs: RankedConfigs, most: int) -> Leaderboard:
    """The first `most` of the ranked `configs`, with the ranking column first among the results."""
    if view.lineage:
        configs = rank_configs(view := of_winners(view))
    top, axes = configs[:most], config_axes(view)
    statistics = shown_statistics(configs)
    results = list(statistics)[:_MOST_RESULTS]
    with_status = any(config.status not in ("done", "diverged") for config in top)

    rows, digits, how = [], digits_of(configs), configs.ranking.aggregate
    bounds = None if how == "mean" else _intervals(configs, len(top))
    for index, config in enumerate(top):
        row = [str(index + 1)]
        row += [label(config.settings[axis]) if axis in config.settings else "-" for axis in axes]
        for name in results:
            mean, std = (values[index] for values in statistics[name])
            ranked = name == configs.ranking.column
            text = number(mean, digits)
            if bounds is None:
                text += "" if math.isnan(std) else f" ± {number(std, 2)}"
            elif ranked and np.isfinite(bounds[index]).all():
                text += f" ({' to '.join(number(end, digits) for end in bounds[index])})"
            row.append(
                _steps(text, mean, config, ranked=ranked) if name == STEPS_TO_TARGET else text
            )
        row += [str(config.seeds), str(config.diverged)]
        rows.append([*row, config.status] if with_status else row)
    names = results if how == "mean" else [f"{name} ({how})" for name in results]
    header = ["rank", *axes, *names, "seeds", "diverged", *(["status"] if with_status else [])]
    more = len(configs) - len(top)
    footer = f"and {count(more, 'more config')}" if more else ""
    return Leaderboard([printable(name) for name in header], rows, footer)


def _intervals(configs: RankedConfigs, most: int) -> np.ndarray:
    from gridtrain.analysis.verdict.interval import resampled_intervals  # which imports this

    return resampled_intervals(configs, most)


def digits_of(configs: RankedConfigs) -> int:
    """The significant digits to print: 4, or in double precision enough to order the leaders."""
    if configs.progress.history.values.dtype != np.float64:
        return 4
    means = {mean for mean in configs.score[:_LEADERS].tolist() if not math.isnan(mean)}
    return next(n for n in range(4, 18) if len({number(mean, n) for mean in means}) == len(means))


def _steps(text: str, mean: float, config: RankedConfig, *, ranked: bool) -> str:
    """Steps to the target, with the seeds that never reached it."""
    if config.status != "done":
        return text
    if math.isnan(mean):
        return "never"
    if ranked and (missed := config.seeds - config.results - config.diverged):
        return f"{text} ({missed} never)"
    return text
