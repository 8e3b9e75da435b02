"""Which keys exist, and which of them take a list."""

import contextlib
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gridtrain.cli.config.sources import BUILT_IN
from gridtrain.cli.config.values import WrittenAxis
from gridtrain.cli.config.yaml_file import read_yaml
from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import KEYS, PARTS, RUN_KEYS, TASK_KEYS, clash
from gridtrain.task.signatures import Types, declared_types

_CLOSED = frozenset((*KEYS, *TASK_KEYS))
_OPEN = tuple(f"{part}." for part in (*PARTS, "metrics"))
ALIASES = {"learning_rate": "lr", "wd": "weight_decay", "metrics": "metrics.<name>"}


def is_known(key: str) -> bool:
    """Whether the runner knows the key, or can ask a factory about it."""
    return key in _CLOSED or key.startswith(_OPEN)


def is_import_path(value: Any) -> bool:
    """Whether it is text like `my_module.name`."""
    names = value.split(".") if isinstance(value, str) else []
    return len(names) > 1 and all(name.isidentifier() for name in names)


def is_own_code(task: str) -> bool:
    """Whether the task at this path is a `Program` or a function, and so has no parts."""
    from gridtrain.task.binding.named_tasks import load_task  # imports JAX
    from gridtrain.task.task import Task

    return not isinstance(load_task(task), Task)


def looks_mistyped(key: str) -> bool:
    """Whether a key that nothing uses is more likely a slip than a note."""
    return key in ALIASES or bool(difflib.get_close_matches(key, _CLOSED, cutoff=0.85))


def unknown_key(key: str, present: Iterable[str], file: str | None = None) -> InputError:
    """The error for a key that is neither known nor added."""
    choices = sorted({*_CLOSED, *present, "sweep"} - {key})
    longer = (k for k in choices if k.endswith(f".{key}") or k.startswith(f"{key}."))
    meant = ALIASES.get(key) or next(longer, None)
    if key.endswith(".values"):
        name = key.removesuffix(".values")
        return InputError(f"unknown key {key!r}. An axis is a plain list, as in {name}: [1, 2].")
    to_add = f"gridtrain --help lists the keys. To add one of your own, write +{key}."
    hint = f"Did you mean {meant!r}?" if meant else suggest(key, choices, to_add)
    return InputError(f"{file + ': ' if file else ''}unknown key {key!r}. {hint}")


def takes_list(key: str, values: Mapping[str, Any]) -> bool:
    """Whether a list under a known key is one value, and so no axis."""
    owner, _, argument = key.rpartition(".")
    if not key.startswith(_OPEN) or owner == "metrics":
        return key == "freeze"
    factory = values.get(f"{owner}._target_") or values.get(owner)
    if owner == "loss" and factory is None:
        return False  # the data chooses a built-in loss, and none of those takes a list
    if not isinstance(factory, str) or argument == "_args_":
        return True  # inside a plain dict, whose content nobody describes
    shipped = _built_in_arguments(owner, factory)
    if shipped.get(argument) is not None:
        return not isinstance(shipped[argument], int | float | str)

    from gridtrain.task.binding import catalog  # imports JAX

    return catalog.takes_list(key.partition(".")[0], factory, argument)


def types_of(key: str, values: Mapping[str, Any]) -> Types | None:
    """The types of a key's value: empty if nothing says, and None if nothing takes the key."""
    if key in _CLOSED or key.rpartition(".")[0] == "metrics":
        return frozenset({object})  # its rule takes a value as the command line gives it
    owner, _, argument = key.rpartition(".")
    for _, function in _functions(owner, values):
        found = declared_types(function, argument)
        if found is not None:
            return found
    return frozenset() if owner else None


def _functions(owner: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Callable[..., Any]]]:
    """The function of the part `owner` or, for "", every function that a bare key can go to."""
    for part in [owner] if owner else ("model", "data", "optimizer", "loss"):
        factory = values.get(f"{part}._target_") or values.get(part)
        if is_known(part) and isinstance(factory, str):
            from gridtrain.task.binding import catalog  # imports JAX

            with contextlib.suppress(InputError):  # planning names a factory that is not there
                yield part, catalog.resolve(part.partition(".")[0], factory)
    if is_import_path(values.get("task")):
        from gridtrain.task.binding import named_tasks  # imports JAX

        with contextlib.suppress(InputError):
            functions = named_tasks.functions_of(values["task"])
            yield from (each for each in functions.items() if owner in ("", each[0]))


def check_clashes(values: Mapping[str, Any]) -> None:
    """Refuses a key that is gridtrain's, if the user seems to mean a setting of their own by it.

    A member's key that one of their functions takes is refused when the task is bound.
    """
    for key in values:
        if key != "task" and not (key in KEYS and KEYS[key].may_clash):
            continue
        for reader, value in values.items():
            if reader not in RUN_KEYS and f"${{{key}}}" in str(value):
                raise InputError(
                    f"{key} is one of gridtrain's keys, and {reader} reads it as a setting of your "
                    f"own. Give yours another name, as in +my_{key.replace('.', '_')}."
                )
        if key == "task" or key in RUN_KEYS:
            for part, function in _functions("", values):
                if declared_types(function, key) is not None and f"{part}.{key}" not in values:
                    raise clash(key, part, f"the {part}")


def named_task(values: Mapping[str, Any]) -> str | None:
    """The import path under `task`, if that is set."""
    given = values.get("task")
    if isinstance(given, list | WrittenAxis):
        raise InputError(
            "task applies to the whole run, so it cannot be an axis. Run each in turn. For a "
            "setting of your own by that name, give its part, as in data.task."
        )
    if given is not None and not is_import_path(given):
        raise InputError(
            f"task={given}: this must be an import path, as in task=my_module.train. For a setting "
            "of your own by that name, give its part, as in data.task."
        )
    return given


@functools.cache
def _built_in_arguments(part: str, factory: str) -> dict[Any, Any]:
    path = BUILT_IN / part / f"{factory}.yaml"
    return read_yaml(path) if factory.isidentifier() and path.is_file() else {}
