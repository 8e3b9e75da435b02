"""What becomes of a setting that changes during a run, as read from the learner's traces."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from gridtrain import jaxprs
from gridtrain.jax_config import x64_if
from gridtrain.jaxprs import Sources
from gridtrain.task.contract import Learner
from gridtrain.task.trees import leaves_by_name


class Effects(NamedTuple):
    """What would follow from changing some settings between two steps."""

    inert: dict[str, str]
    """The settings whose change would not steer the training, or not all of it, and why."""
    derived: tuple[str, ...]
    """The state's arrays that `init` makes from the settings and no step changes, such as the rate
    in Optax's `inject_hyperparams`. They follow a change if they are made again."""


class _Setting(NamedTuple):
    """Labels a setting among a function's inputs, apart from any array of the same name."""

    key: str


@dataclass(frozen=True)
class _Constant:
    """Labels a lifted constant, until the settings behind it take its place."""

    name: str


def effects(
    learner: Learner,
    keys: Collection[str],
    seed: int,
    lifted: Mapping[str, Collection[str]],
    adjusted: Collection[str],
) -> Effects:
    """The effects of changing these settings, for a member with this seed.

    `lifted` has the names of the constants that follow each key which is not traced. For
    `adjusted`, see `TaskInfo`.
    """
    init, step, unchanged = _sources(learner, seed, lifted)
    changed = set(map(_Setting, keys))
    traced = set(map(_Setting, (*learner.hparams_shape.values, *lifted)))
    # Names with an @ are gridtrain's own checks.
    made = [name for name in init if init[name] & changed and not name.startswith("@")]
    derived = tuple(name for name in made if name in unchanged)
    # A rate that is stored and then decayed, say, as opposed to weights that it scales.
    stored = [name for name in made if name not in derived and init[name] <= traced]

    inert = {}
    for key in keys:
        setting = _Setting(key)
        for name in stored:
            if setting in init[name] and step[name] & {name, setting} == {name}:
                inert[key] = (
                    f"init copies it into the state as {name}, so later changes have no effect"
                )
        if key in lifted and any(setting in init[name] for name in adjusted):
            inert[key] = "the optimizer adjusts its own copy of it, and needs its plain value"
        readers = [*step.values(), *(init[name] for name in derived)]
        if not any(setting in each for each in readers):
            inert.setdefault(key, "once the first state is made, training does not read it")
    return Effects(inert, derived)


def _sources(
    learner: Learner, seed: int, lifted: Mapping[str, Collection[str]]
) -> tuple[dict[str, Sources], dict[str, Sources], set[str]]:
    """What each state array is computed from in `init` and in `step`, and those no step changes."""
    names, hparams = list(leaves_by_name(learner.state_shape)), learner.hparams_shape
    constants = {
        _Constant(name): {_Setting(key) for key in lifted if name in lifted[key]}
        for name in sorted(hparams.constants or ())
    }
    settings = [None, *map(_Setting, sorted(hparams.values)), *constants]  # the seed comes first

    def by_name(found: list[Sources]) -> dict[str, Sources]:
        inputs = (Sources().union(*(constants.get(x, [x]) for x in each)) for each in found)
        return dict(zip(names, inputs, strict=False))

    with x64_if(learner.x64):
        initial = jax.tree.map(lambda leaf: leaf[0], learner.initial_weights([seed]))
        init = jax.make_jaxpr(learner.init)(hparams, learner.shared, initial)
        rest = (learner.shared, np.int32(0), learner.source.batch_shape())
        step = jax.make_jaxpr(learner.step)(learner.state_shape, hparams, *rest)
    kept = zip(names, jaxprs.handed_back(step, names), strict=False)
    return (
        by_name(jaxprs.sources(init, settings)),
        by_name(jaxprs.sources(step, [*names, *settings])),
        {name for name, same in kept if name == same},
    )
