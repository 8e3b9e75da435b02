"""Scores stored members again from their kept weights, without training them."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import Any

import jax
import numpy as np

from gridtrain.engine import devices
from gridtrain.engine.chunk import Chunk, host_arrays
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.group import hparams_of
from gridtrain.engine.layouts import Layout
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError
from gridtrain.grid.table import MemberTable, rows_by
from gridtrain.jax_config import x64_if
from gridtrain.plan.plan import Plan
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.resume import fingerprints
from gridtrain.search.ranking import STEPS_TO_TARGET, Ranking
from gridtrain.store.checkpoint import BEST, BEST_STEP
from gridtrain.store.history import History
from gridtrain.store.migrate import missing_best_weights
from gridtrain.store.saves import Saves
from gridtrain.store.view import Progress
from gridtrain.task.blame import blaming
from gridtrain.text import count

_ROUNDING = 1e-4


def lacking_metrics(plan: Plan, table: MemberTable, saves: Saves) -> dict[str, set[str]]:
    """For each metric that the task has gained, the ids of the members stored without it."""
    group_of, found = dict(zip(table.id, table.group.tolist(), strict=True)), dict[str, set[str]]()
    for members, _, _ in saves.current():
        had = {*members.history.metrics}
        if not had >= {*plan.metrics}:
            for id_ in members.table.id[~members.diverged & (members.history.lengths > 0)]:
                metrics = plan.groups[group_of[id_]].learner.metrics if id_ in group_of else ()
                for metric in {*metrics} - had:
                    found.setdefault(metric, set()).add(id_)
    return found


def check_curve_is_known(lacking: Collection[str], run_spec: RunSpec) -> None:
    """Refuses to decide on the whole curve of a metric that only the kept weights can give."""
    ranking, options = run_spec.ranking, run_spec.options
    reads_curve = ranking.at_best or ranking.at_mean or ranking.column == STEPS_TO_TARGET
    reads_curve |= bool(
        options.stopping_keys() or run_spec.outlook.rungs or run_spec.outlook.copies
    )
    needed = [ranking.metric] if reads_curve else []
    needed += [ranking.target.metric] if ranking.target else []
    missing = [metric for metric in needed if metric in lacking]
    if missing:
        raise InputError(
            f"{run_spec.shown} has members that were trained without {missing[0]}. Their weights "
            "give its last value, and this command needs its whole curve. Rank on the last value, "
            "or choose a new out=."
        )


def score_new_metrics(
    plan: Plan, rows: np.ndarray, run_spec: RunSpec, saves: Saves, say: Callable[[str], None]
) -> None:
    """Gives these members the metrics that they were stored without."""
    table = plan.members.take(rows)
    lacking = lacking_metrics(plan, table, saves)
    if not lacking:
        return
    ids = set().union(*lacking.values())
    stored = saves.progress(
        table.take(np.array([id_ in ids for id_ in table.id])), run_spec.metrics
    )
    has_state, names = saves.has_state(stored.table.id), ", ".join(sorted(lacking))
    if has_state.any():
        score_again(plan, stored.take(has_state), run_spec, saves, lacking)
        say(f"note: {count(int(has_state.sum()), 'member')} got {names} from the stored weights.")
    if not has_state.all():
        say(f"note: {count(int((~has_state).sum()), 'member')} kept no weights to give {names}.")


def score_again(
    plan: Plan, stored: Progress, run_spec: RunSpec, saves: Saves, metrics: Collection[str]
) -> int:
    """Replaces the saves one by one, and returns how many members' scores have changed."""
    changed = 0
    for rows in rows_by(stored.table.group):
        members = stored.take(rows)
        group = plan.groups[members.table.group[0]]
        with x64_if(group.learner.x64):
            layout = Layout("loop", 1, devices.present()[:1])
            compiled = CompiledGroup(group.learner, layout, group.spec.seeds, memory.budget(None))
            program = fingerprints.store(run_spec.run, group)
            fingerprints.store_variants(run_spec.run, program, group, members.table)
            for records in saves.current():
                own = members.take(np.isin(members.table.id, records.progress.table.id))
                if not len(own):
                    continue
                arrays = jax.tree.map(lambda *each: np.stack(each), *saves.states(own.table.id))
                arrays |= missing_best_weights(arrays, own.step, group.info.weight_prefixes)
                with blaming("scoring the stored members again"):
                    history, differs = _corrected(compiled, own, arrays, run_spec.ranking, metrics)
                own = dataclasses.replace(own, history=history, mark=run_spec.stops(own))
                saves.write(own, program, arrays)
                changed += int(differs.sum())
    saves.flush()
    return changed


def _corrected(
    compiled: CompiledGroup,
    stored: Progress,
    arrays: Mapping[str, Any],
    ranking: Ranking,
    metrics: Collection[str],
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
        for metric in filter(metrics.__contains__, learner.metrics[len(learner.step_metrics) :]):
            new, old = scores[:, learner.metrics.index(metric)], history.column(metric)
            is_wrong = is_there & ~np.isclose(new, old, _ROUNDING, equal_nan=True)
            values[is_wrong, history.metrics.index(metric)] = new[is_wrong]
            differs[history.owners[is_wrong]] = True
    history = dataclasses.replace(history, values=values)
    if ranking.at_best and ranking.metric in metrics:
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
