"""`hydra.sweeper`, as Hydra's own sweeper and its Optuna plugin take it, in gridtrain's keys."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from gridtrain.cli.config.values import parse_value
from gridtrain.errors import InputError
from gridtrain.grid.keys import flatten

_OPTUNA = "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper"
_SAMPLERS = {
    "tpe": "TPESampler",
    "random": "RandomSampler",
    "cmaes": "CmaEsSampler",
    "nsgaii": "NSGAIISampler",
    "qmc": "QMCSampler",
    "gp": "GPSampler",
    "grid": "GridSampler",
}
_DEFAULT_TRIALS = 20  # the plugin's
_OPTUNAS_KEYS = ("direction", "n_trials", "sampler", "n_jobs")
_WITHOUT_EFFECT = {
    "max_batch_size": "gridtrain cuts a sweep into chunks that fit the memory",
    "study_name": "the run's folder is the study",
    "max_failure_rate": "a member that diverges or fails never stops the others",
}
_FIXES = {
    "storage": "The run's folder holds the trials, and results.to_optuna(storage) exports them",
    "search_space": "Write the axes under hydra.sweeper.params",
    "custom_search_space": "Write the axes under hydra.sweeper.params",
}


@functools.cache
def offer_optuna() -> None:
    """Lets `hydra/sweeper=optuna` compose without its plugin, which gridtrain would not run."""
    with contextlib.suppress(ModuleNotFoundError):  # no plugin at all is installed
        if importlib.util.find_spec("hydra_plugins.hydra_optuna_sweeper"):
            return
    store = ConfigStore.instance()
    keys = (*_OPTUNAS_KEYS, "study_name", "max_failure_rate", *_FIXES, "params")
    node = {"defaults": ["_self_", {"sampler": "tpe"}], "_target_": _OPTUNA} | dict.fromkeys(keys)
    store.store("optuna", node, group="hydra/sweeper", provider="gridtrain")
    for name, kind in _SAMPLERS.items():
        node = {"_target_": f"optuna.samplers.{kind}", "seed": None}
        store.store(name, node, group="hydra/sweeper/sampler", provider="gridtrain")


def sweeper_section(composed: DictConfig) -> dict[str, Any]:
    """`hydra.sweeper` as plain data. Interpolations in its `params` are left to each member."""
    node = composed.hydra.sweeper
    found: dict[str, Any] = OmegaConf.to_container(node, enum_to_str=True)  # type: ignore[assignment]
    for key in found.keys() - {"params"}:
        if "${" in str(found[key]):
            value = node[key]
            found[key] = (
                OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            )
    return found


def is_optuna(section: Mapping[str, Any]) -> bool:
    """Whether the section is for the Optuna plugin, by its target or by its keys."""
    has_keys = any(section.get(key) is not None for key in _OPTUNAS_KEYS)
    return has_keys or "optuna" in str(section.get("_target_")).lower()


def axes_of(section: Mapping[str, Any]) -> dict[str, Any]:
    """The section's `params`, as on a command line. For Optuna's plugin a range has both ends."""
    return {
        key: parse_value(key.lstrip("+"), text, closed_range=is_optuna(section))
        if isinstance(text, str)
        else text
        for key, text in flatten(section.get("params") or {}).items()
    }


def keys_of(section: Mapping[str, Any]) -> dict[str, Any]:
    """gridtrain's keys for all of the section but its `params`. It tells of any without effect."""
    target = str(section.get("_target_") or "BasicSweeper")
    if not target.endswith(("BasicSweeper", "OptunaSweeper")):
        raise InputError(
            f"hydra.sweeper is {target}, and gridtrain runs Hydra's own sweeper and Optuna's. "
            "Keep its params, and choose a search with samples, sampler or search."
        )
    for key, value in section.items():
        if key in ("_target_", "params", *_OPTUNAS_KEYS) or not value:
            continue
        if key not in _WITHOUT_EFFECT:
            fix = _FIXES.get(key, "Remove it")
            raise InputError(f"hydra.sweeper.{key}={value}: gridtrain has no such key. {fix}.")
        print(f"note: hydra.sweeper.{key} has no effect: {_WITHOUT_EFFECT[key]}.", file=sys.stderr)
    return _optunas(section) if is_optuna(section) else {}


def _optunas(section: Mapping[str, Any]) -> dict[str, Any]:
    direction = str(section.get("direction") or "minimize")
    if direction not in ("minimize", "maximize"):
        raise InputError(
            f"hydra.sweeper.direction={direction}: gridtrain ranks by one metric. Write minimize "
            "or maximize, and name the metric with rank_by."
        )
    keys = {"rank_direction": direction[:3], "samples": section.get("n_trials") or _DEFAULT_TRIALS}
    sampler = section.get("sampler") or {"_target_": "optuna.samplers.TPESampler"}
    if not isinstance(sampler, Mapping) or "_target_" not in sampler:
        raise InputError(f"hydra.sweeper.sampler={sampler}: this needs a _target_.")
    if sampler["_target_"].endswith("GridSampler"):  # Sobol points cover a grid without repeats
        return keys
    given = {key: value for key, value in sampler.items() if value is not None}
    call = given.pop("_target_")
    if given:
        call += f"({', '.join(f'{key}={value!r}' for key, value in given.items())})"
    return keys | {"sampler": call, "round": section.get("n_jobs")}
