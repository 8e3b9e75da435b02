"""Which evaluations show that a member has diverged, and which only have a gap."""

import re

import numpy as np

from gridtrain.store.history import History
from gridtrain.task.contract import DIVERGENCE, Learner


def is_loss(metric: str) -> bool:
    """Whether the name has the word, as `val_loss` and `critic/loss` do."""
    return "loss" in re.split("[_/]", metric)


class Divergence:
    """A loss that is not finite is divergence. A NaN in any other metric is a gap in its curve.

    A learner that checks its own state gets more room, as it may not learn from its first step:
    its loss may be NaN until it has had a value, and whenever it is a mean over steps. Where an
    optimizer may skip a batch, the training loss counts only if no other loss is evaluated.
    """

    def __init__(self, learner: Learner, history: History) -> None:
        metrics = learner.metrics
        self._columns = len(metrics)
        self._is_loss = np.array([*map(is_loss, metrics)], bool)
        self._is_evaluated = np.arange(len(metrics)) >= len(learner.step_metrics)
        checks_state = DIVERGENCE in learner.evaluation.metrics
        held_out = self._is_loss & self._is_evaluated
        held_out &= [not name.startswith("train_") for name in metrics]
        if (checks_state or learner.evaluation.skips) and held_out.any():
            self._is_loss = held_out
        self._may_lack = np.full((len(history.lengths), len(metrics)), checks_state)
        """[members, metrics]: where a NaN would be a gap, even in a loss."""
        had_value = ~np.isnan(history.values) & self._is_evaluated
        np.logical_and.at(self._may_lack, history.owners, ~had_value)

    def update(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Takes in a chunk's next evaluations, [members, evaluations, metrics and checks].

        Returns:
            [members, evaluations]: which of them show divergence.
            [members, evaluations, metrics]: the values to keep.
        """
        values, checks = np.split(values, [self._columns], axis=-1)
        has_lacked = np.logical_and.accumulate(np.isnan(values) | ~self._is_evaluated, axis=1)
        may_lack = self._may_lack[:, None] & has_lacked
        self._may_lack = may_lack[:, -1]
        is_bad = ~np.isfinite(values) & ~(np.isnan(values) & may_lack) & self._is_loss
        return is_bad.any(-1) | ~np.isfinite(checks).all(-1), values
