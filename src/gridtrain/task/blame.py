"""Errors in the user's code, reported at the user's own line."""

import contextlib
import inspect
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gridtrain.errors import InputError

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
    "<string>",
)


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "site-packages" not in file


def definition_line(function: Any) -> str:
    """Where the user defined a function, or else ''."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None or not _is_users(code.co_filename):
        return ""
    return _spell(traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name))


def _spell(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno}: {frame.line or ''}".removesuffix(": ")


def user_line(error: BaseException) -> str:
    """The innermost line of the traceback that is not in a library, or else ''."""
    cause: BaseException | None = error
    while cause is not None:
        for frame in reversed(traceback.extract_tb(cause.__traceback__)):
            if _is_users(frame.filename):
                return _spell(frame)
        cause = cause.__cause__
    return ""


def summary(error: BaseException) -> str:
    """The error's type, its first line and the user's line."""
    text = str(error).strip().partition("\n")[0]
    text = text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
    line = user_line(error)
    return f"{text}\n  at {line}" if line else text


@contextlib.contextmanager
def blaming(what: str, config: str = "") -> Iterator[None]:
    """Turns any failure into bad input that names its cause."""
    try:
        yield
    except InputError as error:
        if not config or config in str(error):
            raise
        raise InputError(f"{error}\n  with {config}") from error.__cause__
    except Exception as error:
        where = f" with {config}" if config else ""
        raise InputError(f"{what} failed{where}. {summary(error)}") from error
