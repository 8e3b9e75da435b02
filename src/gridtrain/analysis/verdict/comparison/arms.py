"""Gathers the findings about each arm of a run, and about the arms together."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gridtrain.analysis.axes import combined, config_axes, defining_axes, distinct, levels, numbers
from gridtrain.analysis.scores import best_possible, clipped, interval, natural_range
from gridtrain.analysis.statistics import noise
from gridtrain.analysis.statistics.gaps import least_leads
from gridtrain.analysis.statistics.intervals import Bounds, student_interval
from gridtrain.analysis.statistics.optimum import Optimum, find_optimum
from gridtrain.analysis.statistics.samples import Samples
from gridtrain.analysis.statistics.selection import Estimate, Side, estimate
from gridtrain.analysis.statistics.ties import tie_test
from gridtrain.analysis.verdict.comparison.findings import ArmResult, Gap
from gridtrain.analysis.verdict.comparison.scaling import Scaling, find_scalings
from gridtrain.analysis.verdict.edges import RATE, find_edges, is_tunable, split
from gridtrain.search.ranked_configs import RankedConfigs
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
def compare_arms(view: RunView, configs: RankedConfigs) -> Comparison:
    """Compares the arms of a run that has `compare`."""
    ranking, reader = configs.ranking, _ArmReader(view, configs)
    found = [reader.read(ranks, own) for ranks, own in split(configs, configs.arm)]
    found.sort(key=lambda each: _place(each[0], ranking.column_sign))
    arms, estimates = [arm for arm, _ in found], [each for _, each in found]

    definition = reader.definition[[arm.ranks[0] for arm in arms]]
    leads, chosen_leads = _leads(arms, estimates, definition)
    apart = leads > 0

    # No t-test rejects an arm that has blown up, so the first arm's rivals get a second test.
    is_alike = definition == definition[0]
    rows = np.flatnonzero(is_alike & [each is not None for each in estimates])
    if len(rows) > 1 and rows[0] == 0:
        blown_up = _blown_up([arms[row] for row in rows], ranking.column_sign, reader.limits)
        rows = rows[blown_up & ~apart[0, rows]]
        apart[0, rows] = True
        leads[0, rows] = 0
        leads[rows, 0] = -np.inf

    first = arms[0]
    for row, arm in enumerate(arms):
        size = math.nan
        if is_alike[row] and "unstable" not in (arm.status, first.status):
            size = ranking.column_sign * (arm.score - first.score) + 0.0  # never -0
        is_out = arm.status in ("diverged", "unstable") or apart[:, row].any()
        gap, chosen_gap = _gap(size, leads, row), _gap(size, chosen_leads, row)
        arms[row] = replace(arm, tied=not is_out, gap=gap, chosen_gap=chosen_gap)
    scalings = find_scalings(ranking.compare, arms, apart, reader.digits)
    shown = list(dict.fromkeys([*ranking.compare, *config_axes(view)]))
    return Comparison(ranking.compare, arms, apart, reader.rate, scalings, shown, reader.digits)


def _leads(
    arms: list[ArmResult], estimates: list[Estimate | None], definition: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`least_leads` between the arms' true bests, and between their chosen configs.

    Both are [arms, arms], with NaN for a pair that is not tested. Arms are tested against each
    other if they have estimates and the same `definition` of the metric. Their chosen configs are
    if all their scores come from fresh seeds.
    """
    leads, chosen_leads = np.full((2, len(arms), len(arms)), np.nan)
    tested = {row: each for row, each in enumerate(estimates) if each is not None}
    for kind in np.unique(definition[list(tested)]):
        rows = [row for row in tested if definition[row] == kind]
        alike = [tested[row] for row in rows]
        configs = [arms[row].scored for row in rows]
        values = np.concatenate([config.values for config in configs])
        step = noise.resolution(values, np.array([config.std for config in configs]))
        leads[np.ix_(rows, rows)] = least_leads(alike, step)
        if not any(each.is_flattered for each in alike):
            chosen = [replace(each, better=Side()) for each in alike]
            chosen_leads[np.ix_(rows, rows)] = least_leads(chosen, step)
    return leads, chosen_leads


def _gap(size: float, leads: np.ndarray, row: int) -> Gap:
    """The gap from the first arm to the one in this row of `leads`."""
    return Gap(size, float(leads[0, row]), 0.0 - float(leads[row, 0]))  # never -0


def _place(arm: ArmResult, sign: int) -> tuple[int, float, int]:
    """A sort key: sound scores first, and then the other arms in the order of the run's ranking."""
    is_sound = arm.best.complete and arm.status != "unstable"
    return not is_sound, sign * arm.score if is_sound else 0, arm.ranks[0]


def _blown_up(arms: list[ArmResult], sign: int, limits: Bounds) -> np.ndarray:
    """[arms]: which have scores too large for the first's, however widely they scatter."""
    scores = [arm.scored.scores for arm in arms]
    owners = np.repeat(range(len(arms)), [len(own) for own in scores])
    seeds = np.concatenate([range(len(own)) for own in scores])
    test = tie_test(np.concatenate(scores), owners, seeds, arms[0].best.aggregate)
    return test.blown_up(best_possible(limits, sign))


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

    def __init__(self, view: RunView, configs: RankedConfigs) -> None:
        ranking = configs.ranking
        self._view, self._configs, self._ranking = view, configs, ranking
        self.limits, self.digits = natural_range(configs), _digits(configs)
        self._defining = defining_axes(view, ranking.metric)
        self._others = [axis for axis in config_axes(view) if axis not in ranking.compare]
        self._seeds = ranking.draws(view.grid.table)
        keys = [levels(configs.column(axis)) for axis in self._defining]
        self.definition = combined(keys, len(configs))
        """[configs]: equal where the metric is defined alike."""
        self.rate = _rate_axis(configs, [a for a in self._others if a not in self._defining])
        self._early: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        """By the step of a cut by halving, the members' and the configs' scores there."""

        self._confirmed = RankedConfigs(view.confirming, ranking)
        self._fresh_seeds = len(view.grid) + ranking.draws(view.confirming.table)
        ended = np.flatnonzero(np.isin(self._confirmed.status, ("done", "diverged")))
        self._fresh = dict(zip(self._confirmed.config[ended], ended.tolist(), strict=True))
        if any(leader.config not in self._fresh for leader in configs.leaders()):
            self._fresh = {}  # confirmed under another ranking, or not yet: arms would not pair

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
        if found is None:
            return replace(arm, fresh=None), None
        return self._with_interval(arm, found), found

    def _samples(self, ranks: np.ndarray, scores: np.ndarray) -> Samples:
        """The samples of the configs at these ranks, from the `scores` of all members."""
        members = [self._configs.rows(rank) for rank in ranks[:_MOST_TESTED].tolist()]
        rows = np.concatenate(members)
        owners = np.repeat(range(len(members)), [len(own) for own in members])
        return Samples.of(scores[rows], owners, self._seeds[rows], self._ranking.aggregate)

    def _fresh_samples(self, place: int) -> Samples:
        """The samples of the config at this rank among those that `confirm` trained again."""
        rows = self._confirmed.rows(place)
        scores, seeds = self._confirmed.score_of_member[rows], self._fresh_seeds[rows]
        return Samples.of(scores, np.zeros_like(rows), seeds, self._ranking.aggregate)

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
            scores = self._ranking.scores(grid, np.full(len(grid), cut))
            of_config = self._ranking.config_scores(scores, self._configs.rank_of_member)
            self._early[cut] = scores, of_config
        scores, of_config = self._early[cut]
        ranks = ranks[np.isfinite(of_config[ranks])]
        ranks = ranks[np.argsort(of_config[ranks], kind="stable")]
        if not len(ranks):
            return ranks, 0
        near = self._samples(ranks, scores).contenders.rows
        untested = max(len(ranks) - _MOST_TESTED, 0) * _last_share(near, _MOST_TESTED)
        return ranks[near][self._configs.status[ranks[near]] == "stopped"], int(untested)

    def _optimum(
        self, own: RankedConfigs, alike: np.ndarray, near: np.ndarray, tuned: list[str]
    ) -> Optimum | None:
        """The arm's best rate. `near` are the places in `own` of configs that may be the best."""
        if self.rate not in tuned:
            return None
        rates = np.where(alike & (own.status != "failed"), numbers(own.column(self.rate)), np.nan)
        scores = np.where(own.complete, self._ranking.column_sign * own.score, np.inf)
        scattered = bool(self._view.info["options"]["samples"]) and len(tuned) > 1
        return find_optimum(rates, scores, near if own.seeds[0] > 1 else None, scattered=scattered)

    def _with_interval(self, arm: ArmResult, found: Estimate) -> ArmResult:
        """The arm with the score and the interval of its estimate, in the metric's own sign."""
        sign, limits = self._ranking.column_sign, self.limits
        ends, score = sign * np.array(found.interval), sign * found.score
        config = arm.fresh if arm.fresh and not found.is_flattered else arm.best
        own = interval(config, sign, limits) if config.seeds == found.seeds else None
        if own is not None:
            # Its own interval is stretched for a skewed loss, and so is the one that has its luck.
            _, plain = student_interval(config.mean, config.std, config.seeds)
            stretch = own[1] / plain if config.aggregate == "mean" and 0 < plain < own[1] else 1
            ends = np.array([*ends, *own, stretch * ends.max()])
        low, high = clipped((ends.min(), ends.max()), limits, score)
        return replace(arm, score=score, seeds=found.seeds, low=float(low), high=float(high))


def _last_share(near: np.ndarray, tested: int) -> float:
    """The share of contenders in the last quarter of the configs that were tested."""
    return float(np.isin(np.arange(tested * 3 // 4, tested), near).mean())
