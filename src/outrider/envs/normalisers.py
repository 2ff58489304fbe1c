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
from numpy.typing import NDArray

from outrider.core.seeding import global_generators
from outrider.envs.layers import layers

# Begins the name of each statistic, which is stored beside the policy's weights.
PREFIX = "wrapper:"
PROBE_STEPS = 4


class Normalisers(NamedTuple):
    """Names of wrappers' classes."""

    of_observations: tuple[str, ...] = ()
    of_rewards: str | None = None
    """The innermost."""


NO_NORMALISERS = Normalisers()


class _Recorder(gymnasium.Wrapper):
    """Keeps the observations and rewards that pass through it."""

    def __init__(self, env: gymnasium.Env, added_reward: float = 0.0):
        super().__init__(env)
        self.added_reward = added_reward
        self.seen: list[tuple[Any, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)  # a wrapper may reach for `self.env.anything`

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        obs, reward, *rest = result
        self.seen.append(copy.deepcopy((obs, reward + self.added_reward)))
        return obs, reward + self.added_reward, *rest


class RewardTap(gymnasium.Wrapper):
    """Adds up the rewards beneath a wrapper, until they are taken."""

    total = 0.0

    @classmethod
    def beneath(cls, env: gymnasium.Env, name: str) -> RewardTap:
        wrapper: Any = [layer for layer in layers(env) if type(layer).__name__ == name][-1]
        wrapper.env = cls(wrapper.env)
        return wrapper.env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **arguments: Any) -> Any:
        self.total = 0.0
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += np.asarray(result[1]).item()
        return result

    def take(self) -> float:
        total, self.total = self.total, 0.0
        return total


def find_normalisers(env: gymnasium.Env) -> Normalisers:
    """Gymnasium's are known by their class, and any other by what it does. This uses `env` up."""
    around: list[Any] = layers(env)[-2::-1]
    observing = [w for w in around if isinstance(w, wrappers.NormalizeObservation)]
    rewarding = [w for w in around if isinstance(w, wrappers.NormalizeReward)]
    if unknown := [w for w in around if not type(w).__module__.startswith("gymnasium.")]:
        drifts = {id(wrapper): _drifts(wrapper) for wrapper in unknown}
        observing += [wrapper for wrapper in unknown if drifts[id(wrapper)][0]]
        rewarding += [wrapper for wrapper in unknown if drifts[id(wrapper)][1]]
    innermost = min(rewarding, key=around.index, default=None)
    return Normalisers(
        tuple(type(wrapper).__name__ for wrapper in observing),
        type(innermost).__name__ if innermost else None,
    )


def _drifts(wrapper: gymnasium.Wrapper) -> list[bool]:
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
                if any(outer.step(action)[2:4]):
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
            is_own = not (callable(value) or isinstance(value, gymnasium.Env | gymnasium.Space))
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
        if frozen and statistics and isinstance(layer, wrappers.NormalizeObservation):
            layer.update_running_mean = False
