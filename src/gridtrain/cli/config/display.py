"""A whole sweep as one config, for `--cfg` and run.json. It reads as a sweep file does."""

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.composer import hydra_errors
from gridtrain.cli.config.interpolation import nest
from gridtrain.cli.config.values import WrittenAxis
from gridtrain.cli.config.variants import Variant
from gridtrain.grid.blocks import same


def as_config(variants: Sequence[Variant], values: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What the variants share, nested, and under `grids` what each has for itself."""
    grids = [_flat(variant, own) for variant, own in zip(variants, values, strict=True)]
    shared = {
        key: value
        for key, value in grids[0].items()
        if all(key in grid and same(grid[key], value) for grid in grids)
    }
    rest = [{key: value for key, value in grid.items() if key not in shared} for grid in grids]
    return nest(shared) | ({"grids": [grid for grid in rest if grid]} if any(rest) else {})


def with_hydra(config: Mapping[str, Any], hydra: DictConfig) -> DictConfig:
    """The config in the form that Hydra's own code expects."""
    with hydra_errors():
        whole = OmegaConf.create(dict(config))
    whole.hydra = hydra
    return whole


def _flat(variant: Variant, values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    zips: dict[object, dict[str, Any]] = {}
    for key, value in values.items():
        setting = variant.branch.settings.get(key)
        home = zips.setdefault(setting.zipped, {}) if setting and setting.zipped else flat
        home[key] = _shown(value)
    if zips:
        flat["zip"] = list(zips.values())
    rules = variant.branch.exclusions
    if rules:
        flat["exclude"] = [{key: _shown(value) for key, value in rule.items()} for rule in rules]
    return flat


def _shown(value: Any) -> Any:
    if isinstance(value, WrittenAxis):
        return value.call or value.values
    return [_shown(item) for item in value] if isinstance(value, tuple) else value
