"""What the deep learners share: a collector, a bonus, and the policy that is evaluated."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.bonuses.base import Batch, Bonus
from outrider.core.errors import RunError
from outrider.core.tally import RECENT_EPISODES
from outrider.learners.collector import Collector, Rollout
from outrider.networks.actions import ActionLayout
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout
from outrider.networks.state import Stateful


@dataclass(frozen=True)
class Blueprint:
    """What a network's shape depends on."""

    settings: Any
    observations: ObservationLayout
    actions: ActionLayout
    device: torch.device


class Network(nn.Module):
    """A policy that can be evaluated, stored and loaded."""

    inputs: Inputs

    def appraise(self, rows: Tensor) -> Tensor:
        """[batch, actions] whose maximum is a state's value, at the action that is preferred."""
        raise NotImplementedError

    def start(self, count: int) -> Tensor:
        """The memory of `count` episodes that have just begun."""
        return torch.zeros(count, 0)

    def choose(
        self, rows: Tensor, memory: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Evaluation actions for packed observations, and the memory to pass next time."""
        raise NotImplementedError


class Learner(Stateful):
    unsaved = ("seconds",)

    def __init__(self, blueprint: Blueprint, collector: Collector, bonus: Bonus | None, seed: int):
        super().__init__()
        self.settings, self.device = blueprint.settings, blueprint.device
        self.collector, self.bonus = collector, bonus
        self.rng = np.random.default_rng(seed)
        self.mean_bonus, self.bonuses_in_mean = 0.0, 0
        self.intrinsic_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.unfinished_returns = np.zeros(collector.num_envs)
        self.seconds: Counter[str] = Counter()

    @property
    def exploiter(self) -> Network:
        raise NotImplementedError

    def advance(self, count: int) -> None:
        """Take `count` steps in every environment, learning as they come."""
        raise NotImplementedError

    def restart_episodes(self, seed: int) -> None:
        """Reset the environments in mid-episode."""
        if self.bonus and self.collector.t == 0:
            self.bonus.restart_episodes()  # otherwise the rollout will tell it
        self.collector.reset(seed)

    def admit(self, rollout: Rollout) -> tuple[Batch, Tensor]:
        """Show a rollout to the bonus. Returns its transitions, time-major, and their bonuses."""
        obs, action, next_obs = (rows.flatten(0, 1) for rows in rollout[:3])
        if self.bonus is None:
            nothing = torch.zeros(len(obs), 1, device=self.device)
            return Batch(obs, action, next_obs, nothing[:, :0]), nothing[:, 0]
        env = np.arange(len(obs)) % self.collector.num_envs
        with self.timed("bonus"):
            batch, bonuses = self.bonus.admit(obs, action, next_obs, env, rollout.done.ravel())
        self._tally_bonuses(bonuses.cpu().numpy().reshape(rollout.done.shape), rollout.done)
        return batch, bonuses

    def _tally_bonuses(self, bonuses: NDArray, done: NDArray) -> None:
        self.bonuses_in_mean += 1
        self.mean_bonus += (float(bonuses.mean()) - self.mean_bonus) / self.bonuses_in_mean
        totals, counted = self.unfinished_returns + bonuses.cumsum(axis=0), np.zeros(done.shape[1])
        for t, env in np.argwhere(done):
            self.intrinsic_returns.append(float(totals[t, env] - counted[env]))
            counted[env] = totals[t, env]
        self.unfinished_returns = totals[-1] - counted

    def check_finite(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise RunError(
                f"The loss diverged to {float(loss)} by step {self.collector.steps:,}. "
                "Try a lower lr or beta, or smaller rewards."
            )

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - start  # type: ignore[assignment]
