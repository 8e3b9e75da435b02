"""When one member has had enough."""

import numpy as np


def out_of_patience(scores: np.ndarray, patience: int) -> bool:
    """Whether none of the last `patience` scores beat all before it. Lower is better.

    >>> out_of_patience(np.array([3.0, 1.0, 2.0, 1.0]), patience=2)
    True
    """
    if len(scores) <= patience:
        return False
    return bool(np.where(np.isnan(scores), np.inf, scores).argmin() < len(scores) - patience)
