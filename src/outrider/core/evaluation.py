"""How long evaluation episodes are played, and how they are scored."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from outrider.core import success
from outrider.core.errors import RunError
from outrider.core.settings import Settings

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
    """Means over episodes."""

    raw: float
    discounted: float
    success_rate: float
    """`success.UNTOLD` where the task does not show it."""
    termination_rate: float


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
    """The evaluations of one run. `longest` is the length of the longest recent episode in
    training.
    """

    def __init__(self, settings: Settings):
        self.settings, self.cut_at = settings, 0

    def step_limit(self, episodes: int, longest: int, final: bool) -> int:
        """The steps after which an episode is given up. Once that has happened, evaluations along
        the way wait less long, or they could take more time than training.
        """
        if not self.settings.whole_episodes:
            return self.settings.horizon
        patience = min(LONGEST_EPISODE, LONGEST_EVALUATION // episodes)
        return max(self.settings.horizon, 2 * longest, patience if final or not self.cut_at else 0)

    def trim(self, episodes: list[Episode], longest: int) -> list[Episode]:
        """How long an endless episode was waited for must not decide its return."""
        if not self.settings.whole_episodes or all(episode.ended for episode in episodes):
            return episodes
        longest = max([longest, *(len(e.rewards) for e in episodes if e.ended)])
        given_up = min(len(e.rewards) for e in episodes if not e.ended)
        self.cut_at = min(max(self.settings.horizon, 2 * longest), given_up)
        return [e._replace(rewards=e.rewards[: self.cut_at]) for e in episodes]

    def score(self, episodes: list[Episode], longest: int) -> Evaluation:
        episodes = self.trim(episodes, longest)
        raw = np.mean([episode.rewards.sum() for episode in episodes])
        if not np.isfinite(raw):
            raise RunError("The environment's reward is NaN or infinite in an evaluation episode.")
        return Evaluation(
            float(raw),
            float(np.mean([discounted_return(e.rewards, self.settings.gamma) for e in episodes])),
            success.success_rate(outcomes(episodes)),
            float(np.mean([episode.terminated for episode in episodes])),
        )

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
