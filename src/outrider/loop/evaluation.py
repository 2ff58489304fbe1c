"""Playing a network's evaluation episodes side by side."""

import numpy as np
from numpy.typing import NDArray

from outrider.agents.network import PolicyNetwork
from outrider.core.success import UNTOLD
from outrider.envs.vector import VectorEnv
from outrider.run.evaluation import Episode


def play_episodes(
    network: PolicyNetwork, envs: VectorEnv, rng: np.random.Generator, count: int, limit: int
) -> list[Episode]:
    episodes: list[Episode] = []
    while len(episodes) < count:
        episodes += _play_round(network, envs, rng, limit)
    return episodes[:count]


def _play_round(
    network: PolicyNetwork, envs: VectorEnv, rng: np.random.Generator, limit: int
) -> list[Episode]:
    """One in each environment, since taking whichever finish first would favour the short ones."""
    count, spec = envs.num_envs, network.spec
    obs, memory = (
        envs.reset(int(rng.integers(2**30))),
        np.zeros((count, network.memory_width), "f4"),
    )
    rewards: list[NDArray] = []
    lengths, flags = np.zeros(count, int), np.full(count, UNTOLD)
    running, terminated = np.ones(count, bool), np.zeros(count, bool)
    while running.any() and len(rewards) < limit:
        actions, memory = network.choose(spec.observations.pack(obs, (count,)), memory, rng)
        envs.send(spec.actions.to_env(actions))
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
