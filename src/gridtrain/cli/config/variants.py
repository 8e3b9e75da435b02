"""Branches to variants: each has one composed config, with the user's settings laid over it."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from hydra.core.override_parser.types import Glob
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.branches import (
    DELETED,
    NAMED,
    Branch,
    Setting,
    displaces,
    from_overrides,
    is_hydra,
    overlay,
    settings_of,
    without_name,
)
from gridtrain.cli.config.composer import Composer
from gridtrain.cli.config.known_keys import (
    check_clashes,
    is_import_path,
    is_known,
    is_own_code,
    named_task,
    unknown_key,
)
from gridtrain.cli.config.sources import BLANK, BUILT_IN, GROUPS
from gridtrain.cli.config.sweep_file import SECTIONS, branches_of, read_sweeps
from gridtrain.cli.config.sweeper import sweeper_section
from gridtrain.cli.config.values import WrittenAxis, parse_yaml_value
from gridtrain.errors import InputError, suggest
from gridtrain.grid.blocks import Block, rows
from gridtrain.grid.keys import KEYS, PARTS, RUN_KEYS, flatten

MAX_VARIANTS = 10_000


@dataclass(frozen=True)
class Variant:
    """A product of plain axes, with one factory for each part."""

    values: dict[str, Any]
    """Every key of the config, flat, with interpolations unresolved."""
    branch: Branch
    """The keys that the user gave."""
    choices: dict[str, Setting]
    composed: DictConfig
    defaults: dict[str, Any]
    """The values before the branch was laid over them."""
    task: str | None = None
    """The import path of what to train, in place of the task that the parts make up."""
    sections: Collection[str] = ()
    """The sections of the user's own files. For their own training code, `model` can be one."""

    def is_known(self, key: str) -> bool:
        """Whether it is gridtrain's key, or an argument of one of the parts."""
        return is_known(key) and key.partition(".")[0] not in self.sections


def expand(composer: Composer) -> list[Variant]:
    """The variants of a command line, in order."""
    typed = from_overrides(composer.words)
    sweep = typed.settings.pop("sweep", None)
    named = sweep is not None and sweep.value not in (None, DELETED)
    from_files = read_sweeps(composer, sweep.value) if sweep and named else [Branch()]

    variants: list[Variant] = []
    for branch in _split(composer, overlay(from_files, [typed])):
        _, composed = _compose(composer, branch)
        beneath = _sweeps_in(composer, composed, with_file=sweep is None)
        variants += (_variant(composer, b) for b in _split(composer, overlay(beneath, [branch])))
    return variants


def _sweeps_in(composer: Composer, composed: DictConfig, *, with_file: bool) -> list[Branch]:
    """What a config asks for by itself, such as `hydra.sweeper.params`."""
    sections = _to_dict(OmegaConf.masked_copy(composed, list(SECTIONS)))
    branches = branches_of(sections | {"hydra.sweeper": sweeper_section(composed)}, "the config")
    name = composed.hydra.runtime.choices.get("sweep") or _to_dict(composed.get("sweep"))
    if with_file and name:
        return overlay(branches, read_sweeps(composer, name))
    return branches


def _split(composer: Composer, branches: Sequence[Branch]) -> Iterator[Branch]:
    """A branch for each value of the axes that change which other keys there are."""
    for branch in branches:
        found = {key: _axis(composer, key, one.value) for key, one in branch.settings.items()}
        axes = {key: axis for key, axis in found.items() if axis is not None}
        factors = [
            factor
            for factor in branch.factors(axes)
            if any(_is_structural(composer, key, axis) for key, axis in factor.items())
        ]
        if not factors:
            yield branch
            continue
        blocks = [Block.of(factor, zipped=True) for factor in factors]
        if math.prod(block.size for block in blocks) * len(branches) > MAX_VARIANTS:
            keys = ", ".join(key for factor in factors for key in factor)
            raise InputError(f"{keys}: the limit for these axes is {MAX_VARIANTS:,} combinations.")
        for combination in itertools.product(*(rows(factor) for factor in factors)):
            picked = {key: value for row in combination for key, value in row.items()}
            yield from _split(composer, [_pick(branch, picked)])


def _pick(branch: Branch, picked: dict[str, Any]) -> Branch:
    settings: dict[str, Setting] = {}
    for key, setting in branch.settings.items():
        if key in picked:
            one = dataclasses.replace(setting, value=picked[key], zipped=None, swept=True)
            settings |= settings_of(key, one)
        else:
            settings[key] = setting
    return Branch(settings, branch.exclusions)


def _is_name(composer: Composer, key: str) -> bool:
    return key in PARTS or key.endswith("._target_") or composer.is_group(key)


def _axis(composer: Composer, key: str, value: Any) -> Any:
    """The values of a written axis, a glob or a list of names. None for anything else."""
    if isinstance(value, list) and _is_name(composer, key):
        value = WrittenAxis(value)
    if not isinstance(value, WrittenAxis):
        return None
    if is_hydra(key):
        raise InputError(f"{key} configures Hydra for the whole run, so it cannot be an axis.")
    if not isinstance(value.values, Glob):
        return value.values
    names = value.values.filter(composer.options(key))
    if not names:
        raise InputError(f"{key}={value.call}: this matches no option of a config group.")
    return names


def _is_structural(composer: Composer, key: str, axis: Any) -> bool:
    if _is_name(composer, key):
        if not isinstance(axis, Sequence):
            raise InputError(f"{key}={axis}: this key takes names, and an interval gives numbers.")
        return True
    return isinstance(axis, list) and ("${" in repr(axis) or any(type(x) is dict for x in axis))


def _compose(composer: Composer, branch: Branch) -> tuple[dict[str, Setting], DictConfig]:
    choices, hydra_keys = {}, {}
    for key, setting in branch.settings.items():
        if composer.is_choice(key, setting.value) and not _is_tasks_own(composer, branch, key):
            choices[key] = setting
        elif is_hydra(key):
            hydra_keys[key] = setting.value
    given = {key for key, one in branch.settings.items() if one.value not in (None, DELETED)}
    targeted = [part for part in GROUPS if f"{part}._target_" in given]
    if composer.is_built_in and choices.keys() <= GROUPS.keys():  # spares composing again below
        choices = {part: Setting(BLANK) for part in targeted} | choices
    composed = composer.compose(choices, hydra_keys)

    # A config that names another factory was merged into the built-in option, whose keys must go.
    for part in GROUPS:
        option, node = composed.hydra.runtime.choices.get(part), _to_dict(composed.get(part))
        if isinstance(node, dict) and _is_built_in(composer, part, option):
            if part in targeted or node.get("_target_"):
                choices[part] = Setting(BLANK)
            elif node.get("name", option) != option and part not in choices:
                choices[part] = Setting(node["name"])
    return choices, composer.compose(choices, hydra_keys)


def _is_tasks_own(composer: Composer, branch: Branch, key: str) -> bool:
    """Whether it is such as `model=gru`, for a function that has an argument named `model`."""
    task = branch.settings.get("task")
    has_task = task is not None and is_import_path(task.value)
    return has_task and key in GROUPS and not composer.find(key, str(branch.settings[key].value))


def _is_built_in(composer: Composer, part: str, option: str | None) -> bool:
    path = composer.find(part, option) if option else None
    return path is not None and path.is_relative_to(BUILT_IN)


def _variant(composer: Composer, branch: Branch) -> Variant:
    choices, composed = _compose(composer, branch)
    job_keys = [str(key) for key in composed if key not in ("hydra", "sweep", *SECTIONS)]
    defaults = {
        without_name(key): parse_yaml_value(key, value, commas=False)
        for key, value in flatten(_to_dict(OmegaConf.masked_copy(composed, job_keys))).items()
        if not (key in ("metrics", *NAMED) and value == {})
    }
    for part, default in GROUPS.items():
        if not defaults.get(part) and not defaults.get(f"{part}._target_"):
            defaults[part] = composed.hydra.runtime.choices.get(part) or default

    given = {k: one for k, one in branch.settings.items() if k not in choices and not is_hydra(k)}
    laid = {key: setting.value for key, setting in given.items()}
    task = named_task({k: v for k, v in (defaults | laid).items() if v is not DELETED})
    sections: set[str] = set()
    if task:
        # The task has its own model, data and defaults, and says which keys it takes.
        picked = {
            part
            for part, default in GROUPS.items()
            if (part in choices or defaults.get(part) != default) and defaults.get(part) != BLANK
        }
        own = composer.keys_of_own_files(choices)
        defaults = {k: value for k, value in defaults.items() if k in {*RUN_KEYS, *picked, *own}}
        sections = {key.partition(".")[0] for key in own if "." in key and not _is_gridtrains(key)}
        if sections & {*PARTS} and not is_own_code(task):
            sections -= {*PARTS}
    values = dict(defaults)
    for key, setting in given.items():
        if key.partition(".")[0] in sections:
            _check_in_section(values, key, setting)
        _clear(values, key, dataclasses.replace(setting, added=True) if task else setting)
    for key, setting in given.items():
        if setting.value is not DELETED:
            _set(values, key, setting.value)
    check_clashes(values)
    for part in sections & {*PARTS}:
        if "name" in (composed.get(part) or ()):
            values = _with_name(values, part)
    return Variant(values, branch, choices, composed, defaults, task, sections)


def _is_gridtrains(key: str) -> bool:
    return key.startswith(("hydra.", "metrics.")) or any(
        known.startswith(key.partition(".")[0] + ".") for known in KEYS if known != "data.positive"
    )


def _check_in_section(values: dict[str, Any], key: str, setting: Setting) -> None:
    """The task gets a section whole, so only the config can tell that a key in it is mistyped."""
    is_item = isinstance(values.get(key.rpartition(".")[0]), list)
    is_there = is_item or any(f"{other}.".startswith(f"{key}.") for other in values)
    if not (is_there or setting.added or setting.file):
        hint = suggest(key, values, f"To add it, write +{key}.")
        raise InputError(f"{key}: your config has no such key. {hint}")


def _with_name(values: dict[str, Any], part: str) -> dict[str, Any]:
    """Gives a section its `name` back. The bare key stays, to label the members."""
    pairs = (([key, f"{key}.name"] if key == part else [key], each) for key, each in values.items())
    return {key: value for keys, value in pairs for key in keys}


def _clear(values: dict[str, Any], key: str, setting: Setting) -> None:
    """Removes the config's keys that the setting replaces, and refuses a key that is not there."""
    hidden = [other for other in values if displaces(key, setting.value, other)]
    if key in NAMED and values.get(f"{key}._target_"):  # these are the old factory's arguments
        hidden += [other for other in values if other.startswith(f"{key}.")]
    is_there = is_known(key) or key in values or (setting.value is DELETED and hidden)
    is_item = isinstance(values.get(key.rpartition(".")[0]), list)
    if not (is_there or is_item or setting.added or setting.file):
        raise unknown_key(key, values)
    for other in hidden:
        if other != key or setting.value is DELETED:
            values.pop(other, None)


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    parent, _, leaf = key.rpartition(".")
    items = values.get(parent)
    if leaf.isdecimal() and isinstance(items, list):
        if isinstance(value, WrittenAxis) or int(leaf) >= len(items):
            raise InputError(
                f"{key}: an item takes one value, and must be there already. "
                f"Give whole lists, as in {parent}=[32,32],[64,32]."
            )
        values[parent] = [value if at == int(leaf) else old for at, old in enumerate(items)]
        return
    if parent in values and items in (None, {}) and parent not in NAMED:
        del values[parent]
    values[key] = value


def _to_dict(node: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node) if OmegaConf.is_config(node) else node)
