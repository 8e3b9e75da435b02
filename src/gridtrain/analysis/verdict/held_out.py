"""What the test rows say of the best config and of its refit, beside a constant predictor."""

from collections.abc import Iterator, Mapping

import numpy as np

from gridtrain.analysis.axes import config_axes, defining_axes, replicate_noun
from gridtrain.analysis.verdict.wording import Line
from gridtrain.search.ranked_configs import RankedConfig
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import Progress, RunView
from gridtrain.text import count, describe, number, printable

_MOST_METRICS = 4


def held_out_lines(view: RunView, best: RankedConfig, ranking: Ranking) -> Iterator[Line]:
    """A line for the best config's test scores, and one for the refit."""
    own = best.progress.take(~best.progress.diverged)
    scores = _test_scores(ranking.columns(own), ranking)
    if scores:
        mean = f", on average over {count(len(own), replicate_noun(view))}" if len(own) > 1 else ""
        text = f"the best config has {_listed(scores)}{mean}."
        yield Line("Test", text + _beside_a_constant(view, own, scores))
    if view.refit is None:
        return
    member = view.refit.member(0)
    name = describe(member.settings, config_axes(view)) or "the config"
    text = f"{name}, trained for {count(member.total_steps, 'step')} on the validation rows too,"
    history = view.refit.history
    last = _test_scores({metric: history.last(metric) for metric in view.metrics}, ranking)
    if member.status != "done":
        yield Line("Refit", f"{text} has the status {member.status}.")
    elif last:
        constant = "" if scores else _beside_a_constant(view, view.refit, last)
        yield Line("Refit", f"{text} has {_listed(last)}.{constant}")
    else:
        yield Line("Refit", f"{text} is stored. There are no test rows to score it on.")


def _test_scores(columns: Mapping[str, np.ndarray], ranking: Ranking) -> dict[str, float]:
    """The members' mean of the first few test metrics, starting with the ranking metric's own."""
    twin = "test_" + ranking.metric.partition("_")[2]
    names = [name for name in columns if name.startswith(("test_", "test/"))]
    names = [name for name in names if not np.isnan(columns[name]).all()]
    names.sort(key=lambda name: name != twin)
    return {name: float(np.nanmean(columns[name])) for name in names[:_MOST_METRICS]}


def _beside_a_constant(view: RunView, members: Progress, scores: Mapping[str, float]) -> str:
    known, groups = view.info["constant"], members.table.group.tolist()
    constants = [each for group in groups if group < len(known) and (each := known[group])]
    if len(constants) < len(groups):
        return ""
    # A score that a traced setting defines was taken at one of its values only.
    shared = {
        name: float(np.mean([each["scores"][name] for each in constants]))
        for name in scores
        if all(name in each["scores"] for each in constants)
        and not {*defining_axes(view, name)} & {*view.info["traced"]}
    }
    if not shared:
        return ""
    what = constants[0]["predicts"]
    return f" Always predicting the training rows' {what} gives {_listed(shared)}."


def _listed(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{printable(name)} {number(value)}" for name, value in scores.items())
