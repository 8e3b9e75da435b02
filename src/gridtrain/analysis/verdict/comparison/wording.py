"""A comparison as sentences."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gridtrain.analysis.axes import replicate_noun
from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.scores import digits_of
from gridtrain.analysis.statistics.distributions import CONFIDENCE
from gridtrain.analysis.statistics.intervals import FEWEST_TO_RESAMPLE
from gridtrain.analysis.verdict.comparison.arms import Comparison
from gridtrain.analysis.verdict.comparison.findings import ArmResult, Gap
from gridtrain.analysis.verdict.comparison.scaling import Scaling
from gridtrain.analysis.verdict.wording import (
    FEW_UNITS,
    Line,
    interval_text,
    score_name,
    some,
    too_few_runs,
)
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import count, describe, label, number, printable

_MOST_LINES = 8
_MOST_NAMED = 5
_UNEVEN = 1.25  # samples fall unevenly by chance: a smaller ratio between budgets is not remarked


class ComparisonWording:
    """Puts the findings of `compare` into words."""

    def __init__(
        self, view: RunView, configs: RankedConfigs, evidence: Evidence, comparison: Comparison
    ) -> None:
        self._evidence = evidence
        self._view, self._ranking, self._comparison = view, configs.ranking, comparison
        self._arms, self._digits = comparison.arms, digits_of(configs)
        self._column, self._noun = score_name(self._ranking), replicate_noun(view)
        self._number = functools.partial(number, digits=self._digits)

    def lines(self) -> Iterator[Line]:
        """The best arm, how each of the others stands to it, and then all other findings."""
        first = self._arms[0]
        topic, flaw = "Best so far" if first.status == "pending" else "Best", self._flaw(first)
        yield Line(topic, f"{self._scored(first)}." + (f" It {flaw}." if flaw else ""))
        yield from self._tied()
        yield from self._behind()
        yield from self._unsound()
        yield from self._apart()
        yield from self._untested()
        yield from self._fresh()
        yield from self._failures()
        yield from self._budgets()
        for scaling in self._comparison.scalings[:_MOST_LINES]:
            yield from self._shape(scaling)
            yield from self._rates(scaling)

    def _scored(self, arm: ArmResult) -> str:
        """An arm's best config and its score."""
        if math.isnan(arm.score):
            return arm.name
        if math.isnan(arm.low):
            runs = count(arm.seeds, self._evidence.unit)
        else:
            scope = self._evidence.scope(arm.ranks[0], arm.seeds)
            runs = interval_text((arm.low, arm.high), scope, self._digits)
        tuned = [a for a in self._comparison.shown if a in arm.found and a not in arm.settings]
        name = f"{arm.name} {describe(arm.found, tuned)}" if tuned else arm.name
        return f"{name}, with {self._column} {self._number(arm.score)} ({runs})"

    def _at(self, arm: ArmResult, scaling: Scaling) -> str:
        return describe(arm.settings, [scaling.axis], self._comparison.digits)

    def _gap(self, gap: Gap) -> str:
        size, low, high = (number(x, self._digits - 1) for x in (gap.size, gap.low, gap.high))
        return f"{size} ({low} to {high})"

    def _flaw(self, arm: ArmResult) -> str:
        """Why an arm takes no part in the tests, as a predicate. Empty if it lacks only runs."""
        if arm.status == "unstable":
            config = arm.fresh if arm.fresh and arm.best.complete else arm.best
            what = "diverged" if config.diverged else f"has no {printable(self._ranking.column)}"
            kind = f"fresh {self._noun}" if config is arm.fresh else self._noun
            return f"{what} on {config.seeds - config.results:,} of {count(config.seeds, kind)}"
        return {
            "done": "",
            "diverged": "has no result",
            "stopped": f"was stopped early by {self._view.info['options']['search']}",
            "failed": "failed",
            "pending": "has not finished",
        }[arm.status]

    def _tied(self) -> Iterator[Line]:
        """The arms that were tested against the first, and may be as good."""
        first, *others = self._arms
        arms = [arm for arm in others if arm.tied and not math.isnan(arm.gap.low)]
        if not arms:
            return
        text = f"{_names(arms)} cannot be told apart from it"
        text += f": the gap is {self._gap(arms[0].gap)}." if len(arms) == 1 else "."
        retested = [arm for arm in arms if arm.chosen_gap.low > 0]
        lost = [arm for arm in arms if arm.always_behind and arm not in retested]
        if retested:
            text += f" The chosen config of {_names(retested)} lost on fresh seeds, but too few "
            text += "runs chose it to rule out a better one."
        if lost and first.seeds <= FEW_UNITS:
            who = "It" if len(arms) == 1 else f"{len(lost):,} of them"
            text += f" {who} lost on every {self._evidence.unit}, "
            text += f"but {first.seeds} are too few runs to tell."
        yield Line("Tied", text)

    def _behind(self) -> Iterator[Line]:
        """The arms that another is shown to beat, with the gap of the nearest."""
        arms = [arm for arm in self._arms[1:] if arm.status == "done" and not arm.tied]
        blown_up = [arm for arm in arms if arm.gap.low <= 0 and arm.gap.high == math.inf]
        arms = [arm for arm in arms if arm not in blown_up]
        if arms:
            nearest = arms[0]
            how = f"trails by {self._gap(nearest.gap)}"
            if not nearest.gap.low > 0:
                winner = self._comparison.apart[:, self._arms.index(nearest)].argmax()
                how = f"loses to {self._arms[winner].name}"
            who = nearest.name if len(arms) == 1 else f"{_names(arms)}. The nearest"
            yield Line("Behind", f"{who} {how}.")
        if blown_up:
            yield Line("Behind", f"{_names(blown_up)} blew up: no noise explains such scores.")

    def _unsound(self) -> Iterator[Line]:
        """The arms that could not be tested against the first, by the reason."""
        found: dict[str, dict[str, list[ArmResult]]] = {}
        for arm in self._arms[1:]:
            if arm.status != "done":
                out = "Behind" if math.isnan(arm.score) else "Unstable"
                topic, reason = "Untested" if arm.tied else out, self._flaw(arm)
            elif arm.tied and math.isnan(arm.gap.size) and self._arms[0].status == "done":
                topic, reason = "Untested", "is measured differently"
            else:
                continue
            found.setdefault(topic, {}).setdefault(reason, []).append(arm)
        for topic, reasons in found.items():
            parts = [
                f"{'each of ' if len(arms) > 1 else ''}{_names(arms)} {reason}"
                for reason, arms in reasons.items()
            ]
            yield Line(topic, f"{some(parts)}.")

    def _apart(self) -> Iterator[Line]:
        """Which of the arms other than the first beat each other."""
        arms, apart = self._arms[1:], self._comparison.apart[1:, 1:]
        if sum(math.isfinite(arm.gap.high) for arm in arms) < 2 or self._comparison.scalings:
            return
        if not apart.any():
            return
        winners = np.flatnonzero(apart.any(axis=1))[:_MOST_LINES]
        wins = [f"{arms[row].name} beats {_beaten(arms, apart[row])}" for row in winners]
        total = int(apart.any(axis=1).sum())
        yield Line("Among the rest", f"{some(wins, total=total)}.")

    def _untested(self) -> Iterator[Line]:
        """That there are too few runs to test some of the finished arms against the first."""
        first, *others = self._arms
        arms = [a for a in others if a.tied and a.status == "done" and math.isnan(a.gap.low)]
        arms = [arm for arm in arms if not math.isnan(arm.gap.size)]
        weakest = next((arm for arm in (*arms, first) if math.isnan(arm.low)), None)
        if arms and weakest and first.status == "done":
            fewest = 3 if self._ranking.aggregate == "mean" else FEWEST_TO_RESAMPLE
            why = too_few_runs(self._evidence, weakest.ranks[0], fewest)
            yield Line(
                "Untested", why if len(arms) == len(others) else f"for {_names(arms)}, {why}"
            )

    def _fresh(self) -> Iterator[Line]:
        if not self._comparison.fresh:
            return
        if not any(arm.is_flattered for arm in self._arms if arm.status == "done"):
            text = "these scores are from confirm's seeds, which had no part in the tuning."
        else:
            text = "these scores are from confirm's seeds together with those of the tuning."
        if self._arms[0].ranks[0]:
            winner = min(self._arms, key=lambda arm: arm.ranks[0])
            text += f" The tuning put {winner.name} first, as summary.csv and best.yaml do."
        yield Line("Fresh seeds", text)

    def _failures(self) -> Iterator[Line]:
        arms = [arm for arm in self._arms if arm.failed and arm.status == "done"]
        parts = [f"{a.failed:,} of {count(len(a.ranks), 'config')} of {a.name}" for a in arms]
        if parts:
            yield Line("Failed", f"{some(parts)}. A value's true best may be among those.")

    def _budgets(self) -> Iterator[Line]:
        """A warning if one arm was tuned on more configs than another."""
        arms = sorted(self._arms, key=lambda arm: len(arm.ranks))
        least, most = arms[0], arms[-1]
        allowed = _UNEVEN if self._view.info["options"]["samples"] else 1
        if len(most.ranks) <= allowed * len(least.ranks):
            return
        text = f"{most.name} had {len(most.ranks):,} configs, and {least.name} only "
        text += f"{len(least.ranks):,}"
        fixed = [a for a in most.tuned if a not in least.tuned and a in least.best.settings]
        text += f", with {', '.join(map(printable, fixed))} fixed." if fixed else "."
        yield Line(
            "Unequal tuning",
            f"{text} The intervals allow for the luck of more tries, but not for a better config "
            "that was never tried.",
        )

    def _shape(self, scaling: Scaling) -> Iterator[Line]:
        """Where the best score rises and falls along a numeric compared axis."""
        if len(scaling.turns) < 2 or len(scaling.arms) < 3:
            return
        places = [f"{self._number(a.score)} at {self._at(a, scaling)}" for a in scaling.turns]
        moves = np.where(np.diff([arm.score for arm in scaling.turns]) > 0, "rises", "falls")
        steps = [f"{move} to {place}" for move, place in zip(moves, places[1:], strict=True)]
        yield Line(
            "Trend", f"{_where(scaling)}from {places[0]}, {self._column} {', then '.join(steps)}."
        )

    def _rates(self, scaling: Scaling) -> Iterator[Line]:
        """The best rate at each value of a numeric compared axis, and the power law it follows."""
        arms = [arm for arm in scaling.arms if arm.optimum]
        if not arms:
            return
        axis, rate = printable(scaling.axis), printable(self._comparison.rate or "")
        places = [f"{optimum_text(a)} at {self._at(a, scaling)}" for a in arms]
        text = f"{_where(scaling)}{some(places, most=_MOST_LINES)}. "
        law = f"It goes as {axis}^{scaling.exponent:z.2f}"
        ends = f"{CONFIDENCE:.0%} interval {scaling.low:z.2f} to {scaling.high:z.2f}"
        ends += f" over {self._evidence.unit}s"
        if math.isnan(scaling.exponent):
            text += f"A trend needs two positive values of {axis} whose best {rate} lies between "
            text += "worse ones."
        elif math.isnan(scaling.low):
            text += f"{law}, with too few runs for an interval."
        elif scaling.transfers:
            text += f"{law} ({ends}), so it transfers, within a factor of {scaling.drift:.2g}."
        elif scaling.low <= 0 <= scaling.high:
            text += f"{law} ({ends}). That shows neither a trend nor that it transfers: try "
            text += f"more seeds, or values of {rate} that are closer together."
        else:
            text += f"{law} ({ends}), so it {'rises' if scaling.low > 0 else 'falls'} with {axis}."
        left = [self._at(arm, scaling) for arm in scaling.arms if arm not in scaling.fitted]
        if left and not math.isnan(scaling.exponent):
            text += f" The fit leaves out {some(left, ', ')}."
        yield Line(f"Best {rate}", text)


def optimum_text(arm: ArmResult) -> str:
    """An arm's best rate, and the range that holds it. Empty if the arm has none."""
    best = arm.optimum
    if best is None:
        return ""
    value, low, high = (label(each, 3) for each in (best.value, best.low, best.high))
    has_low, has_high = best.low > 0, best.high < math.inf
    if has_low and has_high:
        return f"{value} ({low} to {high})"
    if has_low:
        return f"{value} (over {low})"
    if has_high:
        return f"{value} (under {high})"
    return f"{value} (or any other)" if best.is_unbounded else value


def _names(arms: list[ArmResult]) -> str:
    return some([arm.name for arm in arms], ", ", most=_MOST_NAMED)


def _beaten(arms: list[ArmResult], loses: np.ndarray) -> str:
    """The arms that the mask `loses` picks. They are in order, so the first often says it all."""
    first = int(loses.argmax())
    if loses[first:].all() and loses.sum() > 1:
        return f"{arms[first].name} and all after it"
    return _names([arms[row] for row in np.flatnonzero(loses)])


def _where(scaling: Scaling) -> str:
    return f"with {scaling.name}, " if scaling.name else ""
