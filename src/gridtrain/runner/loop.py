"""The one loop: ask the search for a decision, and carry it out."""

import contextlib
from collections import Counter
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from gridtrain.engine.cost import cost
from gridtrain.engine.placement import memory
from gridtrain.grid.table import rows_by
from gridtrain.plan.plan import Plan
from gridtrain.runner.folder import STATES_IN_MEMORY
from gridtrain.runner.jobs import Executor, Job, RunSpec
from gridtrain.runner.recorder import RunRecorder
from gridtrain.runner.resume.admission import Admission
from gridtrain.search.base import Decision, Search, steps_until
from gridtrain.store.copies import copy_states
from gridtrain.store.lineage import Changes
from gridtrain.store.saves import Saves
from gridtrain.text import count


class Loop:
    """Members that the store already has at the step asked for are not trained again."""

    def __init__(
        self,
        plan: Plan,
        run_spec: RunSpec,
        saves: Saves,
        executor: Executor,
        recorder: RunRecorder,
        admission: Admission,
    ) -> None:
        self._plan, self._run_spec, self._saves = plan, run_spec, saves
        self._executor, self._recorder, self._admission = executor, recorder, admission
        self._budget = memory.budget(run_spec.options.max_memory).host if plan.local else None
        self._admitted_groups = len(plan.groups)
        self._in_stage = np.zeros(0, int)
        """The rows whose many legs to their end are being shown as one stage."""
        self._stored_further = 0
        """How many members the search has stopped short of where the store has them."""

    def run(self, search: Search, is_interrupted: Callable[[], bool]) -> None:
        """Carries out the search's decisions, until it has no more or a signal comes."""
        if is_interrupted():
            return
        for decision in search.decisions(self._recorder.view):
            self._carry_out(decision)
            if is_interrupted():  # a search must not decide on half-trained members
                return
        if self._stored_further:
            members, name = count(self._stored_further, "member"), self._run_spec.options.search
            self._recorder.console.say(
                f"note: {members} that {name} stopped had been trained further. They stay stored, "
                "and search=grid shows them."
            )

    def _carry_out(self, decision: Decision) -> None:
        if len(decision.restart):
            self._recorder.forget(decision.restart)
        if decision.copy is not None:
            self._copy(decision.copy)
        self._as_in_a_fresh_folder(decision)
        rows = np.union1d(decision.train, self._add(decision))
        self._recorder.mark(decision.stop, self._run_spec.options.search)
        if len(rows) and decision.until:
            self._train(rows, decision)
        if self._run_spec.outlook.copies:
            self._saves.end_round()

    def _copy(self, copies: Changes) -> None:
        room = min(memory.CHUNK_BYTES, (self._budget or memory.CHUNK_BYTES) // STATES_IN_MEMORY)
        sizes = np.array([cost(group.learner).state_bytes for group in self._plan.groups])
        most_at_once = np.maximum(1, room // np.maximum(1, sizes))
        copy_states(self._saves, self._recorder.progress(), copies, most_at_once)
        self._recorder.settle()

    def _as_in_a_fresh_folder(self, decision: Decision) -> None:
        """Puts members that were trained before where the rungs so far would have left them."""
        passed = [rung for rung in self._run_spec.outlook.rungs if rung < decision.until]
        if not passed:
            return
        recorder, table = self._recorder, self._plan.members
        self._stored_further += recorder.cut(decision.stop, steps_until(table.steps, passed[-1]))
        # Those that kept no state start again, and must be evaluated at each rung again.
        progress = recorder.progress()
        is_due = self._run_spec.has_work(progress, steps_until(table.steps, decision.until))
        rows = decision.train[(is_due & (progress.step > 0))[decision.train]]
        rows = rows[~self._saves.has_state(table.id[rows])]
        if len(rows):
            recorder.forget(rows)
            for until in passed:
                self._train(rows, Decision(until=until))

    def _add(self, decision: Decision) -> np.ndarray:
        """Appends the decision's new members to the table, and returns their rows."""
        plan, recorder = self._plan, self._recorder
        known, is_ranked = len(plan.members), decision.add_unranked is None
        if decision.add_unranked is not None:
            rows = plan.append(decision.add_unranked)
        elif decision.add:
            rows = plan.add(decision.add)
        else:
            return decision.train
        groups, self._admitted_groups = plan.groups[self._admitted_groups :], len(plan.groups)
        self._admission.admit(plan.members.row[known:], groups, is_ranked=is_ranked)
        recorder.extend(plan.members, is_ranked=is_ranked)
        return rows

    def _train(self, rows: np.ndarray, decision: Decision) -> None:
        self._announce(rows, decision)
        jobs = self._jobs(rows, decision)
        if jobs:
            self._begin_stage(rows, decision.until)
            with contextlib.closing(self._executor.run(jobs)) as events:
                for event in events:
                    self._recorder.take(event)
            self._recorder.settle()

    def _jobs(self, rows: np.ndarray, decision: Decision) -> list[Job]:
        """A job for each set of members that have work, and the same group and lengths."""
        table, progress = self._plan.members, self._recorder.progress()
        stop = steps_until(table.steps, decision.until)
        has_work = self._run_spec.has_work(progress, stop) & (progress.mark == 0)
        has_ended = progress.diverged | (self._run_spec.stops(progress) > 0)
        rows, jobs = rows[np.argsort(table.group[rows], kind="stable")], []
        for alike in rows_by(table.group[rows], table.steps[rows], table.eval_every[rows]):
            peers = rows[alike]
            own = peers[has_work[peers]]
            if len(own):
                spec = self._plan.groups[table.group[own[0]]].spec
                ended = Counter(table.seed[peers[has_ended[peers]]].tolist())
                values = {key: column[own] for key, column in decision.values.items()}
                members = table.take(own).with_values(values)
                jobs.append(Job(spec, members, int(stop[own[0]]), ended))
        return jobs

    def _announce(self, rows: np.ndarray, decision: Decision) -> None:
        """Says how far these members go, unless that is the whole run or one of many legs."""
        table = self._plan.members
        is_partial = decision.until < 1 or len(rows) < len(table)
        if is_partial and decision.add_unranked is None and not self._run_spec.outlook.copies:
            configs = count(len(set(self._run_spec.ranking.configs(table)[rows])), "config")
            steps = steps_until(table.steps, decision.until).max()
            self._recorder.console.note(f"{configs} to step {steps:,}")

    def _begin_stage(self, rows: np.ndarray, until: Fraction) -> None:
        """Starts the progress bar anew. All the legs between copies make one stage."""
        if self._run_spec.outlook.copies:
            if np.isin(rows, self._in_stage).all():
                return
            self._in_stage, until = rows, Fraction(1)
        table, progress = self._plan.members, self._recorder.progress()
        end = steps_until(table.steps, until)
        rows = rows[(self._run_spec.has_work(progress, end) & (progress.mark == 0))[rows]]
        start = progress.step[rows] * self._saves.has_state(table.id[rows])
        self._recorder.console.begin(int((end[rows] - start).sum()))
