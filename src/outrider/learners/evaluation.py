"""Playing a network's evaluation episodes."""

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.core.evaluation import Episode
from outrider.core.success import UNTOLD
from outrider.envs.vector import VectorEnv
from outrider.learners.learner import Blueprint, Network


@torch.inference_mode()
def play(
    network: Network,
    blueprint: Blueprint,
    envs: VectorEnv,
    episodes: int,
    limit: int,
    seed: list[int],
) -> list[Episode]:
    """Each is given up after `limit` steps."""
    rng, played = np.random.default_rng(seed), list[Episode]()
    while len(played) < episodes:
        played += _one_episode_each(network, blueprint, envs, limit, rng)
    return played[:episodes]


def _one_episode_each(
    network: Network, blueprint: Blueprint, envs: VectorEnv, limit: int, rng: np.random.Generator
) -> list[Episode]:
    # Taking whichever episodes finish first would favour the short ones.
    count = envs.num_envs
    obs, memory = envs.reset(int(rng.integers(2**30))), network.start(count)
    rewards: list[NDArray] = []
    lengths, flags = np.zeros(count, int), np.full(count, UNTOLD)
    running, terminated = np.ones(count, bool), np.zeros(count, bool)
    while running.any() and len(rewards) < limit:
        actions, memory = network.choose(blueprint.pack(obs, (count,)), memory, rng)
        envs.send(blueprint.actions.to_env(actions.cpu().numpy()))
        step = envs.recv()
        rewards.append(step.reward.astype(float))
        lengths += running
        terminated |= running & step.terminated
        if step.flags is not None:
            flags[running] = step.flags[running]
        obs, running = step.obs, running & ~step.done
    return [
        Episode(own[: lengths[env]], terminated[env], not running[env], flags[env])
        for env, own in enumerate(np.transpose(rewards))
    ]
