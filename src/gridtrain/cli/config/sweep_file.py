"""Sweep files: keys and axes, with `zip`, `grids`, `exclude` and `defaults`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob

from gridtrain.cli.config import sweeper
from gridtrain.cli.config.branches import Branch, Setting, is_hydra, overlay, settings_of
from gridtrain.cli.config.composer import Composer
from gridtrain.cli.config.values import WrittenAxis, parse_yaml_value
from gridtrain.cli.config.wandb import refuse_wandb
from gridtrain.cli.config.yaml_file import read_yaml
from gridtrain.errors import InputError, suggest
from gridtrain.grid.keys import flatten

SECTIONS = ("zip", "grids", "exclude")
_SWEEPER = "hydra.sweeper."
_MAX_BRANCHES = 10_000


def read_sweeps(composer: Composer, names: Any) -> list[Branch]:
    """The branches for the value of `sweep=`. Several sweeps are joined."""
    names = names.values if isinstance(names, WrittenAxis) else names
    if isinstance(names, Glob):
        names = names.filter(composer.options("sweep"))
    if names == []:
        raise InputError("sweep= names no file. " + suggest("", composer.options("sweep")))
    paths = [_find(composer, str(name)) for name in (names if isinstance(names, list) else [names])]
    return [branch for path in paths for branch in _read(composer, path, ())]


def branches_of(document: Mapping[Any, Any], file: str) -> list[Branch]:
    """The branches of one grid in a file. A joined grid's keys win over those around it."""
    document, section = _without_sweeper(document)
    settings = sweepers_branch(section, file).settings
    for name, content in document.items():
        if name == "zip":
            found = [_zip(axes, file) for axes in _mappings(document, name)]
        elif name not in SECTIONS:
            found = [_settings(key, value, file) for key, value in flatten({name: content}).items()]
        else:
            continue
        for key, setting in (item for some in found for item in some.items()):
            if key in settings:  # YAML sees no repeat in model.hidden beside model: {hidden: ...}
                raise InputError(f"{key} is given twice. Keep one of the two.")
            settings[key] = setting
    own = Branch(settings, tuple(_exclusion(rule) for rule in _mappings(document, "exclude")))
    joined = [branch for grid in _mappings(document, "grids") for branch in branches_of(grid, file)]
    return overlay([own], joined or [Branch()])


def _find(composer: Composer, name: str, beside: Path | None = None) -> Path:
    path = Path(name).expanduser()
    sibling = beside and beside.parent / f"{name.removesuffix('.yaml')}.yaml"
    if sibling and sibling.is_file():
        return sibling
    if path.suffix and path.exists():
        return path
    found = composer.find("sweep", name)
    if found:
        return found
    for candidate in (path, Path(f"{path}.yaml"), Path(f"{path}.yml"), Path(f"sweep/{name}.yml")):
        if candidate.exists() and not candidate.is_dir():
            return candidate
    if path.suffix in (".yaml", ".yml") or len(path.parts) > 1:
        raise InputError(f"sweep={name}: there is no such file.")
    raise InputError(f"sweep={name}: unknown sweep. {suggest(name, composer.options('sweep'))}")


def _read(composer: Composer, path: Path, includers: tuple[Path, ...]) -> list[Branch]:
    if path.resolve() in includers:
        raise InputError(f"{path} includes itself through its defaults list.")
    document = read_yaml(path)
    if not isinstance(document, dict) or not document:
        raise InputError(f"{path} sets no keys. Write one on each line, as in lr: [0.1, 0.01].")
    try:
        refuse_wandb(document)
        defaults = document.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise InputError("defaults must be a list, with items such as - override /model: cnn.")
        branches = [Branch()]
        for item in defaults if "_self_" in defaults else [*defaults, "_self_"]:
            if item == "_self_":
                layer = branches_of(document, str(path))
            elif isinstance(item, dict):
                layer = [_choices(item, str(path))]
            else:
                included = _find(composer, str(item).removeprefix("/sweep/"), beside=path)
                layer = _read(composer, included, (*includers, path.resolve()))
            if len(branches) * len(layer) > _MAX_BRANCHES:
                raise InputError(f"the limit is {_MAX_BRANCHES:,} joined grids.")
            branches = overlay(branches, layer)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return branches


def _choices(item: Mapping[Any, Any], file: str) -> Branch:
    """A line of a defaults list, such as `override /model: cnn`."""
    settings: dict[str, Setting] = {}
    for written, option in item.items():
        *keywords, group = str(written).split(" ")
        setting = Setting(option, added="override" not in keywords, file=file)
        if (group.lstrip("/"), option) == ("hydra/sweeper", "optuna"):
            continue  # the section's own keys say that
        settings |= settings_of(group.lstrip("/"), setting)
    return Branch(settings)


def _mappings(document: Mapping[Any, Any], section: str) -> list[Mapping[Any, Any]]:
    content = document.get(section) or []
    items = content if isinstance(content, list) else [content]
    if not all(isinstance(item, Mapping) and item for item in items):
        raise InputError(
            f"each item under {section} must hold keys and values, as in - {{lr: [0.1, 0.01]}}."
        )
    return items


def _settings(key: str, value: Any, file: str) -> dict[str, Setting]:
    if not is_hydra(key):
        value = parse_yaml_value(key.lstrip("+"), value)
    return settings_of(key, Setting(value, file=file))


def sweepers_branch(section: Mapping[str, Any], file: str) -> Branch:
    """The axes and the keys that a `hydra.sweeper` section stands for."""
    settings: dict[str, Setting] = {}
    for key, value in (sweeper.axes_of(section) | sweeper.keys_of(section)).items():
        settings |= settings_of(key, Setting(value, file=file))
    return Branch(settings)


def _without_sweeper(document: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """The rest of a grid in a file, and its `hydra.sweeper` section, however that is spelled."""
    rest: dict[Any, Any] = {}
    section: dict[str, Any] = {}
    for name, content in document.items():
        if not f"{name}.".startswith("hydra."):
            rest[name] = content
            continue
        for key, value in flatten({name: content}).items():
            head, _, tail = key.removeprefix(_SWEEPER).partition(".")
            if not key.startswith(_SWEEPER):
                rest[key] = value
            elif tail:
                section.setdefault(head, {})[tail] = value
            else:
                section[head] = value
    return rest, section


def _zip(axes: Mapping[Any, Any], file: str) -> dict[str, Setting]:
    together = object()
    settings: dict[str, Setting] = {}
    for key, written in flatten(axes).items():
        value = (
            WrittenAxis(written) if isinstance(written, list) else parse_yaml_value(key, written)
        )
        if not isinstance(value, WrittenAxis):
            raise InputError(f"{key} is under zip, so it needs a list of values and not {value}.")
        settings |= settings_of(key, Setting(value, file=file, zipped=together))
    return settings


def _exclusion(rule: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        name.removesuffix("._target_"): setting.value
        for key, value in flatten(rule).items()
        for name, setting in settings_of(key, Setting(parse_yaml_value(key, value))).items()
    }
