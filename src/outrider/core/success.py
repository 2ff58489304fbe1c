"""What counts as success. Learners, evaluation and reports all use this one definition.

The task's own word decides: `info["is_success"]` or `info["success"]`. Where it gives none, an
episode succeeds if it ends with its only positive reward. Other episodes may do well without
showing it, such as those of a game with a score, and then there is no success rate to report.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from outrider.core.jit import entry, inlined

# A flag is 1 for success, 0 for failure, and UNTOLD where the task has not said.
UNTOLD = -1

# How an episode turned out:
#   UNFINISHED   it goes on, or Outrider cut it short
#   PAID         it earned rewards along the way, so its return is what counts
#   COSTLY       it paid varying costs until its time ran out
#   ENDED        it ended while every step cost something, whether at a goal or by dying
UNFINISHED, FAILED, SUCCEEDED, PAID, COSTLY, ENDED = range(6)
N_OUTCOMES = 6

# An episode's rewards so far. `lowest` and `highest` leave out the last one.
REWARDS = np.dtype([("steps", "i8"), ("lowest", "f8"), ("highest", "f8"), ("last", "f8")])


def read_flag(info: Mapping[str, Any], otherwise: int) -> int:
    told = info.get("is_success", info.get("success"))
    return otherwise if told is None else int(np.all(told))


@inlined
def add_reward(episode: Any, reward: float) -> None:
    if episode["steps"] == 1:
        episode["lowest"] = episode["highest"] = episode["last"]
    episode["lowest"] = min(episode["lowest"], episode["last"])
    episode["highest"] = max(episode["highest"], episode["last"])
    episode["steps"], episode["last"] = episode["steps"] + 1, reward


@inlined
def conclude(episode: Any, terminated: bool, flag: int) -> int:
    """The outcome of an episode that has just ended. Its record is cleared for the next."""
    lowest, highest, last = episode["lowest"], episode["highest"], episode["last"]
    episode["steps"], episode["lowest"], episode["highest"], episode["last"] = 0, 0.0, 0.0, 0.0
    if flag != UNTOLD:
        return SUCCEEDED if flag else FAILED
    if terminated and last > 0 and highest <= 0:
        return SUCCEEDED
    if max(highest, last) > 0:
        return PAID
    if highest < 0 and terminated and last >= lowest:
        return ENDED
    if highest < 0 and not terminated and lowest < highest:
        return COSTLY
    return FAILED


@entry
def judge(
    episodes: NDArray, rewards: NDArray, terminated: NDArray, done: NDArray, flags: NDArray
) -> NDArray:
    """The outcome at each of [T, N] steps. `episodes` carries each environment's REWARDS on."""
    outcomes = np.full(done.shape, UNFINISHED, np.int8)
    for t in range(len(done)):
        for env in range(len(episodes)):
            add_reward(episodes[env], rewards[t, env])
            if done[t, env]:
                outcomes[t, env] = conclude(episodes[env], terminated[t, env], flags[t, env])
    return outcomes


@inlined
def share_of_successes(counts: NDArray) -> float:
    """From the number of episodes with each outcome; UNTOLD if they do not show it."""
    if counts[PAID] or (counts[COSTLY] + counts[ENDED] and not counts[SUCCEEDED]):
        return UNTOLD
    episodes = 0
    for count in counts:
        episodes += count
    return counts[SUCCEEDED] / episodes


@entry
def success_rate(outcomes: NDArray) -> float:
    return share_of_successes(np.bincount(outcomes, minlength=N_OUTCOMES))
