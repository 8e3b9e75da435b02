"""The verdict's findings as sentences. Each method gives no line if there is nothing to say."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gridtrain.analysis.axes import config_axes, defining_axes, distinct, replicate_noun
from gridtrain.analysis.evidence import Evidence
from gridtrain.analysis.scores import digits_of, interval
from gridtrain.analysis.shell import shell_command
from gridtrain.analysis.statistics.distributions import CONFIDENCE
from gridtrain.analysis.statistics.intervals import Bounds
from gridtrain.analysis.verdict.edges import Edge
from gridtrain.analysis.verdict.extension import Extension
from gridtrain.analysis.verdict.rivals import Rivals
from gridtrain.analysis.verdict.trend import Trend
from gridtrain.analysis.verdict.variation import Variation
from gridtrain.grid.axes import Interval
from gridtrain.search.direction import sign_by_name
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs, rank_configs
from gridtrain.search.ranking import STEPS_TO_TARGET, Ranking
from gridtrain.search.roles import numbered, unassigned
from gridtrain.store.view import RunView
from gridtrain.text import count, describe, label, number, override_value, printable

_MOST_NAMED = 3
_MOST_EDGES = 8
FEW_UNITS = 5  # with up to this many, one of two equals loses on all over 5% of the time


@dataclass(frozen=True)
class Line:
    """One finding, in printable text."""

    topic: str
    text: str
    code: str | None = None
    """Something to copy, shown on a line of its own."""

    def __str__(self) -> str:
        return f"{self.topic}: {self.text}" + (f"\n  {self.code}" if self.code else "")


class Wording:
    """Puts findings about one run into words."""

    def __init__(self, view: RunView, configs: RankedConfigs, evidence: Evidence) -> None:
        self._evidence = evidence
        ranking = self._ranking = configs.ranking
        self._view, self._configs, self._axes = view, configs, config_axes(view)
        self._column, self._metric = printable(ranking.column), printable(ranking.metric)
        self._scored = score_name(ranking)
        self._defining = ", ".join(map(printable, defining_axes(view, ranking.metric)))
        self._number = functools.partial(number, digits=digits_of(configs))

    def _name(self, config: RankedConfig) -> str:
        return describe(config.settings, self._axes)

    def _score(
        self, configs: RankedConfigs, evidence: Evidence, rank: int, bounds: Bounds | None
    ) -> str:
        """Such as `0.5 (95% interval 0.4 to 0.6 over 3 seeds, on this split)`."""
        config, noun = configs[rank], replicate_noun(self._view)
        total, lost = count(config.seeds, noun), int(configs.counted[rank]) - config.results
        if bounds is None and evidence.samples.copies[rank] and not lost:
            text = f"{total} that count as one"
        elif bounds is None:
            text = f"{config.results:,} of {total}" if config.results < config.seeds else total
        else:
            text = interval_text(bounds, evidence.scope(rank), digits_of(self._configs))
            if lost:
                text += f"; {lost:,} of {total} {'diverged' if config.diverged else 'had no value'}"
        return f"{self._number(config.score)} ({text})"

    def no_result(self) -> Iterator[Line]:
        """Why no config has a result."""
        grid, target = self._view.grid, self._ranking.target
        if len(grid) and grid.diverged.all():
            text = "every member diverged. Try lower learning rates, warmup or clip_norm."
        elif not len(grid.history.steps):
            text = "no member has been evaluated."
        elif self._ranking.column == STEPS_TO_TARGET and target:
            text = f"no config reached {self._metric} {label(target.value)}. "
            text += f"The nearest was {self._name(self._configs[0])}."
        else:
            text = f"no member has a finite {self._column}."
        yield Line("No result", text)

    def best(self, bounds: Bounds | None) -> Iterator[Line]:
        """The best config, with its score and that score's interval."""
        best, score = self._configs[0], self._score(self._configs, self._evidence, 0, bounds)
        is_final = best.status == "done" and not self._view.grid.marked("").any()
        step = "" if self._ranking.until is None else f" at step {self._ranking.until:,}"
        text = f"{self._name(best)}, with {self._scored} {score}{step}."
        yield Line("Best" if is_final else "Best so far", text)

    def finished(self) -> Iterator[Line]:
        """Where the configs are compared part-way: the best of those that have got to their end."""
        if self._ranking.until is not None and self._configs.done.any():
            best = rank_configs(self._view)[0]
            done = count(int(self._configs.done.sum()), "finished config")
            if best.status == "done" and best.has_result:
                score = f"{self._scored} {self._number(best.score)} at its end"
                yield Line("Finished", f"the best of {done} is {self._name(best)}, with {score}.")

    def missing(self) -> Iterator[Line]:
        """The folds that every config's score leaves out, and the metrics that the best lacks."""
        configs, keys = self._configs, ["data.fold", *self._ranking.replicates]
        folds = numbered(configs.progress.table, keys)
        if not folds.any():
            return
        noun = "value" if self._ranking.replicates else "fold"
        of = f" of {' and '.join(map(printable, keys[1:]))}" if self._ranking.replicates else ""
        blank, total = len(np.unique(folds[configs.left_out])), count(int(folds.max()) + 1, noun)
        texts = []
        if blank:
            texts.append(
                f"{self._metric} is undefined on {blank:,} of {total}{of}, so every config is "
                "scored on the others."
            )
        own = configs[0].progress
        history = own.history.take(~own.diverged)
        partial = [
            printable(metric)
            for metric in history.metrics
            if 0 < np.isnan(history.last(metric)).mean() < 1 and metric != self._ranking.metric
        ]
        if partial:
            texts.append(f"Only some {noun}s{of} count towards {some(partial, ', ')}.")
        if texts:
            yield Line("Missing", " ".join(texts))

    def caveats(self) -> Iterator[Line]:
        """What the run recorded about the limits of its scores."""
        for sentence in self._view.info["caveats"]:
            yield Line("Scores", printable(sentence))

    def incomparable(self) -> Iterator[Line]:
        """That an axis changes the ranking metric itself, and which metric to rank by instead."""
        view = self._view
        assigned = (*self._ranking.averaged, *self._ranking.compare)
        for axis in map(printable, unassigned(view.grid.table, view.axes, assigned)):
            yield Line(
                "Not comparable",
                f"{axis} is named like a seed or a fold, and its luckiest value is ranked first. "
                f"To average over it, add replicates={axis}.",
            )
        if not self._defining:
            return
        cause = f"the function behind {self._metric} takes {self._defining}"
        if "folders" in view.info:
            cause = f"the data or the function behind {self._metric} differs with {self._defining}"
        text = (
            f"{cause}, so configs that differ there are measured differently, and no winner is "
            "called among them. "
        )
        usable = [
            m for m in view.metrics if not m.startswith("test_") and not defining_axes(view, m)
        ]
        if not usable:
            text += f"Add a metric that is free of {self._defining}, such as accuracy or rmse, "
            yield Line("Not comparable", text + "and rank by it.")
            return
        other = min(usable, key=lambda m: (not sign_by_name(m), not m.startswith("val_")))
        text += f"{printable(other)} can be compared: set rank_by={printable(other)}"
        if not sign_by_name(other):
            yield Line("Not comparable", text + " and rank_direction.")
        elif view.info["command"] is None or view.info["out"] is None:
            yield Line("Not comparable", text + ".")
        else:
            keys = dict(view.info.get("overrides", {}), rank_by=other)
            keys.pop("rank_direction", None)  # it was set for another metric
            words = ["show", view.info["out"]]
            words += [f"{key}={override_value(value)}" for key, value in keys.items()]
            yield Line("Not comparable", text + ", or see that ranking with", shell_command(words))

    def ties(self, rivals: Rivals | None) -> Iterator[Line]:
        """Which configs cannot be told apart from the best, or why that is untested."""
        best, samples = self._configs[0], self._evidence.samples
        same = f" with the same {self._defining}" if self._defining else ""
        units, unit = int(samples.counts[0]), self._evidence.unit
        if rivals is None and best.complete:
            yield Line("Untested", too_few_runs(self._evidence, 0))
        elif rivals is None:
            what = "diverged" if best.diverged else f"have no {self._column}"
            noun = replicate_noun(self._view)
            yield Line("Untested", f"some of its {noun}s {what}, and no config did better.")
        elif len(rivals.tied):
            tied = len(rivals.tied)
            names = some(
                [self._name(self._configs[r]) for r in rivals.tied[:_MOST_NAMED]], total=tied
            )
            text = f"{count(tied, 'config')}{same} cannot be told apart from it: {names}."
            if rivals.always_behind and units <= FEW_UNITS:
                who = "It" if tied == 1 else f"{rivals.always_behind:,} of them"
                text += f" {who} lost on every {unit}, but {units} are too few runs to tell."
            yield Line("Tied", text)
        elif len(rivals.beaten):
            others = "the other finished config"
            if len(rivals.beaten) > 1:
                others = f"all {len(rivals.beaten):,} other finished configs"
            topic = "Ahead" if same else "Clear"
            confidence = f"{CONFIDENCE:.0%} confidence {self._evidence.scope(0)}"
            yield Line(topic, f"it beats {others}{same}, at {confidence}.")

    def confirmed(self, fresh: RankedConfigs, limits: Bounds) -> Iterator[Line]:
        """Each leader's score on `confirm`'s fresh seeds, beside the score that selected it."""
        evidence = Evidence(fresh)
        for place in np.flatnonzero(np.isin(fresh.status, ("done", "diverged"))).tolist():
            score = "no result"
            if fresh.has_result[place]:
                bounds = interval(evidence.samples.take([place]), self._ranking.column_sign, limits)
                score = self._score(fresh, evidence, place, bounds)
            for rank in np.flatnonzero(self._configs.config == fresh.config[place]):
                old = self._configs[rank]
                yield Line(
                    "Fresh seeds",
                    f"{self._name(old)} has {score}; it was selected at {self._number(old.score)}.",
                )

    def edges(
        self,
        edges: Mapping[str, Sequence[Edge]],
        extension: Extension,
        command: str | None,
        topic: str = "Edge",
    ) -> Iterator[Line]:
        """Where the grid cut the search short, and the command or the axes that extend it.

        `edges` are keyed by the compared value whose best has them, or by "" for the run's best.
        """
        owners: dict[str, list[str]] = {}
        for name, own in edges.items():
            for edge in own:
                owners.setdefault(_edge(edge, extension), []).append(name)
        if not owners:
            return
        texts: dict[str, list[str]] = {}
        for text, names in owners.items():
            joint = " and " if len(names) <= _MOST_NAMED else ", "
            texts.setdefault(some(names, joint), []).append(text)
        parts = [
            f"for {names}, {', and '.join(own)}" if names else some(own, most=_MOST_EDGES)
            for names, own in texts.items()
        ]
        text = some(parts, most=_MOST_EDGES) + "."
        if topic == "Under-tuned":
            text += " A loser may do better beyond it."
        if not extension:
            yield Line(topic, text)
            return
        redrawn = self._view.info["options"]["samples"]
        text += " To draw new samples that reach further" if redrawn else " To extend the grid"
        if command is None:
            text += ", run again with the same out= and these axes"
            command = printable(", ".join(f"{key}={axis!r}" for key, axis in extension.items()))
        yield Line(topic, text + ":", command)

    def trends(self, best: RankedConfig, trends: Sequence[Trend]) -> Iterator[Line]:
        """Whether the leaders were still improving, getting worse or settled at the end."""
        if self._ranking.column == STEPS_TO_TARGET or not trends:
            return
        stopping = "" if self._view.info["whole_runs"] else ", or patience=3"
        at_last = not (self._ranking.at_best or self._ranking.at_mean)
        remedy = f" Try rank_at=best{stopping}." if at_last else ""
        kinds = {
            "improving": ("Still improving", " More steps may change the ranking."),
            "overfitting": ("Overfitting", remedy),
            "worsening": ("Getting worse", " Training got worse too: try a decaying schedule."),
        }
        for kind, (topic, advice) in kinds.items():
            found = [trend for trend in trends if trend.kind == kind]
            if not found:
                continue
            first, others = found[0], len(found) - 1
            who = "the best config" if first.config is best else self._name(first.config)
            also = f", and likewise for {count(others, 'other leader')}" if others else ""
            then, last = self._number(first.then), self._number(first.last)
            if kind == "worsening" and not self._metric.startswith("val_"):
                advice = remedy
            yield Line(
                topic,
                f"{self._metric} went from {then} at step {first.step:,} to {last} "
                f"at the end for {who}{also}.{advice}",
            )
        if all(trend.kind == "level" for trend in trends):
            yield Line("Settled", f"the leaders' {self._metric} shows no clear trend at the end.")

    def variation(self, variation: Variation | None) -> Iterator[Line]:
        """The share of the variance that each axis explains."""
        if variation is None or not variation.axes:
            return
        if len(variation.axes) < 2 and variation.seeds is None and not variation.unmeasured:
            return
        shares = [(printable(axis), share) for axis, share in variation.axes.items()]
        if len(shares) > 1:
            shares.append(("interactions", variation.interactions))
        if variation.seeds is not None:
            repeats = " and ".join(["seeds", *map(printable, self._ranking.replicates)])
            shares.append((repeats, variation.seeds))
        parts = ", ".join(
            f"{name} {'<1%' if share < 0.005 else f'{share:.0%}'}" for name, share in shares
        )
        text = f"{parts} (of the variance in {printable(variation.of)})."
        if sum(share for _, share in shares) > 1.05:
            text += " Axes that vary together share their part."
        yield Line("Variation", text + _left_out(variation))

    def budget(self, budgets: Mapping[str, np.ndarray]) -> Iterator[Line]:
        """How the best score grew with the samples. `budgets` are keyed as in `edges`."""
        texts = []
        for name, so_far in budgets.items():
            marks = sorted({len(so_far) // part for part in (4, 2, 1)} - {0})
            marks = [n for n in marks if not np.isnan(so_far[n - 1])]
            if len(marks) > 1:
                parts = ", ".join(f"{self._number(so_far[n - 1])} after {n:,}" for n in marks)
                where = f"for {name}, " if name else ""
                texts.append(f"{where}the best {self._scored} was {parts} samples")
        if texts:
            yield Line("Budget", some(texts) + ".")

    def stopped_by_search(self) -> Iterator[Line]:
        """How many configs the search stopped, and what that may have missed."""
        stopped = self._view.grid.stopped_by_search
        if not stopped.any():
            return
        schedules = distinct(self._view.grid.table.column("schedule"), stopped)
        decays = "cosine" in schedules or "linear" in schedules
        configs = int(np.count_nonzero(self._configs.tally(stopped)))
        search = self._view.info["options"]["search"]
        yield Line(
            "Stopped" if search == "grid" else search.capitalize(),
            f"{count(configs, 'config')} stopped early and took no part in the comparison. "
            "That misjudges late bloomers, as in grokking"
            + (", and high rates that this run's schedule would have lowered" if decays else "")
            + ". search=grid in the same out= finishes them.",
        )


def interval_text(bounds: Bounds, scope: str, digits: int) -> str:
    """Such as `95% interval 0.4 to 0.6 over 3 seeds`, where `scope` is from `Evidence`."""
    if not np.isfinite(bounds).all():
        return f"too few runs for an interval {scope}"
    low, high = (number(end, digits) for end in bounds)
    return f"{CONFIDENCE:.0%} interval {low} to {high} {scope}"


def too_few_runs(evidence: Evidence, rank: int, fewest: int = 3) -> str:
    """Why a config's runs test nothing, and what would."""
    samples, unit = evidence.samples, evidence.unit
    if samples.copies[rank]:
        fix = " Try data.folds=5, or draw something from the seed." if unit == "seed" else ""
        return f"the {unit}s all give the same scores, so they count as one run.{fix}"
    fix = f"seed={','.join(map(str, range(fewest)))}" if unit == "seed" else f"more {unit}s"
    units = count(int(samples.counts[rank]), unit)
    return f"too few runs. With {units} the ranking may be luck. Try {fix}."


def score_name(ranking: Ranking) -> str:
    """What the verdict calls a config's score, such as `val_loss` or `median val_loss`."""
    how = {"mean": "", "median": "median ", "iqm": "IQM "}[ranking.aggregate]
    return how + printable(ranking.column)


def some(names: Sequence[str], joint: str = "; ", total: int = 0, most: int = _MOST_NAMED) -> str:
    """Joins the first `most` names, and says how many more there are.

    Give `total` if `names` is itself only the start of a longer list.
    """
    shown = names[:most]
    more = max(total, len(names)) - len(shown)
    return joint.join([*shown, f"and {more:,} more"] if more else shown)


def _left_out(variation: Variation) -> str:
    text = ""
    if variation.left_out:
        kinds = {"done": "with no result", "stopped": "stopped early"}
        parts = [f"{n:,} {kinds.get(kind, kind)}" for kind, n in variation.left_out.items()]
        total = count(sum(variation.left_out.values()), "member")
        text = f" It leaves out {total} ({', '.join(parts)})"
        lost = [(axis, value) for axis, values in variation.lost.items() for value in values]
        names = [describe({axis: value}, [axis]) for axis, value in lost[:_MOST_NAMED]]
        text += f", including all with {some(names, total=len(lost))}." if lost else "."
    if variation.unmeasured:
        axes = ", ".join(map(printable, variation.unmeasured))
        text += f" No share for {axes}: fewer than two values have results."
    return text


def _edge(edge: Edge, extension: Extension) -> str:
    setting = f"{printable(edge.axis)}={label(edge.value)}"
    if edge.kind == "divergence":
        return f"the best is next to divergence at {setting}"
    if isinstance(edge.proposal, Interval):
        return f"{setting} is near the {edge.kind} end of its interval"
    text = f"{setting} is the {edge.kind} value tried"
    if edge.axis in extension:
        return text
    return f"{text} (add {' and '.join(map(label, edge.proposal))} where that axis is defined)"
