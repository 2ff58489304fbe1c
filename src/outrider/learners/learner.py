"""What the deep learners share: a collector, a bonus, and the policy that is evaluated."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from outrider.bonuses.driver import BonusDriver
from outrider.core.errors import RunError
from outrider.core.success import FAILED, UNFINISHED
from outrider.core.tally import RECENT_EPISODES
from outrider.core.transitions import Transitions
from outrider.learners.advantages import finished_returns
from outrider.learners.collector import Collector, Rollout
from outrider.learners.walked import Walked
from outrider.networks.actions import ActionLayout
from outrider.networks.encoder import Encoder, OwnEncoder
from outrider.networks.inputs import Inputs
from outrider.networks.layout import ObservationLayout


@dataclass(frozen=True)
class Blueprint:
    """What a network's shape depends on."""

    settings: Any
    observations: ObservationLayout
    actions: ActionLayout
    device: torch.device
    bfloat16: bool = False
    encoder: Callable[..., nn.Module] | None = None
    """Makes the user's own encoder from the observation space."""

    def pack(self, observations: Any, lead: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(self.observations.pack(observations, lead)).to(self.device)


class Network(nn.Module):
    """A policy that can be evaluated, stored and loaded."""

    memory_width = 0

    def __init__(self, blueprint: Blueprint):
        super().__init__()
        self.device = blueprint.device
        self.inputs = Inputs(
            blueprint.observations,
            blueprint.bfloat16,
            lean=blueprint.settings.image_encoder == "patches",
            frame_stack=blueprint.settings.frame_stack,
        )

    def new_encoder(self, blueprint: Blueprint) -> Encoder | OwnEncoder:
        settings = blueprint.settings
        if blueprint.encoder:
            return OwnEncoder(self.inputs, blueprint.encoder)
        return Encoder(self.inputs, settings.hidden, settings.activation, settings.last_kernel)

    def appraise(self, rows: Tensor) -> Tensor:
        """[batch, actions] whose maximum is a state's value, at the action that is preferred."""
        raise NotImplementedError

    def start(self, count: int) -> Tensor:
        """The memory of `count` episodes that have just begun."""
        return torch.zeros(count, self.memory_width, device=self.device)

    def choose(
        self, rows: Tensor, memory: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Evaluation actions for packed observations, and the memory to pass next time."""
        raise NotImplementedError


class Learner(Walked):
    unsaved = ("seconds",)

    def __init__(
        self, blueprint: Blueprint, collector: Collector, bonus: BonusDriver | None, seed: int
    ):
        super().__init__()
        self.settings, self.device = blueprint.settings, blueprint.device
        self.collector, self.bonus = collector, bonus
        self.rng = np.random.default_rng(seed)
        self.mean_bonus, self.bonuses_in_mean = 0.0, 0
        self.intrinsic_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.unfinished_returns = np.zeros(collector.num_envs)
        self.seconds: dict[str, float] = defaultdict(float)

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

    def task_rewards(self, rollout: Rollout) -> NDArray:
        """The extrinsic rewards as learners see them. Every logged return stays raw."""
        if self.settings.reward_free:
            return np.zeros_like(rollout.reward)
        return np.sign(rollout.reward) if self.settings.clip_rewards else rollout.reward

    def outcomes(self, rollout: Rollout) -> NDArray:
        """How episodes turned out, as learners see it. With no reward, none does well."""
        if self.settings.reward_free:
            return np.where(rollout.outcomes == UNFINISHED, UNFINISHED, FAILED)
        return rollout.outcomes

    def admit(self, rollout: Rollout, scored: bool = True) -> tuple[Transitions, NDArray]:
        """Show a rollout to the bonus. Returns its transitions, time-major, and [T, N] bonuses."""
        obs, action, next_obs = (
            rows.flatten(0, 1) for rows in (rollout.obs, rollout.action, rollout.next_obs)
        )
        if self.bonus is None:
            return Transitions(obs, action, next_obs, memo=obs[:, :0].float()), np.zeros(
                rollout.done.shape
            )
        env, done = np.arange(len(obs)) % self.collector.num_envs, rollout.done.ravel()
        difficulty = rollout.difficulty.ravel() if self.settings.difficulty_key else None
        reward = self.task_rewards(rollout).ravel()
        with self.timed("bonus"):
            batch, scores = self.bonus.add(
                Transitions(
                    obs, action, next_obs, reward, done=done, env=env, difficulty=difficulty
                ),
                scored,
            )
        bonuses = scores.cpu().numpy().reshape(rollout.done.shape)
        if scored:
            self._tally_bonuses(bonuses, rollout.done)
        if scored and self.collector.counts_rooms:
            self.collector.rooms.earn(rollout.room, bonuses * self.bonus.scale.divisor)
        return batch, bonuses

    def _tally_bonuses(self, bonuses: NDArray, done: NDArray) -> None:
        self.bonuses_in_mean += 1
        self.mean_bonus += (float(bonuses.mean()) - self.mean_bonus) / self.bonuses_in_mean
        self.intrinsic_returns.extend(
            finished_returns(self.unfinished_returns, bonuses, done).tolist()
        )

    def check_finite(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise RunError(
                f"The loss diverged to {float(loss)} by step {self.collector.steps:,}. "
                "Try a lower lr or beta, or smaller rewards."
            )

    def timed(self, phase: str) -> _Timer:
        return _Timer(self.seconds, phase)


class _Timer:
    """Adds the time inside it to one phase's total."""

    def __init__(self, seconds: dict[str, float], phase: str):
        self.seconds, self.phase = seconds, phase

    def __enter__(self) -> None:
        self.seconds[self.phase] -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds[self.phase] += time.perf_counter()
