"""The running divisor that puts every bonus on one scale."""

import math

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry
from outrider.networks.state import Stateful

# How many steps "recent" averages over, and its discount.
RECENT, RECENT_GAMMA = 40_000.0, 0.98
# The discount of "returns", as in RND.
GAMMA = 0.99


@entry
def filter_returns(carried: NDArray, bonuses: NDArray, env: NDArray, gamma: float) -> NDArray:
    """u ← γ·u + r, forward in time within each environment. Episodes do not reset it."""
    returns = np.zeros(len(bonuses))
    for row in range(len(bonuses)):
        carried[env[row]] = gamma * carried[env[row]] + bonuses[row]
        returns[row] = carried[env[row]]
    return returns


@entry
def _divisor(count: int, mean: float, variance: float, of_returns: bool) -> float:
    # The first few returns have next to no spread, so the mean stands in for it and fades.
    mean_weight = 1 / max(count, 1) if of_returns else 1.0
    square = variance + mean_weight * mean * mean
    return math.sqrt(square) if square > 0 else 1.0


@entry
def _running_divisors(
    count: int, mean: float, variance: float, of_returns: bool, window: float, samples: NDArray
) -> tuple[int, float, float, NDArray]:
    """Welford's update. Returns the new statistics, and the divisor after each sample."""
    divisors = np.zeros(len(samples))
    for row, sample in enumerate(samples):
        count += 1
        shift = sample - mean
        mean += shift / min(count, window)
        variance += (shift * (sample - mean) - variance) / min(count, window)
        divisors[row] = _divisor(count, mean, variance, of_returns)
    return count, mean, variance, divisors


class Scale(Stateful):
    """The divisor is 1 for "none", the bonuses' root mean square for "rms", and for "returns"
    the deviation of their discounted sums, as in RND. For "recent" it is the root mean square of
    the latest such sums, so a bonus that fades keeps a value of about 1. Bonuses are never centred.
    """

    saved = ("method", "carried", "count", "mean", "variance")

    def __init__(self, method: str, num_envs: int):
        super().__init__()
        self.method = method
        self.carried = np.zeros(num_envs)
        self.count, self.mean, self.variance = 0, 0.0, 0.0

    def update(self, bonuses: NDArray, env: NDArray) -> NDArray:
        """Take in new bonuses, and return each one divided by the divisor just after it came.

        No bonus is scaled by later ones, so the result does not depend on the size of the batch.
        """
        samples = bonuses.astype(np.float64)
        if not np.isfinite(samples).all():
            raise FloatingPointError("The bonus is NaN or infinite; its network may have diverged.")
        window, gamma = (RECENT, RECENT_GAMMA) if self.method == "recent" else (1e300, GAMMA)
        if self.method in ("returns", "recent"):
            samples = filter_returns(self.carried, samples, env, gamma)
        self.count, self.mean, self.variance, divisors = _running_divisors(
            self.count, self.mean, self.variance, self.method == "returns", window, samples
        )
        return bonuses if self.method == "none" else (bonuses / divisors).astype(np.float32)

    @property
    def divisor(self) -> float:
        if self.method == "none":
            return 1.0
        return _divisor(self.count, self.mean, self.variance, self.method == "returns")
