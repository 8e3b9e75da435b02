"""How the values of a config's members become one score."""

from typing import Any

import numpy as np


def aggregate(values: np.ndarray, groups: np.ndarray, how: str) -> np.ndarray:
    """[groups]: the `mean`, `median` or `iqm` of each group's values, or NaN if it has none.

    NaN is left out. An infinite value counts, so give it to a member that diverged: a mean is
    then infinite, and the others are only if there are too many such members to trim.

    Args:
        values: [members]
        groups: [members]: each one's group, numbered from 0.
    """
    size, kept = groups.max(initial=-1) + 1, ~np.isnan(values)
    groups, values = groups[kept], values[kept].astype(float)
    if how != "mean":
        order = np.lexsort((values, groups))
        groups, values, counts = groups[order], values[order], np.bincount(groups, minlength=size)
        places = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
        cut = trimmed(counts, how)
        kept = (places >= cut[groups]) & (places < (counts - cut)[groups])
        groups, values = groups[kept], values[kept]
    counts = np.bincount(groups, minlength=size)
    return np.bincount(groups, values, size) / np.where(counts > 0, counts, np.nan)


def aggregate_rows(values: np.ndarray, how: str) -> np.ndarray:
    """The aggregate along the last axis. NaN is left out, as in `aggregate`."""
    if values.shape[-1] == 1:
        return values[..., 0]
    kept = ~np.isnan(values)
    if values.size and kept.all():
        values = values if how == "mean" else middle(values, how)
        return values.sum(axis=-1) / values.shape[-1]
    if how != "mean":
        counts, places = kept.sum(axis=-1, keepdims=True), np.arange(values.shape[-1])
        cut = np.maximum(trimmed(counts, how), 0)
        values, kept = np.sort(values), (places >= cut) & (places < counts - cut)
    counts = kept.sum(axis=-1)
    return np.where(kept, values, 0).sum(axis=-1) / np.where(counts > 0, counts, np.nan)


def middle(values: np.ndarray, how: str) -> np.ndarray:
    """The sorted values along the last axis that the aggregate is the mean of."""
    cut = trimmed(values.shape[-1], how)
    return np.sort(values)[..., cut : values.shape[-1] - cut]


def trimmed(counts: Any, how: str) -> Any:
    """How many values are left out at each end. For `iqm`, as in `scipy.stats.trim_mean`."""
    return {"mean": 0 * counts, "iqm": counts // 4, "median": (counts - 1) // 2}[how]


def moments(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean and sample deviation of each group's values, leaving out NaN."""
    mean, known = aggregate(values, groups, "mean"), ~np.isnan(values)
    groups, values = groups[known], values[known].astype(float)
    counts = np.bincount(groups, minlength=len(mean))
    with np.errstate(over="ignore"):
        squares = np.bincount(groups, (values - mean[groups]) ** 2, len(mean))
    return counts, mean, np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))
