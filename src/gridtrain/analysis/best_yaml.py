"""The best config as a sweep file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridtrain.analysis.axes import config_axes, distinct
from gridtrain.analysis.commands import changed_command, typed_key
from gridtrain.grid.config_keys import CONFIG
from gridtrain.grid.expansion import varies
from gridtrain.grid.keys import AXIS_LISTS, MEMBER_KEYS, PARTS, REPLICATES, RUN_KEYS
from gridtrain.grid.table import MemberTable
from gridtrain.search.ranked_configs import RankedConfig, RankedConfigs
from gridtrain.search.roles import numbered
from gridtrain.store.files import replace_file
from gridtrain.store.view import RunView
from gridtrain.text import override_value, printable, uninterpolated

_FAMILIES = (*PARTS, "metrics", "freeze")  # any other key is the user's own, and needs a plus
_DECIDING = tuple(name for name, key in RUN_KEYS.items() if key.decides and name not in AXIS_LISTS)
"""The run's keys that say where a member stops, which weights it keeps, and how it is scored."""
_WITHOUT_A_SEARCH = {
    "search": "grid",
    "samples": "null",
    "sampler": "null",
    "round": "null",
    "compare": "null",
    "confirm": "0",
}
"""The overrides that turn a sweep's command into that of one config."""


def write_best_yaml(view: RunView, configs: RankedConfigs, path: Path) -> None:
    """Writes the first of `configs`. If none has a result, removes what an earlier run left."""
    # A population's best is a schedule, which no sweep file can hold.
    if not configs or not configs[0].has_result or view.lineage:
        path.unlink(missing_ok=True)
        return
    best = configs[0]
    if CONFIG in view.info.get("stored_names", {}):
        with replace_file(path) as file:
            file.write("\n".join(_of_own_config(view, best)) + "\n")
        return
    from_shell = view.info["command"] is not None
    how = (
        "Run it with: gridtrain sweep=<this folder>/best.yaml"
        if from_shell
        else "It was trained from Python: give these settings to gt.Grid, with the same task."
    )
    lines = [f"# The best config of this run. {how}"]
    if view.info["left_out"]:
        lines.append(f"# The folder also has {printable(view.info['left_out'])}, which is better.")
    task = view.info["config"].get("task") if from_shell else None
    if isinstance(task, str) and "task" not in best.settings:
        lines.append(f"task: {_yaml(task)}")
    table = best.progress.table
    differing = []
    if configs.ranking.replicates:
        differing = [k for k in table.settings if k not in REPLICATES and varies(table, k)]
    for key, value in best.settings.items():
        if key in REPLICATES:
            values = distinct(table.column(key))
            if key == "seed" or len(values) < best.settings.get("data.folds", 0):
                lines.append(f"{key}: {_yaml(values)}")
        elif key not in differing:
            lines.append(_entry(key, value, from_shell=from_shell))
    if differing:
        lines += _replicates(view, table, differing, from_shell=from_shell)
    options = view.info["options"]
    if configs.ranking.at_best or options["patience"]:  # which must not fall back on train_loss
        options = options | {"rank_by": options["rank_by"] or configs.ranking.metric}
    keys = [key for key in (*_DECIDING, "refit") if options[key] != RUN_KEYS[key].default]
    if keys and not from_shell:
        lines.append("# Give these to gt.run.")
    lines += [f"{key}: {_yaml(options[key])}" for key in keys]
    with replace_file(path) as file:
        file.write("\n".join(lines) + "\n")


def _of_own_config(view: RunView, best: RankedConfig) -> Iterator[str]:
    """The best value of each axis, by its path in the user's config."""
    info = view.info
    values = {axis: best.settings[axis] for axis in config_axes(view) if axis in best.settings}
    if info["script"]:
        changes = {
            typed_key(info, k, is_setting=True): override_value(v) for k, v in values.items()
        }
        changes |= {
            typed_key(info, key): value
            for key, value in _WITHOUT_A_SEARCH.items()
            if info["options"][key] != RUN_KEYS[key].default
        }
        dropped = [typed_key(info, key) for key in ("out", "overwrite")]
        how = f"Run it with: {printable(changed_command(info, changes, dropped))}"
    else:
        how = "Give these settings to gt.Grid, with the same task, config and keywords."
    yield f"# The best config of this run. {how}"
    yield from (f"{key}: {_yaml(value)}" for key, value in values.items())


def _replicates(
    view: RunView, table: MemberTable, keys: list[str], *, from_shell: bool
) -> Iterator[str]:
    """A joined grid for each value of the axes that are averaged over, and what follows them."""
    yield f"replicates: {_yaml(keys)}"
    references = ["${" + key + "}" for key in keys]
    read = [each for each in references if each in str(view.info["config"])]
    if read:
        yield f'+averaged_over: "{" ".join(read)}"  # as an axis that nothing reads is refused'
    yield "grids:"
    for row in np.unique(numbered(table, keys), return_index=True)[1].tolist():
        own = table.settings_of(row)
        entries = (_entry(key, own[key], from_shell=from_shell) for key in keys if key in own)
        yield f"  - {{{', '.join(entries)}}}"


def _entry(key: str, value: Any, *, from_shell: bool) -> str:
    """One setting as `key: value`."""
    if _looks_like_an_axis(value):
        value = [value]  # an axis of one value, which is taken as it stands
    added = from_shell and key not in MEMBER_KEYS and key.split(".")[0] not in _FAMILIES
    return f"{'+' if added else ''}{key}: {_yaml(value)}"


def _looks_like_an_axis(value: Any) -> bool:
    """Whether a sweep file would read it as several values, like a list, `a,b` or `range(3)`."""
    if isinstance(value, str):
        return "," in value or "(" in value
    return isinstance(value, list | tuple)


def _yaml(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_yaml(key)}: {_yaml(item)}' for key, item in value.items())}}}"
    if isinstance(value, str):
        return printable(json.dumps(uninterpolated(value), ensure_ascii=False))
    if isinstance(value, float):  # YAML 1.1 reads 1e-05 as text, and 1.0e-05 as a number
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)).replace("inf", ".inf")
    return json.dumps(value)
