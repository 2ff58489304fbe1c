"""Keeps an episode's last observation from being overwritten by the reset that follows it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium


class _CopiesFinalObservation(gymnasium.Wrapper):
    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs = copy.deepcopy(obs) if terminated or truncated else obs
        return obs, reward, terminated, truncated, info


@contextmanager
def copying_final_observations(vector: Any) -> Iterator[None]:
    """Step a SyncVectorEnv or a DummyVecEnv inside this. Both hold a final observation by
    reference while they reset, so an environment that reuses its array would lose it.
    """
    envs = vector.envs
    vector.envs = [_CopiesFinalObservation(env) for env in envs]
    try:
        yield
    finally:
        vector.envs = envs
