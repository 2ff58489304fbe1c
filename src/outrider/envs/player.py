"""One Gymnasium environment, with what its steps return put in one plain form."""

import reprlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from outrider.core import success
from outrider.core.errors import RunError
from outrider.envs.masks import as_mask, choices_of, read_mask
from outrider.envs.members import Member
from outrider.envs.normalisers import Normalisers, RewardTap

# (observation, the task's reward, that reward as its wrappers rescale it, terminated, truncated)
Outcome = tuple[Any, float, float, bool, bool]


class Player:
    """`info` is the last step's, and `flag` the last that this episode has said of its success.

    If `masked`, each observation is a pair of the environment's own and its action mask.
    """

    def __init__(self, env: gymnasium.Env, normalisers: Normalisers, masked: bool = False):
        self.choices, self.space = choices_of(env.action_space) * masked, env.observation_space
        self.mask: NDArray = np.zeros(0, bool)
        if masked:
            self.space = spaces.Tuple([self.space, spaces.MultiBinary(sum(self.choices))])
            # From an action's options to their places in the mask.
            first = np.ravel(getattr(env.action_space, "start", 0))
            self.offsets = np.cumsum([0, *self.choices[:-1]]) - first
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
        return self._with_mask(*result, ended=False) if self.choices else result[0]

    def step(self, action: Any) -> Outcome:
        if self.choices:
            self._check_legal(action)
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
        if self.choices:
            obs = self._with_mask(obs, self.info, terminated or truncated)
        if self.tap is None:
            return obs, reward, reward, terminated, truncated
        index = self.env.unwrapped.index if isinstance(self.env.unwrapped, Member) else 0
        return obs, self.tap.take(index), reward, terminated, truncated

    def _with_mask(self, observation: Any, info: Any, ended: bool) -> tuple[Any, NDArray]:
        try:
            self.mask = as_mask(read_mask(self.env, info), self.choices)
        except ValueError as error:
            if not ended:
                raise RunError(str(error)) from None
            self.mask = np.ones(sum(self.choices), bool)  # Nothing more is chosen here.
        return observation, self.mask

    def _check_legal(self, action: Any) -> None:
        if not all(self.mask[np.ravel(action) + self.offsets].tolist()):
            raise RunError(f"The learner chose the action {action}, which the mask rules out.")
