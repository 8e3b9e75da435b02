"""A task that is given by its import path."""

from collections.abc import Callable
from typing import Any

from gridtrain.errors import InputError
from gridtrain.task.binding.bindings import is_task
from gridtrain.task.blame import blaming
from gridtrain.task.import_paths import locate
from gridtrain.task.task import AnyTask


def load_task(path: str) -> AnyTask:
    """The `Task`, `Program` or whole-run function at a path such as `ppo.train`."""
    with blaming(f"importing {path}"):
        task = locate(path, "task")
    if not is_task(task):
        raise InputError(
            f"task={path}: this is a {type(task).__name__}. Name a gt.Task, a gt.Program, or a "
            "function from a key and settings to a dict of results. A model goes by model=."
        )
    return task


def functions_of(path: str) -> dict[str, Callable[..., Any]]:
    """The functions of the task at this path, by the part that each is."""
    task = load_task(path)
    if callable(task):
        return {"function": task}
    return {part: each for part, each in vars(task).items() if callable(each)}
