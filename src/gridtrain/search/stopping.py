"""When single members have had enough: `patience` and `target.stop`."""

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.options import Options
from gridtrain.search.ranking import Ranking
from gridtrain.store.history import History
from gridtrain.store.view import MARKS


class Stopping:
    """Follows some members' evaluations. Only a member's own history decides."""

    def __init__(
        self, history: History, ranking: Ranking, options: Options, every: np.ndarray | int = 1
    ) -> None:
        """Patience counts the evaluations at multiples of `every`, and not those at a rung."""
        self._ranking, self._patience = ranking, options.patience or np.inf
        self._target = ranking.target if options.target_stop else None
        self._every = np.broadcast_to(every, history.lengths.shape)
        self._best = self._best_of(history)[0]
        regular = history.where(history.steps % self._every[history.owners] == 0)
        self._to_beat, step = self._best_of(regular)
        later = regular.owners[regular.steps > step[regular.owners]]
        self._waited = np.bincount(later, minlength=len(step))
        """The regular evaluations since the best of them."""
        self._reached = ~np.isnan(history.first_step(self._reaches(history)))

    def _best_of(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        best, step = history.best(self._ranking.metric, self._ranking.sign)
        return np.where(np.isnan(best), np.inf, self._ranking.sign * best).astype(float), step

    def _reaches(self, history: History) -> np.ndarray:
        if self._target is None:
            return np.zeros(len(history.steps), bool)
        return self._ranking.reached(history.column(self._target.metric))

    def update(self, latest: History) -> np.ndarray:
        """Takes in at most one new evaluation of each member. Returns the rows that improved."""
        rows, scores = latest.owners, self._ranking.sign * latest.column(self._ranking.metric)
        scores = np.where(np.isfinite(scores), scores, np.inf)
        is_better, counts = scores < self._best[rows], latest.steps % self._every[rows] == 0
        self._best[rows[is_better]] = scores[is_better]
        beats = counts & (scores < self._to_beat[rows])
        self._to_beat[rows[beats]] = scores[beats]
        self._waited[rows] += counts & np.isfinite(self._to_beat[rows])
        self._waited[rows[beats]] = 0
        self._reached[rows] |= self._reaches(latest)
        return rows[is_better]

    @property
    def marks(self) -> np.ndarray:
        """[members]: why each needs no more steps, as an index into `MARKS`, or 0."""
        tired = (self._waited >= self._patience) * MARKS.index("patience")
        return np.where(self._reached, MARKS.index("target"), tired).astype(np.int8)


def stop_steps(
    history: History, ranking: Ranking, options: Options, every: np.ndarray
) -> np.ndarray:
    """[members]: the step at which `Stopping` would have stopped each, or NaN."""
    stopping = Stopping(History.empty(len(every), history.metrics), ranking, options, every)
    steps, index = np.full(len(every), np.nan), 0
    while True:
        rows = np.flatnonzero((history.lengths > index) & np.isnan(steps))
        if not len(rows):
            return steps
        places, lengths = history.starts[rows] + index, np.bincount(rows, minlength=len(every))
        stopping.update(
            History(history.metrics, lengths, history.steps[places], history.values[places])
        )
        steps[rows] = np.where(stopping.marks[rows] > 0, history.steps[places], np.nan)
        index += 1


def refuse_stopping(options: Options) -> None:
    """For whole runs: refuses the keys that act on a member between its first step and its last."""
    asked = {} if options.search == "grid" else {"search": options.search}
    asked |= options.stopping_keys()
    if asked:
        key, value = next(iter(asked.items()))
        raise InputError(
            f"{key}={str(value).lower()} acts on members part-way, and a function runs to its end "
            "in one call. Write the run as gt.Program(init, step), whose steps gridtrain takes "
            f"itself, or drop {key}."
        )
