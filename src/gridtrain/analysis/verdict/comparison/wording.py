"""A comparison as sentences."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gridtrain.analysis.axes import replicate_noun
from gridtrain.analysis.scores import digits_of
from gridtrain.analysis.statistics.distributions import CONFIDENCE
from gridtrain.analysis.statistics.intervals import FEWEST_TO_RESAMPLE
from gridtrain.analysis.verdict.comparison.arms import Comparison
from gridtrain.analysis.verdict.comparison.findings import ArmResult, Gap
from gridtrain.analysis.verdict.comparison.scaling import Scaling
from gridtrain.analysis.verdict.wording import FEW_SEEDS, Line, score_name, some
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import count, describe, label, number, printable, spell

_MOST_LINES = 8
_UNEVEN = 1.25  # samples fall unevenly by chance: a smaller ratio between budgets is not remarked


class ComparisonWording:
    """Puts the findings of `compare` into words."""

    def __init__(self, view: RunView, configs: RankedConfigs, comparison: Comparison) -> None:
        self._view, self._ranking, self._comparison = view, configs.ranking, comparison
        self._arms, self._digits = comparison.arms, digits_of(configs)
        self._column, self._noun = score_name(self._ranking), replicate_noun(view)
        self._number = functools.partial(number, digits=self._digits)

    def lines(self) -> Iterator[Line]:
        """The best arm, how each of the others stands to it, and then all other findings."""
        first, *others = self._arms
        topic = "Best so far" if first.status == "pending" else "Best"
        yield Line(topic, f"{self._scored(first, self._column + ' ')}.{self._flaw(first)}")
        yield from map(self._standing, others[: _MOST_LINES - 1])
        rest = others[_MOST_LINES - 1 :]
        if rest:
            tied = sum(arm.tied for arm in rest)
            yield Line(
                "Others", f"{count(len(rest), 'more value')}, of which {tied:,} may be best."
            )
        yield from self._apart()
        yield from self._untested()
        yield from self._fresh()
        yield from self._failures()
        yield from self._budgets()
        for scaling in self._comparison.scalings[:_MOST_LINES]:
            yield from self._shape(scaling)
            yield from self._rates(scaling)

    def _scored(self, arm: ArmResult, column: str = "") -> str:
        """An arm's best config and its score, which follows the text `column`."""
        if math.isnan(arm.score):
            return arm.name
        seeds = count(arm.seeds, self._noun)
        if not arm.best.complete:
            seeds = f"{arm.best.results:,} of {seeds}"
        if math.isfinite(arm.high - arm.low):
            ends = f"{self._number(arm.low)} to {self._number(arm.high)}"
            seeds = f"{CONFIDENCE:.0%} interval {ends}, {seeds}"
        elif not math.isnan(arm.low):
            seeds += ": too few seeds to tell its interval"
        tuned = [a for a in self._comparison.shown if a in arm.found and a not in arm.settings]
        name = f"{arm.name} {describe(arm.found, tuned)}" if tuned else arm.name
        return f"{name}, with {column}{self._number(arm.score)} ({seeds})"

    def _at(self, arm: ArmResult, scaling: Scaling) -> str:
        return describe(arm.settings, [scaling.axis], self._comparison.digits)

    def _gap(self, gap: Gap) -> str:
        size, low, high = (number(x, self._digits - 1) for x in (gap.size, gap.low, gap.high))
        return f"{size} ({low} to {high})"

    def _flaw(self, arm: ArmResult) -> str:
        """Why an arm takes no part in the tests, if it is not for want of seeds."""
        if arm.status == "unstable":
            config = arm.fresh if arm.fresh and arm.best.complete else arm.best
            what = "diverged" if config.diverged else f"have no {printable(self._ranking.column)}"
            kind = f"fresh {self._noun}" if config is arm.fresh else self._noun
            return f" {config.seeds - config.results:,} of its {count(config.seeds, kind)} {what}."
        search = self._view.info["options"]["search"]
        return {
            "done": "",
            "diverged": " No config of it has a result.",
            "stopped": f" {search.capitalize()} stopped its best config early.",
            "failed": " Its members failed.",
            "pending": " It has not finished.",
        }[arm.status]

    def _standing(self, arm: ArmResult) -> Line:
        """How an arm other than the first stands to the first."""
        text, first, gap = self._scored(arm), self._arms[0], arm.gap
        if arm.status != "done":
            if arm.tied:
                topic = "Untested"
            elif math.isnan(arm.score):
                topic = "Behind"
            else:
                topic = "Unstable"
            return Line(topic, f"{text}.{self._flaw(arm)}")
        if gap.low > 0:
            return Line("Behind", f"{text}, by {self._gap(gap)}.")
        if not arm.tied and gap.high == math.inf:
            return Line("Behind", f"{text}, has blown up: no noise explains such scores.")
        if not arm.tied:
            winner = self._arms[self._comparison.apart[:, self._arms.index(arm)].argmax()]
            return Line("Behind", f"{text}, loses to {winner.name}.")
        if math.isnan(gap.size):
            return Line("Untested", f"{text}, is measured differently.")
        if math.isnan(gap.low):
            return Line("Untested", f"{text}, trails by {number(gap.size, self._digits - 1)}.")
        text += f", cannot be told apart from it: the gap is {self._gap(gap)}."
        if arm.chosen_gap.low > 0:
            text += f" This config is behind by {self._gap(arm.chosen_gap)}, but its tuning had "
            text += "too few seeds to tell that no other is better."
        elif min(arm.seeds, first.seeds) <= FEW_SEEDS and self._always_behind(arm):
            text += f" It lost on every seed, but {arm.seeds} are too few seeds to tell."
        return Line("Tied", text)

    def _always_behind(self, arm: ArmResult) -> bool:
        def by_seed(config: RankedConfig) -> dict[str, float]:
            keys = self._ranking.averaged
            seeds = [spell([m.settings.get(key) for key in keys]) for m in config.members]
            return dict(zip(seeds, config.scores, strict=True))

        first, own = by_seed(self._arms[0].scored), by_seed(arm.scored)
        return all(score > first.get(seed, math.inf) for seed, score in own.items())

    def _apart(self) -> Iterator[Line]:
        """Which of the arms other than the first beat each other."""
        arms, apart = self._arms[1:], self._comparison.apart[1:, 1:]
        if sum(math.isfinite(arm.gap.high) for arm in arms) < 2 or self._comparison.scalings:
            return
        names = np.array([arm.name for arm in arms], object)
        winners = np.flatnonzero(apart.any(axis=1))
        wins = [f"{names[row]} beats {some(names[apart[row]].tolist(), ', ')}" for row in winners]
        yield Line(
            "Among the rest", (some(wins) or "no two with an interval can be told apart") + "."
        )

    def _untested(self) -> Iterator[Line]:
        seeds = [arm.seeds for arm in self._arms if arm.status == "done" and math.isnan(arm.low)]
        if seeds:
            fewest = 3 if self._ranking.aggregate == "mean" else FEWEST_TO_RESAMPLE
            yield Line(
                "Too few seeds to tell",
                f"with {count(min(seeds), self._noun)} the order may be luck. "
                f"Try seed={','.join(map(str, range(fewest)))}.",
            )

    def _fresh(self) -> Iterator[Line]:
        if not self._comparison.fresh:
            return
        if all(a.seeds == a.fresh.seeds for a in self._arms if a.fresh and a.status == "done"):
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
        if math.isnan(scaling.exponent):
            text += f"A trend needs two positive values of {axis} whose best {rate} lies between "
            text += "worse ones."
        elif math.isnan(scaling.low):
            text += f"{law}, with too few seeds to tell an interval."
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


def _where(scaling: Scaling) -> str:
    return f"with {scaling.name}, " if scaling.name else ""
