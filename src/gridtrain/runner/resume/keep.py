"""`keep`: whose states are deleted, and what the user is told of it beforehand."""

import contextlib
from collections.abc import Callable, Collection

import numpy as np

from gridtrain.errors import InputError
from gridtrain.runner.jobs import RunSpec
from gridtrain.runner.resume.course import decides_alike
from gridtrain.search.ranked_configs import RankedConfigs, rank_configs
from gridtrain.search.winners import beaten
from gridtrain.store.info import RunInfo
from gridtrain.store.reader import read_run
from gridtrain.store.saves import Saves
from gridtrain.store.view import RunView
from gridtrain.text import count


def spared(run_spec: RunSpec, saves: Saves, previous: RunInfo | None) -> list[str]:
    """The members that were the best when "best" meant something else. Nothing beat them."""
    run, options = run_spec.run, run_spec.options
    if options.keep == "none" or previous is None:
        return []
    ids = set(previous["spared"])
    if not decides_alike(previous, options) and not run_spec.outlook.copies:
        with contextlib.suppress(InputError):  # no command has listed members yet
            configs = rank_configs(read_run(run))
            best = configs.progress.table.id[_is_best(configs)]
            ids.update(best[saves.has_state(best)])
    return sorted(ids)


class KeepNotes:
    """Tells once what will become of the weights that earlier commands stored."""

    def __init__(self, keep: str, saves: Saves, say: Callable[[str], None]) -> None:
        self._keep, self._say = keep, say
        stored = [] if keep == "all" else [r.progress.table.id for r in saves.current()]
        self._untold = {id_ for ids in stored for id_ in ids[saves.has_state(ids)]}

    def tell(self, view: RunView) -> None:
        """Call it before training, and whenever a search has added members."""
        if not self._untold:
            return
        keep, grid = self._keep, view.grid
        warning = f"note: keep={keep} will delete the stored weights of"
        is_untold = _among(grid.table.id, self._untold)
        is_spared = is_untold & _among(grid.table.id, view.info["spared"])
        is_at_risk = is_untold & ~is_spared
        if is_at_risk.any() and (keep == "none" or _may_lose(view, is_at_risk)):
            best = "each compared value's" if view.info["options"]["compare"] else "the"
            unless = f", except those of {best} best config" if keep == "best" else ""
            self._say(f"{warning} {self._told(grid.table.id[is_at_risk])}{unless}.")
        confirming = self._untold.intersection(view.confirming.table.id)
        if confirming:
            self._say(f"{warning} {self._told(confirming)} that confirmed the leaders.")
        if is_spared.any():
            self._say(
                f"note: the weights of {self._told(grid.table.id[is_spared])} that an earlier "
                "ranking or search put first are kept too."
            )

    def _told(self, ids: Collection[str]) -> str:
        self._untold.difference_update(ids)
        return count(len(ids), "member")


def _may_lose(view: RunView, members: np.ndarray) -> bool:
    """Whether any that this mask picks is behind its arm's best, or may yet fall behind."""
    return bool(view.grid.marked("").any() or not _is_best(rank_configs(view))[members].all())


def _is_best(configs: RankedConfigs) -> np.ndarray:
    """[members]: which belong to the best config, or under `compare` to the best of an arm."""
    return np.isin(configs.rank_of_member, configs.arm_bests)


def losers(view: RunView, saves: Saves, *, final: bool) -> set[str]:
    """The members whose states go. Those that may still train, or be the best, keep theirs."""
    over = ("done", "diverged", "stopped") if final else ("done", "diverged")
    configs, grid, confirming = rank_configs(view), view.grid, view.confirming
    loses = np.isin(configs.status, over)
    is_best_kept = view.info["options"]["keep"] == "best"
    if is_best_kept:
        # Until an arm's best has weights, the best there that does keeps them.
        lacking = configs.tally(~saves.has_state(grid.table.id) & ~grid.diverged) > 0
        for ranks in (np.flatnonzero(loses), np.flatnonzero(loses & ~lacking)):
            loses[ranks[np.unique(configs.arm[ranks], return_index=True)[1]]] = False
    ids = {*grid.table.id[loses[configs.rank_of_member]]}
    if view.lineage:  # any member may be a parent, until its population ends
        ids = {*grid.table.id[beaten(view, but_winners=is_best_kept) & final]}
    ids |= {*confirming.table.id[np.isin(confirming.status, over)]}
    return ids - {*view.info["spared"]}


def _among(ids: np.ndarray, wanted: Collection[str]) -> np.ndarray:
    return np.fromiter(map(set(wanted).__contains__, ids), bool, len(ids))
