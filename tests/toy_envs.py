"""Small tasks with known optima."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), {}

    def begin(self):
        pass


class Counter(Toy):
    """0 → 1 → 2 → 3, where the episode ends or times out. `fault` strikes at step `when`."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, truncates=False, rewards=(0, 0, 1), fault=None, when=0):
        self.truncates, self.rewards, self.fault, self.when, self.steps = (
            truncates,
            rewards,
            fault,
            when,
            0,
        )

    def observe(self):
        return np.float32([np.nan if self.fault == "obs" and self.steps > self.when else self.t])

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        reward = (
            np.nan
            if self.fault == "reward" and self.steps > self.when
            else self.rewards[self.t - 1]
        )
        done = self.t == 3
        return (
            self.observe(),
            reward,
            done and not self.truncates,
            done and self.truncates,
            {"depth": self.t / 6},
        )


def _paint(shape, dtype, top):
    def show(cue):
        image = np.zeros(shape, dtype)
        image.reshape(2, -1)[cue] = top
        return image

    return spaces.Box(0, top, shape, dtype), show


# name → (space, how it shows a cue of 0 or 1)
OBSERVATIONS = {
    "box": (spaces.Box(-np.inf, np.inf, (2, 2)), lambda cue: np.full((2, 2), 50 + cue, np.float32)),
    "discrete": (spaces.Discrete(300, start=-7), lambda cue: 270 + cue),
    "multidiscrete": (spaces.MultiDiscrete([3, 4], start=[1, -2]), lambda cue: np.array([2, cue])),
    "multibinary": (spaces.MultiBinary(3), lambda cue: np.array([1, cue, 0], np.int8)),
    "tuple": (
        spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Discrete(2)]),
        lambda cue: (np.float32([0.5]), cue),
    ),
    "channels first": _paint((2, 9, 13), np.uint8, 255),
    "channels last": _paint((17, 10, 3 * 2), np.uint8, 255),
    "grey": _paint((10, 12), np.uint8, 255),
    "float image": _paint((8, 8, 1), np.float32, 1),
    "dict": (
        spaces.Dict(
            picture=spaces.Box(0, 255, (9, 9, 3), np.uint8),
            inner=spaces.Dict(level=spaces.Box(-1, 1, (1,)), kind=spaces.Discrete(3)),
        ),
        lambda cue: {
            "picture": np.zeros((9, 9, 3), np.uint8),
            "inner": {"level": np.float32([2 * cue - 1]), "kind": 1},
        },
    ),
}
# name → (space, whether an action answers a cue)
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=5), lambda action, cue: action == 5 + cue),
    "multidiscrete": (
        spaces.MultiDiscrete([2, 3]),
        lambda action, cue: list(action) == [cue, 2 - cue],
    ),
    "multibinary": (spaces.MultiBinary(2), lambda action, cue: list(action) == [cue, 1]),
    "box": (spaces.Box(10, 14, (1, 2)), lambda action, cue: ((action > 12) == cue).all()),
}


class Echo(Toy):
    """One step: answer the cue for a reward of 1."""

    def __init__(self, sees="multibinary", does="discrete"):
        self.observation_space, self.show = OBSERVATIONS[sees]
        self.action_space, self.answers = ACTIONS[does]

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return self.show(self.cue)

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observe(), float(self.answers(action, self.cue)), True, False, {}
