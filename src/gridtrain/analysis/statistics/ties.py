"""Which configs could be the true best. docs/results.md has the method and its measured rates."""

import numpy as np

from gridtrain.analysis.statistics.distributions import (
    CONFIDENCE,
    TAIL,
    deviation_bound,
    expected_luck,
    normal_quantile,
    t_quantile,
)
from gridtrain.analysis.statistics.samples import Samples, pooled, with_resolution
from gridtrain.search.aggregate import aggregate_rows

_LEVEL = 0.965  # of one test among several: in simulations, this gives `CONFIDENCE` overall
_LEADERS = 8  # the configs whose noise says how lucky a winner can be
_NEGLIGIBLE = 0.1  # of the leader's deviation over units: a smaller gap beats nobody
_ODDS = 100  # against a config that is dropped as blown up
_STAKE = 0.9  # under 1, so that one perfect unit cannot cancel any number of blown-up ones


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def contenders(samples: Samples, floor: float = -np.inf) -> np.ndarray:
    """[configs]: which are not shown to be worse than a leader. One with a single unit never is.

    Args:
        samples: Configs with finite scores, best first.
        floor: The lowest score that is possible.
    """
    is_tested = (samples.counts > 1) & (samples.counts[0] > 1)
    if is_tested.sum() < 2:
        return np.ones(len(samples), bool)
    left = is_tested & ~blown_up(samples, floor)
    # With fewer configs left, a leader can have had less luck, and so may beat more of them.
    while left.sum() > 1:
        beaten = left & _beaten_among(samples, left)
        if not beaten.any():
            break
        left &= ~beaten
    return left | ~is_tested


def _beaten_among(samples: Samples, left: np.ndarray) -> np.ndarray:
    """[configs]: which lose to a leader of the configs that the mask `left` picks."""
    leaders, is_duel = np.flatnonzero(left)[:_LEADERS], left.sum() == 2
    luck, errors = _luck_of_rivals(left.sum()), _own_errors(samples, leaders)
    # A noisy best beats nobody, so the leader with the surest good score is asked too.
    reach = luck + t_quantile(samples.counts[leaders] - 1, CONFIDENCE)
    surest = int((samples.scores[leaders] + reach * errors).argmin())

    beaten = np.zeros_like(left)
    for index in {0, surest}:
        leader, error = leaders[index], errors[index]
        gaps, gap_errors, units = _gaps(samples, leader)
        margins = t_quantile(units - 1, 1 - TAIL if is_duel else _LEVEL) * gap_errors
        # Two configs can move alike on a few units by chance, so the margin has a minimum.
        least = 0 if is_duel else normal_quantile() * np.sqrt(2) * error
        margins = np.maximum(margins, least) + luck * error  # NaN or inf beats nobody
        deviation = samples.upward_error(-samples.swings[leader]) * np.sqrt(samples.counts[leader])
        loses = gaps > np.maximum(margins, _NEGLIGIBLE * deviation)
        if samples.copies[leader]:  # two single runs have no noise to be tested against
            loses &= ~samples.copies
        beaten[leader:] |= loses[leader:]
    return beaten


def _gaps(samples: Samples, leader: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[configs]: how far each is behind the leader, that gap's standard error, and its units."""
    gaps = samples.scores - samples.scores[leader]
    errors = samples.upward_error(samples.swings[leader] - samples.swings)
    units = np.minimum(samples.counts, samples.counts[leader])
    if samples.aggregate == "mean" and samples.counts.min() < samples.table.shape[1]:
        # Where two have only some units in common, those alone give the paired test.
        shared = samples.with_runs(samples.table - samples.table[leader])
        is_paired = (shared.counts > 1) & (shared.counts < samples.counts.clip(units[leader]))
        gaps = np.where(is_paired, shared.scores, gaps)
        errors = np.where(is_paired, shared.errors, errors)
        units = np.where(is_paired, shared.counts, units)
    least = samples.resolution * samples.widening / np.sqrt(units)
    return gaps, with_resolution(errors, least), units


def _own_errors(samples: Samples, leaders: np.ndarray) -> np.ndarray:
    """[leaders]: the standard error of each one's score, apart from what a unit does to all.

    A few units can hide a config's noise, so it is raised to the leaders' pooled noise, as far as
    its own units allow at 99% confidence.
    """
    swings, counts = samples.swings[leaders], samples.counts[leaders]
    pairs = np.sort(samples.upward_error(swings[:, None] - swings), axis=1)[:, len(leaders) // 2]
    own, worse = np.fmin(samples.upward_error(np.array([-swings, swings])), pairs) * np.sqrt(counts)
    most = np.maximum(own, worse) * deviation_bound(counts - 1, 0.99)
    errors = np.minimum(np.maximum(pooled(own), own), most) / np.sqrt(counts)
    if samples.is_trimmed:
        # A leader with no result on over a quarter of its runs may truly have none.
        runs = samples.runs[leaders].reshape(len(leaders), -1)
        errors[np.isinf(aggregate_rows(runs, "iqm"))] = np.inf
    return errors


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def blown_up(samples: Samples, floor: float) -> np.ndarray:
    """[configs]: which have scores too large to come from a mean as good as the first's.

    A t-test cannot reject scores like 1e3, 1e20 and 1e38, whose spread is as large as their
    mean. Markov's inequality can, for any distribution with a floor: if its mean is at most
    `bound` above that, a product of score / bound exceeds k with a chance of at most 1 / k.
    """
    table, counts = samples.table, samples.counts
    if np.isinf(floor):  # assume only that no unit is vastly better than all that were seen
        lowest, first = np.nanmin(table), table[0][np.isfinite(table[0])]
        floor = lowest - 100 * (abs(lowest) + first.max(initial=lowest) - lowest)
    excess = table - floor
    if not excess.all():  # an exact zero stands for anything under the smallest score
        excess += excess[excess > 0].min(initial=1)
    logs = samples.with_runs(np.log(excess))

    if samples.is_trimmed:
        distances = abs(logs.table - logs.scores[:, None])
        deviations = aggregate_rows(distances, "median") / normal_quantile(0.75)
    else:
        deviations = logs.errors * np.sqrt(counts) / samples.widening
    near = deviations[logs.scores < logs.scores[0] + np.log(10)]
    deviation = np.fmax(deviations[0], aggregate_rows(near, "median"))
    reach = _luck_of_rivals(len(samples)) + t_quantile(counts[0] - 1, CONFIDENCE)
    error = deviation * samples.widening[0] / np.sqrt(counts[0])
    bound = logs.scores[0] + deviation**2 / 2 + reach * error  # as for a log-normal

    evidence = logs.table
    if samples.is_trimmed:  # no unit counts for more than what a sign test shows of the median
        places = (counts - 1 - normal_quantile(CONFIDENCE) * np.sqrt(counts)) // 2
        most = np.take_along_axis(np.sort(evidence), places.clip(0).astype(int)[:, None], axis=1)
        evidence = np.minimum(evidence, most)
    factors = np.logaddexp(np.log(1 - _STAKE), np.log(_STAKE) + evidence - bound)
    repeats = np.where(samples.copies, counts, samples.widening**2)
    is_beyond_odds = np.nansum(factors, axis=1) / repeats > np.log(_ODDS)
    return is_beyond_odds & (samples.scores > samples.scores[0])


def always_behind(samples: Samples) -> np.ndarray:
    """[configs]: which are worse than the first on every one of their units."""
    return (samples.table > samples.table[0]).sum(axis=1) == samples.counts


def _luck_of_rivals(configs: int) -> float:
    """The expected luck, in standard errors, of the luckiest rival of one of these configs."""
    return expected_luck(max(configs - 1, 1))
