"""The values of the keys that apply to a whole run."""

import inspect
import types
from collections.abc import Collection, Mapping
from typing import Any

from gridtrain.errors import InputError
from gridtrain.grid.ids import is_json
from gridtrain.grid.keys import ALIASES, AXIS_LISTS, RUN_KEYS


class Options(types.SimpleNamespace):
    """An attribute for each of `RUN_KEYS`, with an underscore for a dot, as in `target_stop`."""

    def __init__(self, **values: Any) -> None:
        defaults = {_attribute(name): key.default for name, key in RUN_KEYS.items()}
        super().__init__(**defaults | values)

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], axes: Collection[str] = ()) -> "Options":
        """Checks the run keys among `keys`, which are dotted. None means the default.

        The name of an axis that is an alias is resolved, unless it is one of `axes`.
        """
        given = {k: RUN_KEYS[k].rule(k, keys[k]) for k in RUN_KEYS if keys.get(k) is not None}
        for key in given.keys() & AXIS_LISTS:
            names = (name if name in axes else ALIASES.get(name, name) for name in given[key])
            given[key] = tuple(dict.fromkeys(names))
        options = cls(**{_attribute(key): value for key, value in given.items()})
        if (options.target_metric is None) != (options.target_value is None):
            raise InputError(
                "target.metric and target.value go together, as in "
                "target.metric=val_accuracy target.value=0.95."
            )
        if options.target_stop and options.target_metric is None:
            raise InputError("target.stop=true needs a target. Set target.metric and target.value.")
        if options.round and "sampler" not in given:
            raise InputError(
                f"round={options.round}: only a sampler works in rounds. Add sampler=tpe, or put "
                "a setting of your own by this name in the grid."
            )
        for name in options.replicates:
            if name in options.compare:
                raise InputError(
                    f"replicates={name}: an axis is either compared or averaged over. "
                    f"Take {name} out of compare or out of replicates."
                )
        return options

    def to_keys(self) -> dict[str, Any]:
        """The inverse of `from_keys`. Axis names are lists, as they are when read from JSON."""
        keys = {name: getattr(self, _attribute(name)) for name in RUN_KEYS}
        return keys | {name: list(keys[name]) for name in AXIS_LISTS}

    def stopping_keys(self) -> dict[str, Any]:
        """The keys that are set and that may stop a single member part-way, with their values."""
        names = (name for name, key in RUN_KEYS.items() if key.decides == "stopping")
        values = {name: getattr(self, _attribute(name)) for name in names}
        return {name: value for name, value in values.items() if value != RUN_KEYS[name].default}

    def replace(self, **changes: Any) -> "Options":
        """A copy with other values for some attributes."""
        return Options(**vars(self) | changes)

    def as_plain_data(self) -> "Options":
        """A copy for run.json and for workers, in which an object stands as its import path."""
        objects = {name: value for name, value in vars(self).items() if not is_json(value)}
        return self.replace(**{name: _import_path(value) for name, value in objects.items()})


def _attribute(key: str) -> str:
    return key.replace(".", "_")


def _import_path(value: Any) -> str:
    kind = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    return f"{kind.__module__}.{kind.__qualname__}"
