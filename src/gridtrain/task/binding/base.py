"""A task's functions, bound to the keys of a grid."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax.numpy as jnp

from gridtrain.data.prepared import Prepared
from gridtrain.errors import InputError, suggest
from gridtrain.grid import rules
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.keys import MEMBER_KEYS, ORDER, REFIT, RUN_KEYS, UNSTORED, clash
from gridtrain.grid.table import MemberTable
from gridtrain.jax_config import x64_if
from gridtrain.task.binder import BoundFunction
from gridtrain.task.binding.datasets import DataBinding, check_batch_axis
from gridtrain.task.member import MemberSettings
from gridtrain.task.program import BoundProgram
from gridtrain.task.reuse import Reuse

_SHAPING = {
    "seed",
    "batch_size",
    "batch_order",
    "eval_batch_size",
    "eval_batches",
    ORDER,
    *UNSTORED,
}
"""gridtrain acts on these outside the traces, even where a function takes them too."""


class Binding(ABC):
    """Says what each setting means to a task, and traces the task for each group."""

    functions: list[BoundFunction]
    """All of the task's functions that can take settings."""
    on_host: Collection[BoundFunction] = ()
    """The functions that run outside any trace, so that their settings are never traced."""
    load_data: DataBinding | None = None
    filled: dict[str, Any]
    """Values for the keys that the grid does not set."""
    own_keys: Collection[str]
    """The keys that gridtrain acts on itself."""
    has_batches = True
    """Whether its code reads the batches of `load_data`, if it has that."""
    always_traced: tuple[str, ...] = ()
    """Traced even when they have one value, so that the next sweep finds its program cached."""
    pinned: tuple[str, ...] = ()
    """Keys such as `steps` that are part of an id here, as they are the user's own settings."""

    @abstractmethod
    def program(self, settings: MemberSettings, reuse: Reuse) -> BoundProgram:
        """The task as a program, for the members that have these plain values."""

    def own(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each of gridtrain's keys: the member's if it acts on it, or the default.

        These are the plain values of one member of a group. So they may tell whether a traceable
        key is set, but its value must come from the step's own settings.
        """
        defaults = {name: key.default for name, key in MEMBER_KEYS.items()}
        return defaults | {key: value for key, value in settings.items() if key in self.own_keys}

    def data(self, settings: Mapping[str, Any]) -> Prepared:
        """A member's splits, which are loaded once for all members that share them."""
        assert self.load_data
        with x64_if(self.own(settings)["precision"] == "float64"):
            return self.load_data(settings)

    def steps_in(self, settings: Mapping[str, Any]) -> int:
        """The steps that `epochs` stands for, where that is one of `own_keys`."""
        own = self.own(settings)
        return self.data(settings).steps_in(own["epochs"], own["batch_size"], own["accumulate"])

    def can_trace(self, key: str) -> bool:
        """Whether it is worth trying this float as a tracer."""
        return key in self.routed and not self.is_read_on_host(key)

    def can_lift(self, key: str) -> bool:
        """Whether all that this setting's plain value does shows in the program's traces."""
        return self.can_trace(key) and key not in _SHAPING

    def reaches_user_code(self, keys: Iterable[str]) -> bool:
        """Whether any of these settings goes to a function that is not built in."""
        return not self.routed.isdisjoint(keys)

    def is_users_alone(self, key: str) -> bool:
        """Whether the setting can act only through the user's traced code, data or weights."""
        return key not in self.own_keys and self.reaches_user_code([key])

    def is_read_on_host(self, key: str) -> bool:
        """Whether a function that runs outside any trace takes the setting."""
        return any(function.uses(key) for function in self.on_host)

    @property
    def data_keys(self) -> set[str]:
        """The settings that the data depends on."""
        load = self.load_data
        return (
            {key for f in (*load.functions, load.splitter) for key in f.keys_read}
            if load
            else set()
        )

    def run_on_host(self, settings: Mapping[str, Any]) -> None:
        """Calls the functions in `on_host`, unless they have served these settings."""
        if self.load_data:
            self.data(settings)

    def check_axis(self, key: str, settings: Mapping[str, Any]) -> None:
        """Refuses an axis that the data, once loaded, leaves without effect."""
        if self.load_data and key not in self.routed:
            check_batch_axis(key, functools.partial(self.data, settings))

    def notes(self, members: MemberTable) -> Iterable[str]:
        """What the user should be told of these members' settings, taken together."""
        return ()

    def depends_on_length(self, settings: Mapping[str, Any]) -> bool:
        """Whether a longer run would have trained differently from its first step."""
        return "steps" in self.routed

    @functools.cached_property
    def routed(self) -> set[str]:
        """The keys that some function takes."""
        return {key for function in self.functions for key in function.routes.values()}

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """A setting at its default is left out of ids, so a new key orphans no stored member."""
        found: dict[str, Any] = {}
        for key in self.routed:
            takers = [function.defaults() for function in self.functions if function.takes(key)]
            if all(key in taker and taker[key] is takers[0][key] for taker in takers):
                found[key] = takers[0][key]
        return found | {k: key.default for k, key in MEMBER_KEYS.items() if k in self.own_keys}

    @functools.cached_property
    def _number_types(self) -> dict[str, set[type | None]]:
        return {key: {each.number_type(key) for each in self.functions} for key in self.routed}

    def check(self, key: str, value: Any) -> Any:
        """The value in its one spelling."""
        if key in MEMBER_KEYS and (key in self.own_keys or key in ("lr", "weight_decay")):
            default = MEMBER_KEYS[key].default
            if value is None and (default is None or default is False):
                return default
            value = MEMBER_KEYS[key].rule(key, value)
            largest = float(jnp.finfo(jnp.result_type(float)).max)
            if isinstance(value, float) and abs(value) > largest:
                raise rules.refuse(key, value, "this must be a finite number in float32")
            return value
        kinds = self._number_types.get(key, ())
        if isinstance(value, float):
            value = rules.number()(key, value) if value != value else value  # NaN equals no id
            return int(value) if int in kinds and value.is_integer() else value
        return float(value) if float in kinds and type(value) is int else value

    def check_functions(self) -> None:
        """Refuses a key that could be gridtrain's or the user's, and an argument that is unset."""
        for function in self.functions:
            for key in function.routes.values():
                if key in self.own_keys and key in MEMBER_KEYS and MEMBER_KEYS[key].may_clash:
                    raise clash(key, function.part, function.name)
        for function in self.functions:
            function.check_complete()

    def takes(self, key: str) -> bool:
        """Whether the setting has any effect."""
        return key in self.routed or key in self.own_keys or key == REFIT

    def refuse(self, key: str) -> InputError:
        """The error for a setting that nothing takes."""
        if key == CONFIG:
            return InputError(
                "none of the task's functions takes the config. Give one an argument named cfg "
                "or config."
            )
        arguments = {
            name
            for function in self.functions
            for name in function.parameters.keys() - set(function.supplied)
        }
        close = suggest(key, arguments | {*self.own_keys, *RUN_KEYS} - {key})
        name = key.partition(".")[0]
        fix = close if "Did you" in close else f"Add an argument named {name} where it is used."
        if "." in key and "Did you" not in close:
            fix += " To set a path in a config of your own, pass that as config=."
        problem = f"{key} has no effect" if key in MEMBER_KEYS else f"unknown key {key!r}"
        return InputError(f"{problem}: none of the task's functions takes it. {fix}")
