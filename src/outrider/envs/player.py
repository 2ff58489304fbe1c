"""One Gymnasium environment, with what its steps return put in one plain form."""

import reprlib
from typing import Any

import gymnasium
import numpy as np

from outrider.core import success
from outrider.core.errors import RunError
from outrider.envs.members import Member
from outrider.envs.normalisers import Normalisers, RewardTap

# (observation, the task's reward, that reward as its wrappers rescale it, terminated, truncated)
Outcome = tuple[Any, float, float, bool, bool]


class Player:
    """`info` is the last step's, and `flag` the last that this episode has said of its success."""

    def __init__(self, env: gymnasium.Env, normalisers: Normalisers):
        self.env, rescaler = env, normalisers.of_rewards
        self.tap = RewardTap.beneath(env, rescaler) if rescaler else None
        self.flag, self.info = success.UNTOLD, dict[str, Any]()
        # A task whose passing score is negative only ever charges, so its aim is to end.
        spec = env.unwrapped.spec
        self.ends_at_its_goal = bool(spec and (spec.reward_threshold or 0) < 0)

    def reset(self, seed: int | None = None) -> Any:
        result = self.env.reset(seed=seed, options=None)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise RunError(
                "The environment's reset must return (observation, info), not "
                f"{reprlib.repr(result)}."
            )
        self.flag = min(success.read_flag(result[1] or {}, success.UNTOLD), 0)
        return result[0]

    def step(self, action: Any) -> Outcome:
        result = self.env.step(action)
        try:
            obs, reward, terminated, truncated, self.info = result
            if type(reward) is not float:
                reward = float(np.asarray(reward).item())
            terminated, truncated = bool(terminated), bool(truncated)
            if self.info:
                self.flag = success.read_flag(self.info, self.flag)
        except TypeError, ValueError, AttributeError:
            raise RunError(
                "The environment's step must return (observation, reward, terminated, truncated, "
                "info), with one number as the reward, two booleans and a dictionary, not "
                f"{reprlib.repr(result)}."
            ) from None
        if terminated and self.ends_at_its_goal and self.flag == success.UNTOLD:
            self.flag = 1
        if self.tap is None:
            return obs, reward, reward, terminated, truncated
        index = self.env.unwrapped.index if isinstance(self.env.unwrapped, Member) else 0
        return obs, self.tap.take(index), reward, terminated, truncated
