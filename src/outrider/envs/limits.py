"""How long a task's episodes may last."""

import math
import sys

import gymnasium
from gymnasium import wrappers

from outrider.envs.finite.env import FiniteEnv
from outrider.envs.minigrid import is_minigrid


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The wrappers from the outside in, then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limit(env: gymnasium.Env) -> int | None:
    """The steps after which the task cuts an episode, or None if it declares no limit.

    The environment is not reset. A BabyAI level sets its limit at each reset, so it has none
    before the first, and afterwards this is the current episode's.
    """
    *around, core = layers(env)
    limits = _own_limits(core)
    for wrapper in reversed(around):
        limits = [math.ceil(limit / _action_repeat(wrapper)) for limit in limits]
        if isinstance(wrapper, wrappers.TimeLimit):
            limits.append(wrapper._max_episode_steps)
    return min(limits, default=None)


def _own_limits(core: gymnasium.Env) -> list[int]:
    limits = [core.spec.max_episode_steps if core.spec else None]
    if isinstance(core, FiniteEnv):
        limits.append(core.mdp.horizon)
    if is_minigrid(core):
        limits.append(core.get_wrapper_attr("max_steps"))
    if is_instance(core, "ale_py.env", "AtariEnv"):
        frames = core.get_wrapper_attr("ale").getInt("max_num_frames_per_episode")
        # A pair is a range of random skips, and the shortest gives the longest episode.
        skip = core.get_wrapper_attr("_frameskip")
        limits.append(math.ceil(frames / (min(skip) if isinstance(skip, tuple) else skip)))
    return [int(limit) for limit in limits if limit]


def _action_repeat(wrapper: gymnasium.Env) -> int:
    """How many steps of the environment inside it make one step of the wrapper."""
    if isinstance(wrapper, wrappers.AtariPreprocessing):
        return wrapper.frame_skip
    if isinstance(wrapper, wrappers.RepeatAction):
        return wrapper.num_repeats
    if isinstance(wrapper, wrappers.MaxAndSkipObservation) or is_instance(
        wrapper, "stable_baselines3.common.atari_wrappers", "MaxAndSkipEnv"
    ):
        return wrapper.get_wrapper_attr("_skip")
    return 1


def is_instance(env: object, module: str, name: str) -> bool:
    """`isinstance` for an optional library's class, without the cost of importing the library."""
    return module in sys.modules and isinstance(env, getattr(sys.modules[module], name))
