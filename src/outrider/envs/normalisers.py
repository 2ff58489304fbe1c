"""Wrappers that rescale observations or rewards by what they have seen so far.

A new copy of such an environment has seen nothing. So evaluation takes the statistics of
observations from training, and returns are read from beneath the rescaling of rewards.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from outrider.core.seeding import global_generators
from outrider.envs.layers import Layer, layers

# Begins the name of each statistic, which is stored beside the policy's weights.
PREFIX = "wrapper:"
PROBE_STEPS = 4
OF_OBSERVATIONS = wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation
OF_REWARDS = wrappers.NormalizeReward, wrappers.vector.NormalizeReward
NOT_STATISTICS = gymnasium.Env, VectorEnv, Layer, gymnasium.Space


class Normalisers(NamedTuple):
    """Names of wrappers' classes."""

    of_observations: tuple[str, ...] = ()
    of_rewards: str | None = None
    """The innermost."""


NO_NORMALISERS = Normalisers()


class _Tap(Layer):
    def __getattr__(self, name: str) -> Any:
        # A wrapper may reach for `self.env.anything`. A copy that is being made has no `env` yet.
        return getattr(object.__getattribute__(self, "env"), name)


class _Recorder(_Tap):
    """Keeps the observations and rewards that pass through it."""

    def __init__(self, env: Any, added_reward: float = 0.0):
        self.env, self.added_reward, self.seen = env, added_reward, list[Any]()

    def step(self, action: Any) -> Any:
        obs, reward, *rest = self.env.step(action)
        self.seen.append(copy.deepcopy((obs, reward + self.added_reward)))
        return obs, reward + self.added_reward, *rest


class RewardTap(_Tap):
    """Adds up each environment's rewards beneath a wrapper, until they are taken."""

    def __init__(self, env: Any):
        self.env, self.totals = env, np.zeros(getattr(env, "num_envs", 1))

    @classmethod
    def beneath(cls, env: gymnasium.Env, name: str) -> RewardTap:
        wrapper = [layer for layer in layers(env) if type(layer).__name__ == name][-1]
        if not isinstance(wrapper.env, cls):  # the members of a vector environment share one
            wrapper.env = cls(wrapper.env)
        return wrapper.env

    def reset(self, **arguments: Any) -> Any:
        self.totals[:] = 0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.totals += np.ravel(result[1])
        return result

    def take(self, index: int) -> float:
        total, self.totals[index] = self.totals.item(index), 0
        return total


def find_normalisers(env: gymnasium.Env) -> Normalisers:
    """Gymnasium's are known by their class, and any other by what it does. This uses `env` up."""
    observing, rewarding = [], []
    for wrapper in reversed(layers(env)[:-1]):
        drifts = [isinstance(wrapper, OF_OBSERVATIONS), isinstance(wrapper, OF_REWARDS)]
        if not type(wrapper).__module__.startswith(("gymnasium.", "outrider.")):
            drifts = np.logical_or(drifts, _drifts(wrapper)).tolist()
        observing += [type(wrapper).__name__] * drifts[0]
        rewarding += [type(wrapper).__name__] * drifts[1]
    return Normalisers(tuple(observing), next(iter(rewarding), None))


def _drifts(wrapper: Any) -> list[bool]:
    """Whether it changes the same observations, and the same rewards, in another way the second
    time that an episode is played.
    """
    # Most rewards are 0 in a sparse task, and no scale changes those.
    inner = wrapper.env = _Recorder(wrapper.env, added_reward=1.0)
    outer, plays = _Recorder(wrapper), []
    wrapper.action_space.seed(0)
    actions = [wrapper.action_space.sample() for _ in range(PROBE_STEPS)]
    for _ in range(2):
        with global_generators(0):
            outer.reset(seed=0)
            for action in copy.deepcopy(actions):
                if np.any(outer.step(action)[2:4]):
                    break
        plays.append((inner.seen, outer.seen))
        inner.seen, outer.seen = [], []
    wrapper.env = inner.env

    def repeats(side: int, column: int) -> bool:
        first, second = (tuple(step[column] for step in play[side]) for play in plays)
        return data_equivalence(first, second, exact=True)

    return [repeats(0, column) and not repeats(1, column) for column in (0, 1)]


def _holders(env: gymnasium.Env, names: tuple[str, ...]) -> Iterator[tuple[str, dict[Any, Any]]]:
    """The attributes of these wrappers, and of the objects and dictionaries that they keep."""

    def within(path: str, values: dict[Any, Any], depth: int) -> Iterator[Any]:
        yield path, values
        for key, value in values.items():
            inner = value if isinstance(value, dict) else getattr(value, "__dict__", None)
            is_own = not (callable(value) or isinstance(value, NOT_STATISTICS))
            if depth and inner and is_own and key not in ("_saved_kwargs", "_cached_spec"):
                yield from within(f"{path}.{key}", inner, depth - 1)

    chosen = [layer for layer in layers(env) if type(layer).__name__ in names]
    for number, wrapper in enumerate(chosen):
        yield from within(f"{PREFIX}{type(wrapper).__name__}.{number}", vars(wrapper), 2)


def read_statistics(env: gymnasium.Env, names: tuple[str, ...]) -> dict[str, NDArray]:
    return {
        f"{path}.{key}": np.array(value)
        for path, values in _holders(env, names)
        for key, value in values.items()
        if isinstance(value, int | float | np.number | np.ndarray) and not isinstance(value, bool)
    }


def wrapper_names(statistics: Mapping[str, NDArray]) -> tuple[str, ...]:
    return tuple({name.removeprefix(PREFIX).partition(".")[0] for name in statistics})


def write_statistics(env: gymnasium.Env, statistics: Mapping[str, NDArray], frozen: bool) -> None:
    """`frozen` also stops Gymnasium's own wrapper from moving them on."""
    for path, values in _holders(env, wrapper_names(statistics)):
        for key in values:
            if (saved := statistics.get(f"{path}.{key}")) is not None:
                values[key] = saved.copy()[()]
    for layer in layers(env):
        if frozen and statistics and isinstance(layer, OF_OBSERVATIONS):
            layer.update_running_mean = False
