"""The errors that gridtrain raises on purpose. Each message gives the value, rule and fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input, found before any training. The command line exits with status 2."""


class RunError(RuntimeError):
    """The run could not go on, as when a write fails. The command line exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run after its progress was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def suggest(name: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """The sentence that follows an unknown name: the nearest choice, `otherwise`, or all."""
    choices = sorted(choices)
    close = difflib.get_close_matches(name, choices, n=1, cutoff=0.7)
    if close:
        return f"Did you mean {close[0]!r}?"
    if otherwise is not None:
        return otherwise
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
