"""One chunk from its step to its stop: rounds of steps, evaluations and checkpoints."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from gridtrain.engine.chunk import Chunk, host_arrays
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.frequent import evaluations_per_call
from gridtrain.engine.plan import hparams_of
from gridtrain.engine.vectorize import HEALTHY
from gridtrain.runner.between_jobs import BetweenJobs
from gridtrain.runner.divergence import Divergence
from gridtrain.runner.jobs import Advanced, Event, Notice, RunSpec, Saved
from gridtrain.store.history import History
from gridtrain.store.records import BEST, BEST_STEP
from gridtrain.store.save import Save
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress

_ROUND_SECONDS = 1.0
"""The host regains control this often, to show progress, save and notice signals."""


class Rounds:
    """The members are known by their row in the chunk, and sets of them by masks."""

    def __init__(
        self,
        group: CompiledGroup,
        start: Progress,
        program: str,
        run_spec: RunSpec,
        saves: Saves,
        emit: Callable[[Event], None],
        derived: Sequence[str],
        kept: BetweenJobs,
    ) -> None:
        """All members `start` at one step. `program` is the id of the group's fingerprint."""
        self._kept = kept
        self._group, self._table, self._program = group, start.table, program
        self._run_spec, self._saves, self._emit = run_spec, saves, emit
        self._step, self._diverged = start.step.copy(), start.diverged.copy()
        self._histories, self._stopping = [start.history], run_spec.stopping(start)
        self._active = np.ones(len(start), bool)
        self._saved: list[Save] = []
        learner, size, step = group.learner, len(start), int(start.step[0])
        self._divergence = Divergence(learner, start.history)
        self._left = host_arrays(group, size)
        """The states of the members that have diverged or stopped."""
        self._best: dict[str, np.ndarray] = {}
        if run_spec.ranking.at_best and run_spec.options.keep != "none":
            arrays = host_arrays(group, size).items()
            self._best = {BEST + n: a for n, a in arrays if n.startswith(learner.weight_prefixes)}
            self._best[BEST_STEP] = np.zeros(size, np.int32)
        stored = None
        if step:
            saves.read_into(self._table.id, (stored := host_arrays(group, size)) | self._best)
        hparams, reader = hparams_of(self._table, learner), None
        if learner.streams:
            reader = kept.take(group, step)
        self._chunk = Chunk(group, hparams, step, stored, derived=derived, reader=reader)

    def run(self, stop: int, interrupted: threading.Event, fewest: int = 0) -> None:
        """Trains and saves. It ends early if interrupted, or if an evaluation leaves `fewest`."""
        chunk, every = self._chunk, int(self._table.eval_every[0])
        interval = self._run_spec.options.checkpoint_every
        target = max(0.01, min(_ROUND_SECONDS, interval))
        pace = self._group, len(self._active)
        allowed, saved_at, saved_step = self._kept.paces.get(pace, 4), time.monotonic(), chunk.step
        with contextlib.closing(chunk):
            at_once = self._evaluations_per_call()
            stride = at_once * every
            while self._active.any() and chunk.step < stop and not interrupted.is_set():
                is_due = time.monotonic() - saved_at >= interval and chunk.step > saved_step
                # Saves that came faster than the disk takes them would only queue up.
                if is_due and all(save.written for save in self._saved):
                    self._save(final=False)
                    saved_at, saved_step = time.monotonic(), chunk.step
                goal = min(stop, (chunk.step // every + 1) * every)
                # In step with the run's start, so that a resumed run makes the same calls.
                if stride and chunk.step % stride == 0 and chunk.step + stride <= stop:
                    goal = chunk.step + stride
                    self._record(*chunk.advance_and_evaluate(at_once, every))
                else:
                    count = min(goal - chunk.step, allowed, chunk.longest_round)
                    started = time.monotonic()
                    self._record(*chunk.advance(count, chunk.step + count == goal))
                    allowed = max(1, int(count * target / max(time.monotonic() - started, 1e-6)))
                source = self._group.learner.source
                if source.clock.is_slow(has_ended=chunk.step == stop):
                    self._emit(Notice(source.if_slow))
                if chunk.step == goal and self._active.sum() <= fewest:
                    break
            if chunk.step > saved_step:
                self._save(final=not self._active.any() or chunk.step == stop)
            is_leg = self._run_spec.options.search == "pbt" and stop < self._table.steps[0]
            if is_leg and chunk.step == stop and self._active.all():
                self._kept.paces[pace] = allowed
            if is_leg and chunk.step == stop and self._group.learner.streams:
                self._kept.keep(self._group, stop, chunk.take_reader())

    def _evaluations_per_call(self) -> int:
        """0 if any evaluation may stop a member or be its best, as its state is then needed."""
        options, table = self._run_spec.options, self._table
        if self._best or options.patience or options.target_stop:
            return 0
        return evaluations_per_call(self._group, int(table.steps[0]), int(table.eval_every[0]))

    def _record(self, diverged_at: np.ndarray, values: np.ndarray | None) -> None:
        """Takes in a round. `values` are [members, evaluations, metrics], the last at its end."""
        chunk, active, metrics = self._chunk, self._active, self._group.learner.metrics
        new = History.empty(len(active), metrics)
        if values is not None:
            is_bad, values = self._divergence.update(values)
            steps = chunk.step - self._table.eval_every[0] * np.arange(values.shape[1])[::-1]
            diverged_at = np.minimum(diverged_at, np.where(is_bad, steps, HEALTHY).min(1))
            kept = active[:, None] & (steps < diverged_at[:, None])
            new = History(metrics, kept.sum(1), steps[kept.nonzero()[1]], values[kept])
            self._histories.append(new)
            if len(steps) == 1:
                self._keep_best(self._stopping.update(new))
        leaving, evaluated = active & (diverged_at < HEALTHY), new.lengths > 0
        self._diverged |= leaving
        before, self._step = (
            self._step,
            np.where(active, np.minimum(diverged_at, chunk.step), self._step),
        )
        changed = leaving | evaluated
        news = (self._table.row[changed], self._step[changed], leaving[changed], new.take(changed))
        self._emit(Advanced(int((self._step - before).sum()), *news))
        if (leaving := leaving | (evaluated & (self._stopping.marks > 0))).any():
            chunk.fetch(leaving, self._left)
            self._active = active & ~leaving
            chunk.retain(self._active)

    def _keep_best(self, improved: np.ndarray) -> None:
        if self._best:
            self._chunk.fetch(np.isin(np.arange(len(self._active)), improved), self._best, BEST)
            self._best[BEST_STEP][improved] = self._chunk.step

    def _progress(self) -> Progress:
        history, *later = self._histories
        if later:
            new = History.join(later)
            history = history.extended(new.owners % len(self._active), new.steps, new.values)
            self._histories = [history]
        return Progress(
            self._table, self._step, self._diverged.copy(), self._stopping.marks, history
        )

    def _save(self, *, final: bool) -> None:
        chunk, active = self._chunk, self._active
        finished = not active.any() or chunk.step >= self._table.steps[0]
        arrays = {}
        if not (finished and self._run_spec.options.keep == "none"):
            arrays = host_arrays(self._group, len(active))
            chunk.fetch(active, arrays)
            for name, array in arrays.items():
                array[~active] = self._left[name][~active]
            arrays |= {name: array if final else array.copy() for name, array in self._best.items()}
        # Until the chunk ends, the save before this one stays, in case this one is damaged.
        cut = len(self._saved) if final else max(0, len(self._saved) - 1)
        replaced, self._saved = self._saved[:cut], self._saved[cut:]
        self._saved.append(self._saves.write(self._progress(), self._program, arrays, replaced))
        if final:
            self._emit(Saved(sum(array.nbytes for array in arrays.values())))
