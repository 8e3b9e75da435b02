"""What of a run directory's stored members the current grid can use."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridtrain.engine.packing import Packing
from gridtrain.grid.config_keys import path_of
from gridtrain.grid.expansion import varies
from gridtrain.grid.ids import extended, length_texts
from gridtrain.grid.keys import LENGTH, UNSTORED
from gridtrain.grid.table import MemberTable
from gridtrain.jax_config import x64_if
from gridtrain.plan.group import Group
from gridtrain.plan.plan import Plan
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.output import preview
from gridtrain.runner.output.progress import Console
from gridtrain.runner.resume import course, fingerprints, rescoring, staleness
from gridtrain.runner.resume.corrections import check_lost_weights, correct
from gridtrain.runner.resume.idle_constants import with_earlier_ids
from gridtrain.store import shared
from gridtrain.store.directory import write_program
from gridtrain.store.files import writing
from gridtrain.store.info import RunInfo
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress, RunView
from gridtrain.text import count

_OPTIONAL = ("optimizer/hyperparams/", "@exempt")
"""A state may lack these. Each step sets the first from `HParams`, and the second starts false."""


class Admission:
    """Holds a plan's members against the folder, at the start and whenever a search adds some."""

    def __init__(
        self,
        plan: Plan,
        run_spec: RunSpec,
        saves: Saves,
        console: Console,
        info: RunInfo,
    ) -> None:
        self._plan, self._run_spec, self._saves = plan, run_spec, saves
        self._console, self._info = console, info
        # These are read now, as this command will add its own members and replace the list.
        self._programs = {each for records in saves.current() for each in records.program}
        resumed = course.interrupted(run_spec.run, plan.members)
        self._trust = staleness.Trust(run_spec.options.unchanged, _programs_of(resumed, saves))
        self._idle: set[str] = set()
        self._once_axes = _once_axes(run_spec, saves)

    def reconcile(self, ahead: Plan, freed: int) -> None:
        """Refuses changed data or code, then repairs the store and says what will be trained.

        Args:
            ahead: The plan, with any members that the search is known to add.
            freed: The bytes of disk that an overwritten run will give up.
        """
        plan, run_spec, saves, console = self._plan, self._run_spec, self._saves, self._console
        options, rungs, is_used = run_spec.options, run_spec.outlook.rungs, bool(saves.count())
        checked = self._check(ahead, 0)
        plan.members = self._with_stored_ids(plan.members)
        stored = _usable(plan.members, run_spec, saves, rungs).stored
        check_lost_weights(plan, stored, run_spec, saves)
        rescoring.check_curve_is_known(
            rescoring.lacking_metrics(plan, stored.table, saves), run_spec
        )
        is_final = stored.diverged | (stored.step >= plan.members.steps)
        needed = preview.disk_needed(plan, options, run_spec.outlook, is_final)
        preview.check_disk(needed, Path(run_spec.shown), options, freed)

        # Every check has passed, so the folder may change.
        for notice in checked.notices:
            console.say(f"note: {notice}")
        self._renew(checked)
        with writing(run_spec.run):
            saves.tidy(superseded=False)
        stored = _admit(plan, plan.members.row, run_spec, saves, console, rungs)
        _repair_shared(plan, run_spec.run, saves, console)
        has_work = run_spec.has_work(stored, plan.members.steps)
        _drop_unusable_states(plan, has_work & (stored.step > 0), saves, console)
        if is_used:
            _describe(plan, stored, has_work, saves, console)
        correct(plan, plan.members.row, run_spec, saves, self._info, console.say)
        rescoring.score_new_metrics(plan, plan.members.row, run_spec, saves, console.say)

    def admit(self, rows: np.ndarray, groups: Sequence[Group], *, is_ranked: bool) -> None:
        """Checks members that a search has added, and any new `groups`, against the folder."""
        plan, run_spec, saves, console = self._plan, self._run_spec, self._saves, self._console
        if groups:
            self._renew(self._check(plan, groups[0].spec.key))
        rungs = run_spec.outlook.rungs if is_ranked else ()
        if is_ranked:
            ids = plan.members.id.copy()
            ids[rows] = self._with_stored_ids(plan.members.take(rows)).id
            plan.members = dataclasses.replace(plan.members, id=ids)
        stored = _admit(plan, rows, run_spec, saves, console, rungs)
        if groups:
            _repair_shared(plan, run_spec.run, saves, console)
        is_continuing = np.zeros(len(plan.members), bool)
        is_continuing[rows] = run_spec.has_work(stored, stored.table.steps) & (stored.step > 0)
        _drop_unusable_states(plan, is_continuing, saves, console)
        correct(plan, rows, run_spec, saves, self._info, console.say)
        rescoring.score_new_metrics(plan, rows, run_spec, saves, console.say)

    def foresee(self, view: RunView, members: MemberTable) -> RunView:
        """The view once a search has added the rest of `members`, as they are stored."""
        later, run_spec = members.take(slice(len(view.grid), None)), self._run_spec
        if not len(later):
            return view
        later = self._with_stored_ids(later)
        stored = _usable(later, run_spec, self._saves, run_spec.outlook.rungs).stored
        stored = dataclasses.replace(stored, mark=run_spec.stops(stored))
        return dataclasses.replace(view, grid=Progress.join([view.grid, stored]))

    def _check(self, plan: Plan, first_group: int) -> staleness.Checked:
        fingerprints.read_loaders(plan.groups[first_group:])
        run, shown = self._run_spec.run, self._run_spec.shown
        return staleness.check(run, shown, self._programs, plan, first_group, self._trust)

    def _with_stored_ids(self, table: MemberTable) -> MemberTable:
        """The members, under any other ids that the folder has them by."""
        table = self._from_wider_grids(table)
        if self._run_spec.outlook.copies:  # a population's ids are fixed by its lineage
            return table
        table, idle = with_earlier_ids(table, self._plan, self._saves)
        if idle - self._idle:
            self._console.note(
                f"note: {', '.join(sorted(path_of(key) or key for key in idle))} is not set as it "
                "was, and no computation differs for that. The stored members are kept."
            )
        self._idle |= idle
        return table

    def _from_wider_grids(self, table: MemberTable) -> MemberTable:
        """The members, under any ids that they were trained further with on a wider grid.

        A key such as `steps` is part of an id only while it has several values. So to drop one
        value would otherwise give the members that remain new ids.
        """
        keys = [key for key in self._once_axes if key not in self._plan.pinned]
        if not keys:
            return table
        saves, metrics = self._saves, self._run_spec.metrics
        ids, reached = table.id.copy(), saves.progress(table, metrics).step
        reached[reached > table.steps] = 0
        for size in range(1, len(keys) + 1):
            for more in itertools.combinations(keys, size):
                rows = np.flatnonzero(reached < table.steps)
                if len(rows):
                    other = self._plan.identify(map(table.arguments_of, rows.tolist()), more)
                    steps = saves.progress(other, metrics).step
                    is_further = steps > reached[rows]
                    rows = rows[is_further]
                    ids[rows], reached[rows] = other.id[is_further], steps[is_further]
        return dataclasses.replace(table, id=ids)

    def _renew(self, checked: staleness.Checked) -> None:
        with writing(self._run_spec.run):
            for id_, fingerprint in checked.renewed.items():
                write_program(self._run_spec.run, id_, fingerprint)


def _programs_of(ids: Collection[str], saves: Saves) -> set[str]:
    """The fingerprints that any of these members are stored under."""
    return {
        program
        for records in saves.current()
        for id_, program in zip(records.progress.table.id, records.program, strict=True)
        if id_ in ids
    }


def _once_axes(run_spec: RunSpec, saves: Saves) -> list[str]:
    """Of the keys that ids usually leave out, those that the folder has seen several values of."""
    tables = [records.progress.table for records in saves.current()]
    if not tables or run_spec.outlook.copies:  # a population's ids are fixed by its lineage
        return []
    seen = MemberTable.join([*tables, course.listed(run_spec.run)])
    return [key for key in UNSTORED if varies(seen, key)]


class _Usable(NamedTuple):
    stored: Progress
    """Where the members stand, under the ids that they should have."""
    were_past: np.ndarray
    were_off_course: np.ndarray


def _usable(
    table: MemberTable, run_spec: RunSpec, saves: Saves, rungs: Sequence[Fraction]
) -> _Usable:
    """Extends each id until it names a stored member that this command can use, or a new one."""
    were_past = were_off = np.zeros(len(table), bool)
    while True:
        stored = saves.progress(table, run_spec.metrics)
        is_past = course.is_past(stored)
        is_off = course.is_off_course(stored, run_spec, rungs) & ~is_past
        moves = is_past | is_off
        if not moves.any():
            return _Usable(stored, were_past, were_off)
        # Their configs stay, as their other seeds may be new, and then keep their usual ids.
        ids, texts = table.id.copy(), np.where(is_past, length_texts(table.steps), "again;")
        ids[moves] = extended(ids[moves], texts[moves])
        table = dataclasses.replace(table, id=ids)
        were_past, were_off = were_past | is_past, were_off | is_off


def _admit(
    plan: Plan,
    rows: np.ndarray,
    run_spec: RunSpec,
    saves: Saves,
    console: Console,
    rungs: Sequence[Fraction],
) -> Progress:
    """The last step of planning: gives these members their ids here. Returns where they stand."""
    table = plan.members.take(rows)
    stored, were_past, were_off = _usable(table, run_spec, saves, rungs)
    while _repair(saves, stored.table.id, console):
        stored, were_past, were_off = _usable(table, run_spec, saves, rungs)
    ids, is_new = plan.members.id.copy(), stored.step == 0
    ids[rows] = stored.table.id
    plan.members = dataclasses.replace(plan.members, id=ids)
    past, off = int((were_past & ~were_off & is_new).sum()), int((were_off & is_new).sum())
    shown = run_spec.shown
    if past:
        console.say(
            f"note: {shown} has {count(past, 'member')} trained past the steps asked for. "
            "They stay stored, and shorter ones train as new members."
        )
    if off:
        console.say(
            f"note: {shown} has {count(off, 'member')} evaluated at other steps than this command "
            "decides on, or trained past where it stops. They stay stored, and new members train "
            "in their place. A fixed eval_every keeps members usable when steps change."
        )
    return stored


def _repair(saves: Saves, ids: Collection[str], console: Console) -> bool:
    """Names and removes the damaged checkpoints of these members. True if there were any."""
    with writing(saves.folder):
        found = saves.repair(ids)
    for damage in found:
        console.say(f"warning: {damage}. Its members go back to an earlier one, or start again.")
    return bool(found)


def _repair_shared(plan: Plan, run: Path, saves: Saves, console: Console) -> None:
    """Frozen weights come from the task, so to lose them costs no training."""
    with writing(run):
        damaged = shared.remove_damaged(run, saves.programs_with_state())
        if damaged:
            for group in plan.groups:
                if group.learner.shared.weights:
                    shared.write(run, group.learner.shared.weights)
    for path in damaged:
        fate = "written again" if path.exists() else "from another sweep, which can restore them"
        console.say(f"warning: the frozen weights {path} were missing or damaged. They are {fate}.")


def _drop_unusable_states(
    plan: Plan, is_continuing: np.ndarray, saves: Saves, console: Console
) -> None:
    """Arrays are restored by name, and one that was renamed would silently be lost."""
    table, lacking, missing = plan.members, set(), set()
    for key in np.unique(table.group[is_continuing]):
        with x64_if(plan.groups[key].learner.x64):
            shapes = Packing(plan.groups[key].learner.state_shape).shapes
        needed = {n for n, shape in shapes.items() if shape.size and not n.startswith(_OPTIONAL)}
        ids = table.id[is_continuing & (table.group == key)]
        ids = ids[saves.has_state(ids) & ~saves.has_state(ids, needed)]
        if len(ids):
            lacking |= set(ids)
            missing |= {name for name in needed if not saves.has_state(ids[:1], [name])[0]}
    if lacking:
        console.say(
            f"note: the stored state of {count(len(lacking), 'member')} has no "
            f"{min(missing)}, which the code now needs, so it cannot be continued, and is deleted."
        )
        with writing(saves.folder):
            saves.drop_states(lacking)


def _describe(
    plan: Plan, stored: Progress, has_work: np.ndarray, saves: Saves, console: Console
) -> None:
    table, is_new = plan.members, stored.step == 0
    continuing = has_work & saves.has_state(table.id)
    console.note(
        f"  stored: {(~has_work).sum():,} finished, {continuing.sum():,} part-trained; "
        f"new: {is_new.sum():,}"
    )
    stateless = int((has_work & ~is_new & ~continuing).sum())
    if stateless:
        console.say(f"note: {count(stateless, 'member')} kept no state, and so will start again.")

    by_length = np.array([g.binding.depends_on_length(g.spec.settings) for g in plan.groups])
    asked = is_new & by_length[table.group]
    if asked.any():
        known = {text for each in saves.current() for text in _but_length(each.progress.table)}
        again = sum(text in known for text in _but_length(table.take(asked)))
        if again:
            console.say(
                f"note: the schedule depends on the number of steps, so {count(again, 'member')} "
                "stored with another length cannot continue, and will train as new members."
            )


def _but_length(table: MemberTable) -> np.ndarray:
    """Each member's settings as text, without those of its length."""
    texts = np.full(len(table), "", object)
    for key in sorted(table.settings.keys() - set(LENGTH)):
        texts += table.settings[key].map(lambda v, k=key: "" if v is None else f"{k}={v!r};", "")  # type: ignore[misc]
    return texts
