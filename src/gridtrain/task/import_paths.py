"""The objects that import paths name."""

import importlib
from typing import Any

from gridtrain.errors import InputError, suggest


def locate(path: str, key: str) -> Any:
    """The object at an import path such as `models.Net`. `key` is the setting that gave it."""
    names = path.split(".")
    if not all(name.isidentifier() for name in names):
        raise InputError(f"{key}={path}: this must be an import path, such as models.Net.")
    for count in range(len(names) - 1, 0, -1):
        module = ".".join(names[:count])
        try:
            found = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # the module is there, and one of its own imports is not
            continue
        for name in names[count:]:
            if not hasattr(found, name):
                public = [name for name in dir(found) if not name.startswith("_")]
                raise InputError(f"{key}={path}: {module} has no {name!r}. {suggest(name, public)}")
            found = getattr(found, name)
        return found
    raise InputError(
        f"{key}={path}: there is no module {names[0]!r}. Run from the folder that holds "
        f"{names[0]}.py, or install it."
    )
