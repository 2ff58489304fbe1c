"""The back ends for any Gymnasium environment: in this process, or each in one of its own."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.envs.discrete import MoveRecorder, finite_core
from outrider.envs.finite_env import FiniteEnv
from outrider.envs.make import EnvSource
from outrider.envs.task import is_unaltered, layers
from outrider.envs.vector import Envs, Step, select
from outrider.envs.views import batch_observations, without_unread


class InLineEnvs(Envs):
    """Stepped in turn. `SyncVectorEnv` does the same, but takes longer than a small environment."""

    def __init__(self, source: EnvSource, num_envs: int, counted: bool = False):
        """`counted` environments report their `moves`."""
        self.num_envs, self.members = (
            num_envs,
            [without_unread(source.make()) for _ in range(num_envs)],
        )
        self.space = self.members[0].observation_space
        own = [(env.observation_space, env.action_space) for env in self.members]
        if any(pair != own[0] for pair in own):
            raise RunError(f"{source.name} has different spaces each time that it is made.")
        self.finite = [core for core in map(finite_core, self.members) if core]
        if counted and not self.finite:
            self.members = [MoveRecorder(env) for env in self.members]

    def reset(self, seed: int) -> Any:
        first = [
            env.reset(seed=seed + index, options=None)[0] for index, env in enumerate(self.members)
        ]
        return batch_observations(self.space, first)

    def recv(self) -> Step:
        obs, infos, reward = [], [], np.zeros(self.num_envs)
        terminated, done = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        for index, env in enumerate(self.members):
            outcome = env.step(self.actions[index])
            try:
                seen, reward[index], ended, truncated, info = outcome
                terminated[index], done[index] = ended, ended or truncated
            except TypeError, ValueError:
                raise RunError(
                    "The environment's step must return (observation, reward, terminated, "
                    "truncated, info), with one number as the reward and two booleans, not "
                    f"{reprlib.repr(outcome)}."
                ) from None
            obs.append(seen)
            infos.append(info)
        final_obs = None
        if finished := done.nonzero()[0].tolist():
            # Copied first, since a reset may write into the same array or dictionary.
            final_obs = batch_observations(self.space, [obs[index] for index in finished])
            for index in finished:
                infos[index] = dict(infos[index])
                obs[index], _ = self.members[index].reset(seed=None, options=None)

        def read(key: str) -> Any:
            return [info.get(key) for info in infos]

        return Step(batch_observations(self.space, obs), reward, terminated, done, final_obs, read)

    def close(self) -> None:
        for env in self.members:
            env.close()

    def moves(self) -> Sequence[tuple[int, int, int]]:
        recorders: list[Any] = self.finite or self.members
        return [recorder.last_move for recorder in recorders]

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


class ProcessEnvs(Envs):
    def __init__(self, source: EnvSource, num_envs: int):
        import loky  # noqa: F401  (registers its way of spawning, which needs no main guard)

        self.num_envs = num_envs
        self.envs = AsyncVectorEnv(
            [lambda: without_unread(source.make())] * num_envs,
            shared_memory=False,
            context="loky",
            autoreset_mode=AutoresetMode.DISABLED,
        )

    def reset(self, seed: int) -> Any:
        return self.envs.reset(seed=seed)[0]

    def send(self, actions: NDArray) -> None:
        self.envs.step_async(actions)

    def recv(self) -> Step:
        obs, reward, terminated, truncated, info = self.envs.step_wait()
        done, final_obs = terminated | truncated, None
        if done.any():
            final_obs = select(obs, done)
            obs = self.envs.reset(options={"reset_mask": done})[0]

        def read(key: str) -> Any:
            return info[key] if np.all(info.get(f"_{key}", False)) else None

        return Step(obs, reward, terminated, done, final_obs, read)

    def close(self) -> None:
        self.envs.close()
