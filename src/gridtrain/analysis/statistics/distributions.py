"""Critical values from SciPy's distributions, and the luck of the best among equals.

These use `scipy.special`, which imports much faster than `scipy.stats`.
"""

import functools
from types import ModuleType
from typing import Any

import numpy as np

CONFIDENCE = 0.95
"""The level of every interval, and of every statement that one config beats another."""
TAIL = (1 - CONFIDENCE) / 2
"""The chance that the truth lies beyond one given end of an interval."""

_MANY = 16  # degrees of freedom in one call: above this, it pays to find the distinct ones first


def special() -> ModuleType:
    """`scipy.special`. It is imported late, so that a run of one seed never pays for it."""
    import scipy.special

    return scipy.special


def normal_quantile(level: float = 1 - TAIL) -> float:
    """The standard normal's quantile. By default 1.96, which bounds a 95% interval."""
    return special().ndtri(level)


def normal_cdf(value: float) -> float:
    """The chance that a standard normal is below `value`."""
    return special().ndtr(value)


def t_quantile(freedom: Any, level: float = 1 - TAIL) -> Any:
    """Student's quantile for these degrees of freedom, which may be a number or an array.

    By default, this is how many standard errors a 95% interval reaches to each side.
    """
    if np.size(freedom) > _MANY:
        # The quantile is slow to compute, and thousands of configs share a few numbers of seeds.
        unique, codes = np.unique(freedom, return_inverse=True)
        return special().stdtrit(unique, level)[codes].reshape(np.shape(freedom))
    quantile = special().stdtrit(freedom, level)
    return quantile if quantile.ndim else float(quantile)


def f_quantile(freedom: Any, other_freedom: Any, level: float) -> Any:
    """The quantile of the ratio between two estimates of one variance."""
    return special().fdtri(freedom, other_freedom, level)


def deviation_bound(freedom: Any, level: float) -> Any:
    """How many times its sample estimate a true standard deviation may be, at this confidence."""
    return np.sqrt(freedom / special().chdtri(freedom, level))


@functools.cache
def expected_luck(configs: int) -> float:
    """The standard errors by which the best of this many equal configs beats their true score.

    This is Blom's (1958) approximation to the mean of the largest of standard normals.
    """
    return float(normal_quantile((configs - 0.375) / (configs + 0.25)))


@functools.cache
def most_luck(configs: int, freedom: int) -> float:
    """An upper bound on that luck, in estimated standard errors, that fails with chance `TAIL`."""
    luck = expected_luck(configs)
    spread = (normal_quantile((1 - TAIL) ** (1 / configs)) - luck) / normal_quantile()
    return float(spread * special().nctdtrit(freedom, luck / spread, 1 - TAIL))
