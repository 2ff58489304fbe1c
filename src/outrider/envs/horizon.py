"""The horizon that a bonus takes from another library's environment."""

import copy
import inspect
import math
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from outrider.envs.layers import is_instance, layers
from outrider.envs.limits import time_limit
from outrider.envs.minigrid import is_minigrid

# EnvPool gives this as the limit of a task that has none.
ENVPOOL_UNLIMITED = 2**31 - 1


def horizon_of(env: gymnasium.Env) -> int | None:
    if is_minigrid(env) and not env.unwrapped.get_wrapper_attr("max_steps"):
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
    if is_instance(core, "ale_py.vector_env", "AtariVectorEnv"):
        # It does not keep its arguments, so they are known only if `make_vec` recorded them.
        defaults = inspect.signature(type(core)).parameters
        given = core.spec.kwargs if core.spec else {}
        frames, skip = (
            given.get(name, defaults[name].default)
            for name in ("max_num_frames_per_episode", "frameskip")
        )
        return math.ceil(frames / skip)
    return core.spec.max_episode_steps if core.spec else None


def longest_horizon(envs: list[gymnasium.Env]) -> int | None:
    return max(filter(None, map(horizon_of, envs)), default=None)


def remote_horizon(venv: Any) -> int | None:
    """The horizon of a Stable-Baselines3 environment whose copies are in other processes.

    No function can be run on a copy there, and a copy or its spec may not survive pickling, so
    this reads the few attributes that `time_limit` would.
    """

    def read(name: str) -> Any:
        return venv.get_attr(name, [0])[0] if venv.has_attr(name) else None

    own = None
    if read("agent_view_size"):  # MiniGrid
        if not read("max_steps"):
            venv.env_method("reset", indices=[0])
        own = read("max_steps")
    elif venv.has_attr("ale") and (skip := read("_frameskip")):
        frames = read("_ezpickle_kwargs").get("max_num_frames_per_episode") or 0
        own = frames / (min(skip) if isinstance(skip, tuple) else skip)
    elif read("clock_rate") and venv.has_attr("mdp"):  # FiniteEnv
        own = read("mdp").horizon
    own = own and math.ceil(own / (read("frame_skip") or read("_skip") or 1))
    return min(filter(None, (own, read("_max_episode_steps"))), default=None)


def is_envpool(envs: Any) -> bool:
    return is_instance(envs, "envpool.python.envpool", "EnvPoolMixin")
