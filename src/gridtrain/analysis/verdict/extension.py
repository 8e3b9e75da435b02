"""The axes, and the command, that grow a grid past its edges."""

from collections.abc import Sequence
from typing import Any

from gridtrain.analysis.axes import combined, config_axes, distinct, is_number, levels
from gridtrain.analysis.commands import continuing_command, typed_key
from gridtrain.analysis.verdict.edges import Edge
from gridtrain.grid.axes import Interval
from gridtrain.grid.table import ABSENT
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.info import RunInfo
from gridtrain.store.view import RunView
from gridtrain.text import override_value

Extension = dict[str, list[Any] | Interval]
"""Each axis to replace, with its old values and its new ones."""


def extend_axes(view: RunView, configs: RankedConfigs, edges: Sequence[Edge]) -> Extension:
    """The axes with the edges' proposals added, but for any that cannot be replaced on its own."""
    extension: Extension = {}
    for axis in dict.fromkeys(edge.axis for edge in edges):
        proposals = [edge.proposal for edge in edges if edge.axis == axis and edge.proposal]
        if not proposals or not _is_free(view, configs, axis):
            continue
        spans = [each for each in proposals if isinstance(each, Interval)]
        if spans:
            low, high = min(span.low for span in spans), max(span.high for span in spans)
            extension[axis] = Interval(low, high, spans[0].log, spans[0].integer)
            continue
        old = distinct(configs.column(axis))
        new = [value for values in proposals if isinstance(values, tuple) for value in values]
        numbers = sorted({value for value in (*old, *new) if is_number(value)})
        extension[axis] = [*numbers, *(value for value in old if not is_number(value))]
    return extension


def _is_free(view: RunView, configs: RankedConfigs, axis: str) -> bool:
    """Whether an axis is neither zipped with another nor confined to part of a joined grid."""
    if (configs.column(axis).codes == ABSENT).any():
        return False
    if view.info["options"]["samples"]:
        return True
    others = [levels(configs.column(other)) for other in config_axes(view) if other != axis]
    return combined(others, len(configs)).max() + 1 < len(configs)


def extending_command(info: RunInfo, extension: Extension) -> str | None:
    """The run's own command with these axes, into the same folder. None for a Python run."""
    changes = {typed_key(info, k): override_value(v) for k, v in info.get("overrides", {}).items()}
    for axis, values in extension.items():
        changes[typed_key(info, axis, is_setting=True)] = _override(values)
    return continuing_command(info, changes) if extension else None


def _override(values: list[Any] | Interval) -> str:
    if not isinstance(values, Interval):
        return ",".join(map(override_value, values))
    text = f"interval({values.low!r},{values.high!r})"
    text = f"int({text})" if values.integer else text
    return f"tag(log,{text})" if values.log else text
