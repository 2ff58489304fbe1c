"""Gymnasium wrappers that add β·r_i to the reward, and report both parts in `info`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from outrider.bonuses.base import Bonus
from outrider.bonuses.factory import BonusLike
from outrider.integrations.stream import DEFAULT_BETA, BonusStream, stacked


class BonusWrapper(gymnasium.Wrapper):
    """Put it outside any wrapper that records returns. Other keywords go to `make_bonus`."""

    def __init__(
        self,
        env: gymnasium.Env,
        bonus: BonusLike | Bonus,
        beta: float = DEFAULT_BETA,
        **options: Any,
    ):
        super().__init__(env)
        limit = env.spec.max_episode_steps if env.spec else None
        self.stream = BonusStream(
            bonus, beta, env.observation_space, env.action_space, 1, limit, options
        )
        self.bonus = self.stream.bonus

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**arguments)
        self.stream.start(stacked([obs]))
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        done = np.array([terminated or truncated])
        self.stream.add(stacked([action]), stacked([obs]), done, {})
        bonus = self.stream.score().item()
        info = {**info, "extrinsic_reward": reward, "intrinsic_reward": bonus}
        return obs, float(reward) + bonus, terminated, truncated, info


class VectorBonusWrapper(VectorWrapper):
    """The same for a vector environment, in any autoreset mode, with one bonus for all."""

    def __init__(
        self, env: VectorEnv, bonus: BonusLike | Bonus, beta: float = DEFAULT_BETA, **options: Any
    ):
        super().__init__(env)
        # The attribute first: every AtariVectorEnv writes its mode to one shared `metadata`.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        spaces = env.single_observation_space, env.single_action_space
        limit = env.spec.max_episode_steps if env.spec else None
        self.stream = BonusStream(bonus, beta, *spaces, env.num_envs, limit, options)
        self.bonus = self.stream.bonus
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        which = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        obs, info = self.env.reset(seed=seed, options=options)
        self.stream.start(obs, which)
        self._resetting &= ~which
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        done, finals = terminated | truncated, {}
        if self.mode == AutoresetMode.SAME_STEP:
            finals = {int(env): info["final_obs"][env] for env in np.flatnonzero(done)}
        self.stream.add(actions, obs, done, finals, valid=~self._resetting)
        bonus = self.stream.score()[0]
        self._resetting = done & (self.mode == AutoresetMode.NEXT_STEP)
        parts = {"extrinsic_reward": reward, "intrinsic_reward": bonus}
        info = {**info, **parts, **{f"_{key}": np.ones(self.num_envs, bool) for key in parts}}
        return obs, reward + bonus, terminated, truncated, info
