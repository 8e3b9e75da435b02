"""Train a whole hyperparameter grid at once, with Flax and Optax.

Names load on first use, so that importing gridtrain imports no JAX and changes no global state.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridtrain.analysis.open import open
    from gridtrain.analysis.results import Results
    from gridtrain.cli.app.main import main
    from gridtrain.errors import InputError, RunError
    from gridtrain.grid.axes import interval, linspace, logspace
    from gridtrain.grid.grid import Grid
    from gridtrain.runner.api import map, run
    from gridtrain.runner.output.callbacks import Callback
    from gridtrain.task.metrics import accuracy
    from gridtrain.task.scores.values import on_host, weighted
    from gridtrain.task.task import Program, Task

__version__ = "0.3.0"
__all__ = [
    "Callback",
    "Grid",
    "InputError",
    "Program",
    "Results",
    "RunError",
    "Task",
    "accuracy",
    "interval",
    "linspace",
    "logspace",
    "main",
    "map",
    "on_host",
    "open",
    "run",
    "weighted",
]

_MODULES = {
    "analysis.open": ("open",),
    "analysis.results": ("Results",),
    "cli.app.main": ("main",),
    "errors": ("InputError", "RunError"),
    "grid.axes": ("interval", "linspace", "logspace"),
    "grid.grid": ("Grid",),
    "runner.api": ("map", "run"),
    "runner.output.callbacks": ("Callback",),
    "task.metrics": ("accuracy",),
    "task.scores.values": ("on_host", "weighted"),
    "task.task": ("Program", "Task"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"gridtrain.{module}"), name)
    raise AttributeError(f"module 'gridtrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
