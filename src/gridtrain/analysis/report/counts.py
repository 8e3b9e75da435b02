"""The size and the state of a run, in words that say whether they count members or configs."""

import numpy as np

from gridtrain.analysis.axes import replicate_noun
from gridtrain.grid.keys import SEARCHES
from gridtrain.search.ranked_configs import RankedConfigs
from gridtrain.store.view import RunView
from gridtrain.text import count

_MARKS = {
    **{name: f"stopped by {name}" for name in SEARCHES},
    "patience": "stopped by patience",
    "target": "stopped at the target",
    "failed": "failed",
    "": "pending",
}


def counts(view: RunView, configs: RankedConfigs) -> list[str]:
    """Phrases for the page's heading, such as `4 configs × 3 seeds = 12 members`.

    Under `search=pbt`, `view` is the whole run and `configs` are those of its winners.
    """
    grid, members = view.grid, count(len(view.grid), "member")
    if view.lineage:
        size = f"{members} in {count(len(configs.progress), 'population')}"
    elif len(configs) and not np.ptp(configs.seeds):
        each = count(int(configs.seeds[0]), replicate_noun(view))
        size = f"{count(len(configs), 'config')} × {each} = {members}"
    else:
        size = f"{count(len(configs), 'config')} with {members} in all"

    parts = [size]
    states = {"diverged": grid.diverged} | {text: grid.marked(m) for m, text in _MARKS.items()}
    for text, picked in states.items():
        if picked.any():
            part = f"{count(int(picked.sum()), 'member')} {text}"
            if not view.lineage and len(configs) < len(grid):
                part += f", in {count(int((configs.tally(picked) > 0).sum()), 'config')}"
            parts.append(part)
    if len(view.confirming):
        parts.append(f"{count(len(view.confirming), 'more member')} on fresh seeds")
    return parts
