"""The running divisor that puts every bonus on one scale."""

import math

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry
from outrider.networks.state import Stateful


@entry
def filter_returns(carried: NDArray, bonuses: NDArray, env: NDArray, gamma: float) -> NDArray:
    """u ← γ·u + r, forward in time within each environment. Episodes do not reset it."""
    returns = np.zeros(len(bonuses))
    for row in range(len(bonuses)):
        carried[env[row]] = gamma * carried[env[row]] + bonuses[row]
        returns[row] = carried[env[row]]
    return returns


@entry
def _mean_and_variance(samples: NDArray) -> tuple[float, float]:
    """NumPy's own take longer than the network does, when a wrapper scores every step."""
    return samples.mean(), samples.var()


class Scale(Stateful):
    """The divisor is 1 for "none", the bonuses' root mean square for "rms", and for "returns"
    the deviation of their discounted sums, as in RND. Bonuses are never centred.
    """

    def __init__(self, method: str, num_envs: int, gamma: float = 0.99):
        super().__init__()
        self.method, self.gamma = method, gamma
        self.carried = np.zeros(num_envs)
        self.count, self.mean, self.variance = 0, 0.0, 0.0

    def update(self, bonuses: NDArray, env: NDArray) -> None:
        samples = bonuses.astype(np.float64)
        if not np.isfinite(samples).all():
            raise FloatingPointError("The bonus is NaN or infinite; its network may have diverged.")
        if self.method == "returns":
            samples = filter_returns(self.carried, samples, env, self.gamma)
        self.count += len(samples)
        mean, variance = _mean_and_variance(samples)
        share, shift = len(samples) / self.count, mean - self.mean
        self.mean += share * shift
        self.variance += share * (variance + (1 - share) * shift**2 - self.variance)

    @property
    def divisor(self) -> float:
        if self.method == "none":
            return 1.0
        # The first few returns have next to no spread, so the mean stands in for it and fades.
        mean_weight = 1.0 if self.method == "rms" else 1 / max(self.count, 1)
        return math.sqrt(self.variance + mean_weight * self.mean**2) or 1.0
