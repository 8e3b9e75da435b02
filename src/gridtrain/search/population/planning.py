"""A plan's members as populations, and the refusal of whatever a population cannot do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gridtrain.errors import InputError, suggest
from gridtrain.grid.config_keys import SEED
from gridtrain.grid.expansion import varies
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import Settings, describe, digest, id_text, to_json
from gridtrain.grid.keys import LENGTH, REPLICATES
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable, alike_in, rows_by
from gridtrain.search.population.ranges import Range, range_of
from gridtrain.search.ranking import Ranking
from gridtrain.search.winners import round_steps
from gridtrain.store.lineage import Changes, Lineage
from gridtrain.text import count

if TYPE_CHECKING:
    from gridtrain.plan.group import Group
    from gridtrain.plan.plan import Plan

_ROUNDS = 20
_SWEEP_ONE = "Sweep a float that training reads at every step, as in lr=1e-3,3e-3,1e-2,3e-2."


@dataclass(frozen=True)
class Population:
    """The members of one group, seed and fold that differ only in floats."""

    rows: np.ndarray
    """The members' rows in order of id, so that the order of the grid decides nothing."""
    ranges: Mapping[str, Range]
    """How each perturbed setting may move."""


def check_keys(options: Options) -> None:
    """Refuses the run keys that do not go with a population. It needs no plan."""
    stops = "a population replaces its worst members, and stops none"
    refused = {
        "sampler": (options.sampler != "sobol", "samples=N alone draws the starting values"),
        **dict.fromkeys(options.stopping_keys(), (True, stops)),
        "rank_at": (
            options.rank_at in ("best", "mean"),
            "members are judged as they stand after a round",
        ),
        "compare": (options.compare, "the verdict compares each static axis's populations anyway"),
        "replicates": (options.replicates, "only seeds and folds repeat a population"),
    }
    for key, (is_set, why) in refused.items():
        if is_set:
            raise InputError(f"{key} does not combine with search=pbt: {why}. Drop {key}.")


def plan_populations(
    plan: "Plan", grid: Grid, options: Options, ranking: Ranking, stored: Lineage | None
) -> tuple[list[Population], Lineage]:
    """The populations, and their lineage before any copy. It adds to the plan's notes.

    `stored` is the lineage in the run's folder, if there is one.
    """
    table = plan.members
    steps, every = _rounds(table, options.pbt_every or (round_steps(stored) if stored else None))
    if ranking.column != ranking.metric:
        raise InputError(
            f"rank_by={ranking.column} does not combine with search=pbt: members are judged as "
            f"they stand after a round. Set rank_by={ranking.metric}."
        )
    apart = np.zeros(len(table), np.int64)
    for rows in rows_by(table.group):
        group = plan.groups[table.group[rows[0]]]
        fixed = _fixed_keys(plan, group, table.take(rows), options.pbt_perturb, ranking, stored)
        for number, own in enumerate(alike_in(table.take(rows), fixed)):
            apart[rows[own]] = number
    parts = [rows[np.argsort(table.id[rows])] for rows in rows_by(table.group, apart, table.seed)]
    tables = [*map(table.take, parts)]
    _check_sizes(plan, tables)
    carried, perturbed = {}, {}
    for own in rows_by(np.array([each.group[0] for each in tables])):
        group = plan.groups[tables[own[0]].group[0]]
        varying = [key for key in group.spec.mapped if any(varies(tables[i], key) for i in own)]
        carried[group.spec.key], perturbed[group.spec.key] = _keys(
            plan, group, varying, options.pbt_perturb, ranking.metric
        )
    keys, moved = (tuple(sorted(set[str]().union(*each.values()))) for each in (carried, perturbed))
    for key in options.pbt_perturb:
        if key not in moved:
            raise InputError(f"pbt.perturb={key}: {_why_not_traced(plan, key)}")

    populations, numbers = [], np.zeros(len(table), np.int64)
    setups = np.full(len(table), "", object)
    for number, (rows, members) in enumerate(zip(parts, tables, strict=True)):
        group, numbers[rows] = plan.groups[members.group[0]], number
        setups[rows] = _setup(group, members.arguments_of(0), carried[group.spec.key])
        own_keys = sorted(perturbed[group.spec.key])
        ranges = {key: range_of(key, members, grid, group.binding.check) for key in own_keys}
        for key in options.pbt_perturb:
            if key in ranges and not ranges[key].starts.any():
                raise InputError(
                    f"pbt.perturb={key}: it is 0 for every member, and no factor changes that. "
                    "Give it other starting values."
                )
        populations.append(Population(rows, ranges))
    plan.notes.append(
        f"search=pbt: {count(len(parts), 'population')}, with {', '.join(moved)} perturbed every "
        f"{count(every, 'step')}:"
    )
    rules = {
        "pbt.every": every,
        "pbt.share": options.pbt_share,
        "pbt.factor": options.pbt_factor,
        "pbt.perturb": [*moved],
        "rank_by": ranking.metric,
        "rank_direction": "min" if ranking.sign > 0 else "max",
    }
    lineage = Lineage(rules, steps, keys, table.id, numbers, setups, Changes.none(len(keys)))
    return populations, lineage


def _fixed_keys(
    plan: "Plan",
    group: "Group",
    members: MemberTable,
    named: Sequence[str],
    ranking: Ranking,
    stored: Lineage | None,
) -> list[str]:
    """The lifted keys that a copy does not take along, so that each value is a population."""

    def is_carried(key: str) -> bool:
        values = members.column(key).values
        is_float = {float} <= {*map(type, values)} <= {float, int}
        is_free = key in plan.axes and key not in group.info.defining_keys.get(ranking.metric, ())
        return is_float and (key in named or (is_free and (stored is None or key in stored.keys)))

    return [key for key in group.spec.lifted if not is_carried(key)]


def _is_float(group: "Group", key: str) -> bool:
    is_plain = key in group.variants.keys and isinstance(group.spec.settings[key], float)
    return is_plain or key in group.spec.traced


def _rounds(table: MemberTable, every: int | None) -> tuple[int, int]:
    """The steps of the run, and of a round."""
    steps = int(table.steps.max())
    if table.steps.min() < steps or len(np.unique(table.eval_every)) > 1:
        raise InputError(
            "search=pbt: members are compared at the same steps, and these differ in steps or "
            "eval_every. Set one value of steps, in place of any epochs, and of eval_every."
        )
    every = every or max(1, steps // _ROUNDS)
    if every >= steps:
        shorter = f"{max(1, steps // _ROUNDS)}, or " if steps > 1 else ""
        raise InputError(
            f"pbt.every={every}: the first round must end before the last step, {steps}. "
            f"Try {shorter}more steps."
        )
    return steps, every


def _check_sizes(plan: "Plan", populations: Sequence[MemberTable]) -> None:
    members = min(populations, key=len)
    if len(members) < 2:
        static = "; ".join(f"{axis} is static ({why})" for axis, why in plan.static.items())
        if len(plan.groups) > 1 and not static:
            static = "some values change the program, as a dropout of 0 does"
        member = describe(members.settings_of(0), [*dict.fromkeys((*plan.axes, "seed"))])
        raise InputError(
            f"search=pbt: a population needs at least 2 members, and the one with "
            f"{member} has 1, so there is "
            "nothing to perturb or to copy. Each seed is a population of its own, and states are "
            f"copied only within a group{static and ': '}{static}. {_SWEEP_ONE}"
        )


def _keys(
    plan: "Plan", group: "Group", varying: list[str], named: Sequence[str], metric: str
) -> tuple[list[str], list[str]]:
    """The settings that a copy takes along in this group, and those of them that are perturbed."""
    asked = [key for key in named if _is_float(group, key)] if named else varying
    carried = [*dict.fromkeys([*varying, *asked])]
    for key in carried:
        if key in group.info.defining_keys.get(metric, ()):
            raise InputError(
                f"search=pbt: the function behind {metric} takes {key}, so members could win by "
                f"changing how they are scored. Set rank_by to a metric that is free of {key}."
            )
    for key in varying:
        if key not in (*plan.axes, *named):
            raise InputError(
                f"search=pbt: {key} is computed from an axis, and would not follow a perturbation. "
                f"Sweep {key} itself, or name it in pbt.perturb to have it perturbed on its own."
            )
    inert = plan.let_change(group, carried)
    reasons = [f"{key} cannot be perturbed: {inert[key]}" for key in asked if key in inert]
    perturbed = [key for key in asked if key not in inert]
    if not perturbed or (named and reasons):
        where = f" in the group with {group.spec.label}" if group.spec.label else ""
        if named and not asked:
            raise InputError(f"pbt.perturb={named[0]}: {_why_not_traced(plan, named[0], where)}")
        problem = "; ".join(reasons) or "no float differs between the members"
        raise InputError(
            f"search=pbt has {'a setting that it cannot' if perturbed else 'nothing to'} perturb"
            f"{where}: {problem}. {_SWEEP_ONE} A Program's step can take it as an argument."
        )
    notes = [f"note: {reason}. A copy takes its parent's." for reason in reasons]
    plan.notes += [note for note in notes if note not in plan.notes]
    return carried, perturbed


def _why_not_traced(plan: "Plan", key: str, where: str = "") -> str:
    traced = sorted({key for group in plan.groups for key in group.spec.mapped})
    if key not in plan.members.settings:
        return f"the run has no such setting. {suggest(key, traced) if traced else _SWEEP_ONE}"
    why = f" ({plan.static[key]})" if key in plan.static else ""
    rule = "only a float that shares a program can be perturbed"
    return f"{rule}, and {key} is none{where}{why}. {_SWEEP_ONE}"


def _setup(group: "Group", member: Settings, carried: Sequence[str]) -> str:
    """A digest of what a population's members have in common, but for their seed and fold."""
    spec = group.spec
    free = sorted({*spec.traced, *carried} - {SEED})
    settings = spec.settings | {key: member[key] for key in spec.lifted}
    static = sorted(settings.keys() - {*free, *REPLICATES, *LENGTH, SEED})
    texts = (id_text(k, to_json(settings[k])) for k in static if group.binding.takes(k))
    return digest("".join([*texts, *free]))
