"""The folder that a run writes to: chosen, made, and held against other writers."""

import contextlib
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridtrain.engine.cost import cost
from gridtrain.engine.placement import memory
from gridtrain.errors import InputError, RunError
from gridtrain.grid.options import Options
from gridtrain.plan.plan import Plan
from gridtrain.runner.output import preview
from gridtrain.search.base import Outlook
from gridtrain.store import directory
from gridtrain.store.buffered import BufferedSaves
from gridtrain.store.overwrite import Overwritten, recover
from gridtrain.store.saves import Saves

STATES_IN_MEMORY = 8
"""Where states are copied, each takes this many times its size: five to train it, and the last
round's, a copy and a checkpoint."""


class TemporaryFolder:
    """The folder of a run with `out=False`. It lasts as long as the results do."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="gridtrain-"))
        self.delete = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class Folder:
    """A run directory that this process holds."""

    path: Path
    options: Options
    """The run's options, with the `out` that names the folder."""
    temporary: TemporaryFolder | None
    overwritten: Overwritten | None


def claim(stack: contextlib.ExitStack, plan: Plan, options: Options, outlook: Outlook) -> Folder:
    """Holds the folder until the stack closes."""
    temporary = overwritten = None
    is_temporary = options.out is False
    place = Path(options.out or (tempfile.gettempdir() if is_temporary else "outputs"))
    if not (options.out and directory.is_run(place)):  # before anything is made
        needed = preview.disk_needed(plan, options, outlook, np.zeros(len(plan.members), bool))
        preview.check_disk(needed, place, options)
    try:
        if is_temporary:
            temporary = TemporaryFolder()
            path, options = temporary.path, options.replace(report=False)
        else:
            path = place if options.out else directory.new_default_folder()
            options = options.replace(out=options.out or str(path))
        path = path.absolute()
        stack.enter_context(directory.claimed(path))
        recover(path)
        directory.delete_leftovers(path)
        if options.overwrite:
            overwritten = Overwritten(path)
            stack.callback(overwritten.restore)
            overwritten.set_aside()
    except OSError as error:
        raise InputError(
            f"out={place}: this cannot be written to: {error.strerror}. Choose another out=."
        ) from error
    return Folder(path, options, temporary, overwritten)


def open_saves(stack: contextlib.ExitStack, folder: Folder, plan: Plan, outlook: Outlook) -> Saves:
    """The folder's saves. Those of a search that copies stay in memory, if they fit."""
    size = sum(cost(g.learner).state_bytes * (g.spec.size + outlook.unranked) for g in plan.groups)
    may_buffer = outlook.copies and plan.local  # workers in other processes read the disk
    saves: Saves
    if may_buffer and STATES_IN_MEMORY * size <= memory.budget(folder.options.max_memory).host:
        saves = BufferedSaves(folder.path, folder.options.checkpoint_every, size)
    else:
        saves = Saves(folder.path)
    stack.callback(_wait_for, saves)
    return saves


def _wait_for(saves: Saves) -> None:
    """Whatever ends a run, a checkpoint on its way gets to disk before the folder is let go."""
    with contextlib.suppress(RunError):
        saves.flush()
