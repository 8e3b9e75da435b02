"""`gt.open`: stored runs as `Results`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gridtrain.analysis.folders import read_folders
from gridtrain.analysis.results import Results, named_objects
from gridtrain.analysis.where import Where
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.grid import Grid, as_grid
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import MemberView, RunView

if TYPE_CHECKING:
    from gridtrain.analysis.trained import Trained
    from gridtrain.task.task import AnyTask


def open(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    task: AnyTask | None = None,
    grid: Grid | Mapping[str, Any] | None = None,
    *,
    members: Literal["latest", "all"] = "latest",
    where: Where | None = None,
    config: Any = None,
    seed_key: str | None = None,
    **keys: Any,
) -> Results:
    """Reads a stored run, finished or not. It runs no code that the folder names.

    Args:
        path: The run's folder, which was its `out`. Several are read as one run, with `folder` as
            an axis, and are ranked as the first was.
        task: The task that was trained. It is needed only to predict with your own model.
        grid: The run's grid. It is needed for that too if an axis held functions or classes,
            which are stored by name.
        members: `"all"` reads every stored member, and not only the latest command's.
        where: Picks members by their settings: a dict in which a list stands for any of its
            values, a function of the settings, or text such as `"lr>=0.01 optimizer=sgd"`.
        config: The run's own config, if the task takes one. A task that `gt.main` wraps brings it.
        seed_key: As it was given with that config.
        **keys: Ranking keys to judge the run by, in place of its own: `compare`, `replicates`,
            `aggregate`, `rank_by`, `rank_at`, `rank_direction` and `target`. The folder is left
            as it is.

    Returns:
        The run's `Results`.

    Examples:
        >>> import gridtrain as gt
        >>> descent = gt.Program(lambda: 1.0, lambda w, lr: w - lr * w, lambda w: {"loss": w})
        >>> _ = gt.run(descent, gt.Grid(lr=[0.1, 0.5]), steps=2, out="runs/descent", quiet=True)
        >>> gt.open("runs/descent").best_config
        {'lr': 0.5}
        >>> gt.open("runs/descent", rank_direction="max").best_config
        {'lr': 0.1}
    """
    paths = [path] if isinstance(path, str | os.PathLike) else [*path]
    view, parts = read_folders(paths, members, where, keys, "gt.open")
    own = getattr(task, "__gridtrain_task__", task)

    def results(name: str, shown: RunView) -> Results:
        objects = _objects(parts[name], task, grid, config, seed_key)
        return Results(Path(name).expanduser().absolute(), shown, task=own, objects=objects)

    if "folders" not in view.info:
        return results(next(iter(parts)), view)
    return Joined(view, {name: results(name, part) for name, part in parts.items()})


class Joined(Results):
    """Several folders as one run. A member is loaded from its own folder."""

    def __init__(self, view: RunView, parts: Mapping[str, Results]) -> None:
        first = next(iter(parts.values()))
        objects = {key: each for part in parts.values() for key, each in part._objects.items()}
        super().__init__(first.path, view, objects=objects)
        self._parts = parts

    def _load(self, members: list[MemberView], at: str | None) -> list[Trained]:
        at = at or ("best" if Ranking.of_view(self.view).at_best else "last")
        places = [member.id.rpartition(":") for member in members]
        return [self._parts[name].load(id_, at) for name, _, id_ in places]  # type: ignore[arg-type]


def _objects(
    view: RunView, task: Any, grid: Any, config: Any, seed_key: str | None
) -> dict[tuple[str, str], Any]:
    """What the folder has only by name, under its stored key and that name."""
    objects = named_objects(as_grid(grid).points(view.info["options"]["samples"])) if grid else {}
    stored = view.info.get("stored_names", {})
    objects = {(stored.get(key, key), name): each for (key, name), each in objects.items()}
    if config is not None:
        from gridtrain.task.config.source import Config  # imports JAX

        objects |= named_objects([{CONFIG: Config(config, seed_key)}])
    elif view.info["script"] and hasattr(task, "config_of"):
        own = task.config_of(view.info["command"], view.info["compositions"])
        objects |= named_objects([{CONFIG: own}])
    return objects
