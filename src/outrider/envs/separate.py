"""Environments that are stepped apart, so that any of them can be left standing."""

import numpy as np
from numpy.typing import NDArray

from outrider.envs.vector import Observations, Step, VectorEnv, concatenate


class SeparateEnvs(VectorEnv):
    """For evaluating in Atari games. A pool steps all of its emulators or none, and one episode
    can last twenty times as long as the others.
    """

    def __init__(self, members: list[VectorEnv]):
        self.members, self.num_envs = members, len(members)

    def reset(self, seed: int) -> Observations:
        self.running = np.ones(self.num_envs, bool)
        self.obs = concatenate([env.reset(seed + index) for index, env in enumerate(self.members)])
        return self.obs

    def send(self, actions: NDArray) -> None:
        for index in self.running.nonzero()[0]:
            self.members[index].send(actions[index : index + 1])

    def recv(self) -> Step:
        """An environment whose episode has ended stands still until the next `reset`."""
        reward, terminated = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        for index in self.running.nonzero()[0]:
            step = self.members[index].recv()
            self.obs[index], reward[index] = step.obs[0], step.reward[0]
            terminated[index], self.running[index] = step.terminated[0], not step.done[0]
        return Step(self.obs, reward, terminated, ~self.running, None)

    def close(self) -> None:
        for env in self.members:
            env.close()
