"""All that is known of earlier versions: how to read what they stored, and what they got wrong.

Nothing here writes. A folder takes today's form when the next command writes to it.
"""

import contextlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridtrain.grid.options import Options
from gridtrain.store.checkpoint import BEST, BEST_STEP
from gridtrain.store.files import read_json

_FIRST_KEYS = (
    *("model", "data", "optimizer", "loss", "weights", "freeze", "lr", "weight_decay", "seed"),
    *("steps", "epochs", "eval_every", "batch_size", "batch_order", "schedule", "clip_norm"),
    *("accumulate", "precision", "layout", "devices"),
)
"""The member keys of version 0.1.0 that have no dot. Any other such name was the user's own."""


class Correction(NamedTuple):
    """A rule of an earlier version that has since been corrected."""

    applies_to: Callable[[Mapping[str, Any]], bool]
    """Whether members with this stored fingerprint can have come under the rule."""
    mistakes: str
    """What went wrong, as the end of the sentence "gridtrain X ..."."""


CORRECTIONS = {
    "0.1.0": Correction(
        applies_to=lambda fingerprint: bool(fingerprint["manifest"]),  # a Task's members
        mistakes=(
            "could get wrong a score that is no mean over examples, an accuracy with padding and "
            "the scores of a schedule-free optimizer. In training it could misread a loss of "
            "(y_true, y_pred) or a model that ends in a softmax, and it ignored sown losses, extra "
            "random streams and Keras's constraints"
        ),
    ),
}
"""By the version that had the rule. runner/resume/corrections.py deals with those members."""


def corrected_version(fingerprint: Mapping[str, Any]) -> str | None:
    """The key in `CORRECTIONS` that the members of a stored fingerprint come under, if any."""
    version = fingerprint["versions"]["gridtrain"]
    correction = CORRECTIONS.get(version)
    return version if correction and correction.applies_to(fingerprint) else None


RULES = {
    "accumulation": "averaged the batches' losses under accumulate",
    "adjusted copies": "let the schedule reset what an optimizer had adjusted in its own state",
    "averaged statistics": "gave averaged weights the batch statistics of other weights",
    "evaluation mode": "evaluated NNX modules in training mode, or with training's meters",
    "frozen layers": "ran frozen layers in training mode",
    "lost weights": "ranked a whole run that ended in NaN weights",
    "no decay without a gradient": "decayed parameters that no gradient reaches",
    "outputs by mode": "read the model's ending in evaluation mode only",
    "plain apply": "let a model change its collections in evaluation",
    "positive class": "took the label that sorts last for the positive class",
    "skipped steps": "took a batch that the optimizer skipped for divergence",
    "sums as returned": "divided a metric that is a sum by its rows",
    "undefined scores": "gave a number for a metric that is not defined on a split",
}
"""What versions up to 0.2.0 did otherwise, each as the end of the sentence "gridtrain X ..."."""


def mistake(fingerprint: Mapping[str, Any], rules: Collection[str]) -> str | None:
    """What the version of a stored fingerprint got wrong in members that come under `rules`."""
    version = fingerprint["versions"]["gridtrain"]
    if rules and version in ("0.1.0", "0.2.0"):
        return f"gridtrain {version}, which {RULES[min(rules)]}"
    return None


def info(run: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """A stored run.json, with each key that it lacks at the value that means what happened."""
    options = Options().to_keys() | stored["options"]
    defaults = {
        "script": None,
        "cwd": None,
        "run_id": None,
        "identical_seeds": [],
        "compositions": {},
        **dict.fromkeys(("live", "left_out", "overlap")),
        "defining_keys": {},
        "constant": [],
        "whole_runs": False,
        "unproved_curves": [],
        "has_lineage": options["search"] == "pbt",
        "corrected": ["0.1.0"] if "rescored" in stored else [],
        **{key: [] for key in ("caveats", "errors", "sizes", "tiles")},
        **{key: [] for key in ("unwritten", "trackers_used", "spared", "used_fresh_seeds")},
    }
    assumed = {} if "incomparable" in stored else _assumed_incomparable(run)
    return defaults | stored | assumed | {"options": options}


def _assumed_incomparable(run: Path) -> dict[str, Any]:
    """Version 0.1.0 did not record which axes change how a metric is computed.

    An axis such as `loss.smoothing` names its function. One of the user's own, such as `beta`,
    does not, and counts against every metric but the accuracy unless the model took it.
    """
    known = set(_FIRST_KEYS)
    axes, metrics = [], []
    with contextlib.suppress(OSError, ValueError, KeyError):
        grid = read_json(run / "store" / "grid.json")
        axes, metrics = grid["axes"], grid["metrics"]
    for path in (run / "store" / "programs").glob("*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            known.update(read_json(path)["manifest"]["routes"].values())
    unknown = [axis for axis in axes if axis not in known and "." not in axis]

    def defining(metric: str) -> list[str]:
        name = metric.partition("_")[2]
        part = name if name == "loss" else f"metrics.{name}"
        named = [axis for axis in axes if f"{axis}.".startswith(f"{part}.")]
        return named if name == "accuracy" else named + unknown

    caveat = (
        f"gridtrain 0.1.0 did not record whether the loss or a metric takes {', '.join(unknown)}, "
        "so they are assumed to. Repeat the run to settle that."
    )
    incomparable = {metric: defining(metric) for metric in metrics}
    return {"incomparable": incomparable, "caveats": [caveat] if unknown else []}


def fingerprint(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored fingerprint in today's form. Version 0.1.0 put more text after a trace's digest."""
    parts = {
        name: part | {"trace": part["trace"][:16]} if "trace" in part else part
        for name, part in stored["parts"].items()
    }
    return stored | {"parts": parts}


def missing_best_weights(
    arrays: Mapping[str, Any], steps: np.ndarray, weight_prefixes: tuple[str, ...]
) -> dict[str, Any]:
    """The last weights as the best, where 0.1.0 kept those without a schedule-free `z`."""
    needed = {BEST + name: a for name, a in arrays.items() if name.startswith(weight_prefixes)}
    if BEST_STEP not in arrays or needed.keys() <= arrays.keys():
        return {}
    return needed | {BEST_STEP: steps.astype(np.int32)}


def has_only_a_hash(stored: Mapping[str, Any], today: Mapping[str, Any]) -> bool:
    """Whether a part was stored, as by 0.1.0, without the sketch that allows for rounding."""
    return "sketch" in today and "sketch" not in stored


def is_same_label(stored: Any, label: Any) -> bool:
    """Whether a stored class label is this one. Version 0.1.0 stored 007 and 3G as numbers."""
    if stored == label:
        return True
    from gridtrain.data.tables.numerals import parse_number  # late: it is seldom needed

    return any((parse_number(label, mark) or [None])[0] == stored for mark in ".,")
