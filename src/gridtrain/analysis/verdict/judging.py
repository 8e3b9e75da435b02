"""Gathers the findings about a run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.analysis.verdict.edges import Edge, find_edges, find_losers_edges, split
from gridtrain.analysis.verdict.extension import Extension, extend_axes, extending_command
from gridtrain.analysis.verdict.interval import interval, natural_range
from gridtrain.analysis.verdict.population import about_winners
from gridtrain.analysis.verdict.rivals import compare_with_best, defining_axes
from gridtrain.analysis.verdict.trend import Trend, find_trend
from gridtrain.analysis.verdict.variation import Variation, explain_variation
from gridtrain.analysis.verdict.wording import Line, Wording
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs, rank_configs
from gridtrain.store.view import RunView

if TYPE_CHECKING:
    from gridtrain.analysis.verdict.comparison import Comparison


@dataclass(frozen=True, repr=False)
class Verdict:
    """The findings as data. `str()` gives them as sentences."""

    lines: list[Line]
    best: RankedConfig | None = None
    """None if no config has a result."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the best config's score, on the seeds that chose it. None with one.

    Those in `comparison` also allow for the luck of that choice.
    """
    tied_ranks: np.ndarray | None = field(default=None, compare=False)
    """The places of `tied` in the ranking, from 0."""
    edges: list[Edge] = field(default_factory=list)
    extension: Extension = field(default_factory=dict)
    """The axes that extend the grid past its edges."""
    command: str | None = None
    """The shell command that trains the extension into the same folder."""
    trends: list[Trend] = field(default_factory=list)
    variation: Variation | None = None
    confirmed: list[RankedConfig] = field(default_factory=list)
    """The leaders on fresh seeds, best first."""
    _configs: Sequence[RankedConfig] = field(default=(), compare=False)
    comparison: "Comparison | None" = field(default=None, compare=False)
    """Each value's best under `compare`. `edges` are then those of them all."""
    under_tuned: dict[str, list[Edge]] = field(default_factory=dict)
    """Without `compare`: the edges of each losing optimizer, model or other named choice."""

    @functools.cached_property
    def tied(self) -> list[RankedConfig] | None:
        """The other configs that cannot be told apart from the best. None if that is untested."""
        return None if self.tied_ranks is None else [self._configs[i] for i in self.tied_ranks]

    def __str__(self) -> str:
        return "\n".join(map(str, self.lines))

    __repr__ = __str__


def verdict(view: RunView, configs: RankedConfigs | None = None) -> Verdict:
    """Judges a run. A caller that has `rank_configs(view)` at hand can pass it."""
    if view.lineage:
        return about_winners(view, verdict)
    configs = rank_configs(view) if configs is None else configs
    ranking, say = configs.ranking, Wording(view, configs)
    comparison, compared = _compared(view, configs)
    if not configs or not configs[0].has_result:
        lines = [*say.no_result(), *say.unfinished(), *say.halving(), *say.caveats()]
        return Verdict(lines, comparison=comparison)
    best = configs[0]
    if best.status != "done":
        lines = [*say.best(best, None), *say.unfinished(), *say.incomparable(), *say.caveats()]
        return Verdict(lines, best, comparison=comparison)

    limits = natural_range(configs)
    bounds = functools.partial(interval, sign=ranking.column_sign, limits=limits)
    rivals = compare_with_best(view, configs, limits)
    tied = np.union1d(rivals.tied, rivals.incomparable) if rivals else None
    defining = defining_axes(view, ranking.metric)  # no best value, and no meaningful share
    if comparison:
        owned, losers = {arm.name: arm.edges for arm in comparison.arms}, {}
        if tied is not None:  # no arm that may be the best has a best config that is called beaten
            bests = [arm.ranks[0] for arm in comparison.arms if arm.tied and arm.best.complete]
            tied = np.setdiff1d(np.union1d(tied, bests), 0).astype(int)
    else:
        owned = {"": [edge for edge in find_edges(view, configs) if edge.axis not in defining]}
        losers = find_losers_edges(view, configs, defining)
    edges = [*dict.fromkeys(edge for own in owned.values() for edge in own)]
    extension = extend_axes(view, configs, edges)
    command = extending_command(view.info, extension)
    wider = extend_axes(view, configs, [*edges, *(e for own in losers.values() for e in own)])
    found = (find_trend(config, ranking) for config in configs.leaders())
    trends = [trend for trend in found if trend]
    variation = explain_variation(view, configs)
    confirmed = list(RankedConfigs(view.confirming, ranking))
    confirmed = [config for config in confirmed if config.status in ("done", "diverged")]
    fresh = [(config, bounds(config)) for config in confirmed]
    lines = [
        *(compared or say.best(best, bounds(best))),
        *say.unfinished(),
        *say.caveats(),
        *say.incomparable(),
        *(() if comparison else say.ties(best, rivals)),
        *(() if comparison and comparison.fresh else say.confirmed(fresh)),
        *say.edges(owned, extension, command),
        *say.edges(losers, wider, extending_command(view.info, wider), "Under-tuned"),
        *say.trends(best, trends),
        *say.variation(None if defining else variation),
        *say.budget(_budgets(view, configs, comparison)),
        *say.halving(),
    ]
    return Verdict(
        lines,
        best,
        bounds(best),
        tied,
        edges,
        extension,
        command,
        trends,
        variation,
        confirmed,
        configs,
        comparison,
        losers,
    )


def _compared(view: RunView, configs: RankedConfigs) -> "tuple[Comparison | None, list[Line]]":
    if not (configs and configs.ranking.compare):
        return None, []
    from gridtrain.analysis.verdict.comparison import compare_arms  # late, as it imports SciPy
    from gridtrain.analysis.verdict.comparison.wording import ComparisonWording

    comparison = compare_arms(view, configs)
    return comparison, [*ComparisonWording(view, configs, comparison).lines()]


def _budgets(
    view: RunView, configs: RankedConfigs, comparison: "Comparison | None"
) -> dict[str, np.ndarray]:
    """`best_by_budget` under the name of each arm, or under "" for the whole run."""
    if not (comparison and view.info["options"]["samples"]):
        return {"": best_by_budget(view, configs)}
    parts = {ranks[0]: own for ranks, own in split(configs, configs.arm)}
    return {arm.name: best_by_budget(view, parts[arm.ranks[0]]) for arm in comparison.arms}


def best_by_budget(view: RunView, configs: RankedConfigs) -> np.ndarray:
    """The best finished result among the first 1, 2, ... samples, or NaN. Empty for a full grid."""
    if not view.info["options"]["samples"]:
        return np.zeros(0)
    drawn = np.argsort(np.unique(configs.rank_of_member, return_index=True)[1])
    return np.where(configs.done, configs.score, np.nan)[np.minimum.accumulate(drawn)]
