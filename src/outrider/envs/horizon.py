"""The time limit of an environment that another library holds, in this process or another."""

import copy
import math
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from outrider.envs import minigrid
from outrider.envs.atari import game as atari
from outrider.envs.layers import is_instance, layers
from outrider.envs.limits import time_limit

# EnvPool gives this as the limit of a task that has none.
ENVPOOL_UNLIMITED = 2**31 - 1


def horizon_of(env: gymnasium.Env) -> int | None:
    if minigrid.is_minigrid(env) and not minigrid.own_limit(env.unwrapped):
        # A BabyAI level sets its limit when it is reset. A copy is reset here, since seeding the
        # user's own environment would change its later episodes.
        *around, core = layers(env)
        env = copy.deepcopy(core)
        env.reset(seed=0)
        for wrapper in reversed(around):
            inner, env = env, copy.copy(wrapper)
            env.env = inner
    return time_limit(env)


def vector_horizon(envs: VectorEnv) -> int | None:
    """The longest horizon among a Gymnasium vector environment's copies."""
    core: Any = envs.unwrapped
    if isinstance(core, SyncVectorEnv):
        return longest_horizon(core.envs)
    if isinstance(core, AsyncVectorEnv):
        # Its own copies are in other processes. It finds its spaces in this same way.
        with closing(core.env_fns[0]()) as env:
            return horizon_of(env)
    if is_envpool(core):
        limit = core.config["max_episode_steps"]
        return limit if limit < ENVPOOL_UNLIMITED else None
    return atari.pool_limit(core) or (core.spec.max_episode_steps if core.spec else None)


def longest_horizon(envs: list[gymnasium.Env]) -> int | None:
    return max(filter(None, map(horizon_of, envs)), default=None)


def remote_horizon(venv: Any) -> int | None:
    """The horizon of a Stable-Baselines3 environment whose copies are in other processes.

    No function can be run on a copy there, and a copy or its spec may not survive pickling, so
    this reads the few attributes that `time_limit` would.
    """

    def read(name: str) -> Any:
        return venv.get_attr(name, [0])[0] if venv.has_attr(name) else None

    own: Any = minigrid.remote_limit(venv) or atari.remote_limit(venv)
    if read("clock_rate") and venv.has_attr("mdp"):  # FiniteEnv
        own = read("mdp").horizon
    own = own and math.ceil(own / (read("frame_skip") or read("_skip") or 1))
    return min(filter(None, (own, read("_max_episode_steps"))), default=None)


def is_envpool(envs: Any) -> bool:
    return is_instance(envs, "envpool.python.envpool", "EnvPoolMixin")
