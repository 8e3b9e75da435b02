"""Where a run stands: it takes in events, and keeps the files and the console up to date."""

import contextlib
import dataclasses
import math
import os
import platform
import time
import uuid
from collections.abc import Callable, Iterator

import numpy as np

from gridtrain.analysis.axes import config_axes
from gridtrain.analysis.standing import standing
from gridtrain.analysis.tables import write_tables
from gridtrain.errors import RunError
from gridtrain.grid.table import MemberTable
from gridtrain.plan.plan import Plan
from gridtrain.runner.jobs import Advanced, Event, Failed, Notice, Placed, RunSpec, Saved
from gridtrain.runner.output.callbacks import Guarded
from gridtrain.runner.output.preview import PRUNE_BYTES
from gridtrain.runner.output.progress import Console
from gridtrain.runner.resume import keep
from gridtrain.search.winners import of_winners
from gridtrain.store.files import writing
from gridtrain.store.history import History
from gridtrain.store.info import Live, RunInfo, write_info, write_status
from gridtrain.store.naming import as_shown, shown_names
from gridtrain.store.reader import view_of, write_members
from gridtrain.store.saves import Saves
from gridtrain.store.unsaved import write_unsaved
from gridtrain.store.view import MARKS, MemberView, Progress, RunView
from gridtrain.text import describe, number

_REPORT = "report.html"
_MOST_ERRORS = 20


class _Chore:
    """Something done now and then, which never takes more than 1 part in 150 of the time."""

    def __init__(self, seconds: float, first: float) -> None:
        self._seconds = self._pause = seconds
        self._next = time.monotonic() + first

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextlib.contextmanager
    def doing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._pause = max(self._seconds, 150 * (time.monotonic() - started))
        self._next = time.monotonic() + self._pause

    @property
    def longest_wait(self) -> float:
        """The seconds within which it will have been done again, with room for a busy machine."""
        return 30 + 5 * self._pause


class RunRecorder:
    """Used from the main thread only."""

    def __init__(
        self,
        plan: Plan,
        info: RunInfo,
        run_spec: RunSpec,
        saves: Saves,
        console: Console,
        callbacks: Guarded,
        on_steps: Callable[[], None],
    ) -> None:
        """`on_steps` is called whenever steps have been trained."""
        self.info, self.console, self._on_steps = info, console, on_steps
        self._run_spec, self._saves, self._callbacks = run_spec, saves, callbacks
        self._axes, self._marks = plan.axes, np.zeros(0, np.int8)
        self._cuts = np.zeros(0, np.int64)
        """[members]: the step at which each is shown, though it is stored further on, or 0."""
        self._placed: dict[int, Placed] = {}
        wait = len(plan.members) / 2000  # so that a large grid's first tables cost it little too
        self._tables, self._report = _Chore(5, max(5, wait)), _Chore(10, max(10, wait))
        self._status, self._drawn = _Chore(2, 2), ""
        self._ranking, self._standing = _Chore(0.5, 0), (0, "")
        self._unpruned = 0
        self._noted: set[str] = set()
        self._keep_notes = keep.KeepNotes(run_spec.options.keep, saves, console.say)
        self._take_members(plan.members, is_ranked=True)

    def extend(self, table: MemberTable, *, is_ranked: bool) -> None:
        """Takes in the rows that a search has appended to the table, and lists them on disk."""
        self._take_members(table, is_ranked=is_ranked)
        self._keep_notes.tell(self.view())
        self.write_store()

    def _take_members(self, table: MemberTable, *, is_ranked: bool) -> None:
        if is_ranked:
            self._size = self.info["members"] = len(table)
        self._table, self._marks = table, np.pad(self._marks, (0, len(table) - len(self._marks)))
        self._listing = np.zeros(0, np.int64)
        """What can change in the list of these members, as it was last written."""
        self._cuts = np.pad(self._cuts, (0, len(table) - len(self._cuts)))
        self.settle()

    def settle(self) -> None:
        """No job is running, so the saves alone say where each member stands."""
        self._progress = self._saved()
        stops = self._run_spec.stops(self._progress)
        self._marks = np.where(stops > 0, stops, self._marks)
        self._unmerged: list[Advanced] = []
        self._heard = np.zeros(len(self._table), np.int64)
        self._told: dict[int, MemberView] = {}

    def _saved(self) -> Progress:
        saved = self._saves.progress(self._table, self._run_spec.metrics)
        return saved.until(np.where(self._cuts > 0, self._cuts, saved.step))

    def cut(self, rows: np.ndarray, steps: np.ndarray) -> int:
        """Shows those of these members that are past their `steps` as they stood there."""
        rows = rows[self.progress().step[rows] > steps[rows]]
        if len(rows):
            self._cuts[rows], self._marks[rows] = steps[rows], 0
            self.settle()
        return len(rows)

    def forget(self, rows: np.ndarray) -> None:
        """Sends members back to step 0."""
        self._saves.forget(self._table.take(rows), self._run_spec.metrics)
        self._marks[rows] = 0
        self.settle()

    def mark(self, rows: np.ndarray, reason: str) -> None:
        """Notes why members will stay short of their steps, unless that is known."""
        self._marks[rows[self._marks[rows] == 0]] = MARKS.index(reason)

    def progress(self) -> Progress:
        """Where every member stands, with what has not been saved yet."""
        old, events = self._progress, self._unmerged
        step, diverged, history = old.step.copy(), old.diverged.copy(), old.history
        if events:
            for event in events:
                step[event.rows] = np.maximum(step[event.rows], event.step)
                diverged[event.rows] |= event.diverged
            new = History.join(
                [event.evaluations.with_metrics(history.metrics) for event in events]
            )
            rows = np.concatenate([event.rows for event in events])[new.owners]
            is_new = new.steps > old.step[rows]  # a member that kept no state starts again
            history = history.extended(rows[is_new], new.steps[is_new], new.values[is_new])
        self._progress = Progress(self._table, step, diverged, self._marks.copy(), history)
        self._unmerged = []
        return self._progress

    def view(self) -> RunView:
        """The run as searches see it."""
        return view_of(self._axes, self.info, self.progress(), self._size, self._saves.lineage)

    def shown(self) -> RunView:
        """The run as tables and callbacks see it."""
        return as_shown(self.view())

    def take(self, event: Event | None) -> None:
        """Notes an event, and does whatever has come due."""
        match event:
            case Advanced():
                self._note_steps(event)
            case Placed():
                self._note_placement(event)
            case Saved(size):
                self._unpruned += size
            case Failed(rows, message):
                self.mark(rows, "failed")
                errors = self.info["errors"]
                if message not in errors and len(errors) < _MOST_ERRORS:
                    errors.append(message)
                self.console.say(f"error: {message}")
            case Notice(text) if text not in self._noted:
                self._noted.add(text)
                self.console.say(f"note: {text}")
        self._saves.flush(leave=math.inf)  # waits for nothing, and raises if a save has failed
        if self.console.wants_update:
            self.show_progress()
        if self._tables.is_due:
            with self._tables.doing():
                with contextlib.suppress(RunError):  # a reader may hold it, and it can wait
                    self._write_running()
                write_tables(self.shown(), self._run_spec.run, self._replacing)
        if self._run_spec.options.report:
            if self._report.is_due:
                with self._report.doing():
                    self._write_report(self.shown())
            if self._status.is_due:
                with self._status.doing():
                    self._write_status()
        if self._unpruned > PRUNE_BYTES and self._run_spec.options.keep == "best":
            self._unpruned = 0
            self.drop_losers(final=False)

    def _note_alive(self) -> None:
        self.info["live"] = Live(
            share=self.console.share,
            left=self.console.seconds_left,
            until=time.time() + self._tables.longest_wait,
            host=platform.node(),
            process=os.getpid(),
        )

    def _write_running(self) -> None:
        """What `gt.open` needs in order to see a run as its tables show it."""
        self._note_alive()
        self.write_info()
        with writing(self._run_spec.run):
            write_unsaved(self._run_spec.run, self.progress().take(self._heard > 0))
            if self._marks.any():
                self.write_store()

    def _write_status(self) -> None:
        """What an open page reads in order to keep up."""
        if self.info["live"]:
            self._note_alive()
        with contextlib.suppress(OSError):  # a browser may hold it, and it can wait
            write_status(self._run_spec.run, self.info, self._drawn)

    def _note_steps(self, event: Advanced) -> None:
        self._on_steps()
        self.info["member_steps"] += event.member_steps
        self.console.advance(event.member_steps)
        # A job that is tried again repeats what came after its last checkpoint.
        heard = self._heard[event.rows]
        is_new, evaluations = event.step > heard, event.evaluations
        if not (is_new.all() and (evaluations.steps > heard[evaluations.owners]).all()):
            arrays = (event.rows[is_new], event.step[is_new], event.diverged[is_new])
            event = Advanced(0, *arrays, evaluations.after(heard).take(is_new))
        if len(event.rows):
            self._heard[event.rows] = event.step
            self._unmerged.append(event)
            if self._callbacks:
                self._tell_callbacks(event.rows[event.evaluations.owners], event.evaluations)

    def _tell_callbacks(self, rows: np.ndarray, new: History) -> None:
        ordered = new.with_metrics(self._run_spec.metrics).values
        for row, step, values, own in zip(
            rows.tolist(), new.steps.tolist(), ordered, new.values.tolist(), strict=True
        ):
            before = self._told.get(row) or self._shown_member(row)
            earlier = before.eval_steps < step
            self._told[row] = dataclasses.replace(
                before,
                status="done" if step >= before.total_steps else "pending",
                steps=step,
                eval_steps=np.append(before.eval_steps[earlier], step),
                history=np.concatenate([before.history[earlier], values[None]]),
            )
            self._callbacks.on_evaluation(
                self._told[row], step, dict(zip(new.metrics, own, strict=True))
            )

    def _shown_member(self, row: int) -> MemberView:
        member, names = self._progress.member(row), shown_names(self._table.settings)
        settings = {names[key]: value for key, value in member.settings.items() if key in names}
        return dataclasses.replace(member, settings=settings)

    def _note_placement(self, event: Placed) -> None:
        if not self._placed:
            self.info["seconds"]["compile"] = event.seconds
        self._placed[event.group] = event
        self.console.start_clock()
        placed, info = self._placed.values(), self.info
        info["layouts"] = list(dict.fromkeys(each.layout for each in placed))
        info["devices"] = list(dict.fromkeys([*info["devices"], *event.devices]))
        info["tiles"] = [{"layout": p.layout, "width": p.width, "lanes": p.lanes} for p in placed]

    def forget_unwritten(self) -> None:
        """After a failed save, goes back to what is really on disk."""
        lineage, self._saves = self._saves.lineage, Saves(self._run_spec.run)
        self._saves.lineage = lineage
        self.settle()

    def show_progress(self) -> None:
        if self._ranking.is_due:
            with self._ranking.doing():
                self._standing = self._stand(self.shown())
        finished, best = self._standing
        self.console.show(finished, self._size, best)

    def _stand(self, view: RunView) -> tuple[int, str]:
        finished = len(view.grid) - int(view.grid.marked("").sum())
        leader = standing(of_winners(view))[0]
        if math.isnan(leader.score):
            return finished, ""
        settings = describe(leader.settings, config_axes(view))
        return (
            finished,
            f"best {self._run_spec.ranking.column} {number(leader.score)} {settings}".strip(),
        )

    def drop_losers(self, *, final: bool) -> None:
        """Applies `keep`."""
        if self._run_spec.options.keep != "all":
            saved = dataclasses.replace(self._saved(), mark=self._marks)
            view = view_of(self._axes, self.info, saved, self._size, self._saves.lineage)
            with writing(self._saves.folder):
                self._saves.drop_states(keep.losers(view, self._saves, final=final), rewrite=final)

    def begin(self, foreseen: RunView) -> RunView:
        """Writes the first tables. `foreseen` also has the members that the search will add."""
        self._keep_notes.tell(foreseen)
        self._note_alive()
        # The last command's report goes first, as a kill may come.
        with self._replacing(_REPORT):
            (self._run_spec.run / _REPORT).unlink(missing_ok=True)
            if self._run_spec.options.report:
                from gridtrain.analysis.report import write_placeholder

                write_placeholder(self.info, self._run_spec.run)
                self._write_status()
        return self._write(report=False)

    def end(self) -> RunView:
        """Writes the results of a command that has finished, or is about to stop."""
        self.info["live"] = None
        return self._write(report=True)

    def _write(self, *, report: bool) -> RunView:
        """Replaces run.json, the list of members, the tables and the report."""
        view, run, unwritten = self.shown(), self._run_spec.run, [*self.info["unwritten"]]
        self.write_store()
        with writing(run):
            write_unsaved(run, view.grid.take(slice(0)))
        write_tables(view, run, self._replacing)
        if report:
            self._write_report(view)
        if unwritten != self.info["unwritten"]:
            self.write_info()
        return view

    def write_store(self) -> None:
        """Writes the list of members last, so that a reader who finds it finds all the rest."""
        run = self._run_spec.run
        self.write_info()
        self._saves.write_lineage()
        progress, is_cut = self.progress(), self._cuts > 0
        listing = np.concatenate([[self._size], progress.mark, is_cut, progress.step[is_cut]])
        if not np.array_equal(listing, self._listing):
            with writing(run):
                write_members(run, self._axes, progress, self._size, is_cut)
            self._listing = listing

    @contextlib.contextmanager
    def _replacing(self, name: str) -> Iterator[None]:
        """The store has all that a table shows, so one that is held open stops nothing."""
        unwritten = set(self.info["unwritten"])
        try:
            yield
            unwritten.discard(name)
        except OSError as error:
            if name not in unwritten:
                self.console.say(
                    f"warning: {name} could not be replaced: {error.strerror or error}. If another "
                    "program has it open, close it there. The run goes on."
                )
            unwritten.add(name)
        self.info["unwritten"] = sorted(unwritten)

    def write_info(self) -> None:
        write_info(self._run_spec.run, self.info)

    def _write_report(self, view: RunView) -> None:
        with self._replacing(_REPORT):
            if self._run_spec.options.report:
                from gridtrain.analysis.report import write_report

                self._drawn = uuid.uuid4().hex
                write_report(view, self._run_spec.run, self._drawn)
                self._write_status()
            else:  # `gridtrain report` may have drawn the run half way
                (self._run_spec.run / _REPORT).unlink(missing_ok=True)
