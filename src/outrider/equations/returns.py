"""Returns, value targets and advantages."""

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry


@entry
def vtrace(
    rewards: NDArray,
    values: NDArray,
    next_values: NDArray,
    discounts: NDArray,
    continues: NDArray,
    ratios: NDArray,
    trace_decay: float,
) -> tuple[NDArray, NDArray]:
    """V-trace (Espeholt et al., 2018) with ρ̄ = c̄ = 1, on [T, N] arrays.

    `ratios` is π/μ. `discounts` is 0 where there is nothing to bootstrap from, and `continues` is
    false where step t + 1 belongs to another episode. Returns the value targets, and advantages
    that ρ has not been applied to. Where every ratio is 1, these are exactly GAE(λ).
    """
    targets, advantages = np.zeros_like(values), np.zeros_like(values)
    for env in range(values.shape[1]):
        correction = 0.0  # the next step's target minus its value
        for t in range(values.shape[0] - 1, -1, -1):
            td_error = rewards[t, env] + discounts[t, env] * next_values[t, env] - values[t, env]
            onward = discounts[t, env] * trace_decay * continues[t, env] * correction
            advantages[t, env] = td_error + onward
            correction = min(ratios[t, env], 1.0) * advantages[t, env]
            targets[t, env] = values[t, env] + correction
    return targets, advantages


def n_step_returns(
    rewards: NDArray, within: NDArray, terminated: NDArray, gamma: float
) -> tuple[NDArray, NDArray]:
    """Σ γᵏ·r_k over [batch, n] chains of steps, and the discount of the value that follows each.

    `within` is false past a chain's end. A time limit ends a chain but still bootstraps, and only
    one that `terminated` does not.
    """
    returns = (within * rewards) @ gamma ** np.arange(rewards.shape[1])
    return returns, gamma ** within.sum(axis=1) * ~terminated


@entry
def returns_to_go(rewards: NDArray, gamma: float, final_value: float) -> NDArray:
    """R_t = r_t + γ·R_{t+1} along one episode."""
    returns, onward = np.zeros(len(rewards), np.float32), final_value
    for t in range(len(rewards) - 1, -1, -1):
        returns[t] = onward = rewards[t] + gamma * onward
    return returns


@entry
def finished_returns(unfinished: NDArray, rewards: NDArray, done: NDArray) -> NDArray:
    """The returns of the episodes that end in a [T, N] rollout. `unfinished` carries the rest."""
    returns, count = np.zeros(done.sum()), 0
    for t in range(len(done)):
        for env in range(len(unfinished)):
            unfinished[env] += rewards[t, env]
            if done[t, env]:
                returns[count], unfinished[env] = unfinished[env], 0.0
                count += 1
    return returns
