"""`gridtrain --config-dir theirs task=...`, for a task that takes the whole config."""

import argparse
import os

from hydra.types import RunMode
from omegaconf import OmegaConf

from gridtrain.cli.command import Command
from gridtrain.cli.config.composer import Composer
from gridtrain.cli.config.known_keys import is_import_path
from gridtrain.cli.hydra_internals import AppLoader, app_search_path
from gridtrain.grid.config_keys import ARGUMENTS, OURS
from gridtrain.grid.keys import KEYS
from gridtrain.task.signatures import parameters


def command_for_config(flags: argparse.Namespace) -> Command | None:
    """The sweep as under `gt.main`, or None if the task takes its settings one by one.

    gridtrain's keys need their prefix only where the config has a key of the same name.
    """
    paths = [word.partition("=")[2] for word in flags.overrides if _key(word) == "task"]
    if not paths or not is_import_path(paths[-1]):
        return None
    composer = Composer(flags)
    primary = composer.find(".", composer.name)
    if composer.is_built_in or primary is None:
        return None

    # These import JAX, as the task does.
    from gridtrain.cli.app.command import read, to_command
    from gridtrain.cli.app.tree import Tree
    from gridtrain.task.binding.named_tasks import functions_of, load_task

    names = {each.name for f in functions_of(paths[-1]).values() for each in parameters(f)}
    taken = names & {*ARGUMENTS}
    keys = {key.partition(".")[0] for key in map(_key, flags.overrides)}
    if not taken or taken & {*keys, *OmegaConf.load(primary)} or any(map(composer.is_group, taken)):
        return None
    folder = os.path.abspath(os.path.expanduser(flags.config_path or flags.config_dir))
    loader = AppLoader(app_search_path(folder, folder, flags.config_path and flags.config_dir))
    words = [word for word in flags.overrides if _key(word) != "task"]
    doubtful = [word for word in words if _key(word) in KEYS.keys() - {"seed"}]
    master = Tree(loader, composer.name, (), {}, (), {}, (), None).compose({}, RunMode.MULTIRUN)
    ours = [w for w in doubtful if OmegaConf.select(master, _key(w), default=OURS) is OURS]
    words = [OURS + word.lstrip("+") if word in ours else word for word in words]
    # An axis needs no -m on gridtrain's own command line.
    asked = read(loader, composer.name, argparse.Namespace(overrides=words, multirun=True), "any")
    return to_command(asked, load_task(paths[-1]), None, {})


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")
