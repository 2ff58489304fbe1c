"""The back ends for any Gymnasium environment or vector environment, stepped in this process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from outrider.core.errors import RunError
from outrider.core.success import UNTOLD
from outrider.envs.finite.discrete import MoveRecorder, finite_core
from outrider.envs.finite.env import FiniteEnv
from outrider.envs.layers import is_unaltered, layers
from outrider.envs.members import Member
from outrider.envs.normalisers import read_statistics, write_statistics
from outrider.envs.player import Player
from outrider.envs.vector import Move, Observations, Step, VectorEnv, VectorSpec, batch_observations


class InLineEnvs(VectorEnv):
    """Stepped in turn. `SyncVectorEnv` does the same, but takes longer than a small environment."""

    def __init__(self, spec: VectorSpec):
        with ExitStack() as opened:  # so that a failure closes those that were made
            self.members = self._make(spec, opened)
            own = [(env.observation_space, env.action_space) for env in self.members]
            if any(pair != own[0] for pair in own):
                raise RunError(
                    f"{spec.source.name} has different spaces each time that it is made."
                )
            self._opened = opened.pop_all()
        self.num_envs, self.normalisers = len(self.members), spec.normalisers
        self.finite = [core for core in map(finite_core, self.members) if core]
        if spec.counted and not self.finite:
            self.members = [MoveRecorder(env) for env in self.members]
        self.players = [Player(env, spec.normalisers, spec.source.masked) for env in self.members]
        self.space = self.players[0].space

    def _make(self, spec: VectorSpec, opened: ExitStack) -> list[gymnasium.Env]:
        make = spec.source.make
        return [opened.enter_context(make(checked=index == 0)) for index in range(spec.num_envs)]

    def reset(self, seed: int) -> Observations:
        first = [player.reset(seed + index) for index, player in enumerate(self.players)]
        return batch_observations(self.space, first)

    def recv(self) -> Step:
        players = self.players
        seen, rewards, rescaled, terminations, truncations = zip(
            *map(Player.step, players, self.actions, strict=True), strict=True
        )
        terminated = np.array(terminations)
        done, obs, final_obs = terminated | truncations, list(seen), None
        self.infos, flags = [p.info for p in players], [p.flag for p in players]
        if finished := done.nonzero()[0].tolist():
            # Copied first, since a reset may write into the same array or dictionary.
            final_obs = batch_observations(self.space, [obs[index] for index in finished])
            for index in finished:
                self.infos[index] = dict(self.infos[index] or {})
                obs[index] = players[index].reset()
        return Step(
            batch_observations(self.space, obs),
            np.array(rewards),
            terminated,
            done,
            final_obs,
            lambda key: [(info or {}).get(key) for info in self.infos],
            np.array(flags, np.int8) if max(flags) != UNTOLD else None,
            np.array(rescaled) if self.normalisers.of_rewards else None,
        )

    def restart(self, which: NDArray) -> Observations:
        first = [self.players[index].reset() for index in which.nonzero()[0]]
        return batch_observations(self.space, first) if first else None

    def close(self) -> None:
        self._opened.close()

    def statistics(self) -> dict[str, NDArray]:
        # The last environment's, since that is where a decoupled exploiter acts.
        return read_statistics(self.members[-1], self.normalisers.of_observations)

    def adopt(self, statistics: Mapping[str, NDArray], frozen: bool) -> None:
        for env in self.members:
            write_statistics(env, statistics, frozen)

    def moves(self) -> Sequence[Move]:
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


class GivenEnvs(InLineEnvs):
    """The user's own vector environment, whose size outranks the one that is asked for."""

    def _make(self, spec: VectorSpec, opened: ExitStack) -> list[gymnasium.Env]:
        self.vector = opened.enter_context(spec.source.make()).get_wrapper_attr("members")
        return [Member(self.vector, index) for index in range(self.vector.count)]

    def reset(self, seed: int) -> Observations:
        self.vector.reset(seed)
        return super().reset(seed)

    def recv(self) -> Step:
        self.vector.step(self.actions)
        return super().recv()
