"""Commands that are printed for the user to run."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from gridtrain.text import printable


def shell_command(
    arguments: Sequence[str], folder: str | None = None, script: Sequence[str] | None = None
) -> str:
    """The line that runs this installation of gridtrain, or the user's `script`, in `folder`."""
    line = shell_line([*([_python(), *script] if script else _program()), *arguments])
    if folder is None:
        return line
    return f"{'cd /d' if sys.platform == 'win32' else 'cd'} {shell_line([folder])} && {line}"


def shell_line(words: Sequence[str]) -> str:
    """The words, quoted for cmd.exe on Windows and for a POSIX shell elsewhere."""
    return " ".join(map(_cmd_word if sys.platform == "win32" else _posix_word, words))


def _program() -> list[str]:
    """The shortest words that start this installation, whose script may not be on the PATH."""
    script, scripts = shutil.which("gridtrain"), Path(sysconfig.get_path("scripts"))
    if script and Path(script).resolve().parent == scripts.resolve():
        return ["gridtrain"]
    return [_python(), "-m", "gridtrain"]


def _python() -> str:
    python = os.path.normpath(sys.executable)
    return "python" if shutil.which("python") == python else python


def _posix_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Escaped, a control character reaches the program without steering the terminal on its way.
    raw = word.encode(errors="surrogateescape")
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in raw) + "'"


def _cmd_word(word: str) -> str:
    """Quotes a word for cmd.exe. `subprocess.list2cmdline` would leave & and % bare."""
    if re.fullmatch(r"[\w.:/\\=+-]+", word):
        return word
    # Backslashes double before a quote. A % expands even in quotes, so it is escaped outside them.
    escapes = {'"': '""', "%": '"^%"'}
    text = re.sub(r'(\\*)(["%])', lambda m: 2 * m[1] + escapes[m[2]], printable(word))
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", text) + '"'
