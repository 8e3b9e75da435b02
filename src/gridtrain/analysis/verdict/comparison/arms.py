"""Gathers the findings about each arm of a run, and about the arms together."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gridtrain.analysis.axes import combined, config_axes, distinct, levels, numbers
from gridtrain.analysis.verdict.comparison.gaps import least_leads
from gridtrain.analysis.verdict.comparison.rates import Optimum, find_optimum, rate_axis
from gridtrain.analysis.verdict.comparison.samples import Samples, student
from gridtrain.analysis.verdict.comparison.scaling import Scaling, find_scalings
from gridtrain.analysis.verdict.comparison.selection import Estimate, Side, estimate
from gridtrain.analysis.verdict.edges import Edge, find_edges, split
from gridtrain.analysis.verdict.interval import Bounds, interval, natural_range
from gridtrain.analysis.verdict.rivals import defining_axes
from gridtrain.analysis.verdict.ties import comparison_of
from gridtrain.grid.table import rows_by
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import describe, label, printable

_MOST_TESTED = 256  # of an arm's configs. The rest count as contenders as the last of these do


@dataclass(frozen=True)
class Gap:
    """How much worse an arm is than the first, with its interval."""

    size: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True, eq=False)
class Arm:
    """One value of the compared axes. A number that cannot be told is NaN."""

    name: str
    settings: dict[str, Any]
    """Its value of each compared axis."""
    best: RankedConfig
    ranks: np.ndarray = field(repr=False)
    """The places of its configs in the run's ranking, from 0."""
    tuned: list[str]
    """The axes along which its configs differ."""
    edges: list[Edge]
    optimum: Optimum | None
    """Along `Comparison.rate`."""
    fresh: RankedConfig | None
    """Its best config on `confirm`'s seeds, if the comparison uses those."""
    failed: int
    """How many of its configs raised an error."""
    status: str
    """`done`, `unstable` if a seed of its best has no value, or else that config's status."""
    score: float
    seeds: int
    """How many seeds give the score."""
    low: float = math.nan
    high: float = math.nan
    """The 95% interval of its true best among the configs that finished."""
    tied: bool = True
    """Whether it could be the best arm: it has a sound score or may get one, and none beats it."""
    gap: Gap = Gap()
    chosen_gap: Gap = Gap()
    """On fresh seeds alone: the gap between the two chosen configs, which may not be the best."""

    @property
    def found(self) -> dict[str, Any]:
        """The settings of its best config, or the compared ones alone if none has a score."""
        return self.settings if math.isnan(self.score) else self.best.settings


@dataclass(frozen=True)
class Comparison:
    """The findings of `compare`."""

    axes: tuple[str, ...]
    arms: list[Arm]
    """Best first."""
    apart: np.ndarray = field(repr=False, compare=False)
    """[arms, arms]: whether the row is shown to beat the column."""
    rate: str | None
    """The tuned axis whose optimum is given: the learning rate, if that is one."""
    scalings: list[Scaling]
    shown: list[str]
    """The axes that name a config: the compared ones, and then the tuned."""
    digits: int
    """Enough to tell the compared values apart."""

    @property
    def fresh(self) -> bool:
        """Whether `confirm`'s seeds have a part in the scores."""
        return any(arm.fresh and arm.status == "done" for arm in self.arms)


@np.errstate(over="ignore", invalid="ignore")  # squares of scores that blew up
def compare_arms(view: RunView, configs: RankedConfigs) -> Comparison:
    """Compares the arms of a run that has `compare`."""
    ranking, reader = configs.ranking, _ArmReader(view, configs)
    found = [reader.read(ranks, own) for ranks, own in split(configs, configs.arm)]
    found.sort(key=lambda each: _place(each[0], ranking.column_sign))
    arms, estimates = [arm for arm, _ in found], [each for _, each in found]

    firsts = np.array([arm.ranks[0] for arm in arms])
    definition = reader.definition[firsts]
    leads, chosen = np.full((2, len(arms), len(arms)), np.nan)
    tested = np.flatnonzero([each is not None for each in estimates])
    for rows in (tested[part] for part in rows_by(definition[tested])):
        alike = [each for row in rows if (each := estimates[row])]
        step = _resolution([arms[row] for row in rows])
        leads[np.ix_(rows, rows)] = least_leads(alike, step)
        if not any(each.is_flattered for each in alike):
            bare = [replace(each, better=Side()) for each in alike]
            chosen[np.ix_(rows, rows)] = least_leads(bare, step)

    apart, first = leads > 0, arms[0]
    if len(rows := tested[definition[tested] == definition[0]]) > 1 and rows[0] == 0:
        blown_up = _blown_up([arms[row] for row in rows], ranking.column_sign, reader.limits)
        rows = rows[blown_up & ~apart[0, rows]]
        apart[0, rows], leads[0, rows], leads[rows, 0] = True, 0, -np.inf
    for row, arm in enumerate(arms):
        is_comparable = definition[row] == definition[0] and "unstable" not in (
            arm.status,
            first.status,
        )
        size = ranking.column_sign * (arm.score - first.score) + 0.0 if is_comparable else math.nan
        gaps = [Gap(size, float(m[0, row]), 0.0 - float(m[row, 0])) for m in (leads, chosen)]
        is_out = arm.status in ("diverged", "unstable") or bool(apart[:, row].any())
        arms[row] = replace(arm, tied=not is_out, gap=gaps[0], chosen_gap=gaps[1])
    scalings = find_scalings(ranking.compare, arms, apart, reader.digits)
    shown = [*dict.fromkeys([*ranking.compare, *config_axes(view)])]
    return Comparison(ranking.compare, arms, apart, reader.rate, scalings, shown, reader.digits)


def _place(arm: Arm, sign: int) -> tuple[int, float, int]:
    """Sound scores first. The other arms keep the order of the run's ranking."""
    is_sound = arm.best.complete and arm.status != "unstable"
    return not is_sound, sign * arm.score if is_sound else 0, arm.ranks[0]


def _blown_up(arms: list[Arm], sign: int, limits: Bounds) -> np.ndarray:
    """[arms]: which have scores too large for the first's, however widely they scatter."""
    scores = [(arm.fresh or arm.best).scores for arm in arms]
    owners = np.repeat(range(len(arms)), [*map(len, scores)])
    seeds = np.concatenate([range(len(own)) for own in scores])
    test = comparison_of(np.concatenate(scores), owners, seeds, arms[0].best.aggregate)
    return test.blown_up(limits[0] if sign == 1 else -limits[1])


def _digits(configs: RankedConfigs) -> int:
    axes = [distinct(configs.column(axis)) for axis in configs.ranking.compare]
    floats = [[value for value in values if isinstance(value, float)] for values in axes]
    for digits in range(4, 17):
        if all(len({label(value, digits) for value in own}) == len(own) for own in floats):
            return digits
    return 17


def _resolution(arms: list[Arm]) -> float:
    """The smallest step between two members' scores, or 0 if seeds make no difference."""
    scored = [arm.fresh or arm.best for arm in arms]
    values = np.concatenate([config.values for config in scored])
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return float(steps.min()) if any(config.std > 0 for config in scored) else 0.0


class _ArmReader:
    """Finds what can be said of one arm alone."""

    def __init__(self, view: RunView, configs: RankedConfigs) -> None:
        ranking = self._ranking = configs.ranking
        self._view, self._configs = view, configs
        self.limits, self.digits = natural_range(configs), _digits(configs)
        self._defining = defining_axes(view, ranking.metric)
        self._others = [axis for axis in config_axes(view) if axis not in ranking.compare]
        self._seeds = ranking.draws(view.grid.table)
        keys = [levels(configs.column(axis)) for axis in self._defining]
        self.definition = combined(keys, len(configs))
        """[configs]: equal where the metric is defined alike."""
        self.rate = rate_axis(configs, [a for a in self._others if a not in self._defining])
        self._early: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        self._confirmed = RankedConfigs(view.confirming, ranking)
        self._fresh_seeds = len(view.grid) + ranking.draws(view.confirming.table)
        ended = np.flatnonzero(np.isin(self._confirmed.status, ("done", "diverged")))
        self._fresh = dict(zip(self._confirmed.config[ended], ended.tolist(), strict=True))
        if any(leader.config not in self._fresh for leader in configs.leaders()):
            self._fresh = {}  # confirmed under another ranking, or not yet: arms would not pair

    def read(self, ranks: np.ndarray, own: RankedConfigs) -> tuple[Arm, Estimate | None]:
        """`own` are the configs at these `ranks`, ranked among themselves."""
        ranking, best = self._ranking, self._configs[ranks[0]]
        place = self._fresh.get(best.config)
        fresh = None if place is None else self._confirmed[place]
        status: str = "pending" if "pending" in own.status else best.status
        if best.status == "done" and not (best.complete and (fresh is None or fresh.complete)):
            status = "unstable"

        # A config whose metric is defined otherwise than the best's is no rival of it.
        alike = self.definition[ranks] == self.definition[ranks[0]]
        rivals = np.flatnonzero(alike & own.complete)
        tuned = [axis for axis in self._others if np.ptp(levels(own.column(axis)))]
        edges = find_edges(self._view, own) if best.status in ("done", "diverged") else []
        settings = {key: best.settings[key] for key in ranking.compare if key in best.settings}
        nameless = f"no {printable(' or '.join(ranking.compare))}"  # a part of a joined grid
        arm = Arm(
            name=describe(settings, settings, self.digits) if settings else nameless,
            settings=settings,
            best=best,
            ranks=ranks,
            tuned=tuned,
            edges=[edge for edge in edges if edge.axis not in self._defining],
            optimum=None,
            fresh=fresh,
            failed=int((own.status == "failed").sum()),
            status=status,
            score=best.score if best.status == "done" else math.nan,
            seeds=best.seeds,
        )
        if status != "done":
            return arm, None

        tuning = self._samples(ranks[rivals], self._configs.score_of_member)
        near = tuning.contenders.rows
        stopped, more = self._stopped(ranks[alike], own)
        possible = np.union1d(rivals[near], np.searchsorted(ranks, stopped))
        arm = replace(arm, optimum=self._optimum(own, alike, possible, tuned))
        again = None if place is None else self._fresh_samples(place)
        untested = round((len(rivals) - len(tuning.table)) * _last_share(near, len(tuning.table)))
        found = estimate(tuning, again, untested, len(stopped) + more)
        return (self._with_interval(arm, found) if found else replace(arm, fresh=None)), found

    def _samples(self, ranks: np.ndarray, scores: np.ndarray) -> Samples:
        """`scores` has shape [members]."""
        each = [self._configs.rows(rank) for rank in ranks[:_MOST_TESTED].tolist()]
        rows, owners = np.concatenate(each), np.repeat(range(len(each)), [*map(len, each)])
        return Samples.of(scores[rows], owners, self._seeds[rows], self._ranking.aggregate)

    def _fresh_samples(self, place: int) -> Samples:
        rows = self._confirmed.rows(place)
        scores, seeds = self._confirmed.score_of_member[rows], self._fresh_seeds[rows]
        return Samples.of(scores, 0 * rows, seeds, self._ranking.aggregate)

    def _stopped(self, ranks: np.ndarray, own: RankedConfigs) -> tuple[np.ndarray, int]:
        """The stopped configs that were contenders at halving's first cut, and how many more."""
        if not (halved := own.progress.stopped_by_search).any():
            return ranks[:0], 0
        cut = int(own.progress.step[halved].min())
        if cut not in self._early:
            grid = self._view.grid
            scores = self._ranking.scores(grid, np.full(len(grid), cut))
            self._early[cut] = (
                scores,
                self._ranking.config_scores(scores, self._configs.rank_of_member),
            )
        scores, of_config = self._early[cut]
        ranks = ranks[np.isfinite(of_config[ranks])]
        if not len(ranks := ranks[np.argsort(of_config[ranks], kind="stable")]):
            return ranks, 0
        near = self._samples(ranks, scores).contenders.rows
        untested = max(len(ranks) - _MOST_TESTED, 0) * _last_share(near, _MOST_TESTED)
        return ranks[near][self._configs.status[ranks[near]] == "stopped"], int(untested)

    def _optimum(
        self, own: RankedConfigs, alike: np.ndarray, near: np.ndarray, tuned: list[str]
    ) -> Optimum | None:
        if self.rate not in tuned:
            return None
        rates = np.where(alike & (own.status != "failed"), numbers(own.column(self.rate)), np.nan)
        scores = np.where(own.complete, self._ranking.column_sign * own.score, np.inf)
        scattered = bool(self._view.info["options"]["samples"]) and len(tuned) > 1
        return find_optimum(rates, scores, near if own.seeds[0] > 1 else None, scattered=scattered)

    def _with_interval(self, arm: Arm, found: Estimate) -> Arm:
        sign, limits = self._ranking.column_sign, self.limits
        ends, score = sign * np.array(found.interval), sign * found.score
        config = arm.fresh if arm.fresh and not found.is_flattered else arm.best
        if config.seeds == found.seeds and (own := interval(config, sign, limits)):
            # Its own interval is stretched for a skewed loss, and so is the one that has its luck.
            plain = config.mean + student(config.seeds - 1) * config.std / math.sqrt(config.seeds)
            stretch = own[1] / plain if config.aggregate == "mean" and 0 < plain < own[1] else 1
            ends = np.array([*ends, *own, stretch * ends.max()])
        low, high = max(ends.min(), min(limits[0], score)), min(ends.max(), max(limits[1], score))
        return replace(arm, score=score, seeds=found.seeds, low=float(low), high=float(high))


def _last_share(near: np.ndarray, tested: int) -> float:
    """The share of contenders in the last quarter of the configs that were tested."""
    return float(np.isin(np.arange(tested * 3 // 4, tested), near).mean())
