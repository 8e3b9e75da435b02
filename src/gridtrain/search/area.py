"""`rank_at=mean`: the area under each member's curve, divided by its length."""

import numpy as np

from gridtrain.store.view import Progress


def curve_mean(progress: Progress, metric: str, until: np.ndarray | None = None) -> np.ndarray:
    """[members]: the mean of a metric over training. NaN if it is infinite, or has no last value.

    An evaluation stands for the steps since the one before, and one that is NaN is left out. A
    member that stopped on its own keeps its last value, so that all cover the same steps.

    Args:
        until: [members]: the step to end at, for each one that got so far or stopped on its own.
    """
    history = progress.history if until is None else progress.history.until(until)
    size, owners, is_scored = len(progress), history.owners, history.lengths > 0
    firsts = history.starts[is_scored]
    spans = np.diff(history.steps, prepend=0)
    spans[firsts] = history.steps[firsts]

    end = progress.table.steps if until is None else np.minimum(until, progress.table.steps)
    has_stopped = progress.marked("patience", "target") | (until is not None)
    held = np.where(has_stopped, end - np.bincount(owners, spans, size), 0)

    values = history.column(metric)
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore", over="ignore"):
        area = np.bincount(owners[known], spans[known] * values[known].astype(float), size)
        length = np.bincount(owners[known], spans[known], size)
        mean = (area + held * history.last(metric, of_any_weights=True)) / (length + held)
    return np.where(np.isfinite(mean), mean, np.nan).astype(values.dtype)
