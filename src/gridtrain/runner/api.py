"""The verbs of the Python interface."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gridtrain.analysis.results import Results
from gridtrain.engine import cache
from gridtrain.engine.mapping import map_group
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError, suggest
from gridtrain.grid.closures import Names
from gridtrain.grid.grid import Grid, as_grid, with_replicates
from gridtrain.grid.keys import PLACEMENT, check_known, flatten, member_keys
from gridtrain.grid.options import Options
from gridtrain.logs import quiet_libraries
from gridtrain.plan.plan import Plan
from gridtrain.runner.output.callbacks import Callback
from gridtrain.runner.own_config import over_config
from gridtrain.runner.run_info import Origin
from gridtrain.runner.sweep import run_sweep
from gridtrain.task.binding.of_function import MapBinding, Numbered
from gridtrain.task.config.source import Config
from gridtrain.task.task import AnyTask

_MAP_KEYS = ("samples", "max_memory", "compile_cache", *PLACEMENT)


@quiet_libraries()
def run(
    task: AnyTask,
    grid: Grid | Mapping[str, Any] | None = None,
    *,
    config: Any = None,
    seed_key: str | None = None,
    callbacks: Iterable[Callback] = (),
    **keys: Any,
) -> Results:
    """Trains every member of the grid.

    Args:
        task: A `Task`, a `Program`, or a whole run as one `function(key, **settings)` that returns
            a dict of scalars and curves.
        grid: The axes. A dict stands for `Grid(dict)`.
        config: Your own config: a `DictConfig`, a dict, a dataclass or a `ConfigDict`. The grid's
            keys are then paths into it, and each function with an argument named `cfg` or `config`
            gets the member's copy of it.
        seed_key: The path of the config's seed, if that is not a top-level `seed`.
        callbacks: Told of each evaluation.
        keys: The command line's keys, such as `steps`, `batch_size` and `out`. Write
            `target.metric` as `target={"metric": ...}`. With `dry_run=True` the plan is printed
            and the result is None. Without `out` the run gets a new folder under `outputs/`.
            With `out=False` it is deleted along with its results.

    Returns:
        The members' scores, the verdict, and the trained members.

    Raises:
        InputError: Before any training, for a mistake in the settings, the data or the code.
        RunError: If the results cannot be written.

    Examples:
        >>> import gridtrain as gt
        >>> results = gt.run(gt.Task(), {"lr": [1e-4, 1e-2], "seed": [0, 1]}, steps=50, quiet=True)
        >>> len(results.members), results.best_config
        (4, {'lr': 0.01})
    """
    keys = flatten(keys)
    for key in keys:
        check_known(key)
    if config is None:
        if seed_key is not None:
            raise InputError(f"seed_key={seed_key} names a path in a config. Pass config= too.")
        grid, options = _split(grid, keys)
        origin = Origin()
    else:
        own = Config(config, seed_key)
        grid, options = over_config(own, as_grid(grid), keys)
        origin = Origin(config=own.as_json({}))
    task = getattr(task, "__gridtrain_task__", task)
    return run_sweep(task, grid, options, origin=origin, callbacks=callbacks)  # type: ignore[return-value]


@quiet_libraries()
def map(
    function: Callable[..., Any], grid: Grid | Mapping[str, Any], *, key: Any = None, **keys: Any
) -> list[Any]:
    """Calls a pure `function(key, **settings)` for every member, and returns the outputs in order.

    Members for which it does the same operations, on other numbers, share one compiled program.
    A setting may also be a function, and each of those gets a program of its own.

    Args:
        function: Takes its settings by name, and a random key under a name such as `key` or `rng`.
        grid: The axes. A dict stands for `Grid(dict)`.
        key: Gives the member at place `i` of the grid a key of its own, `fold_in(key, i)`. Without
            it a member's key is `jax.random.key(seed)`, so that configs share their noise.
        keys: `layout`, `devices`, `samples`, `max_memory` and `compile_cache`, as for `run`.

    Returns:
        What the function returned for each member, as NumPy arrays, in the order of the grid.

    Examples:
        >>> import gridtrain as gt
        >>> [float(each) for each in gt.map(lambda scale: 2 * scale, {"scale": [1.0, 4.0]})]
        [2.0, 8.0]
    """
    keys = flatten(keys)
    unknown = keys.keys() - set(_MAP_KEYS)
    if unknown:
        raise InputError(f"unknown key {min(unknown)!r}. {suggest(min(unknown), _MAP_KEYS)}")
    grid, options = _split(grid, keys)
    grid, names = grid if key is None else Numbered(grid), Names()
    points = grid.iter_points(options.samples)
    plan = Plan(grid, lambda point: MapBinding(function, point, key, names), points)
    outputs: dict[int, Any] = {}
    with cache.enabled(options.compile_cache):
        for group, members in plan.by_group():
            budget = memory.budget(options.max_memory)
            outputs |= map_group(group.learner, group.spec, members, budget)
    return [outputs[row] for row in plan.order.tolist()]


def _split(grid: Grid | Mapping[str, Any] | None, keys: dict[str, Any]) -> tuple[Grid, Options]:
    """The grid with the member keys added to it, and the run keys."""
    grid, own = as_grid(grid), member_keys(keys)
    options = Options.from_keys(keys)
    return with_replicates(grid * Grid(own) if own else grid, options.replicates), options
