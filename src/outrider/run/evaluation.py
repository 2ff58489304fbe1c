"""How long evaluation episodes are played, and how they are scored."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core import success
from outrider.core.errors import RunError
from outrider.envs.player import Player
from outrider.run.settings import Settings

# A policy may never end an episode of a task that has no time limit. These bound the steps that
# are spent on finding that out, in one episode and in one evaluation.
LONGEST_EPISODE, LONGEST_EVALUATION = 100_000, 1_000_000


class Episode(NamedTuple):
    rewards: NDArray
    terminated: bool
    truncated: bool
    flag: int
    """The last that the task said of its success."""

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class Evaluation(NamedTuple):
    """Means over episodes, or NaN where none was played."""

    eval_return: float = np.nan
    eval_discounted_return: float = np.nan
    success_rate: float = np.nan
    """`success.UNTOLD` where the task does not show it."""
    termination_rate: float = np.nan
    return_deviation: float = np.nan
    """The standard deviation of an episode's return."""
    episodes_played: float = np.nan

    @classmethod
    def of(cls, episodes: list[Episode], gamma: float) -> Evaluation:
        returns = np.array([episode.rewards.sum() for episode in episodes])
        if not np.isfinite(returns).all():
            raise RunError("The environment's reward is NaN or infinite in an evaluation episode.")
        return cls(
            float(returns.mean()),
            float(np.mean([discounted_return(episode.rewards, gamma) for episode in episodes])),
            success.success_rate(outcomes(episodes)),
            float(np.mean([episode.terminated for episode in episodes])),
            float(returns.std(ddof=1)) if len(returns) > 1 else np.nan,
            len(returns),
        )


def play_episode(
    policy: Callable[[Any], Any], player: Player, seed: int | None, limit: int
) -> Episode:
    observation, rewards = player.reset(seed), []
    for _ in range(limit):
        observation, reward, _, terminated, truncated = player.step(policy(observation))
        rewards.append(reward)
        if terminated or truncated:
            break
    return Episode(np.array(rewards), terminated, truncated, player.flag)


def discounted_return(rewards: NDArray, gamma: float) -> float:
    return float(rewards @ gamma ** np.arange(len(rewards)))


def outcomes(episodes: list[Episode]) -> NDArray:
    """One that was cut short is judged as if its time had run out."""
    lasts = np.cumsum([len(episode.rewards) for episode in episodes]) - 1
    rewards = np.concatenate([episode.rewards for episode in episodes])[:, None]
    terminated, done = np.zeros((2, *rewards.shape), bool)
    flags = np.full(rewards.shape, success.UNTOLD, np.int8)
    terminated[lasts, 0], done[lasts] = [episode.terminated for episode in episodes], True
    flags[lasts, 0] = [episode.flag for episode in episodes]
    if flags.max() != success.UNTOLD:
        flags = flags.clip(0)  # a task may mention success only when it happens
    return success.judge(np.zeros(1, success.REWARDS), rewards, terminated, done, flags)[lasts, 0]


class Evaluator:
    """The evaluations of one run."""

    def __init__(self, settings: Settings):
        self.settings, self.cut_at = settings, 0

    def evaluate(
        self, play: Callable[[int], list[Episode]], count: int, longest: int = 0, final: bool = True
    ) -> list[Episode]:
        """`play(limit)` plays `count` episodes, and gives each up after `limit` steps. `longest` is
        the length of the longest recent episode in training.
        """
        horizon = self.settings.horizon
        if not self.settings.whole_episodes:
            return play(horizon)
        # Once an episode has been given up, evaluations along the way wait less long, or they could
        # take more time than training.
        waited = min(LONGEST_EPISODE, LONGEST_EVALUATION // count) * (final or not self.cut_at)
        episodes = play(max(horizon, 2 * longest, waited))
        if all(episode.ended for episode in episodes):
            return episodes
        # How long an endless episode was waited for must not decide its return.
        longest = max([longest, *(len(e.rewards) for e in episodes if e.ended)])
        given_up = min(len(e.rewards) for e in episodes if not e.ended)
        self.cut_at = min(max(horizon, 2 * longest), given_up)
        return [e._replace(rewards=e.rewards[: self.cut_at]) for e in episodes]

    def report_cuts(self) -> list[str]:
        """Warn if any episode was given up, and return the same as notes for the report."""
        if not self.cut_at:
            return []
        note = (
            f"Some evaluation episodes of {self.settings.env} did not end, and were scored on "
            f"their first {self.cut_at:,} steps. Give the task a time limit, or set horizon."
        )
        warnings.warn(note, stacklevel=1)
        return [note]
