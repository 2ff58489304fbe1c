"""Cheap tasks of any size, which nothing in Outrider was tuned to."""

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


class Masked(Drift):
    """There are `size` actions, of which a random half is allowed at each step."""

    def __init__(self, size):
        super().__init__(16)
        self.action_space = gymnasium.spaces.Discrete(size)

    def action_masks(self):
        allowed = self.np_random.random(self.action_space.n) < 0.5
        allowed[0] = True
        return allowed

    def step(self, action):
        return super().step(action % 6)


class Instructed(gymnasium.ObservationWrapper):
    """Each episode comes with a new text of `size` words."""

    def __init__(self, size):
        super().__init__(Drift(16))
        text = gymnasium.spaces.Text(4 * size, charset="0123456789 ")
        self.observation_space = gymnasium.spaces.Dict(point=self.observation_space, text=text)

    def reset(self, *, seed=None, options=None):
        point, info = self.env.reset(seed=seed)
        words = self.np_random.integers(1000, size=self.observation_space["text"].max_length // 4)
        self.text = " ".join(map(str, words))
        return self.observation(point), info

    def observation(self, point):
        return {"point": point, "text": self.text}


class Noisy(gymnasium.ObservationWrapper):
    """`size` random numbers follow the point."""

    def __init__(self, size):
        super().__init__(Drift(16))
        self.observation_space, self.size = gymnasium.spaces.Box(-1, 1, (16 + size,)), size

    def observation(self, point):
        return np.concatenate([point, self.np_random.random(self.size, np.float32)])


class Drawn(gymnasium.ObservationWrapper):
    """The point is a white square on a fixed backdrop, in an image of `size` pixels a side."""

    def __init__(self, size):
        super().__init__(Drift(2))
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.backdrop = np.random.default_rng(0).integers(100, size=(size, size, 3), dtype=np.uint8)

    def observation(self, point):
        image, side = self.backdrop.copy(), len(self.backdrop) // 12
        top, left = ((point + 1) * 5.5 * side).astype(int)
        image[top : top + side, left : left + side] = 255
        return image


class Goals(gymnasium.Env):
    """Continuous actions move a point of `size` numbers, which must come near a random goal."""

    def __init__(self, size):
        point, self.action_space = (
            gymnasium.spaces.Box(-1, 1, (size,)),
            gymnasium.spaces.Box(-1, 1, (4,)),
        )
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys(keys, point))
        self.pushes = np.random.default_rng(0).normal(0, 0.03, (4, size)).astype(np.float32)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.abs(achieved_goal - desired_goal).mean(axis=-1) > 0.05)

    def observe(self):
        parts = {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}
        return {key: part.copy() for key, part in parts.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-2, 2, (2, 4)).astype("f4") @ self.pushes
        return self.observe(), {}

    def step(self, action):
        self.point = np.clip(self.point + action @ self.pushes, -1, 1)
        return self.observe(), self.compute_reward(self.point, self.goal, {}), False, False, {}


# Gymnasium cannot read the metadata of a wrapper's class, so each entry point is a function.
for task in (Drift, Masked, Instructed, Noisy, Drawn, Goals):
    gymnasium.register(
        f"{task.__name__}-v0", lambda size, task=task: task(size), max_episode_steps=100
    )
