"""A sweep over the user's own config, as a grid and options like any other's."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from gridtrain.errors import InputError
from gridtrain.grid.axes import Interval, to_python
from gridtrain.grid.blocks import Point
from gridtrain.grid.config_keys import CONFIG, OURS, PREFIX, SEED
from gridtrain.grid.grid import Grid, deriving, renamed, with_replicates
from gridtrain.grid.keys import AXIS_LISTS, RUN_KEYS, axis_names, check_known, member_keys
from gridtrain.grid.options import Options
from gridtrain.task.blame import blaming
from gridtrain.task.config import containers
from gridtrain.task.config.reading import Following
from gridtrain.task.config.source import Config


def over_config(config: Config, grid: Grid, keys: Mapping[str, Any]) -> tuple[Grid, Options]:
    """The grid and the options to run.

    Args:
        config: The user's config.
        grid: Its keys are paths into the config, or are gridtrain's and start with `gridtrain.`.
        keys: The keywords of `gt.run`. Over a `DictConfig`, a value may be an interpolation.
    """
    following = {key: text for key, text in keys.items() if "${" in str(text)}
    if not config.is_omegaconf:
        following = {}
    fixed = member_keys({key: value for key, value in keys.items() if key not in following})
    grid *= Grid({OURS + key: value for key, value in fixed.items()})
    grid = renamed(grid, functools.partial(_stored_name, config))
    grid = Grid({CONFIG: config}) * grid
    first = first_point(grid)
    of_run = first.keys() & RUN_KEYS.keys()
    if of_run:
        raise InputError(f"{min(of_run)} applies to the whole run, so it cannot be in the grid.")

    derived = {
        key: Following(config, functools.partial(_resolved, key, text))
        for key, text in following.items()
    }
    seed_path = tuple((config.seed_key or "").split("."))
    own_seed = Following(config, lambda own: containers.lookup(own, seed_path))
    first |= _seeds(config, first, own_seed)
    run_keys = {**keys, **{key: derived[key](first) for key in derived if key in RUN_KEYS}}
    for key in AXIS_LISTS:
        if run_keys.get(key):
            names = axis_names(key, run_keys[key])
            run_keys[key] = [_axis(config, name, first) for name in names]

    def derive(point: Point) -> Point:
        found = _seeds(config, point, own_seed)
        config.check(point | found)
        for key, value_of in derived.items():
            value = value_of(point | found)
            if key not in RUN_KEYS:
                found[key] = value
            elif value != value_of(first):
                raise InputError(
                    f"{key}={following[key]}: this applies to the whole run, so it cannot depend "
                    "on an axis. Give it one value."
                )
        return found

    options, grid = Options.from_keys(run_keys), deriving(grid, derive)
    derive(first)
    # Such an axis has an effect, though the user's code may never read it.
    followers = (own_seed, *derived.values())
    grid.labels = frozenset(key for key in grid.axes if any(f.follows(key) for f in followers))
    return with_replicates(grid, options.replicates), options


def first_point(grid: Grid) -> Point:
    """The settings of some member, with the middle of each interval."""
    block = grid._blocks[0]
    axes = {key: block.settings[key] for key in block.swept}
    firsts = {k: v.at(0.5) if isinstance(v, Interval) else v[0] for k, v in axes.items()}
    return block.settings | firsts


def _stored_name(config: Config, key: str) -> str:
    if key.startswith(OURS):
        check_known(key.removeprefix(OURS))
        return key.removeprefix(OURS)
    if key == config.seed_key or (key == "seed" and not config.has(key)):
        return "seed"
    config.check_path(key)
    return PREFIX + key


def _axis(config: Config, name: str, settings: Point) -> str:
    if name == config.seed_key:
        return "seed"
    return PREFIX + name if PREFIX + name in settings else name.removeprefix(OURS)


def _resolved(key: str, text: str, config: Any) -> Any:
    with blaming(f"{key}={text}: resolving this"):
        return to_python(containers.interpolated(config, text))


def _seeds(config: Config, point: Point, own_seed: Callable[[Point], Any]) -> Point:
    """The member's seed is the grid's, or else the config's unless that is such as None or -1."""
    if config.seed_key is None:
        return {}
    seed = point["seed"] if "seed" in point else own_seed(point)
    if "seed" not in point and not (type(seed) is int and 0 <= seed < 2**32):
        return {}
    return {"seed": seed, SEED: seed}
