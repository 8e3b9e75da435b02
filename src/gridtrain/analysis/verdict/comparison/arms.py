"""Gathers the findings about each arm of a run, and about the arms together."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gridtrain.analysis.axes import combined, config_axes, defining_axes, distinct, levels, numbers
from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.scores import best_possible, clipped, interval, natural_range
from gridtrain.analysis.statistics.gaps import least_leads
from gridtrain.analysis.statistics.intervals import student_reach
from gridtrain.analysis.statistics.optimum import Optimum, find_optimum
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.selection import Estimate, Side, estimate
from gridtrain.analysis.statistics.ties import always_behind, blown_up, contenders
from gridtrain.analysis.verdict.comparison.findings import ArmResult, Gap
from gridtrain.analysis.verdict.comparison.scaling import Scaling, find_scalings
from gridtrain.analysis.verdict.edges import RATE, find_edges, is_tunable, split
from gridtrain.search.blank_folds import scores_at
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import RunView
from gridtrain.text import describe, label, printable

_MOST_TESTED = 256  # of an arm's configs. The rest count as contenders as the last of these do


@dataclass(frozen=True)
class Comparison:
    """The findings of `compare`."""

    axes: tuple[str, ...]
    arms: list[ArmResult]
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
def compare_arms(
    view: RunView, configs: RankedConfigs, evidence: Evidence | None = None
) -> Comparison:
    """Compares the arms of a run that has `compare`."""
    ranking, reader = configs.ranking, _ArmReader(view, configs, evidence or Evidence(configs))
    found = [reader.read(ranks, own) for ranks, own in split(configs, configs.arm)]
    found.sort(key=lambda each: _place(each[0], ranking))
    arms, estimates = [arm for arm, _ in found], [each for _, each in found]

    definition = reader.definition[[arm.ranks[0] for arm in arms]]
    scored = reader.scored(arms)
    leads, chosen_leads = _leads(estimates, definition, scored)
    apart = leads > 0

    # No t-test rejects an arm that has blown up, so the first arm's rivals get a second test.
    is_alike = definition == definition[0]
    rows = np.flatnonzero(is_alike & [each is not None for each in estimates])
    if len(rows) > 1 and rows[0] == 0:
        floor = best_possible(reader.limits, ranking.column_sign)
        rows = rows[blown_up(scored.take(rows), floor) & ~apart[0, rows]]
        apart[0, rows] = True
        leads[0, rows] = 0
        leads[rows, 0] = -np.inf

    first, has_lost = arms[0], always_behind(scored)
    for row, arm in enumerate(arms):
        size = math.nan
        if is_alike[row] and "unstable" not in (arm.status, first.status):
            size = ranking.column_sign * (arm.score - first.score) + 0.0  # never -0
        is_out = arm.status in ("diverged", "unstable") or apart[:, row].any()
        gap, chosen_gap = _gap(size, leads, row), _gap(size, chosen_leads, row)
        arms[row] = replace(
            arm, tied=not is_out, gap=gap, chosen_gap=chosen_gap, always_behind=bool(has_lost[row])
        )
    scalings = find_scalings(ranking.compare, arms, apart, reader.digits)
    shown = list(dict.fromkeys([*ranking.compare, *config_axes(view)]))
    return Comparison(ranking.compare, arms, apart, reader.rate, scalings, shown, reader.digits)


def _leads(
    estimates: list[Estimate | None], definition: np.ndarray, scored: Samples
) -> tuple[np.ndarray, np.ndarray]:
    """`least_leads` between the arms' true bests, and between their chosen configs.

    Both are [arms, arms], with NaN for a pair that is not tested. Arms are tested against each
    other if they have estimates and the same `definition` of the metric. Their chosen configs are
    if all their scores come from fresh seeds.
    """
    leads, chosen_leads = np.full((2, len(estimates), len(estimates)), np.nan)
    tested = {row: each for row, each in enumerate(estimates) if each is not None}
    for kind in np.unique(definition[list(tested)]):
        rows = [row for row in tested if definition[row] == kind]
        alike = [tested[row] for row in rows]
        step = scored.take(rows).resolution * scored.widening[rows].max()
        leads[np.ix_(rows, rows)] = least_leads(alike, step)
        if not any(each.is_flattered for each in alike):
            chosen = [replace(each, better=Side()) for each in alike]
            chosen_leads[np.ix_(rows, rows)] = least_leads(chosen, step)
    return leads, chosen_leads


def _gap(size: float, leads: np.ndarray, row: int) -> Gap:
    """The gap from the first arm to the one in this row of `leads`."""
    return Gap(size, float(leads[0, row]), 0.0 - float(leads[row, 0]))  # never -0


def _place(arm: ArmResult, ranking: Ranking) -> tuple[int, float, int]:
    """A sort key: sound scores first, and then the other arms in the order of the run's ranking."""
    is_sound = arm.best.complete and arm.status != "unstable" and ranking.until is None
    sign = ranking.column_sign
    return not is_sound, sign * arm.score if is_sound else 0, arm.ranks[0]


def _digits(configs: RankedConfigs) -> int:
    """The fewest significant digits, from 4, that tell the compared values apart."""
    axes = [distinct(configs.column(axis)) for axis in configs.ranking.compare]
    floats = [[value for value in values if isinstance(value, float)] for values in axes]
    for digits in range(4, 17):
        if all(len({label(value, digits) for value in own}) == len(own) for own in floats):
            return digits
    return 17


def _rate_axis(configs: RankedConfigs, axes: list[str]) -> str | None:
    """The learning rate if an arm tried three, or else the first of `axes` for which one did."""
    for axis in sorted(filter(is_tunable, axes), key=lambda axis: not RATE.fullmatch(axis)):
        values = numbers(configs.column(axis))
        arms, _ = np.unique([configs.arm[values > 0], values[values > 0]], axis=1)
        if np.bincount(arms.astype(int)).max(initial=0) >= 3:
            return axis
    return None


class _ArmReader:
    """Finds what can be said of one arm alone."""

    def __init__(self, view: RunView, configs: RankedConfigs, evidence: Evidence) -> None:
        ranking, self._evidence = configs.ranking, evidence
        self._view, self._configs, self._ranking = view, configs, ranking
        self.limits, self.digits = natural_range(configs), _digits(configs)
        self._defining = defining_axes(view, ranking.metric)
        self._others = [axis for axis in config_axes(view) if axis not in ranking.compare]
        keys = [levels(configs.column(axis)) for axis in self._defining]
        self.definition = combined(keys, len(configs))
        """[configs]: equal where the metric is defined alike."""
        self.rate = _rate_axis(configs, [a for a in self._others if a not in self._defining])
        self._early: dict[int, Samples] = {}
        """By the step of a cut by halving, the configs' samples there."""

        self._confirmed = RankedConfigs(view.confirming, ranking)
        self._fresh_evidence = Evidence(self._confirmed)
        ended = np.flatnonzero(np.isin(self._confirmed.status, ("done", "diverged")))
        self._fresh = dict(zip(self._confirmed.config[ended], ended.tolist(), strict=True))
        if any(leader.config not in self._fresh for leader in configs.leaders()):
            self._fresh = {}  # confirmed under another ranking, or not yet: arms would not pair
        if evidence.unit != "seed":
            self._fresh = {}  # fresh seeds are scored on the very folds that chose the config

    def scored(self, arms: list[ArmResult]) -> Samples:
        """The samples of each arm's best config, on fresh seeds if the first arm has those."""
        if arms[0].fresh is None:
            return self._evidence.samples.take([arm.ranks[0] for arm in arms])
        # An arm without them is not tested, so any row will do for it.
        places = [self._fresh.get(arm.best.config, 0) for arm in arms]
        return self._fresh_evidence.samples.take(places)

    def read(self, ranks: np.ndarray, own: RankedConfigs) -> tuple[ArmResult, Estimate | None]:
        """One arm's findings, and its estimate if it can be tested against other arms.

        Args:
            ranks: The places of its configs in the run's ranking.
            own: Those configs, ranked among themselves.
        """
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
        arm = ArmResult(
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
            seeds=int(self._evidence.samples.counts[ranks[0]]),
        )
        if ranking.until is not None and status in ("done", "pending"):
            return replace(arm, score=best.score), None
        if status != "done":
            return arm, None

        tuning = self._evidence.samples.take(ranks[rivals][:_MOST_TESTED])
        tied = contenders(tuning, best_possible(self.limits, ranking.column_sign))
        near = np.flatnonzero(tied)
        stopped, more = self._stopped(ranks[alike], own)
        possible = np.union1d(rivals[near], np.searchsorted(ranks, stopped))
        is_tested = tuning.counts[0] > 1 and not tuning.copies.all()
        arm = replace(
            arm, optimum=self._optimum(own, alike, possible if is_tested else None, tuned)
        )
        again = None if place is None else self._fresh_evidence.samples.take([place])
        untested = round((len(rivals) - len(tuning)) * _last_share(near, len(tuning)))
        found = estimate(tuning, again, untested, len(stopped) + more, tied)
        if found is None:
            return replace(arm, fresh=None), None
        alone = tuning.take([0]) if again is None or found.is_flattered else again
        return self._with_interval(arm, found, alone), found

    def _stopped(self, ranks: np.ndarray, own: RankedConfigs) -> tuple[np.ndarray, int]:
        """The configs that halving stopped though they could have been the best at its first cut.

        Returns their ranks, and an estimate of how many more there are among the untested.
        """
        halved = own.progress.stopped_by_search
        if not halved.any():
            return ranks[:0], 0
        cut = int(own.progress.step[halved].min())
        if cut not in self._early:
            grid = self._view.grid
            scores = scores_at(grid, self._ranking, np.full(len(grid), cut))
            self._early[cut] = self._evidence.samples_of(scores)
        early = self._early[cut]
        ranks = ranks[np.isfinite(early.scores[ranks])]
        ranks = ranks[np.argsort(early.scores[ranks], kind="stable")]
        if not len(ranks):
            return ranks, 0
        near = np.flatnonzero(contenders(early.take(ranks[:_MOST_TESTED])))
        untested = max(len(ranks) - _MOST_TESTED, 0) * _last_share(near, _MOST_TESTED)
        return ranks[near][self._configs.status[ranks[near]] == "stopped"], int(untested)

    def _optimum(
        self, own: RankedConfigs, alike: np.ndarray, near: np.ndarray | None, tuned: list[str]
    ) -> Optimum | None:
        """The arm's best rate. `near` are the places in `own` of configs that may be the best."""
        if self.rate not in tuned:
            return None
        rates = np.where(alike & (own.status != "failed"), numbers(own.column(self.rate)), np.nan)
        scores = np.where(own.complete, self._ranking.column_sign * own.score, np.inf)
        scattered = bool(self._view.info["options"]["samples"]) and len(tuned) > 1
        return find_optimum(rates, scores, near, scattered=scattered)

    def _with_interval(self, arm: ArmResult, found: Estimate, alone: Samples) -> ArmResult:
        """The arm with the score and the interval of its estimate, in the metric's own sign.

        `alone` are the samples of its best config, whose own interval that one takes in.
        """
        sign, limits = self._ranking.column_sign, self.limits
        ends, score = sign * np.array(found.interval), sign * found.score
        arm = replace(arm, score=score, is_flattered=found.is_flattered)
        if found.is_copied:
            return replace(arm, seeds=1)
        own = interval(alone, sign, limits) if alone.counts[0] == found.units else None
        if own is not None:
            # Its own interval is stretched for a skewed loss, and so is the one that has its luck.
            plain = score + student_reach(alone)[0]
            is_stretched = alone.aggregate == "mean" and 0 < plain < own[1]
            ends = np.array([*ends, *own, (own[1] / plain if is_stretched else 1) * ends.max()])
        low, high = clipped((ends.min(), ends.max()), limits, score)
        if np.isinf(ends.min()):  # which the metric's limits would turn into an interval
            low, high = -math.inf, math.inf
        return replace(arm, seeds=found.units, low=float(low), high=float(high))


def _last_share(near: np.ndarray, tested: int) -> float:
    """The share of contenders in the last quarter of the configs that were tested."""
    return float(np.isin(np.arange(tested * 3 // 4, tested), near).mean())
