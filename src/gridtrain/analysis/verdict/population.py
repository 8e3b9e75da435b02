"""The verdict's lines under `search=pbt`, which judge each population by its winner."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np

from gridtrain.analysis.verdict.state import unfinished_lines
from gridtrain.analysis.verdict.wording import Line
from gridtrain.grid.table import rows_by
from gridtrain.search.ranked_configs import RankedConfig
from gridtrain.search.winners import (
    all_changes,
    ancestry,
    best_row,
    lines,
    perturbed_keys,
    selection,
)
from gridtrain.store.view import RunView
from gridtrain.text import count, describe, label, number, printable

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


def population_lines(view: RunView, best: RankedConfig | None, found: list[Line]) -> list[Line]:
    """The verdict's lines for a run of populations.

    Args:
        view: The whole run.
        best: The best config among the populations' winners.
        found: The lines of the verdict on those winners, judged as an ordinary run.
    """
    first, *rest = (_renamed(line) for line in found if line.topic not in _LEFT_OUT)
    unfinished = list(unfinished_lines(view))
    if best is None:
        return [first, *unfinished, *rest]
    if unfinished:
        first = dataclasses.replace(first, topic="Best so far")
    added = [*_schedule(view, best), *_flattered(view, best), *_collapsed(view, best)]
    return [first, *unfinished, *added, *rest]


def _renamed(line: Line) -> Line:
    """The line with "the only config" called what it is in a run of populations."""
    name = "the winning schedule" if line.topic == "Fresh seeds" else "each population's winner"
    text = line.text.replace(describe({}, ()), name, 1)
    if line.topic == "Fresh seeds":  # the score is that of all the seeds' winners
        text = text.replace("it was selected at", "the winners were selected at")
    return dataclasses.replace(line, text=text)


def _schedule(view: RunView, best: RankedConfig) -> Iterator[Line]:
    """How the best winner's settings moved from its first step to its last."""
    assert view.lineage
    row = best_row(view, best)
    changes = ancestry(view, row)
    values = view.lineage.by_key(changes.values)
    ends = {
        printable(key): [label(float(value)) for value in values[key][[0, -1]]]
        for key in perturbed_keys(view.lineage)
        if not np.isnan(values[key][0])
    }
    moves = ", and ".join(
        f"{key} from {first} {'back ' if first == last else ''}to {last}"
        for key, (first, last) in ends.items()
    )
    winner = "best winner" if best.seeds > 1 else "winner"
    who = f"the {winner}, {view.grid.table.id[row]},"
    if len(changes) == 1:
        start = describe(view.grid.table.settings_of(row), perturbed_keys(view.lineage))
        yield Line("Schedule", f"{who} kept {start} throughout: no perturbed copy beat it.")
    else:
        text = f"{who} took {moves}, in {count(len(changes) - 1, 'change')}. See schedule.csv."
        yield Line("Schedule", text)


def _flattered(view: RunView, best: RankedConfig) -> Iterator[Line]:
    """A warning that a winner was chosen on the very metric that is reported for it."""
    assert view.lineage
    metric = selection(view.lineage).metric
    text = f"every round chose on {printable(metric)}, so a winner's is flattered by selection."
    test = f"test_{metric.partition('_')[2]}"
    if test in view.metrics:
        own = best.progress.history.last(test)
        text += f" Its {printable(test)}, which had no say, is {number(float(own.mean()))}."
    elif metric.startswith("val_"):
        text += " Only a test set would have no part in the choice."
    if not len(view.confirming):
        text += " confirm=5 replays the schedule from scratch on fresh seeds."
    yield Line("Flattered", text)


def _collapsed(view: RunView, best: RankedConfig) -> Iterator[Line]:
    """A warning for each rate that fell far below its peak.

    A lower rate pays off within a round and costs only later, so greedy selection favours it.
    """
    assert view.lineage
    changes, winners = all_changes(view), best.progress.table.row
    line = lines(changes, winners)
    schedules = [changes.values[rows] for rows in rows_by(line) if line[rows[0]] >= 0]
    for key in filter(_RATE.fullmatch, perturbed_keys(view.lineage)):
        at, floor = view.lineage.keys.index(key), view.info["intervals"].get(key, {}).get("low", 0)
        ends = [(float(each[:, at].max()), float(each[-1, at])) for each in schedules]
        fell = [
            (peak, last)
            for peak, last in ends
            if last < peak and (last * _COLLAPSE <= peak or last <= floor)
        ]
        if not fell:
            continue
        peak, last = min(fell, key=lambda pair: pair[1] / pair[0])
        text = f"a winner's {printable(key)} collapsed from {label(peak)} to {label(last)}"
        if last <= floor:
            text += ", the end of its interval"
        if len(ends) > 1:
            text += f" (it fell so in {len(fell):,} of {len(ends):,} populations)"
        yield Line(
            "Collapsed rate",
            f"{text}. Short rounds favour a low rate, which may have ended learning early. "
            "Try a larger pbt.every, or compare with schedule=cosine.",
        )
