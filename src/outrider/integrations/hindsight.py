"""Bonuses in Stable-Baselines3's hindsight replay."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray


class HindsightBonuses:
    """HerReplayBuffer asks the task for the reward of a relabelled sample, which drops the bonus.
    This keeps each transition's bonus, and adds it to that reward before VecNormalize scales it.

    It stays on the buffer, and is pickled with it by `save_replay_buffer`.
    """

    def __init__(self, buffer: Any):
        self.buffer, self.bonuses = buffer, np.zeros_like(buffer.rewards)
        buffer.add, buffer._get_virtual_samples = self.add, self.relabelled_samples

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        self.bonuses[self.buffer.pos] = [info.get("intrinsic_reward", 0) for info in infos]
        type(self.buffer).add(self.buffer, obs, next_obs, action, reward, done, infos)

    def relabelled_samples(self, rows: NDArray, envs: NDArray, env: Any = None) -> Any:
        buffer, bonuses = self.buffer, self.bonuses[rows, envs, None]
        normaliser = SimpleNamespace(
            normalize_obs=lambda obs: buffer._normalize_obs(obs, env),
            normalize_reward=lambda reward: buffer._normalize_reward(reward + bonuses, env),
        )
        return type(buffer)._get_virtual_samples(buffer, rows, envs, normaliser)
