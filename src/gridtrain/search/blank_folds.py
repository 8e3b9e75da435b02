"""Folds on which the ranking metric is undefined, as recall is without a positive row."""

import numpy as np

from gridtrain.search.ranking import STEPS_TO_TARGET, Ranking
from gridtrain.search.roles import numbered
from gridtrain.store.view import Progress


def on_blank_fold(
    progress: Progress, ranking: Ranking, scores: np.ndarray, until: np.ndarray | None = None
) -> np.ndarray:
    """[members]: whose `scores` to leave out, so that all configs are averaged over equal folds.

    A fold, or a value of `replicates`, is blank if some members have no value on it and the rest
    have 0. That is how F1 and precision read without a positive row: undefined for a model that
    flags nothing, and 0 for any other. Members that diverged or failed are never left out.

    Args:
        until: [members]: the step at which the scores were taken, if not the last.
    """
    diverged = progress.diverged if until is None else progress.diverged & (progress.step <= until)
    is_sound = ~diverged & ~progress.marked("failed") & (progress.history.lengths > 0)
    lacks = is_sound & np.isinf(scores)
    if ranking.column == STEPS_TO_TARGET or not lacks.any():
        return np.zeros(len(scores), bool)
    folds = numbered(progress.table, ["data.fold", *ranking.replicates])
    tells = np.isfinite(scores) & ((scores != 0) | (ranking.sign == 1))
    is_told = np.bincount(folds, tells) > 0
    is_blank = (np.bincount(folds, lacks) > 0) & ~is_told & is_told.any()
    return is_sound & is_blank[folds]


def scores_at(progress: Progress, ranking: Ranking, until: np.ndarray) -> np.ndarray:
    """[members]: their scores at these steps. A failure has +inf, and a blank fold NaN."""
    scores = np.where(progress.marked("failed"), np.inf, ranking.scores(progress, until))
    return np.where(on_blank_fold(progress, ranking, scores, until), np.nan, scores)
