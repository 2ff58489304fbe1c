"""A cheap task of any size, which nothing in Outrider was tuned to."""

import gymnasium
import numpy as np


class Drift(gymnasium.Env):
    """Each action pushes a point along a direction of its own. One far side of the cube pays."""

    def __init__(self, size):
        self.observation_space = gymnasium.spaces.Box(-1, 1, (size,))
        self.action_space = gymnasium.spaces.Discrete(6)
        self.pushes = np.random.default_rng(0).normal(0, 0.03, (6, size)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point = self.np_random.uniform(-0.1, 0.1, len(self.pushes[0])).astype(np.float32)
        return self.point, {}

    def step(self, action):
        self.point = np.minimum(np.maximum(self.point + self.pushes[action], -1), 1)
        arrived = bool(self.point[0] > 0.9)
        return self.point, float(arrived), arrived, False, {}


gymnasium.register("Drift-v0", Drift, max_episode_steps=100)
