"""What a function's signature says: which arguments it has, and of which types."""

import inspect
import pathlib
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
"""The kinds of parameter that can be given by name."""

Types = frozenset[type]
"""Every class in an annotation: `Sequence[int] | None` has `Sequence`, `int` and `NoneType`."""


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A function's parameters, or none if Python cannot tell."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    # NNX's metaclass hides the constructor behind (*args, **kwargs).
    is_hidden = inspect.isclass(function) and not any(p.kind in NAMED for p in found)
    if is_hidden and function.__init__ is not object.__init__:
        return parameters(function.__init__)[1:]
    return found


def annotated_types(function: Callable[..., Any], parameter: inspect.Parameter) -> Types:
    """The types in a parameter's annotation. It is empty if there is none that can be resolved."""
    if parameter.annotation is parameter.empty:
        return frozenset()
    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    # These two cover the names that a module imports only for its type checker.
    names = vars(typing) | vars(pathlib) | (vars(module) if module else {})
    alone = types.SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        hint = typing.get_type_hints(alone, names)[parameter.name]
    except Exception:  # an annotation can be any expression
        return frozenset()
    return frozenset(_classes(hint))


def declared_types(function: Callable[..., Any], argument: str) -> Types | None:
    """The types that an argument's annotation or default allows. None if there is no such one."""
    for parameter in parameters(function):
        if parameter.name == argument:
            found, default = annotated_types(function, parameter), parameter.default
            if found:
                return found | {type(None)} if default is None else found
            has_value = default is not None and default is not parameter.empty
            return frozenset({type(default), type(None)} if has_value else ())
    return None


def allows(found: Types, *classes: type) -> bool:
    """Whether any of the types is one of these classes, or a subclass of one."""
    return any(issubclass(each, classes) for each in found)


def _classes(hint: Any) -> Iterator[type]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        yield from map(type, arguments)
        return
    if origin is not types.UnionType and isinstance(origin or hint, type):
        yield origin or hint
    for argument in arguments:
        yield from _classes(argument)
