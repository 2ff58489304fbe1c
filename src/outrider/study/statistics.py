"""Intervals and comparisons. A sample is always one score for each seed, never for each episode."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit  # Student's quantile; scipy.stats takes far longer to import

ALPHA = 0.05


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
        size = float(np.fmax(abs(self.mean), self.margin)) or 1.0
        decimals = int(np.clip(3 - math.floor(math.log10(size)), 0, 3 if size >= 0.01 else 6))
        mean = f"{self.mean:,.{decimals}f}"
        return mean if math.isnan(self.margin) else f"{mean} ± {self.margin:,.{decimals}f}"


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
