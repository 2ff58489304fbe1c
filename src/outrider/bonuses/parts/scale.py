"""The running divisor that puts every bonus on one scale."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry
from outrider.networks.state import Stateful

# For each method: the discount of the sums that it measures, and over how many it averages.
METHODS = {"rms": (0.0, np.inf), "returns": (0.99, np.inf), "recent": (0.98, 40_000.0)}
METHODS["none"] = METHODS["rms"]


class Scale(Stateful):
    """The divisor is 1 for "none", the bonuses' root mean square for "rms", and for "returns"
    the deviation of their discounted sums, as in RND. For "recent" it is the root mean square of
    the latest such sums, so a bonus that fades keeps a value of about 1. Bonuses are never centred.
    """

    saved = ("method", "carried", "count", "mean", "variance")

    def __init__(self, method: str, num_envs: int):
        super().__init__()
        self.method, self.carried = method, np.zeros(num_envs)
        self.count, self.mean, self.variance = 0, 0.0, 0.0

    def update(self, bonuses: NDArray, env: NDArray) -> NDArray:
        """Take in new bonuses, and return each one divided by the divisor just after it came.

        No bonus is scaled by later ones, so the result does not depend on the size of the batch.
        """
        if not np.isfinite(bonuses).all():
            raise FloatingPointError("The bonus is NaN or infinite; its network may have diverged.")
        gamma, window = METHODS[self.method]
        returns = filter_returns(self.carried, bonuses, env, gamma)
        self.count, self.mean, self.variance, divisors = _running_divisors(
            self.count, self.mean, self.variance, self.method == "returns", window, returns
        )
        return bonuses if self.method == "none" else (bonuses / divisors).astype(np.float32)

    @property
    def divisor(self) -> float:
        divisor = _divisor(self.count, self.mean, self.variance, self.method == "returns")
        return 1.0 if self.method == "none" else divisor


@entry
def filter_returns(carried: NDArray, bonuses: NDArray, env: NDArray, gamma: float) -> NDArray:
    """u ← γ·u + r, forward in time within each environment. Episodes do not reset it."""
    returns = np.zeros(len(bonuses))
    for row, owner in enumerate(env):
        returns[row] = carried[owner] = gamma * carried[owner] + bonuses[row]
    return returns


@entry
def _divisor(count: int, mean: float, variance: float, is_deviation: bool) -> float:
    # The first few returns have next to no spread, so their mean stands in for it and then fades.
    mean_weight = 1 / max(count, 1) if is_deviation else 1.0
    return np.sqrt(variance + mean_weight * mean * mean) or 1.0


@entry
def _running_divisors(
    count: int, mean: float, variance: float, is_deviation: bool, window: float, samples: NDArray
) -> tuple[int, float, float, NDArray]:
    """Welford's update. Returns the new statistics, and the divisor after each sample."""
    divisors = np.zeros(len(samples))
    for row, sample in enumerate(samples):
        count += 1
        shift = sample - mean
        mean += shift / min(count, window)
        variance += (shift * (sample - mean) - variance) / min(count, window)
        divisors[row] = _divisor(count, mean, variance, is_deviation)
    return count, mean, variance, divisors
