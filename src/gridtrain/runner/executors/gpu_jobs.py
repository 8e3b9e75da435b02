"""How much work fills a GPU. The driver has none to ask, so these are a data-centre card's figures.

They need to be right only to a few times: they keep 512 small members from taking 256 cards.
"""

import math

import numpy as np

from gridtrain.engine.cost import Cost

_STEP_SECONDS = 1e-4
"""Launching a step's kernels takes this long, however few members they serve."""
_BYTES_PER_SECOND = 2e12
_FLOPS = 5e13
_COMPILE_SECONDS = 5.0
SHORTEST_JOB_SECONDS = 10.0
"""A worker takes about this long to start."""


def cut(step: Cost, seeds: np.ndarray, gpus: float) -> list[np.ndarray]:
    """Members, as indices, in as many lots as can each keep `gpus` cards busy."""
    width = math.ceil(gpus * _STEP_SECONDS * _BYTES_PER_SECOND / max(1, step.work_bytes))
    return np.array_split(np.argsort(seeds, kind="stable"), max(1, len(seeds) // width))


def seconds(step: Cost, left: np.ndarray, share: float, gpus: float) -> float:
    """The time of a lot that is `share` of its group, and whose members have `left` steps to go."""
    each = max(step.work_bytes / _BYTES_PER_SECOND, step.flops / _FLOPS) / gpus
    return share * _COMPILE_SECONDS + max(left.max() * _STEP_SECONDS, left.sum() * each)
