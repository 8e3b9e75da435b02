"""A command line as a grid and its options. Nothing here trains or writes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig

from gridtrain.cli.config.branches import is_hydra
from gridtrain.cli.config.composer import Composer
from gridtrain.cli.config.display import as_config
from gridtrain.cli.config.known_keys import is_known, looks_mistyped, unknown_key
from gridtrain.cli.config.resolution import ResolvedVariant, factory_key, not_an_axis, resolve
from gridtrain.cli.config.variants import Variant, expand
from gridtrain.cli.flags import parse_flags
from gridtrain.errors import InputError, suggest
from gridtrain.grid.blocks import same
from gridtrain.grid.grid import Grid, assemble, with_replicates
from gridtrain.grid.keys import PARTS, RUN_KEYS
from gridtrain.grid.options import Options


@dataclass(frozen=True)
class Command:
    """All that a command line asks for."""

    grid: Grid
    options: Options
    config: dict[str, Any]
    """The resolved config as JSON, with its axes."""
    hydra: DictConfig
    """The `hydra` node of the composed config."""
    multirun: bool
    task: Any
    """The import path that `task=` gave, or the task that `gt.main` wraps."""
    whitelist: Any = "any"
    """What Hydra may instantiate. To name code in a config is what gridtrain's command is for."""


def parse(argv: Sequence[str]) -> Command:
    """The sweep that these words ask for."""
    flags = parse_flags(argv)
    variants = expand(Composer(flags))
    resolved = [resolve(variant) for variant in variants]
    differing = _differing(one.run_keys for one in resolved)
    if differing:
        raise not_an_axis(differing[0])
    if len({variant.task for variant in variants}) > 1:
        raise not_an_axis("task")
    _check_exclusions(variants, resolved)
    axes = _axes(variants, resolved)
    grid = assemble((one.block for one in resolved), axes, _labels(variants, resolved, axes))
    options = Options.from_keys(resolved[0].run_keys)
    return Command(
        with_replicates(grid, options.replicates),
        options,
        as_config(variants, [one.values for one in resolved]),
        variants[0].composed.hydra,
        flags.multirun,
        variants[0].task,
    )


def _differing(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    mappings = list(mappings)
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [
        key for key in keys if not all(same(m.get(key), mappings[0].get(key)) for m in mappings)
    ]


def _axes(variants: Sequence[Variant], resolved: Sequence[ResolvedVariant]) -> list[str]:
    """The keys that the user swept. Those that only follow from them make no column."""
    given: dict[str, bool] = {}
    for variant in variants:
        for key, setting in variant.branch.settings.items():
            if not is_hydra(key):
                given[factory_key(key)] = setting.swept or given.get(factory_key(key), False)
    swept = [key for one in resolved for key in one.block.settings if key in one.block.swept]
    differing = [factory_key(key) for key in _differing(variant.values for variant in variants)]
    axes = [key for key, picked in given.items() if picked or key in swept or key in differing]

    # Two options of a group may share a factory, and then only their arguments tell them apart.
    for part in PARTS:
        if part not in axes:
            continue
        by_factory: dict[Any, list[Mapping[str, Any]]] = {}
        for one in resolved:
            by_factory.setdefault(one.first.get(part), []).append(one.block.settings)
        for settings in by_factory.values():
            swept += (key for key in _differing(settings) if key.startswith(f"{part}."))
    present = {key for one in resolved for key in one.first}
    return [key for key in dict.fromkeys(axes + swept) if key in present and key not in RUN_KEYS]


def _labels(
    variants: Sequence[Variant], resolved: Sequence[ResolvedVariant], axes: list[str]
) -> set[str]:
    """The added keys that no factory has to take. In a file, one that nothing reads is a slip."""
    read = set().union(*(one.read for one in resolved))
    labels = set()
    for variant, one in zip(variants, resolved, strict=True):
        for key in one.first:
            if variant.is_known(key):
                continue
            setting = variant.branch.settings.get(key)
            is_used = key in read or key in variant.choices
            if variant.task:  # which refuses a key that it does not take
                if is_used or (key not in axes and (setting is None or setting.added)):
                    labels.add(key)
                continue
            if setting is None or key in variant.defaults:
                is_slip = looks_mistyped(key)
            else:
                is_slip = not setting.added
            if is_slip and not is_used:
                known = (other for other in one.first if is_known(other))
                raise unknown_key(key, known, (setting and setting.file) or "the config")
            if is_used or key not in axes:
                labels.add(key)
    return labels


def _check_exclusions(variants: Sequence[Variant], resolved: Sequence[ResolvedVariant]) -> None:
    keys = {key for one in resolved for key in one.first}
    keys.update(group for variant in variants for group in variant.choices)
    for key in (key for variant in variants for rule in variant.branch.exclusions for key in rule):
        if key not in keys:
            raise InputError(f"exclude names {key!r}, which no member has. {suggest(key, keys)}")
