"""The axes along which configs differ."""

from collections.abc import Hashable, Mapping
from typing import Any

from gridtrain.analysis.text import spell
from gridtrain.grid.keys import REPLICATES
from gridtrain.store.view import RunView


def config_axes(view: RunView) -> list[str]:
    """The swept keys, without those that only repeat a config."""
    return [axis for axis in view.axes if axis not in REPLICATES]


def is_number(value: Any) -> bool:
    """True and False are choices, not numbers."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def level(settings: Mapping[str, Any], axis: str) -> Hashable:
    """The value on an axis as a dictionary key. None where a joined grid lacks the axis."""
    if axis not in settings:
        return None
    value = settings[axis]
    return value if type(value) in (int, float, str) else (spell(value),)
