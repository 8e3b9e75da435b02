"""What becomes of a traced setting that changes during a run, as read from the learner's traces."""

from collections.abc import Collection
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


def effects(learner: Learner, keys: Collection[str], seed: int) -> Effects:
    """The effects of changing these traced settings, for a member with this seed."""
    init, step = _sources(learner, seed)
    changed, traced = set(map(_Setting, keys)), set(map(_Setting, learner.hparams_shape.values))
    # Names with an @ are gridtrain's own checks.
    made = [name for name in init if init[name].inputs & changed and not name.startswith("@")]
    derived = tuple(name for name in made if step[name] == Sources(frozenset([name]), is_copy=True))
    # A rate that is stored and then decayed, say, as opposed to weights that it scales.
    stored = [name for name in made if name not in derived and init[name].inputs <= traced]

    inert = {}
    for key in keys:
        setting = _Setting(key)
        for name in stored:
            if setting in init[name].inputs and step[name].inputs & {name, setting} == {name}:
                inert[key] = (
                    f"init copies it into the state as {name}, so later changes have no effect"
                )
        readers = [*step.values(), *(init[name] for name in derived)]
        if not any(setting in each.inputs for each in readers):
            inert.setdefault(key, "once the first state is made, training does not read it")
    return Effects(inert, derived)


def _sources(learner: Learner, seed: int) -> tuple[dict[str, Sources], dict[str, Sources]]:
    """What each of the state's arrays is computed from: in `init`, and in `step`."""
    names, hparams = list(leaves_by_name(learner.state_shape)), learner.hparams_shape
    settings = [None, *map(_Setting, sorted(hparams.values))]  # the seed comes first
    with x64_if(learner.x64):
        initial = jax.tree.map(lambda leaf: leaf[0], learner.initial_weights([seed]))
        init = jax.make_jaxpr(learner.init)(hparams, learner.shared, initial)
        rest = (learner.shared, np.int32(0), learner.source.batch_shape())
        step = jax.make_jaxpr(learner.step)(learner.state_shape, hparams, *rest)
    return (
        dict(zip(names, jaxprs.sources(init, settings), strict=True)),
        dict(zip(names, jaxprs.sources(step, [*names, *settings]), strict=False)),
    )
