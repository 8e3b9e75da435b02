"""Recognises a Weights & Biases sweep file, and shows how to write it here."""

import json
import math
from collections.abc import Mapping
from typing import Any

from gridtrain.cli.config.known_keys import ALIASES, is_known
from gridtrain.errors import InputError
from gridtrain.grid.keys import MEMBER_KEYS, flatten

_WORDS = ("values", "value", "min", "max", "distribution", "q", "mu", "sigma", "probabilities")
_SAMPLES = 32


def refuse_wandb(document: Mapping[Any, Any]) -> None:
    """Raises, with a translation, if the file has `parameters` or gives `lr` and such `values`."""
    parameters = document.get("parameters")
    is_whole_file = isinstance(parameters, Mapping) and "method" in document
    specs: dict[str, dict[str, Any]] = {}
    others = {}
    for key, value in flatten(document).items():
        name, _, word = key.lstrip("+").rpartition(".")
        if word in _WORDS and name and name != "target":
            specs.setdefault(name, {})[word] = value
        elif not isinstance(parameters, Mapping):
            others[key] = value
    if not any(
        name in MEMBER_KEYS
        or (name.startswith("parameters.") and (is_whole_file or "values" in spec))
        for name, spec in specs.items()
    ):
        return

    sweep = others | {_key(name): _axis(spec) for name, spec in specs.items()}
    if document.get("method") in ("random", "bayes") or "interval(" in str(sweep):
        sweep["samples"] = document.get("run_cap", _SAMPLES)
    if document.get("method") == "bayes":
        sweep["sampler"] = "tpe"
    metric = document.get("metric")
    if isinstance(metric, Mapping) and "name" in metric:
        sweep["rank_by"] = metric["name"]
        sweep["rank_direction"] = "max" if metric.get("goal") == "maximize" else "min"
    lines = (f"  {key}: {json.dumps(value, default=str)}" for key, value in sweep.items())
    raise InputError(
        "this is written as for Weights & Biases. Here an axis is a list or a call, and a part's "
        "argument is named as in model.dropout. Write:\n" + "\n".join(lines)
    )


def _key(name: str) -> str:
    key = name.replace("parameters.", "")
    key = ALIASES.get(key, key)
    return key if is_known(key) else f"+{key}"


def _axis(spec: Mapping[str, Any]) -> Any:
    if "values" in spec or "value" in spec:
        return spec.get("values", spec.get("value"))
    low, high, kind = spec.get("min"), spec.get("max"), str(spec.get("distribution", ""))
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return "???"  # such as a normal distribution, which has no counterpart
    is_whole = kind.startswith(("int_", "q_")) or not kind
    axis = f"interval({low},{high})"
    if kind.endswith("log_uniform") and high < 700:  # whose ends are exponents
        axis = f"interval({math.exp(low):.4g},{math.exp(high):.4g})"
    elif is_whole and isinstance(low + high, int):
        axis = f"int({axis})"
    return f"tag(log,{axis})" if "log" in kind else axis
