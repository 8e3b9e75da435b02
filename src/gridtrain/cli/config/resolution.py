"""One variant as the runner wants it: a block of the grid, and the run keys."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf

from gridtrain.cli.config.interpolation import Interpolator, is_interpolated
from gridtrain.cli.config.known_keys import is_known, takes_list
from gridtrain.cli.config.sources import BLANK
from gridtrain.cli.config.text_values import TextReader
from gridtrain.cli.config.values import WrittenAxis
from gridtrain.cli.config.variants import Variant
from gridtrain.errors import InputError
from gridtrain.grid.axes import Interval, to_python
from gridtrain.grid.blocks import Block, Match, Point
from gridtrain.grid.keys import AXIS_LISTS, PARTS, RUN_KEYS

_HYDRA_FOLDERS = {
    "run": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
}
_INSTANTIATE_FLAGS = ("_partial_", "_convert_", "_recursive_")


@dataclass(frozen=True)
class ResolvedVariant:
    """A variant with its lists told from its axes, and its interpolations set up."""

    block: Block
    run_keys: dict[str, Any]
    values: dict[str, Any]
    """The variant's values, with those interpolations resolved that read no axis."""
    first: Point
    """The settings of the variant's first member, which show every key."""
    read: set[str]
    """The axes and added keys that some interpolation reads."""


def resolve(variant: Variant) -> ResolvedVariant:
    """Sorts the variant's values into axes, constants, derived settings and run keys."""
    values = dict(variant.values)
    folder = _hydra_folder(variant)
    if values.get("out") is None and folder:
        values["out"] = folder
    reader = TextReader(values, chdir=bool(variant.composed.hydra.job.chdir))
    values = {key: reader.read(key, value) for key, value in values.items()}
    for key in values.keys() & AXIS_LISTS:
        if isinstance(values[key], WrittenAxis):
            values[key] = values[key].values
    axes = _axes(variant, values)
    block = Block({})
    for factor in variant.branch.factors(axes):
        block *= Block.of(factor, zipped=len(factor) > 1)
    first = {k: v.at(0.5) if isinstance(v, Interval) else v[0] for k, v in block.settings.items()}

    added = {
        k: to_python(v) for k, v in values.items() if not is_known(k) and not is_interpolated(v)
    }
    interpolator = Interpolator(values, added.keys() | axes.keys(), variant.composed.hydra, reader)
    probes = {key: interpolator.resolve(key, added | first) for key in interpolator.reads}
    derived = [key for key, reads in interpolator.reads.items() if reads & axes.keys()]

    resolved: dict[str, Any] = {}
    for key, value in values.items():
        if key in RUN_KEYS and (key in axes or key in derived):
            raise not_an_axis(key)
        if value == "???":
            raise InputError(f"{key} has no value. Give it one, as in {key}=...")
        resolved |= probes[key] if key in probes and key not in derived else {key: value}

    def derive(point: Point) -> Point:
        return {k: v for key in derived for k, v in interpolator.resolve(key, point).items()}

    settings = {
        key: block.settings[key] if key in axes else to_python(value)
        for key, value in _with_factories(resolved, variant.sections).items()
        if key not in RUN_KEYS and key not in derived and key != "task"
    }
    # A group that is no part leaves no trace of its choice, which the table should show.
    for group, choice in variant.choices.items():
        if choice.swept and not variant.is_known(group):
            settings[group] = choice.value
    block = dataclasses.replace(
        block,
        settings=settings,
        exclusions=tuple(_exclusions(variant, reader)),
        derive=derive if derived else None,
    )
    return ResolvedVariant(
        block,
        {key: value for key, value in resolved.items() if key in RUN_KEYS},
        resolved,
        settings | first | derive(added | first),
        set().union(*interpolator.reads.values()),
    )


def factory_key(key: str) -> str:
    """The key that a `_target_` sets, as `model` for `model._target_`. Other keys stay."""
    owner = key.removesuffix("._target_")
    return owner if _is_factory(owner) else key


def _is_factory(key: str) -> bool:
    return key in PARTS or key.rpartition(".")[0] == "metrics"


def _with_factories(values: Mapping[str, Any], sections: Collection[str]) -> dict[str, Any]:
    """Moves each `_target_` to the key of its part, in place of the part's name."""
    settings = {}
    for key, value in values.items():
        owner, _, leaf = key.rpartition(".")
        if key.partition(".")[0] in sections:
            settings[key] = value
        elif not _is_factory(owner):
            settings[key] = values.get(f"{key}._target_") or value if _is_factory(key) else value
        elif leaf == "_target_":
            settings[owner] = value or values.get(owner)
        elif leaf not in _INSTANTIATE_FLAGS:  # the runner always calls a part's factory itself
            settings[key] = value
    return settings


def _hydra_folder(variant: Variant) -> str | None:
    """The run folder, if it was given as `hydra.run.dir` or `hydra.sweep.dir`."""
    for mode, default in _HYDRA_FOLDERS.items():
        node = OmegaConf.to_container(variant.composed.hydra[mode])
        if isinstance(node, dict) and node["dir"] not in (default, "???"):
            return node["dir"]
    return None


def _axes(variant: Variant, values: Mapping[str, Any]) -> dict[str, Any]:
    """The axes, in the order in which the user gave them."""
    axes = {}
    for key in dict.fromkeys([*variant.branch.settings, *values]):
        value = values.get(key)
        if isinstance(value, WrittenAxis):
            axes[key] = value.values
        elif isinstance(value, list) and key not in RUN_KEYS and _is_axis(variant, key, value):
            axes[key] = value
    return axes


def _is_axis(variant: Variant, key: str, items: list[Any]) -> bool:
    setting = variant.branch.settings.get(key)
    if setting and setting.swept:
        return False
    if not variant.is_known(key):  # what the config holds is all that is known of it
        is_list = setting is None or isinstance(variant.defaults.get(key), list)
    else:
        is_list = takes_list(key, variant.values)
    if not is_list:
        return True
    return bool(items) and setting is not None and all(isinstance(item, list) for item in items)


def _exclusions(variant: Variant, reader: TextReader) -> Iterator[Match]:
    """The variant's `exclude` rules. Group options are matched here, as members lack them."""
    picked = {group: one.value for group, one in variant.choices.items() if one.value != BLANK}
    for written in variant.branch.exclusions:
        rule = {key: reader.read(key, value) for key, value in written.items()}
        values = {
            k: to_python(v.values if isinstance(v, WrittenAxis) else v) for k, v in rule.items()
        }
        if Match({key: values.pop(key) for key in picked if key in values})(picked):
            yield Match(values)


def not_an_axis(key: str) -> InputError:
    """The error for a run key with several values."""
    hint = "Write a list, as in trackers=[tensorboard,mlflow]." if key == "trackers" else ""
    hint = "Write a list, as in callbacks=[a.One,a.Two]." if key == "callbacks" else hint
    return InputError(
        f"{key} applies to the whole run, so it cannot be an axis or depend on one. "
        + (hint or "Give it one value.")
    )
