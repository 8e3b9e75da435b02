"""A Hydra app's command line as a grid and its options. Nothing here trains or writes."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Glob
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.app.tree import SECTION, Tree, TreeConfig, as_text, check_same_run
from gridtrain.cli.command import Command
from gridtrain.cli.config import sweeper
from gridtrain.cli.config.branches import is_hydra
from gridtrain.cli.config.composer import hydra_errors
from gridtrain.cli.config.values import WrittenAxis, parse_value
from gridtrain.cli.hydra_internals import AppLoader
from gridtrain.errors import InputError
from gridtrain.grid.axes import to_python
from gridtrain.grid.blocks import Block
from gridtrain.grid.config_keys import OURS, PREFIX
from gridtrain.grid.grid import Grid, assemble
from gridtrain.grid.keys import AXIS_LISTS, RUN_KEYS, check_known, flatten
from gridtrain.runner.own_config import first_point, over_config
from gridtrain.task.config.containers import set_in_omegaconf
from gridtrain.text import uninterpolated


@dataclass(frozen=True)
class Asked:
    """What a command line and its configs ask for, before any member is composed."""

    tree: Tree
    master: DictConfig
    """The config under the choices that are not swept."""
    values: dict[str, Any]
    """The user's keys, each with a value or a `WrittenAxis`."""
    keys: dict[str, Any]
    """The same for gridtrain's, without their prefix."""
    is_multirun: bool

    def grid(self) -> Grid:
        """The user's keys, and those of gridtrain's that are axes."""
        ours = {OURS + k: v for k, v in self.keys.items() if isinstance(v, WrittenAxis)}
        block = Block({})
        for key, value in (self.values | ours).items():
            is_axis = isinstance(value, WrittenAxis)
            block *= Block.of({key: value.values}) if is_axis else Block({key: to_python(value)})
        return assemble([block])

    def config(self, seed_key: str | None, stored: Mapping[str, Any] | None = None) -> TreeConfig:
        """The config that the members' own come from."""
        values = first_point(self.grid())
        return TreeConfig(
            self.tree, {PREFIX + k: values[k] for k in self.tree.signs}, seed_key, stored
        )


def read(loader: AppLoader, name: str | None, flags: argparse.Namespace, whitelist: Any) -> Asked:
    """Sorts the words, and adds what `hydra.sweeper` and the config's `gridtrain` section say."""
    own = [word for word in flags.overrides if not word.lstrip("+~").startswith(OURS)]
    fixed = [word for word in own if is_hydra(word) or word.startswith("~")]
    with hydra_errors():
        repository = loader.open_repository(name, [*filter(is_hydra, fixed)])

    def tree(values: Mapping[str, Any], signs: Mapping[str, str]) -> Tree:
        groups = [
            key
            for key, value in values.items()
            if _has_dicts(value)
            or (repository.group_exists(key.partition("@")[0]) and not isinstance(value, dict))
        ]
        literal = {
            leaf: f"{word}={as_text(value)}"
            for word, value in written.items()
            if isinstance(value, dict | list)
            for leaf in flatten({word.lstrip("+"): value})
        }
        typed = [word for word in own if not is_hydra(word)]
        return Tree(loader, name, fixed, signs, groups, literal, typed, whitelist)

    written = _parsed([word for word in flags.overrides if word not in fixed])
    values, signs = _users(written)
    groups = tree(values, signs).groups
    chosen = {key: values[key] for key in groups if not isinstance(values[key], WrittenAxis)}
    master = tree(chosen, {key: signs[key] for key in chosen}).compose(chosen, RunMode.MULTIRUN)

    is_multirun = flags.multirun or master.hydra.mode == RunMode.MULTIRUN
    HydraConfig.instance().cfg = master  # type: ignore[assignment]
    with hydra_errors("hydra.sweeper: "):
        section = sweeper.sweeper_section(master)
    keys = flatten(OmegaConf.to_container(master[SECTION])) if master.get(SECTION) else {}  # type: ignore[arg-type]
    if is_multirun:
        typed = {key.lstrip("+") for key in written}
        params = sweeper.axes_of(section)
        written = {k: v for k, v in params.items() if k.lstrip("+") not in typed} | written
        keys = sweeper.keys_of(section) | keys
    elif section.get("params") or sweeper.is_optuna(section):
        print("note: hydra.sweeper applies only with -m, so this is one run.", file=sys.stderr)
    keys |= _gridtrains(written)
    values, signs = _users(written)
    if not is_multirun:
        _refuse_axes(values | {OURS + key: value for key, value in keys.items()})
    if signs.get("seed") == "" and "seed" not in master:
        del signs["seed"]  # it is only the member's seed then
    for key, value in values.items():
        if isinstance(value, WrittenAxis) and isinstance(value.values, Glob):
            values[key] = WrittenAxis(value.values.filter(repository.get_group_options(key)))
    return Asked(tree(values, signs), master, values, keys, is_multirun)


def _has_dicts(value: Any) -> bool:
    axis = value.values if isinstance(value, WrittenAxis) else ()
    return isinstance(axis, list | tuple) and bool(axis) and all(isinstance(x, dict) for x in axis)


def _parsed(words: Sequence[str]) -> dict[str, Any]:
    found = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"{word!r} is not of the form key=value.")
        name = key.lstrip("+")
        # With the prefix, no rule of gridtrain's for a name applies to the user's.
        name = name.removeprefix(OURS) if name.startswith(OURS) else PREFIX + name
        found[key] = parse_value(name, text)
    return found


def _users(written: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The value of each of the user's keys, and the plus signs before it."""
    values: dict[str, Any] = {}
    signs: dict[str, str] = {}
    for word, value in written.items():
        name = word.lstrip("+")
        if not name.startswith(OURS):
            leaves = flatten({name: value})
            values |= leaves
            # Hydra lets a + merge a dict into a section that is there.
            added = word.removesuffix(name)
            signs |= dict.fromkeys(leaves, "++" if added and name not in leaves else added)
    return values, signs


def _gridtrains(written: Mapping[str, Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for word, value in written.items():
        if word.lstrip("+").startswith(OURS):
            keys |= flatten({word.lstrip("+").removeprefix(OURS): value})
    for key, value in keys.items():
        if key in AXIS_LISTS and isinstance(value, WrittenAxis):
            keys[key] = value.values
        elif key not in RUN_KEYS and isinstance(value, list) and key != "freeze":
            keys[key] = [value]  # one value, as `gt.run` takes it
    return keys


def _refuse_axes(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, WrittenAxis):
            raise InputError(f"{key} has several values. To sweep over them, add -m.")


def first_config(asked: Asked) -> tuple[DictConfig, list[str]]:
    """The first member's config with its `hydra` node, and the words that compose it.

    Where a choice that must be made has not been, the config is without it.
    """
    values = first_point(asked.grid())
    config = asked.tree.compose(values, RunMode.MULTIRUN)
    with hydra_errors():
        for key in sorted(asked.tree.signs.keys() - asked.tree.groups):
            set_in_omegaconf(config, tuple(key.split(".")), values[key])
    return config, asked.tree.overrides(values)


def to_command(
    asked: Asked, task: Any, seed_key: str | None, defaults: Mapping[str, Any]
) -> Command:
    """The sweep to run. `defaults` are the keys that `gt.main` was given."""
    config = asked.config(seed_key)
    whole = config.first.whole
    check_same_run(asked.master, whole)
    keys = {**defaults, **asked.keys}
    for key in keys:
        check_known(key)
    keys = {key: value for key, value in keys.items() if not isinstance(value, WrittenAxis)}
    HydraConfig.instance().cfg = whole  # type: ignore[assignment]
    with hydra_errors():
        folder = keys.get("out")
        if folder is None or "${" in str(folder):
            hydras = "${hydra.sweep.dir}" if asked.is_multirun else "${hydra.run.dir}"
            folder = OmegaConf.create({"out": folder or hydras}, parent=whole).out
    if keys.get("out") is None:
        keys["out"] = uninterpolated(str(folder))
    config.set_output_dir(uninterpolated(os.path.abspath(os.path.expanduser(str(folder or ".")))))
    grid, options = over_config(config, asked.grid(), keys)
    shown = config.as_json(config.first.settings)
    return Command(grid, options, shown, whole.hydra, asked.is_multirun, task, asked.tree.whitelist)
