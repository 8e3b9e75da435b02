"""Recognises a Weights & Biases sweep file, and shows how to write it here."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from gridtrain.cli.config.known_keys import ALIASES, is_known
from gridtrain.errors import InputError
from gridtrain.grid.keys import MEMBER_KEYS, flatten

_WORDS = ("values", "value", "min", "max", "distribution", "q", "mu", "sigma", "probabilities")
_SAMPLES = 32
_UNIFORM = (
    *("", "uniform", "int_uniform", "log_uniform", "log_uniform_values"),
    *("q_uniform", "q_log_uniform", "q_log_uniform_values"),
)
_MOST_LISTED = 100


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
    lost = [
        f"{word} of {_key(name).lstrip('+')}"
        for name, spec in specs.items()
        for word in _not_carried(spec)
    ]
    if document.get("method") in ("random", "bayes") or "interval(" in str(sweep):
        sweep["samples"] = document.get("run_cap", _SAMPLES)
    elif "run_cap" in document:
        lost.append("run_cap")
    if document.get("method") == "bayes":
        sweep["sampler"] = "tpe"
        lost.append("the Gaussian process of method bayes")
    metric = document.get("metric")
    if isinstance(metric, Mapping) and "name" in metric:
        sweep["rank_by"] = metric["name"]
        sweep["rank_direction"] = "max" if metric.get("goal") == "maximize" else "min"
        lost += ["metric.target (see target.value)"] if "target" in metric else []
    if isinstance(parameters, Mapping):
        lost += [
            f"{key} (see search=halving)" if key == "early_terminate" else str(key)
            for key in document
            if key not in ("parameters", "method", "metric", "run_cap")
        ]
    lines = [f"  {key}: {json.dumps(value, default=str)}" for key, value in sweep.items()]
    if lost:
        lines.append(f"  # Not carried over: {', '.join(lost)}.")
    raise InputError(
        "this is written as for Weights & Biases. Here an axis is a list or a call, and a part's "
        "argument is named as in model.dropout. Write:\n" + "\n".join(lines)
    )


def _key(name: str) -> str:
    key = name.replace("parameters.", "")
    key = ALIASES.get(key, key)
    return key if is_known(key) else f"+{key}"


def _axis(spec: Mapping[str, Any]) -> Any:
    if "values" in spec:
        return spec["values"]
    if "value" in spec:  # an axis of one value is taken as it stands
        is_plain = not isinstance(spec["value"], list) and not re.search("[,(]", str(spec["value"]))
        return spec["value"] if is_plain else [spec["value"]]
    low, high, kind = spec.get("min"), spec.get("max"), str(spec.get("distribution", ""))
    if not (isinstance(low, int | float) and isinstance(high, int | float) and kind in _UNIFORM):
        return "???"  # such as a normal distribution, which has no counterpart
    if kind.endswith("log_uniform") and high < 700:  # whose ends are exponents
        low, high = (float(f"{math.exp(end):.4g}") for end in (low, high))
    step = spec.get("q", 1) if kind.startswith("q_") else None
    if step not in (None, 1):
        first, last = round(low / step), round(high / step)
        if last - first > _MOST_LISTED:
            return "???"
        return [round(times * step, 12) for times in range(first, last + 1)]
    axis = f"interval({low},{high})"
    if step or kind == "int_uniform" or (not kind and isinstance(low + high, int)):
        axis = f"int(interval({round(low)},{round(high)}))"
    return f"tag(log,{axis})" if "log" in kind else axis


def _not_carried(spec: Mapping[str, Any]) -> list[str]:
    """What is lost of one parameter. The values of a list are all equally likely here."""
    axis, kind = _axis(spec), str(spec.get("distribution", ""))
    if axis == "???" or (isinstance(axis, list) and "log" in kind):
        return [f"the distribution {kind}".strip()]
    return ["the probabilities"] if "probabilities" in spec else []
