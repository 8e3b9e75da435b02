"""Gathers the findings about a run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gridtrain.analysis.axes import defining_axes
from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.scores import interval, natural_range
from gridtrain.analysis.standing import standing
from gridtrain.analysis.verdict.comparison import Comparison, compare_arms
from gridtrain.analysis.verdict.comparison.wording import ComparisonWording
from gridtrain.analysis.verdict.edges import Edge, find_edges, find_losers_edges, split
from gridtrain.analysis.verdict.extension import Extension, extend_axes, extending_command
from gridtrain.analysis.verdict.held_out import held_out_lines
from gridtrain.analysis.verdict.population import population_lines
from gridtrain.analysis.verdict.rivals import Rivals, compare_with_best
from gridtrain.analysis.verdict.state import left_out_lines, unfinished_lines
from gridtrain.analysis.verdict.trend import Trend, find_trend
from gridtrain.analysis.verdict.variation import Variation, explain_variation
from gridtrain.analysis.verdict.wording import Line, Wording
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.search.winners import of_winners
from gridtrain.store.view import RunView


@dataclass(frozen=True, repr=False)
class Verdict:
    """Which config is best, and how far to trust that. `str()` gives the findings as sentences."""

    lines: list[Line]
    best: RankedConfig | None = None
    """The first config of the ranking, or None if no config has a result."""
    interval: tuple[float, float] | None = None
    """The 95% interval of the best config's score, on the runs that chose it.

    It is None with one seed or its copies, and has an infinite end if there are too few runs.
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
    comparison: Comparison | None = field(default=None, compare=False)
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
    """Judges a run. A caller that has `standing(view)` at hand can pass it."""
    if view.lineage:
        found = verdict(of_winners(view))
        lines = population_lines(view, found.best, found.lines)
        return replace(found, lines=lines, edges=[], extension={}, command=None, under_tuned={})
    configs = standing(view) if configs is None else configs
    ranking, evidence = configs.ranking, Evidence(configs)
    say = Wording(view, configs, evidence)
    comparison = compare_arms(view, configs, evidence) if configs and ranking.compare else None
    if not configs or not configs[0].has_result:
        lines = [
            *say.no_result(),
            *unfinished_lines(view),
            *say.stopped_by_search(),
            *say.caveats(),
        ]
        return Verdict(lines, comparison=comparison)
    best = configs[0]
    if best.status != "done" or view.grid.marked("").any():
        lines = [*say.best(None), *say.finished(), *unfinished_lines(view, ranking.until)]
        lines += [*say.incomparable(), *say.caveats()]
        return Verdict(lines, best, comparison=comparison)

    limits = natural_range(configs)
    bounds = interval(evidence.samples.take([0]), ranking.column_sign, limits)
    rivals = compare_with_best(view, configs, evidence.samples, limits)
    defining = defining_axes(view, ranking.metric)  # no best value, and no meaningful share

    if comparison:
        edges_of, under_tuned = {arm.name: arm.edges for arm in comparison.arms}, {}
    else:
        edges_of = {"": [edge for edge in find_edges(view, configs) if edge.axis not in defining]}
        under_tuned = find_losers_edges(view, configs, defining)
    edges = list(dict.fromkeys(edge for own in edges_of.values() for edge in own))
    extension = extend_axes(view, configs, edges)
    command = extending_command(view.info, extension)
    losers_edges = [edge for own in under_tuned.values() for edge in own]
    wider = extend_axes(view, configs, edges + losers_edges)

    leaders_trends = [find_trend(config, ranking) for config in configs.leaders()]
    trends = [trend for trend in leaders_trends if trend]
    variation = explain_variation(view, configs)
    confirming = RankedConfigs(view.confirming, ranking)
    confirmed = [config for config in confirming if config.status in ("done", "diverged")]

    if comparison:
        lines = list(ComparisonWording(view, configs, evidence, comparison).lines())
    else:
        lines = list(say.best(bounds))
    lines += [*unfinished_lines(view), *say.missing(), *say.caveats(), *say.incomparable()]
    if not comparison:
        lines += say.ties(rivals)
    if not (comparison and comparison.fresh):
        lines += say.confirmed(confirming, limits)
    lines += held_out_lines(view, best, ranking)
    lines += say.edges(edges_of, extension, command)
    beyond = {} if wider == extension else wider  # one command is not printed twice
    lines += say.edges(under_tuned, beyond, extending_command(view.info, beyond), "Under-tuned")
    lines += say.trends(best, trends)
    if not defining:
        lines += say.variation(variation)
    lines += say.budget(_budgets(view, configs, comparison))
    lines += [*say.stopped_by_search(), *left_out_lines(view)]
    return Verdict(
        lines,
        best,
        interval=bounds,
        tied_ranks=_tied_ranks(rivals, comparison),
        edges=edges,
        extension=extension,
        command=command,
        trends=trends,
        variation=variation,
        confirmed=confirmed,
        _configs=configs,
        comparison=comparison,
        under_tuned=under_tuned,
    )


def _tied_ranks(rivals: Rivals | None, comparison: Comparison | None) -> np.ndarray | None:
    """The ranks of the configs that the best is not shown to beat. None if that is untested."""
    if rivals is None:
        return None
    tied = np.union1d(rivals.tied, rivals.incomparable)
    if comparison is None:
        return tied
    # An arm that may be the best must not have its best config called beaten.
    bests = [arm.ranks[0] for arm in comparison.arms if arm.tied and arm.best.complete]
    return np.setdiff1d(np.union1d(tied, bests), 0).astype(int)


def _budgets(
    view: RunView, configs: RankedConfigs, comparison: Comparison | None
) -> dict[str, np.ndarray]:
    """`_best_by_budget` under the name of each arm, or under "" for the whole run."""
    if not (comparison and view.info["options"]["samples"]):
        return {"": _best_by_budget(view, configs)}
    parts = {ranks[0]: own for ranks, own in split(configs, configs.arm)}
    return {arm.name: _best_by_budget(view, parts[arm.ranks[0]]) for arm in comparison.arms}


def _best_by_budget(view: RunView, configs: RankedConfigs) -> np.ndarray:
    """The best finished result among the first 1, 2, ... samples, or NaN. Empty for a full grid."""
    if not view.info["options"]["samples"]:
        return np.zeros(0)
    drawn = np.argsort(np.unique(configs.rank_of_member, return_index=True)[1])
    return np.where(configs.done, configs.score, np.nan)[np.minimum.accumulate(drawn)]
