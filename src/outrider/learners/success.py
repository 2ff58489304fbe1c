"""What counts as success, judged from rewards and endings alone.

A task either pays for reaching its goal, or charges for every step until it is reached.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from outrider.core.tally import RECENT_EPISODES


def reached_a_goal(rewards: NDArray, terminated: bool) -> bool:
    """Whether an episode was paid or, where every step costs, got itself to end."""
    return bool(rewards.max() > 0 or (terminated and rewards.max() < 0))


def shows_a_goal(rewards: NDArray, terminated: NDArray) -> bool:
    """The same for a rollout's steps, where a lower cost is something to aim for too."""
    every_step_costs = (terminated | (rewards < 0)).all()
    return bool(rewards.max() > 0 or (every_step_costs and (terminated.any() or np.ptp(rewards))))


def success_rate(recent_returns: Iterable[float], worst_return: float) -> float:
    """The share of the last 100 episodes that did better than the worst so far."""
    return sum(earned > worst_return for earned in recent_returns) / RECENT_EPISODES
