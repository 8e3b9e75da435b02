"""Which configs could be the true best. docs/results.md has the method and its measured rates."""

import numpy as np

from gridtrain.analysis.statistics import bootstrap, noise
from gridtrain.analysis.statistics.distributions import (
    CONFIDENCE,
    deviation_bound,
    expected_luck,
    normal_quantile,
    t_quantile,
)
from gridtrain.grid.table import factorize
from gridtrain.search.aggregate import aggregate, moments, trimmed

_LEVEL = 0.965  # of one test among several: in simulations, this gives `CONFIDENCE` overall
_LEADERS = 8  # the configs whose noise says how lucky a winner can be
_NEGLIGIBLE = 0.1  # of the leader's deviation over seeds: a smaller gap beats nobody
_ODDS = 100  # against a config that is dropped as blown up
_STAKE = 0.9  # under 1, so that one perfect seed cannot cancel any number of blown-up ones


def tie_test(scores: np.ndarray, configs: np.ndarray, seeds: np.ndarray, how: str) -> "TieTest":
    """The test that suits the aggregate `how`. The arrays are as for `TieTest`."""
    if trimmed(np.bincount(configs), how).any():
        return TrimmedTieTest(scores, configs, seeds, how)
    return TieTest(scores, configs, seeds)


class TieTest:
    """Compares the means of configs that each have two or more seeds.

    Args:
        scores: [members]: lower is better.
        configs: [members]: each one's config, numbered from 0 from best to worst.
        seeds: [members]: each one's seed, numbered from 0.
    """

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, scores: np.ndarray, configs: np.ndarray, seeds: np.ndarray) -> None:
        self._scores, self._configs, self._seeds = scores, configs, seeds
        self._counts, self._means, self._stds = moments(scores, configs)
        self._resolution = noise.resolution(scores, self._stds)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def contenders(self, floor: float) -> np.ndarray:
        """[configs]: which are not shown to be worse than a leader.

        `floor` is the lowest score that is possible, or -inf.
        """
        left = ~self.blown_up(floor)
        # With fewer configs left, a leader can have had less luck, and so may beat more of them.
        while left.sum() > 1:
            beaten = self._beaten_among(left)
            if not (left & beaten).any():
                break
            left &= ~beaten
        return left

    def _beaten_among(self, left: np.ndarray) -> np.ndarray:
        """[configs]: which lose to a leader of the configs that the mask `left` picks."""
        leaders = np.flatnonzero(left)[:_LEADERS]
        luck = _luck_of_rivals(left.sum())
        errors = self._noise(leaders) / np.sqrt(self._counts[leaders])
        # A noisy best beats nobody, so the leader with the surest good score is asked too.
        reach = luck + t_quantile(self._counts[leaders] - 1, CONFIDENCE)
        surest = int((self._means[leaders] + reach * errors).argmin())

        beaten = np.zeros_like(left)
        is_duel = left.sum() == 2
        for index in {0, surest}:
            leader, error = leaders[index], errors[index]
            gaps, margins = self._gaps(leader, CONFIDENCE if is_duel else _LEVEL)
            # Two configs can move alike on a few seeds by chance, so the margin has a minimum.
            least = 0 if is_duel else normal_quantile() * np.sqrt(2) * error
            margins = np.maximum(margins, least) + luck * error  # NaN or inf beats nobody
            margins = np.maximum(margins, _NEGLIGIBLE * self._stds[leader])
            beaten[leader:] |= (gaps > margins)[leader:]
        return beaten

    def always_behind(self) -> np.ndarray:
        """[configs]: which are worse than the first on every one of their seeds."""
        behind = self._scores > self._by_seed(0)[self._seeds]
        return np.bincount(self._configs, behind) == self._counts

    def _by_seed(self, config: int) -> np.ndarray:
        """[seeds]: one config's scores, with NaN for the seeds that it lacks."""
        row, own = np.full(self._seeds.max() + 1, np.nan), self._configs == config
        row[self._seeds[own]] = self._scores[own]
        return row

    def _gaps(self, leader: int, level: float) -> tuple[np.ndarray, np.ndarray]:
        """[configs]: how far each is behind the leader, and the margin of a one-sided t-test.

        The test is paired on the seeds that both have, if there are two. If not, it is Welch's,
        with the degrees of freedom of the smaller sample.
        """
        shared, gaps, spreads = self._differences(leader)
        spreads = noise.with_resolution(spreads, self._resolution)
        paired = gaps, spreads / np.sqrt(shared), shared
        errors = self._stds / np.sqrt(self._counts)
        fewer = np.minimum(self._counts, self._counts[leader])
        unpaired = self._means - self._means[leader], np.hypot(errors, errors[leader]), fewer
        gaps, errors, counts = np.where(shared > 1, paired, unpaired)
        return gaps, t_quantile(counts - 1, level) * errors

    def _differences(self, leader: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[configs]: the count, mean and deviation of each one's differences from the leader."""
        return moments(self._scores - self._by_seed(leader)[self._seeds], self._configs)

    def _pair_deviations(self, leaders: np.ndarray) -> np.ndarray:
        """[leaders, leaders]: the deviation of each pair's difference. NaN if they do not pair."""
        table = np.array([self._by_seed(leader) for leader in leaders])
        table = table[:, ~np.isnan(table[0])]
        return np.array([(table - row).std(axis=1, ddof=1) for row in table])

    def _noise(self, leaders: np.ndarray) -> np.ndarray:
        """[leaders]: the deviation of each one's scores, apart from what a seed does to all.

        A few seeds can hide a config's noise, so it is raised to the leaders' pooled noise, as
        far as its own seeds allow at 99% confidence.
        """
        pairs = np.sort(self._pair_deviations(leaders), axis=1)
        own = np.fmin(self._stds[leaders], pairs[:, len(leaders) // 2])
        most = own * deviation_bound(self._counts[leaders] - 1, 0.99)
        return np.clip(noise.pooled(own), own, most)

    def blown_up(self, floor: float) -> np.ndarray:
        """[configs]: which have scores too large to come from a mean as good as the first's.

        A t-test cannot reject scores like 1e3, 1e20 and 1e38, whose spread is as large as their
        mean. Markov's inequality can, for any distribution with a floor: if its mean is at most
        `bound` above that, a product of score / bound exceeds k with a chance of at most 1 / k.
        """
        if np.isinf(floor):  # assume only that no seed is vastly better than all that were seen
            lowest = self._scores.min()
            floor = lowest - 100 * (abs(lowest) + np.ptp(self._scores[self._configs == 0]))
        excess = self._scores - floor
        if not excess.all():  # an exact zero stands for anything under the smallest score
            excess += excess[excess > 0].min(initial=1)
        logs = np.log(excess)
        counts, means, stds = moments(logs, self._configs)
        std = max(stds[0], np.median(stds[means < means[0] + np.log(10)]))
        reach = _luck_of_rivals(len(counts)) + t_quantile(counts[0] - 1, CONFIDENCE)
        bound = means[0] + std**2 / 2 + reach * std / np.sqrt(counts[0])  # as for a log-normal
        evidence = self._evidence(logs) - bound
        factors = np.logaddexp(np.log(1 - _STAKE), np.log(_STAKE) + evidence)
        blown_up = np.bincount(self._configs, factors) > np.log(_ODDS)
        return blown_up & (self._means > self._means[0])

    def _evidence(self, logs: np.ndarray) -> np.ndarray:
        """[members]: how much of each one's log score counts as having blown up."""
        return logs


class TrimmedTieTest(TieTest):
    """Compares medians or interquartile means, by the same steps.

    As in Yuen's test, each config's outer quarters are pulled in to its quartiles, so that an
    outlier blurs nothing, and only the seeds between them count as degrees of freedom. Standard
    errors come from a bootstrap, which is paired between configs that have the same seeds.
    """

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(
        self, scores: np.ndarray, configs: np.ndarray, seeds: np.ndarray, how: str
    ) -> None:
        """A score may be +inf, as long as its config's aggregate is finite."""
        sizes = np.bincount(configs)
        self._sizes, self._starts = sizes, np.cumsum(sizes) - sizes
        self._sorted = np.lexsort((scores, configs))

        cut = trimmed(sizes, "iqm")
        finite = np.bincount(configs, np.isfinite(scores)).astype(int)
        low = scores[self._nth(cut)]
        high = scores[self._nth(np.minimum(sizes - cut, finite) - 1)]
        super().__init__(np.clip(scores, low[configs], high[configs]), configs, seeds)

        self._untrimmed = TieTest(scores, configs, seeds)
        self._resolution = self._untrimmed._resolution  # pulled in, counts can look free of noise
        self._is_fragile = finite < sizes - cut
        self._means = aggregate(scores, configs, how)
        self._counts = sizes - 2 * cut
        self._draws = self._resampled(how)
        self._stds = self._draws.std(axis=1)
        self._seed_sets = _seed_sets(configs, seeds)

    def _resampled(self, how: str) -> np.ndarray:
        """[configs, resamples]: draws whose deviation is a standard error times √`_counts`."""
        scale: np.ndarray | int = 1
        if how == "iqm":
            # Yuen's error is that of the pulled-in mean. Trimming again would understate it.
            how, scale = "mean", self._sizes / self._counts
        centred = self._scores - self._means[self._configs]
        parts = list(bootstrap.tables(centred, self._configs, self._seeds))
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        draws = np.concatenate([bootstrap.resampled(table, how) for _, table in parts])[order]
        return draws * (scale * self._counts / np.sqrt(self._counts - 1))[:, None]

    def _nth(self, places: np.ndarray) -> np.ndarray:
        """[configs]: the member at one place, from 0, among each one's sorted scores."""
        return self._sorted[self._starts + places]

    def always_behind(self) -> np.ndarray:
        return self._untrimmed.always_behind()

    def _differences(self, leader: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shared = np.where(self._seed_sets == self._seed_sets[leader], self._counts, 0)
        spreads = (self._draws - self._draws[leader]).std(axis=1)
        return shared, self._means - self._means[leader], spreads

    def _pair_deviations(self, leaders: np.ndarray) -> np.ndarray:
        draws, sets = self._draws[leaders], self._seed_sets[leaders]
        return np.where(sets == sets[:, None], (draws - draws[:, None]).std(axis=2), np.nan)

    def _noise(self, leaders: np.ndarray) -> np.ndarray:
        """A leader with no result on over a quarter of its seeds may truly have none."""
        return np.where(self._is_fragile[leaders], np.inf, super()._noise(leaders))

    def _evidence(self, logs: np.ndarray) -> np.ndarray:
        """No more than the score that the sign test shows its config's median to be above."""
        places = (self._sizes - 1 - normal_quantile(CONFIDENCE) * np.sqrt(self._sizes)) // 2
        return np.minimum(logs, logs[self._nth(np.maximum(places, 0).astype(int))][self._configs])


def _luck_of_rivals(configs: int) -> float:
    """The expected luck, in standard errors, of the luckiest rival of one of these configs."""
    return expected_luck(max(configs - 1, 1))


def _seed_sets(configs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """[configs]: a number that is equal for configs that have the same seeds."""
    sets = [b""] * (configs.max() + 1)
    for rows, table in bootstrap.tables(seeds, configs, seeds):
        for config, own in zip(rows.tolist(), table, strict=True):
            sets[config] = own.tobytes()
    return factorize(sets)
