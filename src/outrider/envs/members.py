"""A user's Gymnasium vector environment, seen as the single environments that it is made of.

Outrider begins a new episode as soon as one ends. Unless the vector environment does so too, the
members that have finished are reset through Gymnasium's `reset_mask`, so it never spends a step
on a reset.
"""

import copy
import warnings
from contextlib import ExitStack, nullcontext
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from outrider.core.errors import RunError, UsageError
from outrider.envs.final_observations import copying_final_observations
from outrider.envs.layers import Layer, layers
from outrider.envs.partial_reset import reset_some


class Members:
    """Steps them all at once, and keeps what each one's `step` and `reset` are to return."""

    def __init__(self, envs: VectorEnv, owned: bool):
        self.envs, self.count, self.core = envs, envs.num_envs, layers(envs)[-1]
        if envs.closed:
            raise UsageError(
                "The vector environment has been closed. Give an open one as it is, or a function "
                "that makes a new environment each time."
            )
        # The attribute comes first, since vector environments of one class share their metadata.
        mode = getattr(self.core, "autoreset_mode", envs.metadata.get("autoreset_mode"))
        if mode is None:
            raise UsageError('The vector environment must declare metadata["autoreset_mode"].')
        self.same_step = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        self.space = batch_space(envs.single_observation_space, self.count)
        self.opened = ExitStack()
        if owned:
            self.opened.callback(envs.close)
        # One of the environments inside, whose class and wrappers can be looked at.
        self.sample: gymnasium.Env | None = None
        if isinstance(self.core, SyncVectorEnv):
            self.sample = self.core.envs[0]
        elif isinstance(self.core, AsyncVectorEnv):
            self.sample = self.opened.enter_context(self.core.env_fns[0]())

    def reset(self, seed: int | None) -> None:
        obs, info = self.envs.reset(seed=seed)
        self.answers: dict[str, Any] = {}
        self.obs, self.ended = list(iterate(self.space, obs)), np.zeros(self.count, bool)
        self.firsts = dict(enumerate(zip(self.obs, _split(info, self.count), strict=True)))

    def step(self, actions: NDArray) -> None:
        if self.ended.any():
            self._reset_ended()
        at_risk = self.same_step and isinstance(self.core, SyncVectorEnv)
        with copying_final_observations(self.core) if at_risk else nullcontext():
            obs, reward, terminated, truncated, info = self.envs.step(actions)
        self.obs, self.firsts, self.answers = list(iterate(self.space, obs)), {}, {}
        lasts, infos, done = list(self.obs), _split(info, self.count), terminated | truncated
        if self.same_step:
            for index in np.flatnonzero(done).tolist():
                own = infos[index]
                if "final_obs" not in own:
                    raise RunError('With same-step autoreset, the info must hold "final_obs".')
                self.firsts[index] = self.obs[index], own
                lasts[index], infos[index] = own["final_obs"], own.get("final_info", own)
        self.ended = np.logical_and(done, not self.same_step)
        self.outcomes = list(zip(lasts, reward, terminated, truncated, infos, strict=True))

    def call(self, name: str) -> Any:
        """The members are asked together, once for each state that they are in."""
        if name not in self.answers:
            self.answers[name] = self.core.call(name)
        return self.answers[name]

    def begin(self, index: int) -> tuple[Any, dict[str, Any]]:
        """The first observation and the info of this member's next episode."""
        if index not in self.firsts:
            self.ended[index] = True
            self._reset_ended()
        return self.firsts.pop(index)

    def _reset_ended(self) -> None:
        if self.ended.all():
            return self.reset(None)
        # One of the others is enough to show whether the mask is honoured.
        witness = self.ended.argmin()
        before = copy.deepcopy(self.obs[witness])
        obs, info = reset_some(self.envs, self.ended)
        rows, ended = list(iterate(self.space, obs)), np.flatnonzero(self.ended).tolist()
        firsts = list(zip(rows, _split(info, len(rows)), strict=True))
        if len(rows) == self.count:  # EnvPool returns only the rows that it has reset
            firsts = [firsts[index] for index in ended]
            if not data_equivalence(before, rows[witness]):
                self._report_disturbance()
        for index, first in zip(ended, firsts, strict=True):
            self.firsts[index], self.obs[index] = first, first[0]
        self.ended[:], self.answers = False, {}

    def _report_disturbance(self) -> None:
        fault = "a reset with a reset_mask did not return the other observations unchanged"
        if not self.sample:
            raise RunError(
                f"In {self.envs}, {fault}. It must honour that mask, or use same-step autoreset "
                "and patience=0."
            )
        # Gymnasium's own classes honour the mask, and a wrapper may only have added new noise.
        warnings.warn(
            f"In {self.envs}, {fault}. A wrapper with a memory must keep theirs.", stacklevel=1
        )


class Member(gymnasium.Env, Layer):
    """One of them. Whoever steps it has first stepped them all."""

    def __init__(self, members: Members, index: int):
        self.members, self.index, self.env = members, index, members.envs
        self.observation_space = self.env.single_observation_space
        self.action_space = self.env.single_action_space
        self.metadata, self.render_mode = self.env.metadata, self.env.render_mode
        spec = members.sample.unwrapped.spec if members.sample else self.env.spec
        self.spec = spec if isinstance(spec, EnvSpec) else None  # EnvPool's is a class of its own

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.members.begin(self.index)

    def step(self, action: Any) -> Any:
        return self.members.outcomes[self.index]

    def call(self, name: str) -> Any:
        """What this member's own method returns."""
        return self.members.call(name)[self.index]


class InTurn(Member):
    """For whatever plays one episode at a time. The members take turns, and the rest idle along."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.index = (self.index + 1 if seed is None else seed) % self.members.count
        self.members.reset(seed)
        return super().reset()

    def step(self, action: Any) -> Any:
        self.members.step(np.array([action] * self.members.count))
        return super().step(action)

    def render(self) -> Any:
        return self.env.render()[self.index]

    def close(self) -> None:
        self.members.opened.close()


def sample_of(env: gymnasium.Env) -> gymnasium.Env:
    """A single environment from inside a vector one, if there is any. Otherwise `env` itself."""
    return (isinstance(env.unwrapped, Member) and env.unwrapped.members.sample) or env


def _split(info: Any, count: int) -> list[dict[str, Any]]:
    """Each member's info. An entry such as `_key` says which members have `key`."""
    if isinstance(info, list):
        return list(info)
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in info.items():
        values = _split(values, count) if isinstance(values, dict) else values
        is_column = isinstance(values, list | tuple) or np.ndim(values) > 0
        if is_column and len(values) == count and not str(key).startswith("_"):
            for index in np.flatnonzero(info.get(f"_{key}", np.ones(count))):
                infos[index][key] = values[index]
    return infos
