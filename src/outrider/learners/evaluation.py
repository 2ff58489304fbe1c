"""Scoring a policy on environments of its own, by raw rewards."""

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.envs.vector import Envs
from outrider.learners.learner import Blueprint, Network


@torch.inference_mode()
def evaluate(
    network: Network, blueprint: Blueprint, envs: Envs, episodes: int, seed: list[int]
) -> tuple[float, float, float]:
    """The mean return of `episodes` episodes, raw and discounted, and the share of them that
    terminated instead of running out of time.
    """
    rng, rounds = np.random.default_rng(seed), -(-episodes // envs.num_envs)
    returns = np.hstack([_one_episode_each(network, blueprint, envs, rng) for _ in range(rounds)])
    raw, discounted, terminated = returns[:, :episodes].mean(axis=1)
    if not np.isfinite(raw):
        raise RunError("The environment's reward is NaN or infinite in an evaluation episode.")
    return float(raw), float(discounted), float(terminated)


def _one_episode_each(
    network: Network, blueprint: Blueprint, envs: Envs, rng: np.random.Generator
) -> NDArray:
    # Taking whichever episodes finish first would favour the short ones.
    obs, memory = envs.reset(int(rng.integers(2**30))), network.start(envs.num_envs)
    returns, running = np.zeros((3, envs.num_envs)), np.ones(envs.num_envs, bool)
    for t in range(blueprint.settings.horizon):
        actions, memory = network.choose(blueprint.pack(obs, (envs.num_envs,)), memory, rng)
        envs.send(blueprint.actions.to_env(actions.cpu().numpy()))
        step = envs.recv()
        earned = running * step.reward
        returns[0] += earned
        returns[1] += blueprint.settings.gamma**t * earned
        returns[2] += running & step.terminated
        obs, running = step.obs, running & ~step.done
        if not running.any():
            break
    return returns
