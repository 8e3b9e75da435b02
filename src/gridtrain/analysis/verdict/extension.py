"""The axes, and the command, that grow a grid past its edges."""

import os
import re
from collections.abc import Sequence
from typing import Any

from gridtrain.analysis.axes import combined, config_axes, distinct, is_number, levels
from gridtrain.analysis.shell import shell_command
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
    if info["command"] is None or not extension:
        return None
    changes = {key: override_value(value) for key, value in info.get("overrides", {}).items()}
    changes |= {axis: _override(values) for axis, values in extension.items()}
    # The command may name files and modules that are found only from where it was first run.
    folder = info["cwd"]
    if not (folder and os.path.isdir(folder)) or os.path.samefile(folder, "."):
        folder = None
    out = info["out"]
    if out is not None:
        changes["out"] = override_value(os.path.abspath(os.path.expanduser(out)) if folder else out)

    words, given = [], set()
    for word in info["command"]:
        match = re.match(r"\+{0,2}(\w[\w.]*)=", word)
        key = match[1] if match else ""
        given.add(key)
        if key != "overwrite":  # it would delete what is to be extended
            words.append(match[0] + changes[key] if match and key in changes else word)
    if info["options"]["overwrite"]:
        changes["overwrite"] = "false"  # where it was set in a sweep file
    words += [f"{key}={value}" for key, value in changes.items() if key not in given]
    return shell_command(words, folder)


def _override(values: list[Any] | Interval) -> str:
    if not isinstance(values, Interval):
        return ",".join(map(override_value, values))
    text = f"interval({values.low!r},{values.high!r})"
    text = f"int({text})" if values.integer else text
    return f"tag(log,{text})" if values.log else text
