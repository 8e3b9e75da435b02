"""Hooks that watch a run and cannot harm it."""

from collections.abc import Callable, Iterable
from typing import Any

from gridtrain.errors import InputError
from gridtrain.store.view import MemberView, RunView
from gridtrain.task.blame import blaming
from gridtrain.task.import_paths import locate


class Callback:
    """Override any of the three methods. All are called in the process that started the run."""

    def on_start(self, view: RunView) -> None:
        """Called before training, and again each time the run is resumed or extended.

        `view` has the run's `axes`, `metrics`, `members` and `info`. A member has `id` and
        `settings`.
        """

    def on_evaluation(self, member: MemberView, step: int, metrics: dict[str, float]) -> None:
        """Called for each evaluation of each member. A resumed run may repeat some."""

    def on_end(self, view: RunView) -> None:
        """Called after training, with the results."""


def load_callback(path: str) -> Callback:
    """The callback at an import path. A class is made with no arguments."""
    with blaming(f"loading callbacks={path}"):
        found = locate(path, "callbacks")
        callback = found() if isinstance(found, type) and issubclass(found, Callback) else found
    if not isinstance(callback, Callback):
        raise InputError(
            f"callbacks={path}: this must name a subclass of gridtrain.Callback, or an instance."
        )
    return callback


class Guarded(Callback):
    """Calls several callbacks. One that raises is reported once and dropped."""

    def __init__(self, callbacks: Iterable[Callback], warn: Callable[[str], None]) -> None:
        self._callbacks = list(callbacks)
        self._warn = warn

    def __bool__(self) -> bool:
        """False when nobody listens, so that the runner can skip preparing the calls."""
        return bool(self._callbacks)

    def on_start(self, view: RunView) -> None:
        self._call("on_start", view)

    def on_evaluation(self, member: MemberView, step: int, metrics: dict[str, float]) -> None:
        self._call("on_evaluation", member, step, metrics)

    def on_end(self, view: RunView) -> None:
        self._call("on_end", view)

    def _call(self, method: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            try:
                getattr(callback, method)(*arguments)
            except Exception as error:
                self._callbacks = [other for other in self._callbacks if other is not callback]
                self._warn(
                    f"{type(callback).__name__}.{method} failed ({type(error).__name__}: {error}). "
                    "The run goes on without it."
                )
