"""An environment's observations, put in the form that the back ends batch."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces, wrappers

from outrider.core import minigrid
from outrider.core.errors import RunError


def declare_symbols(env: gymnasium.Env) -> gymnasium.Env:
    space: Any = env.observation_space
    if not (minigrid.is_minigrid(env) and minigrid.could_be_symbols(space)):
        return env
    symbols = spaces.MultiDiscrete(np.broadcast_to(minigrid.CELL_CODES, space.shape), np.uint8)
    return wrappers.TransformObservation(env, lambda grid: grid, symbols)


def without_unread(env: gymnasium.Env) -> gymnasium.Env:
    """MiniGrid's sentences cannot be batched, and are never read."""
    space: Any = env.observation_space
    if not minigrid.has_mission(space):
        return env
    return wrappers.FilterObservation(env, [*space.keys() - {"mission"}])


def batch_observations(space: Space, observations: Sequence[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        try:
            return {
                key: batch_observations(space[key], [one[key] for one in observations])
                for key in space
            }
        except KeyError as error:
            raise RunError(f"The environment's observation lacks the key {error}.") from None
    if isinstance(space, spaces.Tuple):
        return tuple(map(batch_observations, space, zip(*observations, strict=True), strict=True))
    return np.array(observations)
