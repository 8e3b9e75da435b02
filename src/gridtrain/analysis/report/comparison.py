"""What the verdict found under `compare`, for the page's figures."""

import math
from typing import Any

import numpy as np

from gridtrain.analysis.report.packing import packed
from gridtrain.analysis.verdict.comparison import ArmResult, Comparison
from gridtrain.text import printable


def comparison_data(comparison: Comparison, configs: int) -> dict[str, Any]:
    """The comparison as JSON, for a run of this many configs.

    An arm is known by its index, best first. A number that is unknown or unbounded is null.
    """
    index = {arm: place for place, arm in enumerate(comparison.arms)}
    arm_of_config = np.zeros(configs, np.int64)
    for arm, place in index.items():
        arm_of_config[arm.ranks] = place
    return {
        "axes": list(map(printable, comparison.axes)),
        "rate": comparison.rate and printable(comparison.rate),
        "fresh": comparison.fresh,
        "armOf": packed(arm_of_config),
        "arms": list(map(_arm, comparison.arms)),
        "scalings": [
            {
                "axis": printable(scaling.axis),
                "name": scaling.name,
                "arms": [index[arm] for arm in scaling.arms],
                **_finite(scaling, "factor", "exponent", "low", "high"),
            }
            for scaling in comparison.scalings
        ],
    }


def _arm(arm: ArmResult) -> dict[str, Any]:
    optimum = arm.optimum and {
        **_finite(arm.optimum, "value", "low", "high"),
        "inside": bool(arm.optimum.inside),
        "isTested": not math.isnan(arm.optimum.low),
    }
    return {"name": arm.name, "optimum": optimum, **_finite(arm, "score", "low", "high")}


def _finite(source: object, *names: str) -> dict[str, float | None]:
    values = {name: float(getattr(source, name)) for name in names}
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
