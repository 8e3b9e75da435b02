"""The code that prepares inputs, as a package of its own.

An export gets a copy of the modules that training used. A second reader of dates, units and
spellings, written for exports alone, would sooner or later disagree with the first.
"""

import hashlib
import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(\s*from )gridtrain((?:\.\w+)+)( import (\w+))?", re.MULTILINE)


def encoder_package() -> tuple[str, dict[Path, str]]:
    """The package's name, and its files. Two versions have two names, and so never clash."""
    files: dict[Path, str] = {}
    waiting = [Path("data/encoding.py")]
    while waiting:
        path = waiting.pop()
        if path not in files and (_ROOT / path).is_file():
            files[path] = (_ROOT / path).read_text(encoding="utf-8")
            for _, dotted, _, name in _IMPORT.findall(files[path]):
                module = Path(*dotted.split("."))
                waiting += [module.with_suffix(".py"), module / f"{name}.py"]
    package = "encoder_" + hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:8]
    renamed = {path: _IMPORT.sub(rf"\1{package}\2\3", text) for path, text in files.items()}
    renamed |= {folder / "__init__.py": "" for path in files for folder in path.parents}
    return package, {package / path: text for path, text in renamed.items()}
