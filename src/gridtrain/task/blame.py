"""Errors in the user's code, reported at the user's own line."""

import contextlib
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path

from gridtrain.errors import InputError

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
    "<string>",
)


def user_line(error: BaseException) -> str:
    """The innermost line of the traceback that is not in a library, or else ''."""
    cause: BaseException | None = error
    while cause is not None:
        for frame in reversed(traceback.extract_tb(cause.__traceback__)):
            if not frame.filename.startswith(_LIBRARIES) and "site-packages" not in frame.filename:
                return f"{frame.filename}:{frame.lineno}: {frame.line or ''}".rstrip(": ")
        cause = cause.__cause__
    return ""


def summary(error: BaseException) -> str:
    """The error's type, its first line and the user's line."""
    text = str(error).strip().partition("\n")[0]
    text = text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
    return text + (f"\n  at {line}" if (line := user_line(error)) else "")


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
