"""Members that were stored under a rule since corrected, where only their weights can show it.

Their kept weights are scored again, once, and a score that comes out otherwise replaces the stored
one. Their earlier evaluations and their training cannot be repeated, so from then on the run's
verdict says so. `store.migrate.CORRECTIONS` says which members these are.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import jax
import numpy as np

from gridtrain.engine.chunk import Chunk, host_arrays
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.group import hparams_of
from gridtrain.engine.layouts import Layout
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError
from gridtrain.grid.table import MemberTable, rows_by
from gridtrain.jax_config import x64_if
from gridtrain.plan.plan import Plan
from gridtrain.runner.curves import has_lost_weights
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.resume import fingerprints
from gridtrain.search.ranking import Ranking
from gridtrain.store.checkpoint import BEST, BEST_STEP
from gridtrain.store.directory import read_program
from gridtrain.store.history import History
from gridtrain.store.info import RunInfo, read_info, write_info
from gridtrain.store.migrate import CORRECTIONS, corrected_version, missing_best_weights, mistake
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.blame import blaming
from gridtrain.text import count

_ROUNDING = 1e-4
_AGAIN = "Choose a new out=, or add overwrite=true, to train them again."


def correct(
    plan: Plan,
    rows: np.ndarray,
    run_spec: RunSpec,
    saves: Saves,
    info: RunInfo,
    say: Callable[[str], None],
) -> None:
    """Applies the rule to these of the plan's members, and adds to `info` what is left in doubt."""
    programs = {program for records in saves.current() for program in records.program}
    versions = {each: corrected_version(read_program(run_spec.run, each)) for each in programs}
    caveats = []
    if any(versions.values()):
        stored = saves.progress(plan.members.take(rows), run_spec.metrics)
        stored = stored.take((stored.history.lengths > 0) & ~stored.diverged)
        found = [versions[saves.program(id_)] for id_ in stored.table.id]
        _remember({version for version in found if version}, run_spec, info)
        stored = stored.take(np.array([version is not None for version in found], bool))
        has_state = saves.has_state(stored.table.id)
        changed = _score_again(plan, stored.take(has_state), run_spec, saves)
        if changed:
            say(
                f"note: {count(changed, 'member')} that an earlier gridtrain scored got new scores "
                "from the stored weights."
            )
        if not has_state.all():
            caveats.append(
                f"{count(int((~has_state).sum()), 'member')} that an earlier gridtrain scored kept "
                f"no weights to be scored again, so the ranking may be wrong. {_AGAIN}"
            )
    caveats += [
        f"Some members were trained by gridtrain {version}, which {CORRECTIONS[version].mistakes}. "
        f"Their kept weights have been scored again, but not their earlier evaluations. {_AGAIN}"
        for version in info["corrected"]
    ]
    info["caveats"] = list(dict.fromkeys([*info["caveats"], *caveats]))


def check_lost_weights(plan: Plan, stored: Progress, run_spec: RunSpec, saves: Saves) -> None:
    """Refuses whole runs that an earlier version stored as finished with NaN weights."""
    curves = plan.groups[0].learner.evaluation.curves
    programs = {program for records in saves.current() for program in records.program}
    wrong = {
        each: mistake(read_program(run_spec.run, each), ["lost weights"])
        for each in (programs if curves else ())
    }
    if not any(wrong.values()):
        return
    ids = stored.table.id[saves.has_state(stored.table.id) & ~stored.diverged]
    ids = [id_ for id_ in ids if wrong[saves.program(id_)]]
    for id_, state in zip(ids, saves.states(ids), strict=True):
        outputs = {name: array[None] for name, array in state.items()}
        if has_lost_weights(outputs, np.zeros(1, int), curves)[0]:
            raise InputError(
                f"{run_spec.shown} was trained by {wrong[saves.program(id_)]}. {_AGAIN}"
            )


def _remember(versions: set[str], run_spec: RunSpec, info: RunInfo) -> None:
    """A member that is scored again counts as this version's, so only run.json can remember it."""
    if not versions <= set(info["corrected"]):
        info["corrected"] = sorted({*info["corrected"], *versions})
        on_disk = read_info(run_spec.run) or info.copy()
        on_disk["corrected"] = info["corrected"]
        write_info(run_spec.run, on_disk)


def _score_again(plan: Plan, stored: Progress, run_spec: RunSpec, saves: Saves) -> int:
    """Replaces the saves one by one, and returns how many members' scores have changed."""
    changed = 0
    for rows in rows_by(stored.table.group):
        members = stored.take(rows)
        group = plan.groups[members.table.group[0]]
        with x64_if(group.learner.x64):
            layout = Layout("loop", 1, (jax.devices()[0],))
            compiled = CompiledGroup(group.learner, layout, group.spec.seeds, memory.budget(None))
            program = fingerprints.store(run_spec.run, group)
            for records in saves.current():
                own = members.take(np.isin(members.table.id, records.progress.table.id))
                if not len(own):
                    continue
                arrays = jax.tree.map(lambda *each: np.stack(each), *saves.states(own.table.id))
                arrays |= missing_best_weights(arrays, own.step, group.info.weight_prefixes)
                with blaming("scoring the stored members again"):
                    history, differs = _corrected(compiled, own, arrays, run_spec.ranking)
                saves.write(dataclasses.replace(own, history=history), program, arrays)
                changed += int(differs.sum())
    saves.flush()
    return changed


def _corrected(
    compiled: CompiledGroup, stored: Progress, arrays: Mapping[str, Any], ranking: Ranking
) -> tuple[History, np.ndarray]:
    """The history with true scores wherever weights were kept, and the members this changed."""
    learner, history = compiled.learner, stored.history
    kept = [(stored.step, arrays)]
    best = {name.removeprefix(BEST): a for name, a in arrays.items() if name.startswith(BEST)}
    if best:
        kept.append((arrays[BEST_STEP], {**arrays, **best}))
    values, is_true = history.values.copy(), np.zeros(len(history.steps), bool)
    differs = np.zeros(len(stored), bool)
    for steps, state in kept:
        scores = _evaluate(compiled, stored.table, state)[history.owners]
        is_there = history.steps == steps[history.owners]
        is_true |= is_there
        for metric in learner.metrics[len(learner.step_metrics) :]:
            new, old = scores[:, learner.metrics.index(metric)], history.column(metric)
            is_wrong = is_there & ~np.isclose(new, old, _ROUNDING, equal_nan=True)
            values[is_wrong, history.metrics.index(metric)] = new[is_wrong]
            differs[history.owners[is_wrong]] = True
    history = dataclasses.replace(history, values=values)
    if ranking.at_best:
        # An old value may not stand as a member's best, as there are no weights to go with it.
        true_best = history.where(is_true).best(ranking.metric, ranking.sign)[0][history.owners]
        outdoes = ranking.sign * (history.column(ranking.metric) - true_best) <= 0
        is_stale = outdoes & ~is_true & differs[history.owners]
        values[is_stale, history.metrics.index(ranking.metric)] = np.nan
    return history, differs


def _evaluate(compiled: CompiledGroup, table: MemberTable, state: Mapping[str, Any]) -> np.ndarray:
    arrays = host_arrays(compiled, len(table))
    arrays |= {name: state[name] for name in arrays.keys() & state.keys()}
    with closing(Chunk(compiled, hparams_of(table, compiled.learner), 0, arrays)) as chunk:
        return chunk.evaluate()
