"""The one binder: which setting goes to which argument of the user's functions.

A setting reaches an argument by its name, or as `<part>.<name>`, as in `model.hidden`. Dotted
names below that fill nested dicts. If the user gave a config of their own, an argument named
`cfg` or `config` gets the member's copy of it.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from gridtrain.errors import InputError, suggest
from gridtrain.grid import config_keys
from gridtrain.grid.config_keys import CONFIG, PREFIX
from gridtrain.grid.keys import MEMBER_KEYS, ORDER, PARTS, REFIT, TASK_KEYS
from gridtrain.task.config.source import Config
from gridtrain.task.import_paths import locate
from gridtrain.task.signatures import NAMED, annotated_types, parameters

_RESERVED = {
    ORDER,
    REFIT,
    *TASK_KEYS,
    *(name for name, key in MEMBER_KEYS.items() if not key.may_clash),
}
"""gridtrain's keys that a function gets only if it `shares` them. The other keys of gridtrain's
are routed like any name, so that a binding can see them clash."""
_OF_A_PROGRAM = ("init", "step", "evaluate")


class BoundFunction:
    """A function of the user's, and the settings that fill its arguments.

    Examples:
        >>> def model(width, dropout=0.0):
        ...     return width, dropout
        >>> bound = BoundFunction("model", model)
        >>> bound.route(["lr", "model.width"])
        >>> bound({"lr": 0.1, "model.width": 8})
        (8, 0.0)
    """

    def __init__(
        self,
        part: str,
        function: Callable[..., Any],
        *,
        skip: int = 0,
        supplied: Collection[str] = (),
        shares: Collection[str] = (),
    ) -> None:
        """
        Args:
            part: What the function is to the task, such as `model`.
            function: The function, or a class.
            skip: How many leading arguments the caller fills.
            supplied: Names that the caller can fill, such as `rngs`.
            shares: Which of gridtrain's own keys it may take, such as `lr`.
        """
        self.part, self.function, self.supplied, self._shares = part, function, supplied, shares
        every = parameters(function)
        self.open = any(p.kind is p.VAR_KEYWORD for p in every)
        """Whether it takes `**kwargs`."""
        self.parameters = {p.name: p for p in every[skip:] if p.kind in NAMED}
        if hasattr(function, "apply") and hasattr(function, "init"):
            for added_by_linen in ("parent", "name"):
                self.parameters.pop(added_by_linen, None)
        self.routes: dict[str, str] = {}
        """By argument, the key of the setting that fills it."""
        self.is_watched = False
        """Whether to find out what it reads of the user's config, even if that takes a subclass."""
        self.read: set[tuple[str, ...]] = set()
        """The paths that it has read there, if it is watched."""
        self.user_config: Any = None
        """The `Config` that those paths are in, once it has been called."""

    @property
    def name(self) -> str:
        """What to call it in a message, such as `the model (MLP)`."""
        name = getattr(getattr(self.function, "func", self.function), "__name__", "<lambda>")
        return f"the {self.part}" + ("" if name == "<lambda>" else f" ({name})")

    def route(self, keys: Iterable[str]) -> None:
        """Takes the keys that name its arguments. A dotted key wins over a bare one."""
        keys = {*keys}
        has_order = ORDER in keys
        if CONFIG in keys:
            of_config = {key for key in keys if key.startswith(PREFIX)}
            keys -= of_config
            self.routes |= {key: key for key in sorted(of_config) if self._config_arguments}
        # The routes' order shows in a trace, so it must be the same in every process.
        for key in sorted(keys, key=lambda key: (key.startswith(f"{self.part}."), key)):
            argument = key.removeprefix(f"{self.part}.")
            known = argument.partition(".")[0] in self.parameters
            if argument == key:
                if known and (key not in _RESERVED or key in self._shares):
                    self.routes[key] = key
            elif known or self.open:
                self.routes[argument] = key
            else:
                choices = self.parameters.keys() - {*self.supplied, "learning_rate", "weight_decay"}
                raise InputError(
                    f"{key}: {self.name} has no argument {argument!r}. {suggest(argument, choices)}"
                )
        if has_order and any("." in name for name in self._of_keywords):
            self.routes[ORDER] = ORDER

    @property
    def _of_keywords(self) -> dict[str, str]:
        """The routes that are not for the user's config."""
        others = (ORDER, PREFIX) if CONFIG in self.routes else ORDER
        return {name: key for name, key in self.routes.items() if not key.startswith(others)}

    @property
    def _config_arguments(self) -> list[str]:
        return [name for name in config_keys.ARGUMENTS if name in self.parameters]

    def takes(self, key: str) -> bool:
        """Whether this setting fills one of its arguments."""
        return key in self.routes.values()

    def uses(self, key: str) -> bool:
        """As `takes`, but false for a path of the user's config that it has been seen to leave."""
        if self.user_config is None or not key.startswith(PREFIX):
            return self.takes(key)
        return self.takes(key) and self.user_config.reaches(key, self.read)

    @property
    def keys_read(self) -> set[str]:
        """The settings that it `uses`."""
        return {*filter(self.uses, self.routes.values())}

    def requires(self, argument: str) -> bool:
        """Whether the argument exists and has no default."""
        parameter = self.parameters.get(argument)
        return parameter is not None and parameter.default is parameter.empty

    def check_complete(self) -> None:
        """Refuses a required argument that nothing fills."""
        filled = {argument.partition(".")[0] for argument in self.routes} | set(self.supplied)
        filled.update(self._config_arguments if CONFIG in self.routes else ())
        for argument in self.parameters:
            if self.requires(argument) and argument not in filled:
                raise InputError(
                    f"{self.name} needs the argument {argument!r}. {self._how_to_fill(argument)}"
                )

    def _how_to_fill(self, argument: str) -> str:
        if argument in config_keys.ARGUMENTS:
            return "Pass your config to gt.run as config=, or start the sweep with @gt.main."
        needs_part = self.part in PARTS or argument in MEMBER_KEYS
        return f"Set {self.part}.{argument}." if needs_part else f"Set {argument}."

    def defaults(self) -> dict[str, Any]:
        """The default of each setting that it takes and that has one."""
        return {
            key: self.parameters[argument].default
            for argument, key in self.routes.items()
            if argument in self.parameters and not self.requires(argument)
        }

    def number_type(self, key: str) -> type | None:
        """`int` or `float`, where the signature says which one a setting should be."""
        for argument, parameter in self.parameters.items():
            if self.routes.get(argument) == key:
                found = annotated_types(self.function, parameter) - {type(None)}
                if found == {int}:
                    return int
                if found == {float} or isinstance(parameter.default, float):
                    return float
        return None

    def __call__(self, settings: Mapping[str, Any], *leading: Any, **supplied: Any) -> Any:
        """Calls the function with `leading` by position, and with its `arguments` by name."""
        with settings[CONFIG].in_scope() if CONFIG in self.routes else contextlib.nullcontext():
            return self.function(*leading, **self.arguments(settings, **supplied))

    def arguments(self, settings: Mapping[str, Any], **supplied: Any) -> dict[str, Any]:
        """Its keyword arguments: its settings, and what it names of `supplied`."""
        named = {name: value for name, value in supplied.items() if name in self.parameters}
        named |= {name: _instantiated(node) for name, node in self._nested(settings).items()}
        if CONFIG in self.routes:
            named |= dict.fromkeys(self._config_arguments, self._own_config(settings))
        return named

    def _own_config(self, settings: Mapping[str, Any]) -> Any:
        config = settings[CONFIG]
        values = {key: settings[key] for key in self.routes if key.startswith(PREFIX)}
        # A Program's metrics are defined by what it reads, and a DictConfig needs no subclass.
        is_unseen = self.part in _OF_A_PROGRAM and getattr(config, "is_omegaconf", False)
        if isinstance(config, Config) and (self.is_watched or is_unseen):
            self.user_config = config
            return config.fill(values, self.read.add)
        return config.fill(values)

    def _nested(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the other settings that it takes, nested by their dots."""
        routes = self._of_keywords
        found: dict[str, Any] = {}
        places = {key: place for place, key in enumerate([*settings, *settings.get(ORDER, ())], 1)}
        # A section's keys keep the order in which they were written.
        for argument in sorted(routes, key=lambda name: "." in name and places[routes[name]]):
            *path, last = argument.split(".")
            node = found
            for name in path:
                if not isinstance(node.get(name), _Node):  # a group's option only names it
                    node[name] = _Node()
                node = node[name]
            node[last] = settings[routes[argument]]
        return found


class _Node(dict[str, Any]):
    """A level of a config that dotted settings made, as opposed to a dict that is one value."""


def _instantiated(value: Any) -> Any:
    """Follows Hydra's `_target_` and `_partial_` in a nested argument."""
    if not isinstance(value, _Node):
        return value
    arguments = {key: _instantiated(item) for key, item in value.items()}
    if "_target_" not in arguments:
        return arguments
    function, leading = locate(arguments.pop("_target_"), "_target_"), arguments.pop("_args_", ())
    if arguments.pop("_partial_", False):
        return functools.partial(function, *leading, **arguments)
    return function(*leading, **arguments)


def route_all(
    functions: Collection[BoundFunction],
    keys: Collection[str],
    reserved: Collection[str] = _RESERVED,
) -> None:
    """Routes keys to functions. `**kwargs` gets the bare keys that no function names.

    Args:
        functions: All the functions of one task.
        keys: The keys of its settings.
        reserved: The keys that never go to `**kwargs`.
    """
    for function in functions:
        function.route(keys)
    named = {key for function in functions for key in function.routes.values()}
    spare = {key: key for key in sorted(keys) if key not in (*named, *reserved) and "." not in key}
    for function in functions:
        if function.open:
            function.routes = spare | function.routes
