"""Back ends that step many environments, all with one convention for episode ends."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import FilterObservation, TimeLimit
from numpy.typing import NDArray

from outrider.envs.discrete import MoveRecorder, finite_core
from outrider.envs.finite_env import FiniteEnv
from outrider.envs.make import EnvSource
from outrider.envs.task import is_unaltered, layers

NO_MOVES = np.zeros((0, 3), np.int64)


class Step(NamedTuple):
    """One real step of every environment."""

    obs: Any
    """What to act on next: a new episode's first observation where one has just ended."""
    reward: NDArray
    terminated: NDArray
    done: NDArray
    final_obs: Any
    """The true last observations of the episodes that ended, in order; None if none did."""
    info: dict[str, Any]


class Envs:
    """`send` may return before the environments have stepped; `recv` waits for them."""

    num_envs: int

    def reset(self, seed: int) -> Any:
        raise NotImplementedError

    def send(self, actions: NDArray) -> None:
        raise NotImplementedError

    def recv(self) -> Step:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def moves(self) -> NDArray:
        """The last (state, action, successor) of each environment, where states can be counted."""
        return NO_MOVES

    def set_clock(self, steps: int, rate: int) -> None:
        """Tell a world that changes how far training has come, and how fast it goes on."""

    def save(self) -> list[Any] | None:
        """The environments' whole state as plain data, or None where that is out of reach."""
        return None

    def load(self, saved: list[Any]) -> None:
        raise NotImplementedError


def select(observations: Any, rows: NDArray) -> Any:
    """Some rows of a batch of observations."""
    if isinstance(observations, dict):
        return {key: select(values, rows) for key, values in observations.items()}
    if isinstance(observations, tuple):
        return tuple(select(values, rows) for values in observations)
    return observations[rows]


class GymnasiumEnvs(Envs):
    """A Gymnasium vector environment in any autoreset mode."""

    def __init__(self, envs: VectorEnv):
        self.envs, self.num_envs = envs, envs.num_envs
        self.same_step = envs.autoreset_mode == AutoresetMode.SAME_STEP  # type: ignore[attr-defined]
        self.members: list[gymnasium.Env] = getattr(envs, "envs", [])
        self.finite = [core for core in map(finite_core, self.members) if core]
        self.counted: list[Any] = self.finite or [
            env for env in self.members if isinstance(env, MoveRecorder)
        ]

    @classmethod
    def of(
        cls, source: EnvSource, num_envs: int, counted: bool = False, processes: bool = False
    ) -> "GymnasiumEnvs":
        """`counted` environments report their `moves`. With `processes`, each has its own."""

        def make() -> gymnasium.Env:
            env = source.make()
            space = env.observation_space
            if isinstance(space, spaces.Dict) and {"mission", "image"} <= space.keys():
                # MiniGrid's sentences cannot be batched, and are never read.
                return FilterObservation(env, [key for key in space if key != "mission"])
            return MoveRecorder(env) if counted and not finite_core(env) else env

        if processes:
            import loky  # noqa: F401  (registers its way of spawning, which needs no main guard)

            options: dict[str, Any] = {"context": "loky", "shared_memory": False}
            return cls(
                AsyncVectorEnv([make] * num_envs, autoreset_mode=AutoresetMode.DISABLED, **options)
            )
        return cls(SyncVectorEnv([make] * num_envs, autoreset_mode=AutoresetMode.DISABLED))

    def reset(self, seed: int) -> Any:
        return self.envs.reset(seed=seed)[0]

    def send(self, actions: NDArray) -> None:
        self.actions = actions

    def recv(self) -> Step:
        obs, reward, terminated, truncated, info = self.envs.step(self.actions)
        done, final_obs = terminated | truncated, None
        if done.any() and self.same_step:
            space = self.envs.single_observation_space
            batch: Any = create_empty_array(space, int(done.sum()))
            final_obs = concatenate(space, info["final_obs"][done], batch)
            final = {
                k: v
                for k, v in info["final_info"].items()
                if isinstance(v, np.ndarray) and v.ndim == 1
            }
            info |= {
                key: np.where(done, values, info.get(key, False)) for key, values in final.items()
            }
        elif done.any():
            # Resetting by hand also cancels NEXT_STEP's reset, which is no real transition.
            final_obs = select(obs, done)
            obs = self.envs.reset(options={"reset_mask": done})[0]
        return Step(obs, reward, terminated, done, final_obs, info)

    def close(self) -> None:
        self.envs.close()

    def moves(self) -> NDArray:
        return np.array([env.last_move for env in self.counted]) if self.counted else NO_MOVES

    def set_clock(self, steps: int, rate: int) -> None:
        for core in self.finite:
            core.clock, core.clock_rate = steps, rate

    def save(self) -> list[Any] | None:
        known = all(map(is_unaltered, self.members))
        if not (known and self.finite and all(type(core) is FiniteEnv for core in self.finite)):
            return None
        return [(c.state, c.episode_steps, c.np_random.bit_generator.state) for c in self.finite]

    def load(self, saved: list[Any]) -> None:
        for env, core, state in zip(self.members, self.finite, saved, strict=True):
            core.state, core.episode_steps, core.np_random.bit_generator.state = state
            for layer in layers(env):
                if isinstance(layer, TimeLimit):
                    layer._elapsed_steps = core.episode_steps
