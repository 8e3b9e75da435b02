"""A run under the names that its user wrote, and without the settings that are gridtrain's means.

A path of the user's config is stored as `cfg.optim.lr`, and shown as `optim.lr`. Where one of
gridtrain's own keys has the same name, that one is shown as `gridtrain.steps`.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from gridtrain.grid.config_keys import CONFIG, OURS, SEED, path_of
from gridtrain.grid.keys import AXIS_LISTS, ORDER, REFIT, REPLICATES
from gridtrain.store.view import Progress, RunView

_HIDDEN = (CONFIG, SEED, ORDER, REFIT)


def shown_names(keys: Collection[str]) -> dict[str, str]:
    """For each of these stored keys that readers see, the name that they see it under."""
    names = {key: key for key in keys if key not in _HIDDEN}
    for key in keys if CONFIG in keys else ():
        path = path_of(key)
        if path and path not in REPLICATES:  # which would be taken to be averaged over
            names[key] = path
            if path in keys:
                names[path] = OURS + path
    return names


def as_shown(view: RunView) -> RunView:
    """The view for tables, reports and `Results`. Its info gets `stored_names`."""
    keys = view.grid.table.settings
    if not any(key in keys for key in _HIDDEN):
        return view
    names = shown_names(keys)

    def listed(keys: Collection[str]) -> list[str]:
        return [names[key] for key in keys if key in names]

    def keyed(values: Mapping[str, Any]) -> dict[str, Any]:
        return {names[key]: value for key, value in values.items() if key in names}

    def members(progress: Progress) -> Progress:
        table = dataclasses.replace(progress.table, settings=keyed(progress.table.settings))
        return dataclasses.replace(progress, table=table)

    info, lineage = view.info.copy(), view.lineage
    info["options"] = info["options"] | {key: listed(info["options"][key]) for key in AXIS_LISTS}
    info["intervals"], info["static"] = keyed(info["intervals"]), keyed(info["static"])
    info["traced"] = listed(info["traced"])
    info["incomparable"] = {metric: listed(own) for metric, own in info["incomparable"].items()}
    info["stored_names"] = {names.get(key, key): key for key in keys}
    if lineage:
        rules = {**lineage.rules, "pbt.perturb": listed(lineage.rules["pbt.perturb"])}
        lineage = dataclasses.replace(lineage, rules=rules, keys=tuple(listed(lineage.keys)))
    axes = tuple(listed(view.axes))
    refit = view.refit and members(view.refit)
    return RunView(axes, info, members(view.grid), members(view.confirming), lineage, refit)
