"""Statistics across tasks (Agarwal et al., 2021). A method's scores are one array for each task,
and tasks weigh equally however many seeds they have.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.study.statistics import ALPHA

Scores = list[NDArray]
# With fewer seeds in any task, a bootstrap's interval is far too narrow, so none is given.
MIN_SEEDS = 5
RESAMPLES, MAX_DRAWS = 2000, 200


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f}" + (
            "" if np.isnan(self.low) else f" [{self.low:.2f}, {self.high:.2f}]"
        )


def interquartile_mean(tasks: Scores) -> NDArray:
    """The mean of the middle half of all runs. Seeds are the last axis."""
    values = np.concatenate(tasks, axis=-1)
    weights = np.concatenate(
        [np.full(task.shape[-1], 1 / task.shape[-1] / len(tasks)) for task in tasks]
    )
    order = values.argsort(axis=-1)
    middle = np.diff(weights[order].cumsum(axis=-1).clip(0.25, 0.75), axis=-1, prepend=0.25)
    return 2 * (middle * np.take_along_axis(values, order, axis=-1)).sum(axis=-1)


def probability_of_improvement(first: Scores, second: Scores) -> NDArray:
    """The chance that a run of `first` beats one of `second` on a random task; ties count half."""
    from scipy.stats import rankdata

    chances = []
    for own, other in zip(first, second, strict=True):
        n, m = own.shape[-1], other.shape[-1]
        ranks = rankdata(np.concatenate([own, other], axis=-1), axis=-1)
        chances.append((ranks[..., :n].sum(axis=-1) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, axis=0)


def profile(tasks: Scores, levels: NDArray) -> NDArray:
    """The share of runs that score above each level."""
    return np.mean([(task[..., None, :] > levels[:, None]).mean(axis=-1) for task in tasks], axis=0)


def bootstrap(
    statistic: Callable[..., NDArray], *methods: Scores
) -> tuple[NDArray, NDArray, NDArray]:
    """A statistic and the ends of its 95% interval, resampling seeds within each task."""
    value, sizes = statistic(*methods), [len(task) for method in methods for task in method]
    if min(sizes) < MIN_SEEDS:
        return value, value * np.nan, value * np.nan
    # Drawing n − 1 of n removes the bootstrap's bias towards narrow intervals. Of very many
    # seeds a share is drawn, and the spread scaled back.
    rng, share = np.random.default_rng(0), min(1.0, MAX_DRAWS / (max(sizes) - 1))
    resampled = [
        [rng.choice(task, (RESAMPLES, max(1, round(share * (len(task) - 1))))) for task in method]
        for method in methods
    ]
    low, high = np.quantile(statistic(*resampled), [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return value, value + (low - value) * share**0.5, value + (high - value) * share**0.5


def steps_to_reach(
    curves: NDArray, steps: NDArray, level: float, budget: int
) -> tuple[NDArray, NDArray]:
    """When each seed's curve first reached the level, and whether it did. One that never did
    counts at the budget, since dropping it would flatter the method that fails most.
    """
    reached = curves >= level
    solved = reached.sum(axis=1) > 0
    return np.where(solved, steps[reached.argmax(axis=1)], budget).astype(float), solved
