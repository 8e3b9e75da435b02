"""The roles of a study's axes: some are compared, some are averaged over, and the rest tuned."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from gridtrain.errors import InputError, suggest
from gridtrain.grid.arms import arms_of
from gridtrain.grid.grid import Grid
from gridtrain.grid.ids import describe, digest, id_text
from gridtrain.grid.keys import REPLICATES
from gridtrain.grid.space import Space
from gridtrain.grid.table import ABSENT, MemberTable

MOST_ARMS = 1_000
FRESH_SEEDS = range(1_000_000, 1_100_000)
"""For `confirm`. They are far from those that people type, so a growing grid leaves them fresh."""
_ID = r"(_?(id|idx|index|no|num|number))?"
_COUNT = re.compile(r"(n|num|max|min|k)_\w+")
_SEED_OR_FOLD = re.compile(rf"(\w*seeds?|(\w+_|cv|k)?fold){_ID}|seed_\w+")
_NUMBERED_DRAW = re.compile(
    rf"(\w+_)?(split|rng|random_state|trial|rep|repeat|repetition|replicate|run){_ID}"
)
"""Names that stand for a draw only with whole numbers: `split=random,scaffold` is a choice."""


def numbered(table: MemberTable, axes: Collection[str]) -> np.ndarray:
    """[members]: their values of these axes as a number from 0, in order of first appearance."""
    codes = np.zeros(len(table), np.int64)
    for axis in axes:
        levels = table.column(axis).levels(functools.partial(id_text, axis)) - ABSENT
        codes = codes * (levels.max(initial=0) + 1) + levels
        _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        codes = np.argsort(np.argsort(firsts))[codes]
    return codes


def ids(table: MemberTable, axes: Collection[str]) -> np.ndarray:
    """[members]: an id for their values of these axes, which is the same in any table."""
    codes = numbered(table, axes)
    firsts = np.unique(codes, return_index=True)[1]
    texts = np.full(len(firsts), "", object)
    for axis in sorted(axes):
        texts += table.column(axis).take(firsts).map(functools.partial(id_text, axis), "")
    return np.array([*map(digest, texts)], object)[codes]


def check_names(key: str, names: Sequence[str], axes: Collection[str]) -> None:
    """Refuses a name under `compare` or `replicates` that is not among a run's `axes`."""
    choices = [axis for axis in axes if axis not in REPLICATES]
    for name in names:
        if name not in axes:
            fix = suggest(name, choices) if choices else "Give it several values."
            raise InputError(f"{key}={','.join(names)}: this run does not sweep {name!r}. {fix}")


def unassigned(table: MemberTable, axes: Sequence[str], assigned: Collection[str]) -> list[str]:
    """The axes that would be tuned, though they are named like a seed or a fold."""

    def is_like_a_draw(axis: str) -> bool:
        name = axis.rpartition(".")[2].lower()
        kinds = {type(value) for value in table.column(axis).values}
        if _COUNT.fullmatch(name) or bool in kinds:
            return False
        is_named = _SEED_OR_FOLD.fullmatch(name) or (
            _NUMBERED_DRAW.fullmatch(name) and kinds == {int}
        )
        return bool(is_named and numbered(table, [axis]).any())

    return [axis for axis in axes if axis not in assigned and is_like_a_draw(axis)]


def check_assigned(table: MemberTable, axes: Sequence[str], assigned: Collection[str]) -> None:
    """Asks what such an axis means, as tuning it would report the luckiest seed or easiest fold."""
    for axis in unassigned(table, axes, assigned):
        is_split = axis == "data.seed" or "fold" in axis.lower() or "split" in axis.lower()
        rename = "" if is_split else " If it is the run's seed, call it seed."
        raise InputError(
            f"{axis} is named like a seed or a fold, and tuning it would report its luckiest "
            f"value.{rename} To average over it, add replicates={axis}. To find the best of its "
            f"values, add compare={axis}."
        )


def check_compared(table: MemberTable, compare: Sequence[str], intervals: Collection[str]) -> None:
    """Refuses an axis that has no two values at which the others could be tuned."""
    for axis in compare:
        if axis in intervals:
            raise InputError(
                f"compare={','.join(compare)}: {axis} is drawn from an interval, so the other axes "
                "cannot be tuned for each of its values. List the values to compare."
            )
        if not numbered(table, [axis]).any():
            raise InputError(
                f"compare={','.join(compare)}: every member has the same {axis}, so there is "
                "nothing to compare. Give it two values or more."
            )
    arms = numbered(table, compare).max(initial=0) + 1
    if arms > MOST_ARMS:
        raise InputError(
            f"compare={','.join(compare)}: that is {arms:,} values to compare, and the limit is "
            f"{MOST_ARMS:,}. Name only the axes that the study is about."
        )


def check_sampled(table: MemberTable, compare: Sequence[str], grid: Grid, samples: int) -> None:
    """Refuses samples that miss a compared value, which would drop out of the study unseen."""
    arms = sum(1 for _ in itertools.islice(arms_of(Space(grid), compare), MOST_ARMS))
    drawn = numbered(table, compare).max() + 1
    if drawn < arms:
        raise InputError(
            f"samples={samples}: the draws reach only {drawn} of the values of "
            f"{', '.join(compare)}, and each needs some. Try samples={max(8 * arms, 2 * samples)}."
        )


def check_replicates(table: MemberTable, replicates: Sequence[str], axes: Sequence[str]) -> None:
    """Refuses configs that would be averaged over different values, as their scores mislead."""
    tuned = [axis for axis in axes if axis not in (*REPLICATES, *replicates)]
    configs, values = numbered(table, tuned), numbered(table, replicates)
    width = values.max(initial=0) + 1
    cells, sizes = np.unique(configs * width + values, return_counts=True)
    key = f"replicates={','.join(replicates)}"
    is_incomplete = np.bincount(cells // width) < width
    if is_incomplete.any():
        own = configs == is_incomplete.argmax()
        missing = table.settings_of(int(np.isin(values, values[own], invert=True).argmax()))
        raise InputError(
            f"{key}: {describe(table.settings_of(int(own.argmax())), tuned)} has no member with "
            f"{describe(missing, tuple(replicates)) or 'them unset'}, so configs would be averaged "
            "over different things. Cross it with every other axis, and name the axes that move "
            "with it under replicates too."
        )
    sizes = sizes.reshape(-1, width)
    if (sizes * sizes[:1].sum() != sizes[:1] * sizes.sum(axis=1, keepdims=True)).any():
        raise InputError(
            f"{key}: some configs have more of their seeds at one value than others do, so their "
            "scores would weigh the values differently. Give each value the same seeds."
        )
