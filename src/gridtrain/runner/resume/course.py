"""Whether stored members stand where this command would have taken them in a fresh folder.

One that does not stays stored, and a member with the same settings and another id takes its place.
"""

import dataclasses
from collections.abc import Collection, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.keys import RUN_KEYS
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable
from gridtrain.runner.jobs import RunSpec
from gridtrain.search.base import steps_until
from gridtrain.search.ranking import STEPS_TO_TARGET
from gridtrain.search.stopping import stop_steps
from gridtrain.store.info import RunInfo, read_info
from gridtrain.store.reader import read_members
from gridtrain.store.view import Progress


def decides_alike(previous: RunInfo, options: Options) -> bool:
    """Whether the command whose run.json is `previous` ranked and stopped by the same keys."""
    return all(
        previous["options"][key] == value
        for key, value in options.to_keys().items()
        if RUN_KEYS[key].decides or key.partition(".")[0] in ("search", options.search)
    )


def is_past(stored: Progress) -> np.ndarray:
    """[members]: which are beyond their steps, or at them with no evaluation there."""
    steps = stored.table.steps
    return (stored.step > steps) | _lacks_evaluation(stored, steps)


def is_off_course(stored: Progress, run_spec: RunSpec, rungs: Sequence[Fraction]) -> np.ndarray:
    """[members]: on which this command would decide otherwise than on one that it had trained."""
    cuts = [steps_until(stored.table.steps, rung) for rung in rungs]
    is_off = _misleads(stored, run_spec, cuts)
    if is_off.any():  # a finished command trains nothing again, however it came to its members
        is_off &= ~_were_listed(run_spec.run, stored.table, run_spec.options)
    return np.any([is_off, *(_lacks_evaluation(stored, cut) for cut in cuts)], axis=0)


def _lacks_evaluation(stored: Progress, steps: np.ndarray) -> np.ndarray:
    history = stored.history
    is_unscored = np.isnan(history.first_step(history.steps == steps[history.owners]))
    return is_unscored & (stored.step - stored.diverged >= steps)


def _misleads(stored: Progress, run_spec: RunSpec, cuts: list[np.ndarray]) -> np.ndarray:
    """Where more than the last evaluation counts, one that is missing or extra may decide."""
    options, ranking, history = run_spec.options, run_spec.ranking, stored.history
    ranks_on_curve = ranking.at_best or options.rank_at in ("best", "mean")
    races = options.target_stop or ranking.column == STEPS_TO_TARGET
    if not (ranks_on_curve or races or options.stopping_keys()) or not stored.step.any():
        return np.zeros(len(stored), bool)
    every, owners = stored.table.eval_every, history.owners
    is_regular = history.steps % every[owners] == 0
    regular = np.bincount(owners[is_regular], minlength=len(stored))
    misleads = regular < (stored.step - stored.diverged) // every
    others = [history.steps == steps[owners] for steps in (stored.table.steps, *cuts)]
    is_last_finite = stored.diverged[owners] & (history.steps == history.last_step[owners])
    is_own = np.any([is_regular, is_last_finite, *others], axis=0)
    own = dataclasses.replace(stored, history=history.where(is_own))
    if ranking.at_mean:  # where every evaluation counts
        misleads |= own.history.lengths < history.lengths
    elif ranks_on_curve:
        for until in (*cuts, stored.step - stored.diverged):
            misleads |= ranking.scores(stored, until) != ranking.scores(own, until)
            # An extra evaluation that only ties with the best still decides whose weights count.
            steps, own_steps = (ranking.best_steps(each.until(until)) for each in (stored, own))
            misleads |= steps != own_steps
    if races and ranking.target:
        hits = ranking.reached(history.column(ranking.target.metric))
        misleads |= history.first_step(hits) == history.first_step(hits & ~is_own)
    if options.stopping_keys():
        misleads |= stop_steps(own.history, ranking, options, every) < stored.step
    return misleads


def _were_listed(run: Path, table: MemberTable, options: Options) -> np.ndarray:
    """[members]: which the previous command finished with, as long and under the same keys."""
    previous, known = read_info(run), set()
    if previous and previous["finished"] and decides_alike(previous, options):
        known = set(_lengths(listed(run)))
    return np.array([each in known for each in _lengths(table)])


def listed(run: Path) -> MemberTable:
    """The members of the previous command, if it got as far as to list them."""
    try:
        return read_members(run)[0]
    except InputError:
        return MemberTable.of({}, [], [], 0)


def interrupted(run: Path, table: MemberTable) -> Collection[str]:
    """The ids of the previous command's members, if it was cut short and had all of these."""
    previous = read_info(run)
    if not previous or previous["finished"]:
        return ()
    before = listed(run)

    def names(members: MemberTable) -> set[tuple[str, int, int]]:
        return set(zip(members.config, members.seed.tolist(), members.steps.tolist(), strict=True))

    return set(before.id) if names(table) <= names(before) else ()


def _lengths(table: MemberTable) -> list[tuple[str, int, int]]:
    every = table.column("eval_every").map(lambda value: value)
    return list(zip(table.id, table.steps.tolist(), every, strict=True))
