"""A stored run under other ranking keys than it was trained with."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import RUN_KEYS, flatten
from gridtrain.grid.options import Options
from gridtrain.grid.table import MemberTable
from gridtrain.search import roles
from gridtrain.search.ranking import Ranking
from gridtrain.store.view import Progress, RunView

KEYS = tuple(name for name, key in RUN_KEYS.items() if key.decides == "ranking")


def reranked(view: RunView, changes: Mapping[str, Any], caller: str) -> RunView:
    """The run as it is judged with other ranking keys.

    Args:
        view: The stored run.
        changes: New values for some of `KEYS`. None resets a key to its default.
        caller: The function or command to name in an error.
    """
    changes = flatten(changes)
    if not changes:
        return view
    for key in changes:
        if key not in KEYS:
            raise InputError(f"{caller} takes no key {key!r}. {suggest(key, KEYS)}")
    stored = view.info["options"]
    keys = {key: stored.get(key) for key in KEYS}
    before = Options.from_keys(keys, view.axes).to_keys()
    if changes.get("rank_by", keys["rank_by"]) != keys["rank_by"]:
        keys["rank_direction"] = None  # it was set for the other column
    after = Options.from_keys(keys | changes, view.axes).to_keys()
    for key in ("compare", "replicates"):
        if view.lineage and after[key]:
            raise InputError(
                f"{key} does not combine with search=pbt, whose members leave the values that "
                f"they started from. Drop {key}."
            )
    overrides = {key: after[key] for key in KEYS if after[key] != before[key]}
    info = view.info | {"options": stored | overrides, "overrides": overrides}  # for commands
    view = dataclasses.replace(view, info=info)
    ranking = Ranking.of_view(view)  # refuses now what the run cannot answer
    ranking.check_is_curve(Options.from_keys(after, view.axes), view.info["unproved_curves"])
    if view.lineage and ranking.at_best:
        raise InputError(
            "rank_at=best does not combine with search=pbt, whose members replace each other's "
            "weights and keep only their last. Rank at the last step, or with rank_at=mean."
        )
    if "replicates" in overrides and len(view.confirming):
        view = dataclasses.replace(view, confirming=_confirmed_in_full(view, ranking))
    return view


def _confirmed_in_full(view: RunView, ranking: Ranking) -> Progress:
    """`confirm`'s members, but for configs that it trained on only some of their replicates."""

    def replicates_of(table: MemberTable) -> dict[str, set[str]]:
        found = defaultdict(set)
        for config, values in zip(
            ranking.configs(table), roles.ids(table, ranking.replicates), strict=True
        ):
            found[config].add(values)
        return found

    tuned, table = replicates_of(view.grid.table), view.confirming.table
    whole = [config for config, values in replicates_of(table).items() if values == tuned[config]]
    return view.confirming.take(np.flatnonzero(np.isin(ranking.configs(table), whole)))
