"""How long each member trains, and how often it is evaluated."""

import dataclasses
import functools

import numpy as np

from gridtrain.errors import InputError
from gridtrain.grid.expansion import Family
from gridtrain.grid.ids import extended, id_text, length_texts
from gridtrain.grid.keys import DEFAULT_STEPS, LENGTH, UNSTORED
from gridtrain.grid.table import ABSENT, MemberTable, rows_by
from gridtrain.task.binding.base import Binding
from gridtrain.task.contract import Learner

_MOST_POINTS = 10_000
"""A longer curve is thinned for the history, unless `eval_every` is set."""


def with_lengths(family: Family[Binding], pinned: list[str]) -> MemberTable:
    """The members with `steps` and `eval_every`, and with the `pinned` keys added to their ids."""
    binding, members, varying = family
    # A Program may have its own idea of `epochs`, and a mapped function of `steps`.
    length = [key if key in binding.own_keys else "" for key in LENGTH]
    deciding = [*length, "schedule"]
    if any(members.column(length[1]).values):  # then the data and the batches decide too
        deciding += [key for key in varying if key != "seed" and not binding.can_trace(key)]
    all_steps, eval_every, ids, configs = (
        array.copy() for array in (members.steps, members.eval_every, members.id, members.config)
    )
    depends = np.zeros(len(members), bool)
    for rows in rows_by(*(members.column(key).codes for key in deciding)):
        settings = members.arguments_of(rows[0])
        steps, epochs, every = map(settings.get, length)
        if epochs is not None:
            if steps is not None:
                raise InputError(f"steps={steps} and epochs={epochs:g}: set only one of them.")
            steps = binding.steps_in(settings)
        all_steps[rows] = steps = steps or DEFAULT_STEPS
        eval_every[rows] = every or max(1, steps // 10)
        depends[rows] = binding.depends_on_length(settings)
    if depends.any():
        ids[depends] = extended(ids[depends], length_texts(all_steps[depends]))
        longest = _longest_fold(members, all_steps, length[1])[depends]
        configs[depends] = extended(configs[depends], length_texts(longest))
    pinned = [key for key in UNSTORED if key in (*pinned, *binding.pinned)]
    if pinned:
        spelled = (
            members.column(k).map(functools.partial(id_text, k), id_text(k, None)) for k in pinned
        )
        texts = functools.reduce(np.add, spelled)
        ids, configs = extended(ids, texts), extended(configs, texts)
    return dataclasses.replace(
        members, id=ids, config=configs, steps=all_steps, eval_every=eval_every
    )


def _longest_fold(members: MemberTable, steps: np.ndarray, epochs: str) -> np.ndarray:
    """[members]: one length for a config, though its folds' epochs can differ in their steps."""
    column = members.column(epochs)
    if not any(column.values):
        return steps
    config = members.config_index * (len(column.values) + 1) + column.codes - ABSENT
    longest = np.zeros(config.max() + 1, steps.dtype)
    np.maximum.at(longest, config, steps)
    return np.where(column.map(bool, False, bool), longest[config], steps)


def set_curve_lengths(
    table: MemberTable, rows: np.ndarray, binding: Binding, learner: Learner
) -> None:
    """A whole run's steps are the points of its longest curve, which only its trace can tell."""
    table.steps[rows] = length = max(learner.evaluation.curves.values())
    asked = table.column("eval_every" if "eval_every" in binding.own_keys else "").take(rows)
    default = -(-length // _MOST_POINTS)
    table.eval_every[rows] = asked.map(lambda every: every or default, default, int)
