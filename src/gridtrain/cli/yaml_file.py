"""YAML as editors really save it."""

import codecs
import io
import re
from pathlib import Path

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gridtrain.errors import InputError

MAX_BYTES = 1_000_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Blanks that are layout, not content: at either end of a line, or beside punctuation.
_LAYOUT = re.compile(r"(?m)(?:^|(?<=[-:,\[{]))[ \t\xa0]+|[ \t\xa0]+(?=[#:,\]}]|$)")


def read_text(path: Path) -> str:
    """The file's text in any common encoding, with plain line ends and plain blanks."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit for a config. Is it the right file?")
    text = re.sub(r"\r+\n?", "\n", _decode(path, raw)).strip("\ufeff\x1a")
    indents = "".join(re.findall(r"(?m)^[ \t]+(?=[^\s#])", text))
    if "\t" in indents and " " in indents and (tab := re.search(r"(?m)^ *\t\s*[^\s#]", text)):
        line = text.count("\n", 0, tab.start()) + 1
        raise InputError(f"{path}, line {line}: tabs and spaces both indent. Use spaces only.")
    return _LAYOUT.sub(lambda blanks: re.sub(r"[\t\xa0]", " ", blanks[0]), text)


def parse_yaml(path: Path, text: str) -> DictConfig | ListConfig:
    """The file's content as OmegaConf reads it, so that 1e-3 is a number."""
    try:
        return OmegaConf.load(io.StringIO(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path} is not a YAML file of keys and values: {reason}.") from error


def _decode(path: Path, raw: bytes) -> str:
    encodings = [name for mark, name in _MARKS if raw.startswith(mark)]
    if not encodings and b"\0" in raw[:2]:
        encodings = ["utf-16-le" if raw[0] else "utf-16-be"]
    for encoding in encodings or ("utf-8", "cp1252"):
        try:
            return raw.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
