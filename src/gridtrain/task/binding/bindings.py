"""Picks the binding for whichever kind of task the user gave."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError
from gridtrain.task.binding.base import Binding
from gridtrain.task.binding.datasets import count_folds
from gridtrain.task.binding.of_function import WholeRunBinding
from gridtrain.task.binding.of_program import ProgramBinding
from gridtrain.task.binding.own_code import OwnCodeBinding
from gridtrain.task.signatures import parameters
from gridtrain.task.task import AnyTask, Program, Task


class Bindings:
    """Makes the binding for each set of keys and parts in a grid. They share loaded data."""

    def __init__(self, task: AnyTask) -> None:
        if not is_task(task):
            raise InputError(
                f"the task is a {type(task).__name__}. Pass a gt.Task, a gt.Program, or a "
                "function from a key and settings to a dict of results."
            )
        self._task = task
        self._loaded: dict[Any, Prepared] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the loaded arrays, and opens streams for itself."""
        arrays = {key: data for key, data in self._loaded.items() if not data.streams}
        return vars(self) | {"_loaded": arrays}

    def takes_section(self, name: str) -> bool:
        """Whether the user's own training code has this argument, and no `lr` to go beside it."""
        task = self._task
        functions = vars(task).values() if isinstance(task, Program) else [task]
        names = {p.name for each in filter(callable, functions) for p in parameters(each)}
        return name in names and "lr" not in names

    def folds(self) -> int | None:
        """The value that the task's `cv` gives `data.folds`."""
        count = count_folds(self._task) if isinstance(self._task, Task) else None
        return None if count == 1 else count

    def __call__(self, settings: Mapping[str, Any]) -> Binding:
        """The binding for members that have the same keys and parts as this one."""
        if not isinstance(self._task, Task):
            return own_code_binding(self._task, settings.keys(), self._loaded)
        from gridtrain.task.binding.of_task import TaskBinding  # imports Flax and Optax

        return TaskBinding(self._task, settings, self._loaded)


def is_task(value: Any) -> bool:
    """Whether `gt.run` takes it. A model, or the class of one, is callable and is no task."""
    is_model = isinstance(value, type) or hasattr(value, "apply")
    return isinstance(value, Task | Program) or (callable(value) and not is_model)


def own_code_binding(
    task: Program | Callable[..., Any], keys: Collection[str], loaded: dict[Any, Prepared]
) -> OwnCodeBinding:
    """The binding of training code that the user wrote."""
    if isinstance(task, Program):
        return ProgramBinding(task, keys, loaded)
    return WholeRunBinding(task, keys)
