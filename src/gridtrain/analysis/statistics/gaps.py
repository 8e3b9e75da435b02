"""By how much each arm's true best is behind each other's."""

from collections.abc import Sequence

import numpy as np

from gridtrain.analysis.statistics.distributions import TAIL, t_quantile
from gridtrain.analysis.statistics.samples import pooled, standard_error, with_resolution
from gridtrain.analysis.statistics.selection import Estimate

_ALONE = 0.2  # of the allowed errors: those of pairs that pass on their own noise


def least_leads(estimates: Sequence[Estimate], resolution: float = 0.0) -> np.ndarray:
    """[arms, arms]: the least by which the row beats the column. All of them hold together.

    So the lead's interval runs from `[a, b]` to `-[b, a]`. A pair that is not tested has NaN.

    Args:
        estimates: Each arm's true best.
        resolution: The smallest step between two scores, from `Samples.resolution`.
    """
    arms = len(estimates)
    noise = np.array([each.noise for each in estimates])
    errors = np.array([standard_error(noise - row) for row in noise])

    score, units, worse_shift, worse_reach, better_shift, better_reach = np.transpose(
        [
            (e.score, e.units, e.worse.shift, e.worse.reach, e.better.shift, e.better.reach)
            for e in estimates
        ]
    )
    units = np.minimum.outer(units, units)
    plain = t_quantile(units - 1)
    errors = np.hypot(errors, np.hypot.outer(worse_reach, better_reach) / plain)
    errors = with_resolution(errors, resolution / np.sqrt(units))
    errors = np.where(np.isnan(errors), np.inf, errors)
    margins = plain * errors
    if arms > 2:
        # Tukey's test on the noise of all pairs, kept within the plain and a Bonferroni test on
        # the pair's own, so that a noisy arm neither hides behind the others nor blurs them.
        tail = TAIL / (arms * (arms - 1) / 2)
        usual = pooled(errors[~np.eye(arms, dtype=bool)])
        tukey = t_quantile((arms - 1) * (units - 1), 1 - tail) * np.maximum(errors, usual)
        bonferroni = t_quantile(units - 1, 1 - tail * _ALONE) * errors
        margins = np.clip(tukey, margins, bonferroni)
    leads = score - score[:, None] - np.add.outer(worse_shift, better_shift) - margins
    is_copied = np.array([each.is_copied for each in estimates])
    leads[np.ix_(is_copied, is_copied)] = np.nan  # two single runs have no noise to test against
    np.fill_diagonal(leads, 0)
    return leads
