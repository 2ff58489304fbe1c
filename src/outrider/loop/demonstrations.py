"""Recorded episodes, laid out as if the run's own environments had just played them."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from outrider.agents.network import NetworkSpec
from outrider.core import success
from outrider.core.transitions import Rollout, Transitions
from outrider.run.job import Demonstration


def as_rollouts(episodes: Sequence[Demonstration], spec: NetworkSpec) -> Iterator[Rollout]:
    """Without end. Whenever an environment finishes an episode, it takes up the next in turn."""
    length, num_envs = spec.settings.rollout, spec.settings.num_envs
    waiting = itertools.cycle(episodes)
    streams = [_steps(waiting, spec.settings.action_masks) for _ in range(num_envs)]
    rewards, steps = np.zeros(num_envs, success.REWARDS), [[next(stream) for stream in streams]]

    def tensor(array: NDArray) -> torch.Tensor:
        return torch.from_numpy(array).to(spec.device)

    while True:
        steps = [steps[-1], *([next(stream) for stream in streams] for _ in range(length))]
        obs, action, next_obs, reward, terminated, done, starts = (
            np.array([[step[column] for step in row] for row in steps]) for column in range(7)
        )
        ends = reward[:-1], terminated[:-1], done[:-1]
        rows = tensor(obs[:-1]), tensor(action[:-1]), tensor(next_obs[:-1])
        transitions = Transitions(*rows, *ends, env=np.tile(np.arange(num_envs), (length, 1)))
        outcomes = success.judge(rewards, *ends, np.full((length, num_envs), success.UNTOLD, "i1"))
        yield Rollout(transitions, outcomes, starts, tensor(obs[-1]), {})


def _steps(episodes: Iterator[Demonstration], masked: bool) -> Iterator[tuple]:
    for obs, actions, rewards, terminated, masks in episodes:
        obs = np.hstack([obs, masks.astype(obs.dtype)]) if masked else obs
        for t, reward in enumerate(rewards):
            done = t + 1 == len(rewards)
            yield obs[t], actions[t], obs[t + 1], reward, done and terminated[t], done, t == 0
