"""Resetting some members of a Gymnasium vector environment, and leaving the others as they are.

That is what `reset_mask` asks for, but some of Gymnasium's own classes refuse it or overlook it.
"""

import functools
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics
from numpy.typing import NDArray

from outrider.envs.layers import layers

# What these wrappers keep of each member's episode, and clear for all of them at any reset.
EPISODE_STATE = {
    NormalizeReward: ["accumulated_reward"],
    RecordEpisodeStatistics: ["episode_returns", "episode_lengths", "episode_start_times"],
}


def reset_some(envs: VectorEnv, which: NDArray) -> tuple[Any, Any]:
    """Returns the observations and infos of all members."""
    own_resets = {NormalizeObservation: _reset_normaliser, CartPoleVectorEnv: _reset_carts}
    kept = []
    with ExitStack() as undo:
        for layer in layers(envs):
            if reset := own_resets.get(type(layer)):
                layer.reset = functools.partial(reset, layer, which)
                undo.callback(delattr, layer, "reset")
            for name in EPISODE_STATE.get(type(layer), []):
                kept.append((layer, name, getattr(layer, name)[~which]))
        result = envs.reset(options={"reset_mask": which.copy()})
    for layer, name, values in kept:
        getattr(layer, name)[~which] = values
    return result


def _reset_normaliser(env: Any, which: NDArray, **arguments: Any) -> tuple[Any, Any]:
    """Its statistics are held still, or the others' observations would be counted twice."""
    obs, info = env.env.reset(**arguments)
    updates, env.update_running_mean = env.update_running_mean, False
    obs, env.update_running_mean = env.observations(obs), updates
    return obs, info


def _reset_carts(env: Any, which: NDArray, **arguments: Any) -> tuple[Any, Any]:
    env.state[:, which] = env.np_random.uniform(env.low, env.high, (4, which.sum()))
    env.steps[which], env.prev_done[which] = 0, False
    return env.state.T.astype(np.float32), {}
