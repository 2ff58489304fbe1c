"""Goal environments, as Gymnasium-Robotics and Stable-Baselines3 define them."""

import copy
import warnings
from collections.abc import Callable

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.core.failures import describe_error
from outrider.envs.layers import layers
from outrider.envs.members import sample_of

ACHIEVED, DESIRED, METHOD = "achieved_goal", "desired_goal", "compute_reward"
TRIAL_STEPS = 7
# These may leave a few steps as they are, when every reward so far has been 0.
ALTERING = (
    gymnasium.RewardWrapper,
    gymnasium.wrappers.NormalizeReward,
    gymnasium.vector.VectorRewardWrapper,
    gymnasium.vector.VectorObservationWrapper,
    gymnasium.wrappers.vector.NormalizeReward,
)

# [batch, ...] achieved and desired goals → [batch] rewards
type GoalReward = Callable[[NDArray, NDArray], NDArray]


def has_goals(env: gymnasium.Env) -> bool:
    """Whether its own method can say what a step would have earned under another goal."""
    space, sample = env.observation_space, sample_of(env)
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        return False
    owners = [layer for layer in layers(sample) if hasattr(layer, METHOD)]
    if not owners or space[ACHIEVED] != space[DESIRED] or space[DESIRED].shape is None:
        return False
    try:
        fault = _why_unusable(env, owners[0])
    except Exception, SystemExit:  # Training will meet the same fault, and report it in full.
        return False
    if fault:
        warnings.warn(f"Goals will not be relabelled in hindsight, because {fault}.", stacklevel=1)
    return not fault


def _why_unusable(env: gymnasium.Env, owner: gymnasium.Env) -> str | None:
    """The method knows nothing of the wrappers outside its `owner`."""
    sample = sample_of(env)
    outside = layers(sample)[: layers(sample).index(owner)] + layers(env) * (env is not sample)
    seen, known = _trial(sample, owner)
    if any(isinstance(layer, ALTERING) for layer in outside) or not data_equivalence(seen, known):
        return f"a wrapper changes the goals or rewards that {METHOD} knows"
    try:
        goal_reward(env)(*seen[:2])
    except RunError:
        return f"{METHOD} does not take batches of goals with empty infos"
    return None


def _trial(env: gymnasium.Env, owner: gymnasium.Env) -> list[list[NDArray]]:
    """The achieved goals, desired goals and rewards of a few steps, as `env` gave them and as the
    `owner` inside it did. Both come from one play, since a task may ignore its seed.
    """
    from unittest import mock  # It loads asyncio, which would slow the start of every command.

    actions, ended, own_step = copy.deepcopy(env.action_space), True, owner.step
    seen: list[tuple] = []
    known: list[tuple] = []

    def noted(result: tuple, steps: list[tuple]) -> tuple:
        obs, reward, *_ = result
        steps.append((np.array(obs[ACHIEVED]), np.array(obs[DESIRED]), reward))
        return result

    actions.seed(0)
    with mock.patch.object(owner, "step", lambda action: noted(own_step(action), known)):
        for step in range(TRIAL_STEPS):
            if ended:
                env.reset(seed=step)
            ended = any(noted(env.step(actions.sample()), seen)[2:4])
    # As float32, since a wrapper may only have changed the type.
    return [[np.array(c, np.float32) for c in zip(*steps, strict=True)] for steps in (seen, known)]


def goal_reward(env: gymnasium.Env) -> GoalReward:
    method = sample_of(env).get_wrapper_attr(METHOD)
    dtype = env.observation_space[DESIRED].dtype  # type: ignore[index]

    def rewards(achieved: NDArray, desired: NDArray) -> NDArray:
        infos = np.full(len(achieved), {})
        try:
            return np.reshape(
                method(achieved.astype(dtype), desired.astype(dtype), infos), len(infos)
            )
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise RunError(
                f"{METHOD} must take batches of goals with empty infos, and return a reward for "
                f"each: {describe_error(error)}. To train without it, set hindsight=0."
            ) from error

    return rewards
