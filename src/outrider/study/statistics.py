"""Intervals and comparisons. A sample is always one score for each seed, never for each episode."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit  # Student's quantile; scipy.stats takes far longer to import

ALPHA = 0.05
# A margin under this share of its mean is only rounding.
MIN_MARGIN = 1e-6


class Estimate(NamedTuple):
    mean: float
    margin: float
    """Half the width of the interval; NaN when the seeds cannot give one."""

    @property
    def above_zero(self) -> bool:
        return self.mean - self.margin > 0

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "–"
        if not self.margin > MIN_MARGIN * abs(self.mean):
            return rounded(self.mean) + " ± 0" * (not math.isnan(self.margin))
        # Digits beyond the margin's first two would only be noise.
        decimals = _decimals(self.margin, 2)
        return f"{_fixed(self.mean, decimals)} ± {_fixed(self.margin, decimals)}"


def rounded(number: float, digits: int = 3) -> str:
    """To so many significant digits, but never a count that is exact."""
    if number == int(number):
        return f"{int(number):,}"
    return _fixed(number, _decimals(number, digits))


def _decimals(size: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(size)))


def _fixed(number: float, decimals: int) -> str:
    return f"{round(number, decimals):z,.{max(decimals, 0)}f}"


def interval_of(mean: float, deviation: float, count: int) -> Estimate:
    """A 95% t interval, from a sample's mean, standard deviation and size."""
    return Estimate(mean, float(stdtrit(count - 1, 1 - ALPHA / 2)) * deviation / math.sqrt(count))


def mean_band(samples: NDArray) -> tuple[NDArray, NDArray]:
    """The mean over axis 0 and its 95% t margin, leaving out NaNs."""
    known = ~np.isnan(samples)
    count = known.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = samples.sum(axis=0, where=known, dtype=np.float64) / count
        deviations = samples - mean.astype(samples.dtype)
        squares = np.square(deviations, out=deviations).sum(axis=0, where=known, dtype=np.float64)
        return mean, stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt(squares / (count - 1) / count)


def mean_interval(sample: NDArray) -> Estimate:
    return Estimate(*map(float, mean_band(np.asarray(sample, float))))


def welch(first: NDArray, second: NDArray, alpha: float = ALPHA) -> Estimate:
    """The difference of two means, with Welch's interval."""
    first, second = (np.asarray(s, float)[~np.isnan(s)] for s in (first, second))
    if min(len(first), len(second)) == 0:
        return Estimate(math.nan, math.nan)
    difference = float(first.mean() - second.mean())
    if min(len(first), len(second)) < 2:
        return Estimate(difference, math.nan)
    if np.ptp(first) == np.ptp(second) == 0:
        # Sparse rewards often give each side one value. That split is evidence only if chance
        # would rarely deal it.
        by_chance = 2 / math.comb(min(len(first), 50) + min(len(second), 50), min(len(first), 50))
        return Estimate(difference, 0.0 if by_chance <= alpha else math.nan)
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in (first, second)])
    freedom = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
    return Estimate(difference, float(stdtrit(freedom, 1 - alpha / 2) * math.sqrt(variances.sum())))


class Ranking(NamedTuple):
    order: list[int]
    """Indices of the samples, highest mean first."""
    leads: list[Estimate]
    """The first one's lead over each of the others, in that order."""

    @property
    def has_winner(self) -> bool:
        return all(lead.above_zero for lead in self.leads)


def rank(samples: list[NDArray]) -> Ranking:
    """The leader is picked after the fact, so the intervals hold for all pairs at once."""
    means = np.nan_to_num([mean_interval(sample).mean for sample in samples], nan=-np.inf)
    order = np.argsort(-means, kind="stable").tolist()
    alpha = ALPHA / max(math.comb(len(samples), 2), 1)
    return Ranking(order, [welch(samples[order[0]], samples[i], alpha) for i in order[1:]])
