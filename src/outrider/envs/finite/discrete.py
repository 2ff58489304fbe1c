"""Numbering the observations of a discrete space."""

import math
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from outrider.envs.finite.env import FiniteEnv


def count_states(space: gymnasium.Space) -> int | None:
    """How many observations the space holds; None if it is not discrete."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return math.prod(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return 2 ** math.prod(space.shape)
    if isinstance(space, spaces.Tuple | spaces.Dict):
        counts = [count_states(inner) for inner in _members(space).values()]
        return None if None in counts else math.prod(filter(None, counts))
    return None


def _members(space: spaces.Tuple | spaces.Dict) -> dict[Any, gymnasium.Space]:
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else dict(space.spaces)


def state_index(space: gymnasium.Space, observation: Any, index: int = 0) -> int:
    """The observation read as a number in mixed radix, appended to the digits in `index`.

    Compiled code does not check bounds, so every observation is checked here.
    """
    if isinstance(space, spaces.Discrete) and isinstance(observation, int | np.integer):
        digits = [(int(observation) - int(space.start), int(space.n))]
    elif isinstance(space, spaces.Tuple | spaces.Dict):
        for key, inner in _members(space).items():
            index = state_index(inner, _member(observation, key), index)
        return index
    else:
        digits = _digits(space, observation)
    for digit, base in digits:
        if not 0 <= digit < base or digit != int(digit):
            raise ValueError(f"The observation {observation!r} is outside its space, {space}.")
        index = index * base + int(digit)
    return index


def _digits(space: Any, observation: Any) -> list[tuple[Any, int]]:
    """In Python's numbers, since small integer types would wrap around."""
    values = np.ravel(observation).tolist()
    if isinstance(space, spaces.MultiBinary):
        bases = [2] * math.prod(space.shape)
        starts = [0] * len(bases)
    else:
        bases = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
    if len(values) != len(bases):
        raise ValueError(f"The observation {observation!r} is outside its space, {space}.")
    return [(value - start, base) for value, start, base in zip(values, starts, bases, strict=True)]


def _member(observation: Any, key: Any) -> Any:
    try:
        return observation[key]
    except KeyError:
        # A stored run has only the text of a key such as an enum's member.
        return {str(name): value for name, value in observation.items()}[key]


class MoveRecorder(gymnasium.Wrapper):
    """Keeps `last_move` as `FiniteEnv` does, for any environment with discrete observations."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self.state = state_index(self.observation_space, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        successor = state_index(self.observation_space, result[0])
        self.last_move = self.state, int(action) - int(self.action_space.start), successor  # type: ignore[attr-defined]
        self.state = successor
        return result


def finite_core(env: gymnasium.Env) -> FiniteEnv | None:
    return env.unwrapped if isinstance(env.unwrapped, FiniteEnv) else None
