"""Where a config's learning curve was heading when training ended."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gridtrain.search.ranked_configs import RankedConfig
from gridtrain.search.ranking import Ranking

_FEWEST_EVALUATIONS = 4
_TAIL = 0.2  # the part of the run that counts as its end
_NOTICEABLE = 0.05  # of what is left to gain
_WOBBLES = 3  # a smaller change is taken for noise between evaluations
_WOBBLING = 10  # the fewest evaluations in which to look for that noise
_STRETCHES = 5  # of the second half: by chance, they are in order 1 time in 120
_AGREEING = 2 / 3  # of the seeds, to be exceeded


@dataclass(frozen=True)
class Trend:
    """How the mean over seeds moved between `step` and the end."""

    config: RankedConfig
    kind: Literal["improving", "overfitting", "worsening", "level"]
    step: int
    then: float
    last: float


def find_trend(config: RankedConfig, ranking: Ranking) -> Trend | None:
    """The config's trend. None if it stopped early or was evaluated too seldom."""
    progress = config.progress
    is_scored = (progress.status == "done") & ~np.isnan(config.values)
    if not is_scored.any():
        return None
    steps, history = progress.history.take(is_scored).aligned()
    metrics = progress.history.metrics
    train_metric = ranking.metric.replace("val_", "train_", 1)
    scores = ranking.sign * history[:, :, metrics.index(ranking.metric)]  # lower is better
    measured = ~np.isnan(scores).any(axis=0)  # a gap in one seed would move the mean of the rest
    if measured.sum() < _FEWEST_EVALUATIONS or steps[measured][-1] < (1 - _TAIL) * steps[-1]:
        return None
    steps, history, scores = steps[measured], history[:, measured], scores[:, measured]
    mean = scores.mean(axis=0)
    noticeable = _NOTICEABLE * _left_to_gain(ranking.sign * mean, ranking.sign)
    threshold = max(noticeable, _WOBBLES * _wobble(mean[-max(len(mean) // 2, _WOBBLING) :]))

    def clear(changes: np.ndarray) -> bool:
        return bool(changes.mean() > threshold and (changes > 0).mean() > _AGREEING)

    kind: Literal["improving", "overfitting", "worsening", "level"]
    peak = int(mean.argmin())
    start = max(int(np.searchsorted(steps, (1 - _TAIL) * steps[-1], "right")) - 1, 0)
    # However small each change is, a curve that keeps moving one way has not settled.
    half = mean[-max(len(mean) // 2, _STRETCHES) :]
    moves = np.diff([each.mean() for each in np.array_split(half, min(len(half), _STRETCHES))])
    if clear(scores[:, -1] - scores[:, peak]) or ((moves > 0).all() and peak < len(mean) - 1):
        start, kind = peak, "worsening"
        if train_metric != ranking.metric and train_metric in metrics:
            train = ranking.sign * history[:, :, metrics.index(train_metric)].mean(axis=0)
            if train[-1] <= train[peak]:
                kind = "overfitting"
    elif clear(scores[:, start] - scores[:, -1]):
        kind = "improving"
    elif (moves < 0).all() and mean[-1] < half[0]:
        start, kind = len(mean) - len(half), "improving"
    else:
        kind = "level"
    then, last = (ranking.sign * mean[[start, -1]]).tolist()
    return Trend(config, kind, int(steps[start]), then, last)


def _wobble(curve: np.ndarray) -> float:
    """The most that it moves against falling to its lowest point and rising from there."""
    before, after = curve[: curve.argmin() + 1], curve[curve.argmin() :][::-1]
    return max(float((each - np.minimum.accumulate(each)).max()) for each in (before, after))


def _left_to_gain(curve: np.ndarray, sign: int) -> float:
    """The scale of a change: the loss or error that remains, or else the curve's whole range."""
    if sign == 1 and curve.min() >= 0:
        return float(curve[-1])
    if sign == -1 and curve.min() >= 0 and curve.max() <= 1:
        return max(1 - float(curve[-1]), 0.1)  # near 100%, a single example is not a trend
    return float(np.ptp(curve))
