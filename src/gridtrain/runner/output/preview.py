"""The plan in words, and whether its results will fit on disk."""

import itertools
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gridtrain.data.splits import count_bytes
from gridtrain.engine.budget import Budget
from gridtrain.engine.compiled import CompiledGroup
from gridtrain.engine.cost import cost
from gridtrain.engine.group import GroupSpec
from gridtrain.engine.placement import memory, tuning
from gridtrain.engine.placement.width import Placement
from gridtrain.errors import InputError
from gridtrain.grid.options import Options
from gridtrain.grid.rules import format_size
from gridtrain.grid.table import MemberTable
from gridtrain.jax_config import x64_if
from gridtrain.plan.group import Group
from gridtrain.plan.plan import Plan
from gridtrain.search.base import Outlook
from gridtrain.search.ranking import Ranking
from gridtrain.store.saves import Saves
from gridtrain.task.blame import blaming
from gridtrain.task.trees import named_leaves
from gridtrain.text import count, duration, printable

PRUNE_BYTES = 256_000_000
"""Under `keep=best`, the losers' states are dropped each time this much more has been saved."""
_MOST_GROUPS_SHOWN = 20


def plan_lines(plan: Plan, ranking: Ranking | None = None) -> Iterator[str]:
    """What will be trained, which axes share a program, and why the others do not."""
    yield from dict.fromkeys(note for group in plan.groups for note in group.info.notes)
    yield from (f"note: {caveat}" for caveat in plan.caveats)
    yield from plan.notes
    repeats = len(plan.order) - len(plan.members)
    if repeats:
        yield f"note: the grid has {count(repeats, 'repeated member')}. Each trains once."
    configs = len(set(ranking.configs(plan.members) if ranking else plan.members.config))
    yield (
        f"{count(len(plan.members), 'member')}, {count(configs, 'config')}, "
        f"{count(len(plan.groups), 'group')}"
    )
    traced = [
        axis
        for axis in plan.axes
        if axis not in plan.static and any(axis in group.spec.mapped for group in plan.groups)
    ]
    if traced and plan.static:
        yield f"  traced, in one program: {', '.join(traced)}"
    for axis, reason in plan.static.items():
        yield f"  static, a program for each value: {axis} ({reason})"


def disk_needed(plan: Plan, options: Options, outlook: Outlook, is_stored: np.ndarray) -> int:
    """The bytes that the states still to be saved will take at their peak."""
    total = largest = 0
    unsaved = np.bincount(plan.members.group[~is_stored], minlength=len(plan.groups)).tolist()
    sizes = np.bincount(plan.members.group).tolist()
    for group in plan.groups:
        learner, size = group.learner, sizes[group.spec.key]
        state = count_bytes(learner.state_shape)
        if options.rank_at == "best" or str(options.rank_by).startswith("best_"):
            # Those weights are kept beside the last.
            leaves = named_leaves(learner.state_shape).items()
            state += count_bytes(
                [leaf for name, leaf in leaves if name.startswith(group.info.weight_prefixes)]
            )
        total += state * (unsaved[group.spec.key] + round(size * outlook.to_come))
        largest = max(largest, min(state * size, max(state, memory.CHUNK_BYTES)))
    learners = [group.learner for group in plan.groups if unsaved[group.spec.key]]
    arrays = {id(a): a for each in learners for a in (each.shared.weights or {}).values()}
    frozen = count_bytes(list(arrays.values()))
    if outlook.copies:  # two rounds and their copies stay while the next is written
        return frozen + 4 * total
    if options.keep == "all" or outlook.rungs or not total:
        return frozen + total
    return frozen + min(total, 2 * largest + (PRUNE_BYTES if options.keep == "best" else 0))


def _free_disk(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def check_disk(needed: int, path: Path, options: Options, freed: int = 0) -> None:
    """Refuses a sweep whose states cannot be kept, even with `freed` more bytes."""
    free = _free_disk(path.absolute()) + freed
    if needed > free:
        fix = "Set keep=best or keep=none, or" if options.keep == "all" else "Free some space, or"
        raise InputError(
            f"keep={options.keep}: the members' states need {format_size(needed)}, and the disk "
            f"of {path} has {format_size(free)} free. {fix} choose an out= on a larger disk."
        )


def dry_run(plan: Plan, options: Options, ranking: Ranking, outlook: Outlook) -> None:
    """Prints the plan. Memory comes from the compiled programs, which are not cached."""
    budget = memory.budget(options.max_memory)
    lines = list(plan_lines(plan, ranking))
    is_stored = np.zeros(len(plan.members), bool)
    if options.out and not options.overwrite:
        is_stored = Saves(Path(options.out)).has_state(plan.members.id)
    if is_stored.any():
        lines.append(f"  already in {options.out}: {count(int(is_stored.sum()), 'member')}")
    times = []
    for group, members in itertools.islice(plan.by_group(), _MOST_GROUPS_SHOWN):
        with x64_if(group.learner.x64):
            placement = Placement(group.learner, group.spec, budget, options.rewrites)
            placement.fit()
            lines.append(_group_line(group, placement))
            if not plan.has_whole_runs:
                times.append(_seconds(placement.compiled, group.spec, members))
    if len(plan.groups) > _MOST_GROUPS_SHOWN:
        lines.append(f"and {len(plan.groups) - _MOST_GROUPS_SHOWN:,} more groups")
    needed, path = disk_needed(plan, options, outlook, is_stored), Path(options.out or "outputs")
    work = f"member-steps: {plan.members.steps.sum():,}"
    if outlook.to_come:
        work += " in the first round"
    if outlook.rungs:
        work += f" at most, as {options.search} stops members early"
    lines += [
        work,
        _time_line(times, len(plan.groups), outlook),
        f"memory: {_in_words(budget)} may be used",
        f"disk: {format_size(needed)} with keep={options.keep}, of "
        f"{format_size(_free_disk(path.absolute()))} free",
    ]
    print("\n".join(map(printable, lines)))


def _seconds(compiled: CompiledGroup, spec: GroupSpec, members: MemberTable) -> tuple[float, float]:
    """How long a group takes to compile, and to train, going by a few real steps."""
    with blaming("timing a few steps"):
        steps, evaluations = tuning.rates(compiled, spec, with_evaluation=True)
    padding = len(compiled.layout.cut(members.seed)) * compiled.layout.width / len(members)
    work = members.steps.sum() / steps + (members.steps / members.eval_every).sum() / evaluations
    return compiled.compile_seconds, padding * work


def _time_line(times: list[tuple[float, float]], groups: int, outlook: Outlook) -> str:
    if not times:
        return "time: unknown, as a function has no steps to try by themselves"
    compiling, training = np.mean(times, axis=0) * groups
    about = "at most about" if outlook.rungs else "about"
    return (
        f"time: {about} {duration(training * (1 + outlook.to_come))} to train all members here, "
        f"and {duration(compiling)} to compile"
    )


def _in_words(budget: Budget) -> str:
    if budget.cards is None:
        return format_size(budget.host)
    return f"{format_size(budget.cards)} (device) and {format_size(budget.host)} (host)"


def _group_line(group: Group, placement: Placement) -> str:
    spec, compiled = group.spec, placement.compiled
    size = min(spec.size, memory.chunk_size(compiled, placement.budget))
    return (
        f"group{f' {spec.label}' if spec.label else ''}: {count(spec.size, 'member')} in "
        f"{count(math.ceil(spec.size / size), 'chunk')}, layout {compiled.layout.name} of width "
        f"{compiled.layout.width}, {format_size(cost(group.learner).state_bytes)} of state each, "
        f"{_in_words(placement.budget.used_by(memory.needed(compiled, size)))} of memory"
    )
