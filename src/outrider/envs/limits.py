"""How long a task's episodes may last."""

import math
from typing import Any

import gymnasium
from gymnasium import wrappers

from outrider.envs import minigrid
from outrider.envs.atari import game as atari
from outrider.envs.finite.env import FiniteEnv
from outrider.envs.layers import layers


def time_limit(env: gymnasium.Env) -> int | None:
    """The steps after which the task cuts an episode, or None if it declares no limit."""
    *around, core = layers(env)
    own = [
        core.spec and core.spec.max_episode_steps,
        isinstance(core, FiniteEnv) and core.mdp.horizon,
        minigrid.own_limit(core),
        atari.own_limit(core),
    ]
    limits = [int(limit) for limit in own if limit]
    for wrapper in reversed(around):
        limits = [math.ceil(limit / _action_repeat(wrapper)) for limit in limits]
        if isinstance(wrapper, wrappers.TimeLimit):
            limits.append(wrapper._max_episode_steps)
    return min(limits, default=None)


def _action_repeat(wrapper: Any) -> int:
    """How many steps of the environment inside it make one step of the wrapper."""
    if isinstance(wrapper, wrappers.RepeatAction):
        return wrapper.num_repeats
    if isinstance(wrapper, wrappers.MaxAndSkipObservation):
        return wrapper._skip
    return atari.frame_skip(wrapper)
