"""The verdict on a run of populations: that on their winners, and what selection does to them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.analysis.verdict.wording import Line, Wording
from gridtrain.grid.table import rows_by
from gridtrain.search.ranked_configs import RankedConfig, rank_configs
from gridtrain.search.winners import (
    all_changes,
    ancestry,
    best_row,
    lines,
    of_winners,
    perturbed_keys,
    selection,
)
from gridtrain.store.view import RunView
from gridtrain.text import count, describe, label, number, printable

if TYPE_CHECKING:
    from gridtrain.analysis.verdict.judging import Verdict

_RATE = re.compile(r"(.*[._])?(lr|learning_rate|step_size)(_.*)?")
_COLLAPSE = 10
"""A rate has collapsed if it ends this many times below its peak."""
_LEFT_OUT = {
    "Unfinished",
    "Edge",
    "Under-tuned",
    "Variation",
    "Overfitting",
    "Getting worse",
    "Settled",
}
"""Findings that are about all members, or whose advice a population cannot take."""


def about_winners(view: RunView, judge: Callable[[RunView], Verdict]) -> Verdict:
    """`judge` gives the verdict on an ordinary run."""
    found = judge(of_winners(view))
    said = [_renamed(line) for line in found.lines if line.topic not in _LEFT_OUT]
    unfinished = [*Wording(view, rank_configs(view)).unfinished()]
    if (best := found.best) is not None:
        if unfinished:
            said[0] = dataclasses.replace(said[0], topic="Best so far")
        said[1:1] = [*_schedule(view, best), *_flattered(view, best), *_collapsed(view, best)]
    said[1:1] = unfinished
    return dataclasses.replace(
        found, lines=said, edges=[], extension={}, command=None, under_tuned={}
    )


def _renamed(line: Line) -> Line:
    name = "the winning schedule" if line.topic == "Fresh seeds" else "each population's winner"
    text = line.text.replace(describe({}, ()), name, 1)
    if line.topic == "Fresh seeds":  # the score is that of all the seeds' winners
        text = text.replace("it was selected at", "the winners were selected at")
    return dataclasses.replace(line, text=text)


def _schedule(view: RunView, best: RankedConfig) -> Iterator[Line]:
    assert view.lineage
    changes = ancestry(view, row := best_row(view, best))
    values = view.lineage.by_key(changes.values)
    ends = {
        printable(key): [label(float(value)) for value in values[key][[0, -1]]]
        for key in perturbed_keys(view.lineage)
        if not np.isnan(values[key][0])
    }
    moves = ", and ".join(
        f"{key} from {first} {'back ' * (first == last)}to {last}"
        for key, (first, last) in ends.items()
    )
    who = f"the {'best ' * (best.seeds > 1)}winner, {view.grid.table.id[row]},"
    if len(changes) == 1:
        start = describe(view.grid.table.settings_of(row), perturbed_keys(view.lineage))
        yield Line("Schedule", f"{who} kept {start} throughout: no perturbed copy beat it.")
    else:
        text = f"{who} took {moves}, in {count(len(changes) - 1, 'change')}. See schedule.csv."
        yield Line("Schedule", text)


def _flattered(view: RunView, best: RankedConfig) -> Iterator[Line]:
    assert view.lineage
    metric = selection(view.lineage).metric
    text = f"every round chose on {printable(metric)}, so a winner's is flattered by selection."
    if (test := f"test_{metric.partition('_')[2]}") in view.metrics:
        own = best.progress.history.last(test)
        text += f" Its {printable(test)}, which had no say, is {number(float(own.mean()))}."
    elif metric.startswith("val_"):
        text += " Only a test set would have no part in the choice."
    if not len(view.confirming):
        text += " confirm=5 replays the schedule from scratch on fresh seeds."
    yield Line("Flattered", text)


def _collapsed(view: RunView, best: RankedConfig) -> Iterator[Line]:
    """A lower rate pays off within a round, and costs only later. So greedy selection lowers it."""
    assert view.lineage
    changes, winners = all_changes(view), best.progress.table.row
    line = lines(changes, winners)
    schedules = [changes.values[rows] for rows in rows_by(line) if line[rows[0]] >= 0]
    for key in filter(_RATE.fullmatch, perturbed_keys(view.lineage)):
        at, floor = view.lineage.keys.index(key), view.info["intervals"].get(key, {}).get("low", 0)
        ends = [(float(each[:, at].max()), float(each[-1, at])) for each in schedules]
        if fell := [(a, b) for a, b in ends if b < a and (b * _COLLAPSE <= a or b <= floor)]:
            peak, last = min(fell, key=lambda pair: pair[1] / pair[0])
            among = f" (it fell so in {len(fell):,} of {len(ends):,} populations)" * (len(ends) > 1)
            yield Line(
                "Collapsed rate",
                f"a winner's {printable(key)} collapsed from {label(peak)} to {label(last)}"
                f"{', the end of its interval' * bool(last <= floor)}{among}. Short rounds favour "
                "a low rate, which may have ended learning early. Try a larger pbt.every, or "
                "compare with schedule=cosine.",
            )
