"""Steps the environments and gathers true transitions into fixed-length rollouts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outrider.core import success
from outrider.core import tally as tallies
from outrider.core.errors import RunError
from outrider.envs.vector import Step, VectorEnv
from outrider.learners.patience import Patience
from outrider.learners.rooms import Rooms
from outrider.learners.walked import Walked
from outrider.networks.actions import ActionLayout
from outrider.networks.layout import ObservationLayout

# (time index in the rollout, which environments, their observations) → their actions
Actor = Callable[[int, slice, NDArray], NDArray]


class Rollout(NamedTuple):
    """Arrays of shape [T, N, ...], with unclipped rewards, valid until collection goes on."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    reward: NDArray
    terminated: NDArray
    done: NDArray
    outcomes: NDArray
    """How each episode turned out, at its last step; see `core.success`."""
    starts: NDArray
    """[T + 1, N]: whether the observation at that time is an episode's first."""
    following: Tensor
    """[N, ...]: the next rollout's first observations."""
    difficulty: NDArray
    room: NDArray


class Collector(Walked):
    """With several groups of environments, the actor works on one while the others step."""

    unsaved = ("groups", "spans")

    def __init__(
        self,
        groups: list[VectorEnv],
        observations: ObservationLayout,
        actions: ActionLayout,
        length: int,
        table_shape: tuple[int, int],
        device: torch.device,
        difficulty_key: str | None = None,
        counts_rooms: bool = False,
        patience: Patience | None = None,
    ):
        super().__init__()
        self.groups, self.observations, self.actions = groups, observations, actions
        stops = np.cumsum([group.num_envs for group in groups]).tolist()
        self.spans = [slice(*ends) for ends in zip([0, *stops], stops, strict=False)]
        self.length, self.num_envs, self.t = length, stops[-1], 0
        shape = (length, self.num_envs)
        self.obs = observations.blank(length + 1, self.num_envs)
        self.action = np.zeros((*shape, actions.width), actions.dtype)
        self.reward = np.zeros(shape)
        self.terminated, self.done = np.zeros(shape, bool), np.zeros(shape, bool)
        self.rescaled_reward: NDArray | None = None
        self.flags, self.outcomes = (
            np.full(shape, success.UNTOLD, np.int8),
            np.zeros(shape, np.int8),
        )
        self.episode_rewards, self.flags_success = np.zeros(self.num_envs, success.REWARDS), False
        self.starts = np.ones((length + 1, self.num_envs), bool)
        self.difficulty_key, self.difficulty = difficulty_key, np.zeros(shape)
        self.rooms, self.room_numbers = Rooms(self.num_envs), np.zeros(shape, np.uint8)
        self.counts_rooms = counts_rooms
        self.patience = patience
        # (t, environments, rows): few episodes end, so successors are not stored twice.
        self.finals: list[tuple[int, NDArray, NDArray]] = []
        self.device, self.counts = device, tuple(tallies.new_tally(self.num_envs, *table_shape))
        counted_envs = 0 if table_shape == (0, 0) else self.num_envs
        self.moves = np.zeros((length, counted_envs, 3), np.int64)
        self.uncounted = 0
        """The last steps, which are added to the tally together when it is next read."""

    @property
    def tally(self) -> tallies.Tally:
        self._count()
        return tallies.Tally(*self.counts)

    @property
    def steps(self) -> int:
        return int(tallies.Tally(*self.counts).totals[0]["steps"]) + self.uncounted * self.num_envs

    def reset(self, seed: int) -> None:
        """Start new episodes. Unfinished ones are dropped from the tally and end as truncated."""
        self._count()
        if self.t and not self.done[self.t - 1].all():
            cut = np.flatnonzero(~self.done[self.t - 1])
            self.finals.append((self.t - 1, cut, self.obs[self.t, cut]))
            self.done[self.t - 1] = True
        self.tally.running[:], self.rooms.in_episode[:], self.starts[self.t] = 0, False, True
        self.episode_rewards[:] = 0
        if self.patience:
            self.patience.forget()
        for group, span in zip(self.groups, self.spans, strict=True):
            self._pack(group.reset(seed + span.start), self.obs[self.t, span])
            group.set_clock(self.steps, self.num_envs)

    def collect(self, actor: Actor, count: int) -> None:
        """Take `count` steps in every environment; they must fit in the rollout."""
        stop, groups = self.t + count, list(zip(self.groups, self.spans, strict=True))
        for group, span in groups:
            self._act(actor, self.t, group, span)
        for t in range(self.t, stop):
            for group, span in groups:
                self._store(t, group, span)
                if self.moves.size:
                    self.moves[t, span] = group.moves()
                if t + 1 < stop:
                    self._act(actor, t + 1, group, span)
            self.t, self.uncounted = t + 1, self.uncounted + 1

    @property
    def steps_left(self) -> int:
        """Until the rollout is full."""
        return self.length - self.t

    def take(self) -> Rollout:
        """The full rollout. Collection starts the next."""
        self._count()
        observed, starts = torch.from_numpy(self.obs).to(self.device, copy=True), self.starts.copy()
        next_obs = observed[1:].clone()
        if self.finals:
            times = np.concatenate([np.full(len(envs), t) for t, envs, _ in self.finals])
            envs, rows = (np.concatenate([final[i] for final in self.finals]) for i in (1, 2))
            next_obs[times, envs] = torch.from_numpy(rows).to(self.device)
        self.obs[0], self.starts[0] = self.obs[-1], starts[-1]
        self.t, self.finals = 0, []
        transitions = observed[:-1], torch.from_numpy(self.action).to(self.device), next_obs
        reward = self.reward if self.rescaled_reward is None else self.rescaled_reward
        outcomes = reward, self.terminated, self.done, self.outcomes
        return Rollout(
            *transitions, *outcomes, starts, observed[-1], self.difficulty, self.room_numbers
        )

    def _count(self) -> None:
        rows, self.uncounted = slice(self.t - self.uncounted, self.t), 0
        tally = tallies.Tally(*self.counts)
        reward, done, flags = self.reward[rows], self.done[rows], self.flags[rows]
        # A task may mention success only when it happens.
        self.flags_success |= bool((flags != success.UNTOLD).any())
        flags = flags.clip(0) if self.flags_success else flags
        tallies.count_steps(tally, reward, done, flags, self.moves[rows])
        self.outcomes[rows] = success.judge(
            self.episode_rewards, reward, self.terminated[rows], done, flags
        )

    def _act(self, actor: Actor, t: int, group: VectorEnv, span: slice) -> None:
        self.action[t, span] = rows = actor(t, span, self.obs[t, span])
        group.send(self.actions.to_env(rows))

    def _store(self, t: int, group: VectorEnv, span: slice) -> None:
        step = group.recv()
        if not math.isfinite(sum(step.reward.tolist())):
            raise RunError(f"The environment's reward is NaN or infinite at step {self.steps:,}.")
        self._pack(step.obs, self.obs[t + 1, span])
        self.reward[t, span] = step.reward
        done = step.done | self._cut_short(t, group, span, step) if self.patience else step.done
        self.terminated[t, span], self.done[t, span] = step.terminated, done
        self.starts[t + 1, span] = done
        self.flags[t, span] = success.UNTOLD if step.flags is None else step.flags
        if step.rescaled_reward is not None:
            if self.rescaled_reward is None:
                self.rescaled_reward = self.reward.copy()
            self.rescaled_reward[t, span] = step.rescaled_reward
        if self.difficulty_key:
            self.difficulty[t, span] = self._read_difficulty(step, self.difficulty_key)
        if self.counts_rooms:
            self.room_numbers[t, span] = step.info("room")
            self.rooms.visit(span, self.room_numbers[t, span], done)
        if step.final_obs is not None:
            ended = span.start + step.done.nonzero()[0]
            self.finals.append(
                (t, ended, self._pack(step.final_obs, self.observations.blank(len(ended))))
            )

    def _cut_short(self, t: int, group: VectorEnv, span: slice, step: Step) -> NDArray:
        """Truncate the episodes that have run out of patience, and say which those are."""
        assert self.patience
        rows = self.obs[t + 1, span]
        cut = self.patience.runs_out(span, rows, step.reward, step.done)
        if cut.any():
            self.finals.append((t, span.start + cut.nonzero()[0], rows[cut]))
            rows[cut] = self._pack(group.restart(cut), rows[cut])
        return cut

    def _read_difficulty(self, step: Step, key: str) -> NDArray:
        values = np.array(step.info(key), float).ravel()  # None becomes NaN
        if not np.isfinite(values).all():
            raise RunError(f"The environment's info has no finite {key!r} at step {self.steps:,}.")
        return values

    def _pack(self, observations: Any, out: NDArray) -> NDArray:
        try:
            return self.observations.pack(
                observations, (len(out),), "The environment's observation", out
            )
        except ValueError as error:
            raise RunError(f"{str(error).removesuffix('.')} at step {self.steps:,}.") from None
