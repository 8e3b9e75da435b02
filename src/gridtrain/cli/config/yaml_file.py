"""YAML as editors really save it."""

import io
import math
import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gridtrain.data.text import detect_encoding
from gridtrain.errors import InputError

MAX_BYTES = 1_000_000
MAX_ALIASED = 10_000

# Blanks that are layout, not content: at either end of a line, or beside punctuation.
_LAYOUT = re.compile(r"(?m)(?:^|(?<=[-:,\[{]))[ \t\xa0]+|[ \t\xa0]+(?=[#:,\]}]|$)")


def read_yaml(path: Path) -> Any:
    """The file's content as plain Python, with its interpolations unresolved."""
    return OmegaConf.to_container(parse_yaml(path, read_text(path)))


def read_text(path: Path) -> str:
    """The file's text in any common encoding, with plain line ends and plain blanks."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, the limit for a config. Is it the right file?")
    match = detect_encoding(raw)
    if not match:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    text = re.sub(r"\r+\n?", "\n", str(match)).strip("\ufeff\x1a")
    indents = "".join(re.findall(r"(?m)^[ \t]+(?=[^\s#])", text))
    tab = re.search(r"(?m)^ *\t\s*[^\s#]", text)
    if tab and "\t" in indents and " " in indents:
        line = text.count("\n", 0, tab.start()) + 1
        raise InputError(f"{path}, line {line}: tabs and spaces both indent. Use spaces only.")
    return _LAYOUT.sub(lambda blanks: re.sub(r"[\t\xa0]", " ", blanks[0]), text)


def parse_yaml(path: Path, text: str) -> DictConfig | ListConfig:
    """The file's content as OmegaConf reads it, so that 1e-3 is a number."""
    try:
        if "&" in text and "*" in text:
            _check_aliases(path, yaml.compose(text, yaml.SafeLoader))
        return OmegaConf.load(io.StringIO(text))
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path} is not a YAML file of keys and values: {reason}.") from error


def _check_aliases(path: Path, root: yaml.Node) -> None:
    """OmegaConf copies what each alias stands for, so a few nested ones can fill the memory."""
    sizes: dict[yaml.Node, float] = {}

    def size(node: yaml.Node) -> float:
        if node not in sizes:
            sizes[node] = math.inf  # as it stays for an alias inside its own anchor
            children = node.value if isinstance(node, yaml.CollectionNode) else []
            if isinstance(node, yaml.MappingNode):
                children = [child for pair in children for child in pair]
            sizes[node] = 1 + sum(map(size, children))
        return sizes[node]

    if root and size(root) - len(sizes) > MAX_ALIASED:
        raise InputError(
            f"{path}: its aliases (*name) repeat over {MAX_ALIASED:,} values, which is the limit. "
            "Nest them less deeply, or write a long axis as a call such as range(1000)."
        )
