"""The one loop that takes a chunk from its step to its stop, round by round.

Between rounds it records evaluations, saves, and notices signals. A round takes all the members
about a second further or, where one call is a whole run, takes a tile on each lane to its end.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridtrain.engine.chunk import Chunk, host_arrays
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.frequent import evaluations_per_call
from gridtrain.engine.group import hparams_of
from gridtrain.engine.vectorize import HEALTHY, LAST_FINITE, LAST_FINITE_AT
from gridtrain.plan.group import Group
from gridtrain.runner import curves
from gridtrain.runner.between_jobs import BetweenJobs
from gridtrain.runner.divergence import Divergence
from gridtrain.runner.jobs import Advanced, Event, Notice, RunSpec, Saved
from gridtrain.store.checkpoint import BEST, BEST_STEP
from gridtrain.store.history import History
from gridtrain.store.save import Save
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress

_ROUND_SECONDS = 1.0
_FIRST_STEPS = 4
"""The steps in a first round, whose time sets the length of the next."""


@dataclass(frozen=True)
class ChunkContext:
    """What a chunk needs of its job and its worker."""

    group: Group
    fingerprint: str
    """The id of the group's stored fingerprint."""
    run_spec: RunSpec
    saves: Saves
    emit: Callable[[Event], None]
    kept: BetweenJobs
    interrupted: threading.Event
    is_alone: bool
    """Whether the chunk has all the members that this worker trains."""


class ChunkLoop:
    """The members are known by their row in the chunk, and sets of them by masks."""

    def __init__(self, context: ChunkContext, compiled: CompiledGroup, start: Progress) -> None:
        """Initialises or restores the members, which all `start` at one step."""
        self._context, self._compiled, self._table = context, compiled, start.table
        self._options, learner = context.run_spec.options, compiled.learner
        self._every, self._is_whole = (
            int(start.table.eval_every[0]),
            bool(learner.evaluation.curves),
        )
        size, step = len(start), int(start.step[0])
        self._step, self._diverged = start.step.copy(), start.diverged.copy()
        self._merged, self._stopping = start.history, context.run_spec.stopping(start)
        self._unmerged: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        """The evaluations that came after `_merged`, as the arguments of `History.extended`."""
        self._divergence = Divergence(learner, start.history)
        self._active = np.ones(size, bool)
        """The members that are still on the devices."""
        self._left = host_arrays(compiled, size)
        """The states of the other members, which have diverged, stopped or run to their end. The
        rows of active members are scratch space."""
        self._best = self._room_for_best_weights()
        self._saved: list[Save] = []
        self._has_unsaved = False
        self._is_stored = np.zeros(size, bool)
        """The whole runs that a save has. They never change, so each is written once."""

        stored = host_arrays(compiled, size) if step else None
        if stored is not None:
            context.saves.read_into(self._table.id, stored | self._best)
        has_legs = context.run_spec.outlook.copies
        self._chunk = Chunk(
            compiled,
            hparams_of(self._table, learner),
            step,
            stored,
            derived=context.group.spec.derived,
            reader=context.kept.reader(compiled, step, is_alone=context.is_alone)
            if has_legs
            else None,
        )

    def _room_for_best_weights(self) -> dict[str, np.ndarray]:
        is_wanted = self._context.run_spec.ranking.at_best and self._options.keep != "none"
        if not is_wanted or self._is_whole:
            return {}
        size, prefixes = len(self._table), self._context.group.info.weight_prefixes
        arrays = host_arrays(self._compiled, size).items()
        best = {BEST + name: array for name, array in arrays if name.startswith(prefixes)}
        return best | {BEST_STEP: np.zeros(size, np.int32)}

    def run(self, stop: int, fewest: int = 0) -> None:
        """Trains and saves. It ends early if interrupted, or if an evaluation leaves `fewest`."""
        chunk, kept, interval = self._chunk, self._context.kept, self._options.checkpoint_every
        self._seconds = max(0.01, min(_ROUND_SECONDS, interval))
        pace = self._compiled, len(self._active)
        self._allowed = kept.paces.get(pace, _FIRST_STEPS)
        saved_at = time.monotonic()
        with contextlib.closing(chunk):
            self._at_once = self._evaluations_per_call()
            while self._active.any() and chunk.step < stop:
                if self._context.interrupted.is_set():
                    break
                is_due = self._has_unsaved and time.monotonic() - saved_at >= interval
                # Saves that came faster than the disk takes them would only queue up.
                if is_due and all(save.written for save in self._saved):
                    self._save(final=False)
                    saved_at = time.monotonic()
                if self._is_whole:
                    self._round_of_whole_runs()
                elif self._round_of_steps(stop) and self._active.sum() <= fewest:
                    break
            if self._has_unsaved:
                self._save(final=not self._active.any() or chunk.step == stop)
            is_leg = self._context.run_spec.outlook.copies and stop < self._table.steps[0]
            if is_leg and chunk.step == stop and self._active.all():  # they will be back at once
                kept.paces[pace] = self._allowed

    def _evaluations_per_call(self) -> int:
        """0 if any evaluation may stop a member or be its best, as its state is then needed."""
        if self._is_whole or self._best or self._options.stopping_keys():
            return 0
        return evaluations_per_call(self._compiled, int(self._table.steps[0]), self._every)

    def _round_of_steps(self, stop: int) -> bool:
        """Takes every active member some steps further. Returns whether they were evaluated."""
        chunk, every, stride = self._chunk, self._every, self._at_once * self._every
        # In step with the run's start, so that a resumed run makes the same calls.
        if stride and chunk.step % stride == 0 and chunk.step + stride <= stop:
            diverged_at, values = chunk.advance_and_evaluate(self._at_once, every)
            self._note_steps(diverged_at, values)
            is_evaluated = True
        else:
            to_evaluation = min(stop, (chunk.step // every + 1) * every) - chunk.step
            count = min(to_evaluation, self._allowed, chunk.longest_round)
            is_evaluated = count == to_evaluation
            started = time.monotonic()
            self._note_steps(*chunk.advance(count, is_evaluated))
            seconds = max(time.monotonic() - started, 1e-6)
            self._allowed = max(1, int(count * self._seconds / seconds))
        source = self._compiled.learner.source
        if source.clock.is_slow(has_ended=chunk.step == stop):
            self._context.emit(Notice(source.if_slow))
        return is_evaluated

    def _note_steps(self, diverged_at: np.ndarray, values: np.ndarray | None) -> None:
        """`values` are [members, evaluations, metrics], with the last at the round's end."""
        chunk, active = self._chunk, self._active
        new = History.empty(len(active), self._compiled.learner.metrics)
        if values is not None:
            is_bad, values = self._divergence.update(values)
            steps = chunk.step - self._every * np.arange(values.shape[1])[::-1]
            diverged_at = np.minimum(diverged_at, np.where(is_bad, steps, HEALTHY).min(1))
            rows = np.flatnonzero(active)
            new = self._history(rows, diverged_at[rows], steps, values[rows])
            if len(steps) == 1:
                self._keep_best(self._stopping.update(new))
        has_stopped = (new.lengths > 0) & (self._stopping.marks > 0)
        leaving = active & ((diverged_at < HEALTHY) | has_stopped)
        if leaving.any():
            chunk.fetch(leaving, self._left)
            new = self._with_last_finite(
                new, np.flatnonzero(leaving & (diverged_at < HEALTHY)), diverged_at
            )
        self._record(active, chunk.step, diverged_at, new)
        if leaving.any():
            self._active = active & ~leaving
            chunk.retain(self._active, self._left, int(self._table.steps[0]) - chunk.step)

    def _with_last_finite(self, new: History, rows: np.ndarray, diverged_at: np.ndarray) -> History:
        """Adds the metrics of these members' last sound step, if no evaluation came as late."""
        if LAST_FINITE not in self._left:
            return new
        steps = self._left[LAST_FINITE_AT][rows]
        evaluated = np.maximum(new.last_step, self._progress().history.last_step)[rows]
        rows = rows[(evaluated < steps) & (steps < diverged_at[rows])]
        own = self._left[LAST_FINITE][rows]
        values = np.full((len(rows), len(new.metrics)), np.nan, own.dtype)
        values[:, [*map(new.metrics.index, self._compiled.learner.last_finite.values())]] = own
        return new.extended(rows, self._left[LAST_FINITE_AT][rows].astype(np.int64), values)

    def _round_of_whole_runs(self) -> None:
        """Takes some members to their end. Those that are done are saved even if one raises."""
        try:
            rows = np.sort(self._chunk.run_whole(self._left))
        except Exception:
            if self._has_unsaved:
                self._save(final=True)
            raise
        names, length = self._compiled.learner.evaluation.curves, int(self._table.steps[0])
        returned = {name: self._left[name][rows].reshape(len(rows), -1) for name in names}
        is_lost = curves.has_lost_weights(self._left, rows, names)
        own_diverged_at, steps, values = curves.as_evaluations(
            returned, length, self._every, is_lost
        )
        ran, diverged_at = np.zeros_like(self._active), np.full(len(self._active), HEALTHY)
        ran[rows], diverged_at[rows] = True, own_diverged_at
        self._record(ran, length, diverged_at, self._history(rows, own_diverged_at, steps, values))
        self._active = self._active & ~ran

    def _history(
        self, rows: np.ndarray, diverged_at: np.ndarray, steps: np.ndarray, values: np.ndarray
    ) -> History:
        """The evaluations of the members in `rows`, up to any divergence, for the whole chunk."""
        is_kept, lengths = steps < diverged_at[:, None], np.zeros(len(self._active), np.int64)
        lengths[rows] = is_kept.sum(1)
        metrics = self._compiled.learner.metrics
        return History(metrics, lengths, steps[is_kept.nonzero()[1]], values[is_kept])

    def _record(self, moved: np.ndarray, step: int, diverged_at: np.ndarray, new: History) -> None:
        """Notes that the members in the mask have reached `step`, or diverged on the way."""
        before, diverging = self._step, moved & (diverged_at < HEALTHY)
        self._step = np.where(moved, np.minimum(diverged_at, step), before)
        self._diverged |= diverging
        self._has_unsaved = True
        if len(new.steps):
            self._unmerged.append((new.owners, new.steps, new.values))
        changed = diverging | (new.lengths > 0)
        self._context.emit(
            Advanced(
                member_steps=int((self._step - before).sum()),
                rows=self._table.row[changed],
                step=self._step[changed],
                diverged=diverging[changed],
                evaluations=new.take(changed),
            )
        )

    def _keep_best(self, improved: np.ndarray) -> None:
        if self._best:
            self._chunk.fetch(np.isin(np.arange(len(self._active)), improved), self._best, BEST)
            self._best[BEST_STEP][improved] = self._chunk.step

    def _progress(self) -> Progress:
        if self._unmerged:
            columns = zip(*self._unmerged, strict=True)
            self._merged, self._unmerged = self._merged.extended(*map(np.concatenate, columns)), []
        marks = self._stopping.marks
        return Progress(self._table, self._step, self._diverged.copy(), marks, self._merged)

    def _save(self, *, final: bool) -> None:
        self._has_unsaved = False
        if self._is_whole:
            self._save_new_whole_runs()
        else:
            self._save_all(final=final)

    def _save_new_whole_runs(self) -> None:
        context, is_new = self._context, ~self._active & ~self._is_stored
        self._is_stored |= is_new
        kept = {} if self._options.keep == "none" else self._left
        arrays = {name: array[is_new] for name, array in kept.items()}
        progress = self._progress().take(is_new)
        self._saved = [context.saves.write(progress, context.fingerprint, arrays)]
        context.emit(Saved(sum(array.nbytes for array in arrays.values())))

    def _save_all(self, *, final: bool) -> None:
        arrays, active = {}, self._active
        is_finished = not active.any() or self._chunk.step >= self._table.steps[0]
        if not (is_finished and self._options.keep == "none"):
            # After the final save nothing changes these arrays, so it can have them as they are.
            arrays = {**self._left} if final else host_arrays(self._compiled, len(active))
            self._chunk.fetch(active, arrays)
            if not final:
                for name, array in arrays.items():
                    array[~active] = self._left[name][~active]
            arrays |= {name: array if final else array.copy() for name, array in self._best.items()}
        if final:  # frees the tiles, which is slow once the thread that writes wants the GIL
            self._chunk.retain(np.zeros_like(active), self._left)
        # Until the chunk ends, the save before this one stays, in case this one is damaged.
        cut = len(self._saved) if final else max(0, len(self._saved) - 1)
        replaced, self._saved = self._saved[:cut], self._saved[cut:]
        context, progress = self._context, self._progress()
        self._saved.append(context.saves.write(progress, context.fingerprint, arrays, replaced))
        if final:
            context.emit(Saved(sum(array.nbytes for array in arrays.values())))
